"""An embedding that stands in for audio."""

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Embedding:
    """Stands in for a recording in `verify`, `enroll` and `identify`. The checks of audio quality cannot be made on it.

    Args:
        values: (dim,), from `embed` or `pyspk extract` with the same model.
        frames: The frames of speech that it is from, as in utt2num_frames. By default 400, which is four seconds.
        source: An id for it, which messages show and an enrolment keeps.
    """

    values: ArrayLike
    frames: int | None = None
    source: str = ""
