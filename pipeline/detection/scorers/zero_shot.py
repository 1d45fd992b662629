"""Scoring without a model: how much better an anomaly's sentences fit than ordinary ones, and commotion.

docs/method.md gives the formula, and docs/results.md the footage that its numbers were chosen on.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import special

from ....data.datasets.classes import is_plain
from ....data.timeline import Timeline
from ..context import rolling_median, smoothed
from ..events import EventConfig
from ..video_scores import VideoScores, named_scores
from .base import Cues, Scorer

TextBank = Sequence[np.ndarray]
"""For each class, `normal` first, the unit features of its sentences, (sentences, dim)."""

THRESHOLD = 0.5
_SNIPPETS_AT_ONCE = 1024
_LEAST_LENGTH = 1e-12
_REPEAT_DISTANCE = 0.002  # what rounding leaves between equal features


@dataclass(frozen=True)
class ZeroShotConfig:
    """The numbers of the formula. Evidence is in log odds."""

    choice_weight: float = 0.5
    """Times the log of classes times views is taken off: the more there are, the likelier that one fits."""
    plain_choice_weight: float = 0.25
    """The same for a fall or a fire, which may last without any commotion to add to its evidence."""
    smoothing_seconds: float = 1.0
    smooth_odds: bool = True
    """Whether odds are averaged over time instead of their logs, so that one clear moment counts."""
    change_seconds: float = 0.4
    """Change is measured to the nearest snippets that are at least this far away."""
    change_weight: float = 2.0
    noise_change: float = 0.1
    """About the distance that compression alone puts between unit features, so less says little."""
    usual_seconds: float = 300.0
    unknown_change: float = 0.5
    """The change that an action must show where nothing is known of the camera: that of a very busy scene."""
    learning_seconds: float = 4.0
    """With this much footage, the camera's own usual change counts as much as that."""
    alarm_evidence: float = 2.7
    """The evidence that scores 0.5."""
    evidence_per_logit: float = 0.5


