"""What the trainer and the detector ask of every head.

Shapes: B videos, T steps, D feature values, C anomaly classes. Class 0 is `normal`. A `mask` is
(B, T) bool, True on a video's own steps, which come first; values at padded steps mean nothing.
"""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Scores:
    anomaly: Tensor  # (B, T) in 0..1
    classes: Tensor | None  # (B, T, C + 1), summing to 1; None from a head that does not name anomalies
    _: KW_ONLY
    attention: Tensor | None = None  # (B, T), summing to 1: each step's part in the video's own score
    clusters: Tensor | None = None  # (B, T) bool: the steps that the head takes for the event


class Standardiser(nn.Module):
    """Subtracts the training set's mean and divides by its overall spread."""

    mean: Tensor
    spread: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("spread", torch.tensor(1.0))

    def fit(self, values: Tensor, mask: Tensor) -> None:
        """`values` is (B, T, dim)."""
        own = values[mask]
        self.mean.copy_(own.mean(dim=0))
        self.spread.copy_((own - self.mean).square().mean().sqrt().clamp_min(1e-4))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread

    def undo(self, standardised: Tensor) -> Tensor:
        return standardised * self.spread + self.mean


class TemporalConvolution(nn.Linear):
    """TACnet's front end: a 1-D convolution over time that also narrows the features.

    It is a product over shifted copies because a GPU's convolutions round to TF32, and its products do not.
    """

    def __init__(self, dim: int, width: int, kernel_steps: int) -> None:
        super().__init__(kernel_steps * dim, width)
        self.kernel_steps = kernel_steps
        # A video's label cannot tell a step from its neighbour, so each step starts by seeing only itself.
        is_centre = torch.arange(kernel_steps * dim) // dim == kernel_steps // 2
        self.weight.data.mul_(is_centre * kernel_steps**0.5)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """(B, T, dim) to (B, T, width). Steps before and after a video count as zero."""
        margin, length = self.kernel_steps // 2, steps.shape[1]
        padded = functional.pad(steps.where(mask[..., None], 0), (0, 0, margin, margin))
        shifted = [padded[:, shift : shift + length] for shift in range(self.kernel_steps)]
        return super().forward(torch.cat(shifted, dim=2))


class Head(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.standardiser = Standardiser(dim)

    @property
    def device(self) -> torch.device:
        return self.standardiser.mean.device

    def fit_inputs(self, features: Tensor, mask: Tensor) -> None:
        """Before training: learn the scale of the inputs from a sample of them, (B, T, D)."""
        self.standardiser.fit(unit_features(features, mask), mask)

    def quick_parameters(self) -> list[nn.Parameter]:
        """Parameters too few to overfit, which train at a high rate whatever the others' is."""
        return []

    def forward(self, features: Tensor, mask: Tensor) -> Scores:
        """`features` is (B, T, D)."""
        raise NotImplementedError

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Scalars to log, among them `loss`. `labels` is (B, C + 1), multi-hot.

        Each is a mean over the videos, or else is computed on `sharing.whole_batch`.
        """
        raise NotImplementedError


def unit_features(features: Tensor, mask: Tensor) -> Tensor:
    """(B, T, D) scaled to length one, and zero at padded steps whatever they held."""
    return functional.normalize(features.where(mask[..., None], 0), dim=-1)


def top_k_mean(values: Tensor, mask: Tensor, fraction: int) -> Tensor:
    """Eq. 2 and 4: (B, T, N) to (B, N), the mean of each video's max(steps // fraction, 1) highest values."""
    counts = (mask.sum(dim=1) // fraction).clamp_min(1)
    most = max(values.shape[1] // fraction, 1)
    top = values.masked_fill(~mask[..., None], -torch.inf).topk(most, dim=1).values
    counted = torch.arange(most, device=values.device) < counts[:, None]
    return top.where(counted[..., None], 0).sum(dim=1) / counts[:, None]


def mean_over_steps(values: Tensor, mask: Tensor) -> Tensor:
    """(B, T) to (B,); zero for a video with no step in `mask`."""
    return values.where(mask, 0).sum(dim=1) / mask.sum(dim=1).clamp_min(1)


def cosines(left: Tensor, right: Tensor) -> Tensor:
    """(..., M, D) and (..., N, D) to (..., M, N)."""
    return functional.normalize(left, dim=-1) @ functional.normalize(right, dim=-1).mT
