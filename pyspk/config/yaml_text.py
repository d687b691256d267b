"""Parsing YAML from any hand, within limits."""

from typing import Any

import yaml

from pyspk.util.errors import UserError
from pyspk.util.layers import BlankKey, SharedKey

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 20_000


class StrictLoader(yaml.SafeLoader):
    """Refuses duplicate keys, of which PyYAML would keep the last, and marks blank and shared keys."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._key_kinds: dict[yaml.Node, type[str]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and isinstance(node, yaml.MappingNode):
            for key, _ in node.value:
                self._key_kinds.setdefault(key, SharedKey)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in (pair for pair in node.value if isinstance(pair[0], yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark)
            seen.add(key.value)
            if value.value == "":
                self._key_kinds[key] = BlankKey
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        return self._key_kinds[node](value) if node in self._key_kinds and isinstance(value, str) else value


def _check_limits(text: str, source: object) -> None:
    """A few lines of aliases can stand for billions of values, so they are counted before anything is built."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{source} has over {MAX_CHARACTERS:,} characters, which is the limit for YAML.")
    values = 0
    unfinished: list[tuple[str | None, int]] = []  # Each collection's anchor, and the count of values before it.
    deepest = [0]  # The depth reached within the document, and within each unfinished collection.
    anchored: dict[str | None, tuple[int, int]] = {}  # Values and levels.
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values))
            deepest.append(len(unfinished))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            reached = deepest.pop()
            anchored[anchor] = values - before, reached - len(unfinished)
            deepest[-1] = max(deepest[-1], reached)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise UserError(f"{source}: the alias *{event.anchor} is inside what it stands for.")
            size, levels = anchored.get(event.anchor, (1, 0))
            values += size
            deepest[-1] = max(deepest[-1], len(unfinished) + levels)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if deepest[-1] > MAX_DEPTH:
            raise UserError(f"{source} is nested over {MAX_DEPTH} levels deep, which is the limit.")
        if values > MAX_VALUES:
            raise UserError(f"{source} has over {MAX_VALUES:,} values, counting its aliases, which is the limit.")


def parse_yaml(text: str, source: object, loader: type[StrictLoader] = StrictLoader) -> Any:
    text = text.expandtabs(4)
    try:
        _check_limits(text, source)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: this is not valid YAML: {error.problem}.") from None
    # PyYAML lets Python's own errors through for a date that cannot be, or a value that does not fit its !!tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise UserError(f"{source}: this is not valid YAML: {' '.join(str(error).split())}.") from None
