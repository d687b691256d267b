"""Audio files."""

from pathlib import Path

from pyspk.api.checks import PathLike, integer, sample_rate_in_hertz
from pyspk.data.audio import AudioLoader, open_audio
from pyspk.data.recording import INT16_SCALE
from pyspk.util.arrays import Array


def read_audio(path: PathLike, sample_rate: int | None = None, *, channel: int = 0) -> tuple[Array, int]:
    """Decode one channel of an audio file.

    Args:
        path: A file in any format that pyspk reads. Its name is never run as a command.
        sample_rate: Resample to this many Hz. By default the file's own rate is kept.
        channel: Which channel of a file that has several; the first is 0.

    Returns:
        float32 samples (samples,) between -1 and 1, and their rate.

    Example:
        >>> soundfile.write("a.flac", np.zeros(44100), 44100)
        >>> samples, rate = pyspk.read_audio("a.flac", sample_rate=16000)
        >>> samples.shape, rate
        ((16000,), 16000)
    """
    if sample_rate is None:
        with open_audio(Path(path)) as recording:
            sample_rate = recording.rate
    loader = AudioLoader(sample_rate_in_hertz(sample_rate), integer(channel, "channel", 0))
    return loader.load(Path(path)) / INT16_SCALE, loader.rate
