"""Where the shipped recipe and its configs are."""

import os
from pathlib import Path


def shipped_root() -> Path:
    """Inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "_recipe" if (package / "_recipe").is_dir() else package.parent


def find_conf(name: str, folder: Path = Path("conf")) -> Path:
    """`name` in `folder`, else in the running recipe: path.sh says where that is."""
    root = Path(os.environ.get("PYSPK_ROOT") or shipped_root())
    candidates = [base / Path(name).expanduser() for base in (folder, root / "conf", root)]
    return next((path for path in candidates if path.is_file()), candidates[0])
