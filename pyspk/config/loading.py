"""Reading a YAML config, its bases and the changes of --set, as plain values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from pyspk.config.files import find_conf
from pyspk.util.errors import UserError
from pyspk.util.text import read_text

_PATH_KEYS = ("features.conf", "features.vad_conf", "augment.rir_dir", "augment.noise_dir", "train.init")


class _Loader(yaml.SafeLoader):
    """PyYAML would let the last of two equal keys win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text.expandtabs(4), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: this is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: this is not valid YAML: {' '.join(str(error).split())}.") from None


def merged_values(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        # Another encoder has other settings, so it starts from its own preset.
        new_encoder = both_sections and "encoder" in value and value["encoder"] != base[key].get("encoder")
        merged[key] = merged_values(base[key], value) if both_sections and not new_encoder else value
    return merged


def _anchor_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    for section, key in (dotted.split(".") for dotted in _PATH_KEYS):
        if isinstance(values.get(section), dict) and isinstance(name := values[section].get(key), str):
            path = find_conf(name, folder) if section == "features" else folder / Path(name).expanduser()
            values[section][key] = str(path.absolute())
    return values


def _read_values(path: Path, reading: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in reading:
        raise UserError(f"{path} is its own base.")
    values = _parse_yaml(read_text(path), path) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold sections such as 'train:', not a single value or a list.")
    base = values.pop("base", None)
    inherited = _read_values(find_conf(str(base), path.parent), (*reading, path.resolve())) if base else {}
    return merged_values(inherited, _anchor_paths(values, path.parent))


def parse_override(assignment: str, folder: Path = Path()) -> dict[str, Any]:
    """`train.batch.size=64` as nested sections. Paths start at `folder`."""
    dotted, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as train.epochs=3, not '{assignment}'.")
    is_text = dotted in (*_PATH_KEYS, "data.name_pattern") and text not in ("", "null")
    value: Any = text if is_text else _parse_yaml(text, f"--set {dotted}")
    for key in reversed(dotted.strip().split(".")):
        value = {key: value}
    return _anchor_paths(value, folder)


def read_config_values(path: Path | None, overrides: Sequence[dict[str, Any]] = ()) -> dict[str, Any]:
    values = _read_values(path) if path else {}
    for override in overrides:
        values = merged_values(values, override)
    return values
