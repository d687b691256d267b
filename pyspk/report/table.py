"""The results table."""

from typing import Any

HEADINGS = ("model", "back end", "valid EER %", "test EER %", "95% interval", "minDCF", "")


def table_rows(results: dict[str, Any]) -> list[tuple[str, ...]]:
    return [
        (
            row["model"],
            row["backend"],
            f"{row['valid_eer']:.2f}",
            f"{row['eer']:.2f}",
            "{:.1f} to {:.1f}".format(*row["eer_interval"]),
            f"{row['min_dcf']:.3f}",
            "final" if row == results["final"] else "",
        )
        for row in results["systems"]
    ]


def format_results(results: dict[str, Any]) -> str:
    rows = [HEADINGS, *table_rows(results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell.rjust(widths[i]) if i > 1 else cell.ljust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    ]
    return "\n".join(["", *lines, "", *results["notes"]])
