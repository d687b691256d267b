"""Features that a data directory already has: where they came from, and reading them for a network."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.data.entries import archive_of
from pyspk.features.frontend import Frontend, energy_vad
from pyspk.features.options import FeatureOptions, SpeechDetector, features_from_json, vad_from_json
from pyspk.kaldi.tables import read_array
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import read_json, sample_digest, stat_digest, write_json

# Raw log energy on the int16 scale averages 10 to 20; after CMN it averages about 0.
_LOWEST_RAW_ENERGY = 5.0


def _note_path(archive: str | Path) -> Path:
    return Path(f"{archive}.json")


def note_settings(archive: Path, settings: dict[str, Any] | None) -> None:
    """Record how an archive was made. Being beside it, the note survives any subset or copy of a data directory."""
    write_json(_note_path(archive), {"content": sample_digest(archive), "settings": settings})


def _describes(note: dict[str, Any], archive: Path) -> bool:
    """False once another program has rewritten the archive. Notes of format 1 go by its modification time."""
    if "content" in note:
        return archive.is_file() and note["content"] == sample_digest(archive)
    return bool(note["archive"] == stat_digest([archive.resolve()]))


def _noted_settings(data: DataDir, table: str) -> dict[str, Any] | None:
    found = []
    for archive in sorted({archive_of(entry) for entry in data[table].values()}):
        if archive.endswith("|") or not _note_path(archive).is_file():
            return None
        note = read_json(_note_path(archive))
        if not _describes(note, Path(archive)):
            return None
        found.append(note["settings"])
        if note["settings"] != found[0]:
            raise UserError(f"{data.path / table} mixes archives of different settings, such as {archive}. Remake it.")
    return found[0] if found else None


def feature_settings(data: DataDir) -> FeatureOptions | None:
    """The settings of feats.scp, if pyspk made it."""
    return features_from_json(_noted_settings(data, "feats.scp"))


def vad_settings(data: DataDir) -> SpeechDetector | None:
    return vad_from_json(_noted_settings(data, "vad.scp")) if "vad.scp" in data else None


def read_features(data: DataDir, utterance: str) -> Array:
    features = read_array(data["feats.scp"][utterance])
    if features.ndim != 2 and features.size:
        raise UserError(f"{data.path / 'feats.scp'}: '{utterance}' is a vector, not a matrix of frames.")
    if not np.isfinite(features).all():
        raise UserError(f"{data.path / 'feats.scp'}: '{utterance}' holds NaN or infinite values. Remake or remove it.")
    return features if features.ndim == 2 else features.reshape(0, 0)


def feature_dim(data: DataDir) -> int:
    for utterance in data["feats.scp"]:
        if len(features := read_features(data, utterance)):
            return features.shape[1]
    raise UserError(f"{data.path / 'feats.scp'} holds no frames.")


def check_has_raw_energy(data: DataDir, remedy: str) -> None:
    """Refuse to run VAD on a first column that is not raw log energy."""
    settings = feature_settings(data)
    if settings is not None:
        if not settings.starts_with_energy:
            raise UserError(
                f"{data.path / 'feats.scp'}: the first column is not energy, so VAD cannot use it. "
                "Make vad.scp together with the features, by passing --vad-config to that step."
            )
        return
    samples = (read_features(data, utterance) for utterance in islice(data["feats.scp"], 50))
    levels = [float(features[:, 0].mean()) for features in samples if len(features)]
    if levels and (level := float(np.median(levels))) < _LOWEST_RAW_ENERGY:
        raise UserError(
            f"{data.path / 'feats.scp'}: the first column averages {level:.1f}, too low for raw log energy, so VAD "
            f"would go wrong. If these features are already mean-normalised and free of silence, pass {remedy}."
        )


def read_prepared(data: DataDir, utterance: str, frontend: Frontend, dim: int) -> Array:
    """The network's input (frames, dim). vad.scp decides where it has the utterance."""
    features = read_features(data, utterance)
    if not len(features):
        return np.zeros((0, dim), np.float32)
    if features.shape[1] != dim:
        raise UserError(f"{data.path / 'feats.scp'}: '{utterance}' has {features.shape[1]} dimensions, not {dim}.")
    if frontend.vad is None:
        return frontend.prepare(features, None)
    if utterance not in data.tables.get("vad.scp", ()):
        return frontend.prepare(features, energy_vad(features[:, 0], frontend.vad))
    voiced = read_array(data["vad.scp"][utterance])
    if voiced.shape != (len(features),):
        raise UserError(
            f"{data.path}: '{utterance}' has {len(features)} frames in feats.scp but {voiced.size} in vad.scp. "
            "Remake vad.scp with steps/compute_vad_decision.sh."
        )
    return frontend.prepare(features, voiced != 0)
