"""Average precision of timed events, at several overlaps."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...data.datasets.labels import NORMAL, class_key
from ...data.timeline import runs
from ..detection.events import EventConfig, top_mean
from .bootstrap import level_sum, sweep, weighted_sum
from .cases import Case
from .proposals import column_blocks, overlaps, propose, propose_by_class, window_pairs

IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
_NO_RANGES = np.empty((0, 2), int)


@dataclass(frozen=True, eq=False)
class Candidates:
    """One video's proposals and true events for one class, as frame ranges."""

    ranges: np.ndarray
    confidences: np.ndarray
    truth: np.ndarray


class Matches:
    """One class's proposals, each matched as it is added, so that nine bytes of it are kept."""

    def __init__(self) -> None:
        self._confidences = array("d")
        self._hits = bytearray()
        # Only videos with a proposal or a true event are listed: most classes concern few of them.
        self._videos, self._proposal_counts, self._truth_counts = array("i"), array("i"), array("i")

    @property
    def has_proposals(self) -> bool:
        """Whether any video has a proposal of this class."""
        return bool(self._hits)

    def add(self, video_number: int, video: Candidates) -> None:
        """Match one video's proposals to its true events."""
        if len(video.ranges) or len(video.truth):
            self._confidences.frombytes(video.confidences.astype(float).tobytes())
            self._hits += _match(video)
            self._videos.append(video_number)
            self._proposal_counts.append(len(video.ranges))
            self._truth_counts.append(len(video.truth))

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """Compute AP, (IoUs, draws), under `weights`, (videos, draws); NaN where a draw has no true event.

        Uninterpolated. Proposals of equal confidence count as one step, so their order cannot matter.
        """
        weights = weights[np.asarray(self._videos)]
        precisions = np.zeros((len(IOU_THRESHOLDS), weights.shape[1]))
        for draws, counts, totals in sweep(self._table(), 1 + len(IOU_THRESHOLDS), weights):
            precisions[:, draws] += level_sum(counts[1:], totals[1:] / np.maximum(totals[0], 1))
        true_events = weighted_sum(self._truth_counts, weights)
        return precisions / np.where(true_events, true_events, np.nan)

    def _table(self) -> sparse.csr_array:
        """Count, for `sweep`, the proposals down to each hit's confidence, then the hits at each IoU."""
        kinds = 1 + len(IOU_THRESHOLDS)
        confidences, hits = np.asarray(self._confidences), np.frombuffer(self._hits, np.uint8)
        levels = np.unique(confidences[hits > 0])
        passed = np.searchsorted(levels, confidences, side="right").astype(np.int32)
        owners = np.repeat(np.arange(len(self._videos), dtype=np.int32), self._proposal_counts)
        chosen = [passed > 0, *(hits & (1 << bit) > 0 for bit in range(len(IOU_THRESHOLDS)))]
        rows = np.concatenate([(len(levels) - passed[own]) * kinds + kind for kind, own in enumerate(chosen)])
        columns = np.concatenate([owners[own] for own in chosen])
        shape = len(levels) * kinds, len(self._videos)
        return sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape)


def average_precision(videos: Iterable[Candidates], weights: np.ndarray) -> np.ndarray:
    """Return `Matches.average_precision` for one class's candidates in every video."""
    matches = Matches()
    for number, video in enumerate(videos):
        matches.add(number, video)
    return matches.average_precision(weights)


def _match(video: Candidates) -> bytearray:
    """Return a byte for each proposal, with a bit for each IoU threshold at which it hits.

    The most confident goes first and takes its best free true event.
    """
    hits = bytearray(len(video.ranges))
    if not len(video.ranges) or not len(video.truth):
        return hits
    proposals, events, ious = _close_pairs(video.ranges, video.truth)
    order = np.lexsort((events, -ious, proposals, -video.confidences[proposals]))
    reached = 2 ** np.searchsorted(IOU_THRESHOLDS, ious, side="right") - 1
    taken = bytearray(len(video.truth))
    for proposal, event, bits in np.column_stack([proposals, events, reached])[order].tolist():
        won = bits & ~hits[proposal] & ~taken[event]
        hits[proposal] |= won
        taken[event] |= won
    return hits


