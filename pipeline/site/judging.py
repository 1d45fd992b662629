"""Measuring a candidate site model on held-out footage, and telling a gain from luck."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..detection.events import top_mean
from ..detection.video_scores import VideoScores
from ..evaluation.bootstrap import resample
from ..evaluation.cases import Case, join
from ..evaluation.metrics import Draws, figure, score_figures
from ..evaluation.protocols import PROTOCOLS
from ..evaluation.wording import FEW_VIDEOS
from .bags import Bag
from .model import Formula, Signals
from .probes import Probe

_AUCS = ("auc", "within_video_auc", "video_auc")
_RESAMPLES = 400


@dataclass(frozen=True, eq=False)
class Candidate:
    """A site model that is being considered, with what it says of each bag when that is held out."""

    formula: Formula
    probes: tuple[Probe, ...]
    signals: Mapping[Bag, Signals]

    @cached_property
    def evidence(self) -> dict[Bag, np.ndarray]:
        return {bag: self.formula.evidence(own) for bag, own in self.signals.items()}

    def scores(self, bag: Bag) -> VideoScores:
        """Return a bag's held-out scores."""
        scores = special.expit(self.formula.logits(self.evidence[bag])).astype(np.float32)
        return VideoScores(bag.video.id, bag.timeline, scores, None)

    def cases(self, bags: Sequence[Bag]) -> list[Case]:
        """Join the held-out scores of some bags to their labels."""
        return [join(bag.video, self.scores(bag), PROTOCOLS["lasvad"]) for bag in bags]


@dataclass(frozen=True, eq=False)
class Measure:
    """How well a candidate tells incidents from ordinary footage."""

    draws: Draws
    loss: float
    """The logistic loss of ranking each anomalous video above each normal one. It decides where AUCs tie."""

    @property
    def figures(self) -> dict[str, float | None]:
        return {name: figure(draws) for name, draws in self.draws.items()}

    @cached_property
    def mean_auc(self) -> np.ndarray:
        """The mean of the AUCs that the labels allow, (draws,): first the true one, then its resamples."""
        return np.mean([self.draws[name] for name in _AUCS if np.isfinite(self.draws[name][0])], axis=0)


class Judge:
    """Measures candidates on the same resamples of `bags`, which must be of both kinds."""

    def __init__(self, bags: Sequence[Bag]) -> None:
        self.bags = bags
        self._bootstrap = resample([bag.is_anomalous for bag in bags], _RESAMPLES)

    def measure(self, candidate: Candidate) -> Measure:
        draws = score_figures(candidate.cases(self.bags), PROTOCOLS["lasvad"], self._bootstrap.weights)
        tops = np.array([top_mean(candidate.evidence[bag]) for bag in self.bags])
        is_anomalous = np.array([bag.is_anomalous for bag in self.bags])
        return Measure(draws, float(np.logaddexp(0, tops[~is_anomalous] - tops[is_anomalous, None]).mean()))

    def gain(self, after: Measure, before: Measure) -> tuple[float, np.ndarray]:
        """Return the rise in mean AUC, and that in each resample in which it is defined."""
        gains = after.mean_auc - before.mean_auc
        resampled = gains[self._bootstrap.columns]
        return float(gains[0]), resampled[np.isfinite(resampled)]

    def gain_interval(self, after: Measure, before: Measure) -> list[float]:
        """Bound the gain at 95%. Resamples of a few videos may all agree, so one more is allowed for."""
        gain, resampled = self.gain(after, before)
        low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
        rarer_count = min(sum(bag.is_anomalous == kind for bag in self.bags) for kind in (False, True))
        reach = 1 / (rarer_count + 1) if rarer_count < FEW_VIDEOS else 0
        return [min(low, gain - reach), max(high, gain + reach)]


def has_both_kinds(bags: Sequence[Bag]) -> bool:
    """Say whether some bags are anomalous and some normal."""
    return len({bag.is_anomalous for bag in bags}) == 2
