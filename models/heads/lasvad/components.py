"""Anomaly-connected components (section 3.3): groups of steps that share one pseudo-label."""

import torch
from torch import Tensor
from torch.nn import functional

from ..kmeans import cosine_kmeans
from ..layers import cosines
from .config import LasVadConfig


def rectified_similarity(features: Tensor, text_scores: Tensor, strength: float) -> Tensor:
    """Compare steps, (B, T, D), favouring pairs that q_l, (B, T, C + 1), agrees on (Eq. 12 and 13)."""
    similarity = cosines(features, features)
    if not strength:
        return similarity
    by_class = text_scores.mT.contiguous()
    agreement = torch.minimum(by_class[..., :, None], by_class[..., None, :]).amax(dim=1)
    return similarity * (1 + strength * agreement)


def neighbour_quantile(similarity: Tensor, mask: Tensor, quantile: float) -> Tensor:
    """Find the similarity, (B,), below which that share of a video's consecutive pairs in (B, T, T) lies."""
    pairs = similarity.diagonal(offset=1, dim1=1, dim2=2).masked_fill(~mask[:, 1:], torch.inf)
    ranked = functional.pad(pairs, (0, 1), value=torch.inf).sort(dim=1).values
    rank = (quantile * (mask.sum(dim=1, keepdim=True) - 1)).long()
    return ranked.take_along_dim(rank, dim=1)[:, 0]


def connected_components(adjacency: Tensor, mask: Tensor) -> Tensor:
    """Find the earliest step of each step's component, (B, T), in a symmetric bool (B, T, T).

    Each squaring of the matrix doubles the length of the paths it holds, for all videos at once.
    """
    length = adjacency.shape[1]
    itself = torch.eye(length, dtype=torch.bool, device=adjacency.device)
    reachable = ((adjacency & mask[:, None] & mask[:, :, None]) | itself).float()
    for _ in range((length - 1).bit_length()):
        reachable = (reachable @ reachable).clamp_max_(1)
    return reachable.argmax(dim=2)


def group_members(groups: Tensor, mask: Tensor) -> Tensor:
    """Mark each group's steps, (B, groups, T) bool, given group numbers below T, (B, T)."""
    return (groups[:, None] == torch.arange(groups.shape[1], device=groups.device)[:, None]) & mask[:, None]


@torch.no_grad()
def pseudo_labels(
    features: Tensor, text_scores: Tensor, class_scores: Tensor, mask: Tensor, config: LasVadConfig
) -> tuple[Tensor, Tensor]:
    """Return the labels g, (B, T, C + 1), and each step's group, (B, T), from X_f, q_l and p_f."""
    if config.acc_centred:
        # Steps of one video look alike, so only their departures from its mean can tell them apart.
        own = mask[..., None]
        features = features - features.where(own, 0).sum(dim=1, keepdim=True) / own.sum(dim=1, keepdim=True)
    similarity = rectified_similarity(features, text_scores, config.rectification)
    if config.acc_quantile is None:
        linked = similarity > config.acc_threshold
    else:
        linked = similarity >= neighbour_quantile(similarity, mask, config.acc_quantile)[:, None, None]
    groups = connected_components(linked | linked.mT, mask)  # rounding can break the symmetry
    if config.acc == "kmeans":  # the paper's ablation: as many clusters as there were components
        groups = cosine_kmeans(features, mask, group_members(groups, mask).any(dim=2).sum(dim=1))
    members = group_members(groups, mask).to(features.dtype)
    sizes = members.sum(dim=2, keepdim=True)
    means = members / sizes.clamp_min(1)
    nearest = cosines(features, means @ features).masked_fill(sizes.mT == 0, -torch.inf).argmax(dim=2)
    return (means @ class_scores).take_along_dim(nearest[..., None], dim=1), groups
