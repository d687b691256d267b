"""Many speakers' voices, to enrol at once: from a folder, a data directory or a table of embeddings."""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import DataDir
from pyspk.data.entries import check_programs
from pyspk.data.folder import as_id
from pyspk.data.recording import INT16_SCALE
from pyspk.data.utterances import Blocks, utterance_audio
from pyspk.inference.enrolments import new_name
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.recogniser import Sourced
from pyspk.inference.voices import Voice
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)
# What an embedding of unknown duration is taken to be from.
ASSUMED_FRAMES = 400
_MOST_FRAMES, _LARGEST_VALUE = 2**31 - 1, 1e15


def embedding_size(model: LoadedModel) -> int:
    silence = np.zeros((model.card.min_chunk, model.card.feature_dim), np.float32)
    return len(next(model.extractor([("", silence)]))[1])


def voice_of_embedding(embedding: Array, frames: int | None, size: int, source: str = "") -> Voice:
    what = f"the embedding '{source}'" if source else "the embedding"
    if embedding.shape != (size,):
        raise UserError(f"{what} has the shape {embedding.shape}, but this model's have ({size},).")
    if not 0 < np.abs(embedding).max() < _LARGEST_VALUE:
        raise UserError(f"{what} is all zeros, or holds NaN or huge values.")
    if frames is not None and not 0 < frames <= _MOST_FRAMES:
        raise UserError(f"{what} cannot be from {frames} frames.")
    return Voice(embedding.astype(np.float32, copy=False), frames or ASSUMED_FRAMES)


def _names(data: DataDir) -> Mapping[str, str]:
    """By speaker id. The ids of a folder have `_` for the spaces in its sub-folders' names."""
    folders = [] if (data.path / "wav.scp").is_file() else [path for path in data.path.iterdir() if path.is_dir()]
    spelling = {as_id(folder.name): folder.name for folder in folders}
    return {speaker: new_name(spelling.get(speaker, speaker)) for speaker in set(data["utt2spk"].values())}


def _voice(model: LoadedModel, data: DataDir, utterance: str, blocks: Blocks) -> Sourced:
    entry = None if "segments" in data else data["wav.scp"][utterance]
    if entry and os.path.isfile(entry):  # noqa: PTH113 (false, too, for a command that is too long for a name)
        return model.voices([Path(entry)])[0], entry
    if not (samples := list(blocks())):
        raise AudioError("it is empty.")
    return model.voices([np.concatenate(samples) / np.float32(INT16_SCALE)])[0], utterance


def _all_voices(model: LoadedModel, data: DataDir) -> Iterator[tuple[str, Sourced]]:
    audio = utterance_audio(data, AudioLoader(model.sample_rate, model.frontend.channel))
    for utterance, blocks in tqdm(audio, "embeddings", len(data["utt2spk"]), unit="utt", disable=None, leave=False):
        try:
            yield utterance, _voice(model, data, utterance, blocks)
        except AudioError as error:
            log.warning("Skipped %s: %s", utterance, error)


def voices_by_speaker(model: LoadedModel, data: DataDir) -> dict[str, list[Sourced]]:
    """A speaker whose recordings are all silent or unreadable has an empty list."""
    if "wav.scp" not in data:
        raise UserError(f"{data.path} has no audio. Run pyspk extract, and enrol the embeddings.")
    check_programs(data.without("feats.scp", "vad.scp"), Path())
    names = _names(data)
    speakers: dict[str, list[Sourced]] = {name: [] for name in sorted(names.values())}
    for utterance, voice in _all_voices(model, data):
        speakers[names[data["utt2spk"][utterance]]].append(voice)
    return speakers
