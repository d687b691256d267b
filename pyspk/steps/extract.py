"""The step that writes a data directory's embeddings."""

import dataclasses
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pyspk.convert.kaldi_layouts import NETWORK_FILE
from pyspk.data.datadir import DataDir
from pyspk.data.entries import check_programs, files_behind
from pyspk.data.parallel import Job, Jobs
from pyspk.data.skipped import Skipped
from pyspk.features.frontend import Frontend
from pyspk.features.inputs import network_inputs
from pyspk.features.source import choose_source
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_directory, check_outputs
from pyspk.jobs.ranks import rank_and_size, restart_under_torchrun
from pyspk.jobs.records import Step
from pyspk.kaldi.tables import ark_and_scp, files_read, files_written, open_table, read_array, write_arrays
from pyspk.kaldi.text_tables import Table, read_counts, write_table
from pyspk.model.card import CARD_FILE, ModelCard, layer_identity, model_files, model_identity
from pyspk.scoring.vectors import Vectors
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import digest, read_json, write_json

log = logging.getLogger(__name__)
NOTE_FILE = "extraction.json"
MAX_CROPS = 1000
_TABLES = ("xvector.ark", "xvector.scp", "spk_xvector.ark", "spk_xvector.scp", "num_utts.ark", "xvector.npz")


@dataclass(frozen=True)
class ExtractOptions:
    cmn: bool = True
    vad: bool = True
    trust_feats: bool = False
    channel: int | None = None
    layer: int | None = None
    chunk_size: int | None = None
    crops: int | None = None
    crop_frames: int = 200
    keep_crops: bool = False
    npz: bool = False
    device: str = "auto"
    precision: str = "fp32"

    def __post_init__(self) -> None:
        if self.keep_crops and not self.crops:
            raise UserError("--keep-crops needs --crops N.")
        if (self.crops or 0) > MAX_CROPS:
            raise UserError(f"--crops {self.crops} is over the limit of {MAX_CROPS:,} crops an utterance.")

    def frontend(self, own: Frontend) -> Frontend:
        return dataclasses.replace(
            own,
            vad=own.vad if self.vad else None,
            cmn_window=own.cmn_window if self.cmn else 0,
            channel=own.channel if self.channel is None else self.channel,
        )


def _embeddings(
    model: Path, options: ExtractOptions, data: DataDir, skipped: Skipped, frames: dict[str, int]
) -> Iterator[tuple[str, Array]]:
    """`frames` is filled with each utterance's frames of speech."""
    from pyspk.inference.extractor import Crops, Extractor

    extractor = Extractor(model, options.device, options.precision, options.layer, options.chunk_size)

    def inputs() -> Iterator[tuple[str, Array]]:
        card = extractor.card
        for key, features in network_inputs(data, options.frontend(card.frontend), card.feature_dim, skipped):
            frames[key] = len(features)
            yield key, features

    crops = Crops(options.crops, options.crop_frames, options.keep_crops) if options.crops else None
    total = len(data[data.utterance_table])
    yield from tqdm(extractor(inputs(), crops), "embeddings", total, unit="utt", disable=None, leave=False)


def extract_task(job: Job) -> None:
    # torch's CPU convolutions cache a plan for each input length. Here lengths seldom recur, so that only takes memory.
    for cache in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "32")
    model, options = Path(job.parameters["model"]), ExtractOptions(**job.parameters["options"])
    frames: dict[str, int] = {}
    write_arrays(job.table(), _embeddings(model, options, job.data, job.skipped, frames))
    write_table(job.file(".len"), frames)


def _imported_if_kaldis(model: Path, folder: Path) -> Path:
    """Kaldi's recipes name the directory of their network, which is then imported into `folder`."""
    if (model / CARD_FILE).is_file() or not (model / NETWORK_FILE).is_file():
        return model
    from pyspk.convert.kaldi_import import import_kaldi

    import_kaldi(model, folder, features=None, vad=None, cmn_window=None)
    return folder


def _source(model: Path, data: DataDir, options: ExtractOptions) -> DataDir:
    card = ModelCard.read(model)
    if options.chunk_size is not None and options.chunk_size < card.min_chunk:
        raise UserError(f"--chunk-size must be at least {card.min_chunk}, the fewest frames that this model takes.")
    are_prepared = not options.cmn and not options.vad
    frontend = options.frontend(card.frontend)
    data = choose_source(data, frontend, card.feature_dim, "--no-cmn --no-vad", options.trust_feats or are_prepared)
    if "feats.scp" not in data:
        check_programs(data, Path())
    return data


