"""Packing a data directory into egs."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader, as_int16, join_blocks
from pyspk.data.datadir import DataDir
from pyspk.data.entries import data_digest
from pyspk.data.skipped import Skipped
from pyspk.data.utterances import utterance_audio
from pyspk.egs import ark, audio, hdf5
from pyspk.egs.config import EgsConfig
from pyspk.egs.store import Index
from pyspk.features.frontend import Frontend
from pyspk.features.inputs import network_inputs
from pyspk.features.stored import feature_dim
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import digest

log = logging.getLogger(__name__)


class _Packer:
    """Yields the rows worth training on, and remembers their lengths."""

    def __init__(self, data: DataDir, frontend: Frontend, config: EgsConfig) -> None:
        self.data, self.frontend, self.config = data, frontend, config
        self.lengths: dict[str, int] = {}
        self.skipped = Skipped()

    def feature_rows(self, dim: int) -> Iterator[Array]:
        inputs = network_inputs(self.data, self.frontend, dim, self.skipped)
        for utterance, row in tqdm(inputs, "egs", len(self.data["utt2spk"]), unit="utt", disable=None, leave=False):
            if len(row) < self.config.min_frames:
                self.skipped.pass_over(utterance, f"{len(row)} frames of speech, under egs.min_frames")
            else:
                self.lengths[utterance] = len(row)
                yield row

    def waveform_rows(self) -> Iterator[Array]:
        options, config = self.frontend.audio_options(), self.config
        loader, rng = AudioLoader(options.rate, self.frontend.channel), np.random.default_rng(config.seed)
        for utterance, blocks in utterance_audio(self.data, loader):
            try:
                wave = join_blocks(blocks())
            except AudioError as error:
                self.skipped.lose(utterance, str(error))
                continue
            if not len(self.frontend.from_audio([wave])):
                self.skipped.pass_over(utterance, "no speech")
                continue
            if config.max_seconds and (spare := len(wave) - int(config.max_seconds * options.rate)) > 0:
                start = int(rng.integers(spare + 1)) if config.crop == "random" and config.source == "waveform" else 0
                wave = wave[start : len(wave) - spare + start]
            self.lengths[utterance] = max(len(wave) // options.shift_samples, config.min_frames)
            yield audio.as_frames(as_int16(wave), self.lengths[utterance], options.shift_samples)
        self.skipped.notes.update(loader.notes)

    def index(self) -> Index:
        if len({self.data["utt2spk"][utterance] for utterance in self.lengths}) < 2:
            raise UserError(
                f"{self.data.path}: fewer than two speakers have {self.config.min_frames} frames of speech in an "
                "utterance. Check that the audio is not silent, or lower egs.min_frames."
            )
        return Index.of_utterances(self.data, self.lengths)


def _with_enough_utterances(data: DataDir, minimum: int) -> DataDir:
    counts = Counter(speaker for speaker, _ in {(s, data.original(key)) for key, s in data["utt2spk"].items()})
    if few := sum(count < minimum for count in counts.values()):
        log.info("Left out %d speakers with fewer than %d utterances", few, minimum)
    if few == len(counts):
        raise UserError(f"{data.path}: no speaker has {minimum} utterances. Lower egs.min_utterances.")
    return data.subset([key for key, speaker in data["utt2spk"].items() if counts[speaker] >= minimum]) if few else data


def pack_egs(data: DataDir, frontend: Frontend, config: EgsConfig, folder: Path, target: Path) -> None:
    """Write egs into the new `folder`, from which they will move to `target`. `data` comes from `choose_source`."""
    data = _with_enough_utterances(data, config.min_utterances)
    packer = _Packer(data, frontend, config)
    if config.source == "features":
        dim = feature_dim(data) if "feats.scp" in data else frontend.audio_options().dim
        hdf5.write_hdf5(folder, packer.feature_rows(dim), packer.index, dim, config.dtype, frontend)
    elif config.source == "waveform":
        shift = frontend.audio_options().shift_samples
        hdf5.write_hdf5(folder, packer.waveform_rows(), packer.index, shift, "int16", frontend)
    else:
        for _ in packer.waveform_rows():
            pass
        identity = digest(data_digest(data), packer.index().length.tolist(), frontend.as_json())
        audio.write_audio_egs(folder, data, packer.lengths, frontend, identity)
    packer.skipped.report(Path(f"{target.resolve()}.skipped"), len(data["utt2spk"]))
    if config.format == "ark":
        ark.write_ark_dir(hdf5.Hdf5Egs(folder / hdf5.FILE_NAME), folder, target, config)
        (folder / hdf5.FILE_NAME).unlink()
    log.info("Packed %d utterances, %d frames, into %s", len(packer.lengths), sum(packer.lengths.values()), target)
