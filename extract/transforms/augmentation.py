"""The random changes that make one training sample of a video. They hold for all of its frames."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..recipe import Recipe
from ..video.frame_batch import Geometry
from .preprocess import preprocess
from .sampling import BLACK, Sample


@dataclass(frozen=True)
class Augmentation:
    """One draw of the changes to a video's timing, framing and light.

    With the defaults, a video of at most `segments` snippets gives exactly its recipe's first crop.
    """

    segments: int
    seed: int = 0
    delay: float = 0.0
    """How far every clip moves on towards the next, 0 to 1. One value keeps the time between clips."""
    zoom: float = 1.0
    """The share of the frame's width and height that is kept."""
    window: tuple[float, float] = (0.5, 0.5)
    """Where that part lies, down and across, 0 to 1."""
    mirrored: bool = False
    brightness: float = 1.0
    contrast: float = 1.0
    crop: int = 0
    start_snippet: int | None = None
    """Where a longer video's `segments` consecutive clips begin. Unset: they are spread over all of it."""

    def clips(self, planned: Sample, recipe: Recipe) -> np.ndarray:
        """Choose among the planned clips, and move them on: (at most `segments`, clip_frames)."""
        filled_count = int((planned.clips[:, 0] != BLACK).sum())
        count = min(max(filled_count, self.segments), len(planned.clips))
        snippets = np.arange(count)
        if count > self.segments and self.start_snippet is not None:
            snippets = min(self.start_snippet, count - self.segments) + np.arange(self.segments)
        elif count > self.segments:
            edges = np.arange(self.segments + 1) * count // self.segments
            snippets = np.random.default_rng(self.seed).integers(edges[:-1], edges[1:])
        clips = planned.clips[snippets]
        gaps = recipe.stride_frames or np.diff(planned.timeline.frames[snippets])[:, 0]
        room = planned.timeline.frame_count - 1 - clips.max(axis=1)
        shifts = np.minimum(np.floor(self.delay * gaps).astype(int), room)
        return np.where(clips == BLACK, BLACK, clips + shifts[:, None])

    def preprocess(self, frames: Tensor, geometry: Geometry, recipe: Recipe) -> Tensor:
        """Make one changed crop of each frame: uint8 RGB (frames, 3, H, W) to uint8 (frames, 1, 3, S, S)."""
        for axis, place in zip((2, 3), self.window, strict=True):
            kept = max(round(self.zoom * frames.shape[axis]), 1)
            frames = frames.narrow(axis, round(place * (frames.shape[axis] - kept)), kept)
        pixels = preprocess(frames, geometry, recipe)[:, self.crop, None]
        if self.mirrored:
            pixels = pixels.flip(-1)
        # Around mid grey: torchvision's contrast turns around each frame's own mean, which would flicker.
        gain = self.brightness * self.contrast
        offset = self.brightness * (1 - self.contrast) * 128
        return pixels.float().mul_(gain).add_(offset).round_().clamp_(0, 255).byte()
