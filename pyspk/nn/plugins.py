"""Users' own modules, named by import path."""

from typing import Any

from torch import nn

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
