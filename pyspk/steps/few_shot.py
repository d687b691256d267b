"""Few-shot identification with a model."""

import dataclasses
import tempfile
from pathlib import Path

from pyspk.data.datadir import DataDir
from pyspk.evaluation.copies import copied_keys, describe_copies
from pyspk.evaluation.few_shot import FewShotTask
from pyspk.evaluation.figures import Figures
from pyspk.evaluation.summary import notes_on_test_set
from pyspk.features.options import shift_seconds
from pyspk.inference.systems import build_system
from pyspk.model.card import ModelCard
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.vectors import Vectors
from pyspk.steps.extract import ExtractOptions, extract_to_table


def crop_options(model: Path, seconds: float | None, options: ExtractOptions) -> ExtractOptions:
    """For embedding the first `seconds` of speech of each utterance."""
    if seconds is None:
        return options
    frames = round(seconds / shift_seconds(ModelCard.read(model).frontend.features))
    return dataclasses.replace(options, crops=1, crop_frames=max(frames, 1))


def few_shot(model: Path, data: DataDir, task: FewShotTask, choice: SystemChoice, options: ExtractOptions) -> Figures:
    """The episodes depend on the data and the seed alone, so every model is tested on the same ones."""
    dataclasses.replace(task, episodes=1).draw(data, data.utterances())  # Refuses too little data before extraction.
    system = build_system(choice, model)
    notes = notes_on_test_set(data, set(ModelCard.read(model).speakers))
    with tempfile.TemporaryDirectory(prefix="pyspk-few-shot-") as folder:
        extract_to_table(model, data, f"ark:{folder}/xvector.ark", crop_options(model, task.seconds, options))
        vectors = Vectors.read(Path(folder, "xvector.ark"))
    copies = copied_keys(vectors)
    notes += [f"{describe_copies(copies)}, and were left out."] if copies else []
    figures = task.draw(data, [key for key in vectors.keys if key not in copies]).figures(system, vectors)
    return figures | {"seconds": task.seconds, "backend": choice.name, "notes": notes}
