"""The step that tests models: from data to scores, results.json and report.html."""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyspk.data.datadir import DataDir
from pyspk.data.held_out import speakers_of
from pyspk.evaluation.results import Protocol, Results, TestedModel
from pyspk.evaluation.selection import HeldOut, embeddings_digest, embeddings_file
from pyspk.evaluation.sides import Embedded, Sides
from pyspk.evaluation.summary import PartSummary, notes_on_test_set
from pyspk.evaluation.test_set import TestSet
from pyspk.inference.systems import build_system
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_directory, check_outputs
from pyspk.jobs.records import Step
from pyspk.model.card import ModelCard, layer_identity, model_files
from pyspk.report.page import ReportContext, write_report
from pyspk.report.results import REPORT_FILE, RESULTS_FILE, write_results
from pyspk.scoring.choice import SystemChoice
from pyspk.scoring.system import System
from pyspk.scoring.vectors import Vectors
from pyspk.steps.extract import ExtractOptions, extract
from pyspk.steps.few_shot import crop_options
from pyspk.steps.fit_scoring import systems_of
from pyspk.steps.score import choose_system, read_embeddings
from pyspk.training.recipe_config import Config
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import content_digest, stat_digest


@dataclass(frozen=True)
class RecipeContext:
    """What stage 7 knows besides the models and the test set.

    final: a copy of the model that the validation speakers chose.
    config, valid_data: the config in force, which lists further systems to test, and the data to calibrate them on.
    xvectors_in_models: the embeddings belong in the model directories, where stage 5 has left them.
    """

    final: Path | None = None
    config: Config | None = None
    train_data: Path | None = None
    valid_data: Path | None = None
    skipped_lists: Sequence[Path] = ()
    xvectors_in_models: bool = False


@dataclass(frozen=True)
class ScoringOptions:
    """What replaces a model's own way of scoring. `cohort` is data, or an rspecifier of embeddings."""

    backend: str | None = None
    norm: str | None = None
    top: int | None = None
    cohort: DataDir | str | None = None


@dataclass(frozen=True)
class TestOptions:
    protocol: Protocol
    scoring: ScoringOptions
    extraction: ExtractOptions
    jobs: JobOptions


@dataclass(frozen=True, eq=False)
class _Extracted:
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


def test_models(
    models: Sequence[Path], test_set: TestSet, target: Path, options: TestOptions, context: RecipeContext
) -> None:
    """Each model's scores go to `target/MODEL/scores_SYSTEM`. Earlier results are kept, in `target/old-N`."""
    check_outputs([target], [*test_set.paths, *models])
    check_directory(target)
    if isinstance(options.scoring.cohort, str) and len(models) > 1:
        raise UserError("embeddings are a cohort for one model only. For several, give --cohort a data directory.")
    final, config = _final_model(models, context.final), context.config and context.config.as_json()
    named = zip(models, _short_names(models), strict=True)
    tested = [_extract(model, name, test_set, target, options, context) for model, name in named]

    inputs = {
        "settings": [config, options.protocol],
        "scoring": [[model.choice.name, model.choice.top, _digest_of_cohort(model.system)] for model in tested],
        "models": [[model.name, content_digest(*model_files(model.path)), model.path == final] for model in tested],
        "embeddings": stat_digest(path.resolve() / "xvector.ark" for model in tested for path in model.embedding_dirs),
        "validation data": context.valid_data and [embeddings_digest(model, context.valid_data) for model in models],
        "trials": [test_set.trials.identity(), test_set.trials_file is None],
        "data": [test_set.data.tables, vars(PartSummary.read(test_set.data.path)), list(map(vars, test_set.tables))],
    }
    step = Step(target, "results", reads=test_set.paths, keep_earlier=True, ends_run=True, inputs=inputs)

    def write(folder: Path) -> None:
        chosen, loaded = tested[models.index(final)], [_load(model, test_set, context) for model in tested]
        results = Results.of(loaded, chosen.name, test_set, options.protocol)
        settings = {"config": config, "vad": options.extraction.vad}
        summary = write_results(results, test_set, _notes(models, test_set, options.scoring), settings, folder, target)
        write_report(results, summary, _report_context(chosen, test_set, context), folder / REPORT_FILE)

    if not step.skips(target / RESULTS_FILE):
        step.run(write)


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


