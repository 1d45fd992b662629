"""Layers and functions over masked steps that several heads use. `base.py` explains the shapes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class Standardiser(nn.Module):
    """Subtracts the training set's mean and divides by its overall spread.

    Of several streams, each has its own spread, and each gets an equal share of the total variance. So
    neither its scale nor its width decides how much a stream counts.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, dim: int, stream_dims: Sequence[int] = ()) -> None:
        super().__init__()
        self.stream_dims = list(stream_dims)
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("spread", torch.ones(dim) if stream_dims else torch.tensor(1.0))

    def fit(self, values: Tensor, mask: Tensor) -> None:
        """Measure the mean and the spread of `values`, (B, T, dim)."""
        own = values[mask]
        self.mean.copy_(own.mean(dim=0))
        squares = (own - self.mean).square()
        if not self.stream_dims:
            self.spread.copy_(squares.mean().sqrt().clamp_min(1e-4))
            return
        mean_dim = len(self.mean) / len(self.stream_dims)
        streams = squares.split(self.stream_dims, dim=1)
        for spread, stream in zip(self.spread.split(self.stream_dims), streams, strict=True):
            spread.fill_(stream.mean().sqrt().clamp_min(1e-4) * (len(spread) / mean_dim) ** 0.5)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread

    def undo(self, standardised: Tensor, columns: slice = slice(None)) -> Tensor:
        """Bring standardised values back to their own scale. They may be only some `columns`."""
        return standardised * self.spread.expand_as(self.mean)[columns] + self.mean[columns]


class TemporalConvolution(nn.Linear):
    """TACnet's front end: a 1-D convolution over time that also narrows the features.

    It is a product over shifted copies because a GPU's convolutions round to TF32, and its products do not.
    """

    def __init__(self, dim: int, width: int, kernel_steps: int, dilation: int = 1) -> None:
        super().__init__(kernel_steps * dim, width)
        self.kernel_steps, self.dilation = kernel_steps, dilation
        # A video's label cannot tell a step from its neighbour, so each step starts by seeing only itself.
        is_centre = torch.arange(kernel_steps * dim) // dim == kernel_steps // 2
        self.weight.data.mul_(is_centre * kernel_steps**0.5)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """Convolve (B, T, dim) to (B, T, width). Steps before and after a video count as zero."""
        margin, length = self.kernel_steps // 2 * self.dilation, steps.shape[1]
        padded = functional.pad(steps.where(mask[..., None], 0), (0, 0, margin, margin))
        shifted = [padded[:, shift : shift + length] for shift in range(0, 2 * margin + 1, self.dilation)]
        return super().forward(torch.cat(shifted, dim=2))


def unit_features(features: Tensor, mask: Tensor, stream_dims: Sequence[int] = ()) -> Tensor:
    """Scale each stream of each step of (B, T, D) to length one. Padded steps become zero."""
    own = features.where(mask[..., None], 0)
    if not stream_dims:
        return functional.normalize(own, dim=-1)
    streams = own.split(list(stream_dims), dim=-1)
    return torch.cat([functional.normalize(stream, dim=-1) for stream in streams], dim=-1)


def top_k_mean(values: Tensor, mask: Tensor, fraction: int) -> Tensor:
    """Average each video's max(steps // fraction, 1) highest values: (B, T, N) to (B, N)."""
    counts = (mask.sum(dim=1) // fraction).clamp_min(1)
    most = max(values.shape[1] // fraction, 1)
    top = values.masked_fill(~mask[..., None], -torch.inf).topk(most, dim=1).values
    counted = torch.arange(most, device=values.device) < counts[:, None]
    return top.where(counted[..., None], 0).sum(dim=1) / counts[:, None]


def mean_over_steps(values: Tensor, mask: Tensor) -> Tensor:
    """Average (B, T) over the steps in `mask`, to (B,). A video with none gets zero."""
    return values.where(mask, 0).sum(dim=1) / mask.sum(dim=1).clamp_min(1)


def cosines(left: Tensor, right: Tensor) -> Tensor:
    """Return the cosine of every pair from (..., M, D) and (..., N, D), as (..., M, N)."""
    return functional.normalize(left, dim=-1) @ functional.normalize(right, dim=-1).mT
