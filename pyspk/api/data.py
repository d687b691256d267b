"""Kaldi data directories and folders of audio."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from pyspk.api.checks import PathLike, integer, sample_rate_in_hertz
from pyspk.data.audio import AudioLoader, join_blocks
from pyspk.data.datadir import TABLES, DataDir
from pyspk.data.opening import open_data
from pyspk.data.recording import INT16_SCALE
from pyspk.data.utterances import utterance_audio
from pyspk.kaldi.tables import read_array
from pyspk.kaldi.text_tables import read_table
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few


class Data:
    """The utterances of a data directory. `read_data` makes one; audio and features are read when asked for."""

    def __init__(self, directory: DataDir) -> None:
        self._directory = directory
        self._path = directory.path.absolute()

    def __repr__(self) -> str:
        return f"<pyspk.Data: {len(self)} utterances in {self._path}>"

    def __len__(self) -> int:
        return len(self.utterances)

    @cached_property
    def utterances(self) -> list[str]:
        """The ids, sorted as in Kaldi."""
        return self._directory.utterances()

    @cached_property
    def utt2spk(self) -> dict[str, str]:
        """The speaker of each utterance, in the order of `utterances`."""
        speakers = self._directory["utt2spk"]
        return {utterance: speakers[utterance] for utterance in self.utterances}

    @cached_property
    def spk2utt(self) -> dict[str, list[str]]:
        """The utterances of each speaker."""
        return self._directory.spk2utt()

    def table(self, name: str) -> dict[str, str]:
        """Any table, such as "spk2gender" or "wav.scp": each line's first word, mapped to the rest."""
        if name in self._directory:
            return dict(self._directory[name])
        if not (self._path / name).is_file():
            raise UserError(f"{self._path} has no {name}.")
        if name in TABLES:  # These have rules of their own: a line of `text` may be empty.
            return DataDir.read(self._path, [name, *self._directory.tables])[name]
        return read_table(self._path / name)

    def audio(self, utterance: str, sample_rate: int = 16000, *, channel: int = 0) -> Array:
        """float32 samples (samples,) between -1 and 1 at `sample_rate`, cut as `segments` says."""
        [(_, samples)] = _samples(self._directory.subset([self._known(utterance)]), sample_rate, channel)
        return samples

    def iter_audio(self, sample_rate: int = 16000, *, channel: int = 0) -> Iterator[tuple[str, Array]]:
        """Each utterance with its `audio`. A recording is decoded once for all its segments."""
        return _samples(self._directory, sample_rate, channel)

    def features(self, utterance: str) -> Array:
        """The matrix (frames, dim) that feats.scp lists, before any CMN or VAD."""
        return read_array(self._directory["feats.scp"][self._known(utterance)]).copy()

    def _known(self, utterance: str) -> str:
        if utterance not in self._directory[self._directory.utterance_table]:
            raise UserError(f"{self._path} has no utterance {utterance!r}. Its ids are {first_few(self.utterances)}")
        return utterance


def _samples(directory: DataDir, sample_rate: int, channel: int) -> Iterator[tuple[str, Array]]:
    loader = AudioLoader(sample_rate_in_hertz(sample_rate), integer(channel, "channel", 0))
    for utterance, blocks in utterance_audio(directory, loader):
        yield utterance, join_blocks(blocks()) / INT16_SCALE


def read_data(path: PathLike, *, path_root: PathLike = ".", name_pattern: str | None = None) -> Data:
    """Open and check a Kaldi data directory, or a folder of audio with a sub-folder a speaker. Nothing is written.

    Args:
        path: The directory.
        path_root: Where the relative paths in its `.scp` files start.
        name_pattern: For a folder whose file names hold the speaker, such as `"{speaker}-{utterance}"`.

    Example:
        >>> Path("voices/alice").mkdir(parents=True)
        >>> soundfile.write("voices/alice/1.wav", np.zeros(8000), 8000)
        >>> data = pyspk.read_data("voices")
        >>> data.utt2spk
        {'alice-1': 'alice'}
        >>> data.audio("alice-1", sample_rate=16000).shape
        (16000,)
    """
    return Data(open_data(Path(path), Path(path_root), name_pattern, need_speakers=False))
