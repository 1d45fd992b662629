"""RTFM: robust temporal feature magnitude learning (Tian et al., ICCV 2021, arXiv 2101.10030)."""

from dataclasses import dataclass

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from .base import Head, HeadConfig, HeadInputs, Scores
from .layers import TemporalConvolution, mean_over_steps
from .registry import register_head
from .sharing import Dropout, whole_batch

_DILATIONS = (1, 2, 4)
_SEGMENTS = 32  # the paper's sums are over this many; a mean keeps their weight at any length


class RtfmConfig(HeadConfig):
    """RTFM's settings. docs/method.md says where and why the defaults depart from the authors'."""

    width: int = Field(default=128, ge=4, le=4096, multiple_of=4)
    input_dropout: float = Field(default=0.5, ge=0, lt=1)
    dropout: float = Field(default=0.7, ge=0, lt=1)
    top_fraction: int = Field(default=10, ge=1)
    """k is a video's steps divided by this: 3 of 32."""
    margin: PositiveFloat = 100.0
    magnitude_weight: NonNegativeFloat = 0.01
    smoothness_weight: NonNegativeFloat = 8e-4
    sparsity_weight: NonNegativeFloat = 8e-3


@dataclass(frozen=True, kw_only=True)
class RtfmScores(Scores):
    """The scores, with the parts that the losses need."""

    logits: Tensor  # of `anomaly`, (B, T)
    magnitudes: Tensor  # the length of each step's temporal feature, (B, T)


class SelfAttention(nn.Module):
    """Adds to each step what the whole video holds, weighted by plain products with no softmax."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        nn.init.zeros_(self.output.weight)  # the products are unbounded, so they start with no say

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, width) to the same shape."""
        keys = self.key(steps).where(mask[..., None], 0)
        # Without a softmax, keys and values can be multiplied first, which spares a (T, T) matrix.
        summary = keys.mT @ self.value(steps) / mask.sum(dim=1)[:, None, None]
        return steps + self.output(self.query(steps) @ summary)


class MultiScaleNetwork(nn.Module):
    """The multi-scale temporal network: three dilated convolutions and self-attention, side by side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        quarter = width // 4
        self.pyramid = nn.ModuleList(TemporalConvolution(width, quarter, 3, gap) for gap in _DILATIONS)
        self.narrow = nn.Linear(width, quarter)
        self.attention = SelfAttention(quarter)
        self.fuse = TemporalConvolution(width, width, 3)

    def forward(self, steps: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, width) to temporal features of the same shape."""
        branches = [convolution(steps, mask).relu() for convolution in self.pyramid]
        branches.append(self.attention(self.narrow(steps).relu(), mask))
        return steps + self.fuse(torch.cat(branches, dim=2), mask).relu()


@register_head("rtfm")
class Rtfm(Head):
    """Learns temporal features that are longest at anomalies, and a classifier on each video's longest."""

    Config = RtfmConfig
    config: RtfmConfig
    learning_rate = 1e-3
    graphable = True

    def __init__(self, config: RtfmConfig, inputs: HeadInputs) -> None:
        super().__init__(config, inputs)
        self.dropout = Dropout(config.input_dropout, whole_video=True)
        self.embed = nn.Linear(inputs.dim, config.width)
        self.temporal = MultiScaleNetwork(config.width)
        self.classifier = nn.Sequential(
            nn.Linear(config.width, 512),
            nn.ReLU(),
            Dropout(config.dropout),
            nn.Linear(512, 128),
            nn.ReLU(),
            Dropout(config.dropout),
            nn.Linear(128, 1),
        )

    def forward(self, features: Tensor, mask: Tensor) -> RtfmScores:
        steps = self.temporal(self.embed(self.dropout(self.standardised(features, mask))), mask)
        logits = self.classifier(steps)[..., 0]
        return RtfmScores(logits.sigmoid(), logits=logits, magnitudes=steps.norm(dim=2))

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        config, scores = self.config, self(features, mask)
        anomalous = 1 - labels[:, 0]
        top = largest_steps(scores.magnitudes, mask, config.top_fraction)
        targets = anomalous[:, None].expand_as(scores.logits)
        errors = functional.binary_cross_entropy_with_logits(scores.logits, targets, reduction="none")
        by_video = [
            anomalous,
            mean_over_steps(errors, top),
            mean_over_steps(scores.magnitudes, top),
            _SEGMENTS * mean_over_steps(scores.anomaly.diff(dim=1).square(), mask[:, 1:]),
            _SEGMENTS * mean_over_steps(scores.anomaly, mask),
        ]
        anomalous, errors, magnitudes, roughness, sums = whole_batch(torch.stack(by_video, dim=1)).unbind(1)
        share = anomalous / anomalous.sum().clamp_min(1)
        terms = {
            "classification": errors.mean(),
            "magnitude": magnitude_loss(magnitudes, anomalous > 0, config.margin),
            "smoothness": (roughness * share).sum(),
            "sparsity": (sums * share).sum(),
        }
        loss = terms["classification"] + config.magnitude_weight * terms["magnitude"]
        loss = loss + config.smoothness_weight * terms["smoothness"]
        loss = loss + config.sparsity_weight * terms["sparsity"]
        return {"loss": loss, **terms}


def largest_steps(magnitudes: Tensor, mask: Tensor, fraction: int) -> Tensor:
    """Mark each video's max(steps // fraction, 1) steps of largest magnitude: (B, T) to (B, T) bool."""
    counts = (mask.sum(dim=1, keepdim=True) // fraction).clamp_min(1)
    order = magnitudes.masked_fill(~mask, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return order.argsort(dim=1) < counts


def magnitude_loss(magnitudes: Tensor, anomalous: Tensor, margin: float) -> Tensor:
    """Ask each anomalous video's top-k mean magnitude, (B,), to pass each normal video's by `margin`."""
    pairs = anomalous[:, None] & ~anomalous
    shortfalls = (margin - magnitudes[:, None] + magnitudes).relu()
    return (shortfalls * pairs).sum() / pairs.sum().clamp_min(1)
