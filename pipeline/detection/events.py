"""From per-snippet scores to timed, named events (section 3.4 of the LAS-VAD paper)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...data.timeline import Timeline, runs

TOP_FRACTION = 16
UNNAMED = "anomaly"
"""The class of an event from a scorer that does not name anomalies."""
_CELLS_AT_ONCE = 4_000_000
_WINDOWS_AT_ONCE = 100_000


class EventConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    video_threshold: float = Field(default=0.1, ge=0, le=1)  # theta_v
    snippet_threshold: float = Field(default=0.2, ge=0, lt=1)  # theta_s
    threshold_step: float = Field(default=0.1, ge=0.01)
    """Thresholds rise from `snippet_threshold` by this much; one alone would leave NMS nothing to do."""
    outer_fraction: float = Field(default=0.25, gt=0)
    nms_iou: float = Field(default=0.0, ge=0, le=1)


@dataclass(frozen=True)
class Event:
    """Ends are excluded."""

    label: str
    start_seconds: float
    end_seconds: float
    start_frame: int
    end_frame: int
    confidence: float
    """The class's mean score inside the event, minus that just outside it."""
    peak_score: float
    """The highest anomaly score inside the event."""


@dataclass(frozen=True, eq=False)
class Proposals:
    """Candidate events of one video, as snippet ranges."""

    classes: np.ndarray  # (proposals,) columns of the scores they came from
    ranges: np.ndarray  # (proposals, 2), end excluded
    confidences: np.ndarray  # (proposals,)


