"""Where the recipe's own files are, and laying them out for a new user."""

import os
import shutil
from pathlib import Path

from pyspk.util.errors import UserError

_RECIPE_ENTRIES = ("run.sh", "path.sh", "conf", "steps", "utils", "local", "egs")
_OUTPUT_FOLDERS = ("corpus", "data", "exp", "mfcc")


def shipped_root() -> Path:
    """Inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "_recipe" if (package / "_recipe").is_dir() else package.parent


def find_conf(name: str, folder: Path = Path("conf")) -> Path:
    """`name` in `folder`, else in the running recipe: path.sh says where that is."""
    root = Path(os.environ.get("PYSPK_ROOT") or shipped_root())
    candidates = [base / Path(name).expanduser() for base in (folder, root / "conf", root)]
    return next((path for path in candidates if path.is_file()), candidates[0])


def init_recipe(target: Path) -> None:
    if taken := [name for name in _RECIPE_ENTRIES if (target / name).exists()]:
        raise UserError(f"{target} already has {taken[0]}, and nothing is overwritten. Choose another directory.")
    target.mkdir(parents=True, exist_ok=True)
    for name in _RECIPE_ENTRIES:
        source = shipped_root() / name
        if source.is_dir():
            shutil.copytree(source, target / name, ignore=shutil.ignore_patterns(*_OUTPUT_FOLDERS))
        else:
            shutil.copy(source, target / name)
        for path in (target / name, *(target / name).rglob("*")):
            if path.is_file() and path.read_bytes().startswith(b"#!"):
                path.chmod(path.stat().st_mode | 0o111)
