"""Every figure of training on a site's own footage.

DATA holds the folders ucf-sparse, falls, fights and walkway, each with a manifest.csv, and ucf-crime, with a
manifest.csv and its I3D features in i3d-32. Features that the stores lack are extracted first.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from zero_shot_sets import PROTOCOL, print_header, print_row

from lasvad.data import Store, Video, read_dataset
from lasvad.data.datasets.splits import cross_validation_folds
from lasvad.pipeline import Detector, evaluate, experiment, import_features, train
from lasvad.pipeline.cli import summaries
from lasvad.pipeline.evaluation import wording
from lasvad.pipeline.evaluation.cases import join
from lasvad.pipeline.evaluation.intervals import rate_interval
from lasvad.pipeline.evaluation.result import Evaluation

WITHOUT_DESCRIPTIONS = {"site": {"signals": ["motion_probe", "feature_probe"]}}
REVIEWED_PER_HOUR = 30
"""A lenient promise, so that these short sets have false alarms to mark."""


class Bench:
    """Trains and measures on the sets, in a scratch folder."""

    def __init__(self, data: Path, stores: Path, scratch: Path) -> None:
        self.data, self.stores = data, stores
        self._folders = (scratch / str(number) for number in count())

    def folder(self) -> Path:
        return next(self._folders)

    def videos(self, name: str, split: str | None = None) -> list[Video]:
        """List a set's videos, or those of one split, without their splits."""
        videos = read_dataset(self.data / name / "manifest.csv")
        return [replace(video, split=None) for video in videos if split in (None, video.split)]

    def train(self, name: str, videos: Sequence[Video], **options: Any) -> Path:
        return train(videos, self.folder(), store=self.stores / name, progress=False, **options).run

    def evaluate(self, name: str, videos: Sequence[Video], run: Path, resamples: int = 0) -> Evaluation:
        options = {"resamples": resamples, "report": False, "progress": False}
        return evaluate(videos, self.folder(), model=run, store=self.stores / name, **options)

    def experiment(self, dataset: Path | Sequence[Video], store: str, **options: Any) -> None:
        result = experiment(dataset, self.folder(), store=self.stores / store, progress=False, **options)
        print(summaries.experiment(result).rpartition("\n")[0], flush=True)


def found(result: Evaluation) -> np.ndarray:
    """Return the incidents that were found, all the incidents, and the false alarms."""
    counts = result.counts["incident_recall"]
    return np.array([counts.count, counts.total, result.false_alarms or 0])


def report_gain(bench: Bench) -> None:
    """Trained against untrained, by folds and on the given splits."""
    for name, folds in (("ucf-sparse", 5), ("fights", 5), ("falls", 4), ("fights", None), ("walkway", None)):
        print(f"\n## {name}, {f'{folds} folds' if folds else 'test rows'}\n")
        bench.experiment(bench.data / name / "manifest.csv", name, vary={"train": [False, True]}, folds=folds)


def report_cost(bench: Bench) -> None:
    """The CPU time and peak memory of `lasvad train` on stored features."""
    manifest, store = bench.data / "ucf-sparse" / "manifest.csv", bench.stores / "ucf-sparse"
    command = ["-m", "lasvad.pipeline", "train", manifest, "-o", bench.folder(), "--store", store]
    with subprocess.Popen([sys.executable, *command, "--no-progress"]) as process:
        _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    print(f"{usage.ru_utime + usage.ru_stime:.0f} CPU seconds, {usage.ru_maxrss / 1e6:.1f} GB")


def brier_scores(videos: Sequence[Video], run: Path, store: Store) -> tuple[float, float]:
    """Return the mean squared error of the frames' scores, and that of giving each the true base rate."""
    scored = Detector(run).score(store[video.id] for video in videos)
    counts = [join(video, scores, PROTOCOL).counts for video, scores in zip(videos, scored, strict=True)]
    scores, positives, negatives = np.hstack([[own.scores, own.positives, own.negatives] for own in counts])
    total = positives.sum() + negatives.sum()
    base_rate = positives.sum() / total
    return (positives @ (1 - scores) ** 2 + negatives @ scores**2) / total, base_rate * (1 - base_rate)


