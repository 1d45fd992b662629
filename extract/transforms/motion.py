"""How things move in the picture: optical flow between two nearby frames, averaged on a coarse grid.

Files and live cameras share `thumbnails` and `measure_motion`. docs/recipes.md describes the values.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from ...data.store.motion import GAP_SECONDS, MOST_GAP_SECONDS, MOTION_SHAPE
from ..video.frame_batch import DecodedFrames, Geometry
from . import resize
from .selection import frames_where
from .watching import BLANK_LEVEL

_THUMBNAIL_SIDE = 96
_LEAST_SOURCE_SIDE = 4 * _THUMBNAIL_SIDE  # a larger frame is thinned out before it is averaged
_NOISE_LEVELS = 4
_OTHER_LEVELS = 16  # pixels that differ by more show something else
_CUT_SHARE = 0.6
_NEARBY = np.ones((7, 7), np.uint8)
_PLACES = np.dstack(np.meshgrid(*[np.arange(_THUMBNAIL_SIDE, dtype=np.float32)] * 2))  # x, y of each pixel


def thumbnails(frames: Tensor, geometry: Geometry) -> np.ndarray:
    """Shrink stored RGB frames (frames, 3, H, W) on their device to upright grey squares, (frames, S, S)."""
    frames = geometry.upright(frames)
    down, across = (max(side // _LEAST_SOURCE_SIDE, 1) for side in frames.shape[2:])
    small = resize.pillow(frames[:, :, ::down, ::across], (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), "bilinear")
    pictures = small.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    return np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in pictures])


def measure_motion(first: np.ndarray, second: np.ndarray, gap_seconds: float) -> np.ndarray:
    """Measure the motion between two `thumbnails`, as float16 of `MOTION_SHAPE`.

    A gap that the video's end has cut short counts as `GAP_SECONDS`: dividing by less turns noise into speed.
    """
    rows, columns, _ = MOTION_SHAPE
    by_pixel = np.dstack([_movement(first, second, gap_seconds), first / np.float32(255)])
    # OpenCV averages at most four values at once.
    cells = [
        cv2.resize(values, (columns, rows), interpolation=cv2.INTER_AREA) for values in cv2.split(by_pixel)
    ]
    return np.dstack(cells).astype(np.float16)


def _movement(first: np.ndarray, second: np.ndarray, gap_seconds: float) -> np.ndarray:
    """Find each pixel's velocity, speed and unexplained change, (S, S, 4)."""
    difference = cv2.absdiff(first, second)
    has_changed = cv2.blur(difference, (3, 3)) > _NOISE_LEVELS
    if gap_seconds > MOST_GAP_SECONDS or not has_changed.any() or _is_cut(first, difference):
        return np.zeros((*first.shape, 4), np.float32)

    # Flow spreads over plain surfaces, where it cannot be told, so it counts only beside a change.
    is_near_change = cv2.dilate(has_changed.astype(np.uint8), _NEARBY)
    shifts = _flow(first, second) * is_near_change[..., None]
    velocity = shifts / np.float32(_THUMBNAIL_SIDE * max(gap_seconds, GAP_SECONDS))
    speed = np.hypot(velocity[..., 0], velocity[..., 1])
    undone = cv2.remap(second, _PLACES + shifts, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    is_unexplained = cv2.absdiff(first, undone) > _OTHER_LEVELS
    return np.dstack([velocity, speed, is_unexplained])


def _is_cut(first: np.ndarray, difference: np.ndarray) -> bool:
    """Say whether most of the picture, ignored boxes apart, is another: a cut, or a light switch."""
    blank_count = np.count_nonzero((first == BLANK_LEVEL) & (difference == 0))
    # Grey that is the scene's own must not turn whatever crosses it into a cut.
    watched_count = max(difference.size - int(blank_count), difference.size // 2)
    return bool(np.count_nonzero(difference > _OTHER_LEVELS) > _CUT_SHARE * watched_count)


def _flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Find each pixel's shift to the right and downwards, (S, S, 2), by dense inverse search."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)  # threads cannot share one
    search.setFinestScale(0)
    return search.calc(first, second, None)  # type: ignore[call-overload]


@dataclass(frozen=True, eq=False)
class FramePairs:
    """For each of some snippets, the two frames between which its motion is measured."""

    frames: np.ndarray  # (snippets, 2), never falling in either column
    gap_seconds: np.ndarray  # (snippets,)

    @classmethod
    def starting_at(cls, start_frames: np.ndarray, edge_seconds: np.ndarray) -> "FramePairs":
        """Pair each frame with the first that is `GAP_SECONDS` later, or else with the video's last."""
        seconds = edge_seconds[:-1]
        first = np.minimum(start_frames, len(seconds) - 1)
        second = np.minimum(np.searchsorted(seconds, seconds[first] + GAP_SECONDS - 1e-6), len(seconds) - 1)
        return cls(np.stack([first, second], axis=1), seconds[second] - seconds[first])

    def __getitem__(self, snippets: slice | np.ndarray) -> "FramePairs":
        return FramePairs(self.frames[snippets], self.gap_seconds[snippets])

    def matches(self, other: "FramePairs") -> bool:
        """Say whether two plans give the same motion."""
        if not np.array_equal(self.frames, other.frames):
            return False
        return np.allclose(self.gap_seconds, other.gap_seconds, rtol=0, atol=1e-4)

    def unmeasured(self) -> np.ndarray:
        """Make room for the motion, (snippets, rows, columns, values). It is NaN until it is measured."""
        return np.full((len(self.frames), *MOTION_SHAPE), np.nan, np.float16)


def measuring(
    chunks: Iterable[DecodedFrames[Tensor]],
    frame_numbers: np.ndarray,
    pairs: FramePairs,
    motion: np.ndarray,
    shrink: Callable[[Tensor, Geometry], np.ndarray] = thumbnails,
) -> Iterator[DecodedFrames[Tensor]]:
    """Pass on the frames of the rising `frame_numbers`, and fill in each pair's `motion` as they go by."""
    held: dict[int, np.ndarray] = {}
    seen_count = measured_count = 0
    for chunk in chunks:
        numbers = frame_numbers[seen_count : seen_count + len(chunk.pixels)]
        seen_count += len(numbers)
        ready_count = int(np.searchsorted(pairs.frames[:, 1], numbers[-1], side="right"))
        begun_count = int(np.searchsorted(pairs.frames[:, 0], numbers[-1], side="right"))
        is_paired = np.isin(numbers, pairs.frames[measured_count:begun_count])
        if is_paired.any():
            pictures = shrink(frames_where(chunk.pixels, is_paired), chunk.geometry)
            held.update(zip(numbers[is_paired].tolist(), pictures, strict=True))
        for snippet in range(measured_count, ready_count):
            first, second = pairs.frames[snippet]
            motion[snippet] = measure_motion(held[first], held[second], pairs.gap_seconds[snippet])
        measured_count = ready_count
        held = {number: held[number] for number in pairs.frames[measured_count:begun_count, 0].tolist()}
        yield chunk
