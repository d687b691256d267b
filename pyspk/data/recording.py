"""What every decoder gives, and the limits on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import soxr

from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

INT16_SCALE = 32768
# Float audio may overshoot 1 a little; far beyond that, it is on another scale.
MAX_FLOAT_PEAK = 16
MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_CHANNELS = 64
MAX_HOURS = 48
# Samples in a block, of all channels together.
BLOCK_VALUES = 1 << 20


class AudioError(UserError):
    """One recording cannot be used. Steps over many recordings list it and go on."""


@dataclass
class Recording:
    """Open audio: `blocks` yields float32 (samples, channels) on the int16 scale.

    samples: the length, where the header can be trusted.
    unread_tracks: the language of each further sound track of the file. Like `language`, it may be empty.
    """

    rate: int
    channels: int
    blocks: Iterator[Array]
    samples: int | None = None
    language: str = ""
    unread_tracks: tuple[str, ...] = ()


def check_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"the sample rate is {rate} Hz, but must be between {MIN_RATE} and {MAX_RATE}")


def check_length(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise AudioError(f"lasts over {MAX_HOURS} hours, which is the limit. Cut it into parts")


def _counted(blocks: Iterator[Array], rate: int) -> Iterator[Array]:
    samples = 0
    for block in blocks:
        samples += len(block)
        check_length(samples / rate)
        yield block
    if not samples:
        raise AudioError("holds no samples")


def within_limits(recording: Recording) -> Recording:
    """Refuse what no recording is like. A length that the header does not give is checked while it is decoded."""
    check_rate(recording.rate)
    if not 1 <= recording.channels <= MAX_CHANNELS:
        raise AudioError(f"has {recording.channels} channels, but the limit is {MAX_CHANNELS}")
    return replace(recording, blocks=_counted(recording.blocks, recording.rate))


def resampled(blocks: Iterator[Array], rate: int, new_rate: int) -> Iterator[Array]:
    """Consecutive float32 blocks, (samples,) or (samples, channels)."""
    if rate == new_rate:
        yield from blocks
        return
    resampler = None
    for block in blocks:
        resampler = resampler or soxr.ResampleStream(rate, new_rate, block.shape[1] if block.ndim == 2 else 1)
        yield resampler.resample_chunk(block)
    if resampler:
        yield resampler.resample_chunk(block[:0], last=True)


def scaled_to_int16(samples: Array, full_scale: int = 1) -> Array:
    """`samples` are float32, and should lie within ±`full_scale`."""
    peak = max(samples.max(), -samples.min())
    if not np.isfinite(peak):
        raise AudioError("holds NaN or infinite samples")
    if peak > MAX_FLOAT_PEAK * full_scale:
        raise AudioError(f"its float samples reach {peak:.3g}, so their scale is unknown. Save them between -1 and 1")
    return samples * np.float32(INT16_SCALE / full_scale)
