"""The one rule that chooses between a data directory's stored features and its audio.

Stored features are used if their settings are known and are the ones wanted. Otherwise readable audio is used. Features
of unknown settings serve only where there is no readable audio, where the model was itself trained on such features,
or where the user says so.
"""

import logging
from dataclasses import dataclass

from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.data.entries import has_audio
from pyspk.data.skipped import MAX_LOST_SHARE
from pyspk.features import stored
from pyspk.features.frontend import Frontend
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Choice:
    uses_features: bool
    reason: str


def _has_wanted_vad(data: DataDir, frontend: Frontend) -> bool:
    is_complete = data["feats.scp"].keys() <= data.tables.get("vad.scp", {}).keys()
    return is_complete and stored.vad_settings(data) in (None, frontend.vad)


def _reason_for_audio(data: DataDir, frontend: Frontend) -> str | None:
    """Why the audio would serve better than the stored features."""
    settings = stored.feature_settings(data)
    if settings is None:
        return "the settings of its feats.scp are unknown"
    if settings != frontend.features:
        return "its feats.scp has other settings than are wanted"
    if len(data["feats.scp"]) < (1 - MAX_LOST_SHARE) * len(data[data.utterance_table]):
        return "its feats.scp lacks many utterances"
    vad_needs_audio = frontend.vad and (frontend.vad.needs_audio or not settings.starts_with_energy)
    if vad_needs_audio and not _has_wanted_vad(data, frontend):
        return "it lacks the wanted vad.scp"
    return None


def _choose(data: DataDir, frontend: Frontend, trusted: bool) -> _Choice:
    if frontend.features is None:
        return _Choice(True, "the model's own features are of unknown settings")
    reason = _reason_for_audio(data, frontend)
    if reason is None:
        return _Choice(True, "they have the wanted settings")
    if trusted and stored.feature_settings(data) is None:
        return _Choice(True, "you vouch for their settings")
    if has_audio(data):
        return _Choice(False, reason)
    return _Choice(True, f"there is no readable audio, although {reason}")


def _check_features_fit(data: DataDir, frontend: Frontend, dim: int | None) -> None:
    table = data.path / "feats.scp"
    if dim is not None and (found := stored.feature_dim(data)) != dim:
        raise UserError(
            f"{table} has {found} dimensions, but the model takes {dim}. "
            "Use features made with the model's settings, or give the directory a wav.scp that can be read."
        )
    if frontend.features and stored.feature_settings(data) not in (None, frontend.features):
        raise UserError(f"{table} was made with other settings than the model's, and there is no readable audio.")


def choose_source(
    data: DataDir, frontend: Frontend, dim: int | None, prepared_option: str, trusted: bool = False
) -> DataDir:
    """`data` with only the feature tables that are to be used; without feats.scp, its audio is to be read.

    `dim` is the model's feature dimension. `trusted` says that features of unknown settings have the wanted ones.
    `prepared_option` is how the user would say that features need no CMN or VAD.
    """
    if "feats.scp" not in data:
        frontend.audio_options()
        return data.without(*FEATURE_TABLES)
    choice = _choose(data, frontend, trusted)
    if not choice.uses_features:
        log.info("Using the audio of %s: %s", data.path, choice.reason)
        return data.without(*FEATURE_TABLES)
    _check_features_fit(data, frontend, dim)
    log.info("Using the features in %s: %s", data.path / "feats.scp", choice.reason)
    if frontend.vad and not _has_wanted_vad(data, frontend):
        stored.check_has_raw_energy(data, prepared_option)
        if stored.vad_settings(data) is not None:
            return data.without("vad.scp")
    return data
