"""SpeechBrain's hyperparams.yaml as plain data. Its own loader would run the code that the tags name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pyspk.config.yaml_text import MAX_DEPTH, MAX_VALUES, StrictLoader, parse_yaml
from pyspk.util.errors import UserError
from pyspk.util.text import read_text


@dataclass(frozen=True)
class Tagged:
    """`!new:a.B {x: 1}` has the tag "new:a.B", and `!ref <x>` the tag "ref"."""

    tag: str
    value: Any


class _Loader(StrictLoader):
    def construct_tagged(self, tag: str, node: yaml.Node) -> Tagged:
        if isinstance(node, yaml.MappingNode):
            return Tagged(tag, self.construct_mapping(node, deep=True))
        if isinstance(node, yaml.SequenceNode):
            return Tagged(tag, self.construct_sequence(node, deep=True))
        return Tagged(tag, node.value)


_Loader.add_multi_constructor("!", _Loader.construct_tagged)


class Hyperparams:
    def __init__(self, path: Path) -> None:
        values = parse_yaml(read_text(path), path, _Loader)
        self._values: dict[str, Any] = values if isinstance(values, dict) else {}
        self._resolved_values = 0

    def _resolve(self, value: Any, depth: int = 0) -> Any:
        self._resolved_values += 1
        if depth > MAX_DEPTH or self._resolved_values > MAX_VALUES:
            raise UserError(f"the references in hyperparams.yaml go over {MAX_DEPTH} deep or {MAX_VALUES:,} values")
        if isinstance(value, list):
            return [self._resolve(item, depth + 1) for item in value]
        if not (isinstance(value, Tagged) and value.tag in ("ref", "copy")):
            return value
        key = re.fullmatch(r"<(\w+)>", str(value.value))
        if key is None or key[1] not in self._values:
            raise UserError(f"hyperparams.yaml has '!ref {value.value}'. Write its value there instead")
        return self._resolve(self._values[key[1]], depth + 1)

    def module(self, key: str) -> tuple[str, dict[str, Any]]:
        """The full name of the class that this key builds, and its arguments."""
        module = self._resolve(self._values.get(key))
        if not (isinstance(module, Tagged) and module.tag.startswith("new:") and isinstance(module.value or {}, dict)):
            raise UserError(f"hyperparams.yaml builds no '{key}' from named arguments, as a speaker model's does")
        arguments = {name: self._resolve(value) for name, value in (module.value or {}).items()}
        return module.tag.removeprefix("new:"), arguments
