"""The gate: which crops still show what was last encoded, and so need not be encoded again.

docs/recipes.md describes the rule, and benchmarks/gate.py measures what it saves and what it misses.
"""

import cv2
import numpy as np
from torch import Tensor

STRETCH_SNIPPETS = 64
"""The gate forgets everything after so many snippets, so each such stretch can be extracted on its own."""

# Cells of 8 by 8 pixels overlap by half, so that a small person never falls between two.
_CELL_STEP_PIXELS, _CELL_STEPS = 4, (2, 2)
# A cell has changed once one of its colours has moved by more levels than a limit, which lies in this range.
_LEAST_LIMIT, _MOST_LIMIT = 5.0, 14.0
_CONTRAST_SHARE = 0.3
_NOISE_FACTOR = 7.5  # times the median difference, which makes five standard deviations
_WIDE_CELLS = (7, 7)
_WIDE_SHARE = 0.55  # of the limit, for what is faint but wide, such as smoke

_CLOCK_BAND = 0.2  # of the height, at the top and at the bottom
_TICK_SHARE = 0.4  # of the limit, since some digits differ little from the next
_MOST_CLOCK_SHARE = 0.04  # of the cells
# Masks for a cell's history, whose lowest bit says whether it changed in the latest snippet.
_LATELY, _EARLIER = 0b0000_0000_1111, 0b1111_1111_0000
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Gate:
    """Follows one video or camera from its first snippet, or from a multiple of `STRETCH_SNIPPETS`."""

    def __init__(self) -> None:
        self._views: list[_View] = []
        self._snippet_count = 0

    def repeats(self, clips: Tensor) -> np.ndarray:
        """Judge the next snippets, (snippets, crops, 1, 3, S, S), and return bool (snippets, crops).

        A repeat takes the feature that its crop had in the snippet before. The others must be encoded.
        """
        is_repeat = np.zeros(clips.shape[:2], bool)
        for number, crops in enumerate(clips[:, :, 0].cpu().numpy()):
            pictures = [_cells(crop) for crop in crops]
            if self._snippet_count % STRETCH_SNIPPETS == 0:
                self._views = [_View(picture) for picture in pictures]
            else:
                is_repeat[number] = list(map(_View.repeats, self._views, pictures))
            self._snippet_count += 1
        return is_repeat


def _cells(crop: np.ndarray) -> np.ndarray:
    """Average a crop (3, S, S) over each cell, giving float32 (rows, columns, 3)."""
    side = max(crop.shape[1] // _CELL_STEP_PIXELS, 1)
    planes = [cv2.resize(plane, (side, side), interpolation=cv2.INTER_AREA) for plane in crop]
    return cv2.blur(cv2.merge(planes).astype(np.float32), _CELL_STEPS, borderType=cv2.BORDER_REPLICATE)


class _View:
    """One crop over time. Its pictures are `_cells`."""

    def __init__(self, picture: np.ndarray) -> None:
        self._previous = picture
        self._history = np.zeros(picture.shape[:2], np.uint16)
        self._take(picture, np.zeros(picture.shape[:2], bool))

    def _take(self, picture: np.ndarray, is_clock: np.ndarray) -> None:
        """Make `picture` the one that was last encoded."""
        self._encoded, self._was_clock = picture, is_clock
        # In the dark or in fog, a person stands out by fewer levels.
        self._limit = float(np.clip(_CONTRAST_SHARE * picture.std(), _LEAST_LIMIT, _MOST_LIMIT))

    def repeats(self, picture: np.ndarray) -> bool:
        """Say whether the next picture shows nothing new."""
        # Against the last encoded picture, not the previous one, so that a slow change adds up.
        difference = picture - self._encoded
        sizes = _largest_colour(difference)
        noise = min(_NOISE_FACTOR * float(np.median(sizes[::2, ::2])), _MOST_LIMIT)
        limit = max(self._limit, noise)

        # Only what was already ticking then is passed over, so whatever creeps along leaves it and is seen.
        is_clock = self._ticking(picture, max(_TICK_SHARE * limit, noise))
        is_ignored = is_clock & self._was_clock
        difference[is_ignored] = sizes[is_ignored] = 0

        if sizes.max() > limit or np.abs(cv2.blur(difference, _WIDE_CELLS)).max() > _WIDE_SHARE * limit:
            self._take(picture, is_clock)
            return False
        return True

    def _ticking(self, picture: np.ndarray, least_tick: float) -> np.ndarray:
        """Find what may be a clock, (rows, columns): a small, restless place near the top or bottom."""
        has_changed = _largest_colour(picture - self._previous) > least_tick
        self._previous = picture
        is_near_change = cv2.dilate(has_changed.astype(np.uint8), _NEIGHBOURS) > 0
        self._history = (self._history << 1 | is_near_change).astype(np.uint16)
        is_ticking = (self._history & _LATELY > 0) & (self._history & _EARLIER > 0)
        band_rows = round(_CLOCK_BAND * len(picture))
        is_ticking[band_rows : len(picture) - band_rows] = False
        return is_ticking if is_ticking.mean() <= _MOST_CLOCK_SHARE else np.zeros_like(is_ticking)


def _largest_colour(difference: np.ndarray) -> np.ndarray:
    """Reduce (rows, columns, 3) to the largest size in each cell, far faster than `max(axis=2)` does."""
    return np.maximum.reduce(cv2.split(np.abs(difference)))


def fill_repeats(values: np.ndarray, is_repeat: np.ndarray) -> np.ndarray:
    """Give each repeat among `values` (snippets, crops, ...) the value of its crop in the snippet before."""
    if not is_repeat.any():
        return values
    snippets, crops = np.indices(is_repeat.shape)
    return values[np.maximum.accumulate(np.where(is_repeat, 0, snippets)), crops]
