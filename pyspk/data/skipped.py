"""The list of utterances that a step could not use."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyspk.jobs.outputs import Outputs
from pyspk.kaldi.text_tables import Table, write_table
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
MAX_LOST_SHARE = 0.05


@dataclass
class Skipped:
    """`reasons` by utterance. `lost` counts the unreadable among them; `notes` counts converted audio."""

    reasons: Table = field(default_factory=dict)
    lost: int = 0
    notes: Counter[str] = field(default_factory=Counter)

    def pass_over(self, utterance: str, reason: str) -> None:
        """For readable input that is of no use, such as silence."""
        self.reasons[utterance] = " ".join(reason.split())

    def lose(self, utterance: str, reason: str) -> None:
        self.pass_over(utterance, f"unreadable: {reason}")
        self.lost += 1

    def as_json(self) -> dict[str, Any]:
        return {"reasons": self.reasons, "lost": self.lost, "notes": dict(self.notes)}

    def add_json(self, stored: dict[str, Any]) -> None:
        self.reasons |= stored["reasons"]
        self.lost += stored["lost"]
        self.notes.update(stored["notes"])

    def report(self, path: Path | None, total: int) -> None:
        """List the utterances in `path` or else in the log, give the counts, and refuse if too many were lost."""
        for note, count in sorted(self.notes.items()):
            log.log(logging.WARNING if note.startswith("upsampled") else logging.INFO, "%d utterances %s", count, note)
        if path is None:
            for key, reason in sorted(self.reasons.items()):
                log.warning("Skipped %s: %s", key, reason)
        elif self.reasons or path.exists():
            with Outputs(path.parent, path.name).writing() as folder:
                if self.reasons:
                    write_table(folder / path.name, self.reasons)
        listed = f" They are listed in {path}." if path else ""
        if self.lost > MAX_LOST_SHARE * total:
            key, reason = next(item for item in sorted(self.reasons.items()) if item[1].startswith("unreadable"))
            raise UserError(
                f"{self.lost} of {total} utterances are lost, over {MAX_LOST_SHARE:.0%}. The first, '{key}', is "
                f"{reason.rstrip('.')}. Repair or remove them.{listed}"
            )
        if self.reasons:
            log.warning("Skipped %d of %d utterances.%s", len(self.reasons), total, listed)
