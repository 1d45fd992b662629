"""The intention awareness module (section 3.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..sharing import summed
from .temporal import zeroed_linear


class GatedChange(nn.Module):
    """One derivative of Eq. 10: the absolute change since the previous step, times a learned gate."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.gate = nn.Conv1d(dim, dim, kernel_size=3, padding=1)

    def forward(self, steps: Tensor, defined: Tensor) -> Tensor:
        """Differentiate (B, T, dim) over time; the result is zero where `defined`, (B, T), is False."""
        change = steps.diff(dim=1, prepend=steps[:, :1]).abs() * defined[..., None]
        return self.gate(change.mT).mT.sigmoid() * change


class Intention(nn.Module):
    """Classifies each step from its position, velocity and acceleration, weighted by class prototypes."""

    prototypes: Tensor
    """Z, (C + 1, D); a row is zero until its class's first update."""

    def __init__(self, dim: int, hidden: int, class_count: int) -> None:
        super().__init__()
        self.third = dim // 3
        # Position takes what is left over when D is no multiple of three; its first third is differentiated.
        self.position = nn.Linear(dim, dim - 2 * self.third)
        self.velocity = GatedChange(self.third)
        self.acceleration = GatedChange(self.third)
        self.classifier = nn.Sequential(nn.Linear(dim, hidden), nn.ReLU(), zeroed_linear(hidden, class_count))
        self.register_buffer("prototypes", torch.zeros(class_count, dim))

    def forward(self, steps: Tensor, mask: Tensor, prior: Tensor | float) -> tuple[Tensor, Tensor]:
        """Turn X_f into X_int, both (B, T, D), and q_a's logits, (B, T, C + 1). `prior` adds to q_int."""
        number = torch.arange(steps.shape[1], device=steps.device)
        position = self.position(steps)
        velocity = self.velocity(position[..., : self.third], mask & (number >= 1))
        acceleration = self.acceleration(velocity, mask & (number >= 2))
        features = torch.cat([position, velocity, acceleration], dim=-1)
        logits = self.classifier(features) + prior
        prototype = self.prototypes[logits.argmax(dim=-1)]
        confidence = functional.cosine_similarity(features, prototype, dim=-1).where(prototype.any(dim=-1), 1)
        return features, logits * confidence[..., None]

    @torch.no_grad()
    def update_prototypes(
        self, features: Tensor, scores: Tensor, mask: Tensor, threshold: float, momentum: float
    ) -> None:
        """Move each prototype towards the mean of the steps that score above `threshold` for its class."""
        chosen = ((scores > threshold) & mask[..., None]).flatten(0, 1).to(features.dtype)
        counts = summed(chosen.sum(dim=0))[:, None]
        centres = summed(chosen.T @ features.flatten(0, 1)) / counts.clamp_min(1)
        is_set = self.prototypes.any(dim=1, keepdim=True)
        moved = self.prototypes.lerp(centres, momentum).where(is_set, centres)
        self.prototypes.copy_(moved.where(counts > 0, self.prototypes))
