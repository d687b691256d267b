"""How a model scores, as its directory records it."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pyspk.scoring.calibration import Calibration
from pyspk.util.errors import UserError
from pyspk.util.files import check_format_version, read_json, write_json

FORMAT_VERSION = 3
SYSTEM_FILE = "system.json"
COHORT_FILE = "cohort.mat"
NORMS = ("snorm", "asnorm")


def _from_version_2(calibration: dict[str, Any]) -> dict[str, Any]:
    """Two fields had other names, and a fit across conditions saw at most 1,000 frames without recording that."""
    renamed = {"caution": "margin", "stranger_llrs": "impostor_llrs"}
    ranges = {"duration": [0, math.log(1000)]} if calibration.get("channels") else {}
    return {renamed.get(name, name): value for name, value in calibration.items()} | {"ranges": ranges}


@dataclass(frozen=True)
class SystemChoice:
    """How a model scores: a back end, a score normalisation, and the calibration of the result.

    `parts` has the digest of each file that the scores depend on.
    """

    backend: str = "cosine"
    norm: str | None = None
    top: int = 200
    calibration: Calibration | None = None
    parts: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.backend}_{self.norm}" if self.norm else self.backend

    @classmethod
    def named(cls, name: str, top: int) -> Self:
        backend, _, norm = name.rpartition("_")  # The import path of a user's back end may have more underscores.
        return cls(backend, norm, top) if norm in NORMS and backend else cls(name, None, top)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Without a stored choice: PLDA if the model has one, and otherwise cosine."""
        if not (path := directory / SYSTEM_FILE).is_file():
            return cls("plda" if (directory / "plda").is_file() else "cosine")
        stored = read_json(path)
        try:
            check_format_version(path, version := stored.get("format_version", 1), FORMAT_VERSION)
            fields = stored["calibration"]
            calibration = Calibration.from_json(fields if version >= 3 else _from_version_2(fields)) if fields else None
            return cls(stored["backend"], stored["norm"], stored["top"], calibration, dict(stored.get("parts", {})))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def write(self, directory: Path) -> None:
        calibration = self.calibration and self.calibration.as_json()
        write_json(
            directory / SYSTEM_FILE, {"format_version": FORMAT_VERSION} | vars(self) | {"calibration": calibration}
        )
