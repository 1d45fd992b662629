"""Convolutions of channels-last clips (batch, channels, frames, height, width) in fewer multiplications."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from .kernels import Conv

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


# Below these, the transforms cost more than they save.
_LEAST_FOUR_FRAME_CHANNELS = 64
_LEAST_TWO_STEP_WEIGHTS = 768  # for each input channel
_LEAST_TWO_STEP_LENGTH = 4  # on a shorter axis, the direct form skips as much, as it is padding


def quickest_conv(
    weight: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int], conv: type[Conv]
) -> Callable[[Tensor], Tensor]:
    """Return a convolution and its ReLU in the form that is quickest on a CPU. `conv` does the products."""
    axes = list(zip(weight.shape[2:], stride, padding, strict=True))
    padded_threes = [number for number, axis in enumerate(axes) if axis == (3, 1, 1)]
    if weight.dtype == torch.bfloat16:
        if weight.shape[1] % 2 and stride[2] == 2:
            return PairedColumnsConv(weight, bias, stride, padding, conv)
        is_wide = weight[:, 0].numel() >= _LEAST_TWO_STEP_WEIGHTS and weight.shape[1] > 3
        if padded_threes and is_wide:
            return TwoStepConv(weight, bias, stride, padding, padded_threes[0], conv)
    elif len(padded_threes) == 3 and weight.shape[1] >= _LEAST_FOUR_FRAME_CHANNELS:
        return FourFrameConv(weight, bias, conv)
    return conv(weight, bias, stride, padding, relu=True)


class FourFrameConv:
    """A padded 3x3x3 convolution and ReLU in half the multiplications. For float32: half is too coarse.

    Only time is transformed: frames are contiguous, so that costs two thin matrix products, and `conv`
    still does the rest, as six 3x3 convolutions for every four frames.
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


class TwoStepConv:
    """A convolution and ReLU in two thirds of the multiplications, if one `axis` has 3 padded taps.

    This is Winograd's F(2, 3) along that axis, where 0 is time. It only adds and halves, which the few digits
    of bfloat16 can bear.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        axis: int,
        conv: type[Conv] = Conv,
    ) -> None:
        self._direct = conv(weight, bias, stride, padding, relu=True)
        self._weight, self._bias, self._conv, self._axis = weight, bias, conv, axis
        self._geometry = stride, [0 if number == axis else amount for number, amount in enumerate(padding)]

    @cached_property
    def _convs(self) -> list[Conv]:
        """The four one-tap convolutions, made on first use: the widest layers often see too few frames."""
        first, middle, last = self._weight.float().split(1, dim=self._axis + 2)
        kernels = first, (first + middle + last) / 2, (first - middle + last) / 2, last
        # The second reaches both outputs, so it carries the bias. The first and last finish one output each.
        return [
            self._conv(kernel.to(self._weight.dtype), bias, *self._geometry, relu=relu)
            for kernel, bias, relu in zip(
                kernels, (None, self._bias, None, None), (True, False, False, True), strict=True
            )
        ]

    def __call__(self, clips: Tensor) -> Tensor:
        dim = self._axis + 2
        if clips.shape[dim] % 2 or clips.shape[dim] < _LEAST_TWO_STEP_LENGTH:
            return self._direct(clips)
        even, odd = clips.unflatten(dim, (-1, 2)).unbind(dim + 1)
        for_even, for_sum, for_difference, for_odd = self._convs
        summed, differenced = for_sum(even + odd), for_difference(odd - even)
        outputs = [
            for_even(_less_neighbour(odd, dim, -1), onto=summed + differenced),
            for_odd(_less_neighbour(even, dim, 1), onto=summed.sub_(differenced)),
        ]
        interleaved = torch.stack([output.movedim(1, -1) for output in outputs], dim).flatten(dim - 1, dim)
        return interleaved.movedim(-1, 1)


def _less_neighbour(clips: Tensor, dim: int, offset: int) -> Tensor:
    """Return `clips[i + offset] - clips[i]` along `dim`, for an offset of -1 or 1, with zeros beyond it."""
    result = torch.empty_like(clips, memory_format=torch.channels_last_3d)
    line, differences = clips.movedim(dim, 0), result.movedim(dim, 0)
    earlier, later = slice(None, -1), slice(1, None)
    own, neighbours, end = (earlier, later, -1) if offset == 1 else (later, earlier, 0)
    torch.sub(line[neighbours], line[own], out=differences[own])
    torch.neg(line[end], out=differences[end])
    return result


class PairedColumnsConv:
    """A convolution and ReLU that steps by two columns, which takes each pair of columns as one.

    bfloat16 is multiplied two channels at a time, so three colours waste a quarter of the work, and six none.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sequence[int],
        padding: Sequence[int],
        conv: type[Conv] = Conv,
    ) -> None:
        self._margin, self._taps = padding[2], weight.shape[4]
        paired = _paired_columns(weight, 0, self._taps % 2)
        self._conv = conv(paired, bias, (*stride[:2], 1), (*padding[:2], 0), relu=True)

    def __call__(self, clips: Tensor) -> Tensor:
        width = clips.shape[4]
        output_width = (width + 2 * self._margin - self._taps) // 2 + 1
        read_width = 2 * (output_width - 1) + self._taps + self._taps % 2
        return self._conv(_paired_columns(clips, self._margin, read_width - self._margin - width))


def _paired_columns(clips: Tensor, left: int, right: int) -> Tensor:
    """Pad the width with zeros, and then halve it by doubling the channels."""
    cells = functional.pad(clips.movedim(1, -1), (0, 0, left, right))
    return cells.unflatten(3, (-1, 2)).flatten(4).movedim(-1, 1)
