"""Users' own modules, named by import path."""

from typing import Any

from torch import Tensor, nn

from pyspk.util.errors import UserError
from pyspk.util.registry import build_own


def build_plugin(import_path: str, /, *arguments: Any, **options: Any) -> nn.Module:
    return build_own(import_path, nn.Module, *arguments, **options)


def build_sized_plugin(import_path: str, input_dim: int, options: dict[str, Any]) -> nn.Module:
    """A module that says how wide its output is."""
    module = build_plugin(import_path, input_dim, **options)
    if not isinstance(getattr(module, "output_dim", None), int):
        raise UserError(f"'{import_path}' needs an integer attribute output_dim.")
    return module


class OwnHead(nn.Module):
    """A user's module in the place of the last dense layer."""

    def __init__(self, import_path: str, inputs: int, width: int, options: dict[str, Any]) -> None:
        super().__init__()
        self._import_path, self._width = import_path, width
        self.module = build_plugin(import_path, inputs, width, **options)

    def embed(self, vectors: Tensor) -> Tensor:
        return self(vectors)

    def forward(self, vectors: Tensor) -> Tensor:
        """(batch, inputs) -> (batch, width)"""
        outputs = self.module(vectors)
        if outputs.shape[1:] != (self._width,):
            raise UserError(f"'{self._import_path}' must give (batch, {self._width}), not {tuple(outputs.shape)}.")
        return outputs
