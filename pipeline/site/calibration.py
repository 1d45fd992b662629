"""Turning held-out evidence into probabilities, and setting the threshold that keeps the promised rate."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from ...data.timeline import Timeline
from ..detection.events import EventConfig
from ..detection.video_scores import VideoScores
from ..evaluation.cases import Case
from ..evaluation.false_alarms import NormalFootage
from .probes import top_rows
from .regression import fit_logistic

_PENALTY = 1.0  # in videos; it keeps the slope near 1 where a few videos are told apart perfectly
_GROUPS_TO_RESCALE = 100
_MOST_ORDINARY_LOGIT, _LEAST_PEAK_LOGIT = -1.0, -1.5
_LEAST_SLOPE = 0.1
_MOST_ROWS_OF_A_VIDEO = 256
_ORDINARY_QUANTILE = 0.95
_MOST_SNIPPET_SECONDS = 5.0
_MOST_EXCESS = 2.0
_CONFIDENCE = 0.95


def fit_calibration(
    cases: Sequence[Case], evidence: Sequence[np.ndarray], *, has_known_scale: bool
) -> tuple[float, float]:
    """Fit the slope and the offset that turn each case's evidence into a frame's log odds (Platt scaling).

    Videos count alike. Annotated anomalous videos stand for all the anomalous ones. If there are none, an
    incident is taken to be where the evidence is highest, and what stands out besides is left out.
    Evidence that `has_known_scale` is nearly log odds already, and a fit to few videos would only add noise.
    It is left as it is, unless most normal footage scores high or most incidents score low.
    """
    pairs = list(zip(cases, evidence, strict=True))
    normal = [own for case, own in pairs if not case.anomalous]
    anomalous = [(case, own) for case, own in pairs if case.anomalous]
    if has_known_scale and len({case.video.group or case.video.id for case in cases}) < _GROUPS_TO_RESCALE:
        typical_normal = np.median([np.median(own) for own in normal])
        typical_peak = np.median([own.max() for _, own in anomalous])
        if typical_normal < _MOST_ORDINARY_LOGIT and typical_peak > _LEAST_PEAK_LOGIT:
            return 1.0, 0.0

    labelled = [(own, _annotated_shares(case)) for case, own in anomalous if case.counts]
    if not labelled:
        ordinary = np.quantile(np.concatenate([own[_some_rows(own)] for own in normal]), _ORDINARY_QUANTILE)
        labelled = [(own, _guessed_shares(own, ordinary)) for _, own in anomalous]

    videos = [(own, shares, len(anomalous) / len(labelled)) for own, shares in labelled]
    videos += [(own, np.zeros(len(own)), 1.0) for own in normal]
    parts = []
    for own, shares, weight in videos:
        rows = np.arange(len(own)) if shares.any() else _some_rows(own)
        rows = rows[np.isfinite(shares[rows])]
        parts.append([own[rows], shares[rows], np.full(len(rows), weight / len(rows))])
    values, shares, weights = np.hstack(parts)
    # A snippet that an incident partly covers counts once as each kind.
    values, weights = np.tile(values, 2), np.concatenate([weights * (1 - shares), weights * shares])
    is_positive = np.arange(len(values)) >= len(shares)
    centre = float(np.average(values, weights=weights))
    (extra,), offset = fit_logistic(
        (values - centre)[:, None], values - centre, is_positive, weights, _PENALTY
    )
    slope = max(1 + float(extra), _LEAST_SLOPE)  # evidence that misleads is still not turned upside down
    return slope, offset - slope * centre


def _some_rows(values: np.ndarray) -> np.ndarray:
    return np.arange(0, len(values), math.ceil(len(values) / _MOST_ROWS_OF_A_VIDEO))


def _annotated_shares(case: Case) -> np.ndarray:
    """Return the share of each snippet's frames that is anomalous; NaN for one that has no frames."""
    assert case.counts
    positives = case.counts.positives.astype(float)
    with np.errstate(invalid="ignore"):
        return positives / (positives + case.counts.negatives)


def _guessed_shares(evidence: np.ndarray, ordinary: float) -> np.ndarray:
    shares = np.where(evidence > ordinary, np.nan, 0)
    shares[top_rows(evidence)] = 1
    return shares


def telling_hours(timelines: Iterable[Timeline]) -> float:
    """Add up the footage that can vouch for a rate. A long segment averages away what would alarm."""
    seconds = (np.diff(timeline.seconds, axis=1).clip(max=_MOST_SNIPPET_SECONDS) for timeline in timelines)
    return sum(float(own.sum()) for own in seconds) / 3600


def needed_hours(per_hour: float) -> float:
    """Return the least normal footage that can vouch for a rate, and infinity for a rate of 0.

    New footage passes the highest score of so many hours at under twice that rate, 19 times in 20.
    """
    return special.gammaincinv(1, _CONFIDENCE) / (_MOST_EXCESS * per_hour) if per_hour else math.inf


def allowed_alarms(per_hour: float, hours: float) -> int:
    """Count the alarms that this much footage may have, if new footage is to keep to the rate.

    With the threshold at the next highest peak, the true number in as many hours has a gamma distribution
    whose shape is one more. Its mean must be within the rate, and it must rarely be twice that.
    """
    expected = per_hour * hours
    count = max(int(expected) - 1, 0)
    while count and special.gammaincinv(count + 1, _CONFIDENCE) > _MOST_EXCESS * expected:
        count -= 1
    return count


def promised_threshold(normal: Sequence[VideoScores], config: EventConfig, per_hour: float) -> float:
    """Find the lowest threshold at which held-out normal footage has no more than its `allowed_alarms`."""
    footage = NormalFootage(normal, config)
    if not footage.hours:
        return max(float(video.scores.max()) for video in normal)
    allowed = allowed_alarms(per_hour, telling_hours(video.timeline for video in normal))
    _, (alarms,) = footage.sweep([(allowed + 0.5) / footage.hours])
    return alarms.threshold
