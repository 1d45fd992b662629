"""What each rule of the scorer without a model is worth, and how choices hold on videos kept back."""

from collections import Counter

import numpy as np
from zero_shot_sets import PROTOCOL, CentreOnly, Footage, Scorers, evaluated, print_header, print_row

from lasvad.data import Video
from lasvad.data.datasets.classes import describe, sentence_banks
from lasvad.pipeline.detection.scorers.base import Scorer
from lasvad.pipeline.evaluation.cases import Case
from lasvad.pipeline.evaluation.metrics import score_figures

SPLITS = 20
AUCS = ("auc", "within_video_auc", "video_auc")
DEFAULT = "all rules"


def variants(scorers: Scorers, classes: list[str]) -> dict[str, Scorer]:
    """Make the default scorer, first, and one for each rule without it."""
    looks, placed = sentence_banks(classes)
    fewer_ordinary = looks | {"normal": describe(classes)["normal"]}
    return {
        DEFAULT: scorers.offline(classes),
        "without the places": scorers.offline(classes, [looks]),
        "without the descriptions": scorers.offline(classes, [placed]),
        "without the added ordinary scenes": scorers.offline(classes, [fewer_ordinary, placed]),
        "without change": scorers.offline(classes, change_weight=0),
        "without smoothing": scorers.offline(classes, smoothing_seconds=0.01),
        "smoothing log odds": scorers.offline(classes, smooth_odds=False),
        "falls and fires like any class": scorers.offline(classes, plain_choice_weight=0.5),
        "short clips like long ones": scorers.offline(classes, learning_seconds=0),
        "the centre square alone": CentreOnly(scorers.offline(classes)),
    }


def source_of(video: Video) -> str:
    """Name the recording or actor that a video comes from. Two sets may hold it, under one id."""
    return video.group or video.id


def draw_halves(sets: list[Footage]) -> list[np.ndarray]:
    """Split the sources in two, `SPLITS` times. Each set gets whether a video is in a half, (videos, halves).

    Halves `2 * n` and `2 * n + 1` make one split.
    """
    random = np.random.default_rng(0)
    sides: dict[str, np.ndarray] = {}
    for footage in sets:
        new = sorted({source_of(video) for video in footage.videos} - set(sides))
        firsts = np.column_stack([random.permutation(len(new)) % 2 == 0 for _ in range(SPLITS)])
        sides.update(zip(new, np.stack([firsts, ~firsts], axis=2).reshape(len(new), -1), strict=True))
    return [np.array([sides[source_of(video)] for video in footage.videos]) for footage in sets]


def aucs_of(cases: list[Case], halves: np.ndarray) -> np.ndarray:
    """Compute the AUCs on all videos and then on each half, (AUCs, 1 + halves); NaN where undefined."""
    weights = np.column_stack([np.ones(len(cases)), halves])
    figures = score_figures(cases, PROTOCOL, weights)
    return np.array([figures[name] for name in AUCS])


def found_at_rates(cases: list[Case], scorer: Scorer) -> str:
    points = evaluated(cases, scorer).recall_at_false_alarms
    return ", ".join(str(point.counts["incident_recall"].count) for point in points)


def cell(aucs: np.ndarray) -> str:
    return ", ".join(f"{auc:.3f}" for auc in aucs if np.isfinite(auc))


def report_ablations(rows: list[tuple[Footage, list[str]]], scorers: Scorers) -> None:
    """Print the AUCs with each rule off. The first set weighs as much as the others together."""
    halves = draw_halves([footage for footage, _ in rows])
    by_set, found = [], []
    for (footage, classes), own_halves in zip(rows, halves, strict=True):
        own = variants(scorers, classes)
        cases = [footage.cases(scorer) for scorer in own.values()]
        by_set.append([aucs_of(each, own_halves) for each in cases])
        found = found or list(map(found_at_rates, cases, own.values()))
    names = list(own)
    aucs = np.array(by_set)  # (sets, variants, AUCs, 1 + halves)
    on_all, on_halves = aucs[..., 0], aucs[..., 1:]
    set_weights = [len(rows) - 1] + [1] * (len(rows) - 1)
    merits = np.average(np.nanmean(on_halves, axis=2), axis=0, weights=set_weights)  # (variants, halves)

    print_header(
        "One rule off: frame, within-video and video AUC",
        ["scorer", *(footage.name for footage, _ in rows)],
        ["halves on which all rules do better", "first set: found at 1, 3, 10 and 30 false alarms an hour"],
    )
    for number, name in enumerate(names):
        wins = np.mean(merits[0] > merits[number])
        print_row(name, *map(cell, on_all[:, number]), f"{wins:.0%}", found[number])
    chosen, other_halves = merits.argmax(axis=0), np.arange(2 * SPLITS) ^ 1
    held_out = on_halves[:, chosen, :, other_halves]  # (halves, sets, AUCs)
    with np.errstate(invalid="ignore"):
        means = np.nansum(held_out, axis=0) / np.isfinite(held_out).sum(axis=0)
    print_row("chosen on one half, scored on the other", *map(cell, means), "-", "-")
    print("\nChosen:", dict(Counter(names[number] for number in chosen)))

    footage, classes = rows[0]
    low, high = np.quantile(on_halves[0, 0], [0.05, 0.95], axis=1)
    print(f"On nine in ten halves of {footage.name}, all rules give from {cell(low)} to {cell(high)}.")
    report_held_out_threshold(footage, scorers.offline(classes), halves[0])


def report_held_out_threshold(footage: Footage, scorer: Scorer, halves: np.ndarray) -> None:
    """Set the threshold for three false alarms an hour on each half, and count on the other."""
    cases = np.array(footage.cases(scorer))
    results = []
    for is_inside in halves.T:
        points = evaluated(list(cases[is_inside]), scorer).recall_at_false_alarms
        (threshold,) = (point.threshold for point in points if point.limit_per_hour == 3)
        results.append(evaluated(list(cases[~is_inside]), scorer, threshold=threshold))
    recall = np.mean([result.incident_recall for result in results])
    rate = sum(result.false_alarms for result in results) / sum(result.normal_hours for result in results)
    print(f"With the threshold set on the other half: {recall:.0%} found, {rate:.1f} false alarms an hour.")
