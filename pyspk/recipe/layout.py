"""Laying the recipe out for a new user."""

import shutil
from pathlib import Path

from pyspk.config.files import shipped_root
from pyspk.util.errors import UserError

_RECIPE_ENTRIES = ("run.sh", "path.sh", "cmd.sh", "conf", "steps", "sid", "utils", "local", "egs")
_OUTPUT_FOLDERS = ("corpus", "data", "exp", "mfcc")


def init_recipe(target: Path) -> None:
    if taken := [name for name in _RECIPE_ENTRIES if (target / name).exists()]:
        raise UserError(f"{target} already has {taken[0]}, and nothing is overwritten. Choose another directory.")
    target.mkdir(parents=True, exist_ok=True)
    for name in _RECIPE_ENTRIES:
        source = shipped_root() / name
        if source.is_dir():
            outputs = shutil.ignore_patterns(*_OUTPUT_FOLDERS) if name == "egs" else None
            shutil.copytree(source, target / name, ignore=outputs)
        else:
            shutil.copy(source, target / name)
        for path in (target / name, *(target / name).rglob("*")):
            if path.is_file() and path.read_bytes().startswith(b"#!"):
                path.chmod(path.stat().st_mode | 0o111)
