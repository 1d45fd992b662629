"""Areas under ROC and precision-recall curves, for many weightings of the videos at once.

A weighting, (videos, draws), says how often each video counts: all ones for the figure itself, and
multinomial counts for its bootstrap. Frames are sorted once, so a draw costs one sparse product.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_CELLS_AT_ONCE = 1_000_000
_POINTS_PER_SIDE = 250


@dataclass(frozen=True, eq=False)
class Counts:
    """A video as stretches of one score, each with its number of anomalous and of normal frames."""

    scores: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray


@dataclass(frozen=True, eq=False)
class Areas:
    """Each is (draws,), NaN where a draw lacks anomalous or normal frames."""

    auc: np.ndarray
    step_ap: np.ndarray
    trapezoid_ap: np.ndarray


def areas(videos: Sequence[Counts], weights: np.ndarray | None = None) -> Areas:
    weights = np.ones((len(videos), 1)) if weights is None else weights
    if not any(video.positives.any() for video in videos):
        return Areas(*np.full((3, weights.shape[1]), np.nan))
    owners = np.repeat(np.arange(len(videos)), [len(video.scores) for video in videos])
    scores, positives, negatives = _pooled(videos)

    # Only a score that some anomalous frame has moves either curve up. Normal frames matter only as tied
    # with such a level or as lying between two.
    levels = np.unique(-scores[positives > 0])
    level = np.searchsorted(levels, -scores)
    tied = levels[np.minimum(level, len(levels) - 1)] == -scores

    def table(counts: np.ndarray) -> sparse.csr_array:
        kept = counts > 0
        return sparse.csr_array((counts[kept], (level[kept], owners[kept])), (len(levels) + 1, len(videos)))

    tables = [table(positives), table(negatives * tied), table(negatives * ~tied)]
    batches = np.array_split(
        weights, min(weights.shape[1], 1 + len(levels) * weights.shape[1] // _CELLS_AT_ONCE), 1
    )
    return Areas(*np.concatenate([_integrate(*(t @ batch for t in tables)) for batch in batches], axis=1))


def curve_points(videos: Sequence[Counts]) -> np.ndarray:
    """(3, points): false positive rate, recall and precision as the threshold falls, thinned for drawing."""
    scores, *counts = _pooled(videos)
    _, level = np.unique(-scores, return_inverse=True)
    found, false = (np.append(0, np.bincount(level, kind).cumsum()) for kind in counts)
    points = np.stack([false / false[-1], found / found[-1], found / np.maximum(found + false, 1)])
    moves = np.diff((points * _POINTS_PER_SIDE).astype(int)).any(axis=0)
    # Both ends of a move are kept, so that a long one stays straight.
    return points[:, np.append(True, moves) | np.append(moves, True)]


def _pooled(videos: Sequence[Counts]) -> list[np.ndarray]:
    return [np.concatenate(parts) for parts in zip(*(vars(video).values() for video in videos), strict=True)]


def _integrate(positives: np.ndarray, tied: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Frames at each level, or between it and the one above, (levels, draws), to (3, draws)."""
    found, false = positives.cumsum(axis=0), (tied + above).cumsum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        recall_steps = positives / np.where(false[-1] > 0, found[-1], np.nan)
        auc = 1 - (recall_steps * (false - tied / 2)).sum(axis=0) / false[-1]
    passed = found + false
    precision = found / np.maximum(passed, 1)
    earlier = passed - positives - tied
    earlier_precision = np.where(earlier > 0, (found - positives) / np.maximum(earlier, 1), 1)
    step_ap = (recall_steps * precision).sum(axis=0)
    return np.stack([auc, step_ap, (step_ap + (recall_steps * earlier_precision).sum(axis=0)) / 2])


def own_auc(video: Counts) -> float:
    """The AUC of one video's frames; NaN unless it has both kinds."""
    pairs = video.positives.sum() * video.negatives.sum()
    if not pairs:
        return np.nan
    _, level = np.unique(video.scores, return_inverse=True)
    negatives = np.bincount(level, video.negatives)
    return float(np.bincount(level, video.positives) @ (negatives.cumsum() - negatives / 2) / pairs)
