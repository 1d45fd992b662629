"""The resize kernels of the published recipes. Each maps uint8 (frames, 3, H, W) to uint8, on any device."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..video.frame_batch import DecodedFrames


def as_shown(frames: DecodedFrames[Tensor], size: tuple[int, int]) -> Tensor:
    """Turn frames upright at a (height, width), for people to look at rather than for an encoder."""
    stored_size = (size[1], size[0]) if frames.geometry.transpose else size
    pixels = frames.pixels
    if pixels.shape[2:] != stored_size:
        pixels = pillow(pixels, stored_size, "bilinear")
    return frames.geometry.upright(pixels)


def pillow(frames: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """Resize as Pillow's antialiased `bicubic` or `bilinear`. Only the CPU has an integer kernel for it."""
    if frames.device.type == "cpu":
        return functional.interpolate(frames, size, mode=mode, antialias=True)
    return pillow_in_floats(frames, size, mode)


def pillow_in_floats(frames: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    """Resize as Pillow does on any device, rounding to bytes after the width and again after the height."""
    pixels = frames.to(torch.float32, memory_format=torch.contiguous_format)
    for step_size in ((frames.shape[2], size[1]), size):
        pixels = functional.interpolate(pixels, step_size, mode=mode, antialias=True)
        pixels = pixels.add_(0.5).floor_().clamp_(0, 255)
    return pixels.byte()


def torch_bilinear(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize without antialiasing, as pytorchvideo scales its clips."""
    return _in_parts(
        lambda part: functional.interpolate(part.float(), size, mode="bilinear").round_().byte(), frames
    )


def opencv_bilinear(frames: Tensor, size: tuple[int, int], steps: tuple[float, float]) -> Tensor:
    """Resize as OpenCV's INTER_LINEAR does, in its own 11-bit arithmetic, whose rounding CLIP would notice.

    `steps` is the distance between output pixels, down and across, in input pixels. OpenCV takes it from
    the scale factor when given one, and that is not quite the ratio of the sizes.
    """
    rows, row_weights = _taps(frames.shape[2], size[0], steps[0], frames.device, clamp_weights=False)
    columns, column_weights = _taps(frames.shape[3], size[1], steps[1], frames.device, clamp_weights=True)
    places = (3 * columns[..., None] + torch.arange(3, device=frames.device)).flatten(1)
    weights = column_weights.repeat_interleave(3, dim=1)

    def resized(part: Tensor) -> Tensor:
        # The upper rows, then the lower, with their colours interleaved as decoders give them.
        lines = part.permute(0, 2, 3, 1).index_select(1, rows.flatten()).flatten(2)
        left, right = (lines.gather(2, side.expand(*lines.shape[:2], -1)).int() for side in places)
        across = left.mul_(weights[0]).addcmul_(right, weights[1]).bitwise_right_shift_(4)
        down = across.mul_(row_weights.view(-1, 1)).bitwise_right_shift_(16)
        return down[:, : size[0]].add_(down[:, size[0] :]).add_(2).bitwise_right_shift_(2).byte()

    return _in_parts(resized, frames).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)


def _in_parts(function: Callable[[Tensor], Tensor], frames: Tensor) -> Tensor:
    """Apply a function to frames: one by one on a CPU, to fit its cache, and all at once on a GPU."""
    if frames.is_cuda:
        return function(frames)
    return torch.cat([function(part) for part in frames.split(1)])


@lru_cache(maxsize=64)
def _taps(
    inputs: int, outputs: int, step: float, device: torch.device, clamp_weights: bool
) -> tuple[Tensor, Tensor]:
    """Return the two input positions of each output, and their weights out of 2048, both (2, outputs)."""
    centres = ((np.arange(outputs) + 0.5) * step - 0.5).astype(np.float32)
    if clamp_weights:  # OpenCV does so across but not down, which shows in the rounding at the edges
        centres = centres.clip(0, inputs - 1)
    first = np.floor(centres)
    positions = np.stack([first, first + 1]).clip(0, inputs - 1).astype(np.int64)
    weights = np.rint(np.stack([1 - (centres - first), centres - first]) * 2048).astype(np.int32)
    return torch.from_numpy(positions).to(device), torch.from_numpy(weights).to(device)
