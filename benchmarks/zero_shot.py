"""Every figure of detection without a model, on five sets of real footage.

DATA holds the folders ucf-sparse, cctv, falls and fights, each with a manifest.csv, and street, of normal
videos. Features that the stores lack are extracted first, which takes about an hour on two cores.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from zero_shot_ablations import report_ablations
from zero_shot_pastes import report_pastes
from zero_shot_sets import DEFAULT_CLASSES, Footage, Scorers, evaluated, load_footage, print_header, print_row

from lasvad.data import Timeline
from lasvad.data.datasets.video import class_names
from lasvad.pipeline.detection.scorers.base import Scorer
from lasvad.pipeline.evaluation.intervals import rate_interval
from lasvad.pipeline.evaluation.result import Evaluation

AUCS = ("auc", "within_video_auc", "video_auc")
COUNTS = ("incident_recall", "event_precision", "class_accuracy")
SNIPPET_SECONDS = 0.5
LYING_SNIPPETS = 40
FIRE_SNIPPETS = 6
FIRE_VIDEOS = ("Arson", "Explosion017")
"""How the ids of the videos with a fire begin. The last shows a burning motorcycle."""


def with_interval(result: Evaluation, name: str) -> str:
    value = getattr(result, name)
    if value is None:
        return "-"
    low, high = result.intervals[name]
    return f"{value:.3f} ({low:.2f} to {high:.2f})"


def counted(result: Evaluation, name: str) -> str:
    counts = result.counts.get(name)
    return f"{counts.count} of {counts.total}" if counts and counts.total else "-"


def false_alarms(count: int, hours: float) -> str:
    low, high = rate_interval(count, hours, np.array([count / hours]))
    return f"{count} in {hours:.2f} h: {count / hours:.1f} ({low:.1f} to {high:.1f})"


def report_sets(rows: list[tuple[Footage, list[str]]], scorers: Scorers) -> None:
    """Print each scorer's figures on each set, at the default threshold and at three false alarms an hour."""
    print_header(
        "Each set",
        ["set", "classes", "scorer", "frame AUC", "within-video", "video AUC"],
        ["found", "true events", "named", "false alarms an hour", "at 3 an hour: found, named"],
    )
    for footage, classes in rows:
        for name, scorer in scorers.forms(classes).items():
            result = evaluated(footage.cases(scorer), scorer, resamples=1000)
            at_three = [
                f"{point.counts['incident_recall'].count}, {point.counts['class_accuracy'].count}"
                for point in result.recall_at_false_alarms
                if point.limit_per_hour == 3
            ]
            print_row(
                footage.name,
                len(classes),
                name,
                *(with_interval(result, figure) for figure in AUCS),
                *(counted(result, figure) for figure in COUNTS),
                false_alarms(result.false_alarms, result.normal_hours),
                *(at_three or ["-"]),
            )


def report_live_events(footage: Footage, scorer: Scorer) -> None:
    """Count causal events, which begin at their first alarm. `evaluate` lets an event reach back."""
    found = alarm_count = 0
    for case in footage.cases(scorer):
        events = scorer.find_events(case.scores, scorer.threshold)
        if not case.anomalous:
            alarm_count += len(events)
        for start, end in case.scores.timeline.frame_ranges(case.video.events):
            found += any(event.start_frame < end and start < event.end_frame for event in events)
    print(f"\nCausal events on {footage.name}: {found} incidents found, {alarm_count} false alarms.")


def report_ordinary(footage: Footage, scorers: Scorers) -> None:
    """Print the scores of normal videos, and their false alarms when each class is asked for alone."""
    normal = footage.only(lambda video: not video.labels)
    cases = normal.cases(scorers.offline(DEFAULT_CLASSES))
    quantiles = np.quantile(np.concatenate([case.scores.scores for case in cases]), [0.5, 0.9, 0.99])
    print(f"\nScores of normal {footage.name} videos: median, 90% and 99% are {quantiles.round(3)}.")
    counts = {}
    for name in DEFAULT_CLASSES:
        scorer = scorers.offline([name])
        result = evaluated(normal.cases(scorer), scorer)
        counts[name] = result.false_alarms
    mean_rate = np.mean(list(counts.values())) / result.normal_hours
    print(f"False alarms with one class, {mean_rate:.1f} an hour on average: {counts}")


def incident_snippets(footage: Footage) -> list[tuple[str, np.ndarray]]:
    """Cut out the features of each incident, with the id of its video."""
    incidents = []
    for video in footage.videos:
        stored = footage.features[video.id]
        for frame_range in stored.timeline.frame_ranges(video.events):
            start, end = np.searchsorted(stored.timeline.frames[:, 0], frame_range)
            incidents.append((video.id, stored.features[start:end]))
    return incidents


def report_filled(falls: Footage, crimes: list[Footage], scorers: Scorers) -> None:
    """Score videos that an event fills: the last second of a fall, repeated, and pieces of a fire."""
    lying = [np.tile(own[-2:], (LYING_SNIPPETS // 2, 1, 1)) for _, own in incident_snippets(falls)]
    groups = {("lying for 20 s", "fall"): lying}
    for footage in crimes:
        fires = footage.only(lambda video: video.id.startswith(FIRE_VIDEOS))
        for video_id, own in incident_snippets(fires):
            starts = range(0, len(own) - FIRE_SNIPPETS + 1, FIRE_SNIPPETS)
            pieces = groups.setdefault((f"3 s of {video_id}", "fire"), [])
            pieces += [own[start : start + FIRE_SNIPPETS] for start in starts]

    print_header(
        "Events that fill their video: found, and the median peak score", ["clips", "classes"], scorers.NAMES
    )
    for (name, own_class), clips in groups.items():
        for classes in (DEFAULT_CLASSES, [own_class]):
            cells = []
            for scorer in scorers.forms(classes).values():
                peaks = np.array([peak_score(scorer, clip) for clip in clips])
                cells.append(f"{(peaks > scorer.threshold).sum()} of {len(peaks)}, {np.median(peaks):.2f}")
            print_row(name, len(classes), *cells)


def peak_score(scorer: Scorer, features: np.ndarray) -> float:
    timeline = Timeline.strided(np.arange(len(features) + 1) * SNIPPET_SECONDS, 1)
    return scorer.score(features, timeline).scores.max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--stores", type=Path, default="lasvad-zero-shot", help="holds a store for each set")
    arguments = parser.parse_args()
    ucf, cctv, falls, fights, street = (
        load_footage(arguments.data / name, arguments.stores / name)
        for name in ("ucf-sparse", "cctv", "falls", "fights", "street")
    )
    fights_train = replace(fights.only(lambda video: video.split == "train"), name="fights, train")
    fights_test = replace(fights.only(lambda video: video.split == "test"), name="fights, test")
    crimes, scorers = class_names(ucf.videos), Scorers()

    rows = [(ucf, crimes), (ucf, DEFAULT_CLASSES), (cctv, crimes), (street, DEFAULT_CLASSES)]
    for footage in (falls, fights_train, fights_test):
        rows += [(footage, DEFAULT_CLASSES), (footage, class_names(footage.videos))]
    report_sets(rows, scorers)
    report_live_events(ucf, scorers.forms(crimes)["causal"])
    report_ordinary(ucf, scorers)
    report_filled(falls, [ucf, cctv], scorers)
    report_ablations(
        [(ucf, crimes), (cctv, crimes), (falls, DEFAULT_CLASSES), (fights_train, DEFAULT_CLASSES)], scorers
    )
    report_pastes(ucf, street, scorers)


if __name__ == "__main__":
    main()
