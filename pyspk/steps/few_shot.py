"""Few-shot identification with a model."""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pyspk.data.datadir import DataDir
from pyspk.evaluation.few_shot import Episodes
from pyspk.evaluation.figures import Figures
from pyspk.features.options import shift_seconds
from pyspk.inference.systems import build_system
from pyspk.model.card import ModelCard
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.vectors import Vectors
from pyspk.steps.extract import ExtractOptions, extract_to_table
from pyspk.steps.prepare_data import notes_on_test_set


@dataclass(frozen=True)
class FewShotTask:
    """With `seconds`, enrolments and queries are the first so many seconds of speech of their utterances."""

    ways: int
    shots: int
    seconds: float | None = None
    episodes: int = 1000
    seed: int = 0

    def draw(self, data: DataDir, utterances: list[str], fewer_ways: bool = False) -> Episodes:
        return Episodes.draw(data, utterances, self.ways, self.shots, self.episodes, self.seed, fewer_ways)

    def extract_options(self, model: Path, options: ExtractOptions) -> ExtractOptions:
        if self.seconds is None:
            return options
        return dataclasses.replace(options, crops=1, crop_frames=max(round(self.seconds / frame_seconds(model)), 1))


def frame_seconds(model: Path) -> float:
    return shift_seconds(ModelCard.read(model).frontend.features)


def few_shot(model: Path, data: DataDir, task: FewShotTask, choice: SystemChoice, options: ExtractOptions) -> Figures:
    """The episodes depend on the data and the seed alone, so that models meet the same ones."""
    dataclasses.replace(task, episodes=1).draw(data, data.utterances())  # Refuses too little data before extraction.
    system = build_system(choice, model)
    notes = notes_on_test_set(data, set(ModelCard.read(model).speakers))
    with tempfile.TemporaryDirectory(prefix="pyspk-few-shot-") as folder:
        extract_to_table(model, data, f"ark:{folder}/xvector.ark", task.extract_options(model, options))
        vectors = Vectors.read(Path(folder, "xvector.ark"))
    figures = task.draw(data, list(vectors.keys)).figures(system, vectors)
    return figures | {"seconds": task.seconds, "backend": choice.name, "notes": notes}
