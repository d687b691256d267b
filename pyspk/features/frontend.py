"""From audio or raw features to what a network sees: VAD, sliding CMN, and the settings of both."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyspk.features.interfaces import Listener
from pyspk.features.options import (
    VOXCELEB_VAD,
    FbankOptions,
    FeatureOptions,
    SpeechDetector,
    VadOptions,
    features_from_json,
    features_to_json,
    vad_from_json,
    vad_to_json,
)
from pyspk.features.spectral import extractor_for
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

KALDI_CMN_WINDOW = 300
# A CMN window that no utterance fills.
WHOLE_UTTERANCE = 1_000_000_000
_CMN_BLOCK_FRAMES = 1 << 14


def energy_vad(log_energy: Array, detector: SpeechDetector) -> Array:
    """A boolean for each frame, from stored features."""
    if not isinstance(detector, VadOptions):
        raise UserError("this speech detector needs the audio. Give a wav.scp, or a vad.scp beside the features.")
    return detector.decide(log_energy)


def _passed_to(listener: Listener, blocks: Iterable[Array]) -> Iterator[Array]:
    for block in blocks:
        listener.hear(block)
        yield block


def sliding_cmn(features: Array, window: int) -> Array:
    """Kaldi's apply-cmvn-sliding --center=true --norm-vars=false, on (frames, dim)."""
    window = min(window, len(features))
    # A centred window shifts inwards at the edges.
    all_starts = np.clip(np.arange(len(features)) - window // 2, 0, len(features) - window)
    normalised = np.empty(features.shape, np.float32)
    for first in range(0, len(features), _CMN_BLOCK_FRAMES):
        block = slice(first, first + _CMN_BLOCK_FRAMES)
        starts = all_starts[block]
        covered = features[starts[0] : starts[-1] + window]
        sums = np.zeros((len(covered) + 1, features.shape[1]))
        np.cumsum(covered, axis=0, dtype=np.float64, out=sums[1:])
        normalised[block] = features[block] - ((sums[window:] - sums[:-window]) / window)[starts - starts[0]]
    return normalised


@dataclass(frozen=True)
class Frontend:
    """Everything between audio and a network. `features` is None if their settings are unknown."""

    features: FeatureOptions | None
    vad: SpeechDetector | None
    cmn_window: int
    channel: int = 0

    def as_json(self) -> dict[str, Any]:
        options = {"features": features_to_json(self.features), "vad": vad_to_json(self.vad)}
        return options | {"cmn_window": self.cmn_window, "channel": self.channel}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        features, vad = features_from_json(stored["features"]), vad_from_json(stored["vad"])
        return cls(features, vad, int(stored["cmn_window"]), int(stored["channel"]))

    @property
    def gives_mel_energies(self) -> bool:
        """Whether a network's input is log mel energies, and nothing else."""
        options = self.features
        if not isinstance(options, FbankOptions) or self.cmn_window:
            return False
        return options.use_log_fbank and options.use_power and not options.use_energy

    def audio_options(self) -> FeatureOptions:
        if self.features is None:
            raise UserError(
                "this model was trained on features of unknown settings, so it cannot take audio. "
                "Give it their .conf: pyspk set-features MODEL --mfcc-config FILE (or --fbank-config FILE)."
            )
        return self.features

    def prepare(self, features: Array, voiced: Array | None) -> Array:
        """Sliding CMN goes over all frames, as in Kaldi's recipe. Utterance-level CMN uses only the speech frames."""
        if self.cmn_window == WHOLE_UTTERANCE:
            speech = features if voiced is None else features[voiced]
            mean = speech.sum(axis=0, dtype=np.float64) / max(len(speech), 1)
            return np.subtract(speech, mean, dtype=np.float32)
        if self.cmn_window:
            features = sliding_cmn(features, self.cmn_window)
        return np.asarray(features if voiced is None else features[voiced], np.float32)

    def analyse(self, blocks: Iterable[Array]) -> tuple[Array, Array | None]:
        """From consecutive blocks of samples: raw features (frames, dim) and, with a detector, which are speech."""
        extract = extractor_for(self.audio_options())
        if self.vad is None:
            return extract(blocks)[0], None
        listener = self.vad.listener(self.audio_options())
        features, log_energy = extract(_passed_to(listener, blocks))
        return features, listener.decide(log_energy)

    def from_audio(self, blocks: Iterable[Array]) -> Array:
        return self.prepare(*self.analyse(blocks))


# For features that arrive normalised and free of silence.
PREPARED = Frontend(None, None, 0)
# For features, egs and networks from Kaldi's x-vector recipe.
KALDI_RECIPE = Frontend(None, VOXCELEB_VAD, KALDI_CMN_WINDOW)
