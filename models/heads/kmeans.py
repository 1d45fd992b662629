"""Batched, deterministic k-means."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from .layers import cosines

Distance = Literal["cosine", "euclidean"]

_ITERATIONS = 10
_SAME = 1e-5  # of a step's length: closer than this, steps differ by rounding alone


def cosine_kmeans(features: Tensor, mask: Tensor, cluster_counts: Tensor) -> Tensor:
    """Cluster each video's steps, (B, T, D), into its own k, (B,), and return cluster numbers, (B, T).

    The centres start evenly spaced in time.
    """
    directions = functional.normalize(features, dim=-1)
    clusters = torch.arange(features.shape[1], device=features.device)
    # The earlier of two equal centres wins, whatever the rounding.
    penalties = (1e-6 * clusters).where(clusters < cluster_counts[:, None], torch.inf)
    lengths = mask.sum(dim=1, keepdim=True)
    first_steps = ((2 * clusters + 1) * lengths // (2 * cluster_counts[:, None])).minimum(lengths - 1)
    return _refined(
        directions, mask, directions.take_along_dim(first_steps[..., None], dim=1), penalties, "cosine"
    )


@torch.no_grad()
def two_means(features: Tensor, mask: Tensor, distance: Distance) -> Tensor:
    """Split each video's steps, (B, T, D), in two, and mark the second cluster, (B, T) bool.

    It is empty if all steps are equal.
    The centres start at the step furthest from the mean, and at the step furthest from that.
    """
    points = functional.normalize(features, dim=-1) if distance == "cosine" else features
    points = points.where(mask[..., None], 0)

    def furthest(origins: Tensor) -> Tensor:
        gaps = (points - origins).norm(dim=2).where(mask, -1)
        return points.take_along_dim(gaps.argmax(dim=1)[:, None, None], dim=1)

    second = furthest(points.sum(dim=1, keepdim=True) / mask.sum(dim=1)[:, None, None])
    first = furthest(second)
    apart = (first - second).norm(dim=2) > _SAME * first.norm(dim=2)
    assigned = _refined(points, mask, torch.cat([first, second], dim=1), points.new_zeros(1, 2), distance)
    return (assigned == 1) & mask & apart


def _refined(points: Tensor, mask: Tensor, centres: Tensor, penalties: Tensor, distance: Distance) -> Tensor:
    """Run Lloyd's iterations from `centres`, (B, K, D). `penalties`, (B, K), add to their distances."""
    clusters = torch.arange(centres.shape[1], device=points.device)
    for _ in range(_ITERATIONS):
        if distance == "cosine":
            nearness = cosines(points, centres)
        else:  # minus the squared distance, but for a term that is the same for every centre
            nearness = 2 * points @ centres.mT - centres.square().sum(dim=2)[:, None]
        assigned = (nearness - penalties[:, None]).argmax(dim=2)
        members = (assigned[:, None] == clusters[:, None]) & mask[:, None]
        counts = members.sum(dim=2, keepdim=True)
        centres = torch.where(counts > 0, members.to(points.dtype) @ points / counts.clamp_min(1), centres)
    return assigned
