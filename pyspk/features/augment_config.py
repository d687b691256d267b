"""Settings of waveform augmentation."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, TypeAdapter, model_validator

from pyspk.util.settings import Settings, Unread

Probability = Annotated[float, Field(ge=0, le=1)]
Range = tuple[float, float]
_KEYS_OF_EFFECTS = {
    "reverb": ["rt60"],
    "additive": ["noise_snr", "music_snr", "babble_snr"],
    "smoothing": ["smoothing_width"],
    "coloured_noise": ["coloured_noise_level"],
    "gain": ["gain_db"],
}


def _as_json(settings: Settings, name: str) -> Any:
    kind: Any = type(settings).model_fields[name].annotation
    return TypeAdapter(kind).dump_python(getattr(settings, name), mode="json")


class AugmentConfig(Settings):
    """Each effect is drawn independently, with the probability that bears its name."""

    record_keys: ClassVar[Collection[str]] = ("speeds", "rir_dir", "noise_dir", "smoothing", "peak_normalise", "gain")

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

    def unread(self) -> Iterator[Unread]:
        for effect, keys in _KEYS_OF_EFFECTS.items():
            if not getattr(self, effect):
                yield Unread(keys, f"{effect} is 0", [effect])
        if self.rir_dir:
            yield Unread(["rt60"], "it is for simulated rooms, and there is a rir_dir", ["rir_dir"])

    def fingerprint(self) -> dict[str, Any]:
        """Every key, as an interrupted training has stored it."""
        return {name: _as_json(self, name) for name in type(self).model_fields}

    @property
    def corrupts(self) -> bool:
        return any((self.reverb, self.additive, self.smoothing, self.coloured_noise, self.gain))

    @property
    def all_speeds(self) -> list[float]:
        return [1.0, *sorted(set(self.speeds) - {1.0})]

    @property
    def makes_copies(self) -> bool:
        return self.copies > 0 or len(self.all_speeds) > 1
