"""Batched, deterministic k-means on the unit sphere."""

import torch
from torch import Tensor
from torch.nn import functional

from .base import cosines

_ITERATIONS = 10


def cosine_kmeans(features: Tensor, mask: Tensor, cluster_counts: Tensor) -> Tensor:
    """(B, T, D) and each video's k, (B,), to cluster numbers (B, T). Centres start evenly spaced in time."""
    units = functional.normalize(features, dim=-1)
    clusters = torch.arange(features.shape[1], device=features.device)
    # The earlier of two equal centres wins, whatever the rounding.
    handicaps = (1e-6 * clusters).where(clusters < cluster_counts[:, None], torch.inf)
    lengths = mask.sum(dim=1, keepdim=True)
    first_steps = ((2 * clusters + 1) * lengths // (2 * cluster_counts[:, None])).minimum(lengths - 1)
    centres = units.take_along_dim(first_steps[..., None], dim=1)
    for _ in range(_ITERATIONS):
        assigned = (cosines(units, centres) - handicaps[:, None]).argmax(dim=2)
        members = (assigned[:, None] == clusters[:, None]) & mask[:, None]
        centres = torch.where(members.any(dim=2, keepdim=True), members.to(units.dtype) @ units, centres)
    return assigned
