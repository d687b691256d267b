"""What a kind of features and a speech detector must define."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Protocol

from pyspk.util.arrays import Array

# From consecutive blocks of samples on the int16 scale: features (frames, dim), and each frame's log energy.
FeatureFunction = Callable[[Iterable[Array]], tuple[Array, Array]]


@dataclass(frozen=True)
class FeatureOptions:
    """A kind of features. The fields of a subclass are its options, which a `.conf` sets and a model stores."""

    kind: ClassVar[str] = "features"
    default_conf: ClassVar[str | None] = None
    is_waveform: ClassVar[bool] = False  # Samples are as large as the audio, and compression would distort them.

    @property
    def dim(self) -> int:
        raise NotImplementedError

    @property
    def rate(self) -> int:
        return 16000

    @property
    def window_samples(self) -> int:
        return 400

    @property
    def shift_samples(self) -> int:
        return 160

    @property
    def starts_with_energy(self) -> bool:
        """Whether energy VAD can go by the first column of stored features."""
        return False

    def extractor(self) -> FeatureFunction:
        raise NotImplementedError


class Listener(Protocol):
    """Takes one utterance block by block, and then says which frames are speech."""

    def hear(self, samples: Array) -> None:
        """The next samples, on the int16 scale and at the features' rate."""

    def decide(self, log_energy: Array) -> Array:
        """A boolean for each frame of the features, whose log energies (frames,) these are."""


@dataclass(frozen=True)
class SpeechDetector:
    """The fields of a subclass are its options, which a `.conf` sets and a model stores."""

    needs_audio: ClassVar[bool] = True
    default_conf: ClassVar[str | None] = None

    def listener(self, features: FeatureOptions) -> Listener:
        raise NotImplementedError
