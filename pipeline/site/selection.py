"""Choosing what a site model adds to its start, one thing at a time, by cross-validation."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...data.store.shard import VideoFeatures
from ..run.config import TrainConfig
from .bags import Bag, with_features
from .judging import Candidate, Judge, Measure
from .model import DEPARTURES, DESCRIPTIONS, HEAD, LEARNT, Formula
from .probes import FEATURE_PROBE, MOTION_PROBE, Instances, Probe, fit_probe, probe_inputs
from .signals import probe_cue, smoothed_signals

DESCRIPTIONS_WEIGHT = 0.5
"""Alone, the descriptions are about twice as sure as they should be."""
_HEAD_MIXES = ((0.5, 0.25), (0.5, 0.5), (0.5, 1.0), (0.25, 1.0), (0.0, 1.0))
_PENALTIES = {MOTION_PROBE: (10.0, 1.0, 0.1), FEATURE_PROBE: (2.0, 0.4, 0.1, 0.02)}
_BLIND_PENALTIES = _PENALTIES[FEATURE_PROBE][1:]
_DEPARTURE_WEIGHTS = (0.25, 0.5, 1.0, 2.0)
_LEAST_GAIN = 0.01  # what hardly changes any score has hardly any standard error either
_LEAST_FALL_IN_AUC = 0.002
_MANY_INCIDENTS = 10
_SMALL_LOSS = 0.1

Trials = Iterable[tuple[str, Candidate]]
"""Ever bolder ways to add one thing, each with its name."""
OnTrial = Callable[[str, Measure | None, bool], object]
"""Is given each trial's name, its measure if it can have one, and whether it is kept."""


def first_weights(has_descriptions: bool, has_head: bool) -> dict[str, float]:
    """Weigh the signals as they are before anything is chosen. A head that was trained is always used."""
    if has_head:
        return _mix(*_HEAD_MIXES[0 if has_descriptions else -1])
    return {DESCRIPTIONS: DESCRIPTIONS_WEIGHT} if has_descriptions else {}


def _mix(descriptions: float, head: float) -> dict[str, float]:
    return {name: weight for name, weight in ((DESCRIPTIONS, descriptions), (HEAD, head)) if weight}


