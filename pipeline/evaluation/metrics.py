"""Every figure of an evaluation, from videos whose scores and labels have been joined."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...data.datasets.labels import class_key
from . import event_ap
from .alarms import measure_alarms
from .bootstrap import resample, weighted_ratio
from .cases import Case, is_unnamed
from .curves import Counts, NormalPool, areas
from .intervals import fraction_interval
from .protocols import Protocol
from .result import ClassFigures, Evaluation, Figure
from .scoring import Scored

FALSE_ALARM_SCORE = 0.5  # as in Sultani et al., and in the tables since
Draws = dict[str, np.ndarray]
"""Each figure as (draws,), NaN where it is undefined."""


def measure(cases: Sequence[Case], scored: Scored, protocol: Protocol, resamples: int) -> Evaluation:
    """Compute every figure, and its interval unless `resamples` is 0."""
    bootstrap = resample([case.anomalous for case in cases], resamples)
    draws = score_figures(cases, protocol, bootstrap.weights)
    values = {name: figure(own) for name, own in draws.items()}
    class_aps, maps = _event_figures(cases, scored, protocol, bootstrap.weights)
    draws |= {name: by_iou.mean(axis=0) for name, by_iou in maps.items()}

    defined = {name for name, own in draws.items() if figure(own) is not None}
    sample_sizes = {name: size for name, size in _sample_sizes(cases).items() if name in defined}
    intervals = {}
    if resamples:
        for name, size in sample_sizes.items():
            intervals[name] = fraction_interval(draws[name][0], size, draws[name][bootstrap.columns])

    alarms = measure_alarms(cases, scored, bootstrap)
    at_threshold = alarms.at_threshold
    return Evaluation(
        auc=values["auc"],
        ap=values["ap"],
        anomalous_auc=values["anomalous_auc"],
        within_video_auc=values["within_video_auc"],
        video_auc=values["video_auc"],
        false_alarm_rate=values["false_alarm_rate"],
        false_alarms_per_hour=at_threshold.values.get("false_alarms_per_hour"),
        false_alarms=at_threshold.false_alarms,
        normal_hours=alarms.normal_hours,
        incident_recall=at_threshold.values.get("incident_recall"),
        event_precision=at_threshold.values.get("event_precision"),
        class_accuracy=at_threshold.values.get("class_accuracy"),
        counts=at_threshold.counts,
        recall_at_false_alarms=alarms.table,
        recall_curve=alarms.curve,
        map=_by_iou(maps.get("map")),
        unnamed_map=_by_iou(maps.get("unnamed_map")),
        intervals=intervals | at_threshold.intervals,
        sample_sizes=sample_sizes | at_threshold.sample_sizes,
        per_class=_per_class(cases, protocol, class_aps),
        protocol=protocol.name,
        videos=len(cases),
        frames=sum(case.frame_count for case in cases),
        positive_frames=sum(int(video.positives.sum()) for video in _counts(cases)),
        clipped=[case.video.id for case in cases if case.clipped],
        unannotated=[case.video.id for case in cases if not case.counts],
        threshold=scored.threshold,
        shared_with_training=scored.shared_with_training,
        failed=scored.failed,
    )


def _sample_sizes(cases: Sequence[Case]) -> dict[str, int]:
    """Count the videos that each figure rests on. An AUC is only as sure as its rarer kind."""
    anomalous = [case for case in cases if case.anomalous]
    normal_count = len(cases) - len(anomalous)
    with_positives = sum(bool(video.positives.any()) for video in _counts(cases))
    with_negatives = sum(bool(video.negatives.any()) for video in _counts(cases))
    anomalous_with_negatives = sum(bool(video.negatives.any()) for video in _counts(anomalous))
    annotated_count = sum(bool(case.events) for case in cases)
    return {
        "auc": min(with_positives, with_negatives),
        "ap": min(with_positives, with_negatives),
        "anomalous_auc": min(with_positives, anomalous_with_negatives),
        "within_video_auc": sum(not np.isnan(case.within_auc) for case in cases),
        "video_auc": min(len(anomalous), normal_count),
        "false_alarm_rate": normal_count,
        "map": annotated_count,
        "unnamed_map": annotated_count,
    }


def _columns_to_match(cases: Sequence[Case], scored: Scored) -> list[str] | None:
    """Name the columns of the class scores, unless there are none, or the labels name no class to match."""
    if scored.classes is None or scored.videos[0].class_scores is None:
        return None
    true_keys = {key for case in cases for key in case.events}
    if all(map(is_unnamed, true_keys)) and true_keys.isdisjoint(map(class_key, scored.classes)):
        return None
    return scored.classes


def figure(draws: np.ndarray) -> Figure:
    """Return a figure's own value, which is its first draw."""
    return None if np.isnan(draws[0]) else float(draws[0])


