"""The fast form of a plain ViT: int8 layers, calibrated on drawn pictures so that no data is needed."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from .int8 import Int8Linear
from .onednn import choose_int8_product
from .pictures import drawn_picture
from .vit import InferenceViT, ViTShape

_BLURS = (1, 2, 3, 4)  # in pixels, one picture each


@torch.inference_mode()
def fast_vit(
    weights: Mapping[str, Tensor], shape: ViTShape, device: torch.device, dtype: torch.dtype
) -> InferenceViT:
    """Quantise and calibrate open_clip's image tower. Its attention runs in `dtype`."""
    thread_count = torch.get_num_threads()
    # A float sum's last bit varies with the number of threads, and would decide how some weights round.
    torch.set_num_threads(1)
    try:
        linear = partial(Int8Linear, product=choose_int8_product(device), device=device)
        network = InferenceViT(weights, shape, device, dtype, linear=linear)
        network(torch.cat([drawn_picture(shape.image_size, blur) for blur in _BLURS]).to(device))
    finally:
        torch.set_num_threads(thread_count)
    return network
