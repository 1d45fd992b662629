"""Layers for inference. Clips are channels-last (batch, channels, frames, height, width)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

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


class SignedInt8Product(Int8Product):
    """The product on a GPU's 8-bit matrix units, which take signed rows. `torch._int_mm` is private."""

    def __init__(self, weight: Tensor, scales: Tensor, usual_shape: Sequence[int]) -> None:
        self._weight, self._scales = weight.contiguous().T, scales
        self._weight_sums = weight.sum(dim=1, dtype=torch.int32)

    def __call__(self, rows: Tensor, zero: int) -> Tensor:
        less_128 = (rows ^ 128).view(torch.int8)
        return (torch._int_mm(less_128, self._weight) + (128 - zero) * self._weight_sums) * self._scales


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
