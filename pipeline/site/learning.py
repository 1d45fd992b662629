"""Learning a site model: choose what to add, calibrate, set the threshold, and honour the reviews."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..detection.scorers.site import SiteScorer
from ..evaluation.incidents import annotated_incidents, match_incidents, whole_video_incident
from ..run.config import TrainConfig
from ..run.record import Outcome, SiteOutcome
from .bags import Bag, LabelledFootage, read_bags, with_features
from .calibration import needed_hours
from .departures import HeldOutUsual
from .folds import deal
from .judging import Candidate, Judge, Measure, has_both_kinds
from .model import DEPARTURES, DESCRIPTIONS, UNUSUAL_MOTION, Flags, Formula, SiteModel, departure
from .naming import Incident, Namer, fit_namer, whole_pictures
from .probes import FEATURE_PROBE, MOTION_PROBE, top_rows
from .remembering import corrections_for, count_honoured
from .scales import Baseline, Scaled, scaled_afresh, scaled_further
from .selection import DESCRIPTIONS_WEIGHT, OnTrial, Selector
from .signals import KNOWN, class_shares
from .usual import Usual

_LEVEL_QUANTILE = 0.998
_LEAST_ALARM_DEVIATIONS = 2.5
_DESCRIBED_ALARM_LEVEL = 0.0  # where the scorer without a model raises its alarm
_INCIDENTS_LOOKED_AT = 32


@dataclass(frozen=True)
class SiteFit:
    """A finished site model, and how it did on held-out footage. The outcome's epoch is left at 0."""

    model: SiteModel
    outcome: Outcome


