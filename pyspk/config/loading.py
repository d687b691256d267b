"""Reading a YAML config, its bases and the changes of --set, as values that a section of settings then checks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyspk.config.files import find_conf
from pyspk.config.yaml_text import MAX_CHARACTERS, MAX_DEPTH, parse_yaml
from pyspk.util.errors import UserError
from pyspk.util.hub import HUB_PREFIX
from pyspk.util.layers import BlankKey, Layers, plain
from pyspk.util.text import read_text

MAX_BASES = 20
_TRAINING_SECTIONS = ("train", "finetune", "protonet", "relation")
_TRAINING_PATH_KEYS = ("audio_augment.rir_dir", "audio_augment.noise_dir", "objective.embeddings")
_PATH_KEYS = (
    "data.egs_dir",
    "features.conf",
    "features.vad_conf",
    "augment.rir_dir",
    "augment.noise_dir",
    "train.init",
    "train.network.pretrained.model",
    *(f"{section}.{key}" for section in _TRAINING_SECTIONS for key in _TRAINING_PATH_KEYS),
)


def merged_values(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes`. The result remembers which gave what, so settings can drop what a change outdates."""
    return Layers([base, changes])


def _anchor_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    for *sections, key in (dotted.split(".") for dotted in _PATH_KEYS):
        holder: Any = values
        for section in sections:
            holder = holder.get(section) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and isinstance(name := holder.get(key), str) and not name.startswith(HUB_PREFIX):
            path = find_conf(name, folder) if sections == ["features"] else folder / Path(name).expanduser()
            holder[key] = str(path.absolute())
    return values


def _read_with_bases(path: Path, reading: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """The values of each file, the deepest base first."""
    if path.resolve() in reading:
        raise UserError(f"{path} is its own base.")
    if len(reading) > MAX_BASES:
        raise UserError(f"{reading[0]} has a chain of over {MAX_BASES} bases, which is the limit.")
    if path.stat().st_size > MAX_CHARACTERS:
        raise UserError(f"{path} has over {MAX_CHARACTERS:,} bytes, which is the limit for a config.")
    values = parse_yaml(read_text(path), path) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold sections such as 'train:', not a single value or a list.")
    base = values.pop("base", None)
    bases = _read_with_bases(find_conf(str(base), path.parent), (*reading, path.resolve())) if base else []
    return [*bases, _anchor_paths(values, path.parent)]


def parse_override(assignment: str, folder: Path = Path()) -> dict[str, Any]:
    """`train.batch.size=64` as nested sections. Paths start at `folder`."""
    dotted, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as train.epochs=3, not '{assignment}'.")
    keys = dotted.strip().split(".")
    if len(keys) > MAX_DEPTH:
        raise UserError(f"--set {keys[0]}... is nested over {MAX_DEPTH} levels deep, which is the limit.")
    is_text = dotted in (*_PATH_KEYS, "data.name_pattern") and text not in ("", "null")
    value: Any = text if is_text else parse_yaml(text, f"--set {dotted}")
    if not text.strip():
        keys[-1] = BlankKey(keys[-1])
    for key in reversed(keys):
        value = {key: value}
    return _anchor_paths(value, folder)


def read_config_values(path: Path | None, overrides: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    """All `overrides` make one change, so their order matters only where two set the same key."""
    changes = plain(Layers(overrides))
    features = changes.get("features")
    if isinstance(features, dict) and (features.get("kind") or features.get("conf")):
        features.setdefault("required", True)
    return Layers([*(_read_with_bases(path) if path else []), changes])
