"""What a motion grid says of a camera: how its picture is laid out, and how fast things usually go where.

Motion is (snippets, rows, columns, values) throughout, as `data/store/motion.py` defines it.
"""

import numpy as np
from scipy import ndimage

from ...data.store.motion import BRIGHTNESS, MOTION_SHAPE, SPEED, UNEXPLAINED, VELOCITY

_ANGLES = np.arange(8) * np.pi / 4
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_SLIGHT_SPEED = 0.01  # in pictures a second; slower is noise
_SLIGHT_UNEXPLAINED = 0.1
_NEIGHBOURHOOD_CELLS = 0.5
_PRIOR_WEIGHT = 5.0  # so that one flicker does not set what is usual
_NEXT_CELL_SHARE = 0.7  # of a neighbouring cell's amount is usual here too
_ANY_DIRECTION_SHARE = 0.25  # of a cell's speed is usual in every direction

MOMENTS_SHAPE = (2, *MOTION_SHAPE[:2], len(_ANGLES) + 2)

_DARK_BRIGHTNESS = 0.1  # added before the log, so that noise in the dark is no edge
_EDGE_CONTRAST = 0.08
_PLAIN_EDGES = 120.0  # so that in a bare room the few edges of a new thing do not make another camera
_OTHER_EDGES = 0.42  # the relative distance at which edges are those of another camera
_OTHER_LIGHT = np.log(2, dtype=np.float32)  # twice or half as bright
_SLIGHT_BRIGHTNESS = 1 / 255
_THING_BRIGHTNESS = 0.02  # the least by which a new thing changes its cell
_BOX_SHARE = 0.5


def layouts(motion: np.ndarray) -> np.ndarray:
    """Describe each picture by its edges between cells, from -1 to 1, then its light: (snippets, values)."""
    log_brightness = np.log(motion[..., BRIGHTNESS].astype(np.float32) + _DARK_BRIGHTNESS)
    steps = [np.diff(log_brightness, axis=axis).reshape(len(motion), -1) for axis in (1, 2)]
    return np.column_stack(
        [np.tanh(np.hstack(steps) / _EDGE_CONTRAST), np.median(log_brightness, axis=(1, 2))]
    )


def layout_strangeness(seen: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Compare two sets of `layouts`, giving (seen, known). From 1 up, the camera or its light is another."""
    edges = relative_distances(seen[:, :-1], known[:, :-1], _PLAIN_EDGES) / _OTHER_EDGES
    light = (seen[:, -1:] - known[:, -1]) / _OTHER_LIGHT
    return edges + light**2


def relative_distances(seen: np.ndarray, known: np.ndarray, slack: float) -> np.ndarray:
    """Divide squared distances, (seen, known), by squared lengths. Unrelated vectors give about 1."""
    squares = np.vecdot(seen, seen)[:, None] + np.vecdot(known, known)
    return (squares - 2 * seen @ known.T) / (squares + slack)


def has_movement(motion: np.ndarray) -> np.ndarray:
    """Say whether anything moves in each snippet, (snippets,)."""
    return motion[..., SPEED].max(axis=(1, 2)) > _SLIGHT_SPEED


def amounts(motion: np.ndarray) -> np.ndarray:
    """Give each cell its velocity in eight directions, its speed and its unexplained change.

    None is negative, and 1 is about the least that is not noise. The shape is (snippets, rows, columns, 10).
    """
    motion = motion.astype(np.float32)
    along = np.maximum(motion[..., VELOCITY] @ _DIRECTIONS, 0) / _SLIGHT_SPEED
    others = motion[..., [SPEED, UNEXPLAINED]] / np.array([_SLIGHT_SPEED, _SLIGHT_UNEXPLAINED], np.float32)
    return np.concatenate([along, others], axis=-1)


def moments(motion: np.ndarray) -> np.ndarray:
    """Sum the amounts and their squares over the snippets, to `MOMENTS_SHAPE`. Such sums can be added."""
    own = amounts(motion)
    return np.stack([own.sum(axis=0), (own * own).sum(axis=0)])


def usual_amounts(sums: np.ndarray) -> np.ndarray:
    """Turn summed `moments` into each cell's usual amounts, (rows, columns, 10).

    Each is a mean in which an amount is its own weight, so hours of an empty scene do not lower it.
    """
    first, second = ndimage.gaussian_filter(sums, _NEIGHBOURHOOD_CELLS, axes=(1, 2), mode="nearest")
    usual = second / (first + _PRIOR_WEIGHT)
    # Nobody keeps exactly to a path or to a direction.
    usual = np.maximum(usual, _NEXT_CELL_SHARE * ndimage.maximum_filter(usual, 3, axes=(0, 1)))
    along, speed = usual[..., : len(_ANGLES)], usual[..., [len(_ANGLES)]]
    np.maximum(along, _ANY_DIRECTION_SHARE * speed, out=along)
    return (usual + 1).astype(np.float32)


def excess(motion: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Say how many times its usual amount each cell reaches at most, (snippets, rows, columns)."""
    return (amounts(motion) / usual).max(axis=-1)


class Background:
    """How bright each cell of a camera's picture usually is, and how much that varies."""

    def __init__(self, motion: np.ndarray) -> None:
        brightness = motion[..., BRIGHTNESS].astype(np.float32)
        self._median, self._deviation = np.median(brightness, axis=0), brightness.std(axis=0)

    def drift(self, motion: np.ndarray) -> np.ndarray:
        """Say by how many deviations most of each picture is off, (snippets,), as in another day's light."""
        offsets = np.abs(motion[..., BRIGHTNESS] - self._median)
        return np.median(offsets / (self._deviation + _SLIGHT_BRIGHTNESS), axis=(1, 2))

    def oddness(self, motion: np.ndarray) -> np.ndarray:
        """Say by how many deviations each cell is off, the light apart, (snippets, rows, columns)."""
        offsets = motion[..., BRIGHTNESS] - self._median
        offsets -= np.median(offsets, axis=(1, 2), keepdims=True)
        return np.abs(offsets) / (self._deviation + _THING_BRIGHTNESS)


def boxes_around_peaks(cells: np.ndarray) -> np.ndarray:
    """Box each grid's highest cell and those joined to it that are half as high.

    Maps (snippets, rows, columns) to left, top, right and bottom as fractions, (snippets, 4).
    """
    count, rows, columns = cells.shape
    peaks = cells.reshape(count, -1).argmax(axis=1)
    is_high = cells >= _BOX_SHARE * cells.max(axis=(1, 2), keepdims=True)
    within_a_snippet = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
    regions, _ = ndimage.label(is_high, within_a_snippet)
    inside = regions == regions.reshape(count, -1)[np.arange(count), peaks][:, None, None]
    across, down = inside.any(axis=1), inside.any(axis=2)
    left, top = across.argmax(axis=1) / columns, down.argmax(axis=1) / rows
    right, bottom = 1 - across[:, ::-1].argmax(axis=1) / columns, 1 - down[:, ::-1].argmax(axis=1) / rows
    return np.stack([left, top, right, bottom], axis=1)
