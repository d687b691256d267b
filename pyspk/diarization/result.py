"""What a `Diarizer` finds in one recording."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pyspk.diarization.turns import Turn
from pyspk.inference.voices import Voice


@dataclass
class Diarized:
    """A recording of `seconds`. Each of its clusters has a name, and `notes` are for the log.

    `embed` gives the voice of each cluster. It is called only if they are needed, since that takes time.
    """

    seconds: float
    cluster_turns: list[Turn]
    names: Mapping[str, str]
    embed: Callable[[], Mapping[str, Voice]]
    notes: list[str] = field(default_factory=list)

    @cached_property
    def turns(self) -> list[Turn]:
        return [turn._replace(speaker=self.names[turn.speaker]) for turn in self.cluster_turns]

    def voices(self) -> dict[str, Voice]:
        """By name, in the order in which they first speak."""
        voices = self.embed()
        return {name: voices[cluster] for cluster, name in self.names.items()}
