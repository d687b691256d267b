"""The files that `pyspk diarize` writes: RTTM, or a transcript's format where the name has its suffix."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyspk.data.audio import AUDIO_SUFFIXES
from pyspk.diarization.rttm import Turns, write_rttm
from pyspk.diarization.transcripts.segments import Segment
from pyspk.diarization.transcripts.writing import FORMATS, ONE_RECORDING_FORMATS
from pyspk.jobs.outputs import check_output_file, check_outputs, writing_file
from pyspk.util.errors import UserError
from pyspk.util.files import write_lines

_RECORDING = "{}"


@dataclass(frozen=True)
class DiarizationOutputs:
    """A `{}` in the name of `target` gives each recording its own file. `audio` has their files or wav.scp values."""

    target: Path
    timeline: Path | None
    audio: Mapping[str, str | Path]
    reads: Collection[Path]

    @property
    def holds_text(self) -> bool:
        return self.target.suffix.lower() in FORMATS

    def _files(self, recordings: Collection[str]) -> dict[Path, list[str]]:
        """The recordings of each file."""
        if _RECORDING not in self.target.name:
            return {self.target: list(recordings)}
        files = {
            self.target.with_name(self.target.name.replace(_RECORDING, name.replace("/", "-"))): [name]
            for name in recordings
        }
        if len(files) < len(recordings):
            raise UserError(
                f"two recordings would share a file of {self.target}: their ids differ only in '/' and '-'."
            )
        return files

    def check(self) -> None:
        files = self._files(self.audio)
        if self.target.suffix.lower() in ONE_RECORDING_FORMATS and len(files) < len(self.audio):
            raise UserError(
                f"{self.target} can hold one recording, and there are {len(self.audio)}. "
                f"For a file each, name the output {self.target.with_name(_RECORDING + self.target.suffix)}"
            )
        outputs = [*files, *filter(None, [self.timeline])]
        check_outputs(outputs, self.reads)
        for output in outputs:
            if output.suffix.lower() in AUDIO_SUFFIXES:
                raise UserError(
                    f"the output {output} is named like audio. To diarize several files, give their folder."
                )
            check_output_file(output)
        if self.timeline and self.timeline.resolve() in {file.resolve() for file in files}:
            raise UserError(f"{self.timeline} cannot be both the output and the timeline.")

    def write(self, turns: Turns, transcripts: Mapping[str, Sequence[Segment]]) -> None:
        """A recording without a transcript has its turns as segments."""
        segments = {
            name: transcripts[name]
            if name in transcripts
            else [Segment(start, end, "", (), who) for start, end, who in own]
            for name, own in turns.items()
        }
        files = self._files(turns)
        names_recordings = len(self.audio) > 1 and _RECORDING not in self.target.name
        for file, recordings in files.items():
            with writing_file(file) as path:
                if self.holds_text:
                    own = {name if names_recordings else None: segments[name] for name in recordings}
                    write_lines(path, FORMATS[self.target.suffix.lower()](own))
                else:
                    write_rttm(path, {name: turns[name] for name in recordings})
        if self.timeline:
            from pyspk.report.timeline import Page, write_timeline

            with writing_file(self.timeline) as path:
                write_timeline(path, Page(self.timeline, turns, transcripts=transcripts, audio=self.audio))
