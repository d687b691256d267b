"""The parts of a model in memory, and how audio gets to its network."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pyspk.data.audio import AudioLoader
from pyspk.inference.analysis import analyse
from pyspk.inference.audio_inputs import Audio, log_notes, no_speech, sample_blocks
from pyspk.inference.decision import Decider
from pyspk.inference.extractor import Extractor
from pyspk.inference.systems import assemble_system
from pyspk.inference.voice_reader import VoiceReader
from pyspk.inference.voices import Voice
from pyspk.model.card import model_identity
from pyspk.model.parts import read_complete, unchanging
from pyspk.scoring.backend import Backend
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


class LoadedModel:
    """All of the model is read at once, so its directory may then change or go. `channel` is the user's choice."""

    def __init__(self, directory: Path, device: str = "auto", channel: int | None = None) -> None:
        self.directory, self.channel = directory.absolute(), channel
        with unchanging(directory):
            self.extractor = Extractor(directory, device)
            self.choice = read_complete(directory)
            self.backend = Backend.read(directory)
            self.system = assemble_system(self.choice, directory, backend=self.backend)
            self.identity = model_identity(directory)
        self.card = card = self.extractor.card
        self.frontend = card.frontend if channel is None else dataclasses.replace(card.frontend, channel=channel)
        self.decider = Decider(card, self.backend, self.system, self.choice.calibration)

    @property
    def sample_rate(self) -> int:
        return self.frontend.audio_options().rate

    def check_not_replaced(self) -> None:
        """Before reading more from the directory."""
        if model_identity(self.directory) != self.identity:
            raise UserError(f"{self.directory} was replaced since it was loaded. Load it again.")

    def network_input(self, audio: Audio, sample_rate: int | None) -> Array:
        """(voiced frames, dim)"""
        loader = AudioLoader(self.sample_rate, self.frontend.channel)
        analysis = analyse(sample_blocks(audio, sample_rate, loader), self.frontend)
        log_notes(audio, loader)
        if not len(features := self.frontend.prepare(analysis.features, analysis.voiced)):
            raise no_speech(audio)
        return features

    def embeddings(self, recordings: Sequence[Audio], sample_rate: int | None = None) -> list[Array]:
        inputs = (("", self.network_input(audio, sample_rate)) for audio in recordings)
        return [embedding for _, embedding in self.extractor(inputs)]

    def voices(self, recordings: Sequence[Audio], sample_rate: int | None = None) -> list[Voice]:
        """As `embeddings`, with what a decision needs to know of each recording."""
        return VoiceReader(self.extractor, self.decider, self.channel).read(recordings, sample_rate)
