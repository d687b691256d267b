"""The step that tests models: from data to scores, results.json and report.html."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pyspk.data.datadir import DataDir
from pyspk.data.held_out import speakers_of
from pyspk.evaluation.breakdown import ConditionTable, Side
from pyspk.evaluation.few_shot import FewShotTask
from pyspk.evaluation.figures import Evaluation, Figures, Measures
from pyspk.evaluation.metrics import eer
from pyspk.evaluation.selection import HeldOut, embeddings_digest, embeddings_file
from pyspk.evaluation.sides import Embedded, Sides
from pyspk.evaluation.summary import PartSummary, notes_on_test_set
from pyspk.evaluation.test_set import TestSet
from pyspk.inference.systems import build_system
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_directory, check_outputs
from pyspk.jobs.records import Step
from pyspk.kaldi.text_tables import write_table
from pyspk.model.card import ModelCard, layer_identity, model_files
from pyspk.report.experiments import RESULTS_FILE, SCORES_FILE, TRIALS_FILE
from pyspk.report.page import ReportData, write_report
from pyspk.report.table import interval_notes
from pyspk.scoring.calibration import Calibration
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.steps.extract import ExtractOptions, extract
from pyspk.steps.few_shot import crop_options, frame_seconds
from pyspk.steps.fit_scoring import systems_of
from pyspk.training.recipe_config import BackendConfig
from pyspk.trials.lists import Trials
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import content_digest, stat_digest, write_json

log = logging.getLogger(__name__)
REPORT_FILE = "report.html"
LLRS_FILE = "llrs"


@dataclass(frozen=True)
class RecipeContext:
    """What stage 7 knows besides the models and the test set.

    final: a copy of the model that the validation speakers chose.
    backend, valid_data: further systems to test, and the data to calibrate them on.
    xvectors_in_models: the embeddings belong in the model directories, where stage 5 has left them.
    """

    final: Path | None = None
    backend: BackendConfig | None = None
    train_data: Path | None = None
    valid_data: Path | None = None
    skipped_lists: Sequence[Path] = ()
    xvectors_in_models: bool = False


@dataclass(frozen=True)
class TestOptions:
    few_shot: FewShotTask
    measures: Measures = field(default_factory=Measures)
    side: Side = "both"
    extraction: ExtractOptions = field(default_factory=ExtractOptions)
    jobs: JobOptions = field(default_factory=JobOptions)


@dataclass(frozen=True, eq=False)
class _TestedModel:
    """A model, its name in the results, its own way of scoring, and the directories of its embeddings."""

    path: Path
    name: str
    choice: SystemChoice
    system: System
    test: Path
    enroll: Path | None
    crops: Path | None

    @property
    def embedding_dirs(self) -> list[Path]:
        return [directory for directory in (self.test, self.enroll, self.crops) if directory]

    def sides(self, test_set: TestSet) -> Sides:
        test = Embedded.read(self.test)
        if self.enroll is None or test_set.enroll is None:
            return Sides(test, test)
        return Sides(Embedded.read(self.enroll, test_set.enroll.spk2utt()), test)


@dataclass(frozen=True)
class _Outcome:
    """A model's rows of results, and the row, scores and ratios of the system that it scores with itself."""

    rows: list[Figures]
    own_row: Figures
    scores: Array
    llrs: Array | None


def test_models(
    models: Sequence[Path], test_set: TestSet, target: Path, options: TestOptions, context: RecipeContext
) -> None:
    """Each model's scores go to `target/MODEL/scores_SYSTEM`. Earlier results are kept, in `target/old-N`."""
    check_outputs([target], [*test_set.paths, *models])
    check_directory(target)
    final = _final_model(models, context.final)
    named = zip(models, _short_names(models), strict=True)
    tested = [_extract(model, name, test_set, target, options, context) for model, name in named]

    inputs = {
        "settings": [context.backend and context.backend.as_json(), options.few_shot, options.measures, options.side],
        "models": [[model.name, content_digest(*model_files(model.path)), model.path == final] for model in tested],
        "embeddings": stat_digest(path.resolve() / "xvector.ark" for model in tested for path in model.embedding_dirs),
        "validation data": context.valid_data and [embeddings_digest(model, context.valid_data) for model in models],
        "trials": [test_set.trials.identity(), test_set.trials_file is None],
        "data": [test_set.data.tables, vars(PartSummary.read(test_set.data.path)), list(map(vars, test_set.tables))],
    }
    step = Step(target, "results", reads=test_set.paths, keep_earlier=True, ends_run=True, inputs=inputs)
    if not step.skips(target / RESULTS_FILE):
        step.run(lambda folder: _write_results(tested, tested[models.index(final)], test_set, options, context, folder))


