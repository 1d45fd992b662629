"""Fitting a site model: choose what to add, calibrate, set the threshold, and honour the reviews."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ..detection.scorers.site import SiteScorer
from ..detection.video_scores import VideoScores
from ..evaluation.false_alarms import NormalFootage
from ..evaluation.incidents import annotated_incidents, match_incidents, whole_video_incident
from ..run.config import TrainConfig
from ..run.record import Outcome, SiteOutcome
from .bags import Bag, BagFeatures, LabelledFootage, read_bags, with_features
from .calibration import fit_calibration, needed_hours, promised_threshold
from .folds import deal
from .judging import Candidate, Judge, Measure, has_both_kinds
from .model import (
    DEPARTURES,
    DESCRIPTIONS,
    FLAG_SHARPNESS,
    UNUSUAL_MOTION,
    Formula,
    SiteModel,
    departure,
)
from .naming import Incident, Namer, fit_namer, whole_pictures
from .probes import FEATURE_PROBE, MOTION_PROBE, top_rows
from .remembering import corrections_for, count_honoured
from .selection import DESCRIPTIONS_WEIGHT, OnTrial, Selector
from .signals import class_shares, departure_cues, smoothed_signals
from .usual import Usual

_LEVEL_QUANTILE = 0.998
_LEAST_ALARM_DEVIATIONS = 3.0
_DESCRIBED_ALARM_LEVEL = 0.0  # where the scorer without a model raises its alarm
_LEAST_SCORE = 1e-6


@dataclass(frozen=True)
class SiteFit:
    """A finished site model, and how it did on held-out footage. The outcome's epoch is left at 0."""

    model: SiteModel
    outcome: Outcome


@dataclass(frozen=True)
class Earlier:
    """The finished run that `start` is the model of."""

    outcome: Outcome
    false_alarms_per_hour: float
    """The rate that it promised."""
    seen: Collection[str]
    """The ids of the present videos that it has learnt from."""


