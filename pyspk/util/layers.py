"""Config values that remember their source: a base, the file that changes it, or --set."""

from collections.abc import Iterable, Sequence
from typing import Any

NOT_GIVEN = -1


class SharedKey(str):
    """A key that a YAML alias puts into several sections."""


class BlankKey(str):
    """A key with nothing after it, which may be a slip where `null` is not."""


class Layers(dict[str, Any]):
    """The merged values of one section. `layers` holds the section as each source gave it, the first source first."""

    def __init__(self, layers: Sequence[dict[str, Any]] = ()) -> None:
        self.layers: list[dict[str, Any]] = []
        for layer in layers:
            self.layers += layer.layers if isinstance(layer, Layers) else [layer]
        super().__init__(item for layer in self.layers for item in layer.items())
        for key, value in self.items():
            if isinstance(value, dict):
                self[key] = self.section(key)

    def section(self, key: str) -> "Layers":
        """Every source keeps its place, so places compare across sections."""
        return Layers([plain(layer[key]) if isinstance(layer.get(key), dict) else {} for layer in self.layers])

    def _holder(self, dotted: str) -> tuple["Layers", str]:
        section, dot, rest = dotted.partition(".")
        return self.section(section)._holder(rest) if dot else (self, dotted)

    def given_in(self, dotted: str) -> int:
        """The last source that has this key. Null and an empty list ask for nothing, so they do not count."""
        holder, key = self._holder(dotted)
        if holder.get(key) in (None, []):
            return NOT_GIVEN
        return max(number for number, layer in enumerate(holder.layers) if key in layer)

    def last_change(self, dotted: str, default: Any = None) -> tuple[int, Any]:
        """The last source that gave this key another value, and the value before that."""
        holder, key = self._holder(dotted)
        change, value = (NOT_GIVEN, default), default
        for number, layer in enumerate(holder.layers):
            if layer.get(key, value) != value:
                change, value = (number, value), layer[key]
        return change

    def is_shared(self, dotted: str) -> bool:
        holder, key = self._holder(dotted)
        return any(name == key and isinstance(name, SharedKey) for name in holder.layers[self.given_in(dotted)])

    def is_blank(self, key: str) -> bool:
        spellings = [name for layer in self.layers for name in layer if name == key]
        return isinstance(spellings[-1], BlankKey)

    def without(self, keys: Iterable[str]) -> "Layers":
        layers = self.layers
        for dotted in keys:
            layers = [_without(layer, dotted) for layer in layers]
        return Layers(layers)


def _without(values: dict[str, Any], dotted: str) -> dict[str, Any]:
    key, dot, rest = dotted.partition(".")
    if not dot:
        return {name: value for name, value in values.items() if name != key}
    return values | {key: _without(values[key], rest)} if isinstance(values.get(key), dict) else values


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """As ordinary dictionaries, which know no sources."""
    return {key: plain(value) if isinstance(value, dict) else value for key, value in values.items()}
