"""The forms in which frames are handed on: as a decoder gives them, and as a player shows them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Pixels = TypeVar("Pixels")


@dataclass(frozen=True, eq=False)
class FrameBatch:
    """Frames as a player shows them, upright and with square pixels, each with its number and time."""

    pixels: "Tensor"
    """uint8 RGB (frames, 3, height, width)."""
    frame_numbers: np.ndarray
    """(frames,) int64, counted from 0 in display order."""
    seconds: np.ndarray
    """(frames,) float64: when each frame appears."""

    def __len__(self) -> int:
        return len(self.pixels)


@dataclass(frozen=True)
class Geometry:
    """How a player shows a stored frame: it stretches the width by `pixel_aspect`, transposes, then flips."""

    pixel_aspect: float = 1.0
    transpose: bool = False
    flip_horizontal: bool = False
    flip_vertical: bool = False

    @property
    def is_turned(self) -> bool:
        """Whether a stored frame has to be transposed or flipped."""
        return self.transpose or self.flip_horizontal or self.flip_vertical

    def upright(self, frames: "Tensor") -> "Tensor":
        """Transpose and flip (frames, 3, H, W). The stretch is left to whichever resize follows."""
        if self.transpose:
            frames = frames.transpose(2, 3)
        flipped_axes = []
        if self.flip_horizontal:
            flipped_axes.append(3)
        if self.flip_vertical:
            flipped_axes.append(2)
        return frames.flip(flipped_axes) if flipped_axes else frames

    def shown_size(self, frames: "Tensor") -> tuple[float, float]:
        """Return the height and width at which a player shows stored frames (frames, 3, H, W)."""
        height, width = frames.shape[2], frames.shape[3] * self.pixel_aspect
        return (width, height) if self.transpose else (height, width)

    @property
    def upright_stretch(self) -> tuple[float, float]:
        """The factors, down and across, that make an upright frame's pixels square."""
        return (self.pixel_aspect, 1.0) if self.transpose else (1.0, self.pixel_aspect)


@dataclass(frozen=True, eq=False)
class DecodedFrames(Generic[Pixels]):
    """The next few wanted frames, as they are stored. An encoder's input is made from these in one resize."""

    pixels: Pixels
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class DecodeSummary:
    """What only a decode of every frame can tell."""

    edge_seconds: np.ndarray  # (frames + 1,)
    damage: str | None = None


class DeclinedError(Exception):
    """NVDEC or decord cannot give this video's frames here; PyAV on the CPU may."""
