"""Learning to name incidents, where the descriptions alone name them wrongly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from .probes import unit_features
from .regression import fit_softmax

_PENALTIES = (1.0, 0.2, 0.04)
_LOSS_RATIO = 0.9
_LEAST_SHARE = 0.01  # so that a class which the descriptions rule out can still be learnt


@dataclass(frozen=True, eq=False)
class Namer:
    """A linear model of the classes, on top of the shares that they already have."""

    weights: np.ndarray  # (dim, anomalies)
    bias: np.ndarray  # (anomalies,)

    def logits(self, appearance: np.ndarray) -> np.ndarray:
        """Map `whole_pictures`, (snippets, dim), to (snippets, anomalies)."""
        return appearance @ self.weights + self.bias

    def widened(self, anomaly_count: int) -> "Namer":
        """Add classes at the end, of which it says nothing."""
        extra = anomaly_count - len(self.bias)
        return Namer(np.pad(self.weights, ((0, 0), (0, extra))), np.pad(self.bias, (0, extra)))

    def __add__(self, other: "Namer") -> "Namer":
        return Namer(self.weights + other.weights, self.bias + other.bias)


class Incident(NamedTuple):
    """One incident of a known class."""

    appearance: np.ndarray  # (dim,)
    shares: np.ndarray  # (anomalies,)
    column: int
    fold: int


def whole_pictures(features: np.ndarray) -> np.ndarray:
    """Average the crops of (snippets, crops, dim), giving (snippets, dim)."""
    return unit_features(features).mean(axis=1)


def renamed(shares: np.ndarray, logits: np.ndarray | float) -> np.ndarray:
    """Apply a namer's logits to shares, both (..., anomalies)."""
    return special.softmax(np.log(shares + _LEAST_SHARE) + logits, axis=-1)


def fit_namer(incidents: Sequence[Incident]) -> Namer | None:
    """Fit the namer that does best on held-out incidents, or none if none clearly beats their shares."""
    folds = {incident.fold for incident in incidents}
    if len(folds) < 2 or len({incident.column for incident in incidents}) < 2:
        return None
    columns = np.array([incident.column for incident in incidents])

    def right_and_loss(logits: Sequence[np.ndarray | float]) -> tuple[int, float]:
        shares = np.stack([renamed(each.shares, own) for each, own in zip(incidents, logits, strict=True)])
        true_shares = shares[np.arange(len(columns)), columns]
        return int(np.sum(shares.argmax(axis=1) == columns)), -float(np.log(true_shares + 1e-9).mean())

    chosen, (most_right, least_loss) = None, right_and_loss([0.0] * len(incidents))
    for penalty in _PENALTIES:
        namers = {fold: _fitted([each for each in incidents if each.fold != fold], penalty) for fold in folds}
        right, loss = right_and_loss([namers[each.fold].logits(each.appearance) for each in incidents])
        if right >= most_right and loss < _LOSS_RATIO * least_loss:
            chosen, most_right, least_loss = penalty, right, loss
    return None if chosen is None else _fitted(incidents, chosen)


def _fitted(incidents: Sequence[Incident], penalty: float) -> Namer:
    appearance = np.stack([incident.appearance for incident in incidents])
    centre = appearance.mean(axis=0)
    scale = max(float(np.sqrt(np.mean(np.sum((appearance - centre) ** 2, axis=1)))), 1e-6)
    offsets = np.log(np.stack([incident.shares for incident in incidents]) + _LEAST_SHARE)
    columns = np.array([incident.column for incident in incidents])
    # A bias would learn never to name a class that has descriptions but no videos.
    weights, _ = fit_softmax(
        (appearance - centre) / scale, offsets, columns, np.ones(len(columns)), penalty, has_bias=False
    )
    weights = (weights / scale).astype(np.float32)
    return Namer(weights, -centre @ weights)