def report_promise(bench: Bench) -> None:
    """The false-alarm rate and the calibration on footage that the run has not seen."""
    folder = bench.data / "ucf-crime"
    import_features(folder / "manifest.csv", bench.stores / "i3d", features=folder / "i3d-32", progress=False)
    videos = read_dataset(folder / "manifest.csv")
    test = [video for video in videos if video.split == "test"]
    columns = ["run", "frame AUC", "AP", "found", "false alarms", "95% interval", "Brier", "a constant's"]
    print_header("UCF-Crime's test rows, promising 3 false alarms an hour", columns)
    for title, config in (("default", {}), ("site_model=false", {"site_model": False})):
        run = bench.train("i3d", videos, config=config)
        result = bench.evaluate("i3d", test, run, resamples=1000)
        print_row(
            title,
            f"{result.auc:.3f}",
            f"{result.ap:.3f}",
            "{} of {}".format(*found(result)),
            wording.caught(0, 0, result.false_alarms, result.normal_hours),
            "{:.1f} to {:.1f}".format(*result.intervals["false_alarms_per_hour"]),
            *(f"{score:.4f}" for score in brier_scores(test, run, Store(bench.stores / "i3d"))),
        )


def report_small_promises(bench: Bench) -> None:
    """What runs on the small sets catch in the folds that they have not seen, and at what cost."""
    print_header("Held-out folds, promising 3 false alarms an hour", ["set", "caught", "95% interval"])
    for name, fold_count in (("ucf-sparse", 5), ("fights", 5), ("falls", 4)):
        videos = bench.videos(name, "train" if name == "fights" else None)
        results = [
            bench.evaluate(name, held, bench.train(name, [video for video in videos if video not in held]))
            for held in cross_validation_folds(videos, name, fold_count, seed=0)
        ]
        counts, hours = sum(map(found, results)), sum(result.normal_hours for result in results)
        low, high = rate_interval(counts[2], hours, np.array([counts[2] / hours]))
        print_row(name, wording.caught(*counts.tolist(), hours), f"{low:.1f} to {high:.1f}")


def marks_of(videos: Sequence[Video], run: Path, store: Store) -> Iterator[list[Any]]:
    """Review a run's events by the annotations, as rows of a reviews file."""
    for video, result in zip(videos, Detector(run).detect(store[video.id] for video in videos), strict=True):
        timeline, label = result.timeline, "".join(video.labels)
        incidents = timeline.frame_ranges(video.events) or [[0, timeline.frame_count]] * bool(label)
        missed = list(incidents)
        for event in result.events:
            hit = [each for each in incidents if event.start_frame < each[1] and each[0] < event.end_frame]
            missed = [each for each in missed if each not in hit]
            verdict = "confirmed" if hit else "false_alarm"
            yield [video.id, video.path.resolve(), event.start_seconds, event.end_seconds, verdict, label]
        fps = timeline.frame_count / timeline.seconds[-1, 1]
        yield from (
            [video.id, video.path.resolve(), start / fps, end / fps, "missed", label] for start, end in missed
        )


def alarmed(marks: Sequence[list[Any]], run: Path, store: Store, verdict: str) -> np.ndarray:
    """Count the marks of one verdict that an event overlaps, and all of them."""
    own = [mark for mark in marks if mark[4] == verdict]
    results = Detector(run).detect(store[mark[0]] for mark in own)
    overlapped = [
        any(event.start_seconds < end and start < event.end_seconds for event in result.events)
        for (_, _, start, end, *_), result in zip(own, results, strict=True)
    ]
    return np.array([sum(overlapped), len(own)])


def review_rounds(bench: Bench, name: str) -> Iterator[tuple[list[Video], ...]]:
    """Yield videos to train on, to review and to leave unreviewed, with each part in each role once."""
    if name == "walkway":
        normal, test = bench.videos(name, "train"), bench.videos(name, "test")
        few, others = normal[:6], normal[6:] + test  # a run that has seen little has false alarms
        yield from ((few, others[half::2], others[1 - half :: 2]) for half in (0, 1))
        return
    thirds = cross_validation_folds(bench.videos(name), name, 3, seed=0)
    yield from (tuple(thirds[first:] + thirds[:first]) for first in range(3))


