"""What a decoder hands on: a few sampled frames, and how a player would turn and stretch them."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

Pixels = TypeVar("Pixels")


class DeclinedError(Exception):
    """NVDEC or decord cannot give this video's frames here; PyAV on the CPU may."""


@dataclass(frozen=True)
class Geometry:
    """Stretch the width by `pixel_aspect`, then transpose, then flip."""

    pixel_aspect: float = 1.0
    transpose: bool = False
    flip_horizontal: bool = False
    flip_vertical: bool = False


@dataclass(frozen=True, eq=False)
class FrameBatch(Generic[Pixels]):
    """The next few of a span's wanted frames."""

    pixels: Pixels
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class DecodeSummary:
    """What only a decode of every frame can tell."""

    edge_seconds: np.ndarray  # (frames + 1,)
    damage: str | None = None
