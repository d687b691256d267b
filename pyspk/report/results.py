"""A directory of results: results.json, with the trials and scores behind it."""

import os
from pathlib import Path
from typing import Any

from pyspk.evaluation.results import Results
from pyspk.evaluation.summary import PartSummary
from pyspk.evaluation.test_set import TestSet
from pyspk.kaldi.text_tables import write_table
from pyspk.model.card import TRAINING_FILE, ModelCard, model_files
from pyspk.report.table import interval_notes
from pyspk.util.errors import UserError
from pyspk.util.files import content_digest, read_json, write_json
from pyspk.util.version import __version__

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
SCORES_FILE = "scores"
LLRS_FILE = "llrs"
TRIALS_FILE = "trials"
_DATA_FILES = (TRIALS_FILE, "utt2spk", "segments")


def _digest(source: Path) -> str:
    """Of a model's network, front end and back end, or of a data directory's trials and utterances."""
    files = [*model_files(source), *(source / name for name in _DATA_FILES)]
    return content_digest(*(path for path in files if path.name != TRAINING_FILE))


def _sources(results: Results, test_set: TestSet, target: Path) -> dict[str, str]:
    """By their paths from `target`, so that a work directory can move."""
    paths = [*(system.model.path for system in results.systems), test_set.data.path]
    return {os.path.relpath(path.resolve(), target.resolve()): _digest(path) for path in dict.fromkeys(paths)}


def _describe(model: Path) -> dict[str, Any]:
    """What a paper says of a model. An imported one has no training config."""
    card, path = ModelCard.read(model), model / TRAINING_FILE
    training = read_json(path).get("config") if path.is_file() else None
    return {"network": card.network.as_json(), "frontend": card.frontend.as_json(), "training": training}


def read_results(directory: Path) -> dict[str, Any]:
    """results.json. If its models or its test data have been replaced since, "stale" is a sentence that says so."""
    if not (directory / RESULTS_FILE).is_file():
        raise UserError(f"{directory} has no {RESULTS_FILE} yet. Stage 7 of run.sh and pyspk test-model write it.")
    summary = read_json(directory / RESULTS_FILE)
    if "sources" in summary:
        paths = {Path(os.path.normpath(directory.resolve() / name)): own for name, own in summary["sources"].items()}
        changed = [path.name for path, own in paths.items() if path.is_dir() and _digest(path) != own]
    else:  # Format 2 has no digests, but a replaced model takes its score files with it.
        rows = summary.get("systems", [])
        changed = [row["model"] for row in rows if not (directory / row["model"] / f"scores_{row['backend']}").exists()]
    if changed and not directory.resolve().name.startswith("old-"):
        names = ", ".join(dict.fromkeys(changed))
        summary["stale"] = f"The results in {directory} are out of date: {names} changed after the test. Test again."
    return summary


def write_results(
    results: Results, test_set: TestSet, notes: list[str], settings: dict[str, Any], folder: Path, target: Path
) -> dict[str, Any]:
    """`folder` is about to become `target`. Returns the content of results.json."""
    trials, final = results.trials, results.final
    trials.write(folder / TRIALS_FILE)
    write_table(folder / "utt2spk", test_set.utt2spk)
    for system in results.systems:
        trials.write(folder / system.model.name / f"scores_{system.name}", system.scores)
    trials.write(folder / SCORES_FILE, final.scores)
    if final.llrs is not None:
        trials.write(folder / LLRS_FILE, final.llrs)

    rows = [system.figures for system in results.systems]
    with_intervals = [*rows, *results.conditions, *(row.get("few_shot", {}) for row in rows)]
    summary = {
        "test_set": PartSummary.read(test_set.data.path).title or test_set.data.path.resolve().name,
        "systems": rows,
        "final": final.figures,
        "conditions": results.conditions,
        **settings,
        "models": {system.model.name: _describe(system.model.path) for system in results.systems},
        "pyspk": __version__,
        "sources": _sources(results, test_set, target),
        "notes": [*notes, *results.notes, *interval_notes(with_intervals)],
    }
    write_json(folder / RESULTS_FILE, summary)
    return summary
