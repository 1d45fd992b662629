"""What the trainer and the detector ask of every head.

Shapes: B videos, T steps, D feature values, C anomaly classes. Class 0 is `normal`. A `mask` is
(B, T) bool, True on a video's own steps, which come first; values at padded steps mean nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

TOP_FRACTION = 16


@dataclass(frozen=True)
class Scores:
    anomaly: Tensor  # (B, T) in 0..1
    classes: Tensor | None  # (B, T, C + 1), summing to 1; None from a head that does not name anomalies


class Standardiser(nn.Module):
    """Scales features to unit length, then to the training set's mean and spread."""

    mean: Tensor
    spread: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("spread", torch.tensor(dim**-0.5))

    def fit(self, mean_of_unit_features: Tensor) -> None:
        self.mean.copy_(mean_of_unit_features)
        # Unit vectors have a total variance of one minus their mean's squared length.
        self.spread.copy_(((1 - self.mean.square().sum()).clamp_min(1e-4) / len(self.mean)).sqrt())

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """(B, T, D) to the same, zero at padded steps."""
        own = mask[..., None]
        return (functional.normalize(features.where(own, 0), dim=-1) - self.mean) / self.spread * own

    def undo(self, standardised: Tensor) -> Tensor:
        return standardised * self.spread + self.mean


class Head(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.standardiser = Standardiser(dim)

    def forward(self, features: Tensor, mask: Tensor) -> Scores:
        """`features` is (B, T, D)."""
        raise NotImplementedError

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Scalars to log, among them `loss`. `labels` is (B, C + 1), multi-hot."""
        raise NotImplementedError


def top_k_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Eq. 2 and 4: (B, T, N) to (B, N), the mean of each video's max(steps // 16, 1) highest values."""
    counts = (mask.sum(dim=1) // TOP_FRACTION).clamp_min(1)
    most = max(values.shape[1] // TOP_FRACTION, 1)
    top = values.masked_fill(~mask[..., None], -torch.inf).topk(most, dim=1).values
    counted = torch.arange(most, device=values.device) < counts[:, None]
    return top.where(counted[..., None], 0).sum(dim=1) / counts[:, None]


def mean_over_steps(values: Tensor, mask: Tensor) -> Tensor:
    """(B, T) to (B,); zero for a video with no step in `mask`."""
    return values.where(mask, 0).sum(dim=1) / mask.sum(dim=1).clamp_min(1)


def cosines(left: Tensor, right: Tensor) -> Tensor:
    """(..., M, D) and (..., N, D) to (..., M, N)."""
    return functional.normalize(left, dim=-1) @ functional.normalize(right, dim=-1).mT