def _write_tables(entries: Table, utt2spk: Table, folder: Path, target: Path) -> None:
    """One sorted archive, and each speaker's mean. Only the speakers' sums are held in memory."""
    sums: dict[str, Array] = {}
    counts: Counter[str] = Counter()
    with open_table(ark_and_scp(folder / "xvector", target)) as writer:
        for key in sorted(entries):
            embedding, speaker = read_array(entries[key]), utt2spk.get(key, key)
            writer.write(key, embedding)
            sums[speaker] = sums.get(speaker, 0) + np.atleast_2d(embedding).mean(axis=0, dtype=np.float64)
            counts[speaker] += 1
    means = ((speaker, (sums[speaker] / counts[speaker]).astype(np.float32)) for speaker in sorted(sums))
    write_arrays(ark_and_scp(folder / "spk_xvector", target), means)
    write_table(folder / "num_utts.ark", counts)


def extract(
    model: Path, data: DataDir, target: Path, options: ExtractOptions, job_options: JobOptions, gpus: int = 1
) -> None:
    check_outputs([target], [data.path])
    check_directory(target)
    step = Step(target, "extract", outdates=_TABLES)
    model = _imported_if_kaldis(model, step.private(f"model-{digest(model.resolve())}"))
    data, card = _source(model, data, options), ModelCard.read(model)
    parameters = {"model": str(model.absolute()), "options": dataclasses.asdict(options)}
    parameters |= {"identity": model_identity(model), "chunks": f"{card.min_chunk} to {card.max_chunk}"}
    job_options = dataclasses.replace(job_options, log_dir=target / "log")
    jobs = Jobs(extract_task, parameters, data, step.private("jobs") / "extract", target, job_options)
    step.inputs = jobs.inputs | {"place": target.absolute()}
    if step.skips():
        return
    restart_under_torchrun(gpus)

    def merge(folder: Path) -> None:
        jobs.report_skipped(target / "skipped")
        entries = jobs.merged_table(".scp")
        if not entries:
            raise UserError(f"{data.path}: no utterance has speech.")
        _write_tables(entries, data.tables.get("utt2spk", {}), folder, target)
        write_table(folder / "utt2num_frames", jobs.merged_table(".len"))
        if options.npz:
            keys = sorted(entries)
            np.savez(folder / "xvector.npz", ids=keys, embeddings=[read_array(entries[key]) for key in keys])
        write_json(folder / NOTE_FILE, {"model": layer_identity(model, options.layer)})
        log.info("Wrote %d embeddings to %s", len(entries), target / "xvector.scp")

    jobs.run_and_merge(step, merge)


def extract_to_table(model: Path, data: DataDir, wspecifier: str, options: ExtractOptions, gpus: int = 1) -> None:
    """For Kaldi pipelines: one process, and no other files."""
    if gpus > 1 or rank_and_size()[1] > 1:
        raise UserError("several ranks cannot share a wspecifier. Give a directory as the output.")
    check_outputs(files_written(wspecifier), [*model_files(model), model / NETWORK_FILE, *files_behind(data)])
    with tempfile.TemporaryDirectory() as scratch, open_table(wspecifier) as writer:
        model = _imported_if_kaldis(model, Path(scratch, "model"))
        skipped, data = Skipped(), _source(model, data, options)
        for key, embedding in _embeddings(model, options, data, skipped, {}):
            writer.write(key, embedding)
        skipped.report(None, len(data.utterances()))


def embed_data(model: Path, data: DataDir, options: ExtractOptions) -> tuple[Vectors, dict[str, int]]:
    """The embeddings in memory, and their frames of speech."""
    skipped, frames, data = Skipped(), dict[str, int](), _source(model, data, options)
    vectors = Vectors.collect(_embeddings(model, options, data, skipped, frames))
    skipped.report(None, len(data.utterances()))
    return vectors, frames


def frames_beside(embeddings: Path) -> dict[str, int]:
    """Each embedding's frames of speech, if extraction left them beside the table."""
    path = embeddings.parent / "utt2num_frames"
    return read_counts(path) if os.path.isfile(path) else {}  # noqa: PTH113 (a command may be too long for a name)


def check_same_model(model: Path, embeddings: Path) -> None:
    """Refuse embeddings that pyspk is known to have extracted with another model."""
    # A script file in a directory that was renamed still names the archive at the old path.
    for file in sorted(files_read(f"scp:{embeddings}")) if embeddings.suffix == ".scp" else [embeddings]:
        note = file.parent / NOTE_FILE
        if file.name in _TABLES and note.is_file() and read_json(note)["model"] != layer_identity(model):
            source = embeddings if file.parent.samefile(embeddings.parent) else f"{file}, which {embeddings} names,"
            raise UserError(f"{source} was extracted with another model or layer than {model}'s. Extract it again.")
