"""An experiment's figures: ROC, precision-recall, and the rows' scores over a video's ground truth."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from ..evaluation.cases import Case
from ..evaluation.curves import Counts, curve_points
from ..evaluation.metrics import score_figures
from ..reports.notebook import draw_scores, label, new_figure
from .folder import digest, file_name
from .result import Experiment
from .statistics import RowTrials, pooled_cases
from .tables import HEADINGS, main_figures

FORMATS = ("pdf", "svg")
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
_DASHES = ("-", "--", ":")
_ROWS_DRAWN = len(_COLOURS) * len(_DASHES)
_LEGEND_LINE_INCHES = 0.19


def paper_figures(rows: Sequence[RowTrials], video_ids: Sequence[str]) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its file's stem. A row is drawn as its first finished seed scored."""
    cases = {}
    for drawn in rows[:_ROWS_DRAWN]:
        if seeds := drawn.finished_seeds():
            cases[drawn.row.name] = pooled_cases(seeds[min(seeds)])
    if not cases:
        return
    protocol = rows[0].trials[0].protocol
    figures = {name: score_figures(own, protocol) for name, own in cases.items()}
    first_name = next(iter(cases))
    by_frame = bool(np.isfinite(figures[first_name]["auc"][0]))
    if by_frame or np.isfinite(figures[first_name]["video_auc"][0]):
        unit = "frames" if by_frame else "videos"
        roc, precision_recall = {}, {}
        for name, own in cases.items():
            false_rate, recall, precision = curve_points(_counts(own, by_frame))
            auc, ap = figures[name]["auc" if by_frame else "video_auc"][0], figures[name]["ap"][0]
            roc[f"{name} (AUC {100 * auc:.1f})"] = false_rate, recall
            title = f"{name} (AP {100 * ap:.1f})" if by_frame else name
            precision_recall[title] = recall[1:], precision[1:]  # the first point has no precision
        yield "roc", _curves_figure(roc, f"False positive rate ({unit})", "True positive rate")
        yield "precision-recall", _curves_figure(precision_recall, f"Recall ({unit})", "Precision")

    chosen = video_ids or [_typical_video(cases[first_name])]
    by_video: dict[str, dict[str, Case]] = defaultdict(dict)
    for name, own in cases.items():
        for case in own:
            by_video[case.video.id][name] = case
    for video_id in chosen:
        yield (
            f"video-{file_name(video_id)}-{digest(video_id)[:4]}",
            _video_figure(video_id, by_video[video_id]),
        )


def rows_figure(result: Experiment) -> Figure:
    """Draw each row's main figures as a point, with the standard deviation over seeds as a bar."""
    names = main_figures(result)
    figure = new_figure(3 + 2.5 * len(names), 1 + 0.3 * len(result.rows))
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    places = range(len(result.rows))
    for axes, name in zip(panels, names, strict=True):
        means = [100 * row.mean.get(name, np.nan) for row in result.rows]
        spreads = [100 * row.std.get(name, 0) for row in result.rows]
        axes.errorbar(means, places, xerr=spreads, fmt="o", capsize=3)
        axes.set(xlabel=f"{HEADINGS[name]} (%)", ylim=(len(places) - 0.5, -0.5))
    panels[0].set_yticks(places, [label(row.name) for row in result.rows])
    return figure


def _counts(cases: Sequence[Case], by_frame: bool) -> list[Counts]:
    if by_frame:
        return [case.counts for case in cases if case.counts]
    return [case.whole for case in cases]


def _typical_video(cases: Sequence[Case]) -> str:
    """Choose by the labels alone, so that no row is flattered: the video nearest to a third anomalous."""

    def distance(case: Case) -> tuple[bool, float]:
        share = case.counts.positives.sum() / case.frame_count if case.counts else 0
        return not case.anomalous, abs(share - 1 / 3)

    return min(cases, key=distance).video.id


def _style(number: int) -> dict[str, Any]:
    dash, colour = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[dash], "linewidth": 1.2}


def _add_legend(figure: Figure, entries: Mapping[str, Artist], columns: int) -> None:
    names = [f" {label(name)}" for name in entries]  # Matplotlib hides a label that begins with `_`
    figure.legend(
        entries.values(), names, loc="outside lower center", ncols=columns, frameon=False, fontsize=8
    )


def _curves_figure(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], x_label: str, y_label: str) -> Figure:
    figure = new_figure(3.6, 3.4 + _LEGEND_LINE_INCHES * len(curves))
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1.01))
    axes.grid(color="#e5e5e5")
    lines = {}
    for number, (name, (x, y)) in enumerate(curves.items()):
        (lines[name],) = axes.plot(x, y, **_style(number))
    _add_legend(figure, lines, columns=1)
    return figure


def _video_figure(video_id: str, cases: Mapping[str, Case]) -> Figure:
    figure = new_figure(7, 2.4 + _LEGEND_LINE_INCHES * len(cases) / 2)
    axes = figure.add_subplot()
    entries: dict[str, Artist] = {}
    for number, (name, case) in enumerate(cases.items()):
        entries[name] = draw_scores(axes, case.scores, **_style(number))
    timeline = case.scores.timeline
    edge_seconds = np.append(timeline.seconds[:, 0], timeline.seconds[-1, 1])
    for frames in timeline.frame_ranges(case.video.events):
        start, end = np.interp(frames, timeline.frame_edges, edge_seconds)
        entries["ground truth"] = axes.axvspan(start, end, color="#dddddd", linewidth=0, zorder=0)
    axes.set_title(label(video_id), loc="left", fontsize=10)
    _add_legend(figure, entries, columns=2)
    return figure
