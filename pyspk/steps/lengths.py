"""The steps that add utt2dur, reco2dur or utt2num_frames to a data directory."""

from pathlib import Path

from pyspk.data.audio import AudioError
from pyspk.data.datadir import AUDIO_TABLES, DataDir
from pyspk.data.entries import check_programs
from pyspk.data.parallel import Job, Jobs
from pyspk.data.utterances import duration
from pyspk.features.stored import read_features
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import Outputs
from pyspk.kaldi.text_tables import write_table
from pyspk.util.files import remove


def lengths_task(job: Job) -> None:
    """Frames of stored features, or else seconds of audio."""
    lengths: dict[str, float] = {}
    for key in job.data.utterances():
        try:
            lengths[key] = len(read_features(job.data, key)) if "feats.scp" in job.data else duration(job.data, key)
        except AudioError as error:
            job.skipped.lose(key, str(error))
    write_table(job.file(".len"), lengths)


def add_lengths(
    data: DataDir, table: str, options: JobOptions, frame_shift: float = 0.01, frame_overlap: float = 0.015
) -> None:
    """Durations come from the audio and frame counts from the features. As in Kaldi, either stands in for the other."""
    wants_frames = table == "utt2num_frames"
    has_frames = "feats.scp" in data and (wants_frames or "wav.scp" not in data)
    source = data.only("feats.scp") if has_frames else data.only(*AUDIO_TABLES)
    if "segments" not in source:
        check_programs(source, Path())
    outputs = Outputs(data.path, table, aside="backup")
    jobs = Jobs(lengths_task, {}, source, outputs.private("jobs") / table, data.path, options)

    def converted(length: str) -> object:
        if wants_frames == has_frames:
            return length
        if wants_frames:
            return int((float(length) - frame_overlap) / frame_shift)
        return round(int(length) * frame_shift, 7)

    with outputs.writing() as folder:
        jobs.run()
        jobs.report_skipped(data.path / "log" / f"{table}.skipped")
        write_table(folder / table, {key: converted(length) for key, length in jobs.merged_table(".len").items()})
        remove(outputs.private("jobs"))
