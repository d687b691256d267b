"""Packing a data directory into egs."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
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


# An utterance and its frames, (frames, dim).
Row = tuple[str, Array]


def row_layout(data: DataDir, frontend: Frontend, config: EgsConfig) -> tuple[int, str]:
    """The width and the type of a row. Audio egs keep only the lengths of theirs."""
    if config.source != "features":
        return frontend.audio_options().shift_samples if config.source == "waveform" else 0, "int16"
    return feature_dim(data) if "feats.scp" in data else frontend.audio_options().dim, config.dtype


def _feature_rows(data: DataDir, frontend: Frontend, config: EgsConfig, skipped: Skipped) -> Iterator[Row]:
    for utterance, row in network_inputs(data, frontend, row_layout(data, frontend, config)[0], skipped):
        if len(row) < config.min_frames:
            skipped.pass_over(utterance, f"{len(row)} frames of speech, under egs.min_frames")
        else:
            yield utterance, row


def _waveform_rows(data: DataDir, frontend: Frontend, config: EgsConfig, skipped: Skipped) -> Iterator[Row]:
    options, width = frontend.audio_options(), row_layout(data, frontend, config)[0]
    for utterance, blocks in utterance_audio(data, AudioLoader(options.rate, frontend.channel, skipped.notes)):
        try:
            wave = join_blocks(blocks())
        except AudioError as error:
            skipped.lose(utterance, str(error))
            continue
        if not len(frontend.from_audio([wave])):
            skipped.pass_over(utterance, "no speech")
            continue
        if config.max_seconds and (spare := len(wave) - int(config.max_seconds * options.rate)) > 0:
            rng = np.random.default_rng([config.seed, *utterance.encode()])  # Jobs must not affect the draw.
            start = int(rng.integers(spare + 1)) if config.crop == "random" and config.source == "waveform" else 0
            wave = wave[start : len(wave) - spare + start]
        frames = max(len(wave) // options.shift_samples, config.min_frames)
        yield utterance, audio.as_frames(as_int16(wave), frames, width)


def training_rows(data: DataDir, frontend: Frontend, config: EgsConfig, skipped: Skipped) -> Iterable[Row]:
    """The rows worth training on. `data` comes from `choose_source`."""
    rows = (_feature_rows if config.source == "features" else _waveform_rows)(data, frontend, config, skipped)
    return tqdm(rows, "egs", len(data["utt2spk"]), unit="utt", disable=None, leave=False)


def with_enough_utterances(data: DataDir, minimum: int) -> DataDir:
    counts = Counter(speaker for speaker, _ in {(s, data.original(key)) for key, s in data["utt2spk"].items()})
    if few := sum(count < minimum for count in counts.values()):
        log.info("Left out %d speakers with fewer than %d utterances", few, minimum)
    if few == len(counts):
        raise UserError(f"{data.path}: no speaker has {minimum} utterances. Lower egs.min_utterances.")
    return data.subset([key for key, speaker in data["utt2spk"].items() if counts[speaker] >= minimum]) if few else data


def pack_egs(
    rows: Iterable[Row], data: DataDir, frontend: Frontend, config: EgsConfig, folder: Path, target: Path
) -> None:
    """Write the rows of `data` as egs into the new `folder`, from which they will move to `target`."""
    lengths: dict[str, int] = {}

    def measured_rows() -> Iterator[Array]:
        for utterance, row in rows:
            lengths[utterance] = len(row)
            yield row

    def index() -> Index:
        if len({data["utt2spk"][utterance] for utterance in lengths}) < 2:
            raise UserError(
                f"{data.path}: fewer than two speakers have {config.min_frames} frames of speech in an "
                "utterance. Check that the audio is not silent, or lower egs.min_frames."
            )
        return Index.of_utterances(data, lengths)

    if config.source == "audio":
        lengths = {utterance: len(row) for utterance, row in rows}
        identity = digest(data_digest(data), index().length.tolist(), frontend.as_json())
        audio.write_audio_egs(folder, data, lengths, frontend, identity)
    else:
        hdf5.write_hdf5(folder, measured_rows(), index, *row_layout(data, frontend, config), frontend)
    if config.format == "ark":
        ark.write_ark_dir(hdf5.Hdf5Egs(folder / hdf5.FILE_NAME), folder, target, config)
        (folder / hdf5.FILE_NAME).unlink()
    log.info("Packed %d utterances, %d frames, into %s", len(lengths), sum(lengths.values()), target)
