"""95% intervals that stay honest on a handful of videos, where a bootstrap alone has little or no width."""

import numpy as np
from scipy import special

Range = tuple[float, float]
_TAIL = 0.025


def fraction_interval(value: float, video_count: int, resampled: np.ndarray, *others: Range) -> Range:
    """Bound a fraction that rests on `video_count` videos, given its bootstrap values, (resamples,).

    A bootstrap knows only the kinds of video that it was shown. So the interval also allows for a kind that
    scores 0, or 1, and is as common as it can be while that many videos miss it. Where `value` is 0 or 1,
    this is Clopper and Pearson's interval.
    """
    seen_share = _TAIL ** (1 / video_count)
    unseen = value * seen_share, 1 - (1 - value) * seen_share
    return _span(resampled, unseen, *others)


def proportion_interval(count: int, total: int, video_count: int, resampled: np.ndarray) -> Range:
    """Bound `count / total`, never more narrowly than Clopper and Pearson do."""
    low = special.betaincinv(count, total - count + 1, _TAIL) if count else 0
    high = special.betaincinv(count + 1, total - count, 1 - _TAIL) if count < total else 1
    return fraction_interval(count / total, video_count, resampled, (low, high))


def rate_interval(count: int, hours: float, resampled: np.ndarray) -> Range:
    """Bound a rate an hour, never more narrowly than the exact Poisson interval does."""
    low = special.gammaincinv(count, _TAIL) if count else 0
    high = special.gammaincinv(count + 1, 1 - _TAIL)
    return _span(resampled, (low / hours, high / hours))


def _span(resampled: np.ndarray, *intervals: Range) -> Range:
    """Cover all of `intervals`, and the middle 95% of the resamples in which the figure is defined."""
    ends = [float(end) for interval in intervals for end in interval]
    defined = resampled[np.isfinite(resampled)]
    if len(defined):
        ends += np.quantile(defined, [_TAIL, 1 - _TAIL]).tolist()
    return min(ends), max(ends)
