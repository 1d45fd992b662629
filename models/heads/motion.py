"""How much the features change from step to step, as a second input to a head."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from .layers import Standardiser
from .sharing import Dropout


def neighbour_change(steps: Tensor, mask: Tensor) -> Tensor:
    """Measure how far each value of (B, T, D) is from its neighbours in time, on a square-root scale."""
    joined = mask[:, 1:, None].to(steps.dtype)
    changes = functional.pad(steps.diff(dim=1).abs() * joined, (0, 0, 1, 1))
    counts = functional.pad(joined, (0, 0, 1, 1))
    mean = (changes[:, :-1] + changes[:, 1:]) / (counts[:, :-1] + counts[:, 1:]).clamp_min(1)
    return (mean + 1e-8).sqrt()


class Motion(nn.Module):
    """Embeds the change of features that have been scaled to length one."""

    def __init__(self, dim: int, width: int, dropout: float, stream_dims: Sequence[int] = ()) -> None:
        super().__init__()
        self.standardiser = Standardiser(dim, stream_dims)
        self.dropout = Dropout(dropout, whole_video=True)
        self.linear = nn.Linear(dim, width)

    def fit(self, features: Tensor, mask: Tensor) -> None:
        self.standardiser.fit(neighbour_change(features, mask), mask)

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return a term to add to the head's steps, (B, T, width), and the mean change, (B, T, 1)."""
        has_neighbours = mask[:, None, 1:2].any(dim=2, keepdim=True)
        change = self.standardiser(neighbour_change(features, mask)) * has_neighbours
        return self.linear(self.dropout(change)), change.mean(dim=-1, keepdim=True)
