"""The step that embeds sliding windows of a data directory's segments, into the files that Kaldi's diarization has."""

import dataclasses
import logging
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np

from pyspk.data.audio import AudioError, AudioLoader
from pyspk.data.datadir import DataDir
from pyspk.data.parallel import Job, Jobs
from pyspk.data.skipped import Skipped
from pyspk.data.utterances import utterance_audio
from pyspk.diarization.dense_plda import principal_axes
from pyspk.diarization.windows import KaldiWindows
from pyspk.features.frontend import Frontend
from pyspk.features.options import shift_seconds
from pyspk.features.source import choose_source
from pyspk.inference.analysis import frames_between
from pyspk.inference.extractor import Extractor
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_directory, check_outputs
from pyspk.jobs.records import Step
from pyspk.kaldi.tables import ark_and_scp, read_array, split_range, take_range, write_array, write_arrays
from pyspk.kaldi.text_tables import Table, write_table
from pyspk.model.card import ModelCard, model_identity
from pyspk.scoring.estimation import EIGENVALUE_FLOOR
from pyspk.steps.diarization_data import frame_seconds, span_id
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError

log = logging.getLogger(__name__)


def _frontend(card: ModelCard, apply_cmn: bool) -> Frontend:
    return dataclasses.replace(card.frontend, vad=None, cmn_window=card.frontend.cmn_window if apply_cmn else 0)


def _raw_features(data: DataDir, frontend: Frontend, skipped: Skipped) -> Iterator[tuple[str, Array]]:
    if "feats.scp" in data:
        read_complete = lru_cache(maxsize=1)(read_array)  # The segments of a recording are ranges of one matrix.
        for segment, entry in sorted(data["feats.scp"].items()):
            features = take_range(read_complete(split_range(entry)[0]), entry)
            if not np.isfinite(features).all():
                raise UserError(f"{data.path / 'feats.scp'}: '{segment}' holds NaN or infinite values. Remake it.")
            yield segment, features
        return
    loader = AudioLoader(frontend.audio_options().rate, frontend.channel, skipped.notes)
    for segment, blocks in utterance_audio(data, loader):
        try:
            yield segment, frontend.analyse(blocks())[0]
        except AudioError as error:
            skipped.lose(segment, str(error))


def windows_task(job: Job) -> None:
    extractor = Extractor(Path(job.parameters["model"]), job.parameters["device"])
    frontend = _frontend(extractor.card, job.parameters["apply_cmn"])
    windows, options = KaldiWindows(**job.parameters["windows"]), frontend.features
    shift = shift_seconds(options) if options else frame_seconds(job.data)
    subsegments: Table = {}
    segments: Table = {}

    def inputs() -> Iterator[tuple[str, Array]]:
        for name, features in _raw_features(job.data, frontend, job.skipped):
            if not len(features):
                job.skipped.pass_over(name, "shorter than a frame")
                continue
            segment = job.data.segment(name)
            seconds = segment.end - segment.start if segment.end else len(features) * shift
            for start, end in windows.of_segment(seconds):
                key = span_id(name, start, end)
                subsegments[key] = f"{name} {start:.3f} {end:.3f}"
                segments[key] = f"{segment.recording} {segment.start + start:.3f} {segment.start + end:.3f}"
                yield key, frontend.prepare(features[frames_between(start, end, 1 / shift, len(features))], None)

    write_arrays(job.table(), extractor(inputs()))
    write_table(job.file(".subsegments"), subsegments)
    write_table(job.file(".segments"), segments)


def _whitening(vectors: Array, dim: int | None) -> Array:
    """As est-pca --normalize-variance. Directions in which the vectors hardly vary are not blown up without limit."""
    variances, axes = principal_axes(vectors)
    floor = EIGENVALUE_FLOOR * (variances[0] or 1)
    return (axes / np.sqrt(np.maximum(variances, floor))[:, None])[:dim].astype(np.float32)


def extract_windows(
    model: Path,
    data: DataDir,
    target: Path,
    windows: KaldiWindows,
    job_options: JobOptions,
    apply_cmn: bool = True,
    pca_dim: int | None = None,
    device: str = "auto",
) -> None:
    if "segments" not in data:
        raise UserError(f"{data.path} has no segments. Make them with steps/diarization/vad_to_segments.sh.")
    check_outputs([target], [data.path, model])
    check_directory(target)
    card = ModelCard.read(model)
    data = choose_source(data, _frontend(card, apply_cmn), card.feature_dim, "--apply-cmn false", not apply_cmn)
    parameters = {"model": str(model.absolute()), "identity": model_identity(model), "device": device}
    step = Step(target, "windows")
    jobs = Jobs(
        windows_task,
        parameters | {"windows": dataclasses.asdict(windows), "apply_cmn": apply_cmn},
        data,
        step.private("jobs") / "extract",
        target,
        dataclasses.replace(job_options, log_dir=target / "log"),
    )
    step.inputs = jobs.inputs | {"place": target.absolute(), "PCA dimension": pca_dim}
    if step.skips():
        return

    def merge(folder: Path) -> None:
        jobs.report_skipped(target / "skipped")
        entries, segments = jobs.merged_table(".scp"), jobs.merged_table(".segments")
        if not entries:
            raise UserError(f"{data.path}: no segment is long enough for a window.")
        keys = sorted(entries)
        vectors = np.array([read_array(entries[key]) for key in keys])
        write_arrays(ark_and_scp(folder / "xvector", target), zip(keys, vectors, strict=True))
        write_table(folder / "subsegments", jobs.merged_table(".subsegments"))
        recordings = {key: value.split()[0] for key, value in segments.items()}
        DataDir({"segments": segments, "utt2spk": recordings}, target).write(folder)
        write_array(folder / "mean.vec", vectors.mean(axis=0, dtype=np.float64).astype(np.float32), text=True)
        write_array(folder / "transform.mat", _whitening(vectors, pca_dim))
        log.info("Wrote the embeddings of %d windows to %s", len(keys), target / "xvector.scp")

    jobs.run_and_merge(step, merge)