def _final_model(models: Sequence[Path], copy: Path | None) -> Path:
    """Without a choice made on validation speakers it is the first, since test results must choose nothing."""
    for model in models:
        if copy is None or layer_identity(model) == layer_identity(copy):
            return model
    raise UserError(f"{copy} is a copy of none of the models. Run steps/select_model.sh on them first.")


def _short_names(models: Sequence[Path]) -> list[str]:
    """The directories' names, with as many of their parents' as it takes to tell them apart."""
    paths = [model.resolve().parts[1:] for model in models]
    for length in range(1, max(map(len, paths)) + 1):
        names = ["_".join(parts[-length:]) for parts in paths]
        if len(set(names)) == len(names):
            return names
    raise UserError("a model is given twice.")


def _extract(
    model: Path, name: str, test_set: TestSet, target: Path, options: TestOptions, context: RecipeContext
) -> _TestedModel:
    choice = SystemChoice.read(model)
    system = build_system(choice, model)  # A back end that cannot score is refused before the long part.
    home = model if context.xvectors_in_models else target / name

    def extracted(data: DataDir, suffix: str, settings: ExtractOptions) -> Path:
        directory = home / f"xvectors_{test_set.data.path.resolve().name}{suffix}"
        extract(model, data, directory, settings, options.jobs)
        return directory

    test = extracted(test_set.data, "", options.extraction)
    enroll = extracted(test_set.enroll, "_enroll", options.extraction) if test_set.enroll else None
    crops = None
    if seconds := options.few_shot.seconds:
        crops = extracted(test_set.data, f"_{seconds:g}s", crop_options(model, seconds, options.extraction))
    return _TestedModel(model, name, choice, system, test, enroll, crops)


def _usable_trials(test_set: TestSet, all_sides: Sequence[Sides], notes: list[str]) -> Trials:
    """The trials that every model can score. A list of the user's own is never shortened."""
    trials = test_set.trials
    embedded = np.logical_and.reduce([sides.are_embedded(trials) for sides in all_sides])
    if lost := len(trials) - int(embedded.sum()):
        if test_set.trials_file:
            examples = [f"'{enroll} {test}'" for enroll, test in trials.select(np.flatnonzero(~embedded)[:4]).pairs()]
            raise UserError(
                f"{test_set.trials_file}: {lost} trials have a side that is silent or unreadable: "
                f"{first_few(examples)}. Mend that audio, or remove the trials."
            )
        trials = trials.select(embedded)
        notes.append(f"{lost} generated trials were left out, since an utterance was silent or unreadable.")
    if test_set.enroll and (repeated := all_sides[0].test_their_enrolment(trials)).any():
        found = f"{repeated.sum()} target trials test audio that is also in their enrolment"
        if test_set.trials_file:
            notes.append(f"{found}, so these error rates are too low.")
        elif repeated.sum() == trials.labels().sum():
            raise UserError(f"all {found}. Enrol other recordings than those of {test_set.data.path}.")
        else:
            trials = trials.select(~repeated)
            notes.append(f"{found}, and were left out.")
    return trials


def _test_systems(
    model: _TestedModel, sides: Sides, evaluation: Evaluation, context: RecipeContext, folder: Path
) -> _Outcome:
    own, trials = model.choice, evaluation.trials
    choices = {choice.name: choice for choice in (systems_of(model.path, context.backend) if context.backend else ())}
    choices[own.name] = own
    valid = HeldOut.read(model.path, context.valid_data) if context.valid_data else None
    rows: list[Figures] = []
    for choice in choices.values():
        system = model.system if choice is own else build_system(choice, model.path)
        calibration = choice.calibration
        on_valid = {}
        if valid:
            valid_scores = valid.scores(system)
            on_valid["valid_eer"] = 100 * eer(valid_scores, valid.is_target)
            with suppress(UserError):  # Fitting the model's scoring has said so.
                calibration = calibration or Calibration.fit(valid_scores, valid.is_target)
        scores = sides.scores(system, trials)
        llrs = calibration.apply(scores, sides.recordings(trials)) if calibration else None
        trials.write(folder / model.name / f"scores_{choice.name}", scores)
        rows.append({"model": model.name, "backend": choice.name, **evaluation.figures(scores, llrs), **on_valid})
        if choice is own:
            outcome = _Outcome(rows, rows[-1], scores, llrs)
    return outcome


