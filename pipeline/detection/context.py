"""What surrounds a snippet in time. Every span is in seconds, so the sampling rate does not matter.

`seconds` is (snippets,): when each begins. A `causal` form looks only back.
"""

import numpy as np

_MEDIAN_EVERY_SECONDS = 10.0
_GAUSSIAN_REACH = 3.0  # in sigmas


def smoothed(values: np.ndarray, seconds: np.ndarray, sigma_seconds: float) -> np.ndarray:
    """Take a Gaussian mean over time of `values`, (snippets, ...)."""
    values = values.T
    sums, weights = values.astype(np.float64), np.ones(len(seconds))
    for offset in range(1, len(seconds)):
        gaps = seconds[offset:] - seconds[:-offset]
        is_near = gaps <= _GAUSSIAN_REACH * sigma_seconds
        if not is_near.any():
            break
        nearness = np.exp(-((gaps / sigma_seconds) ** 2) / 2) * is_near
        sums[..., offset:] += nearness * values[..., :-offset]
        sums[..., :-offset] += nearness * values[..., offset:]
        weights[offset:] += nearness
        weights[:-offset] += nearness
    return (sums / weights).T


def rolling_median(
    values: np.ndarray, seconds: np.ndarray, span_seconds: float, *, causal: bool = False
) -> np.ndarray:
    """Take the median of `values`, (snippets,), over the span around each snippet, or the one before it."""
    elapsed = seconds - seconds[0]
    before = span_seconds if causal else span_seconds / 2
    if not causal and elapsed[-1] <= before:
        return np.full(len(values), np.median(values))
    # It moves slowly, so it is taken only now and then, except while a live camera has little past.
    is_taken = np.diff(elapsed // _MEDIAN_EVERY_SECONDS, prepend=-1) > 0
    if causal:
        is_taken |= elapsed < _MEDIAN_EVERY_SECONDS
    taken_at = elapsed[is_taken]
    starts = np.searchsorted(elapsed, taken_at - before)
    ends = np.searchsorted(elapsed, taken_at + (span_seconds - before), side="right")
    medians = np.array([np.median(values[start:end]) for start, end in zip(starts, ends, strict=True)])
    return medians[is_taken.cumsum() - 1] if causal else np.interp(elapsed, taken_at, medians)
