"""The LAS-VAD paper's candidate events for each class (its section 3.4), on which mAP is measured."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..detection.events import EventConfig, outer_inner, top_mean

_CELLS_AT_ONCE = 4_000_000
_WINDOWS_AT_ONCE = 100_000


@dataclass(frozen=True, eq=False)
class Proposals:
    """Candidate events of one video, as snippet ranges."""

    classes: np.ndarray  # (proposals,) columns of the scores they came from
    ranges: np.ndarray  # (proposals, 2), end excluded
    confidences: np.ndarray  # (proposals,)


def column_blocks(snippet_count: int, column_count: int) -> list[slice]:
    """Split columns into blocks that are small enough to copy, however long the video is."""
    width = max(_CELLS_AT_ONCE // snippet_count, 1)
    return [slice(start, start + width) for start in range(0, column_count, width)]


def overlaps(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute the IoU of half-open ranges, pair by pair: (N, 2) and (N, 2) to (N,)."""
    shared = np.maximum(np.minimum(left[:, 1], right[:, 1]) - np.maximum(left[:, 0], right[:, 0]), 0)
    return shared / (left[:, 1] - left[:, 0] + right[:, 1] - right[:, 0] - shared)


def window_pairs(starts: np.ndarray, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield every pair `(i, j)` with `starts[i] <= j < ends[i]`, as two arrays, a block of `i` at a time."""
    for first in range(0, len(starts), _WINDOWS_AT_ONCE):
        block = slice(first, first + _WINDOWS_AT_ONCE)
        sizes = ends[block] - starts[block]
        windows = np.repeat(np.arange(first, first + len(sizes)), sizes)
        yield windows, np.arange(len(windows)) + np.repeat(ends[block] - sizes.cumsum(), sizes)


def suppress(ranges: np.ndarray, confidences: np.ndarray, max_iou: float) -> np.ndarray:
    """Suppress non-maxima, and return the positions of the ranges kept. `ranges` is sorted by start.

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
    """Find the distinct runs of `curve` above any of `thresholds`, (runs, 2), by start and then by end."""
    # One number a run sorts far quicker than pairs do.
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
