"""Time every command, and its Python function, on a small and a large input.

A command runs in a new process, so its start counts. A function runs in this process, after its imports.
The caches are filled first, as by any earlier command. The videos are generated, and the stores hold noise.
"""

import argparse
import csv
import hashlib
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from pathlib import Path

import footage
import numpy as np

from lasvad import data, extract, pipeline
from lasvad.data.store.fingerprint import Fingerprint
from lasvad.data.store.store import StoreWriter

SIZES = {  # a video's frame size and frames, and a store's videos and the snippets of each
    "small": ((320, 240), 30, 40, 20),
    "large": ((1920, 1080), 250, 1000, 120),
}
CLASSES = ("normal", "fighting", "normal", "fall")
SNIPPET_FRAMES = 15


class Inputs:
    """The files of one size, each made when it is first needed."""

    def __init__(self, size: str, folder: Path, ucf_crime: Path | None) -> None:
        self.frame_size, self.frame_count, self.video_count, self.snippet_count = SIZES[size]
        self.folder, self.ucf_crime, self._numbers = folder, ucf_crime, count()

    def new(self) -> Path:
        return self.folder / f"output-{next(self._numbers)}"

    @cached_property
    def video(self) -> Path:
        return footage.dataset(self.folder, self.frame_size, 1, self.frame_count)[0]

    @cached_property
    def manifest(self) -> Path:
        """It lists the store's videos, which do not exist."""
        path, frames = self.folder / "videos.csv", self.snippet_count * SNIPPET_FRAMES
        with path.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["video", "label", "split", "events", "frames"])
            for number in range(self.video_count):
                label, split = CLASSES[number % 4], "train" if number < 0.7 * self.video_count else "test"
                events = "" if label == "normal" else "60-150"
                table.writerow([f"{number}.mp4", label, split, events, frames])
        return path

    @cached_property
    def store(self) -> Path:
        random = np.random.default_rng(0)
        edge_seconds = np.arange(self.snippet_count * SNIPPET_FRAMES + 1) / footage.FPS
        timeline = data.Timeline.strided(edge_seconds, SNIPPET_FRAMES)
        recipe = extract.load_recipe({"base": "clip-whole", "motion": False})
        with StoreWriter(data.Store(self.folder / "store", missing_ok=True), recipe.to_json()) as writer:
            for video in data.read_dataset(self.manifest):
                features = random.random((self.snippet_count, recipe.crops, 512), np.float32) - 0.5
                fingerprint = Fingerprint(0, 0, hashlib.sha256(video.id.encode()).hexdigest())
                writer.add(data.VideoFeatures(video.id, features, timeline, "pyav", "cpu", fingerprint))
        return self.folder / "store"

    @cached_property
    def run(self) -> Path:
        pipeline.train(self.manifest, run := self.new(), store=self.store, epochs=1, progress=False)
        return run

    @cached_property
    def exported(self) -> Path:
        data.export(self.store, folder := self.new(), progress=False)
        return folder


@dataclass(frozen=True)
class Call:
    command: str
    function: Callable[..., object]
    arguments: list[object]
    options: dict[str, object]

    def words(self) -> list[str]:
        options = (f"--{name.replace('_', '-')}={value}" for name, value in self.options.items())
        return ["-m", "lasvad.pipeline", self.command, *map(str, self.arguments), *options]


def call(function: Callable[..., object], *arguments: object, **options: object) -> Call:
    return Call(function.__name__.removesuffix("_features"), function, list(arguments), options)


CALLS: dict[str, Callable[[Inputs], Call]] = {
    "extract": lambda i: call(extract.extract, i.video, output=i.new()),
    "detect": lambda i: call(pipeline.detect, i.video, output=i.new()),
    "detect-model": lambda i: call(pipeline.detect, i.video, output=i.new(), model=i.run),
    "detect-store": lambda i: call(pipeline.detect, i.manifest, output=i.new(), store=i.store),
    "train": lambda i: call(pipeline.train, i.manifest, output=i.new(), store=i.store, epochs=1),
    "evaluate": lambda i: call(pipeline.evaluate, i.manifest, output=i.new(), store=i.store, model=i.run),
    "experiment": lambda i: call(
        pipeline.experiment,
        i.manifest,
        output=i.new(),
        store=i.store,
        seeds=1,
        epochs=1,
        vary="head=mil,rtfm",
    ),
    "export": lambda i: call(data.export, i.store, output=i.new()),
    "import": lambda i: call(
        pipeline.import_features,
        i.manifest,
        output=i.new(),
        features=i.exported,
        stride_frames=SNIPPET_FRAMES,
    ),
    "compare": lambda i: call(data.compare, i.store, i.store),
    "prune": lambda i: call(data.prune, i.store),
    "inspect": lambda i: call(pipeline.inspect, i.store),
    "manifest": lambda i: call(
        pipeline.manifest,
        "ucf-crime",
        output=i.new().with_suffix(".csv"),
        annotations=i.ucf_crime / "official",
        frames=i.ucf_crime / "manifest.csv",
    ),
    "doctor": lambda _: call(extract.doctor),
    "demo": lambda i: call(pipeline.demo, output=i.new()),
}
ONE_SIZE = ("manifest", "doctor", "demo")


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def seconds_of(work: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    work()
    return clock() - started


def run_python(*words: str) -> None:
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)


def measure(make: Callable[[], Call], turns: int, clock: Callable[[], float]) -> list[str]:
    """Return the best seconds of the command and of the function."""
    commands, functions = [], []
    for _ in range(turns):
        own = make()
        quiet = {} if own.command in ("inspect", "doctor") else {"progress": False}
        functions.append(seconds_of(partial(own.function, *own.arguments, **own.options, **quiet), clock))
        commands.append(seconds_of(partial(run_python, *make().words()), clock))
    return [f"{min(commands):.2f}", f"{min(functions):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--turns", type=int, default=1)
    parser.add_argument("--ucf-crime", type=Path, help="for `manifest`: holds official/ and manifest.csv")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    arguments = parser.parse_args()
    clock = cpu_seconds if arguments.cpu_time else time.perf_counter
    logging.getLogger("lasvad").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        inputs = {size: Inputs(size, Path(temporary, size), arguments.ucf_crime) for size in SIZES}
        for own in inputs.values():
            own.folder.mkdir()
        pipeline.detect(inputs["small"].video, inputs["small"].new(), progress=False)
        for name, words in (
            ("import torch", ["-c", "import torch"]),
            ("--help", ["-m", "lasvad.pipeline", "-h"]),
        ):
            print(f"{name}: {min(seconds_of(partial(run_python, *words), clock) for _ in range(3)):.2f} s")
        columns = [f"{size}, {way}" for size in arguments.sizes for way in ("command", "function")]
        print(f"| seconds | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|", sep="\n", flush=True)
        for name in arguments.commands:
            if name == "manifest" and not arguments.ucf_crime:
                continue
            cells = []
            for size in arguments.sizes[: 1 if name in ONE_SIZE else None]:
                cells += measure(partial(CALLS[name], inputs[size]), arguments.turns, clock)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