def _add_few_shot(
    models: Mapping[_TestedModel, Sides], rows: Sequence[Figures], data: DataDir, task: FewShotTask
) -> None:
    """All models meet the same episodes."""
    all_vectors = [
        Vectors.read(model.crops / "xvector.ark") if model.crops else sides.test.vectors
        for model, sides in models.items()
    ]
    utterances = [key for key in data.utterances() if all(key in vectors.rows for vectors in all_vectors)]
    try:
        episodes = task.draw(data, utterances, fewer_ways=True)
    except UserError as error:
        log.info("There is no few-shot accuracy. %s", error)
        return
    for model, row, vectors in zip(models, rows, all_vectors, strict=True):
        row["few_shot"] = episodes.figures(model.system, vectors) | {"seconds": task.seconds}


def _by_condition(
    model: _TestedModel, sides: Sides, outcome: _Outcome, evaluation: Evaluation, test_set: TestSet, side: Side
) -> list[Figures]:
    step = frame_seconds(model.path)
    durations = ConditionTable.of_durations(
        "duration", {key: frames * step for key, frames in sides.test.frames.items()}
    )
    rows = []
    for table in (*test_set.tables, durations):
        # A table of the test utterances says nothing about separate enrolments, even where the ids are the same.
        of_test_alone = test_set.enroll is not None and not table.is_of_speakers
        try:
            conditions = table.split(evaluation.trials, evaluation.utt2spk, "test" if of_test_alone else side)
        except UserError as error:
            log.warning("%s", error)
            continue
        rows += evaluation.by_condition(table.name, conditions, outcome.scores, outcome.llrs)
    return rows


def _sizes(test_set: TestSet, context: RecipeContext) -> dict[str, dict[str, int]]:
    earlier = {"training": context.train_data, "validation": context.valid_data}
    parts = {name: DataDir.read(path, ["utt2spk"]) for name, path in earlier.items() if path}
    parts |= {name: data for name, data in (("enrolment", test_set.enroll), ("test", test_set.data)) if data}
    return {
        name: {"speakers": len(speakers_of(data)), "utterances": len(data["utt2spk"])} for name, data in parts.items()
    }


def _write_results(
    models: Sequence[_TestedModel],
    final: _TestedModel,
    test_set: TestSet,
    options: TestOptions,
    context: RecipeContext,
    folder: Path,
) -> None:
    training_speakers = {speaker for model in models for speaker in ModelCard.read(model.path).speakers}
    notes = PartSummary.read(test_set.data.path).notes or notes_on_test_set(test_set.data, training_speakers)
    sides = {model: model.sides(test_set) for model in models}
    trials = _usable_trials(test_set, list(sides.values()), notes)
    evaluation = Evaluation.of(trials, test_set.trials_file or "the trial list", test_set.utt2spk, options.measures)
    outcomes = {model: _test_systems(model, sides[model], evaluation, context, folder) for model in models}
    _add_few_shot(sides, [outcome.own_row for outcome in outcomes.values()], test_set.data, options.few_shot)

    systems, chosen = [row for outcome in outcomes.values() for row in outcome.rows], outcomes[final]
    conditions = _by_condition(final, sides[final], chosen, evaluation, test_set, options.side)
    notes += interval_notes([*systems, *conditions, *(row.get("few_shot", {}) for row in systems)])
    results = {
        "test_set": test_set.data.path.resolve().name,
        "systems": systems,
        "final": chosen.own_row,
        "conditions": conditions,
        "notes": notes,
    }
    write_json(folder / RESULTS_FILE, results)
    trials.write(folder / TRIALS_FILE)
    write_table(folder / "utt2spk", test_set.utt2spk)
    trials.write(folder / SCORES_FILE, chosen.scores)
    if chosen.llrs is not None:
        trials.write(folder / LLRS_FILE, chosen.llrs)

    skipped = [directory / "skipped" for directory in (final.test, final.enroll) if directory]
    if context.xvectors_in_models:
        earlier_parts = filter(None, (context.train_data, context.valid_data))
        skipped += [embeddings_file(final.path, part).with_name("skipped") for part in earlier_parts]
    report = ReportData(
        results=results,
        models={model.name: model.path for model in models},
        scores={model.name: outcome.scores for model, outcome in outcomes.items()},
        was_chosen=context.final is not None,
        trials=trials,
        vectors=sides[final].test.vectors,
        utt2spk=test_set.data["utt2spk"],
        sizes=_sizes(test_set, context),
        skipped_lists=[*context.skipped_lists, *filter(Path.is_file, skipped)],
    )
    write_report(report, folder / REPORT_FILE)
