"""The fast form of a plain ViT: int8 layers, calibrated on drawn pictures so that no data is needed."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .int8 import Int8Linear
from .onednn import choose_int8_product
from .vit import InferenceViT

_BLURS = (1, 2, 3, 4)  # in pixels, one picture each
_RECTANGLES = 300


def _drawn_picture(size: int, blur: int) -> Tensor:
    """Draw ever smaller rectangles that hide each other, as objects do: normalised, (1, 3, size, size)."""
    generator = torch.Generator().manual_seed(blur)
    side = size // blur
    picture = torch.zeros(1, 3, side, side)
    for number, draw in enumerate(torch.rand(_RECTANGLES, 8, generator=generator)):
        centre, half = side * draw[:2], side * (draw[2:4] + 0.1) / (1 + number / 15)
        (top, left), (bottom, right) = ((centre + way * half).clamp(min=0).long().tolist() for way in (-1, 1))
        picture[..., top:bottom, left:right] = (3 * draw[4] + draw[5:] - 2)[:, None, None]
    return functional.interpolate(picture, size, mode="bilinear")


@torch.inference_mode()
def fast_vit(visual: Any, device: torch.device) -> InferenceViT:
    """Quantise and calibrate open_clip's image tower."""
    thread_count = torch.get_num_threads()
    # A float sum's last bit varies with the number of threads, and would decide how some weights round.
    torch.set_num_threads(1)
    try:
        linear = partial(Int8Linear, product=choose_int8_product(device), device=device)
        network = InferenceViT(visual, device, torch.float32, linear=linear)
        network(torch.cat([_drawn_picture(network.image_size, blur) for blur in _BLURS]).to(device))
    finally:
        torch.set_num_threads(thread_count)
    return network
