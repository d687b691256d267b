"""Users' own encoders and losses, named by import path."""

import pkgutil
from typing import Any

from torch import nn

from pyspk.util.errors import UserError


def build_plugin(import_path: str, *arguments: Any, **options: Any) -> nn.Module:
    try:
        factory = pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import '{import_path}': {error}. Is its folder on PYTHONPATH?") from None
    if not (isinstance(factory, type) and issubclass(factory, nn.Module)):
        raise UserError(f"'{import_path}' must be a subclass of torch.nn.Module.")
    try:
        return factory(*arguments, **options)
    except TypeError as error:
        raise UserError(f"cannot build '{import_path}': {error}") from None