def _close_pairs(ranges: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
    """Return the proposals, true events and IoUs, each (pairs,), of the pairs that reach the lowest IoU."""
    by_start = np.argsort(truth[:, 0])
    starts, ends = truth[by_start, 0], ranges[:, 1]
    # An event that starts earlier makes the union too long, even if it covers the whole proposal.
    earliest = ends - (ends - ranges[:, 0]) / IOU_THRESHOLDS[0] - 1
    found = []
    for proposals, places in window_pairs(np.searchsorted(starts, earliest), np.searchsorted(starts, ends)):
        events = by_start[places]
        ious = overlaps(ranges[proposals], truth[events])
        close = ious >= IOU_THRESHOLDS[0]
        found.append((proposals[close], events[close], ious[close]))
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


def named_matches(cases: Sequence[Case], classes: list[str], config: EventConfig) -> dict[str, Matches]:
    """Match the detector's own proposals, by `class_key`. A true class that it does not know gets none."""
    columns = {class_key(name): column for column, name in enumerate(classes[1:])}
    by_class = {key: Matches() for case in cases for key in case.events}
    keys = {columns[key]: key for key in by_class if key in columns}
    for number, case in enumerate(cases):
        edges, truths = case.edges, dict(case.events)
        for column, ranges, confidences in propose_by_class(case.scores.anomaly_class_scores, config):
            if column in keys:
                truth = truths.pop(keys[column], _NO_RANGES)
                by_class[keys[column]].add(number, Candidates(edges[ranges], confidences, truth))
        for key, truth in truths.items():
            by_class[key].add(number, Candidates(_NO_RANGES, np.empty(0), truth))
    return by_class


def unnamed_candidates(cases: Sequence[Case], config: EventConfig) -> Iterator[Candidates]:
    """Yield proposals from the anomaly score, against true events of any class."""
    for case in cases:
        proposals = propose(case.scores.scores[:, None], config)
        truth = np.unique(np.concatenate(list(case.events.values())), axis=0) if case.events else _NO_RANGES
        yield Candidates(case.edges[proposals.ranges], proposals.confidences, truth)


def vadclip_matches(cases: Sequence[Case], classes: list[str]) -> dict[str, Matches]:
    """Match VadCLIP's proposals: one threshold per video and class, and `normal` as a class like the others.

    Its XD-Violence code takes each normal video for one long normal event. Its UCF-Crime code means to, but
    misspells the label, so that class scores zero. XD-Violence is told by its ids, which hold `_label_`.
    """
    xd_violence = all("_label_" in case.video.id for case in cases)
    by_class = {class_key(name): Matches() for name in classes}
    for number, case in enumerate(cases):
        truths = case.events
        if xd_violence and not case.anomalous:
            truths = {NORMAL: np.array([[0, case.frame_count]])}
        for (key, matches), proposals in zip(by_class.items(), _vadclip_proposals(case), strict=True):
            matches.add(number, Candidates(*proposals, truths.get(key, _NO_RANGES)))
    return by_class


def _vadclip_proposals(case: Case) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each class's frame ranges and their confidences."""
    class_scores, widths = case.scores.class_scores, np.diff(case.edges)
    assert class_scores is not None
    dtype = np.result_type(class_scores, case.scores.scores)  # float32 from a model, float64 from a file
    for block in column_blocks(case.frame_count, class_scores.shape[1]):
        frames = np.repeat(class_scores[:, block].astype(dtype), widths, axis=0)
        above = frames > frames.min(axis=0) + 0.4 * np.ptp(frames, axis=0)
        for curve, flags, video_score in zip(frames.T, above.T, top_mean(frames), strict=True):
            found = runs(flags)
            # Between a run and the next, scores are lower than in it, so they cannot change its peak.
            peaks = np.maximum.reduceat(curve, found[:, 0])
            long_enough = found[:, 1] - found[:, 0] >= 2
            yield found[long_enough], peaks[long_enough] + 0.7 * video_score
