"""The step that writes a data directory's embeddings."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pyspk.data.datadir import DataDir
from pyspk.data.entries import check_programs
from pyspk.data.skipped import Skipped
from pyspk.features.frontend import Frontend
from pyspk.features.inputs import choose_source, network_inputs
from pyspk.kaldi.tables import ark_and_scp, open_table, read_array, write_arrays
from pyspk.kaldi.text_tables import read_table, write_table
from pyspk.model.card import ModelCard, layer_identity, model_identity
from pyspk.recipe.jobs import JobOptions, Jobs, rank_and_size
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import atomic, content_digest, read_json, remove, write_json

log = logging.getLogger(__name__)
NOTE_FILE = "extraction.json"
_OUTPUTS = ("xvector.ark", "xvector.scp", "spk_xvector.ark", "spk_xvector.scp", "num_utts.ark", "xvector.npz")


@dataclass(frozen=True)
class ExtractOptions:
    cmn: bool = True
    vad: bool = True
    channel: int | None = None
    layer: int | None = None
    crops: int | None = None
    crop_frames: int = 200
    keep_crops: bool = False
    npz: bool = False
    device: str = "auto"
    precision: str = "fp32"

    def frontend(self, own: Frontend) -> Frontend:
        channel = own.channel if self.channel is None else self.channel
        return Frontend(own.features, own.vad if self.vad else None, own.cmn_window if self.cmn else 0, channel)


def _embeddings(
    model: Path, options: ExtractOptions, data: DataDir, skipped: Skipped, frames: dict[str, int]
) -> Iterator[tuple[str, Array]]:
    """`frames` is filled with each utterance's frames of speech."""
    from pyspk.inference.extractor import Crops, Extractor

    extractor = Extractor(model, options.device, options.precision, options.layer)

    def inputs() -> Iterator[tuple[str, Array]]:
        card = extractor.card
        for key, features in network_inputs(data, options.frontend(card.frontend), card.feature_dim, skipped):
            frames[key] = len(features)
            yield key, features

    crops = Crops(options.crops, options.crop_frames, options.keep_crops) if options.crops else None
    total = len(data[data.utterance_table])
    yield from tqdm(extractor(inputs(), crops), "embeddings", total, unit="utt", disable=None, leave=False)


def extract_task(parameters: dict[str, Any], data: DataDir, stem: Path, skipped: Skipped) -> list[Path]:
    # torch's CPU convolutions cache a plan for each input length. Here lengths seldom recur, so that only takes memory.
    for cache in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "32")
    frames: dict[str, int] = {}
    options = ExtractOptions(**parameters["options"])
    write_arrays(ark_and_scp(stem), _embeddings(Path(parameters["model"]), options, data, skipped, frames))
    write_table(Path(f"{stem}.len"), frames)
    return [Path(f"{stem}.{suffix}") for suffix in ("ark", "scp", "len")]


def _source(model: Path, data: DataDir, options: ExtractOptions) -> DataDir:
    if options.keep_crops and not options.crops:
        raise UserError("--keep-crops needs --crops N.")
    card = ModelCard.read(model)
    data = choose_source(data, options.frontend(card.frontend), card.feature_dim, "--no-cmn --no-vad")
    if "feats.scp" not in data:
        check_programs(data, Path())
    return data


def _merge(jobs: Jobs, data: DataDir, target: Path, options: ExtractOptions) -> int:
    """One sorted archive, and each speaker's mean. Only the speakers' sums are held in memory."""
    entries = {key: entry for stem in jobs.stems for key, entry in read_table(Path(f"{stem}.scp")).items()}
    if not entries:
        raise UserError(f"{data.path}: no utterance has speech.")
    for name in (NOTE_FILE, *_OUTPUTS):
        (target / name).unlink(missing_ok=True)
    utt2spk, sums, counts = data.tables.get("utt2spk", {}), dict[str, Array](), Counter[str]()
    with open_table(ark_and_scp(target / "xvector")) as writer:
        for key in sorted(entries):
            writer.write(key, embedding := read_array(entries[key]))
            speaker = utt2spk.get(key, key)
            sums[speaker] = sums.get(speaker, 0) + np.atleast_2d(embedding).mean(axis=0, dtype=np.float64)
            counts[speaker] += 1
    means = ((speaker, (sums[speaker] / counts[speaker]).astype(np.float32)) for speaker in sorted(sums))
    write_arrays(ark_and_scp(target / "spk_xvector"), means)
    write_table(target / "num_utts.ark", counts)
    lengths = {key: n for stem in jobs.stems for key, n in read_table(Path(f"{stem}.len")).items()}
    write_table(target / "utt2num_frames", lengths)
    if options.npz:
        with ExitStack() as stack:
            file = stack.enter_context(stack.enter_context(atomic(target / "xvector.npz")).open("wb"))
            np.savez(file, ids=sorted(entries), embeddings=[read_array(entries[key]) for key in sorted(entries)])
    return len(entries)


def extract(model: Path, data: DataDir, target: Path, options: ExtractOptions, job_options: JobOptions) -> None:
    """Nothing is redone if `target` already holds this model's embeddings of this data."""
    if target.resolve() == data.path.resolve():
        raise UserError(f"{target} is the data directory. Choose another directory for the embeddings.")
    data, card = _source(model, data, options), ModelCard.read(model)
    parameters = {"model": str(model.absolute()), "options": dataclasses.asdict(options), "id": model_identity(model)}
    parameters["chunks"] = f"{card.min_chunk} to {card.max_chunk}"
    job_options = dataclasses.replace(job_options, log_dir=target / "log")
    jobs = Jobs("extract", parameters, data, target / "jobs" / "extract", job_options)

    def note() -> dict[str, str]:
        outputs = content_digest(*(target / name for name in _OUTPUTS))
        return {"model": layer_identity(model, options.layer), "inputs": jobs.identity, "outputs": outputs}

    if (target / NOTE_FILE).is_file() and read_json(target / NOTE_FILE) == note():
        log.info("%s is up to date", target)
    elif (skipped := jobs.run()) is not None:
        jobs.report(skipped, target / "skipped")
        count = _merge(jobs, data, target, options)
        write_json(target / NOTE_FILE, note())
        remove(target / "jobs")
        log.info("Wrote %d embeddings to %s", count, target / "xvector.scp")


def extract_to_table(model: Path, data: DataDir, wspecifier: str, options: ExtractOptions) -> None:
    """For Kaldi pipelines: one process, and no other files."""
    if rank_and_size()[1] > 1:
        raise UserError("several ranks cannot share a wspecifier. Give a directory as the output.")
    skipped, data = Skipped(), _source(model, data, options)
    with open_table(wspecifier) as writer:
        for key, embedding in _embeddings(model, options, data, skipped, {}):
            writer.write(key, embedding)
        skipped.report(None, len(data.utterances()))


def check_same_model(model: Path, embeddings: Path) -> None:
    """Refuse embeddings that pyspk is known to have extracted with another model."""
    note = embeddings.parent / NOTE_FILE
    if embeddings.name in _OUTPUTS and note.is_file() and read_json(note)["model"] != layer_identity(model):
        raise UserError(f"{embeddings} was extracted with another model or layer than {model}'s. Extract it again.")
