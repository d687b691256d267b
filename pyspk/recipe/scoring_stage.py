"""Stage 7: scores, results.json, exp/final and the table."""

import dataclasses
import shutil
from contextlib import suppress
from typing import Any

from pyspk.inference.systems import build_system
from pyspk.model.card import CARD_FILE, MODEL_FILES
from pyspk.recipe.backend_stage import systems_of
from pyspk.recipe.experiment import Experiment
from pyspk.recipe.preparation import DataSummary
from pyspk.recipe.report import write_report
from pyspk.recipe.selection import HeldOut, choose
from pyspk.scoring.bootstrap import bootstrap_eers, interval
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.metrics import eer, evaluate
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import atomic_dir, content_digest, move_aside, write_json


def _notes(experiment: Experiment, summary: DataSummary, dropped: int) -> list[str]:
    """What a reader of the figures has to know."""
    notes = []
    if experiment.is_demo:
        notes.append(
            "These figures are from synthetic voices and say nothing about real speech. For your own data, run: "
            "./run.sh --train-data DIR --test-data DIR"
        )
    if shared := summary.shared_speakers:
        notes.append(
            f"{len(shared)} test speakers are also training speakers ({first_few(shared)}), so these error rates "
            "are lower than they would be for unseen speakers."
        )
    if dropped:
        notes.append(f"{dropped} generated trials were left out, since an utterance was silent or unreadable.")
    return notes


def _publish(experiment: Experiment, name: str) -> None:
    """Copy a model to exp/final. An earlier one is moved aside unless its source is the same."""
    source, final = experiment.exp / name, experiment.exp / "final"
    if content_digest(*(source / f for f in MODEL_FILES)) == content_digest(*(final / f for f in MODEL_FILES)):
        return
    move_aside(final)
    with atomic_dir(final, CARD_FILE) as directory:
        for file in (file for file in MODEL_FILES if (source / file).is_file()):
            shutil.copyfile(source / file, directory / file)


def score_and_report(experiment: Experiment) -> dict[str, Any]:
    config, summary = experiment.config, DataSummary.read(experiment)
    systems, own_valid_scores, own_rows, test_scores = [], {}, {}, {}
    for name in config.models:
        model = experiment.exp / name
        valid = HeldOut.read(experiment, name, "valid")
        test = HeldOut.read(experiment, name, "test", may_drop=not summary.own_trials)
        for earlier in model.glob("scores_*"):
            earlier.unlink()
        for choice in systems_of(model, config.backend):
            system = build_system(choice, model)
            on_valid, scores = (system.score_trials(part.trials, part.vectors, part.vectors) for part in (valid, test))
            test.trials.write(model / f"scores_{choice.name}", scores)
            llrs = None
            with suppress(UserError):  # Stage 6 has said so.
                llrs = Calibration.fit(on_valid, valid.is_target).apply(scores)
            row = {"model": name, "backend": choice.name, **evaluate(scores, test.is_target, llrs)}
            row["eer_interval"] = interval(bootstrap_eers(scores, test.is_target, test.speakers))
            row["valid_eer"] = 100 * eer(on_valid, valid.is_target)
            systems.append(row)
            if choice.name == SystemChoice.read(model).name:
                own_valid_scores[name], own_rows[name], test_scores[name] = on_valid, row, scores
    final = choose(own_valid_scores, config.backend.preferred_model, valid)
    _publish(experiment, final)
    results = {"systems": systems, "final": own_rows[final], "notes": _notes(experiment, summary, test.dropped)}
    test = HeldOut.read(experiment, final, "test", may_drop=not summary.own_trials)
    write_report(experiment, results, dataclasses.asdict(summary), test, test_scores)
    write_json(experiment.exp / "results.json", results)
    return results
