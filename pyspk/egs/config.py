"""Settings for packing egs and for drawing from them."""

from collections.abc import Collection, Iterator
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from pyspk.util.settings import Settings, Unread


class EgsConfig(Settings):
    record_keys: ClassVar[Collection[str]] = ("dtype", "crop", "max_seconds", "repeats", "frames_per_archive")

    source: Literal["features", "waveform", "audio"] = "features"
    format: Literal["hdf5", "ark"] = "hdf5"
    dtype: Literal["float32", "float16"] = "float32"
    min_frames: PositiveInt = 50
    min_utterances: PositiveInt = 1
    crop: Literal["random", "start"] = "random"
    max_seconds: float | None = Field(default=None, gt=0)
    # For ark egs alone, which store every chunk.
    chunk_frames: tuple[PositiveInt, PositiveInt] = (200, 400)
    repeats: float = Field(default=2, gt=0)
    frames_per_archive: PositiveInt = 10_000_000
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.format == "ark" and self.source != "features":
            raise ValueError("ark egs hold features: set source to features, or format to hdf5")
        if self.chunk_frames[0] > self.chunk_frames[1]:
            raise ValueError("chunk_frames must be [shortest, longest]")
        return self

    def unread(self) -> Iterator[Unread]:
        if self.source == "features":
            yield Unread(["max_seconds", "crop"], "it is for the sources waveform and audio", ["source"])
        else:
            yield Unread(["dtype"], f"it is for the source features, not {self.source}", ["source"])
            if self.max_seconds is None:
                yield Unread(["crop"], "nothing is cut without max_seconds", ["max_seconds"])
            elif self.source == "audio" and self.crop == "random":
                yield Unread(["crop"], "the source audio always keeps the start", ["source"])
        if self.format != "ark":
            of_ark = ["chunk_frames", "repeats", "frames_per_archive"]
            yield Unread(of_ark, "it is for the format ark; hdf5 egs hold whole utterances", ["format"])
            if not (self.source == "waveform" and self.max_seconds and self.crop == "random"):
                reason = "it is for ark egs and random crops, and these egs have neither"
                yield Unread(["seed"], reason, ["format", "source", "max_seconds", "crop"])


class BatchConfig(Settings):
    """`size` is for classification; `speakers` and `chunks` are for episodes and metric losses."""

    size: int = Field(default=32, ge=2, le=100_000)
    chunk_frames: tuple[PositiveInt, PositiveInt] = (200, 400)
    chunk_lengths: int = Field(default=5, gt=0, le=10_000)
    pad: bool = False
    speakers: tuple[int, int] = (5, 35)
    chunks: int = Field(default=3, ge=2, le=1000)
    support_fraction: float = Field(default=0.7, gt=0, lt=1)
    balance: float = Field(default=0.5, ge=0, le=1)
    max_speaker_share: float = Field(default=10, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.chunk_frames[0] > self.chunk_frames[1]:
            raise ValueError("chunk_frames must be [shortest, longest]")
        if not 2 <= self.speakers[0] <= self.speakers[1]:
            raise ValueError("speakers must be [fewest, most], and at least 2")
        return self

    @property
    def supports(self) -> int:
        return min(max(round(self.support_fraction * self.chunks), 1), self.chunks - 1)
