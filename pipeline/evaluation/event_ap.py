"""Average precision of timed events, at several overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.timeline import runs
from ...data.video import NORMAL, class_key
from ..events import EventConfig, overlaps, propose, top_mean
from .cases import Case

IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
_NO_RANGES = np.empty((0, 2), int)


@dataclass(frozen=True, eq=False)
class Candidates:
    """One video's proposals and true events for one class, as frame ranges."""

    ranges: np.ndarray
    confidences: np.ndarray
    truth: np.ndarray


def average_precision(videos: Sequence[Candidates], weights: np.ndarray) -> np.ndarray:
    """(thresholds, draws) for `weights`, (videos, draws); NaN where a draw holds no true event.

    Uninterpolated. Proposals of equal confidence count as one step, so their order cannot matter.
    """
    hits = np.concatenate([_match(video) for video in videos])
    confidences = np.concatenate([video.confidences for video in videos])
    owners = np.repeat(np.arange(len(videos)), [len(video.ranges) for video in videos])
    order = np.argsort(-confidences, kind="stable")
    hits, confidences, owners = hits[order], confidences[order], owners[order]

    useful = np.flatnonzero(hits.any(axis=1))
    step_ends = np.searchsorted(-confidences, -confidences[useful], side="right")
    proposed = np.array([np.bincount(owners[:end], minlength=len(videos)) for end in step_ends])
    proposed = proposed.reshape(len(useful), len(videos)) @ weights  # (useful, draws)
    gains = hits[useful].T[..., None] * weights[owners[useful]]  # (thresholds, useful, draws)
    found = gains.cumsum(axis=1)[:, np.searchsorted(useful, step_ends) - 1]
    true_events = np.array([len(video.truth) for video in videos]) @ weights
    return (gains * found / np.maximum(proposed, 1)).sum(axis=1) / np.where(true_events, true_events, np.nan)


def _match(video: Candidates) -> np.ndarray:
    """(proposals, thresholds) bool. The most confident goes first and takes its best free true event."""
    hits = np.zeros((len(video.ranges), len(IOU_THRESHOLDS)), bool)
    if not len(video.truth):
        return hits
    ious = overlaps(video.ranges, video.truth)
    free = np.ones((len(IOU_THRESHOLDS), len(video.truth)), bool)
    for proposal in np.argsort(-video.confidences, kind="stable"):
        available = ious[proposal] * free
        hits[proposal] = available.max(axis=1) >= IOU_THRESHOLDS
        free[hits[proposal], available.argmax(axis=1)[hits[proposal]]] = False
    return hits


def named_candidates(
    cases: Sequence[Case], classes: list[str], config: EventConfig
) -> dict[str, list[Candidates]]:
    """The detector's own proposals, by `class_key`. A true class that it does not know gets none."""
    columns = {class_key(name): column for column, name in enumerate(classes[1:])}
    by_class: dict[str, list[Candidates]] = {key: [] for case in cases for key in case.events}
    for case in cases:
        proposals = propose(case.scores.anomaly_class_scores, config)
        for key, videos in by_class.items():
            own = proposals.classes == columns.get(key, -1)
            truth = case.events.get(key, _NO_RANGES)
            videos.append(Candidates(case.edges[proposals.ranges[own]], proposals.confidences[own], truth))
    return by_class


def unnamed_candidates(cases: Sequence[Case], config: EventConfig) -> list[Candidates]:
    """Proposals from the anomaly score, against true events of any class."""
    videos = []
    for case in cases:
        proposals = propose(case.scores.scores[:, None], config)
        truth = np.unique(np.concatenate([_NO_RANGES, *case.events.values()]), axis=0)
        videos.append(Candidates(case.edges[proposals.ranges], proposals.confidences, truth))
    return videos


def vadclip_candidates(cases: Sequence[Case], classes: list[str]) -> dict[str, list[Candidates]]:
    """VadCLIP's proposals: one threshold per video and class, and `normal` as a class like the others.

    Its XD-Violence code takes each normal video for one long normal event. Its UCF-Crime code means to, but
    misspells the label, so that class scores zero. XD-Violence is told by its ids, which hold `_label_`.
    """
    xd_violence = all("_label_" in case.video.id for case in cases)
    by_class: dict[str, list[Candidates]] = {class_key(name): [] for name in classes}
    for case in cases:
        assert case.scores.class_scores is not None
        frames = np.repeat(case.scores.class_scores, np.diff(case.edges), axis=0)
        truths = case.events
        if xd_violence and not case.anomalous:
            truths = {NORMAL: np.array([[0, len(frames)]])}
        for (key, videos), curve, video_score in zip(
            by_class.items(), frames.T, top_mean(frames), strict=True
        ):
            found = runs(curve > curve.min() + 0.4 * np.ptp(curve))
            found = found[found[:, 1] - found[:, 0] >= 2]
            peaks = np.array([curve[start:end].max() for start, end in found])
            videos.append(Candidates(found, peaks + 0.7 * video_score, truths.get(key, _NO_RANGES)))
    return by_class
