"""Giving a candidate its scale and its alarm threshold, from its held-out scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ...data.errors import InputError
from ..evaluation import wording
from ..evaluation.false_alarms import NormalFootage
from ..run.config import TrainConfig
from .bags import Bag
from .calibration import fit_calibration, needed_hours, promised_threshold, telling_hours
from .judging import Candidate, has_both_kinds
from .model import DESCRIPTIONS, FLAG_SHARPNESS, HEAD

_LEAST_SCORE = 1e-6
_ROUNDING_LOGITS = 1e-4


@dataclass(frozen=True)
class Baseline:
    """What is known of a model that has a threshold already, and that is being added to."""

    threshold: float
    promised_per_hour: float
    normal_hours: float = 0
    false_alarms: float = 0
    """In those hours, at that threshold."""
    seen: Collection[str] = ()
    """The ids of the present videos that it has learnt from."""
    probe_count: int = 0
    has_new_classes: bool = False


@dataclass(frozen=True)
class Scaled:
    """A candidate whose formula has its slope and offset, with its threshold and what that rests on."""

    candidate: Candidate
    threshold: float
    normal_hours: float
    false_alarms: float
    telling_hours: float
    """The part of `normal_hours` that can vouch for a rate."""


def scaled_afresh(
    candidate: Candidate, bags: Sequence[Bag], config: TrainConfig, *, can_calibrate: bool
) -> Scaled:
    """Calibrate on the labelled `bags`, and set the threshold on all the normal ones."""
    candidate = _calibrated(candidate, bags) if can_calibrate else _with_scale(candidate, FLAG_SHARPNESS, 0)
    threshold = _promised(candidate, bags, config)
    if _hours(bags) < needed_hours(config.false_alarms_per_hour):
        # Too little footage has not shown its worst, so the threshold leaves what room the incidents allow.
        peaks = [candidate.scores(bag).scores.max() for bag in bags if bag.is_anomalous]
        halfway = (threshold + float(np.median(peaks))) / 2 if can_calibrate else 1.0
        threshold = max(threshold, min(config.threshold.preferred, halfway))
    if not can_calibrate:  # no score is then a probability, so the scale is simply centred on the threshold
        offset = -_logit(threshold) - _ROUNDING_LOGITS
        candidate, threshold = _with_scale(candidate, FLAG_SHARPNESS, offset), 0.5
    return _counted(candidate, threshold, bags, config)


def scaled_further(
    candidate: Candidate, bags: Sequence[Bag], config: TrainConfig, baseline: Baseline
) -> Scaled:
    """Keep a baseline's scale unless the new footage outweighs its own, and never lower its threshold."""
    new = [bag for bag in bags if bag.video.id not in baseline.seen]
    formula, per_hour = candidate.formula, config.false_alarms_per_hour
    if has_both_kinds(new) and _hours(new) >= baseline.normal_hours:
        candidate = _calibrated(candidate, new)
    if per_hour != baseline.promised_per_hour:
        if _hours(new) < min(needed_hours(per_hour), baseline.normal_hours) or not _hours(new):
            raise InputError(
                f"false_alarms_per_hour is {per_hour:g}, not {baseline.promised_per_hour:g}, but there "
                f"are only {wording.duration(_hours(new))} of new normal video to set a threshold on; "
                "leave the setting out, or train on all the footage without --init"
            )
        return _counted(candidate, _promised(candidate, new, config), new, config)

    # The earlier footage may not be here to score again, so the evidence that it called for stays the least.
    least_evidence = np.array((_logit(baseline.threshold) - formula.offset) / formula.slope)
    threshold = float(special.expit(candidate.formula.logits(least_evidence)))
    has_changed = baseline.has_new_classes or len(candidate.probes) > baseline.probe_count
    if _hours(scored := bags if has_changed else new):
        threshold = max(threshold, _promised(candidate, scored, config))
    own = _counted(candidate, threshold, new, config)
    return replace(
        own,
        normal_hours=own.normal_hours + baseline.normal_hours,
        false_alarms=own.false_alarms + baseline.false_alarms,
        telling_hours=own.telling_hours + baseline.normal_hours,
    )


def _calibrated(candidate: Candidate, bags: Sequence[Bag]) -> Candidate:
    weights = candidate.formula.weights
    is_known = DESCRIPTIONS in weights and HEAD not in weights
    evidence = [candidate.evidence[bag] for bag in bags]
    return _with_scale(candidate, *fit_calibration(candidate.cases(bags), evidence, has_known_scale=is_known))


def _with_scale(candidate: Candidate, slope: float, offset: float) -> Candidate:
    return replace(candidate, formula=candidate.formula.model_copy(update={"slope": slope, "offset": offset}))


def _promised(candidate: Candidate, bags: Sequence[Bag], config: TrainConfig) -> float:
    normal = [candidate.scores(bag) for bag in bags if not bag.is_anomalous]
    return promised_threshold(normal, config.events, config.false_alarms_per_hour)


def _counted(candidate: Candidate, threshold: float, bags: Sequence[Bag], config: TrainConfig) -> Scaled:
    threshold = float(np.clip(threshold, _LEAST_SCORE, 1 - _LEAST_SCORE))
    normal = NormalFootage([candidate.scores(bag) for bag in bags if not bag.is_anomalous], config.events)
    return Scaled(candidate, threshold, normal.hours, len(normal.false_alarms(threshold)), _hours(bags))


def _hours(bags: Sequence[Bag]) -> float:
    return telling_hours(bag.timeline for bag in bags if not bag.is_anomalous)


def _logit(score: float) -> float:
    return float(special.logit(np.clip(score, _LEAST_SCORE, 1 - _LEAST_SCORE)))
