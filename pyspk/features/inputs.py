"""A model's input for each utterance of a data directory, from its features or from its audio."""

import logging
from collections.abc import Iterator

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import FEATURE_TABLES, DataDir
from pyspk.data.entries import has_audio
from pyspk.data.skipped import Skipped
from pyspk.data.utterances import utterance_audio
from pyspk.features import stored
from pyspk.features.frontend import Frontend
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


def choose_source(data: DataDir, frontend: Frontend, dim: int, prepared_option: str) -> DataDir:
    """`data` with only those feature tables that suit the model; without feats.scp, its audio is to be read."""
    if "feats.scp" not in data:
        frontend.audio_options()
        return data
    if (found := stored.feature_dim(data)) != dim:
        raise UserError(
            f"{data.path / 'feats.scp'} has {found} dimensions, but the model takes {dim}. "
            "Use features made with the model's settings, or remove feats.scp so that the audio is used."
        )
    settings = stored.feature_settings(data)
    other_features = settings and frontend.features and settings != frontend.features
    other_vad = frontend.vad and stored.vad_settings(data) not in (None, frontend.vad)
    if (other_features or other_vad) and frontend.features and has_audio(data):
        log.info("%s has features of other settings than the model's, so its audio is used", data.path)
        return data.without(*FEATURE_TABLES)
    if other_features:
        raise UserError(f"{data.path / 'feats.scp'} was made with other settings than the model's, and has no audio.")
    if settings is None and frontend.features:
        log.info("Using %s on trust that it has the model's feature settings", data.path / "feats.scp")
    data = data.without("vad.scp") if other_vad else data
    if frontend.vad and not data["feats.scp"].keys() <= data.tables.get("vad.scp", {}).keys():
        if settings and frontend.features and not stored.starts_with_energy(settings) and has_audio(data):
            return data.without(*FEATURE_TABLES)
        stored.check_has_raw_energy(data, prepared_option)
    return data


def _all_inputs(data: DataDir, frontend: Frontend, dim: int, skipped: Skipped) -> Iterator[tuple[str, Array]]:
    if "feats.scp" in data:
        for utterance in data.utterances():
            if utterance in data["feats.scp"]:
                yield utterance, stored.read_prepared(data, utterance, frontend, dim)
            else:
                skipped.lose(utterance, "not in feats.scp")
        return
    loader = AudioLoader(frontend.audio_options().rate, frontend.channel, skipped.notes)
    for utterance, blocks in utterance_audio(data, loader):
        try:
            yield utterance, frontend.from_audio(blocks())
        except AudioError as error:
            skipped.lose(utterance, str(error))


def network_inputs(data: DataDir, frontend: Frontend, dim: int, skipped: Skipped) -> Iterator[tuple[str, Array]]:
    """Yield (utterance, (frames, dim)) for what `choose_source` returned. Silence and failures go to `skipped`."""
    for utterance, features in _all_inputs(data, frontend, dim, skipped):
        if len(features):
            yield utterance, features
        else:
            skipped.pass_over(utterance, "no speech")
