"""From decoded frames to the crops that an encoder takes, on whichever device holds the frames."""

import torch
from torch import Tensor
from torch.nn import functional

from .decode.pictures import Geometry
from .recipe import Recipe


def preprocess(frames: Tensor, geometry: Geometry, recipe: Recipe) -> Tensor:
    """uint8 RGB (frames, 3, H, W) to uint8 (frames, crops, 3, crop_size, crop_size)."""
    height: float = frames.shape[2]
    width = frames.shape[3] * geometry.pixel_aspect
    if geometry.transpose:
        frames, height, width = frames.transpose(2, 3), width, height
    if flips := [axis for axis, flip in ((3, geometry.flip_horizontal), (2, geometry.flip_vertical)) if flip]:
        frames = frames.flip(flips)
    long_side = int(recipe.short_side * max(height, width) / min(height, width))
    size = (recipe.short_side, long_side) if height <= width else (long_side, recipe.short_side)
    resize = resize_bytes if frames.device.type == "cpu" else resize_floats
    return crop(resize(frames, size), recipe.crop_size, recipe.crops)


def resize_bytes(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Pillow's bicubic resize, in torch's integer kernel, which only the CPU has."""
    return functional.interpolate(frames, size, mode="bicubic", antialias=True)


def resize_floats(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """The same for any device. Like Pillow, it rounds to bytes after the width and again after the height."""
    pixels = frames.to(torch.float32, memory_format=torch.contiguous_format)
    for step_size in ((frames.shape[2], size[1]), size):
        pixels = functional.interpolate(pixels, step_size, mode="bicubic", antialias=True)
        pixels = pixels.add_(0.5).floor_().clamp_(0, 255)
    return pixels.byte()


def crop(frames: Tensor, size: int, count: int) -> Tensor:
    """(frames, 3, H, W) to (frames, count, 3, size, size), the centre first.

    Three crops add both ends of the long side, five add the corners (top left, top right, bottom left,
    bottom right), and ten add the mirror image of each of the five.
    """
    bottom, right = frames.shape[2] - size, frames.shape[3] - size
    top, left = round(bottom / 2), round(right / 2)
    origins = [(top, left)]
    if count == 3:
        origins += [(top, 0), (top, right)] if right >= bottom else [(0, left), (bottom, left)]
    elif count >= 5:
        origins += [(0, 0), (0, right), (bottom, 0), (bottom, right)]
    crops = torch.stack([frames[:, :, y : y + size, x : x + size] for y, x in origins], dim=1)
    return torch.cat([crops, crops.flip(-1)], dim=1) if count == 10 else crops
