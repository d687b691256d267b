"""Users' own encoders, poolings and losses, named by import path."""

from typing import Any

from torch import nn

from pyspk.util.errors import UserError
from pyspk.util.registry import import_class


def build_plugin(import_path: str, /, *arguments: Any, **options: Any) -> nn.Module:
    kind = import_class(import_path, nn.Module)
    try:
        return kind(*arguments, **options)
    except TypeError as error:
        raise UserError(f"cannot build '{import_path}': {error}") from None


def build_sized_plugin(import_path: str, input_dim: int, options: dict[str, Any]) -> nn.Module:
    """A module that says how wide its output is."""
    module = build_plugin(import_path, input_dim, **options)
    if not isinstance(getattr(module, "output_dim", None), int):
        raise UserError(f"'{import_path}' needs an integer attribute output_dim.")
    return module
