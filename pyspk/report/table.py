"""Figures as tables and sentences."""

from collections.abc import Iterable, Sequence
from typing import Any

from pyspk.evaluation.bootstrap import NO_INTERVAL
from pyspk.evaluation.figures import Figures
from pyspk.evaluation.metrics import STANDARD_COSTS
from pyspk.report.formats import TextTable

_NOT_ESTIMABLE = "not estimable"


def interval_text(bounds: Sequence[float] | None, digits: int = 1) -> str:
    """With more digits where the two bounds would otherwise read the same."""
    if bounds is None:
        return _NOT_ESTIMABLE
    low, high = bounds
    while low != high and digits < 6 and round(low, digits) == round(high, digits):
        digits += 1
    return f"{low:.{digits}f} to {high:.{digits}f}"


def cost_text(cost: Figures) -> str:
    """A cost's prior, and its weights unless both are 1."""
    weights = "" if cost["c_miss"] == cost["c_fa"] == 1 else f", Cmiss {cost['c_miss']:g}, Cfa {cost['c_fa']:g}"
    return f"p {cost['p_target']:g}{weights}"


def _cost_cells(figures: Figures) -> dict[str, str]:
    """minDCF at each of the user's costs, or else at the usual one."""
    if "costs" not in figures:
        return {"minDCF": f"{figures['min_dcf']:.3f}"}
    return {f"minDCF ({cost_text(cost)})": f"{cost['min_dcf']:.3f}" for cost in figures["costs"]}


def _table(rows: Sequence[dict[str, str]], name_columns: int) -> TextTable:
    """Each row maps headings to cells. The fullest row sets the columns."""
    fullest = max(rows, key=len)
    headings = list(fullest)
    return TextTable(headings, [[row.get(heading, "") for heading in headings] for row in rows], name_columns)


def systems_table(results: dict[str, Any]) -> TextTable:
    rows = []
    for system in results["systems"]:
        row = {"model": system["model"], "back end": system["backend"]}
        if "valid_eer" in system:
            row["valid EER %"] = f"{system['valid_eer']:.2f}"
        row |= {"test EER %": f"{system['eer']:.2f}", "95% interval": interval_text(system["eer_interval"])}
        row |= _cost_cells(system)
        if few_shot := system.get("few_shot"):
            row["few-shot %"] = f"{few_shot['accuracy']:.1f} ({interval_text(few_shot['interval'])})"
        if len(results["systems"]) > 1:
            row[""] = "final" if system == results["final"] else ""
        rows.append(row)
    return _table(rows, name_columns=2)


def table_of_test_sets(all_results: Sequence[dict[str, Any]]) -> TextTable:
    """The final system, with a row for each test set."""
    rows = []
    for results in all_results:
        final = results["final"]
        row = {
            "test set": results.get("test_set", "test"),
            "trials": str(final["trials"]),
            "EER %": f"{final['eer']:.2f}",
        }
        rows.append(row | {"95% interval": interval_text(final["eer_interval"])} | _cost_cells(final))
    return _table(rows, name_columns=1)


def conditions_table(conditions: Sequence[Figures]) -> TextTable:
    rows = []
    for figures in conditions:
        row = {key: str(figures[key]) for key in ("table", "condition", "trials", "targets")}
        if figures["eer"] is None:
            row["EER %"] = "only targets" if figures["targets"] else "no targets"
        else:
            row["EER %"] = f"{figures['eer']:.2f}"
            if "eer_interval" in figures:
                row["95% interval"] = interval_text(figures["eer_interval"])
            row |= _cost_cells(figures)
            if "cllr" in figures:
                row["Cllr"] = f"{figures['cllr']:.3f}"
        rows.append(row)
    return _table(rows, name_columns=2)


def episodes_text(few_shot: Figures) -> str:
    speech = f"the first {few_shot['seconds']:g} s of speech" if few_shot["seconds"] else "whole utterances"
    sessions = "from another session" if few_shot["cross_sessions"] else "that may share a session with the enrolment"
    return (
        f"{few_shot['ways']}-way {few_shot['shots']}-shot identification among {few_shot['speakers']} speakers: "
        f"{few_shot['episodes']} episodes, on {speech}, with queries {sessions}"
    )


