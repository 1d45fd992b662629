"""An experiment's tables, for a terminal, Markdown and LaTeX, and its `results.csv`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..evaluation.wording import Table
from ..reports.outputs import write_csv
from ..reports.reported_video import as_text as one_line

if TYPE_CHECKING:
    from .result import Experiment, RowResult

HEADINGS = {
    "auc": "AUC",
    "ap": "AP",
    "within_video_auc": "within-video AUC",
    "anomalous_auc": "anomalous AUC",
    "video_auc": "video AUC",
    "map": "mAP",
    "unnamed_map": "any-class mAP",
    "val_auc": "val AUC",
    "val_ap": "val AP",
    "val_within_video_auc": "val within",
    "val_video_auc": "val video AUC",
}
_LATEX = str.maketrans(
    {
        **{sign: rf"\{sign}" for sign in "&%$#_{}"},
        # After the `\\` that ends a line, a bare `[` or `*` would be read as its argument.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def main_figures(result: Experiment) -> list[str]:
    """Name the figures that rows are compared on: those of frames if events are annotated."""
    has_frames = any("auc" in row.mean for row in result.rows)
    return ["auc", "ap"] if has_frames else ["video_auc"]


def tables(result: Experiment) -> list[Table]:
    """Make the table of means, and that of differences from the first row if there are any."""
    found = [_means(result)]
    if any(row.differences for row in result.rows):
        found.append(_differences(result))
    return found


def _means(result: Experiment) -> Table:
    names = [name for name in HEADINGS if any(name in row.mean for row in result.rows)]
    lines = []
    for row in result.rows:
        title = row.name
        if len(row.seeds) < result.seeds:
            title += f" ({len(row.seeds)} of {result.seeds} seeds)"
        lines.append([title, *(_mean_cell(row, name) for name in names)])
    videos = f"{result.videos:,} test videos"
    if result.folds:
        videos = f"{result.videos:,} videos, each scored once by the {result.folds} folds"
    spread = f"mean ± standard deviation over {result.seeds} seeds" if result.seeds > 1 else "one seed"
    note = f"Percentages on {videos}, protocol {result.protocol}: {spread}."
    if "val_video_auc" in names:
        note += " Choose settings on the val columns."
    return Table(["", *(HEADINGS[name] for name in names)], lines, note)


def _mean_cell(row: RowResult, name: str) -> str:
    if name not in row.mean:
        return "-"
    spread = f" ± {100 * row.std[name]:.1f}" if name in row.std else ""
    return f"{100 * row.mean[name]:.1f}{spread}"


def _differences(result: Experiment) -> Table:
    first, *others = result.rows
    names = main_figures(result)
    headings = [""]
    for name in names:
        headings += [f"{HEADINGS[name]} gain", "95% interval", "p"]
    lines = []
    for row in others:
        line = [row.name]
        for name in names:
            if gap := row.differences.get(name):
                interval = f"{100 * gap.low:+.1f} to {100 * gap.high:+.1f}"
                line += [f"{100 * gap.value:+.1f}", interval, f"{max(gap.p_value, 0.001):.3f}"]
            else:
                line += ["-"] * 3
        lines.append(line)
    note = (
        f"Points gained over the row {first.name}, by a paired bootstrap of {result.resamples:,} resamples."
    )
    return Table(headings, lines, note)


def as_text(result: Experiment) -> str:
    """Lay the tables out for a terminal."""
    from ..cli.summaries import table_lines

    return "\n\n".join("\n".join(table_lines(table)) for table in tables(result))


def as_markdown(table: Table) -> str:
    """Write a table and its note, with whatever Markdown or HTML would act on escaped."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))

    heading, *lines = (f"| {' | '.join(map(escaped, cells))} |" for cells in [table.headings, *table.rows])
    rule = "|---|" + "---:|" * (len(table.headings) - 1)
    return "\n".join([heading, rule, *lines, "", escaped(table.note or ""), ""])


def as_latex(table: Table) -> str:
    """Write a booktabs `tabular`, to go inside the paper's own `table`, with its note as a comment."""
    heading, *lines = (
        " & ".join(one_line(cell).translate(_LATEX) for cell in cells) + r" \\"
        for cells in [table.headings, *table.rows]
    )
    columns = "l" + "r" * (len(table.headings) - 1)
    start = [f"% {one_line(table.note or '')}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    return "\n".join([*start, heading, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}", ""])


def write_results(path: Path, result: Experiment) -> None:
    """Write a line for each run, with a column for each key that sets rows apart."""
    keys_by_row = {row.name: row.keys for row in result.rows}
    keys = list(dict.fromkeys(key for row in result.rows for key in row.keys))
    figures = list(dict.fromkeys(name for run in result.runs for name in run.figures))
    lines = []
    for run in result.runs:
        values = [keys_by_row[run.row].get(key) for key in keys]
        measured = [run.figures.get(name) for name in figures]
        lines.append([run.row, *values, run.seed, run.fold, *measured, run.epoch, run.run, run.error])
    write_csv(path, ["row", *keys, "seed", "fold", *figures, "epoch", "run", "error"], lines)
