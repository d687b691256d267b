"""A directory of results: results.json, with the trials and scores behind it."""

from pathlib import Path
from typing import Any

from pyspk.evaluation.results import Results
from pyspk.evaluation.test_set import TestSet
from pyspk.kaldi.text_tables import write_table
from pyspk.report.table import interval_notes
from pyspk.util.files import write_json

RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
SCORES_FILE = "scores"
LLRS_FILE = "llrs"
TRIALS_FILE = "trials"


def write_results(results: Results, test_set: TestSet, notes: list[str], folder: Path) -> dict[str, Any]:
    """Returns the content of results.json."""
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
        "test_set": test_set.data.path.resolve().name,
        "systems": rows,
        "final": final.figures,
        "conditions": results.conditions,
        "notes": [*notes, *results.notes, *interval_notes(with_intervals)],
    }
    write_json(folder / RESULTS_FILE, summary)
    return summary
