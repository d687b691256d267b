"""The config of a run that was given none, chosen from the data and the device."""

import logging
import statistics
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pyspk.data.audio import AudioError, open_audio
from pyspk.data.datadir import DataDir
from pyspk.data.entries import has_audio
from pyspk.data.held_out import speakers_of, speakers_to_spare
from pyspk.data.utterances import duration
from pyspk.evaluation.selection import FEWEST_TO_REPLACE_PARENT
from pyspk.features import stored
from pyspk.nn.gpus import has_nvidia_gpu
from pyspk.training.config import HEADS

log = logging.getLogger(__name__)
_SAMPLED_UTTERANCES = 40
_FRAMES_PER_SECOND = 100
_TELEPHONE_RATE = 8000
_SHORT_CLIP_SECONDS = 3
# conf/cpu.yaml is tuned for about this much speech. More gets more steps, and much more needs no stored copies.
_TUNED_HOURS, _MANY_HOURS = 6, 100
_TUNED_STEPS = 24_000
_MANY_SPEAKERS = 1000
_FEWEST_FOR_PLDA = 200
# With fewer speakers, too few validate to show that an adapted model is better than its parent.
_FEWEST_TO_FINE_TUNE = 50
_FEWEST_TO_META_LEARN = 100
_EPISODE_FRAMES, _EPISODE_SHARE_OF_CLIP = (24, 100), 0.36
# As conf/adapt.yaml has them, for the longest chunks.
_CPU_WAYS, _CPU_EPISODES = 48, 110
_MOST_GPU_WAYS, _GPU_EPISODES = 200, 5000


@dataclass(frozen=True)
class Survey:
    """`rate` and `clip_seconds` are medians of a sample. Without readable audio there is no `rate`."""

    speakers: int
    speakers_with_several: int
    hours: float
    clip_seconds: float
    rate: int | None

    @classmethod
    def of(cls, data: DataDir) -> Self:
        utterances = data.utterances()
        sample = utterances[:: max(len(utterances) // _SAMPLED_UTTERANCES, 1)]
        seconds, rates = _measure_audio(data, sample) if has_audio(data) else ([], [])
        if not seconds and "feats.scp" in data:
            frames = [len(stored.read_features(data, key)) for key in sample if key in data["feats.scp"]]
            seconds = [count / _FRAMES_PER_SECOND for count in frames]
        seconds = seconds or [float(_SHORT_CLIP_SECONDS)]  # The steps will say what is wrong with such data.
        hours = statistics.fmean(seconds) * len(utterances) / 3600
        rate = statistics.median_low(rates) if rates else None
        return cls(len(speakers_of(data)), len(speakers_to_spare(data)), hours, statistics.median(seconds), rate)

    def __str__(self) -> str:
        audio = f"{self.rate} Hz audio" if self.rate else "features without audio"
        return (
            f"{self.speakers} speakers, about {self.hours:.2g} hours of {audio}, in clips of {self.clip_seconds:.1f} s"
        )


def _measure_audio(data: DataDir, utterances: list[str]) -> tuple[list[float], list[int]]:
    seconds, rates = [], []
    for utterance in utterances:
        with suppress(AudioError), open_audio(data["wav.scp"][data.recording(utterance)]) as recording:
            seconds.append(duration(data, utterance))
            rates.append(recording.rate)
    return seconds, rates


@dataclass
class Default:
    """A shipped config, and changes to it as --set takes them, each with its reason."""

    config: str
    changes: dict[str, str] = field(default_factory=dict)

    def change(self, reason: str, *assignments: str) -> None:
        self.changes |= dict.fromkeys(assignments, reason)

    def as_json(self) -> dict[str, Any]:
        return {"config": self.config, "changes": self.changes}


def _for_both_heads(*assignments: str) -> list[str]:
    return [f"{head}.{assignment}" for head in HEADS for assignment in assignments]


def _episode_frames(survey: Survey) -> int:
    """About a third of a clip: not all of it is speech, and a chunk should have room to start at other frames."""
    fewest, most = _EPISODE_FRAMES
    return min(max(round(_EPISODE_SHARE_OF_CLIP * survey.clip_seconds * _FRAMES_PER_SECOND), fewest), most)


def _fit_to_short_clips(default: Default, survey: Survey) -> None:
    frames = _episode_frames(survey)
    episodes = _for_both_heads(f"batch.chunk_frames=[{frames}, {frames}]", "batch.pad=true")
    default.change("the clips are short", "egs.min_frames=15", "train.batch.chunk_frames=[24, 24]", *episodes)


def _size_episodes(default: Default, survey: Survey) -> None:
    """`epochs` in conf/adapt.yaml ends them sooner where there is little speech."""
    if survey.speakers_with_several < _FEWEST_TO_META_LEARN:
        default.change("there are too few speakers to meta-learn from", *_for_both_heads("enabled=false"))
    elif has_nvidia_gpu():
        ways = min(max(survey.speakers_with_several // 10, _CPU_WAYS), _MOST_GPU_WAYS)
        larger = _for_both_heads(f"batch.speakers=[{ways}, {ways}]", f"steps={_GPU_EPISODES}")
        default.change("a GPU affords more and larger episodes", *larger)
    elif (frames := _episode_frames(survey)) < _EPISODE_FRAMES[1]:
        steps = round(_CPU_EPISODES * _EPISODE_FRAMES[1] / frames, -1)
        default.change("episodes of short chunks cost less", *_for_both_heads(f"steps={steps:.0f}"))


def _for_adapting(survey: Survey) -> Default:
    default = Default("adapt.yaml")
    if survey.speakers_with_several < _FEWEST_TO_FINE_TUNE:
        no_copies = "augment={copies: 0, reverb: 0, additive: 0}"
        default.change("there are too few speakers to fine-tune on", "train.steps=0", no_copies)
    elif survey.speakers_with_several < 10 * FEWEST_TO_REPLACE_PARENT:
        reason = "fewer could not show that another model is better"
        default.change(reason, f"data.valid_speakers={FEWEST_TO_REPLACE_PARENT}")
    _size_episodes(default, survey)
    return default


def _for_a_cpu(survey: Survey) -> Default:
    default = Default("cpu.yaml")
    if survey.hours > 2 * _TUNED_HOURS:
        steps = round(_TUNED_STEPS * min(survey.hours / _TUNED_HOURS, 16) ** 0.5, -3)
        default.change("there is more speech to learn from", f"train.steps={steps:.0f}")
    if survey.speakers < _FEWEST_FOR_PLDA:
        default.change("PLDA needs more speakers", "backend.preferred_system=cosine_asnorm")
    if survey.hours > _MANY_HOURS:
        default.change("more copies would fill the disk", "augment.speeds=[]", "augment.copies=1")
    return default


def choose_default(train: DataDir, init: Path | None) -> Default:
    survey = Survey.of(train)
    log.info("The training data has %s", survey)
    if init:
        default = _for_adapting(survey)
    elif survey.rate and survey.hours > _MANY_HOURS and survey.speakers >= _MANY_SPEAKERS and has_nvidia_gpu():
        default = Default("gpu.yaml")
    else:
        default = _for_a_cpu(survey)
    if not init and survey.rate and survey.rate <= _TELEPHONE_RATE:
        default.change("the audio is of telephone bandwidth", "features.conf=fbank_8k.conf")
    if survey.clip_seconds < _SHORT_CLIP_SECONDS:
        _fit_to_short_clips(default, survey)
        if not init:
            default.change("the clips are short", "train.projection.chunk_frames=50", "backend.chunk_frames=50")
    return default
