"""Settings of waveform augmentation."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from pyspk.util.settings import Settings

Probability = Annotated[float, Field(ge=0, le=1)]
Range = tuple[float, float]


class AugmentConfig(Settings):
    """Each effect is drawn independently, with the probability that bears its name."""

    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = ()
    copies: NonNegativeInt = 0
    reverb: Probability = 0
    rir_dir: Path | None = None
    rt60: tuple[Annotated[float, Field(ge=0.01)], float] = (0.1, 0.7)
    additive: Probability = 0
    noise_dir: Path | None = None
    noise_snr: Range = (0, 15)
    music_snr: Range = (5, 15)
    babble_snr: Range = (13, 20)
    smoothing: Probability = 0
    smoothing_width: NonNegativeFloat = 0.75
    coloured_noise: Annotated[float, Field(ge=0, lt=1)] = 0
    coloured_noise_level: NonNegativeFloat = 0.01
    peak_normalise: bool = False
    gain: Probability = 0
    gain_db: Range = (-20, 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("rt60", "noise_snr", "music_snr", "babble_snr", "gain_db"):
            if getattr(self, name)[0] > getattr(self, name)[1]:
                raise ValueError(f"{name} must be [lowest, highest]")
        if self.copies and not self.corrupts:
            raise ValueError("copies needs an effect: set reverb, additive, smoothing, coloured_noise or gain above 0")
        for folder, effect in (("rir_dir", "reverb"), ("noise_dir", "additive")):
            if getattr(self, folder) and not getattr(self, effect):
                raise ValueError(f"{folder} would go unused: set {effect} above 0")
        return self

    @property
    def corrupts(self) -> bool:
        return any((self.reverb, self.additive, self.smoothing, self.coloured_noise, self.gain))

    @property
    def all_speeds(self) -> list[float]:
        return [1.0, *sorted(set(self.speeds) - {1.0})]

    @property
    def makes_copies(self) -> bool:
        return self.copies > 0 or len(self.all_speeds) > 1