class SiteLearner:
    """Adds to `start` those of the `allowed` signals that help. With a `baseline`, it adds only probes."""

    def __init__(
        self,
        footage: LabelledFootage,
        start: SiteModel,
        allowed: Collection[str],
        config: TrainConfig,
        baseline: Baseline | None,
        progress: bool,
    ) -> None:
        self._footage, self._start, self._config, self._baseline = footage, start, config, baseline
        self._folds = deal(footage.train, config.site.folds, config.seed)
        self._allowed = set(allowed)
        if not footage.has_motion:
            self._allowed -= {MOTION_PROBE, UNUSUAL_MOTION}
        seen = baseline.seen if baseline else ()
        self._usual = self._held_out_usual(seen)
        if self._usual is None:
            self._allowed -= set(DEPARTURES)
        self._bags = read_bags(
            footage, start, self._folds, self._usual.cues if self._usual else None, progress
        )
        self._labelled = [bag for bag in self._bags if not bag.review]
        new = [bag for bag in self._labelled if bag.video.id not in seen]
        val = [bag for bag in new if bag.fold is None]
        is_enough = len(val) >= config.selection.enough_videos and has_both_kinds(val)
        self._judged = val if is_enough else new
        """The bags whose scores are truly held out, and that the figures rest on."""

    def _held_out_usual(self, seen: Collection[str]) -> HeldOutUsual | None:
        """Learn what is usual, unless it is not wanted, or the incidents are on other cameras."""
        footage, start = self._footage, self._start
        if not start.usual and (self._baseline or self._allowed.isdisjoint(DEPARTURES)):
            return None
        normal = [video.id for video in footage.train if not video.labels and video.id not in seen]
        usual = HeldOutUsual(start.usual, normal, footage.features)
        if start.usual or not self._folds.holds_out_incidents:
            return usual
        incidents = [video.id for video in footage.train if video.labels]
        some = incidents[:: max(len(incidents) // _INCIDENTS_LOOKED_AT, 1)]
        known = np.mean([usual.cues(footage.features[video_id])[KNOWN].mean() for video_id in some])
        return usual if known >= 0.5 else None

    def fit(self, on_trial: OnTrial) -> SiteFit:
        """Do every step. `on_trial` hears of the start, and then of each thing that is tried."""
        first = chosen = self._first_candidate()
        judge = Judge(self._judged) if has_both_kinds(self._judged) else None
        on_trial("start", judge.measure(first) if judge else None, True)
        if judge:
            selector = self._selector(self._labelled, judge, on_trial)
            chosen = selector.choose(first, self._allowed, may_reweigh=not self._baseline)
        if self._footage.reviews:
            chosen = self._taught_by_reviews(chosen, on_trial)
        scaled = self._scaled(chosen)
        chosen = scaled.candidate

        model = replace(self._start, formula=chosen.formula, probes=chosen.probes, corrections=None)
        model = replace(model, usual=self._final_usual() if chosen.formula.uses_departures else None)
        model = replace(model, namer=self._namer(model, chosen))
        if DESCRIPTIONS not in chosen.formula.weights and self._footage.head:
            model = replace(model, described=None)  # the head names the classes, so they would only cost time
        uncorrected = self._scorer(model, scaled.threshold)
        corrections = corrections_for(uncorrected, self._footage, chosen, self._start.corrections)
        model = replace(model, corrections=corrections)
        return SiteFit(model, self._outcome(model, first, scaled))

    def _first_candidate(self) -> Candidate:
        """Begin with `start`. On known cameras, a departure from the usual raises an alarm too."""
        formula = self._start.formula
        departures = tuple(name for name in DEPARTURES if name in self._allowed)
        if departures and not (self._baseline or self._footage.head):
            normal = [bag.signals for bag in self._labelled if not bag.is_anomalous]
            described = np.concatenate([formula.weighted_sum(signals) for signals in normal])
            departed = np.concatenate([departure(signals, departures) for signals in normal])
            # Each level rises as far as the normal footage needs, so that neither drowns the other.
            flags = Flags(
                departures=departures,
                described_level=max(float(np.quantile(described, _LEVEL_QUANTILE)), _DESCRIBED_ALARM_LEVEL),
                departure_level=max(float(np.quantile(departed, _LEVEL_QUANTILE)), _LEAST_ALARM_DEVIATIONS),
            )
            formula = formula.model_copy(update={"flags": flags})
        return Candidate(formula, self._start.probes, {bag: bag.signals for bag in self._bags})

    def _final_usual(self) -> Usual:
        """Add the false alarms of known cameras. Of another, they would be all that was usual."""
        assert self._usual
        usual = self._usual.whole
        marked = [bag for bag in self._bags if bag.review and not bag.is_anomalous]
        stretches = with_features(marked, self._footage.features)
        known = [each for each in stretches if usual.departures(each.features, each.motion)["known"].all()]
        return usual.extended(known) if known else usual

    def _selector(self, bags: Sequence[Bag], judge: Judge, on_trial: OnTrial) -> Selector:
        train = [bag for bag in bags if bag.fold is not None]
        return Selector(train, judge, self._footage.features, self._config, on_trial)

    def _taught_by_reviews(self, current: Candidate, on_trial: OnTrial) -> Candidate:
        """Add probes that learn from the marks too, unless that loses any incident that is found now."""
        if not has_both_kinds(self._bags):
            return current
        trials: list[tuple[str, Measure | None, bool]] = []
        selector = self._selector(self._bags, Judge(self._bags), lambda *trial: trials.append(trial))
        kinds = {FEATURE_PROBE, MOTION_PROBE} if self._footage.has_motion else {FEATURE_PROBE}
        taught = selector.choose(current, kinds & set(self._config.site.signals), may_reweigh=False)
        # Marks are where the model was wrong, so almost any change does better on them.
        before, after = (self._found(self._scaled(each), self._bags)[:, 1] for each in (current, taught))
        is_harmless = bool((after >= before).all())
        for name, measure, is_kept in trials:
            on_trial(f"{name}, with reviews", measure, is_kept and is_harmless)
        return taught if is_harmless else current

    def _scaled(self, candidate: Candidate) -> Scaled:
        if self._baseline:
            return scaled_further(candidate, self._labelled, self._config, self._baseline)
        has_incidents = self._folds.holds_out_incidents or not candidate.formula.flags
        can_calibrate = has_incidents and has_both_kinds(self._labelled)
        return scaled_afresh(candidate, self._labelled, self._config, can_calibrate=can_calibrate)

    def _found(self, scaled: Scaled, bags: Sequence[Bag]) -> np.ndarray:
        """Count each anomalous bag's incidents, and those found: (bags, 2). An unannotated one has one."""
        counts = []
        for case in scaled.candidate.cases([bag for bag in bags if bag.is_anomalous]):
            incidents = annotated_incidents(case) if case.events else whole_video_incident(case)
            (matched,) = match_incidents(case, incidents, self._config.events, [scaled.threshold], None, ())
            counts.append([matched.incidents, matched.found])
        return np.array(counts, int).reshape(-1, 2)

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
            column = model.column_of(labels[0]) or 0
            incidents.append(Incident(appearance.mean(axis=0), shares, column, bag.fold))
        added = fit_namer(incidents)
        return earlier + added if earlier and added else earlier or added

    def _scorer(self, model: SiteModel, threshold: float) -> SiteScorer:
        dim = self._bags[0].features.shape[2]
        scorer = SiteScorer(model, self._footage.head, dim, threshold, self._config.events)
        scorer.warns_of_new_cameras = False
        return scorer

    def _outcome(self, model: SiteModel, first: Candidate, scaled: Scaled) -> Outcome:
        config, footage, hours = self._config, self._footage, scaled.normal_hours
        figures, figures_before, gain, interval = {}, {}, None, None
        if has_both_kinds(self._judged):
            judge = Judge(self._judged)
            after = judge.measure(scaled.candidate)
            figures = after.figures
            if untrained := self._untrained(first):
                before = judge.measure(untrained)
                figures_before, gain = before.figures, judge.gain(after, before)[0]
                interval = judge.gain_interval(after, before)
        incidents, incidents_found = self._found(scaled, self._judged).sum(axis=0).tolist()
        needed = needed_hours(config.false_alarms_per_hour)
        site = SiteOutcome(
            signals=model.signal_names,
            folds=self._folds.count,
            judged_videos=len({bag.video.id for bag in self._judged}),
            trained_head=bool(config.train_head),
            goes_on=self._baseline is not None,
            learnt_from_incidents=self._folds.holds_out_incidents,
            gain=gain,
            gain_interval=interval,
            incidents=incidents,
            incidents_found=incidents_found,
            promised_per_hour=config.false_alarms_per_hour,
            more_normal_hours=max(needed - scaled.telling_hours, 0) if np.isfinite(needed) else None,
            cameras=model.usual.camera_count if model.usual else 0,
            reviews=count_honoured(self._scorer(model, scaled.threshold), footage)
            if footage.reviews
            else None,
        )
        return Outcome(
            epoch=0,
            validation=figures,
            untrained_validation=figures_before,
            threshold=scaled.threshold,
            false_alarms_per_hour=scaled.false_alarms / hours if hours else 0,
            normal_hours=hours,
            threshold_set_on="cross-validation" if footage.train or self._baseline else "validation",
            site=site,
        )

    def _untrained(self, first: Candidate) -> Candidate | None:
        """Return what scored before this run: the baseline, or else the descriptions alone."""
        if self._baseline:
            return first
        if DESCRIPTIONS not in first.formula.weights:
            return None
        alone = Formula(weights={DESCRIPTIONS: DESCRIPTIONS_WEIGHT}, slope=1 / DESCRIPTIONS_WEIGHT)
        return replace(first, formula=alone)
