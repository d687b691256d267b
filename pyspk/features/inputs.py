"""A model's input for each utterance of a data directory, from its features or from its audio."""

from collections.abc import Iterator

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import DataDir
from pyspk.data.skipped import Skipped
from pyspk.data.utterances import utterance_audio
from pyspk.features import stored
from pyspk.features.frontend import Frontend
from pyspk.util.arrays import Array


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
