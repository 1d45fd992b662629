"""An evaluation as a page: its figures, its curves, and the videos that went worst."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..reports.page import write_page
from ..reports.reported_video import ReportedVideo, Truth
from . import wording
from .alarms import CURVE_END_PER_HOUR, LIMITS_PER_HOUR
from .cases import Case
from .curves import curve_points
from .result import Evaluation
from .scoring import Scored

WORST_VIDEOS = 12
_MISSES, _FALSE_ALARMS, _CLOSEST = "Worst misses", "Worst false alarms", "Closest calls"
_FRACTION_TICKS = tuple((place, f"{place:g}") for place in (0, 0.25, 0.5, 0.75, 1))


@dataclass(frozen=True, eq=False)
class Chart:
    """A curve in the unit square."""

    title: str
    axis_names: tuple[str, str]
    x: np.ndarray
    y: np.ndarray
    chance: tuple[float, float] | None = None
    """The heights of the line of chance at the left and at the right."""
    x_ticks: Sequence[tuple[float, str]] = _FRACTION_TICKS
    y_ticks: Sequence[tuple[float, str]] = _FRACTION_TICKS

    @property
    def points(self) -> str:
        """The curve, as SVG writes it."""
        return " ".join(f"{x:.4f},{y:.4f}" for x, y in zip(self.x, self.y, strict=True))


def write_evaluation_page(
    folder: Path, result: Evaluation, cases: Sequence[Case], scored: Scored, progress: bool, **context: Any
) -> None:
    """Write `report.html`. `context` is for the template."""
    shown = [*_worst_misses(cases, result.threshold), *_worst_false_alarms(cases, result.threshold)]
    shown.sort(key=lambda video: video.group == _CLOSEST)
    write_page(
        folder,
        "evaluate",
        [replace(video, events=scored.find_events(video.scores)) for video in shown],
        result.threshold,
        progress,
        result=result,
        wording=wording,
        recall_chart=_recall_chart(result),
        ranking_charts=_ranking_charts(cases, result),
        worst_videos=WORST_VIDEOS,
        **context,
    )


def _worst_misses(cases: Sequence[Case], threshold: float | None) -> list[ReportedVideo]:
    """Choose the anomalous videos whose weakest event peaks lowest."""
    peaks = []
    for case in cases:
        if case.anomalous:
            video = ReportedVideo(case.video, case.scores)  # not kept: it caches arrays as long as its video
            weakest = min(video.truth, key=partial(_peak_score, video), default=None)
            peaks.append((_peak_score(video, weakest), case, weakest))
    peaks.sort(key=lambda peak: peak[0])
    shown = []
    for score, case, event in peaks[:WORST_VIDEOS]:
        group = _CLOSEST if threshold is not None and score > threshold else _MISSES
        note = _note("Its weakest true event" if event else "This anomalous video", score, threshold)
        shown.append(ReportedVideo(case.video, case.scores, group=group, note=note, focus=event))
    return shown


def _peak_score(video: ReportedVideo, event: Truth | None) -> float:
    _, score = video.peak(event)
    return score


def _worst_false_alarms(cases: Sequence[Case], threshold: float | None) -> list[ReportedVideo]:
    """Choose the normal videos that peak highest."""
    peaks = [(float(case.scores.scores.max()), case) for case in cases if not case.anomalous]
    peaks.sort(key=lambda peak: -peak[0])
    shown = []
    for score, case in peaks[:WORST_VIDEOS]:
        group = _CLOSEST if threshold is not None and score <= threshold else _FALSE_ALARMS
        note = _note("This normal video", score, threshold)
        shown.append(ReportedVideo(case.video, case.scores, group=group, note=note))
    return shown


def _note(what: str, score: float, threshold: float | None) -> str:
    if threshold is None:
        return f"{what} peaks at {score:.3g}."
    side = "above" if score > threshold else "not above"
    return f"{what} peaks at {score:.3g}, {side} the threshold."


def _recall_chart(result: Evaluation) -> Chart | None:
    """Draw recall against false alarms an hour, on an axis that is logarithmic but begins at zero."""
    if not result.recall_curve:
        return None

    def place(per_hour: float) -> float:
        return math.log1p(per_hour) / math.log1p(CURVE_END_PER_HOUR)

    points = [point for point in result.recall_curve if point.false_alarms_per_hour <= CURVE_END_PER_HOUR]
    # Events merge as the threshold falls, so the rate may dip. The curve credits no such dip.
    places = np.maximum.accumulate([place(point.false_alarms_per_hour) for point in points])
    recall = np.array([point.incident_recall for point in points])
    return Chart(
        "Recall against false alarms",
        ("false alarms an hour", "incident recall"),
        np.append(places.repeat(2)[1:], 1),
        recall.repeat(2),
        x_ticks=[(place(rate), str(rate)) for rate in (0, *LIMITS_PER_HOUR, CURVE_END_PER_HOUR)],
    )


def _ranking_charts(cases: Sequence[Case], result: Evaluation) -> list[Chart]:
    """Draw the ROC and precision-recall curves: over frames, or over videos where there are no events."""
    if result.auc is not None:
        level, counts = "frames", [case.counts for case in cases if case.counts]
    elif result.video_auc is not None:
        level, counts = "videos", [case.whole for case in cases]
    else:
        return []
    false_rate, recall, precision = curve_points(counts)
    roc = Chart(
        f"ROC, over {level}", ("false positive rate", "true positive rate"), false_rate, recall, (0, 1)
    )
    # Each precision holds back to the recall before it, as in step-wise AP.
    steps = recall.repeat(2)[1:-1], precision[1:].repeat(2)
    chance = precision[-1], precision[-1]
    return [roc, Chart(f"Precision-recall, over {level}", ("recall", "precision"), *steps, chance)]