class ZeroShotScorer(Scorer):
    """Scores features that share a space with the texts in `banks`, whose cosines have this `temperature`."""

    def __init__(
        self,
        classes: list[str],
        banks: Sequence[TextBank],
        temperature: float,
        config: ZeroShotConfig | None = None,
    ) -> None:
        super().__init__(classes, banks[0][0].shape[1], THRESHOLD, EventConfig())
        self.config, self._temperature = config or ZeroShotConfig(), temperature
        groups = [texts for bank in banks for texts in bank]
        self._texts = np.concatenate(groups, dtype=np.float32)
        self._group_sizes = np.array([len(texts) for texts in groups])
        self._is_plain = np.array([is_plain(name) for name in classes[1:]])
        self._choice_weights = np.where(
            self._is_plain, self.config.plain_choice_weight, self.config.choice_weight
        )

    def cues(self, features: np.ndarray, motion: np.ndarray | None = None) -> Cues:
        starts = range(0, len(features), _SNIPPETS_AT_ONCE)
        parts = [self._describe(features[start : start + _SNIPPETS_AT_ONCE]) for start in starts]
        log_odds, shares = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return {"features": features, "log_odds": log_odds, "shares": shares}

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        return named_scores(special.expit(self.logits(cues, timeline)), self.shares(cues, timeline), timeline)

    def shares(self, cues: Cues, timeline: Timeline) -> np.ndarray:
        """Share each snippet among the anomalies, (snippets, anomalies), as its suspect neighbours are.

        Smoothing lends a clear moment's score to the ordinary ones beside it, so it must lend its name too.
        """
        odds = np.exp(cues["log_odds"].astype(float))[:, None] * cues["shares"]
        odds = smoothed(odds, timeline.seconds[:, 0], self.config.smoothing_seconds)
        return odds / odds.sum(axis=1, keepdims=True)

    def logits(self, cues: Cues, timeline: Timeline) -> np.ndarray:
        """Compute the log odds of each snippet's score, (snippets,)."""
        config, seconds = self.config, timeline.seconds[:, 0]

        def smooth(values: np.ndarray) -> np.ndarray:
            return smoothed(values, seconds, config.smoothing_seconds)

        log_odds = cues["log_odds"]
        log_odds = np.log(smooth(np.exp(log_odds))) if config.smooth_odds else smooth(log_odds)

        # Only change is taken relative to the camera's own, so an event may fill its video.
        change = smooth(self._log_change(cues["features"], seconds))
        usual = rolling_median(change, seconds, config.usual_seconds)
        # In a short clip, people who stand close together would otherwise pass for a fight.
        known_seconds = min(np.ptp(timeline.seconds), config.usual_seconds)
        unknown_share = config.learning_seconds / (config.learning_seconds + known_seconds)
        is_action = smooth(1.0 - self._is_plain[cues["shares"].argmax(axis=1)])
        usual += is_action * unknown_share * (np.log(config.unknown_change + config.noise_change) - usual)

        evidence = log_odds + config.change_weight * (change - usual)
        return (evidence - config.alarm_evidence) / config.evidence_per_logit

    def _describe(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Judge each snippet of (snippets, crops, dim) by its most suspect crop.

        Returns the likeliest anomaly's log odds, (snippets,), and the anomalies' shares, (snippets, classes).
        """
        logits = self._class_logits(features)
        choices = len(self._choice_weights) * _view_counts(features)
        handicaps = np.log(choices)[:, None, None, None] * self._choice_weights
        by_class = logits[..., 1:] - logits[..., :1] - handicaps  # (snippets, crops, banks, anomalies)
        by_crop = by_class.max(axis=3).mean(axis=2)
        suspect = by_class[np.arange(len(by_crop)), by_crop.argmax(axis=1)]
        return by_crop.max(axis=1), special.softmax(suspect.mean(axis=1), axis=1)

    def _class_logits(self, features: np.ndarray) -> np.ndarray:
        """Match (snippets, crops, dim) to each class's sentences, giving (snippets, crops, banks, classes).

        A log-mean-exp lets one sentence that fits count, where the mean of many scenes resembles none.
        """
        directions = (features / _lengths(features)[..., None]).reshape(-1, self.dim)
        logits = directions @ self._texts.T / np.float32(self._temperature)
        likelihoods = np.exp(logits - logits.max(axis=1, keepdims=True))
        group_starts = self._group_sizes.cumsum() - self._group_sizes
        means = np.add.reduceat(likelihoods, group_starts, axis=1) / self._group_sizes
        log_means = np.log(means.clip(np.finfo(np.float32).tiny))
        return log_means.reshape(*features.shape[:2], -1, len(self.classes))

    def _log_change(self, features: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """Measure how fast the picture changes at each snippet, in its busiest crop, (snippets,)."""
        numbers, last = np.arange(len(seconds)), len(seconds) - 1
        earlier = (np.searchsorted(seconds, seconds - self.config.change_seconds, side="right") - 1).clip(0)
        later = np.searchsorted(seconds, seconds + self.config.change_seconds).clip(max=last)
        # The video's ends have a neighbour on one side only.
        earlier, later = (
            np.where(earlier == numbers, later, earlier),
            np.where(later == numbers, earlier, later),
        )
        both_ways = np.stack([_distances(features, earlier), _distances(features, later)])
        # The gate's repeats stand for noise. Taken as no change, they would make every passer-by a commotion.
        both_ways[both_ways < _REPEAT_DISTANCE] = self.config.noise_change
        # A cut makes only one of the two steps large, so the lesser counts.
        steps = both_ways.min(axis=0)
        if len(steps) > 2:  # an end has only one step, so a black frame there would count as change
            steps[[0, -1]] = steps[[1, -2]]
        return np.log(steps.max(axis=1) + self.config.noise_change)

    def settings(self) -> dict[str, Any]:
        return {
            "kind": "zero-shot",
            "temperature": self._temperature,
            **asdict(self.config),
            **super().settings(),
        }


def _view_counts(features: np.ndarray) -> np.ndarray:
    """Count each snippet's views, (snippets,). The crops of a square frame are all one view."""
    return 1 + (features[:, 1:] != features[:, :1]).any(axis=2).sum(axis=1)


def _lengths(features: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(features, features)).clip(_LEAST_LENGTH)


def _distances(features: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance from each unit feature to that of the snippet `others` names, (snippets, crops)."""
    lengths = _lengths(features)
    products = np.empty_like(lengths)
    for start in range(0, len(features), _SNIPPETS_AT_ONCE):
        part = slice(start, start + _SNIPPETS_AT_ONCE)
        products[part] = np.vecdot(features[part], features[others[part]])
    cosines = products / (lengths * lengths[others])
    return np.sqrt((2 - 2 * cosines).clip(0))
