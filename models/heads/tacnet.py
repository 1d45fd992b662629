"""TACnet: a temporal convolution, gated attention, and two-means clustering of each video's segments."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from .base import Head, HeadConfig, HeadInputs, Scores
from .kmeans import Distance, two_means
from .layers import TemporalConvolution, mean_over_steps
from .motion import Motion
from .registry import register_head
from .sharing import Dropout

_SEGMENTS = 32  # the authors' sum of scores is over this many; a mean keeps its weight at any length
_TINY = 1e-7


class TacnetConfig(HeadConfig):
    """TACnet's settings. docs/method.md says where and why the defaults depart from the authors'."""

    width: int = Field(default=256, ge=4, le=4096)
    kernel_steps: Literal[1, 3, 5, 7, 9] = 3
    input_dropout: float = Field(default=0.5, ge=0, lt=1)
    motion: bool = True
    motion_dropout: float = Field(default=0.5, ge=0, lt=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    attention: Literal["gated", "plain", "none"] = "gated"
    clustering: Literal["cosine", "euclidean", "none"] = "cosine"
    segment_weight: NonNegativeFloat = 0.5
    range_weight: NonNegativeFloat = 0.3
    entropy_weight: NonNegativeFloat = 0.05
    entropy_bins: int = Field(default=20, ge=2, le=1000)
    sparsity_weight: NonNegativeFloat = 0.05


@dataclass(frozen=True, kw_only=True)
class TacnetScores(Scores):
    """The scores, with the parts that the losses need."""

    logits: Tensor  # of `anomaly`, (B, T)
    video: Tensor  # (B,) in 0..1


def _classifier(inputs: int, dropout: float) -> nn.Sequential:
    layers = nn.Sequential()
    for sizes in pairwise((inputs, 256, 128, 32)):
        layers.extend([nn.Linear(*sizes), nn.ReLU(), Dropout(dropout)])
    return layers.append(nn.Linear(32, 1))


@register_head("tacnet")
class Tacnet(Head):
    """Scores each step from its feature and from the attention that the video's own classifier pays it."""

    Config = TacnetConfig
    config: TacnetConfig
    graphable = True

    def __init__(self, config: TacnetConfig, inputs: HeadInputs) -> None:
        super().__init__(config, inputs)
        dim, width = inputs.dim, config.width
        self.dropout = Dropout(config.input_dropout, whole_video=True)
        self.temporal = TemporalConvolution(dim, width, config.kernel_steps)
        self.motion = Motion(dim, width, config.motion_dropout, inputs.stream_dims) if config.motion else None
        self.content = None if config.attention == "none" else nn.Linear(width, width)
        self.gate = nn.Linear(width, width) if config.attention == "gated" else None
        self.salience = None if config.attention == "none" else nn.Linear(width, 1)
        self.bag_classifier = _classifier(width, config.dropout)
        self.segment_classifier = _classifier(width + 1, config.dropout)

    def fit_inputs(self, features: Tensor, mask: Tensor) -> None:
        super().fit_inputs(features, mask)
        if self.motion is not None:
            self.motion.fit(self.unit_streams(features, mask), mask)

    def _attention_logits(self, steps: Tensor) -> Tensor:
        """Weigh the steps, from (B, T, width) to (B, T, 1). Without attention, every step counts the same."""
        if self.content is None or self.salience is None:
            return torch.zeros_like(steps[..., :1])
        hidden = self.content(steps).tanh()
        return self.salience(hidden if self.gate is None else hidden * self.gate(steps).sigmoid())

    def forward(self, features: Tensor, mask: Tensor) -> TacnetScores:
        unit_length = self.unit_streams(features, mask)
        steps = self.temporal(self.dropout(self.standardiser(unit_length)), mask)
        if self.motion is not None:
            steps = steps + self.motion(unit_length, mask)[0]
        attention_logits = self._attention_logits(steps)
        attention = attention_logits[..., 0].masked_fill(~mask, -torch.inf).softmax(dim=1)
        bag = self.bag_classifier((attention[..., None] * steps).sum(dim=1))[:, 0].sigmoid()
        logits = self.segment_classifier(torch.cat([steps, attention_logits], dim=2))[..., 0]
        scores = logits.sigmoid()
        if self.config.clustering == "none":
            candidates, peak = None, scores.where(mask, 0).amax(dim=1)
        else:
            candidates, peak = higher_cluster(steps, scores, mask, self.config.clustering)
        return TacnetScores(
            scores, None, attention=attention, clusters=candidates, logits=logits, video=(bag + peak) / 2
        )

    def training_step(self, features: Tensor, mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        config, scores, anomalous = self.config, self(features, mask), labels[:, 0] == 0
        terms = {
            "video": -(scores.video.where(anomalous, 1 - scores.video) + _TINY).log().mean(),
            "range": range_loss(scores.anomaly, mask, anomalous),
            "entropy": score_entropy(scores.anomaly, mask, config.entropy_bins).mean(),
            "sparsity": _SEGMENTS * mean_over_steps(scores.anomaly, mask).mean(),
        }
        if scores.clusters is not None:
            targets = (scores.clusters & anomalous[:, None]).to(features.dtype)
            losses = functional.binary_cross_entropy_with_logits(scores.logits, targets, reduction="none")
            terms["segment"] = mean_over_steps(losses, mask).mean()
        loss = terms["video"] + config.range_weight * terms["range"]
        loss = loss + config.entropy_weight * terms["entropy"]
        loss = loss + config.sparsity_weight * terms["sparsity"]
        if "segment" in terms:
            loss = loss + config.segment_weight * terms["segment"]
        return {"loss": loss, **terms}


def higher_cluster(steps: Tensor, scores: Tensor, mask: Tensor, distance: Distance) -> tuple[Tensor, Tensor]:
    """Split `steps`, (B, T, D), in two. Return the cluster of higher mean score, (B, T), and that mean.

    A video whose steps are all alike has one cluster, which gives the mean but marks no step.
    """
    second = two_means(steps, mask, distance)
    first = mask & ~second
    first_mean, second_mean = mean_over_steps(scores, first), mean_over_steps(scores, second)
    higher = second.where((second_mean > first_mean)[:, None], first)
    return higher & second.any(dim=1, keepdim=True), first_mean.maximum(second_mean)


def range_loss(scores: Tensor, mask: Tensor, anomalous: Tensor) -> Tensor:
    """Ask a normal video's scores, (B, T), to be level, and an anomalous one's to span 0 to 1."""
    spread = scores.where(mask, 0).amax(dim=1) - scores.where(mask, 1).amin(dim=1)
    return (1 - spread).where(anomalous, spread).mean()


def score_entropy(scores: Tensor, mask: Tensor, bins: int) -> Tensor:
    """Return the entropy in bits, (B,), of the histogram of each video's scores, (B, T).

    Counting has no gradient, so each score is split between its two nearest bins, by how near their centres
    are. For scores at the centres, this is the plain histogram.
    """
    position = (scores * bins - 0.5).clamp(0, bins - 1)
    shares = (1 - (position[..., None] - torch.arange(bins, device=scores.device)).abs()).relu()
    histogram = shares.where(mask[..., None], 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
    return -(histogram * (histogram + _TINY).log2()).sum(dim=1)
