"""Time and peak memory of the whole `evaluate` command, intervals and report included, on made-up data.

Scores are noise, a little higher inside events: every frame has its own score and there are very many
proposals, which is the hardest case. Features are as wide as CLIP's. Time is the processor's.
Memory is Linux's high-water mark, which counts shared libraries in full and misses no short peak.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from lasvad.data import Store, Timeline
from lasvad.data.store.fingerprint import Fingerprint
from lasvad.data.store.shard import VideoFeatures
from lasvad.data.store.store import StoreWriter
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.pipeline.reports.outputs import write_arrays, write_csv


@dataclass(frozen=True)
class Size:
    """Every other video, the first included, is anomalous and has `events` that fill a fifth of it."""

    videos: int
    frames: int
    events: int = 1
    classes: int = 13


CASES = {
    "small": Size(300, 1_000),
    "many-small": Size(3_000, 1_000),
    "many": Size(12_000, 1_000),
    "most": Size(50_000, 240),
    "classes": Size(3_000, 240, classes=200),
    "long-small": Size(1, 500_000, events=5_000),
    "long": Size(1, 2_000_000, events=5_000),
}
SCORERS = ("scores", "classes", "vadclip", "model", "descriptions")


def event_ranges(size: Size) -> list[tuple[int, int]]:
    period = size.frames // size.events
    return [(start + period // 5, start + 2 * period // 5) for start in range(0, size.frames, period)]


def class_of(number: int, size: Size) -> int:
    """Return a video's class, where 0 is normal."""
    return 0 if number % 2 else 1 + number // 2 % size.classes


def class_names(size: Size) -> list[str]:
    return ["normal", *(f"kind {number}" for number in range(size.classes))]


def event_flags(size: Size) -> np.ndarray:
    flags = np.zeros(size.frames, np.float32)
    for start, end in event_ranges(size):
        flags[start:end] = 1
    return flags


def write_manifest(path: Path, size: Size) -> None:
    names, events = class_names(size), " ".join(f"{start}-{end}" for start, end in event_ranges(size))
    rows = []
    for number in range(size.videos):
        column = class_of(number, size)
        rows.append((f"{number}.mp4", names[column], size.frames, events if column else ""))
    write_csv(path, ["video", "label", "frames", "events"], rows)


def write_scores(path: Path, size: Size, with_classes: bool) -> None:
    random, flags = np.random.default_rng(0), event_flags(size)

    def scores(column: int) -> np.ndarray:
        anomaly = 0.8 * random.random(size.frames, np.float32) + 0.2 * flags * bool(column)
        if not with_classes:
            return anomaly
        shares = np.zeros((size.frames, 1 + size.classes), np.float32)
        shares[:, 0] = 1 - anomaly
        shares[:, column or random.integers(1, 1 + size.classes)] += 0.6 * anomaly
        shares[:, random.integers(1, 1 + size.classes)] += 0.4 * anomaly
        return shares

    arrays = ((f"{number}.mp4", scores(class_of(number, size))) for number in range(size.videos))
    header = [("__classes__", np.array(class_names(size)))] if with_classes else []
    write_arrays(path, chain(header, arrays))


def write_store(path: Path, size: Size) -> None:
    random, flags = np.random.default_rng(0), event_flags(size)[::16, None, None]
    directions = random.standard_normal((1 + size.classes, 512), np.float32)
    directions[0] = 0
    timeline = Timeline.strided(np.arange(size.frames + 1) / 30, 16)
    recipe = FeatureExtractor(load_recipe(), device="cpu").recipe.to_json()
    with StoreWriter(Store(path, missing_ok=True), recipe) as writer:
        for number in range(size.videos):
            features = random.standard_normal((len(timeline), 1, 512), np.float32)
            features += 0.2 * flags * directions[class_of(number, size)]
            fingerprint = Fingerprint(0, 0, hashlib.sha256(features.data).hexdigest())
            writer.add(VideoFeatures(f"{number}.mp4", features, timeline, "pyav", "cpu", fingerprint))


def lasvad(*arguments: object) -> int:
    """Run a command, and return its peak of resident memory in bytes."""
    command = [sys.executable, "-m", "lasvad.pipeline", *map(str, arguments), "--no-progress"]
    peak_bytes = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            if mark := re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                peak_bytes = 1024 * int(mark[1])
            time.sleep(0.05)
    assert process.returncode == 0
    return peak_bytes


def trained_run(folder: Path, size: Size) -> Path:
    """Train on a few short videos of the same classes, once for each number of classes."""
    run = folder / f"run-{size.classes}"
    if not run.exists():
        few = Size(8 * size.classes, 240, classes=size.classes)
        write_manifest(Path(f"{run}.csv"), few)
        write_store(Path(f"{run}-store"), few)
        lasvad("train", f"{run}.csv", "--store", f"{run}-store", "-o", run, "--epochs", 1)
    return run


def prepare(folder: Path, case: str, scorer: str) -> list[object]:
    """Write what the scorer reads, unless it is there, and return its options."""
    size = CASES[case]
    if scorer in ("model", "descriptions"):
        store = folder / f"{case}-store"
        if not store.exists():
            write_store(store, size)
        model = ["--model", trained_run(folder, size)] if scorer == "model" else []
        return ["--store", store, *model]
    with_classes = scorer != "scores"
    path = folder / (f"{case}-classes.npz" if with_classes else f"{case}.npz")
    if not path.exists():
        write_scores(path, size, with_classes)
    return ["--scores", path, "--protocol", "vadclip" if scorer == "vadclip" else "lasvad"]


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scorers", nargs="+", choices=SCORERS, default=SCORERS)
    parser.add_argument("--folder", type=Path, help="Keep the inputs and results here, and reuse the inputs.")
    arguments = parser.parse_args()
    print(f"| case | {' | '.join(arguments.scorers)} |\n" + "|---" * (1 + len(arguments.scorers)) + "|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        for case in arguments.cases:
            manifest, cells = folder / f"{case}.csv", []
            write_manifest(manifest, CASES[case])
            for scorer in arguments.scorers:
                options, started = prepare(folder, case, scorer), children_seconds()
                peak_bytes = lasvad("evaluate", manifest, *options, "-o", folder / f"{case}-{scorer}")
                cells.append(f"{children_seconds() - started:.0f} s, {peak_bytes / 1e9:.2f} GB")
            print(f"| {CASES[case]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
