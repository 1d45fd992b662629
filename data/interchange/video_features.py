"""When the rows of v-iashin/video_features' files were taken.

That program steps through a video at its own rate, or through a copy at another `extraction_fps`.
`<name>_fps.npy` holds the rate that it saw. `<name>_timestamps_ms.npy` holds a time for each row:
the end of the row's stack of frames for I3D, and the row's one frame for the image encoders.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

import numpy as np

from ..errors import InputError
from ..files.foreign import map_array
from ..timeline import DEFAULT_FPS
from .sampling import Sampling

_UNTIMED_STREAMS = ("r21d", "s3d")
_DEFAULT_SAMPLINGS = {
    "rgb": [Sampling(stride_frames=64)],
    "flow": [Sampling(stride_frames=64)],
    "r21d": [Sampling(stride_frames=16), Sampling(stride_frames=32), Sampling(stride_frames=8)],  # by model
    "s3d": [Sampling(stride_seconds=64 / 25)],
}
_EVERY_FRAME = Sampling(stride_frames=1)
_RATE_TOLERANCE = 0.01
_VARIABLE_RATE_TOLERANCE = 0.25


@dataclass(frozen=True)
class Clock:
    """What a video's rate and timestamps say, in the frames that the extractor saw."""

    fps: float
    stack_frames: int
    """How many frames make a row; 0 for an image encoder."""
    step_frames: int | None
    """None if there is only one timestamp to go by."""

    def agrees_with(self, sampling: Sampling, tolerance: float) -> bool:
        """Return whether the timestamps are as far apart as `sampling` has the rows."""
        stride = sampling.frames_per_row(self.fps)
        if stride is None or self.step_frames is None:
            return True
        return math.isclose(stride, self.step_frames, rel_tol=tolerance)


@dataclass(frozen=True)
class Extent:
    """A video's rows, and whatever is known of its length and rate."""

    row_count: int
    frame_count: int | None
    fps: float | None
    clock: Clock | None

    def rate(self, sampling: Sampling) -> float:
        """Return the video's frame rate, or the best guess at it if its rows follow `sampling`."""
        if self.fps:
            return self.fps
        if self.clock is None:
            return DEFAULT_FPS
        if not (sampling.stride_seconds and self.frame_count):
            return self.clock.fps
        for usual in (self.clock.fps, DEFAULT_FPS):
            strides = self.frame_count / usual / sampling.stride_seconds
            if abs(strides - self._strides(sampling)) <= 0.55:
                return usual
        return self.frame_count / (self._strides(sampling) * sampling.stride_seconds)

    def _strides(self, sampling: Sampling) -> float:
        """The video's length in strides, give or take half of one. I3D drops a partial stack."""
        dropped = 0.5 if self.clock and self.clock.stack_frames else 0
        return self.row_count + sampling.overlap_rows + dropped

    def fits(self, sampling: Sampling) -> bool:
        """Return whether the rows can follow `sampling`, by the video's length and by the timestamps."""
        # At a variable rate the timestamps are uneven, but frames that were counted still place the rows.
        counted = sampling.stride_frames and self.frame_count
        tolerance = _VARIABLE_RATE_TOLERANCE if counted else _RATE_TOLERANCE
        if self.clock and not self.clock.agrees_with(sampling, tolerance):
            return False
        return sampling.fits(self.row_count, self.frame_count, self.rate(sampling))


def timing_paths(path: Path, stream: str | None) -> list[Path]:
    """Return the rate's and the timestamps' files beside a file of features, unless it has neither."""
    if stream is None or stream in _UNTIMED_STREAMS:
        return []
    name = path.name.rpartition("_")[0]
    paths = [path.with_name(f"{name}_fps.npy"), path.with_name(f"{name}_timestamps_ms.npy")]
    return paths if any(each.exists() for each in paths) else []


def read_clock(fps_path: Path, timestamps_path: Path, row_count: int) -> Clock:
    """Read the files that `timing_paths` names."""
    remedy = "extract the video again, with a folder for each feature type"
    rate = map_array(fps_path)
    if rate.size != 1 or not 0 < rate.item() < math.inf:
        raise InputError(f"{fps_path}: does not hold one rate above zero; {remedy}")
    fps = float(rate.item())
    timestamps_ms = np.array(map_array(timestamps_path), float)
    if timestamps_ms.shape != (row_count,):
        raise InputError(f"{timestamps_path}: has {timestamps_ms.size} times for {row_count} rows; {remedy}")
    # Some versions of OpenCV give 0 for the last frames of a video.
    frames = np.append(timestamps_ms[0], np.trim_zeros(timestamps_ms[1:], "b")) * fps / 1000
    steps = np.diff(frames)
    if not np.isfinite(frames).all() or (len(steps) and np.median(steps) < 0.5):
        raise InputError(f"{timestamps_path}: its times do not rise from row to row; {remedy}")
    stack_frames = round(frames[0]) if frames[0] > 1.5 else 0
    return Clock(fps, stack_frames, round(np.median(steps)) if len(steps) else None)


def stream_sampling(
    extents: Sequence[Extent], stream: str, given: Sampling | None, earlier: Sampling | None, source: object
) -> Sampling:
    """Return the sampling of a set: the `given` one, the store's `earlier` one if it fits, or the files'.

    `source` is where the files are, for messages.
    """
    options = _DEFAULT_SAMPLINGS.get(stream, [_EVERY_FRAME])
    overlap_rows, resampled = 0.0, False
    if clocks := [extent.clock for extent in extents if extent.clock]:
        stack_frames = mode(clock.stack_frames for clock in clocks)
        steps = [clock.step_frames for clock in clocks if clock.step_frames]
        step_frames = mode(steps) if steps else max(stack_frames, 1)
        # Old versions of OpenCV time a frame by its end, which makes a stack seem one frame longer.
        if stack_frames > step_frames + 1:
            overlap_rows = stack_frames / step_frames - 1
        stride_seconds = round(step_frames / mode(clock.fps for clock in clocks), 9)
        options = [Sampling(stride_frames=step_frames), Sampling(stride_seconds=stride_seconds)]
        resampled = _resampled(extents, Sampling(stride_frames=step_frames, overlap_rows=overlap_rows))
    if given:
        return replace(given, overlap_rows=overlap_rows)
    for option in [earlier, *options] if earlier else options:
        if resampled and option.stride_frames:
            continue
        sampling = replace(option, overlap_rows=overlap_rows)
        if 2 * sum(extent.fits(sampling) for extent in extents) > len(extents):
            return sampling
    raise InputError(
        f"{source}: the rows of the {stream} files do not suit their videos' lengths; "
        "give the frames per row as --stride-frames, or --segments if each video has equally many rows"
    )


def _resampled(extents: Sequence[Extent], at_own_rate: Sampling) -> bool:
    """Return whether all the files state one rate, and a video is known to have another."""
    if len({round(extent.clock.fps, 2) for extent in extents if extent.clock}) > 1:
        return False
    for extent in extents:
        if extent.clock and extent.fps:
            gap = abs(extent.fps / extent.clock.fps - 1)
            # 29.97 against 30 matters only in a video that is long enough to drift.
            if gap > _RATE_TOLERANCE or (gap > _RATE_TOLERANCE / 20 and not extent.fits(at_own_rate)):
                return True
    return False