@dataclass
class Selector:
    """Adds to a candidate what helps on `judge`'s bags. Probes learn from the folds of `train`."""

    train: Sequence[Bag]
    judge: Judge
    features: Mapping[str, VideoFeatures]
    config: TrainConfig
    on_trial: OnTrial
    _inputs: dict[tuple[str, Bag], np.ndarray] = field(default_factory=dict)

    def choose(self, start: Candidate, allowed: Collection[str], *, may_reweigh: bool) -> Candidate:
        """Try each of the `allowed` signals. Only with `may_reweigh` can those of `start` lose weight."""
        best = start
        if may_reweigh and {DESCRIPTIONS, HEAD} <= start.formula.weights.keys():
            best = self._best(best, self._head_mixes(start), stops=False)
        if not self._can_learn():
            return best
        if may_reweigh and best.formula.flags:
            best = self._flagged_or_not(best)
        for name in DEPARTURES:
            if name in allowed and may_reweigh and not best.formula.flags:
                best = self._best(best, self._with_departure(best, name))
        for kind in (MOTION_PROBE, FEATURE_PROBE):
            if kind in allowed:
                best = self._best(
                    best,
                    self._with_probe(best, kind, _PENALTIES[kind]),
                    is_first_gentle=may_reweigh and self._has_many_incidents,
                )
        if may_reweigh and FEATURE_PROBE in allowed and start.formula.weights.keys() == {DESCRIPTIONS}:
            # The descriptions of a class may be no help at all, as those made from a bare name often are.
            blind = replace(start, formula=Formula(weights={}))
            trials = self._with_probe(blind, FEATURE_PROBE, _BLIND_PENALTIES)
            best = self._best(best, ((f"{name}, without descriptions", each) for name, each in trials))
        return best

    @property
    def _has_many_incidents(self) -> bool:
        return sum(bag.is_anomalous for bag in self.judge.bags) >= _MANY_INCIDENTS

    def _can_learn(self) -> bool:
        """Whether both kinds remain to learn from, whichever fold is held out."""
        anomalous = {bag.fold for bag in self.train if bag.is_anomalous}
        normal = {bag.fold for bag in self.train if not bag.is_anomalous and not bag.review}
        return len(anomalous) > 1 and len(normal) > 1

    def _best(
        self, current: Candidate, trials: Trials, *, stops: bool = True, is_first_gentle: bool = False
    ) -> Candidate:
        """Go through the trials until one is no better than the last, and keep each clear gain.

        A gentle trial changes too little to overfit, and its gain is below what few videos can show.
        So it is kept unless it is a clear loss.
        """
        best, best_measure = current, self.judge.measure(current)
        last = best_measure
        for number, (name, candidate) in enumerate(trials):
            measure = self.judge.measure(candidate)
            if is_first_gentle and number == 0:
                gain, resampled = self.judge.gain(measure, best_measure)
                is_kept = gain > -_LEAST_FALL_IN_AUC or bool(np.quantile(resampled, 0.975) >= 0)
            else:
                is_kept = self._is_clearly_better(measure, best_measure)
            self.on_trial(name, measure, is_kept)
            has_risen = (measure.mean_auc[0], -measure.loss) > (last.mean_auc[0], -last.loss)
            if is_kept:
                best, best_measure = candidate, measure
            if stops and not (has_risen or is_kept):
                break
            last = measure
        return best

    def _is_clearly_better(self, measure: Measure, best: Measure) -> bool:
        gain, resampled = self.judge.gain(measure, best)
        if gain > max(self.config.site.noise_margin * resampled.std(), _LEAST_GAIN):
            return True
        # Where every video is told apart already, only a wider gap can show.
        is_at_ceiling = gain >= 0 and best.draws["video_auc"][0] == 1 and best.loss > _SMALL_LOSS
        return bool(is_at_ceiling) and measure.loss < self.config.selection.loss_ratio * best.loss

    def _flagged_or_not(self, flagged: Candidate) -> Candidate:
        """Stop flagging departures if the incidents are found better without. A few must show it clearly."""
        plain = replace(flagged, formula=flagged.formula.model_copy(update={"flags": None}))
        measure, before = self.judge.measure(plain), self.judge.measure(flagged)
        is_kept = (
            self.judge.gain(measure, before)[0] >= 0
            if self._has_many_incidents
            else self._is_clearly_better(measure, before)
        )
        self.on_trial("without flagging departures", measure, is_kept)
        return plain if is_kept else flagged

    def _head_mixes(self, start: Candidate) -> Iterator[tuple[str, Candidate]]:
        for descriptions, head in _HEAD_MIXES[1:]:
            formula = Formula(weights=_mix(descriptions, head))
            yield f"{DESCRIPTIONS} {descriptions:g}, {HEAD} {head:g}", replace(start, formula=formula)

    def _with_departure(self, current: Candidate, name: str) -> Iterator[tuple[str, Candidate]]:
        for weight in _DEPARTURE_WEIGHTS:
            formula = current.formula.model_copy(update={"weights": current.formula.weights | {name: weight}})
            yield f"{name} {weight:g}", replace(current, formula=formula)

    def _with_probe(
        self, current: Candidate, kind: str, penalties: Sequence[float]
    ) -> Iterator[tuple[str, Candidate]]:
        bags = list(current.signals)
        for penalty in penalties:
            folds = {None, *(bag.fold for bag in bags)}
            probes = {fold: self._probe(current, kind, penalty, without=fold) for fold in folds}
            signals = {}
            for bag, stored in zip(bags, with_features(bags, self.features), strict=True):
                cue = probe_cue([probes[bag.fold]], stored.features, stored.motion)
                added = smoothed_signals({LEARNT: cue}, bag.timeline)[LEARNT]
                signals[bag] = current.signals[bag] | {LEARNT: current.signals[bag][LEARNT] + added}
            candidate = Candidate(current.formula, (*current.probes, probes[None]), signals)
            yield f"{kind}, penalty {penalty:g}", candidate

    def _probe(self, current: Candidate, kind: str, penalty: float, without: int | None) -> Probe:
        instances = []
        for bag in (bag for bag in self.train if bag.fold != without):
            if (kind, bag) not in self._inputs:
                self._inputs[kind, bag] = probe_inputs(kind, bag.features.astype(np.float32), bag.motion)
            evidence = current.evidence[bag][bag.kept]
            instances.append(Instances(self._inputs[kind, bag], evidence, bag.is_anomalous))
        return fit_probe(kind, instances, penalty)
