"""The baseline: Sultani, Chen and Shah's multiple-instance ranking network (CVPR 2018)."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from .base import Head, HeadConfig, HeadInputs, Scores
from .registry import register_head
from .sharing import Dropout, whole_batch


class MilConfig(HeadConfig):
    """The settings of `mil`, with its authors' values."""

    dropout: float = Field(default=0.6, ge=0, lt=1)
    smoothness_weight: NonNegativeFloat = 8e-5
    sparsity_weight: NonNegativeFloat = 8e-5


@register_head("mil")
class Mil(Head):
    """Scores each step alone, with three linear layers."""

    Config = MilConfig
    config: MilConfig
    graphable = True

    def __init__(self, config: MilConfig, inputs: HeadInputs) -> None:
        super().__init__(config, inputs)
        self.layers = nn.Sequential(
            nn.Linear(inputs.dim, 512),
            nn.ReLU(),
            Dropout(config.dropout),
            nn.Linear(512, 32),
            Dropout(config.dropout),
            nn.Linear(32, 1),
        )

    def forward(self, features: Tensor, mask: Tensor) -> Scores:
        logits = self.layers(self.standardised(features, mask))
        return Scores(logits[..., 0].sigmoid())

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        scores = whole_batch(self(features, mask).anomaly)
        whole_mask = whole_batch(mask.float()) > 0
        anomalous = whole_batch(labels)[:, 0] == 0
        return ranking_loss(scores, whole_mask, anomalous, self.config)


def ranking_loss(scores: Tensor, mask: Tensor, anomalous: Tensor, config: MilConfig) -> dict[str, Tensor]:
    """Ask each anomalous video's peak to top each normal video's by 1. `anomalous` is (B,) bool."""
    scores = scores.where(mask, 0)
    peaks = scores.amax(dim=1)
    pairs = anomalous[:, None] & ~anomalous
    ranking = (torch.relu(1 - peaks[:, None] + peaks) * pairs).sum() / pairs.sum().clamp_min(1)
    share = anomalous / anomalous.sum().clamp_min(1)
    smoothness = ((scores.diff(dim=1).square() * mask[:, 1:]).sum(dim=1) * share).sum()
    sparsity = (scores.sum(dim=1) * share).sum()
    loss = ranking + config.smoothness_weight * smoothness + config.sparsity_weight * sparsity
    return {"loss": loss, "ranking": ranking, "smoothness": smoothness, "sparsity": sparsity}