class SiteFitting:
    """Fits a site model from `start`, with those of the `allowed` signals that help."""

    def __init__(
        self,
        footage: LabelledFootage,
        start: SiteModel,
        allowed: Collection[str],
        config: TrainConfig,
        earlier: Earlier | None,
        progress: bool,
    ) -> None:
        self._footage, self._start, self._config, self._earlier = footage, start, config, earlier
        self._folds = deal(footage.train, config.site.folds, config.seed)
        self._bags = read_bags(footage, start, self._folds, progress)
        self._labelled = [bag for bag in self._bags if not bag.review]
        self._new = [bag for bag in self._labelled if not earlier or bag.video.id not in earlier.seen]
        self._new_normal = [bag for bag in self._new if not bag.is_anomalous]
        self._allowed = set(allowed)
        if self._bags[0].motion is None:
            self._allowed -= {MOTION_PROBE, UNUSUAL_MOTION}
        val = [bag for bag in self._labelled if bag.fold is None]
        self._judged = val if len(val) >= config.selection.enough_videos else self._labelled

    def fit(self, on_trial: OnTrial) -> SiteFit:
        """Do every step. `on_trial` hears of the start, and then of each thing that is tried."""
        first = self._first_candidate()
        chosen = first
        judge = Judge(self._judged) if has_both_kinds(self._judged) else None
        on_trial("start", judge.measure(first) if judge else None, True)
        if judge and self._new:
            may_reweigh = not self._earlier and first.formula.alarm_levels is None
            selector = self._selector(self._labelled, judge, on_trial)
            chosen = selector.choose(first, self._allowed, may_reweigh=may_reweigh)
        if self._footage.reviews:
            chosen = self._taught_by_reviews(chosen, on_trial)
        chosen, threshold = self._calibrated(chosen)

        model = replace(self._start, formula=chosen.formula, probes=chosen.probes, corrections=None)
        model = replace(model, usual=self._final_usual() if chosen.formula.uses_departures else None)
        model = replace(model, namer=self._namer(model, chosen))
        if DESCRIPTIONS not in chosen.formula.weights and self._footage.head:
            model = replace(model, described=None)  # the head names the classes, so they would only cost time
        remembered = corrections_for(
            self._scorer(model, threshold), self._footage, chosen, self._start.corrections
        )
        model = replace(model, corrections=remembered)
        return SiteFit(model, self._outcome(self._scorer(model, threshold), first, chosen))

    def _first_candidate(self) -> Candidate:
        formula = self._start.formula
        departures = self._allowed & set(DEPARTURES)
        if formula.uses_departures or (departures and not self._earlier):
            self._add_departures(formula.uses_departures)
        is_unchecked = not (self._earlier or self._footage.head or self._folds.holds_out_incidents)
        if is_unchecked and departures:
            formula = formula.model_copy(update={"alarm_levels": self._alarm_levels(formula)})
        return Candidate(formula, self._start.probes, {bag: bag.signals for bag in self._bags})

    def _add_departures(self, are_needed: bool) -> None:
        """Give each bag its departures from what is usual in the other folds."""
        usuals = {fold: self._usual_without(fold) for fold in {bag.fold for bag in self._bags} - {None}}
        for bag, stored in zip(self._bags, with_features(self._bags, self._footage.features), strict=True):
            usual = self._usual if bag.fold is None else usuals[bag.fold]
            found = smoothed_signals(departure_cues(usual, stored.features, stored.motion), bag.timeline)
            names = DEPARTURES if are_needed else self._allowed & set(DEPARTURES)
            bag.signals |= {name: found.get(name, np.zeros(len(bag.timeline))) for name in names}

    def _usual_without(self, fold: int | None) -> Usual:
        bags = [bag for bag in self._new_normal if bag.fold not in (None, fold)]
        return (self._start.usual or Usual.fit([])).extended(BagFeatures(bags, self._footage.features))

    @cached_property
    def _usual(self) -> Usual:
        return self._usual_without(None)

    def _final_usual(self) -> Usual:
        """Add the false alarms of known cameras. Of another, they would be all that was usual."""
        marked = [bag for bag in self._bags if bag.review and not bag.is_anomalous]
        stretches = with_features(marked, self._footage.features)
        known = [
            each for each in stretches if self._usual.departures(each.features, each.motion)["known"].all()
        ]
        return self._usual.extended(known) if known else self._usual

    def _alarm_levels(self, formula: Formula) -> tuple[float, float]:
        """Raise each level as far as the normal footage needs, so that neither drowns the other."""
        described = np.concatenate([formula.weighted_sum(bag.signals) for bag in self._new_normal])
        departed = np.concatenate([departure(bag.signals) for bag in self._new_normal])
        return (
            max(float(np.quantile(described, _LEVEL_QUANTILE)), _DESCRIBED_ALARM_LEVEL),
            max(float(np.quantile(departed, _LEVEL_QUANTILE)), _LEAST_ALARM_DEVIATIONS),
        )

    def _selector(self, bags: Sequence[Bag], judge: Judge, on_trial: OnTrial) -> Selector:
        train = [bag for bag in bags if bag.fold is not None]
        return Selector(train, judge, self._footage.features, self._config, on_trial)

    def _taught_by_reviews(self, current: Candidate, on_trial: OnTrial) -> Candidate:
        """Add probes that learn from the marks too, unless the videos that were not reviewed lose by it."""
        judged = [*self._judged, *(bag for bag in self._bags if bag.review)]
        if not has_both_kinds(judged):
            return current
        trials: list[tuple[str, Measure | None, bool]] = []
        selector = self._selector(self._bags, Judge(judged), lambda *trial: trials.append(trial))
        kinds = {FEATURE_PROBE, MOTION_PROBE} if self._bags[0].motion is not None else {FEATURE_PROBE}
        taught = selector.choose(current, kinds & set(self._config.site.signals), may_reweigh=False)
        # Marks are where the model was wrong, so almost any change does better on them.
        if has_both_kinds(self._judged):
            is_harmless = self._found(taught, self._judged) >= self._found(current, self._judged)
        else:
            is_harmless = self._found(taught, judged) > self._found(current, judged)
        for name, measure, is_kept in trials:
            on_trial(f"{name}, with reviews", measure, is_kept and is_harmless)
        return taught if is_harmless else current

    def _found(self, candidate: Candidate, bags: Sequence[Bag]) -> int:
        return self._count_incidents(*self._calibrated(candidate), bags)[1]

    def _calibrated(self, candidate: Candidate) -> tuple[Candidate, float]:
        """Return the candidate with its slope and offset, and its threshold."""
        earlier, formula = self._earlier, candidate.formula
        if formula.alarm_levels is not None and not earlier:
            candidate = _scaled(candidate, FLAG_SHARPNESS, 0)
        elif has_both_kinds(self._new) and (not earlier or self._new_hours >= earlier.outcome.normal_hours):
            evidence = [candidate.evidence[bag] for bag in self._new]
            is_known = DESCRIPTIONS in formula.weights and not self._footage.head
            scale = fit_calibration(candidate.cases(self._new), evidence, has_known_scale=is_known)
            candidate = _scaled(candidate, *scale)

        # Footage that the earlier run has seen says nothing new, unless a probe has been added.
        bags = self._labelled if len(candidate.probes) > len(self._start.probes) else self._new
        normal = [candidate.scores(bag) for bag in bags if not bag.is_anomalous]
        thresholds = [self._promised_threshold(candidate, normal)] if normal else []
        if earlier and (
            not thresholds or earlier.false_alarms_per_hour == self._config.false_alarms_per_hour
        ):
            # The earlier footage is not here to be scored again, so its threshold stays the least.
            evidence_needed = (_logit(earlier.outcome.threshold) - formula.offset) / formula.slope
            thresholds.append(float(special.expit(candidate.formula.logits(np.array(evidence_needed)))))
        threshold = float(np.clip(max(thresholds), _LEAST_SCORE, 1 - _LEAST_SCORE))
        if formula.alarm_levels is not None and not earlier:
            # Without incidents no score is a probability, so the scale is simply centred on the threshold.
            return _scaled(candidate, FLAG_SHARPNESS, -_logit(threshold) - 1e-4), 0.5
        return candidate, threshold

    def _promised_threshold(self, candidate: Candidate, normal: Sequence[VideoScores]) -> float:
        config = self._config
        threshold = promised_threshold(normal, config.events, config.false_alarms_per_hour)
        if self._earlier or self._new_hours >= needed_hours(config.false_alarms_per_hour):
            return threshold
        # Too little footage has not shown its worst, so the threshold leaves what room the incidents allow.
        peaks = [candidate.scores(bag).scores.max() for bag in self._new if bag.is_anomalous]
        is_measured = peaks and candidate.formula.alarm_levels is None
        halfway = (threshold + float(np.median(peaks))) / 2 if is_measured else 1.0
        return max(threshold, min(config.threshold.preferred, halfway))

    @cached_property
    def _new_hours(self) -> float:
        return sum(float(np.ptp(bag.timeline.seconds)) for bag in self._new_normal) / 3600

    def _count_incidents(
        self, candidate: Candidate, threshold: float, bags: Sequence[Bag]
    ) -> tuple[int, int]:
        """Count the held-out incidents, and those that are found. An unannotated video counts as one."""
        cases = candidate.cases([bag for bag in bags if bag.is_anomalous])
        total = found = 0
        for case in cases:
            incidents = annotated_incidents(case) if case.events else whole_video_incident(case)
            (matched,) = match_incidents(case, incidents, self._config.events, [threshold], None, ())
            total, found = total + matched.incidents, found + matched.found
        return total, found

    def _namer(self, model: SiteModel, chosen: Candidate) -> Namer | None:
        earlier = self._start.namer and self._start.namer.widened(len(model.classes) - 1)
        if FEATURE_PROBE not in self._allowed:
            return earlier
        incidents = []
        for bag in self._bags:
            labels = bag.video.labels or ()
            is_named = len(labels) == 1 and not (bag.review and bag.review.label is None)
            if not is_named or bag.fold is None or bag.shares is None:
                continue
            rows = top_rows(chosen.evidence[bag][bag.kept])
            appearance = whole_pictures(bag.features[rows].astype(np.float32))
            signals = {name: values[bag.kept[rows]] for name, values in chosen.signals[bag].items()}
            naming = earlier.logits(appearance) if earlier else None
            shares = class_shares(model, bag.shares[rows], signals, naming).mean(axis=0)
            incidents.append(
                Incident(appearance.mean(axis=0), shares, model.column_of(labels[0]) or 0, bag.fold)
            )
        added = fit_namer(incidents)
        return earlier + added if earlier and added else earlier or added

    def _scorer(self, model: SiteModel, threshold: float) -> SiteScorer:
        dim = self._bags[0].features.shape[2]
        scorer = SiteScorer(model, self._footage.head, dim, threshold, self._config.events)
        scorer.warns_of_new_cameras = False
        return scorer

    def _outcome(self, scorer: SiteScorer, first: Candidate, chosen: Candidate) -> Outcome:
        config, model, threshold = self._config, scorer.model, scorer.threshold
        normal = NormalFootage([chosen.scores(bag) for bag in self._new_normal], config.events)
        hours, false_alarms = normal.hours, float(len(normal.false_alarms(threshold)))
        if self._earlier:
            hours += self._earlier.outcome.normal_hours
            false_alarms += self._earlier.outcome.false_alarms_per_hour * self._earlier.outcome.normal_hours

        figures, figures_before, gain, interval = {}, {}, None, None
        if has_both_kinds(self._judged):
            judge = Judge(self._judged)
            after = judge.measure(chosen)
            figures = after.figures
            if untrained := self._untrained(first):
                before = judge.measure(untrained)
                figures_before, (gain, resampled) = before.figures, judge.gain(after, before)
                interval = np.quantile(resampled, [0.025, 0.975]).tolist()
        incidents, incidents_found = self._count_incidents(chosen, threshold, self._judged)
        needed = needed_hours(config.false_alarms_per_hour)
        flagged = (
            sorted(first.signals[self._bags[0]].keys() & set(DEPARTURES))
            if model.formula.alarm_levels
            else []
        )
        site = SiteOutcome(
            signals=list(
                dict.fromkeys([*model.formula.weights, *flagged, *(each.kind for each in model.probes)])
            ),
            folds=self._folds.count,
            judged_videos=len({bag.video.id for bag in self._judged}),
            trained_head=bool(config.train_head),
            goes_on=self._earlier is not None,
            learnt_from_incidents=self._folds.holds_out_incidents,
            gain=gain,
            gain_interval=interval,
            incidents=incidents,
            incidents_found=incidents_found,
            more_normal_hours=max(needed - hours, 0) if np.isfinite(needed) else None,
            cameras=model.usual.camera_count if model.usual else 0,
            reviews=count_honoured(scorer, self._footage) if self._footage.reviews else None,
        )
        return Outcome(
            epoch=0,
            validation=figures,
            untrained_validation=figures_before,
            threshold=threshold,
            false_alarms_per_hour=false_alarms / hours if hours else 0,
            normal_hours=hours,
            threshold_set_on="cross-validation" if self._footage.train or self._earlier else "validation",
            site=site,
        )

    def _untrained(self, first: Candidate) -> Candidate | None:
        """Return what scored before this run: the earlier run, or else the descriptions alone."""
        if self._earlier:
            return first
        if DESCRIPTIONS not in first.formula.weights:
            return None
        return replace(
            first, formula=Formula(weights={DESCRIPTIONS: DESCRIPTIONS_WEIGHT}, slope=1 / DESCRIPTIONS_WEIGHT)
        )


def _scaled(candidate: Candidate, slope: float, offset: float) -> Candidate:
    return replace(candidate, formula=candidate.formula.model_copy(update={"slope": slope, "offset": offset}))


def _logit(score: float) -> float:
    return float(special.logit(np.clip(score, _LEAST_SCORE, 1 - _LEAST_SCORE)))