def _scoring_choice(model: Path, scoring: ScoringOptions) -> SystemChoice:
    own, choice = SystemChoice.read(model), choose_system(model, None, scoring.backend, scoring.norm, scoring.top)
    if scoring.cohort and not choice.norm:
        raise UserError("--cohort needs --norm snorm or --norm asnorm.")
    if (choice.name, choice.top, scoring.cohort) == (own.name, own.top, None):
        return own
    return dataclasses.replace(choice, calibration=None)  # It was fitted to other scores.


def _digest_of_cohort(system: System) -> str | None:
    return None if system.cohort is None else hashlib.sha256(system.cohort.tobytes()).hexdigest()


def _extract(
    model: Path, name: str, test_set: TestSet, target: Path, options: TestOptions, context: RecipeContext
) -> _Extracted:
    home = model if context.xvectors_in_models else target / name

    def extracted(data: DataDir, suffix: str, settings: ExtractOptions) -> Path:
        directory = home / f"xvectors_{test_set.data.path.resolve().name}{suffix}"
        extract(model, data, directory, settings, options.jobs)
        return directory

    cohort = options.scoring.cohort
    choice = _scoring_choice(model, options.scoring)
    if isinstance(cohort, DataDir):
        cohort = str(extracted(cohort, "_cohort", options.extraction) / "spk_xvector.ark")
    # A back end that cannot score is refused before the long part.
    system = build_system(choice, model, cohort=read_embeddings(cohort, model).values if cohort else None)
    test = extracted(test_set.data, "", options.extraction)
    enroll = extracted(test_set.enroll, "_enroll", options.extraction) if test_set.enroll else None
    crops = None
    if seconds := options.protocol.few_shot.seconds:
        crops = extracted(test_set.data, f"_{seconds:g}s", crop_options(model, seconds, options.extraction))
    return _Extracted(model, name, choice, system, test, enroll, crops)


def _load(model: _Extracted, test_set: TestSet, context: RecipeContext) -> TestedModel:
    listed = systems_of(model.path, context.config.backend) if context.config else ()
    systems = {choice.name: (choice, build_system(choice, model.path)) for choice in listed}
    systems[model.choice.name] = model.choice, model.system
    enroll = test = Embedded.read(model.test)
    if model.enroll and test_set.enroll:
        enroll = Embedded.read(model.enroll, test_set.enroll.spk2utt())
    return TestedModel(
        name=model.name,
        path=model.path,
        systems=list(systems.values()),
        own=model.choice.name,
        sides=Sides(enroll, test),
        few_shot_vectors=Vectors.read(model.crops / "xvector.ark") if model.crops else test.vectors,
        valid=HeldOut.read(model.path, context.valid_data) if context.valid_data else None,
    )


def _notes(models: Sequence[Path], test_set: TestSet, scoring: ScoringOptions) -> list[str]:
    trained = {speaker for model in models for speaker in ModelCard.read(model).speakers}
    notes = PartSummary.read(test_set.data.path).notes or notes_on_test_set(test_set.data, trained)
    if isinstance(cohort := scoring.cohort, DataDir):
        names = cohort.tables.get("utt2spk", {}).values()
        if shared := sorted(speakers_of(test_set.data).intersection(names)):
            notes.append(
                f"{len(shared)} test speakers are in the cohort ({first_few(shared)}), which biases the scores."
            )
    return notes


def _report_context(final: _Extracted, test_set: TestSet, context: RecipeContext) -> ReportContext:
    earlier = {
        name: path for name, path in (("training", context.train_data), ("validation", context.valid_data)) if path
    }
    parts = {name: DataDir.read(path, ["utt2spk"]) for name, path in earlier.items()}
    parts |= {name: data for name, data in (("enrolment", test_set.enroll), ("test", test_set.data)) if data}
    skipped = [directory / "skipped" for directory in (final.test, final.enroll) if directory]
    if context.xvectors_in_models:
        skipped += [embeddings_file(final.path, path).with_name("skipped") for path in earlier.values()]
    return ReportContext(parts, [*context.skipped_lists, *filter(Path.is_file, skipped)], context.final is not None)
