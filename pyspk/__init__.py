"""Kaldi-compatible speaker embeddings. The names in `__all__` are the API; each is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from pyspk.util.errors import UserError
from pyspk.util.version import __version__

if TYPE_CHECKING:
    from pyspk.api.archives import iter_archive, read_archive, write_archive
    from pyspk.api.audio import read_audio
    from pyspk.api.backends import Backend, load_backend, train_backend
    from pyspk.api.data import Data, read_data
    from pyspk.api.embedding import Embedding
    from pyspk.api.enrolments import open_enrolments
    from pyspk.api.features import apply_cmn, compute_fbank, compute_mfcc, compute_vad
    from pyspk.api.metrics import actual_dcf, cllr, compare, det_curve, eer, evaluate, min_dcf
    from pyspk.api.models import load, read_progress
    from pyspk.api.scores import read_scores, read_trials, score, score_trials

__all__ = [
    "Backend",
    "Data",
    "Embedding",
    "UserError",
    "__version__",
    "actual_dcf",
    "apply_cmn",
    "cllr",
    "compare",
    "compute_fbank",
    "compute_mfcc",
    "compute_vad",
    "det_curve",
    "eer",
    "evaluate",
    "iter_archive",
    "load",
    "load_backend",
    "min_dcf",
    "open_enrolments",
    "read_archive",
    "read_audio",
    "read_data",
    "read_progress",
    "read_scores",
    "read_trials",
    "score",
    "score_trials",
    "train_backend",
    "write_archive",
]

_NAMES_BY_MODULE = {
    "archives": ("iter_archive", "read_archive", "write_archive"),
    "audio": ("read_audio",),
    "backends": ("Backend", "load_backend", "train_backend"),
    "data": ("Data", "read_data"),
    "embedding": ("Embedding",),
    "enrolments": ("open_enrolments",),
    "features": ("apply_cmn", "compute_fbank", "compute_mfcc", "compute_vad"),
    "metrics": ("actual_dcf", "cllr", "compare", "det_curve", "eer", "evaluate", "min_dcf"),
    "models": ("load", "read_progress"),
    "scores": ("read_scores", "read_trials", "score", "score_trials"),
}


def _import_on_first_use(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"pyspk.api.{module}"), name)
    raise AttributeError(f"module 'pyspk' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __getattr__ = _import_on_first_use
