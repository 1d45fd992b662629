"""What a detector catches, and at what cost in false alarms: at its own threshold, and as that is lowered."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .bootstrap import Bootstrap, weighted_ratio
from .cases import Case, is_unnamed
from .false_alarms import FalseAlarms, NormalFootage
from .incidents import Matched, annotated_incidents, match_incidents, whole_video_incident
from .intervals import Range, proportion_interval, rate_interval
from .result import CurvePoint, OperatingPoint, Proportion
from .scoring import Scored

LIMITS_PER_HOUR = (1, 3, 10, 30)
CURVE_END_PER_HOUR = 100
_LEAST_ALARMS_ALLOWED = 3  # the rule of three: in less footage, even no alarm does not show a lower rate


@dataclass
class AlarmFigures:
    """The figures at one threshold, each under its name in `Evaluation`. An undefined one is absent."""

    values: dict[str, float] = field(default_factory=dict)
    counts: dict[str, Proportion] = field(default_factory=dict)
    intervals: dict[str, Range] = field(default_factory=dict)
    sample_sizes: dict[str, int] = field(default_factory=dict)
    false_alarms: int | None = None


@dataclass(frozen=True)
class Alarms:
    """The figures at the scorer's threshold, and the table and curve of recall against false alarms."""

    at_threshold: AlarmFigures = field(default_factory=AlarmFigures)
    normal_hours: float | None = None
    table: list[OperatingPoint] = field(default_factory=list)
    curve: list[CurvePoint] = field(default_factory=list)


def measure_alarms(cases: Sequence[Case], scored: Scored, bootstrap: Bootstrap) -> Alarms:
    """Find the events at the scorer's threshold and at those of the sweep, and count what they catch."""
    if not scored.is_from_0_to_1:
        return Alarms()
    is_normal = np.array([not case.anomalous for case in cases])
    footage = NormalFootage([case.scores for case in cases if not case.anomalous], scored.event_config)
    own = [] if scored.threshold is None else [footage.false_alarms(scored.threshold)]
    steps: list[FalseAlarms] = []
    at_limits: list[FalseAlarms] = []
    if footage.hours and not is_normal.all():
        steps, at_limits = footage.sweep([*LIMITS_PER_HOUR, CURVE_END_PER_HOUR])
        steps += at_limits
        at_limits.pop()

    named_at = {alarms.threshold for alarms in [*own, *at_limits]}
    matched = match_all(cases, scored, named_at | {step.threshold for step in steps}, named_at)

    def figures_at(alarms: FalseAlarms) -> AlarmFigures:
        return _figures(matched[alarms.threshold], alarms, footage, is_normal, bootstrap)

    table = [
        _operating_point(limit, alarms, figures_at(alarms), footage.hours)
        for limit, alarms in zip(LIMITS_PER_HOUR, at_limits, strict=False)
    ]
    curve = []
    for threshold, step in sorted({step.threshold: step for step in steps}.items(), reverse=True):
        totals = Matched(*matched[threshold].sum(axis=1).tolist())
        curve.append(
            CurvePoint(threshold, len(step), len(step) / footage.hours, totals.found / totals.incidents)
        )
    return Alarms(figures_at(own[0]) if own else AlarmFigures(), footage.hours, table, curve)


def match_all(
    cases: Sequence[Case], scored: Scored, thresholds: set[float], named_at: set[float]
) -> dict[float, np.ndarray]:
    """Match every video's incidents. Each threshold gets the fields of `Matched`, (fields, videos).

    Anomalous videos without events count only where none has any: they are far easier to get right.
    """
    is_annotated = any(case.anomalous and case.events for case in cases)
    ordered, class_names = sorted(thresholds), _event_names(scored)
    counts = np.zeros((len(ordered), len(Matched._fields), len(cases)), np.int32)
    for number, case in enumerate(cases):
        if ordered and case.anomalous and (case.events or not is_annotated):
            incidents = annotated_incidents(case) if is_annotated else whole_video_incident(case)
            matches = match_incidents(case, incidents, scored.event_config, ordered, class_names, named_at)
            counts[:, :, number] = matches
    return dict(zip(ordered, counts, strict=True))


def _event_names(scored: Scored) -> list[str] | None:
    """List the names that the scorer gives to events, unless it calls them all just anomalies."""
    if scored.classes is None:
        return None
    names = scored.classes[1:]
    cannot_choose = len(names) > 1 and scored.videos[0].class_scores is None
    return None if cannot_choose or all(map(is_unnamed, names)) else names


def _figures(
    matched: np.ndarray,
    alarms: FalseAlarms,
    footage: NormalFootage,
    is_normal: np.ndarray,
    bootstrap: Bootstrap,
) -> AlarmFigures:
    """Turn the videos' counts at one threshold into figures. `matched` is (fields, videos)."""
    incidents, found, events, true_events, nameable, rightly_named = matched
    false_alarms, hours = np.zeros(len(is_normal), int), np.zeros(len(is_normal))
    false_alarms[is_normal], hours[is_normal] = alarms.counts, footage.video_hours
    proportions = {
        "incident_recall": (found, incidents),
        "event_precision": (true_events, events + false_alarms),
        "class_accuracy": (rightly_named, nameable),
    }
    figures = AlarmFigures()
    for name, (counts, totals) in proportions.items():
        count, total, video_count = int(counts.sum()), int(totals.sum()), int(np.count_nonzero(totals))
        figures.counts[name] = Proportion(count, total)
        if total:
            figures.values[name], figures.sample_sizes[name] = count / total, video_count
            resampled = weighted_ratio(counts, totals, bootstrap.weights)[bootstrap.columns]
            if len(resampled):
                figures.intervals[name] = proportion_interval(count, total, video_count, resampled)
    if footage.hours:
        name = "false_alarms_per_hour"
        figures.false_alarms = len(alarms)
        figures.values[name], figures.sample_sizes[name] = len(alarms) / footage.hours, len(alarms.counts)
        resampled = weighted_ratio(false_alarms, hours, bootstrap.weights)[bootstrap.columns]
        if len(resampled):
            figures.intervals[name] = rate_interval(len(alarms), footage.hours, resampled)
    return figures


def _operating_point(
    limit_per_hour: float, alarms: FalseAlarms, figures: AlarmFigures, normal_hours: float
) -> OperatingPoint:
    return OperatingPoint(
        limit_per_hour=limit_per_hour,
        supported=limit_per_hour * normal_hours >= _LEAST_ALARMS_ALLOWED,
        threshold=alarms.threshold,
        false_alarms=len(alarms),
        false_alarms_per_hour=figures.values["false_alarms_per_hour"],
        alarmed_share=alarms.alarmed_share,
        incident_recall=figures.values["incident_recall"],
        event_precision=figures.values.get("event_precision"),
        class_accuracy=figures.values.get("class_accuracy"),
        counts=figures.counts,
        intervals=figures.intervals,
    )
