"""Layers for inference. Clips are channels-last (batch, channels, frames, height, width)."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from ..encoders.layers import Padding

# Winograd's F(4, 3) at the points 0, 1, -1, 2, -2 and infinity: 4 outputs of 3 taps from 6 products, not 12.
_FROM_FRAMES = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FROM_TAPS = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_TO_FRAMES = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
_TILE = len(_TO_FRAMES)

Activation = Literal["relu", "silu", "gelu", "tanh-gelu"]
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": partial(functional.silu, inplace=True),
    "gelu": functional.gelu,
    "tanh-gelu": partial(functional.gelu, approximate="tanh"),
}
"""Each may overwrite its input."""


class Linear:
    """A linear layer with the activation that may follow it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight.contiguous(), bias

    def __call__(self, inputs: Tensor, activation: Activation | None = None) -> Tensor:
        outputs = functional.linear(inputs, self._weight, self._bias)
        return ACTIVATIONS[activation](outputs) if activation else outputs


class Int8Product:
    """Multiplies uint8 rows by an int8 weight (outputs, inputs) that has the `scales` (outputs,).

    This form does so in float32, which any device can, and gives the same values but for rounding.
    """

    def __init__(self, weight: Tensor, scales: Tensor, usual_shape: Sequence[int]) -> None:
        self._weight, self._scales = weight.float(), scales

    def __call__(self, rows: Tensor, zero: int) -> Tensor:
        """Map (rows, inputs), in which the value `zero` stands for 0, to float32 (rows, outputs)."""
        return functional.linear(rows.float().sub_(zero), self._weight).mul_(self._scales)


class Conv:
    """A convolution of clips or images, in its weight's dtype, with the sum and the ReLU that may follow."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        relu: bool,
        groups: int = 1,
    ) -> None:
        self._layout = torch.channels_last_3d if weight.ndim == 5 else torch.channels_last
        self._weight = weight.contiguous(memory_format=self._layout)
        self._bias, self._relu, self._groups = bias, relu, groups
        self._stride, self._padding = [int(step) for step in stride], list(padding)

    def __call__(self, clips: Tensor, onto: Tensor | None = None) -> Tensor:
        """Convolve clips. With `onto`, the result is added to that tensor, in place, before the ReLU."""
        convolve = functional.conv3d if clips.ndim == 5 else functional.conv2d
        outputs = convolve(
            self._prepared(clips), self._weight, self._bias, self._stride, self._padding, 1, self._groups
        )
        outputs = outputs if onto is None else onto.add_(outputs)
        return outputs.relu_() if self._relu else outputs

    def _prepared(self, clips: Tensor) -> Tensor:
        return clips.to(self._weight.dtype).contiguous(memory_format=self._layout)


class WinogradConv:
    """A padded 3x3x3 convolution and ReLU in half the multiplications. For float32: half is too coarse.

    Only time is transformed: frames are contiguous, so that costs two thin matrix products, and `conv`
    still does the rest, as six 3x3 convolutions for every four frames.

    On one AMD EPYC core, a clip goes from 0.33 to 0.23 s in C3D, and from 0.23 to 0.19 s in Inception I3D.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, conv: type[Conv] = Conv) -> None:
        weight = weight.contiguous(memory_format=torch.channels_last_3d)  # so that `_direct` shares it
        self._direct = conv(weight, bias, (1, 1, 1), (1, 1, 1), relu=True)
        self._conv = conv
        self._weight, self._bias = weight, bias
        self._from_frames, self._to_frames = weight.new_tensor(_FROM_FRAMES), weight.new_tensor(_TO_FRAMES)

    @cached_property
    def _convs(self) -> list[Conv]:
        """The six 3x3 convolutions, made on first use: the widest layers often see too few frames."""
        kernels = torch.einsum("pt,oithw->poihw", self._weight.new_tensor(_FROM_TAPS), self._weight)
        return [
            # The second product reaches all four outputs with weight one, so it carries the bias.
            self._conv(
                kernel.unsqueeze(2), self._bias if point == 1 else None, (1, 1, 1), (0, 1, 1), relu=False
            )
            for point, kernel in enumerate(kernels)
        ]

    def __call__(self, clips: Tensor) -> Tensor:
        batch, channels, frames, height, width = clips.shape
        if frames % _TILE:
            return self._direct(clips)
        outputs = clips.new_empty(batch, frames, height * width * len(self._weight))
        for rows, output in zip(_frame_rows(clips), outputs, strict=True):
            for start in range(0, frames, _TILE):
                first, end = max(start - 1, 0), min(start + _TILE + 1, frames)  # the rest is zero padding
                mixed = self._from_frames[:, first - start + 1 : end - start + 1] @ rows[first:end]
                planes = mixed.view(-1, 1, 1, height, width, channels).movedim(-1, 2)
                products = [_frame_rows(conv(x))[0] for conv, x in zip(self._convs, planes, strict=True)]
                torch.mm(self._to_frames, torch.cat(products), out=output[start : start + _TILE]).relu_()
        return outputs.view(batch, frames, height, width, -1).movedim(-1, 1)


def _frame_rows(clips: Tensor) -> Tensor:
    """View clips as (batch, frames, height * width * channels)."""
    return clips.movedim(1, -1).flatten(2)


def max_pool(clips: Tensor, kernel: Sequence[int], stride: Sequence[int], padding: Padding) -> Tensor:
    """Pool one axis at a time. PyTorch's pool visits each whole window, and records where its maximum is."""
    cells = clips.movedim(1, -1)
    for axis, (size, step, (before, after)) in enumerate(zip(kernel, stride, padding, strict=True), start=1):
        if (size, step) == (1, 1):
            continue
        line = cells.movedim(axis, 0)
        count = (len(line) + before + after - size) // step + 1
        cells = line[::step][:count].movedim(0, axis).clone(memory_format=torch.contiguous_format)
        for offset in range(-before, size - before):
            if offset:  # the clone holds offset 0, which no window has in its padding
                first = max(-(offset // step), 0)
                others = line[first * step + offset :: step][: max(count - first, 0)]
                best = cells.movedim(axis, 0)[first : first + len(others)]
                torch.maximum(best, others, out=best)
    return cells.movedim(-1, 1)
