"""An evaluation as a page: its figures, its curves, and the videos that went worst."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.datasets.labels import NORMAL
from ..detection.events import UNNAMED, event_ranges
from ..reports.ladder import Ladder, build_ladder
from ..reports.media import prepare_media
from ..reports.page import MEDIA_FOLDER, write_page
from ..reports.reported_video import ReportedVideo, Truth
from ..reports.signature import signatures_of
from ..reports.viewer_data import viewer_data
from . import wording
from .alarms import CURVE_END_PER_HOUR, LIMITS_PER_HOUR, match_all
from .cases import Case
from .curves import curve_points
from .false_alarms import NormalFootage
from .incidents import Matched
from .result import Evaluation
from .scoring import Scored

WORST_VIDEOS = 12
_FRACTION_TICKS = tuple((place, f"{place:g}") for place in (0, 0.25, 0.5, 0.75, 1))


@dataclass(frozen=True, eq=False)
class Chart:
    """A curve in the unit square."""

    title: str
    meaning: str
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
    classes = scored.classes or [NORMAL, UNNAMED]
    # The table's thresholds are taken as they are printed, since that is what a user would type.
    others = [float(wording.threshold(point.threshold)) for point in result.recall_at_false_alarms]
    shown = [*_lowest_anomalous(cases, scored), *_highest_normal(cases)]
    shown = [replace(video, events=scored.find_events(video.scores)) for video in shown]
    ladder = Ladder([], {})
    if scored.is_from_0_to_1:
        ladder = build_ladder(shown, classes, scored.event_config, result.threshold, others)
    signatures = signatures_of(shown)
    media = prepare_media(signatures, folder / MEDIA_FOLDER, "evaluate", progress)
    data = viewer_data(shown, folder, classes, result.threshold, ladder, signatures, media, for_review=False)
    write_page(
        folder,
        "evaluate",
        data | {"caught": _caught(cases, scored, ladder.thresholds)},
        result=result,
        wording=wording,
        recall_chart=_recall_chart(result),
        ranking_charts=_ranking_charts(cases, result),
        worst_videos=WORST_VIDEOS,
        **context,
    )


def _caught(cases: Sequence[Case], scored: Scored, thresholds: Sequence[float]) -> list[str]:
    """Say what each threshold would catch in all the videos, and with how many false alarms."""
    matched = match_all(cases, scored, set(thresholds), set())
    footage = NormalFootage([case.scores for case in cases if not case.anomalous], scored.event_config)
    sentences = []
    for threshold in thresholds:
        totals = Matched(*matched[threshold].sum(axis=1).tolist())
        false_alarms = len(footage.false_alarms(threshold))
        sentences.append(wording.caught(totals.found, totals.incidents, false_alarms, footage.hours))
    return sentences


def _lowest_anomalous(cases: Sequence[Case], scored: Scored) -> list[ReportedVideo]:
    """Choose the anomalous videos with a missed incident, then those whose weakest one peaks lowest."""
    ranked = []
    for case in cases:
        if case.anomalous:
            video = ReportedVideo(case.video, case.scores)  # not kept: it caches arrays as long as its video
            ranked.append((*_weakest(video, scored), case))
    ranked.sort(key=lambda entry: entry[:2])
    shown = []
    for _, score, incident, case in ranked[:WORST_VIDEOS]:
        what = "Its weakest incident" if incident else "This anomalous video"
        shown.append(
            ReportedVideo(case.video, case.scores, note=f"{what} peaks at {score:.3g}.", focus=incident)
        )
    return shown


def _weakest(video: ReportedVideo, scored: Scored) -> tuple[bool, float, Truth | None]:
    """Return whether a video's weakest incident is found, its peak, and the incident if there is any.

    An event may reach into an incident that raises no alarm itself, so the peak alone does not tell.
    """
    ranges = np.empty((0, 2), int)
    if scored.threshold is not None:
        ranges = event_ranges(
            video.scores.scores, video.scores.timeline, scored.event_config, scored.threshold
        )
    start_frames, end_frames = video.edge_frames[ranges].T
    ranks = []
    for incident in video.truth:
        is_found = np.any((start_frames < incident.end_frame) & (end_frames > incident.start_frame))
        ranks.append((bool(is_found), video.peak(incident)[1], incident))
    return min(ranks, key=lambda rank: rank[:2]) if ranks else (len(ranges) > 0, video.peak()[1], None)


def _highest_normal(cases: Sequence[Case]) -> list[ReportedVideo]:
    """Choose the normal videos that peak highest."""
    peaks = [(float(case.scores.scores.max()), case) for case in cases if not case.anomalous]
    peaks.sort(key=lambda peak: -peak[0])
    return [
        ReportedVideo(case.video, case.scores, note=f"This normal video peaks at {score:.3g}.")
        for score, case in peaks[:WORST_VIDEOS]
    ]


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
        "What each further false alarm buys. A better detector rises further to the left.",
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
        f"ROC, over {level}",
        f"The share of anomalous {level} above a threshold, against that of normal ones. Dashes are chance.",
        ("false positive rate", "true positive rate"),
        false_rate,
        recall,
        (0, 1),
    )
    # Each precision holds back to the recall before it, as in step-wise AP.
    steps = recall.repeat(2)[1:-1], precision[1:].repeat(2)
    chance = precision[-1], precision[-1]
    meaning = f"How many of the {level} above a threshold are anomalous, as it falls. Dashes are chance."
    return [roc, Chart(f"Precision-recall, over {level}", meaning, ("recall", "precision"), *steps, chance)]
