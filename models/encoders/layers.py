"""Layers that the video networks share. Tensors are (batch, channels, frames, height, width)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

Padding = list[tuple[int, int]]  # before and after, for time, height and width


def same_padding(shape: Sequence[int], kernel: Sequence[int], stride: Sequence[int]) -> Padding:
    """Pad as TensorFlow does: the output's length is ceil(length / stride), and an odd cell goes last."""
    totals = [max(k - (n % s or s), 0) for n, k, s in zip(shape, kernel, stride, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def pad(clips: Tensor, padding: Padding) -> Tensor:
    """Surround clips with zeros."""
    amounts = [amount for pair in reversed(padding) for amount in pair]
    return functional.pad(clips, amounts) if any(amounts) else clips


class SamePad(nn.Module):
    """Adds zeros for the unpadded convolution or max pool that follows, as TensorFlow would place them."""

    def __init__(self, kernel: Sequence[int], stride: Sequence[int]) -> None:
        super().__init__()
        self.kernel, self.stride = kernel, stride

    def amounts(self, clips: Tensor) -> Padding:
        """Return the padding that these clips get."""
        return same_padding(clips.shape[2:], self.kernel, self.stride)

    def forward(self, clips: Tensor) -> Tensor:
        return pad(clips, self.amounts(clips))


class GlobalMean(nn.Module):
    """Averages over frames and positions, to (batch, channels), whatever the clip's size."""

    def forward(self, clips: Tensor) -> Tensor:
        return clips.mean(dim=(2, 3, 4))
