"""From decoded frames to encoder inputs and motion. Every way of extracting a file does it here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ...data.datasets.area import Area
from ..recipe import Recipe
from ..video.frame_batch import DecodedFrames, Geometry
from ..video.spans import frames_in
from .motion import measuring, thumbnails
from .preprocess import assemble_clips, preprocess, without_mean_clip
from .sampling import Wanted
from .selection import frames_where
from .watching import watched


@dataclass(frozen=True)
class Resizers:
    """The two functions that read whole frames: one makes the crops, and one the pictures for the motion."""

    crops: Callable[[Tensor, Geometry, Recipe], Tensor] = preprocess
    thumbnails: Callable[[Tensor, Geometry], np.ndarray] = thumbnails


PLAIN_RESIZERS = Resizers()


def clip_runs(
    chunks: Iterable[DecodedFrames[Tensor]],
    wanted: Wanted,
    area: Area,
    recipe: Recipe,
    motion: np.ndarray | None,
    resizers: Resizers = PLAIN_RESIZERS,
) -> Iterator[Tensor]:
    """Yield the wanted clips in runs of (clips, crops, clip_frames, 3, S, S), holding only a few frames.

    `chunks` are the frames of `wanted.frame_numbers`. The `motion` of its pairs is filled in on the way.
    """
    frame_numbers, clip_frame_numbers = wanted.frame_numbers, frames_in(wanted.clips)
    chunks = (replace(chunk, pixels=watched(chunk.pixels, chunk.geometry, area)) for chunk in chunks)
    if wanted.pairs is not None:
        assert motion is not None
        chunks = measuring(chunks, frame_numbers, wanted.pairs, motion, resizers.thumbnails)
        chunks = _only(chunks, np.isin(frame_numbers, clip_frame_numbers))
    crops = (resizers.crops(chunk.pixels, chunk.geometry, recipe) for chunk in chunks)
    runs = assemble_clips(crops, clip_frame_numbers, wanted.clips)
    return without_mean_clip(runs) if recipe.subtract_mean_clip else runs


def _only(chunks: Iterable[DecodedFrames[Tensor]], is_kept: np.ndarray) -> Iterator[DecodedFrames[Tensor]]:
    """Leave out some of the frames. `is_kept` is (frames,), over all the chunks."""
    for chunk in chunks:
        own, is_kept = is_kept[: len(chunk.pixels)], is_kept[len(chunk.pixels) :]
        if own.any():
            yield replace(chunk, pixels=frames_where(chunk.pixels, own))