def report_reviews(bench: Bench) -> None:
    """One round of corrections, from the start and with `init`."""
    columns = ["set", "run", "marked false alarms left", "missed, now found"]
    print_header("Reviews", columns, ["unreviewed: found", "unreviewed: false alarms"])
    config = {"false_alarms_per_hour": REVIEWED_PER_HOUR}
    for name in ("ucf-sparse", "fights", "walkway"):
        store, totals = Store(bench.stores / name), {}
        for learnt, reviewed, others in review_rounds(bench, name):
            runs = {"before": bench.train(name, learnt, config=config)}
            marks, path = list(marks_of(reviewed, runs["before"], store)), runs["before"] / "reviews.csv"
            with path.open("w", newline="") as file:
                header = ["video", "path", "start_seconds", "end_seconds", "verdict", "label"]
                csv.writer(file).writerows([header, *marks])
            runs["--reviews"] = bench.train(name, learnt, config=config, reviews=path)
            runs["--reviews --init"] = bench.train(name, learnt, reviews=path, init=runs["before"])
            for title, run in runs.items():
                counts = [alarmed(marks, run, store, verdict) for verdict in ("false_alarm", "missed")]
                totals[title] = totals.get(title, 0) + np.hstack(
                    [*counts, found(bench.evaluate(name, others, run))]
                )
        for title, own in totals.items():
            print_row(name, title, *(f"{own[first]} of {own[first + 1]}" for first in (0, 2, 4)), own[6])


def report_curves(bench: Bench) -> None:
    """How the figures grow with the footage. Each is the mean of three random draws of it."""
    randoms = [np.random.default_rng(seed) for seed in range(3)]

    def drawn(videos: Sequence[Video], size: int, random: np.random.Generator) -> list[Video]:
        return [videos[number] for number in random.permutation(len(videos))[:size]]

    normal, test = bench.videos("walkway", "train"), bench.videos("walkway", "test")
    print_header("walkway, from normal footage alone", ["minutes", "frame AUC", "incidents found"])
    for size in (1, 3, 9, len(normal)):
        runs = [bench.train("walkway", drawn(normal, size, random)) for random in randoms]
        results = [bench.evaluate("walkway", test, run) for run in runs]
        means = np.mean([[result.auc, result.incident_recall] for result in results], axis=0)
        print_row(f"{size / 3:.1f}", f"{means[0]:.2f}", f"{means[1]:.0%}")

    falls = cross_validation_folds(bench.videos("falls"), "falls", 4, seed=0)
    divisions = {
        "falls": [([video for other in falls if other is not own for video in other], own) for own in falls],
        "fights": [(bench.videos("fights", "train"), bench.videos("fights", "test"))] * 3,
    }
    columns = ["set", "figure", "incidents", "with descriptions", "without"]
    print_header("From incidents, with all the normal footage", columns)
    for name, figure, sizes in (("falls", "auc", (2, 4, 8)), ("fights", "video_auc", (4, 10, 25, 70))):
        for size in sizes:
            values = []
            for number, (videos, held) in enumerate(divisions[name]):
                incidents = drawn([video for video in videos if video.labels], size, randoms[number % 3])
                chosen = [video for video in videos if not video.labels] + incidents
                runs = [bench.train(name, chosen, config=config) for config in ({}, WITHOUT_DESCRIPTIONS)]
                values.append([getattr(bench.evaluate(name, held, run), figure) for run in runs])
            print_row(name, figure, size, *(f"{value:.2f}" for value in np.mean(values, axis=0)))


def report_finetuning(bench: Bench) -> None:
    """A site model alone, with a head, and with a finetuned backbone, which is kept even if it loses."""
    rows = {"no head": "train_head=off", "head": "train_head=on"}
    rows["finetuned"] = "finetune=on backbone.always_keep=on"
    for name, folds in (("falls", 4), ("walkway", 2)):
        print(f"\n## {name}, {folds} folds, --recipe clip\n")
        options = {"recipe": "clip", "rows": rows, "folds": folds, "seeds": 1}
        bench.experiment(bench.videos(name), f"{name}-clip", **options)


REPORTS = {
    "cost": report_cost,
    "gain": report_gain,
    "promise": report_promise,
    "small-promises": report_small_promises,
    "reviews": report_reviews,
    "curves": report_curves,
    "finetuning": report_finetuning,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--stores", type=Path, default="lasvad-stores", help="holds a store for each set")
    parser.add_argument("--only", nargs="+", choices=REPORTS, default=list(REPORTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data, arguments.stores, Path(scratch))
        for name in arguments.only:
            REPORTS[name](bench)


if __name__ == "__main__":
    main()