def score_figures(cases: Sequence[Case], protocol: Protocol, weights: np.ndarray | None = None) -> Draws:
    """Compute the figures that need no events, under `weights`, (videos, draws)."""
    weights = np.ones((len(cases), 1)) if weights is None else weights
    annotated = weights[[case.counts is not None for case in cases]]
    counts = _counts(cases)
    anomalous = np.array([case.anomalous for case in cases if case.counts], bool)
    auc, ap = _auc_and_ap(counts, protocol, annotated)
    anomalous_counts = [counts[number] for number in np.flatnonzero(anomalous)]
    within = np.array([case.within_auc for case in cases if case.counts])
    normal = [counts[number] for number in np.flatnonzero(~anomalous)]
    normal_frames = [video.negatives.sum() for video in normal]
    alarms = [video.negatives[video.scores > FALSE_ALARM_SCORE].sum() for video in normal]

    return {
        "auc": auc,
        "ap": ap,
        "anomalous_auc": _auc(anomalous_counts, annotated[anomalous]),
        "within_video_auc": weighted_ratio(np.nan_to_num(within), np.isfinite(within), annotated),
        "video_auc": _auc([case.whole for case in cases], weights),
        "false_alarm_rate": weighted_ratio(alarms, normal_frames, annotated[~anomalous]),
    }


def _auc(videos: Sequence[Counts], weights: np.ndarray | None = None) -> np.ndarray:
    return areas(videos, weights, step=False, trapezoid=False).auc


def _auc_and_ap(
    videos: Sequence[Counts], protocol: Protocol, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    found = areas(videos, weights, trapezoid=protocol.trapezoid_ap)
    return found.auc, found.trapezoid_ap if protocol.trapezoid_ap else found.step_ap


def _event_figures(
    cases: Sequence[Case], scored: Scored, protocol: Protocol, weights: np.ndarray
) -> tuple[Draws, Draws]:
    """Compute AP by class, and `map` and `unnamed_map` where they can be had, all (IoUs, draws)."""
    if not any(case.events for case in cases):
        return {}, {}
    weights = weights[[case.counts is not None for case in cases]]
    cases = [case for case in cases if case.counts]
    classes, config = _columns_to_match(cases, scored), scored.event_config
    maps = {}
    if scored.is_from_0_to_1:
        maps["unnamed_map"] = event_ap.average_precision(event_ap.unnamed_candidates(cases, config), weights)
    if classes is None:
        return {}, maps
    if protocol.vadclip_map:
        by_class = event_ap.vadclip_matches(cases, classes)
    else:
        by_class = event_ap.named_matches(cases, classes, config)
    class_aps = {key: matches.average_precision(weights) for key, matches in by_class.items()}
    stacked = np.stack(list(class_aps.values()))
    if protocol.vadclip_map:  # a class without true events scores zero, and one without proposals zeroes all
        proposed = all(matches.has_proposals for matches in by_class.values())
        maps["map"] = np.nan_to_num(stacked).mean(axis=0) * proposed
    else:
        with np.errstate(invalid="ignore"):  # a resample may hold no annotated event
            maps["map"] = np.nansum(stacked, axis=0) / np.isfinite(stacked).sum(axis=0)
    return class_aps, maps


def _by_iou(draws: np.ndarray | None) -> dict[str, float] | None:
    if draws is None:
        return None
    values = draws[:, 0]
    return {
        **dict(zip(map(str, event_ap.IOU_THRESHOLDS), values.tolist(), strict=True)),
        "avg": float(values.mean()),
    }


def _per_class(cases: Sequence[Case], protocol: Protocol, class_aps: Draws) -> dict[str, ClassFigures]:
    """Measure each class's videos together with the normal ones, which are counted only once."""
    by_class = defaultdict(list)
    for case in cases:
        for name in set(case.video.labels or ()):
            by_class[name].append(case)
    # A video without labels may still have named events, and so anomalous frames.
    pooled = [case for case in cases if not case.anomalous and not case.events]
    unpooled = [case for case in cases if not case.anomalous and case.events]
    frames = NormalPool(_counts(pooled), _counts(cases))
    videos = NormalPool([case.whole for case in pooled], [case.whole for case in cases])
    table = {}
    for name, own in sorted(by_class.items()):
        measured = own + unpooled
        auc, ap = _auc_and_ap(frames.beside(_counts(measured)), protocol)
        within = [case.within_auc for case in measured if not np.isnan(case.within_auc)]
        event_draws = class_aps.get(class_key(name))
        table[name] = ClassFigures(
            videos=len(own),
            auc=figure(auc),
            ap=figure(ap),
            within_video_auc=float(np.mean(within)) if within else None,
            video_auc=figure(_auc(videos.beside([case.whole for case in measured]))),
            event_ap=None if event_draws is None else figure(event_draws.mean(axis=0)),
        )
    return table


def _counts(cases: Sequence[Case]) -> list[Counts]:
    return [case.counts for case in cases if case.counts]
