"""Every figure of an evaluation, from videos whose scores and labels have been joined."""

from collections.abc import Sequence

import numpy as np

from ...data.video import class_key
from ..events import EventConfig
from ..thresholds import hours
from . import event_ap
from .cases import Case
from .curves import areas, own_auc
from .protocols import Protocol
from .report import ClassFigures, Evaluation, Figure

FALSE_ALARM_SCORE = 0.5  # as in Sultani et al., and in the tables since
Draws = dict[str, np.ndarray]
"""Each figure as (draws,), NaN where it is undefined."""


def measure(
    cases: Sequence[Case],
    classes: list[str] | None,
    events: EventConfig,
    protocol: Protocol,
    resamples: int,
    alarm_counts: Sequence[int] | None,
) -> Evaluation:
    """`classes` names the columns of the class scores, `normal` first, if the scorer has any.

    `alarm_counts` are the numbers of events in the normal cases, if the scorer has a threshold.
    """
    weights = _weights(cases, resamples)
    draws = score_figures(cases, protocol, weights)
    normal = [number for number, case in enumerate(cases) if not case.anomalous]
    draws["false_alarms_per_hour"] = (
        alarm_counts @ weights[normal] / ([hours([cases[n].scores]) for n in normal] @ weights[normal])
        if alarm_counts
        else np.full(1, np.nan)
    )
    annotated = [number for number, case in enumerate(cases) if case.counts]
    class_aps, maps = _event_figures(
        [cases[n] for n in annotated], classes, events, protocol, weights[annotated]
    )
    draws |= {name: values.mean(axis=0) for name, values in maps.items()}
    counts = [case.counts for case in cases if case.counts]
    return Evaluation(
        **{name: figure(values) for name, values in draws.items() if name not in maps},  # type: ignore[arg-type]
        map=_by_iou(maps.get("map")),
        unnamed_map=_by_iou(maps.get("unnamed_map")),
        intervals={name: interval for name, values in draws.items() if (interval := _interval(values))},
        per_class=_per_class(cases, protocol, class_aps),
        protocol=protocol.name,
        videos=len(cases),
        frames=sum(int(case.edges[-1]) for case in cases),
        positive_frames=sum(int(video.positives.sum()) for video in counts),
        clipped=[case.video.id for case in cases if case.clipped],
        unannotated=[case.video.id for case in cases if not case.counts],
    )


def figure(draws: np.ndarray) -> Figure:
    return None if np.isnan(draws[0]) else float(draws[0])


def score_figures(cases: Sequence[Case], protocol: Protocol, weights: np.ndarray | None = None) -> Draws:
    """The figures that need no events to be proposed."""
    weights = np.ones((len(cases), 1)) if weights is None else weights
    annotated = weights[[case.counts is not None for case in cases]]
    counts = [case.counts for case in cases if case.counts]
    anomalous = np.array([case.anomalous for case in cases if case.counts], bool)
    frames = areas(counts, annotated)
    within = np.array([own_auc(video) for video in counts])
    normal_frames = np.array([video.negatives.sum() for video in counts]) * ~anomalous
    alarms = (
        np.array([video.negatives[video.scores > FALSE_ALARM_SCORE].sum() for video in counts]) * ~anomalous
    )
    with np.errstate(invalid="ignore"):
        return {
            "auc": frames.auc,
            "ap": frames.trapezoid_ap if protocol.trapezoid_ap else frames.step_ap,
            "anomalous_auc": areas([counts[n] for n in np.flatnonzero(anomalous)], annotated[anomalous]).auc,
            "within_video_auc": np.nan_to_num(within) @ annotated / (np.isfinite(within) @ annotated),
            "video_auc": areas([case.whole for case in cases], weights).auc,
            "false_alarm_rate": alarms @ annotated / (normal_frames @ annotated),
        }


def _weights(cases: Sequence[Case], resamples: int) -> np.ndarray:
    """(videos, 1 + resamples): ones, then resamples that keep the numbers of normal and anomalous videos."""
    weights = np.ones((len(cases), 1 + resamples))
    random = np.random.default_rng(0)
    for kind in (False, True):
        if members := [number for number, case in enumerate(cases) if case.anomalous == kind]:
            chances = np.full(len(members), 1 / len(members))
            weights[members, 1:] = random.multinomial(len(members), chances, resamples).T
    return weights


def _event_figures(
    cases: list[Case], classes: list[str] | None, config: EventConfig, protocol: Protocol, weights: np.ndarray
) -> tuple[Draws, Draws]:
    """AP by class, and `map` and `unnamed_map` where they can be had, all (thresholds, draws)."""
    if not any(case.events for case in cases):
        return {}, {}
    maps = {}
    # Proposals come from fixed thresholds, which mean nothing on another scale.
    if all(case.scores.scores.min() >= 0 and case.scores.scores.max() <= 1 for case in cases):
        maps["unnamed_map"] = event_ap.average_precision(event_ap.unnamed_candidates(cases, config), weights)
    if classes is None:
        return {}, maps
    if protocol.vadclip_map:
        candidates = event_ap.vadclip_candidates(cases, classes)
    else:
        candidates = event_ap.named_candidates(cases, classes, config)
    class_aps = {key: event_ap.average_precision(videos, weights) for key, videos in candidates.items()}
    stacked = np.stack(list(class_aps.values()))
    if protocol.vadclip_map:  # a class without true events scores zero, and one without proposals zeroes all
        proposed = all(any(len(video.ranges) for video in videos) for videos in candidates.values())
        maps["map"] = np.nan_to_num(stacked).mean(axis=0) * proposed
    else:
        maps["map"] = np.nanmean(stacked, axis=0)
    return class_aps, maps


def _by_iou(draws: np.ndarray | None) -> dict[str, float] | None:
    if draws is None:
        return None
    values = draws[:, 0]
    return {
        **dict(zip(map(str, event_ap.IOU_THRESHOLDS), values.tolist(), strict=True)),
        "avg": float(values.mean()),
    }


def _interval(draws: np.ndarray) -> tuple[float, float] | None:
    resampled = draws[1:][np.isfinite(draws[1:])]
    if not len(resampled):
        return None
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return (low, high) if low < high else None  # too few videos give no width, which is not certainty


def _per_class(cases: Sequence[Case], protocol: Protocol, class_aps: Draws) -> dict[str, ClassFigures]:
    normal = [case for case in cases if not case.anomalous]
    table = {}
    for name in sorted({name for case in cases for name in case.video.labels or ()}):
        own = [case for case in cases if name in (case.video.labels or ())]
        draws = score_figures(own + normal, protocol)
        event_draws = class_aps.get(class_key(name))
        table[name] = ClassFigures(
            len(own),
            *(figure(draws[key]) for key in ("auc", "ap", "within_video_auc", "video_auc")),
            event_ap=None if event_draws is None else figure(event_draws.mean(axis=0)),  # type: ignore[misc]
        )
    return table
