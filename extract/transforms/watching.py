"""Keeping only the watched area of frames. It comes before any resizing, at the source's resolution."""

import math

from torch import Tensor

from ...data.datasets.area import WHOLE_FRAME, Area
from ..video.frame_batch import Geometry

BLANK_LEVEL = 128
"""Ignored boxes are mid grey."""
_SLACK = 1e-6  # a fraction times a size may land just beside the whole number that it means

_Pixels = tuple[int, int, int, int]  # left, top, right, bottom; the last two excluded


def watched(frames: Tensor, geometry: Geometry, area: Area) -> Tensor:
    """Cut the region out of stored frames (frames, 3, H, W), and blank the ignored boxes.

    The result is still as it is stored, with the same `geometry`. `frames` is not changed.
    """
    if area == WHOLE_FRAME:
        return frames
    height, width = frames.shape[2:]
    if geometry.transpose:
        height, width = width, height

    left, right = _nearest_pixels(area.region[0], area.region[2], width)
    top, bottom = _nearest_pixels(area.region[1], area.region[3], height)
    rows, columns = _as_stored((left, top, right, bottom), width, height, geometry)
    region = frames[:, :, rows, columns].clone()

    for box in area.ignore:
        left, right = _covering_pixels(box[0], box[2], width)
        top, bottom = _covering_pixels(box[1], box[3], height)
        box_rows, box_columns = _as_stored((left, top, right, bottom), width, height, geometry)
        region[:, :, _within(box_rows, rows), _within(box_columns, columns)] = BLANK_LEVEL
    return region


def _nearest_pixels(start: float, end: float, size: int) -> tuple[int, int]:
    """Round a range of fractions to at least one pixel."""
    first = min(round(start * size), size - 1)
    return first, max(round(end * size), first + 1)


def _covering_pixels(start: float, end: float, size: int) -> tuple[int, int]:
    """Round a range of fractions outwards to even pixels, since most video shares colour between two."""
    first = 2 * math.floor(start * size / 2 + _SLACK)
    return first, min(2 * math.ceil(end * size / 2 - _SLACK), size)


def _as_stored(box: _Pixels, width: int, height: int, geometry: Geometry) -> tuple[slice, slice]:
    """Return the stored rows and columns of a box in an upright frame of this size."""
    left, top, right, bottom = box
    across = slice(width - right, width - left) if geometry.flip_horizontal else slice(left, right)
    down = slice(height - bottom, height - top) if geometry.flip_vertical else slice(top, bottom)
    return (across, down) if geometry.transpose else (down, across)


def _within(part: slice, whole: slice) -> slice:
    """Count `part` from the start of `whole`."""
    return slice(max(part.start - whole.start, 0), max(part.stop - whole.start, 0))