def top_mean(values: np.ndarray) -> np.ndarray:
    """(snippets, ...) to (...): the mean of the highest sixteenth, which is a video's score."""
    count = max(len(values) // TOP_FRACTION, 1)
    return np.partition(values, -count, axis=0)[-count:].mean(axis=0, dtype=np.float64)


def column_blocks(row_count: int, column_count: int) -> list[slice]:
    """Split columns into blocks that are small enough to copy, however long the video is."""
    width = max(_CELLS_AT_ONCE // row_count, 1)
    return [slice(start, start + width) for start in range(0, column_count, width)]


def overlaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Intersection over union of half-open ranges, pair by pair: (N, 2) and (N, 2) to (N,)."""
    shared = np.maximum(np.minimum(left[:, 1], right[:, 1]) - np.maximum(left[:, 0], right[:, 0]), 0)
    return shared / (left[:, 1] - left[:, 0] + right[:, 1] - right[:, 0] - shared)


def window_pairs(starts: np.ndarray, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield every pair `(i, j)` with `starts[i] <= j < ends[i]`, as two arrays, a block of `i` at a time."""
    for first in range(0, len(starts), _WINDOWS_AT_ONCE):
        block = slice(first, first + _WINDOWS_AT_ONCE)
        sizes = ends[block] - starts[block]
        windows = np.repeat(np.arange(first, first + len(sizes)), sizes)
        yield windows, np.arange(len(windows)) + np.repeat(ends[block] - sizes.cumsum(), sizes)


def outer_inner(scores: np.ndarray, ranges: np.ndarray, outer_fraction: float) -> np.ndarray:
    """AutoLoc's contrast: the mean of `scores` inside each range, minus that in a margin on both sides."""
    sums = np.concatenate([[0], np.cumsum(scores, dtype=np.float64)])
    starts, ends = ranges.T
    margins = np.ceil((ends - starts) * outer_fraction).astype(int)
    before, after = np.maximum(starts - margins, 0), np.minimum(ends + margins, len(scores))
    inner = sums[ends] - sums[starts]
    outer = sums[after] - sums[before] - inner
    return inner / (ends - starts) - outer / np.maximum(after - before - (ends - starts), 1)


def suppress(ranges: np.ndarray, confidences: np.ndarray, max_iou: float) -> np.ndarray:
    """Non-maximum suppression: the positions of the ranges kept, in order. `ranges` is sorted by start.

    Runs above rising thresholds are nested or apart. A range thus lies in at most one other per threshold,
    which bounds both the pairs and the rounds below.
    """
    rivals = [np.empty((2, 0), np.int32)]
    next_apart = np.searchsorted(ranges[:, 0], ranges[:, 1])
    for earlier, later in window_pairs(np.arange(1, len(ranges) + 1), next_apart):
        pairs = np.where(confidences[earlier] >= confidences[later], (earlier, later), (later, earlier))
        rivals.append(pairs[:, overlaps(ranges[earlier], ranges[later]) > max_iou].astype(np.int32))
    stronger, weaker = np.concatenate(rivals, axis=1)
    kept = np.ones(len(ranges), bool)
    while len(stronger):
        # A range with no stronger rival left is sure to stay, so its weaker rivals go.
        threatened = np.zeros(len(ranges), bool)
        threatened[weaker] = True
        kept[weaker[~threatened[stronger]]] = False
        undecided = kept[stronger] & kept[weaker]
        stronger, weaker = stronger[undecided], weaker[undecided]
    return np.flatnonzero(kept)


def _runs_above(curve: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The distinct runs of `curve` above any of `thresholds`, (runs, 2), by start and then by end."""
    # One number a run sorts far quicker than rows do.
    base = len(curve) + 1
    above = np.zeros(len(curve) + 2, bool)
    keys = [np.empty(0, int)]
    for threshold in thresholds[thresholds < curve.max()]:
        above[1:-1] = curve > threshold
        (edges,) = (above[1:] != above[:-1]).nonzero()
        keys.append(edges[::2] * base + edges[1::2])
    ordered = np.sort(np.concatenate(keys))
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return np.column_stack(np.divmod(distinct, base))


def propose_by_class(scores: np.ndarray, config: EventConfig) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each column that has proposals, with their snippet ranges and confidences.

    `scores` is (snippets, classes), anomaly classes only.
    """
    thresholds = np.arange(config.snippet_threshold, 1, config.threshold_step)
    video_scores = np.concatenate([top_mean(scores[:, block]) for block in column_blocks(*scores.shape)])
    for column in np.flatnonzero(video_scores > config.video_threshold).tolist():
        curve = np.ascontiguousarray(scores[:, column])
        found = _runs_above(curve, thresholds)
        if len(found):
            contrast = outer_inner(curve, found, config.outer_fraction)
            kept = suppress(found, contrast, config.nms_iou)
            yield column, found[kept], contrast[kept]


def propose(scores: np.ndarray, config: EventConfig) -> Proposals:
    """Gather the proposals of all classes. `scores` is (snippets, classes), anomaly classes only."""
    classes, ranges, confidences = [np.empty(0, int)], [np.empty((0, 2), int)], [np.empty(0)]
    for column, own_ranges, own_confidences in propose_by_class(scores, config):
        classes.append(np.full(len(own_ranges), column))
        ranges.append(own_ranges)
        confidences.append(own_confidences)
    return Proposals(np.concatenate(classes), np.concatenate(ranges), np.concatenate(confidences))


def find_events(
    anomaly: np.ndarray,
    class_scores: np.ndarray,
    class_names: list[str],
    timeline: Timeline,
    config: EventConfig,
    threshold: float,
) -> list[Event]:
    """The proposals in which the anomaly score, (snippets,), passes `threshold`, in order of time.

    `class_scores` is (snippets, classes), anomaly classes only. A peak above the threshold that no class
    claims, because the score is spread over several, becomes an event of its likeliest class. Events of
    one class that touch become one.
    """
    proposals = propose(class_scores, config)
    found = [
        (column, start, end, confidence)
        for column, (start, end), confidence in zip(
            proposals.classes, proposals.ranges, proposals.confidences, strict=True
        )
        if anomaly[start:end].max() > threshold
    ]
    claimed = np.zeros(len(anomaly), bool)
    for _, start, end, _ in found:
        claimed[start:end] = True
    alarms = runs((anomaly > threshold) & ~claimed)
    beside = np.pad(anomaly, 1)
    is_peak = (anomaly > beside[:-2]) & (anomaly >= beside[2:])
    # The mere slope of a claimed event is no event of its own.
    alarms = alarms[[number for number, (start, end) in enumerate(alarms) if is_peak[start:end].any()]]
    columns = np.array([class_scores[start:end].sum(axis=0).argmax() for start, end in alarms], int)
    for column in np.unique(columns):
        own = alarms[columns == column]
        contrast = outer_inner(class_scores[:, column], own, config.outer_fraction)
        found += [
            (column, start, end, confidence) for (start, end), confidence in zip(own, contrast, strict=True)
        ]
    joined: list[tuple[int, int, int, float]] = []
    for column, start, end, confidence in sorted(found):
        if joined and joined[-1][0] == column and joined[-1][2] == start:
            _, start, _, earlier = joined.pop()
            confidence = max(confidence, earlier)
        joined.append((column, start, end, confidence))
    events = [
        Event(
            label=class_names[column],
            start_seconds=float(timeline.seconds[start, 0]),
            end_seconds=float(timeline.seconds[end - 1, 1]),
            start_frame=int(timeline.frames[start, 0]),
            end_frame=int(timeline.frames[end - 1, 1]),
            confidence=float(confidence),
            peak_score=float(anomaly[start:end].max()),
        )
        for column, start, end, confidence in joined
        if timeline.frames[start, 0] < timeline.frames[end - 1, 1]  # segments of a short video can be empty
    ]
    return sorted(events, key=lambda event: (event.start_frame, -event.confidence))
