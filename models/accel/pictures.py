"""Drawn pictures, on which a network can be calibrated or tried without any data."""

import torch
from torch import Tensor
from torch.nn import functional

_RECTANGLES = 300


def drawn_picture(size: int, blur: int) -> Tensor:
    """Draw ever smaller rectangles that hide each other, as objects do: normalised, (1, 3, size, size)."""
    generator = torch.Generator().manual_seed(blur)
    side = max(size // blur, 1)
    picture = torch.zeros(1, 3, side, side)
    for number, draw in enumerate(torch.rand(_RECTANGLES, 8, generator=generator)):
        centre, half = side * draw[:2], side * (draw[2:4] + 0.1) / (1 + number / 15)
        (top, left), (bottom, right) = ((centre + way * half).clamp(min=0).long().tolist() for way in (-1, 1))
        picture[..., top:bottom, left:right] = (3 * draw[4] + draw[5:] - 2)[:, None, None]
    return functional.interpolate(picture, size, mode="bilinear")
