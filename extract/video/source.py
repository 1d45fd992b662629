"""The contract of a frame source, which `VideoReader` and `FramesInMemory` meet."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from .frame_batch import DecodedFrames


@runtime_checkable
class FrameSource(Protocol):
    """A known number of frames with their times."""

    @property
    def edge_seconds(self) -> np.ndarray:
        """(frames + 1,): when each frame appears, then when the last one ends."""

    @property
    def decoder(self) -> str:
        """The name of what gives the pixels."""

    @property
    def damage(self) -> str | None:
        """What has been found wrong with the frames so far."""

    @property
    def sixteen_bit(self) -> str | None:
        """How 16-bit frames become 8-bit, in a recipe's words. It is None for any other frames."""

    def decode(self, frame_numbers: np.ndarray) -> Iterator[DecodedFrames[Tensor]]:
        """Yield the frames of some rising numbers, a few at a time, as uint8 RGB (frames, 3, H, W)."""
