"""Resampling the videos, and adding up their counts under every resample in bounded memory.

Weights, (videos, draws), say how often each video counts: all ones for a figure itself, and multinomial
counts for its bootstrap. They take a byte each, and nothing else here is as large as videos times draws.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

_WEIGHTS_AT_ONCE = 2_000_000
_CELLS_AT_ONCE = 200_000  # few enough to stay in the processor's cache


class Bootstrap(NamedTuple):
    """Resamples of the videos. A few videos have few distinct ones, so their bootstrap is cheap."""

    weights: np.ndarray
    """(videos, draws): the distinct weightings, the first all ones."""
    columns: np.ndarray
    """(resamples,): each resample's draw."""


def resample(anomalous: Sequence[bool], resamples: int) -> Bootstrap:
    """Draw resamples that keep the numbers of normal and of anomalous videos."""
    rows = np.ones((1 + resamples, len(anomalous)), np.uint8)  # a count of 256 has a chance below 1e-500
    random = np.random.default_rng(0)
    for kind in (False, True):
        videos = np.flatnonzero(np.equal(anomalous, kind))
        if len(videos):
            chances = np.full(len(videos), 1 / len(videos))
            for row in rows[1:]:
                row[videos] = random.multinomial(len(videos), chances)
    draw_numbers: dict[bytes, int] = {}
    columns = np.array([draw_numbers.setdefault(row.tobytes(), len(draw_numbers)) for row in rows])
    _, first_rows = np.unique(columns, return_index=True)
    return Bootstrap(np.ascontiguousarray(rows[first_rows].T), columns[1:])


def weighted_sum(values: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """Sum the videos' `values` under each draw: (videos,) to (draws,)."""
    return np.einsum("v,vd->d", np.asarray(values, float), weights)  # `@` would copy the weights as floats


def weighted_ratio(numerators: ArrayLike, denominators: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """Divide two sums over the videos under each draw, (draws,); NaN where both are zero."""
    with np.errstate(invalid="ignore"):
        return weighted_sum(numerators, weights) / weighted_sum(denominators, weights)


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
