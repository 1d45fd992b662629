"""A max pool of channels-last clips (batch, channels, frames, height, width) for the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..encoders.layers import Padding


def max_pool(clips: Tensor, kernel: Sequence[int], stride: Sequence[int], padding: Padding) -> Tensor:
    """Pool values that are not negative, one axis at a time.

    PyTorch's pool visits each whole window, and records where its maximum is.
    """
    cells = clips.movedim(1, -1)
    if clips.dtype == torch.bfloat16:  # whose bits are in the values' order, and compare without conversion
        cells = cells.view(torch.int16)
    for axis, (size, step, margins) in enumerate(zip(kernel, stride, padding, strict=True), start=1):
        if (size, step) != (1, 1):
            cells = _pool_axis(cells, axis, size, step, *margins)
    return cells.view(clips.dtype).movedim(-1, 1)


def _pool_axis(cells: Tensor, axis: int, size: int, step: int, before: int, after: int) -> Tensor:
    line = cells.movedim(axis, 0)
    count = (len(line) + before + after - size) // step + 1
    pooled = cells.new_empty(*cells.shape[:axis], count, *cells.shape[axis + 1 :])
    best = pooled.movedim(axis, 0)
    so_far = line[::step][:count]  # offset 0, which no window has in its padding
    for offset in range(-before, size - before):
        if offset == 0:
            continue
        first = max(-(offset // step), 0)
        others = line[first * step + offset :: step][: max(count - first, 0)]
        end = first + len(others)
        torch.maximum(so_far[first:end], others, out=best[first:end])
        if so_far is not best:
            best[:first], best[end:] = so_far[:first], so_far[end:]
            so_far = best
    if so_far is not best:
        best.copy_(so_far)
    return pooled
