"""Chosen frames of a video as a player shows them, for people to look at rather than for an encoder."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..transforms import resize
from .backends.pyav import PlanMismatchError
from .frame_batch import DecodedFrames, Geometry
from .indexing.index import FrameIndex
from .isolation.process import DecoderProcess
from .spans import plan_spans

_RESTART_PIXELS = 200e6  # decoding as many takes about as long as starting another decoder


def read_frames(
    process: DecoderProcess, index: FrameIndex, frame_numbers: np.ndarray, long_side: int | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Those of the sorted `frame_numbers` that the video has, each with its uint8 RGB (height, width, 3).

    They are upright, with square pixels, and all of one size, whose sides are even and at most `long_side`.
    """
    size = None
    for number, frame, geometry in _decoded(process, index, frame_numbers):
        size = size or _shown_size(frame, geometry, long_side)
        scaled = frame if frame.shape[2:] == size else resize.pillow(frame, size, "bilinear")
        pixels = scaled[0].permute(1, 2, 0).numpy()
        pixels = pixels.swapaxes(0, 1) if geometry.transpose else pixels
        pixels = pixels[:: -1 if geometry.flip_vertical else 1, :: -1 if geometry.flip_horizontal else 1]
        yield number, np.ascontiguousarray(pixels)


def _shown_size(frame: Tensor, geometry: Geometry, long_side: int | None) -> tuple[int, int]:
    sides = frame.shape[2], frame.shape[3] * geometry.pixel_aspect
    scale = min(long_side / max(sides), 1) if long_side else 1
    height, width = (max(2 * round(side * scale / 2), 2) for side in sides)
    return height, width


def _decoded(
    process: DecoderProcess, index: FrameIndex, frame_numbers: np.ndarray
) -> Iterator[tuple[int, Tensor, Geometry]]:
    """Each frame as stored: (1, 3, H, W)."""
    if index.packets or index.images:  # any other index only forecasts the number of frames
        frame_numbers = frame_numbers[frame_numbers < len(index.edge_seconds) - 1]
    if not len(frame_numbers):
        return
    done = 0
    try:
        for _, span in plan_spans(index, frame_numbers[:, None], share=0):
            # A chunk that is not full would be held back until the end of the file.
            items = process.read(span if span.packets else replace(span, chunk_frames=1))
            with closing(items):  # type: ignore[type-var]
                for item in (item for item in items if isinstance(item, DecodedFrames)):
                    for frame in item.pixels.split(1):
                        yield int(frame_numbers[done]), frame, item.geometry
                        done += 1
                    ahead_pixels = (len(index.edge_seconds) - frame_numbers[-1]) * index.frame_pixels
                    if done == len(frame_numbers) and not span.packets and ahead_pixels > _RESTART_PIXELS:
                        return
    except PlanMismatchError:
        yield from _decoded(process, replace(index, packets=None), frame_numbers[done:])
