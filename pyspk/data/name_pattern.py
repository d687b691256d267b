"""Reading the speaker and the session from a file's name."""

import re
from pathlib import Path

from pyspk.data.audio import AUDIO_SUFFIXES
from pyspk.util.errors import UserError

_LABELS = ("{speaker}", "{session}")
_TOKEN = re.compile(r"\{\w+\}|\*+|.")


class NamePattern:
    """`{speaker}`, `{session}` and `{utterance}` stand for some text, `*` for any or none, and `?` for a character."""

    def __init__(self, pattern: str) -> None:
        if pattern.count("{speaker}") != 1 or pattern.count("{session}") > 1:
            raise UserError(f"the name pattern '{pattern}' needs {{speaker}} once, as in '{{speaker}}-{{utterance}}'.")
        stem, dot, suffix = pattern.rpartition(".")
        tokens = _TOKEN.findall(stem if dot and f".{suffix.lower()}" in AUDIO_SUFFIXES else pattern)
        self._pattern = pattern
        self._has_star = "*" in pattern
        self._readings = [self._expression(tokens, long_labels=False)]
        if self._has_star:  # Greedy and lazy matching of the stars must give the same labels.
            self._readings.append(self._expression(tokens, long_labels=True))

    def _expression(self, tokens: list[str], long_labels: bool) -> re.Pattern[str]:
        parts = []
        for position, token in enumerate(tokens):
            if token in _LABELS:
                neighbours = tokens[max(position - 1, 0) : position + 2]
                separators = "".join(text for text in neighbours if text[0] not in "{*?" and not text.isalnum())
                allowed = f"[^{re.escape(separators)}]" if separators and self._has_star else "."
                parts.append(f"(?P<{token[1:-1]}>{allowed}{'+' if long_labels else '+?'})")
            elif token.startswith("*"):
                parts.append(".*?" if long_labels else ".*")
            else:
                parts.append({"{utterance}": ".+", "?": "."}.get(token, re.escape(token)))
        return re.compile("".join(parts))

    def labels(self, path: Path) -> dict[str, str]:
        """The "speaker" of a file and, if the pattern has one, its "session"."""
        readings = [match.groupdict() for reading in self._readings if (match := reading.fullmatch(path.stem))]
        if not readings:
            raise UserError(
                f"{path}: the name does not fit the name pattern '{self._pattern}'. "
                "Rename the file or change the pattern."
            )
        if readings[0] != readings[-1]:
            label = next(name for name in readings[0] if readings[0][name] != readings[-1][name])
            raise UserError(
                f"{path}: by the name pattern '{self._pattern}', the {label} could be '{readings[0][label]}' or "
                f"'{readings[-1][label]}'. Spell out more of the name, with a * or ? for each part."
            )
        return readings[0]
