"""Resampling the videos, and adding up their counts under every resample in bounded memory.

Weights, (videos, draws), say how often each video counts: all ones for a figure itself, and multinomial
counts for its bootstrap. They take a byte each, and nothing else here is as large as videos times draws.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

_WEIGHTS_AT_ONCE = 2_000_000
_CELLS_AT_ONCE = 200_000  # few enough to stay in the processor's cache
_ROUNDING_WIDTH = 1e-12


def resample(anomalous: Sequence[bool], resamples: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw resamples that keep the numbers of normal and of anomalous videos.

    Returns the distinct weightings, (videos, draws), the first all ones, and each resample's column in them.
    A few videos have few weightings, so however long they are, their bootstrap is cheap.
    """
    rows = np.ones((1 + resamples, len(anomalous)), np.uint8)  # a count of 256 has a chance below 1e-500
    random = np.random.default_rng(0)
    for kind in (False, True):
        members = np.flatnonzero(np.equal(anomalous, kind))
        if len(members):
            chances = np.full(len(members), 1 / len(members))
            for row in rows[1:]:
                row[members] = random.multinomial(len(members), chances)
    columns: dict[bytes, int] = {}
    chosen = np.array([columns.setdefault(row.tobytes(), len(columns)) for row in rows])
    _, first_rows = np.unique(chosen, return_index=True)
    return np.ascontiguousarray(rows[first_rows].T), chosen[1:]


def interval(resampled: np.ndarray) -> tuple[float, float] | None:
    """Return the 95% interval of a figure's values, (resamples,), passing over the undefined ones."""
    defined = resampled[np.isfinite(resampled)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [0.025, 0.975]).tolist()
    # Too few videos give no width, which is not certainty.
    return (low, high) if high - low > _ROUNDING_WIDTH * high else None


def weighted_sum(values: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """Sum the videos' `values` under each draw: (videos,) to (draws,)."""
    return np.einsum("v,vd->d", np.asarray(values, float), weights)  # `@` would copy the weights as floats


def sweep(
    table: sparse.csr_array, kinds: int, weights: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Lower a threshold through the levels of `table`, for a block of levels and of draws at a time.

    Row `level * kinds + kind` of `table` holds each video's count of that kind at that level.
    Yields the block's draws, its weighted counts and their running totals, both (kinds, levels, draws).
    """
    video_count, draw_count = weights.shape
    width = int(np.clip(_WEIGHTS_AT_ONCE // max(video_count, 1), 1, draw_count))
    height = kinds * max(_CELLS_AT_ONCE // (kinds * width), 1)
    for first_draw in range(0, draw_count, width):
        draws = slice(first_draw, first_draw + width)
        batch = weights[:, draws].astype(float, order="C")
        earlier = np.zeros((kinds, batch.shape[1]))
        for first_row in range(0, table.shape[0], height):
            counts = (table[first_row : first_row + height] @ batch).reshape(-1, *earlier.shape)
            totals = counts.cumsum(axis=0)
            totals += earlier
            earlier = totals[-1]
            yield draws, counts.swapaxes(0, 1), totals.swapaxes(0, 1)


def level_sum(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum `counts * values` over the levels: (..., levels, draws) to (..., draws)."""
    return np.einsum("...ld,...ld->...d", counts, values)
