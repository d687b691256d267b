"""The step that diarizes recordings into an RTTM file."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pyspk.data.audio import AUDIO_SUFFIXES, AudioError
from pyspk.diarization.clustering import Clustering
from pyspk.diarization.counts import SpeakerCount
from pyspk.diarization.diarizer import Diarizer
from pyspk.diarization.inputs import (
    COUNTS_FILE,
    GivenSpeech,
    is_data_dir,
    open_recordings,
    read_given_speech,
    read_speaker_counts,
)
from pyspk.diarization.rttm import write_rttm
from pyspk.diarization.segmenters import GivenSegments, SileroSegmenter
from pyspk.diarization.turns import MAX_PAUSE_SECONDS, Turn
from pyspk.inference.loaded_model import LoadedModel
from pyspk.jobs.outputs import check_output_file, writing_file
from pyspk.model.card import model_files
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiarizeOptions:
    num_speakers: int | None = None
    min_speakers: int | None = None
    max_speakers: int | None = None
    reco2num_spk: Path | None = None
    segments: Path | None = None
    enrolments: Path | None = None
    method: str = "centroid"
    scoring: str = "cosine"
    threshold: float | None = None
    max_pause: float = MAX_PAUSE_SECONDS
    html: Path | None = None
    channel: int | None = None
    device: str = "auto"
    path_root: Path = Path()


def _own_table(source: Path, name: str) -> Path | None:
    """A data directory's table of that name, if it has one."""
    if not (is_data_dir(source) and (source / name).is_file()):
        return None
    log.info("Using %s", source / name)
    return source / name


def _counts_file(source: Path, options: DiarizeOptions) -> Path | None:
    if not (options.num_speakers or options.min_speakers or options.max_speakers):
        return options.reco2num_spk or _own_table(source, COUNTS_FILE)
    if options.reco2num_spk:
        raise UserError("give --reco2num-spk, or one number of speakers for all recordings, not both.")
    return None


def _diarize_one(
    diarizer: Diarizer, recording: str, audio: str | Path, count: SpeakerCount, given: GivenSpeech | None
) -> list[Turn]:
    if given:
        diarizer = dataclasses.replace(diarizer, segmenter=GivenSegments(given.spans))
    loader = diarizer.loader(given.channel if given else None)
    turns = diarizer(loader.stream(audio), recording, count)
    speakers = len({turn.speaker for turn in turns})
    found = f"{speakers} speaker{'s' * (speakers > 1)}, {len(turns)} turn{'s' * (len(turns) > 1)}"
    log.info("%s: %s", recording, "; ".join([found if turns else "no speech", *loader.notes]))
    return turns


def diarize(model_dir: Path, source: Path, target: Path, options: DiarizeOptions) -> None:
    """Recordings that cannot be read are listed, and refused only once the others are written."""
    count = SpeakerCount.given(options.num_speakers, options.min_speakers, options.max_speakers)
    recordings = open_recordings(source, options.path_root)
    segments_file, counts_file = options.segments or _own_table(source, "segments"), _counts_file(source, options)
    speech = read_given_speech(segments_file, recordings.audio) if segments_file else {}
    known = read_speaker_counts(counts_file, recordings.audio) if counts_file else {}
    counts = {recording: SpeakerCount.given(number) for recording, number in known.items()}
    reads = [*recordings.files, *model_files(model_dir), *filter(None, [segments_file, counts_file])]
    for output in filter(None, [target, options.html]):
        if output.suffix.lower() in AUDIO_SUFFIXES:
            raise UserError(f"the output {output} is named like audio. To diarize several files, give their folder.")
        check_output_file(output, reads)
    if options.html and options.html.resolve() == target.resolve():
        raise UserError(f"{target} cannot be both the RTTM file and the timeline.")
    model = LoadedModel(model_dir, options.device, options.channel)
    gallery = model.gallery(options.enrolments) if options.enrolments else None
    clustering = Clustering(options.method, options.scoring, options.threshold)
    diarizer = Diarizer(model, SileroSegmenter(options.max_pause), clustering, gallery, progress=True)

    turns, failures = {}, {}
    bar = tqdm(sorted(recordings.audio), "diarizing", unit="recording", leave=False, disable=None)
    with logging_redirect_tqdm([logging.getLogger("pyspk")]):
        for recording in bar:
            audio, own_count = recordings.audio[recording], counts.get(recording, count)
            try:
                turns[recording] = _diarize_one(diarizer, recording, audio, own_count, speech.get(recording))
            except AudioError as error:
                if len(recordings.audio) == 1:
                    raise
                failures[recording] = error
                log.warning("Skipped %s: %s", recording, error)

    if turns:
        with writing_file(target, reads) as path:
            write_rttm(path, turns)
    if turns and options.html:
        from pyspk.report.timeline import write_timeline

        with writing_file(options.html, reads) as path:
            write_timeline(path, turns)
    if failures:
        others = f" The other {len(turns)} are in {target}." if turns else ""
        raise UserError(
            f"{len(failures)} of {len(recordings.audio)} recordings could not be read: {first_few(failures)}.{others}"
        )
