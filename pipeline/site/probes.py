"""Linear probes on a snippet's features or motion, learnt from one label for each video."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...data.store.motion import SPEED, UNEXPLAINED, VELOCITY
from .regression import fit_logistic

FEATURE_PROBE, MOTION_PROBE = "feature_probe", "motion_probe"

_BUSIEST_CELLS = (2, 12)
_SLIGHT_MOTION = 0.02
_TOP_FRACTION = 8
_LEAST_POSITIVES = 3
_ROUNDS = 3


def unit_features(features: np.ndarray) -> np.ndarray:
    """Scale features, (snippets, crops, dim), to length 1."""
    return features / np.sqrt(np.vecdot(features, features)).clip(1e-12)[..., None]


def motion_summary(motion: np.ndarray) -> np.ndarray:
    """Sum up motion grids in a way that does not depend on the camera: (snippets, 1, values).

    The values are the logs of five amounts, in the few cells where each is greatest: speed, motion that
    cancels out within a cell, change that flow does not explain, and motion downwards and upwards.
    """
    cells = motion.reshape(len(motion), -1, motion.shape[-1]).astype(np.float32)
    speed, velocity = cells[..., SPEED], cells[..., VELOCITY]
    opposed = speed - np.linalg.norm(velocity, axis=2)
    amounts = np.stack([speed, opposed, cells[..., UNEXPLAINED], velocity[..., 1], -velocity[..., 1]], axis=1)
    rising = np.sort(amounts.clip(0), axis=2)
    busiest = np.hstack([rising[..., -count:].mean(axis=2) for count in _BUSIEST_CELLS])
    return np.log(busiest + _SLIGHT_MOTION)[:, None]


def probe_inputs(kind: str, features: np.ndarray, motion: np.ndarray | None) -> np.ndarray:
    """Return what a probe of this kind reads, (snippets, crops, dim)."""
    if kind == FEATURE_PROBE:
        return unit_features(features)
    assert motion is not None
    return motion_summary(motion)


@dataclass(frozen=True, eq=False)
class Probe:
    """Adds evidence to each snippet: that of its most suspect crop. On average it adds none."""

    kind: str
    weights: np.ndarray  # (dim,)
    bias: float

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Map (snippets, crops, dim) to (snippets,)."""
        return (inputs @ self.weights).max(axis=1) + self.bias


class Instances(NamedTuple):
    """Some snippets of one video or stretch."""

    inputs: np.ndarray  # (snippets, crops, dim)
    evidence: np.ndarray
    """(snippets,): what they have before the probe."""
    is_anomalous: bool
    """Whether an incident is among them."""


def top_rows(evidence: np.ndarray, fraction: int = _TOP_FRACTION) -> np.ndarray:
    """Find the snippets that most likely show a video's incident: one in `fraction`, and at least a few."""
    return np.argsort(-evidence, kind="stable")[: max(len(evidence) // fraction, _LEAST_POSITIVES)]


def fit_probe(kind: str, bags: Sequence[Instances], penalty: float) -> Probe:
    """Learn what the evidence so far gets wrong, by multiple-instance logistic regression.

    Every snippet of a normal video is ordinary. Of an anomalous one, those with the most evidence stand for
    the incident, and they are chosen again as the probe improves.
    """
    normal = [bag for bag in bags if not bag.is_anomalous]
    anomalous = [bag for bag in bags if bag.is_anomalous]
    negatives = np.concatenate([_crops_in_turn(bag.inputs) for bag in normal], dtype=np.float32)
    negative_weights = _equal_shares([len(bag.inputs) for bag in normal], len(bags))
    negative_offsets = np.concatenate([bag.evidence for bag in normal])
    centre = np.average(negatives, axis=0, weights=negative_weights).astype(np.float32)
    scale = _spread(bags, centre)
    negatives = (negatives - centre) / scale

    # Without any evidence to go by, an incident is first taken to fill its video.
    is_blind = not any(np.ptp(bag.evidence) for bag in anomalous)
    fractions = [1, 2, 4] if is_blind else [_TOP_FRACTION] * _ROUNDS
    probe = Probe(kind, np.zeros(len(centre), np.float32), 0)
    for fraction in fractions:
        positives, offsets = zip(*(_suspects(bag, probe, fraction) for bag in anomalous), strict=True)
        inputs = np.concatenate([negatives, (np.concatenate(positives) - centre) / scale])
        weights, _ = fit_logistic(
            inputs,
            np.concatenate([negative_offsets, *offsets]),
            np.arange(len(inputs)) >= len(negatives),
            np.concatenate([negative_weights, _equal_shares(list(map(len, positives)), len(bags))]),
            penalty,
        )
        probe = Probe(kind, (weights / scale).astype(np.float32), 0)
    means = [np.mean([probe(bag.inputs).mean() for bag in own]) for own in (normal, anomalous)]
    return Probe(kind, probe.weights, -float(np.mean(means)))


def _crops_in_turn(inputs: np.ndarray) -> np.ndarray:
    """Take one crop of each snippet, which costs a fraction and loses little, as neighbours are alike."""
    numbers = np.arange(len(inputs))
    return inputs[numbers, numbers % inputs.shape[1]]


def _equal_shares(row_counts: list[int], bag_count: int) -> np.ndarray:
    """Weigh one kind's rows so that its bags count alike, and together as half of all the bags."""
    return np.repeat(bag_count / 2 / len(row_counts) / np.array(row_counts), row_counts)


def _spread(bags: Sequence[Instances], centre: np.ndarray) -> np.float32:
    """Measure the usual distance from `centre`, so that one penalty suits every encoder."""
    squares = [np.mean(np.sum((_crops_in_turn(bag.inputs) - centre) ** 2, axis=1)) for bag in bags]
    return np.float32(max(np.sqrt(np.mean(squares)), 1e-6))


def _suspects(bag: Instances, probe: Probe, fraction: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs, (rows, dim), and the evidence, (rows,), of a bag's likeliest snippets."""
    by_crop = bag.inputs @ probe.weights
    rows = top_rows(bag.evidence + by_crop.max(axis=1), fraction)
    inputs = bag.inputs[rows].astype(np.float32)
    if not probe.weights.any():
        return inputs.mean(axis=1), bag.evidence[rows]
    return inputs[np.arange(len(rows)), by_crop[rows].argmax(axis=1)], bag.evidence[rows]
