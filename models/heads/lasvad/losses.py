"""LAS-VAD's losses. Each is a mean over the videos of a batch; padded steps play no part."""

import torch
from torch import Tensor

from ..layers import cosines, mean_over_steps, top_k_mean

_TINY = 1e-7


def bag_loss(scores: Tensor, mask: Tensor, labels: Tensor, hardest_normal: bool, top_fraction: int) -> Tensor:
    """Compare each video's top scores, (B, T, N), with its multi-hot labels, (B, N).

    This is Eq. 2 and 3 on q_b, or Eq. 4 and 5 on p_f.
    """
    bags = top_k_mean(scores, mask, top_fraction)
    if hardest_normal:
        bags = torch.cat([-top_k_mean(-scores[..., :1], mask, top_fraction), bags[:, 1:]], dim=1)
    targets = labels / labels.sum(dim=1, keepdim=True)
    return -(targets * (bags + _TINY).log()).sum(dim=1).mean()


def pseudo_label_loss(scores: Tensor, pseudo_labels: Tensor, mask: Tensor) -> Tensor:
    """Pull q_m towards the pseudo-labels g, both (B, T, C + 1) (Eq. 6)."""
    return mean_over_steps((pseudo_labels - scores).abs().sum(dim=2), mask).mean()


def consistency_loss(class_scores: Tensor, binary_scores: Tensor, mask: Tensor) -> Tensor:
    """Ask p_f, (B, T, C + 1), and q_b, (B, T, 2), to agree on what is normal (Eq. 8)."""
    return mean_over_steps((1 - class_scores[..., 0] - binary_scores[..., 1]).abs(), mask).mean()


def sparsity_loss(anomaly: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
    """Push down the mean score, (B, T), of anomalous videos. The bag losses hold only their top K steps."""
    return (mean_over_steps(anomaly, mask) * (1 - labels[:, 0])).mean()


def contrast_loss(
    features: Tensor, intentions: Tensor, mask: Tensor, negatives: int, temperature: float
) -> Tensor:
    """Contrast each video's X_int, (B, T, D), by its predicted classes, (B, T) (Eq. 11, as InfoNCE).

    A step's positive is the least similar step of its class, and its negatives are the most similar
    steps of other classes. Steps that lack either are left out.
    """
    length = features.shape[1]
    logits = cosines(features, features) / temperature
    others = mask[:, None] & ~torch.eye(length, dtype=torch.bool, device=mask.device)
    same = intentions[:, :, None] == intentions[:, None]
    is_positive, is_negative = others & same, others & ~same
    anchors = mask & is_positive.any(dim=2) & is_negative.any(dim=2)
    positive = logits.masked_fill(~is_positive, torch.inf).amin(dim=2).where(anchors, 0)
    hardest = logits.masked_fill(~is_negative, -torch.inf).topk(min(negatives, length), dim=2).values
    losses = torch.cat([positive[..., None], hardest], dim=2).logsumexp(dim=2) - positive
    return mean_over_steps(losses, anchors).mean()
