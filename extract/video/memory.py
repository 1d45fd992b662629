"""Frames that the caller has already decoded, as a frame source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from torch import Tensor

from ...data.datasets.video import require_frame_rate
from ...data.errors import InputError
from ...data.timeline import DEFAULT_FPS, folder_edge_seconds
from .container import last_frame_seconds, require_supported_size
from .frame_batch import DecodedFrames, FrameBatch, Geometry

Array = np.ndarray | Tensor
FramesLike = Array | FrameBatch | Iterable[Array | Image.Image] | Iterable[FrameBatch]
_CHANNEL_COUNTS = (1, 3)


class FramesInMemory:
    """uint8 RGB or grey frames, with their rate as `fps` or the time of each as `seconds`.

    `frames` is an array or tensor of (frames, H, W, 3), (frames, 3, H, W) or (frames, H, W), or an iterable
    of such frames or of PIL images. One `FrameBatch` or several bring their own times.
    An iterator is read to its end at once, since sampling needs the number of frames.
    """

    decoder = "memory"
    damage = None
    sixteen_bit = None

    def __init__(
        self, frames: FramesLike, *, fps: float | None = None, seconds: ArrayLike | None = None
    ) -> None:
        self._frames: list[Array] = []  # each (H, W, 1 or 3)
        own_seconds: list[float] = []
        for item in _items(frames):
            if isinstance(item, FrameBatch):
                self._frames += map(_channels_last, item.pixels)
                own_seconds += item.seconds.tolist()
            else:
                self._frames.append(_channels_last(item))
        if not self._frames:
            raise InputError("no frames were given; give at least one")
        if own_seconds:
            if fps is not None or seconds is not None:
                raise InputError(
                    "a FrameBatch has its own times; leave out fps and seconds, or give its pixels"
                )
            seconds = own_seconds
        self.edge_seconds = _edge_seconds(len(self._frames), fps, seconds)

    def decode(self, frame_numbers: np.ndarray) -> Iterator[DecodedFrames[Tensor]]:
        """Yield each of these frames as uint8 RGB (1, 3, H, W)."""
        for number in frame_numbers:
            frame = self._frames[number]
            if isinstance(frame, np.ndarray):
                frame = torch.from_numpy(frame.copy())  # torch takes no read-only or reversed array
            rgb = frame.expand(-1, -1, 3).contiguous()
            yield DecodedFrames(rgb[None].permute(0, 3, 1, 2), Geometry())


def _items(frames: FramesLike) -> Iterable[object]:
    """Return the frames, or batches of frames, one by one."""
    if isinstance(frames, FrameBatch):
        return [frames]
    if isinstance(frames, Array):
        shape = tuple(frames.shape)
        may_be_one_frame = len(shape) == 3 and (shape[0] == 3 or shape[2] <= 4)
        if len(shape) not in (3, 4) or may_be_one_frame:
            raise InputError(
                f"an array of shape {shape} is not clearly a series of frames; "
                "give (frames, height, width, 3), or a list of frames"
            )
        return frames
    if isinstance(frames, str | bytes | os.PathLike | Mapping) or not isinstance(frames, Iterable):
        raise InputError(f"{frames!r:.60} is not a series of frames; give an array, or a list of frames")
    if isinstance(frames, Sequence):
        return frames
    return map(_copied, frames)


def _copied(frame: object) -> object:
    """Copy a frame from an iterator, which may fill the same buffer again for the next."""
    if isinstance(frame, Tensor):
        return frame.clone()
    return frame.copy() if isinstance(frame, np.ndarray) else frame


def _channels_last(frame: object) -> Array:
    """Check one frame, and return it as (H, W, 1 or 3)."""
    if isinstance(frame, Image.Image):
        frame = _image_pixels(frame)
    if not isinstance(frame, Array):
        raise InputError(f"a frame is of type {type(frame).__name__}; give arrays, tensors or PIL images")
    if frame.dtype != (torch.uint8 if isinstance(frame, Tensor) else np.uint8):
        raise InputError(f"a frame holds {frame.dtype}, whose range is unknown; give uint8, from 0 to 255")
    shape = tuple(frame.shape)
    channels_first = len(shape) == 3 and shape[0] in _CHANNEL_COUNTS
    channels_last = len(shape) == 3 and shape[2] in _CHANNEL_COUNTS
    if 0 in shape or (len(shape) != 2 and channels_first == channels_last):
        raise InputError(
            f"a frame of shape {shape} is not clearly RGB or grey; "
            "give (height, width, 3), (3, height, width) or (height, width)"
        )
    if len(shape) == 2:
        frame = frame[:, :, None]
    elif channels_first:
        frame = frame.swapaxes(0, 1).swapaxes(1, 2)
    require_supported_size(frame.shape[1], frame.shape[0])
    return frame


def _image_pixels(image: Image.Image) -> np.ndarray:
    """Return an image as a folder of frames would give it: upright, (H, W, 3)."""
    if image.mode.startswith(("I", "F")):
        raise InputError(f"an image has mode {image.mode}, whose range is unknown; give 8-bit images")
    return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


def _edge_seconds(frame_count: int, fps: float | None, seconds: ArrayLike | None) -> np.ndarray:
    if (fps is None) == (seconds is None):
        raise InputError("frames in memory need their times; give either fps, or seconds for each frame")
    if seconds is None:
        require_frame_rate(fps)
        return folder_edge_seconds(frame_count, fps)
    starts = as_seconds(seconds)
    if starts.shape != (frame_count,):
        raise InputError(f"seconds has shape {starts.shape} for {frame_count} frames; give one time for each")
    steps = np.diff(starts)
    if starts[0] < 0 or (steps <= 0).any():
        raise InputError("the frames' seconds must rise, from 0 or later; give each frame once, in order")
    return np.append(starts, starts[-1] + last_frame_seconds(steps, 1 / DEFAULT_FPS))


def as_seconds(seconds: ArrayLike) -> np.ndarray:
    """Return times as float64. Anything but finite numbers is refused, as its unit would be a guess."""
    try:
        times = np.asarray(seconds)
        if times.dtype.kind in "iuf" and np.isfinite(times).all():
            return times.astype(np.float64)
    except (TypeError, ValueError):
        pass
    shown = " ".join(repr(seconds).split())
    raise InputError(f"seconds is {shown:.60}; give finite numbers")
