"""NVDEC's NV12 planes to RGB, with tensors."""

import torch
from torch import Tensor

# Red and blue luma weights, by FFmpeg's colour space number. Untagged video is BT.601, as in swscale.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_BT601 = (0.299, 0.114)


def nv12_to_rgb(luma: Tensor, chroma: Tensor, colour_space: int, full_range: bool) -> Tensor:
    """Convert uint8 luma (frames, H, W) and chroma (frames, H/2, W/2, 2) to uint8 RGB (frames, 3, H, W).

    CLIP notices an offset of one grey level. So this takes the nearest chroma sample and rounds each
    13-bit fixed-point product down, which gives the very pixels that swscale gives on x86.
    """
    red, blue = _LUMA_WEIGHTS.get(colour_space, _BT601)
    green = 1 - red - blue
    luma_gain, chroma_gain, black = (1.0, 1.0, 0) if full_range else (255 / 219, 255 / 224, 16)

    def scaled(values: Tensor, factor: float) -> Tensor:
        return (values * round(factor * 2**13)) >> 13

    u, v = (chroma.int() - 128).unbind(dim=-1)
    u_gain, v_gain = 2 * (1 - blue) * chroma_gain, 2 * (1 - red) * chroma_gain
    green_offset = scaled(u, -u_gain * blue / green) + scaled(v, -v_gain * red / green)
    offsets = torch.stack([scaled(v, v_gain), green_offset, scaled(u, u_gain)], dim=1).short()
    frames, height, width = luma.shape
    blocks = scaled(luma.int() - black, luma_gain).short().view(frames, 1, height // 2, 2, width // 2, 2)
    rgb = blocks + offsets[:, :, :, None, :, None]
    return rgb.clamp_(0, 255).byte().view(frames, 3, height, width)
