"""The step that diarizes recordings, and gives their transcripts speakers."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from pyspk.data.audio import AudioError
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
from pyspk.diarization.linking import LinkSettings, check_linkable, linked_names
from pyspk.diarization.network_source import load_network
from pyspk.diarization.result import Diarized
from pyspk.diarization.rttm import Turns
from pyspk.diarization.segmenters import GivenSegments, segmenter_for
from pyspk.diarization.transcripts.reading import read_transcripts, transcript_files
from pyspk.diarization.transcripts.segments import Segment, with_speakers
from pyspk.inference.loaded_model import LoadedModel
from pyspk.inference.recogniser import Recogniser
from pyspk.inference.voices import Voice
from pyspk.model.card import model_files
from pyspk.steps.diarization_outputs import DiarizationOutputs
from pyspk.util.errors import UserError, first_few

log = logging.getLogger(__name__)
# Whisper often runs on a little after the end.
_LATE_TRANSCRIPT_SECONDS = 5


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
    max_pause: float | None = None
    segmentation: str | None = None
    transcript: Path | None = None
    link: bool = False
    link_threshold: float | None = None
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
) -> Diarized:
    if given:
        diarizer = dataclasses.replace(diarizer, segmenter=GivenSegments(given.spans, diarizer.segmenter))
    loader = diarizer.loader(given.channel if given else None)
    result = diarizer(loader.stream(audio), recording, count)
    speakers, turns = len(result.names), len(result.turns)
    found = f"{speakers} speaker{'s' * (speakers > 1)}, {turns} turn{'s' * (turns > 1)}"
    log.info("%s: %s", recording, "; ".join([found if turns else "no speech", *result.notes, *loader.notes]))
    return result


def _diarizer(model_dir: Path, options: DiarizeOptions) -> Diarizer:
    clustering = Clustering(options.method, options.scoring, options.threshold)
    model = LoadedModel(model_dir, options.device, options.channel)
    recogniser = Recogniser(model, options.enrolments) if options.enrolments else None
    segmenter = segmenter_for(load_network(options.segmentation, model.extractor.gpu), options.max_pause)
    return Diarizer(model, segmenter, clustering, recogniser, progress=True)


def _linked(diarizer: Diarizer, turns: Turns, voices: Sequence[Mapping[str, Voice]], settings: LinkSettings) -> Turns:
    enrolled = diarizer.recogniser.enrolments if diarizer.recogniser else ()
    names = linked_names(diarizer.model, voices, enrolled, settings)
    log.info("Speakers in all: %d", len({name for own in names for name in own.values()}))
    return {
        recording: [turn._replace(speaker=own[turn.speaker]) for turn in turns[recording]]
        for recording, own in zip(turns, names, strict=True)
    }


def _warn_if_longer(transcript: Sequence[Segment], recording: str, seconds: float) -> None:
    if (last := max((segment.start for segment in transcript), default=0)) > seconds + _LATE_TRANSCRIPT_SECONDS:
        log.warning(
            "%s lasts %.0f s, but its transcript goes on at %.0f s. Is it the right one?", recording, seconds, last
        )


def diarize(model_dir: Path, source: Path, target: Path, options: DiarizeOptions) -> None:
    """Recordings that cannot be read are listed, and refused only once the others are written."""
    count = SpeakerCount.given(options.num_speakers, options.min_speakers, options.max_speakers)
    recordings = open_recordings(source, options.path_root)
    if links := options.link or options.link_threshold is not None:
        check_linkable(len(recordings.audio))
    link_settings = LinkSettings(options.link_threshold)
    segments_file, counts_file = options.segments or _own_table(source, "segments"), _counts_file(source, options)
    speech = read_given_speech(segments_file, recordings.audio) if segments_file else {}
    known = read_speaker_counts(counts_file, recordings.audio) if counts_file else {}
    counts = {recording: SpeakerCount.given(number) for recording, number in known.items()}
    transcripts = read_transcripts(options.transcript, recordings.audio) if options.transcript else {}
    reads = [*recordings.files, *model_files(model_dir), *filter(None, [segments_file, counts_file])]
    reads += transcript_files(options.transcript) if options.transcript else []
    reads += [Path(options.segmentation)] if options.segmentation and Path(options.segmentation).is_file() else []
    outputs = DiarizationOutputs(target, options.html, recordings.audio, reads)
    outputs.check()
    if transcripts and not outputs.holds_text and not options.html:
        log.warning("%s gets RTTM, which has no words. For them, name it .json, .srt, .vtt or .txt.", target)
    diarizer = _diarizer(model_dir, options)

    turns, voices, failures = {}, [], {}
    bar = tqdm(sorted(recordings.audio), "diarizing", unit="recording", leave=False, disable=None)
    with logging_redirect_tqdm([logging.getLogger("pyspk")]):
        for recording in bar:
            audio, own_count = recordings.audio[recording], counts.get(recording, count)
            try:
                result = _diarize_one(diarizer, recording, audio, own_count, speech.get(recording))
            except AudioError as error:
                if len(recordings.audio) == 1:
                    raise
                failures[recording] = error
                log.warning("Skipped %s: %s", recording, error)
                continue
            turns[recording] = result.turns
            voices += [result.voices()] if links else []
            if result.turns and transcripts.get(recording) == []:
                log.warning("%s has speech, but its transcript is empty", recording)
            _warn_if_longer(transcripts.get(recording, []), recording, result.seconds)

    if turns:
        named = _linked(diarizer, turns, voices, link_settings) if links else turns
        outputs.write(
            named, {name: with_speakers(own, named[name]) for name, own in transcripts.items() if name in named}
        )
    if failures:
        others = f" The other {len(turns)} are in {target}." if turns else ""
        raise UserError(
            f"{len(failures)} of {len(recordings.audio)} recordings could not be read: {first_few(failures)}.{others}"
        )
