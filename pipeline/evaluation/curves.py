"""Areas under ROC and precision-recall curves, for many weightings of the videos at once.

Only a score that some anomalous frame has, a level, moves either curve up. Normal frames matter only as tied
with a level or as lying between two. Frames are counted by level once, so a draw costs one sparse product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from .bootstrap import level_sum, sweep

_STRETCHES_AT_ONCE = 500_000
_POINTS_PER_SIDE = 250
_KINDS = _ABOVE, _TIED, _POSITIVE = range(3)
"""A level's frames: the normal ones between it and the level above, the normal ones at it, the anomalous."""


@dataclass(frozen=True, eq=False)
class Counts:
    """A video as stretches of one score, each with its number of anomalous and of normal frames."""

    scores: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray


@dataclass(frozen=True, eq=False)
class Areas:
    """Areas under the curves, each (draws,); NaN where a draw lacks anomalous or normal frames."""

    auc: np.ndarray
    step_ap: np.ndarray
    trapezoid_ap: np.ndarray


def areas(
    videos: Sequence[Counts], weights: np.ndarray | None = None, *, step: bool = True, trapezoid: bool = True
) -> Areas:
    """Integrate the curves under `weights`, (videos, draws). An AP that is not asked for is NaN."""
    weights = np.ones((len(videos), 1)) if weights is None else weights
    levels = _levels(videos)
    if not len(levels):
        return Areas(*np.full((3, weights.shape[1]), np.nan))
    misordered, precisions, earlier_precisions, all_positives, all_negatives = np.zeros((5, weights.shape[1]))
    for draws, counts, totals in sweep(_table(videos, levels), len(_KINDS), weights):
        positives, tied = counts[_POSITIVE], counts[_TIED]
        found, false = totals[_POSITIVE], totals[_ABOVE] + totals[_TIED]
        all_positives[draws], all_negatives[draws] = found[-1], false[-1]
        misordered[draws] += level_sum(positives, false) - level_sum(positives, tied) / 2
        if step or trapezoid:
            precisions[draws] += level_sum(positives, found / np.maximum(found + false, 1))
        if trapezoid:
            earlier = found + false - positives - tied
            precision = np.where(earlier > 0, (found - positives) / np.maximum(earlier, 1), 1)
            earlier_precisions[draws] += level_sum(positives, precision)
    all_positives[(all_positives == 0) | (all_negatives == 0)] = np.nan
    return Areas(
        1 - misordered / (all_positives * all_negatives),
        np.where(step, precisions / all_positives, np.nan),
        np.where(trapezoid, (precisions + earlier_precisions) / 2 / all_positives, np.nan),
    )


def curve_points(videos: Sequence[Counts]) -> np.ndarray:
    """Trace false positive rate, recall and precision as the threshold falls: (3, points), few to draw."""
    all_positives = sum(int(video.positives.sum()) for video in videos)
    all_negatives = sum(int(video.negatives.sum()) for video in videos)
    drawn = [np.zeros((3, 1))]
    for _, counts, totals in sweep(_table(videos, _levels(videos)), len(_KINDS), np.ones((len(videos), 1))):
        # A level is two steps: past the frames above it, then past its own.
        found, false = totals[_POSITIVE], totals[_ABOVE] + totals[_TIED]
        taken = np.hstack([counts[_ABOVE], counts[_TIED] + counts[_POSITIVE]]) > 0
        found = np.hstack([found - counts[_POSITIVE], found])[taken]
        false = np.hstack([false - counts[_TIED], false])[taken]
        if len(found):
            points = np.stack([false / all_negatives, found / all_positives, found / (found + false)])
            moves = np.diff((points * _POINTS_PER_SIDE).astype(int)).any(axis=0)
            # Both ends of a move are kept, so that a long one stays straight.
            drawn.append(points[:, np.append(True, moves) | np.append(moves, True)])
    return np.hstack(drawn)


class NormalPool:
    """Videos without anomalous frames, counted once so that each class can be set against them cheaply."""

    def __init__(self, normal: Sequence[Counts], anomalous: Sequence[Counts]) -> None:
        self._levels = _levels(anomalous)
        counts = np.zeros((len(self._levels) + 1) * len(_KINDS), int)
        for table in _group_tables(normal, self._levels):
            np.add.at(counts, table.indices, table.data.astype(int))
        by_level = counts.reshape(-1, len(_KINDS))[::-1]  # the lowest first, after the frames below them all
        self._tied = by_level[1:, _TIED].copy()
        self._below = by_level[:-1].sum(axis=1).cumsum()
        self._frame_count = counts.sum()

    def beside(self, own: Sequence[Counts]) -> list[Counts]:
        """Return `own`, some of the anomalous videos, and one more video that ranks as the pool does."""
        levels = _levels(own)
        places = np.searchsorted(self._levels, levels)
        below, tied = self._below[places], self._tied[places]
        between = np.append(below, self._frame_count) - np.append(0, below + tied)
        scores = np.concatenate([levels, [-np.inf], np.nextafter(levels, np.inf)])
        return [*own, Counts(scores, np.zeros(len(scores), np.uint8), np.append(tied, between))]


def _levels(videos: Sequence[Counts]) -> np.ndarray:
    """Return the distinct scores of anomalous frames, the lowest first."""
    return np.unique(np.concatenate([np.empty(0), *(video.scores[video.positives > 0] for video in videos)]))


def _table(videos: Sequence[Counts], levels: np.ndarray) -> sparse.csr_array:
    """Count each video's frames by level and kind, for `sweep`. A last level holds the frames below all."""
    return sparse.hstack(list(_group_tables(videos, levels)), format="csc").tocsr()


def _group_tables(videos: Sequence[Counts], levels: np.ndarray) -> Iterator[sparse.csc_array]:
    """Yield the table's columns for a few videos at a time, each count in as few bytes as hold it."""
    lengths = np.array([len(video.scores) for video in videos], int)
    _, firsts = np.unique(lengths.cumsum() // _STRETCHES_AT_ONCE, return_index=True)
    padded_levels = np.append(np.nan, levels)
    for first, end in pairwise([*firsts, len(videos)]):
        group = videos[first:end]
        scores = np.concatenate([video.scores for video in group])
        passed = np.searchsorted(levels, scores, side="right").astype(np.int32)
        tied = padded_levels[passed] == scores
        first_rows = (len(levels) - passed) * len(_KINDS)
        rows = np.concatenate([first_rows + tied, first_rows + _POSITIVE])  # _ABOVE is 0 and _TIED is 1
        counts = np.concatenate([video.negatives for video in group] + [video.positives for video in group])
        owners = np.tile(np.repeat(np.arange(len(group), dtype=np.int32), lengths[first:end]), 2)
        kept = counts > 0
        shape = (len(levels) + 1) * len(_KINDS), len(group)
        table = sparse.csc_array((counts[kept].astype(int), (rows[kept], owners[kept])), shape)
        yield table.astype(np.min_scalar_type(table.data.max(initial=0)))


def own_auc(video: Counts) -> float:
    """Compute the AUC of one video's frames; NaN unless it has both kinds."""
    pairs = int(video.positives.sum()) * int(video.negatives.sum())
    if not pairs:
        return np.nan
    _, level = np.unique(video.scores, return_inverse=True)
    negatives = np.bincount(level, video.negatives)
    return float(np.bincount(level, video.positives) @ (negatives.cumsum() - negatives / 2) / pairs)
