"""An evaluation as a page: its figures, its curves, and the videos that went worst."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.timeline import Timeline
from ..detection.video_scores import VideoScores
from ..reports.page import write_page
from ..reports.reported_video import ReportedVideo
from .cases import Case
from .curves import curve_points
from .result import FIGURE_NAMES, MAP_NAMES, Evaluation
from .score_file import video_times
from .scoring import Scored

WORST_VIDEOS = 12
_CLOSEST = "Closest calls"


def write_evaluation_page(
    folder: Path,
    result: Evaluation,
    cases: Sequence[Case],
    scored: Scored,
    progress: bool,
    **context: Any,
) -> None:
    """Write `report.html`. `context` is for the template."""
    subjects = worst(cases, result.threshold)
    subjects = [replace(subject, events=scored.find_events(subject.scores)) for subject in subjects]
    if scored.recipe is None:
        subjects = _on_their_own_clocks(subjects, progress)
    figures = [(name, title, getattr(result, name)) for name, title in FIGURE_NAMES.items()]
    figures += [(name, title, (getattr(result, name) or {}).get("avg")) for name, title in MAP_NAMES.items()]
    write_page(
        folder,
        "evaluate",
        subjects,
        result.threshold,
        progress,
        result=result,
        figures=[figure for figure in figures if figure[2] is not None],
        charts=_charts(cases, result),
        worst_videos=WORST_VIDEOS,
        **context,
    )


def worst(cases: Sequence[Case], threshold: float | None) -> list[ReportedVideo]:
    """The anomalous videos whose weakest event peaks lowest, then the normal videos that peak highest."""
    misses, alarms = [], []
    for case in cases:
        subject = ReportedVideo(case.video, case.scores)  # not kept: it caches arrays as long as its video
        if case.anomalous:
            weakest = min(subject.truth, key=lambda part: subject.peak(part)[1], default=None)
            misses.append((subject.peak(weakest)[1], case, weakest))
        else:
            alarms.append((subject.peak()[1], case, None))

    def note(score: float, what: str) -> str:
        side = "" if threshold is None else f", {'above' if score > threshold else 'not above'} the threshold"
        return f"{what} peaks at {score:.3g}{side}."

    def is_mistake(score: float, sign: int) -> bool:
        return threshold is None or (score > threshold) == (sign < 0)

    subjects = [
        ReportedVideo(
            case.video,
            case.scores,
            group=group if is_mistake(score, sign) else _CLOSEST,
            focus=focus,
            note=note(score, "Its weakest true event" if focus else what),
        )
        for group, what, found, sign in (
            ("Worst misses", "This anomalous video", misses, 1),
            ("Worst false alarms", "This normal video", alarms, -1),
        )
        for score, case, focus in sorted(found, key=lambda entry: sign * entry[0])[:WORST_VIDEOS]
    ]
    return sorted(subjects, key=lambda subject: subject.group == _CLOSEST)


def _on_their_own_clocks(subjects: list[ReportedVideo], progress: bool) -> list[ReportedVideo]:
    """Per-frame scores are measured without their video where possible, but a player needs its true times."""
    times = video_times([subject.video for subject in subjects if subject.video.path.exists()], progress)
    timed = []
    for subject in subjects:
        edge_seconds, scores = times.get(subject.video.path), subject.scores
        if isinstance(edge_seconds, np.ndarray):
            # A wrong `frames` column may promise more than the video has.
            beyond = np.arange(1, len(scores.scores) + 1) * np.diff(edge_seconds).mean() + edge_seconds[-1]
            edge_seconds = np.append(edge_seconds, beyond)[: len(scores.scores) + 1]
            scores = VideoScores(scores.id, Timeline.strided(edge_seconds, 1), scores.scores, None)
        timed.append(replace(subject, scores=scores))
    return timed


def _charts(cases: Sequence[Case], result: Evaluation) -> list[dict[str, Any]]:
    if result.auc is not None:
        level, counts = "frames", [case.counts for case in cases if case.counts]
    elif result.video_auc is not None:
        level, counts = "videos", [case.whole for case in cases]
    else:
        return []
    false_rate, recall, precision = curve_points(counts)

    def chart(
        title: str, names: Sequence[str], x: np.ndarray, y: np.ndarray, *chance: float
    ) -> dict[str, Any]:
        points = " ".join(f"{across:.4f},{up:.4f}" for across, up in zip(x, y, strict=True))
        return {"title": f"{title}, over {level}", "names": names, "points": points, "chance": chance}

    return [
        chart("ROC", ("false positive rate", "true positive rate"), false_rate, recall, 0, 1),
        # Each precision holds back to the recall before it, as in step-wise AP.
        chart(
            "Precision-recall",
            ("recall", "precision"),
            recall.repeat(2)[1:-1],
            precision[1:].repeat(2),
            *precision[[-1, -1]],
        ),
    ]