def interval_notes(all_figures: Iterable[Figures]) -> list[str]:
    """Why an interval is missing, if one is."""
    keys = ("eer_interval", "interval", "min_dcf_interval")
    return [NO_INTERVAL] if any(figures.get(key, ()) is None for figures in all_figures for key in keys) else []


def format_results(results: dict[str, Any]) -> str:
    """What results.json holds, for a terminal."""
    parts = [systems_table(results).text()]
    if len(conditions := results.get("conditions", [])) > 1:
        parts.append(conditions_table(conditions).text())
    notes = [*results["notes"], *([results["stale"]] if "stale" in results else [])]
    if few_shot := results["final"].get("few_shot"):
        notes = [f"Few-shot is the accuracy of {episodes_text(few_shot)}.", *notes]
    return "\n" + "\n\n".join([*parts, "\n".join(notes)])


def _costs_line(figures: Figures, key: str) -> str:
    standard = sorted(STANDARD_COSTS.items(), key=lambda entry: -entry[1].p_target)
    costs = figures.get("costs") or [vars(cost) | {key: figures[key + suffix]} for suffix, cost in standard]
    return ", ".join(f"{cost[key]:.4f} ({cost_text(cost)})" for cost in costs)


def format_figures(figures: Figures) -> str:
    """What `pyspk eval` prints."""
    bounds = f"  (95% interval {interval_text(figures['eer_interval'], 2)})" if "eer_interval" in figures else ""
    lines = [
        f"trials   {figures['trials']}, of which {figures['targets']} targets",
        f"EER      {figures['eer']:.3f}% at threshold {figures['eer_threshold']:.4g}{bounds}",
        f"         {figures['eer_kaldi']:.3f}% as compute-eer gives it",
        f"minDCF   {_costs_line(figures, 'min_dcf')}",
    ]
    if "cllr" in figures:
        lines += [f"actDCF   {_costs_line(figures, 'act_dcf')}", f"Cllr     {figures['cllr']:.4f}"]
    for point in figures["operating_points"]:
        lines.append("FAR {far:g}%: threshold {threshold:.6g}, {miss:.2f}% missed".format(**point))
    conditions = figures.get("conditions", [])
    if conditions:
        lines += ["", conditions_table(conditions).text()]
    return "\n".join([*lines, *interval_notes([figures, *conditions])])


def format_comparison(figures: Figures) -> str:
    """What `pyspk compare` prints."""

    def row(title: str, key: str, prefix: str, digits: int) -> list[str]:
        values = [f"{figures[name]:.{digits}f}" for name in (f"{key}_a", f"{key}_b")]
        difference, bounds = figures[f"{prefix}difference"], figures[f"{prefix}interval"]
        return [title, *values, f"{difference:+.{digits}f}", interval_text(bounds, digits)]

    rows = [row("EER %", "eer", "", 2), row(f"minDCF ({cost_text(figures['cost'])})", "min_dcf", "min_dcf_", 3)]
    lines = [TextTable(["", "A", "B", "A - B", "95% interval"], rows).text()]
    if bounds := figures["interval"]:
        if bounds[0] <= 0 <= bounds[1]:
            lines.append("The interval holds 0, so these speakers do not show that either EER is lower.")
        else:
            lines.append(
                f"{'A' if bounds[1] < 0 else 'B'} has the lower EER, by more than the choice of speakers explains."
            )
    return "\n".join([*lines, *interval_notes([figures])])


def format_few_shot(figures: Figures) -> str:
    """What `pyspk few-shot` prints."""
    bounds = interval_text(figures["interval"])
    lines = [
        episodes_text(figures),
        f"accuracy {figures['accuracy']:.2f}% with {figures['backend']}  (95% interval {bounds})",
    ]
    return "\n".join([*lines, *figures["notes"], *interval_notes([figures])])
