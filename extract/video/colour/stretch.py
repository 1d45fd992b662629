"""Turning a folder's 16-bit, 32-bit or floating-point grey frames into 8 bits, all by one curve.

A thermal camera fills a sliver of its range. A curve for each frame would hide that one is hotter.
"""

from dataclasses import dataclass

import numpy as np

_SCENE_PERCENTILES = (0.5, 99.5)
_LEAST_SCENE_SHARE = 0.5  # of the grey levels, so that a flame does not flatten all else


@dataclass(frozen=True)
class Stretch:
    """A rising curve through `levels`, as stored, and their `greys`, from 0 to 255."""

    levels: tuple[float, ...]
    greys: tuple[float, ...]

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """Map a frame to uint8 (height, width). A pixel that is not a number is black."""
        return np.nan_to_num(np.interp(frame, self.levels, self.greys)).round().astype(np.uint8)


class LevelMeter:
    """Takes a folder's frames in turn, and finds their `Stretch`."""

    def __init__(self) -> None:
        self._scenes: list[np.ndarray] = []
        self._lowest, self._highest = np.inf, -np.inf
        self._cool = self._warm = np.empty(0)  # of the frame before

    def add(self, frame: np.ndarray) -> None:
        """Measure the levels of the next frame, (height, width)."""
        frame = np.where(np.isfinite(frame), frame, np.float32("nan"))
        if not np.fmin.reduce(frame, axis=None) < np.fmax.reduce(frame, axis=None):
            return  # blank, as while the camera calibrates itself
        # A level counts if a block of 2 x 2 pixels reaches it, which no lone bad pixel or line does.
        blocks = np.stack([frame[:-1, :-1], frame[:-1, 1:], frame[1:, :-1], frame[1:, 1:]])
        cool, warm = blocks.max(axis=0), blocks.min(axis=0)
        known = ~np.isnan(cool)
        if not known.any():
            return
        scene_low = np.percentile(cool[known], _SCENE_PERCENTILES[0])
        scene_high = np.percentile(warm[known], _SCENE_PERCENTILES[1])
        self._scenes.append(np.sort([scene_low, scene_high]))
        # Beyond the scene's levels it must also change, which no cluster of stuck pixels does.
        if cool.shape == self._cool.shape:
            cooler, warmer = np.minimum(cool, self._cool), np.maximum(warm, self._warm)
            self._lowest = float(cooler.min(where=abs(cool - self._cool) > 0, initial=self._lowest))
            self._highest = float(warmer.max(where=abs(warm - self._warm) > 0, initial=self._highest))
        self._cool, self._warm = cool, warm

    def stretch(self) -> Stretch:
        """Return a straight line from the lowest level to the highest, bent if it flattens the scene."""
        scenes = np.array(self._scenes or [np.zeros(2)], np.float64)  # (frames, 2)
        lowest, highest = min(self._lowest, scenes.min()), max(self._highest, scenes.max())
        if lowest == highest:
            return Stretch((lowest - 1, highest + 1), (0, 255))
        scene_low, scene_high = np.median(scenes, axis=0)
        levels = np.array([lowest, scene_low, scene_high, highest])
        below, scene, above = np.diff(levels) / (highest - lowest)
        if not 0 < scene < _LEAST_SCENE_SHARE:
            return Stretch((lowest, highest), (0, 255))
        scene_start = (1 - _LEAST_SCENE_SHARE) * below / (below + above)
        greys = 255 * np.array([0, scene_start, scene_start + _LEAST_SCENE_SHARE, 1])
        return Stretch(tuple(levels), tuple(greys))
