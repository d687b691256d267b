"""The step that scores models on a test set, and writes results.json and report.html."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspk.data.datadir import DataDir
from pyspk.data.held_out import speakers_of
from pyspk.inference.systems import build_system
from pyspk.jobs.records import Step
from pyspk.kaldi.text_tables import read_table
from pyspk.model.card import layer_identity, model_files
from pyspk.report.page import ReportData, write_report
from pyspk.scoring.bootstrap import bootstrap_eers, interval
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.metrics import eer, evaluate
from pyspk.steps.config import BackendConfig
from pyspk.steps.fit_scoring import systems_of
from pyspk.steps.held_out import HeldOut, embeddings_digest
from pyspk.steps.prepare_data import PartSummary
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, write_json

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Evaluation:
    """`final` is a copy of one of `models`. The report lists what the `skipped_lists` hold."""

    models: Sequence[Path]
    final: Path
    train_data: Path
    valid_data: Path
    test_data: Path
    skipped_lists: Sequence[Path]

    def chosen_model(self) -> Path:
        for model in self.models:
            if layer_identity(model) == layer_identity(self.final):
                return model
        raise UserError(f"{self.final} is a copy of none of the models. Run steps/select_model.sh on them first.")


def _figures(on_valid: Array, valid: HeldOut, on_test: Array, test: HeldOut) -> dict[str, Any]:
    llrs = None
    with suppress(UserError):  # Fitting the model's scoring has said so.
        llrs = Calibration.fit(on_valid, valid.is_target).apply(on_test)
    figures = evaluate(on_test, test.is_target, llrs)
    figures["eer_interval"] = interval(bootstrap_eers(on_test, test.is_target, test.speakers))
    figures["valid_eer"] = 100 * eer(on_valid, valid.is_target)
    return figures


def _size(path: Path) -> dict[str, int]:
    data = DataDir.read(path, ["utt2spk"])
    return {"speakers": len(speakers_of(data)), "utterances": len(data["utt2spk"])}


def _write_results(config: BackendConfig, evaluation: Evaluation, folder: Path) -> None:
    summary, chosen = PartSummary.read(evaluation.test_data), evaluation.chosen_model()
    rows, own_scores = [], {}
    for model in evaluation.models:
        name = model.resolve().name
        valid = HeldOut.read(model, evaluation.valid_data)
        test = HeldOut.read(model, evaluation.test_data, may_drop=summary.trials_are_generated)
        for choice in systems_of(model, config):
            system = build_system(choice, model)
            scores = test.scores(system)
            test.trials.write(folder / name / f"scores_{choice.name}", scores)
            rows.append({"model": name, "backend": choice.name, **_figures(valid.scores(system), valid, scores, test)})
            if choice.name == SystemChoice.read(model).name:
                own_scores[model] = scores
                if model == chosen:
                    final_row, final_test = rows[-1], test
    notes = list(summary.notes)
    if test.dropped:
        notes.append(f"{test.dropped} generated trials were left out, since an utterance was silent or unreadable.")
    results = {"systems": rows, "final": final_row, "notes": notes}
    write_json(folder / RESULTS_FILE, results)

    parts = (evaluation.train_data, evaluation.valid_data, evaluation.test_data)
    report = ReportData(
        results=results,
        scores=own_scores,
        final=chosen,
        trials=final_test.trials,
        vectors=final_test.vectors,
        utt2spk=read_table(evaluation.test_data / "utt2spk"),
        sizes={path.resolve().name: _size(path) for path in parts},
        skipped_lists=[*evaluation.skipped_lists, *sorted(chosen.glob("xvectors_*/skipped"))],
    )
    write_report(report, folder / REPORT_FILE)


def score_models(config: BackendConfig, evaluation: Evaluation, target: Path) -> None:
    """Each model's scores go to `target/MODEL/scores_SYSTEM`. Earlier results are kept, in `target/old-N`."""
    models, parts = evaluation.models, (evaluation.valid_data, evaluation.test_data)
    inputs = {
        "settings": config.as_json(),
        "models": [[content_digest(*model_files(model)) for model in models], layer_identity(evaluation.final)],
        "embeddings or trials": [embeddings_digest(model, part) for model in models for part in parts],
        "data": vars(PartSummary.read(evaluation.test_data)),
    }
    step = Step(target, "results", keep_earlier=True, inputs=inputs)
    if not step.skips(target / RESULTS_FILE):
        step.run(lambda folder: _write_results(config, evaluation, folder))
