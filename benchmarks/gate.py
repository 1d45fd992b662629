"""What the gate of `--fast` saves, what it costs in accuracy, and how fast `--fast` is beside a peer.

`accuracy` extracts each set without the gate, once, and then only decodes it: a crop's feature depends on no
other crop, so copying the stored features wherever the gate finds a repeat gives what a gated run would.
`speed` times whole extractions, decoding included, against the fastest peer's encoder alone.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import peers
import torch
from zero_shot_sets import DEFAULT_CLASSES, Footage, Scorers, evaluated, print_header, print_row

from lasvad.data import Store, Video, VideoFeatures, read_dataset
from lasvad.extract import Recipe, VideoReader, extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.job import update_store
from lasvad.extract.runtime import Runtime
from lasvad.extract.threads import core_count
from lasvad.extract.transforms.gate import Gate, fill_repeats
from lasvad.extract.transforms.inputs import clip_runs
from lasvad.extract.transforms.sampling import Wanted, sample
from lasvad.pipeline.detection.scorers.base import Scorer

PEER_BATCHES = 3  # on each thread


def read_videos(folder: Path) -> list[Video]:
    """Read a set. Without a manifest, its videos are normal."""
    if (folder / "manifest.csv").exists():
        return read_dataset(folder / "manifest.csv")
    return [replace(video, labels=()) for video in read_dataset(folder)]


def gated(video: Video, ungated: VideoFeatures, recipe: Recipe) -> tuple[VideoFeatures, np.ndarray]:
    """Return the features that the gate would have left, and its repeats, (snippets, crops)."""
    gate = Gate()
    with VideoReader(video.path) as reader:
        wanted = Wanted(sample(recipe, reader.edge_seconds).clips)
        runs = clip_runs(reader.decode(wanted.frame_numbers), wanted, ungated.area, recipe, None)
        is_repeat = np.concatenate([gate.repeats(run) for run in runs])
    return replace(ungated, features=fill_repeats(ungated.features, is_repeat)), is_repeat


def figures(footage: Footage, scorer: Scorer) -> tuple[float | None, int]:
    """Return the frame AUC, or the video AUC where events are not timed, and the alarms in normal videos."""
    normal = [footage.features[video.id] for video in footage.videos if not video.labels]
    alarm_count = sum(len(scorer.find_events(own, scorer.threshold)) for own in scorer.score_videos(normal))
    if len(normal) == len(footage.videos):
        return None, alarm_count
    result = evaluated(footage.cases(scorer), scorer)
    return result.auc or result.video_auc, alarm_count


def accuracy(arguments: argparse.Namespace) -> None:
    recipe = load_recipe({"base": "clip-whole", "fast": not arguments.exact, "gate": False})
    scorer = Scorers().offline(DEFAULT_CLASSES)
    columns = ["set", "times fewer encodes", "mean cosine", "AUC ungated", "AUC gated"]
    print_header("Without a model", columns, ["false alarms ungated", "false alarms gated"])
    changes = []
    for folder in arguments.sets:
        videos = read_videos(folder)
        store = extract(videos, arguments.stores / folder.name, recipe=recipe).store
        before = Footage(folder.name, videos, {video.id: store[video.id] for video in videos})
        results = {video.id: gated(video, before.features[video.id], recipe) for video in videos}
        after = replace(before, features={video_id: own for video_id, (own, _) in results.items()})
        is_repeat = np.concatenate([own for _, own in results.values()])
        rows = [np.concatenate([own.features for own in side.features.values()]) for side in (before, after)]
        cosine = torch.cosine_similarity(*map(torch.from_numpy, rows), dim=-1).mean()
        aucs, alarm_counts = zip(figures(before, scorer), figures(after, scorer), strict=True)
        cells = ["-" if auc is None else f"{auc:.3f}" for auc in aucs]
        print_row(folder.name, f"{1 / (1 - is_repeat.mean()):.2f}", f"{cosine:.4f}", *cells, *alarm_counts)
        if None not in aucs:
            changes.append(aucs[1] - aucs[0])
    if changes:
        print(f"\nmean change of AUC: {np.mean(changes):+.4f}")


def seconds_of(work: Callable[[], object], cpu_time: bool) -> float:
    """Time some work by the clock, or as the CPU time of all its processes spread evenly over the cores."""
    clock = (lambda: sum(os.times()[:4]) / core_count()) if cpu_time else time.perf_counter
    started = clock()
    work()
    return clock() - started


def peer_timer(folder: Path, cpu_time: bool) -> Callable[[], float]:
    """Return a function that measures the crops a second of the first peer, the fastest on this CPU."""
    own, threads = FeatureExtractor(load_recipe("clip"), device="cpu"), core_count()
    batch = own.normalised(torch.randint(256, (own.batch_size, 1, 3, 224, 224))).contiguous()
    network = peers.load(peers.available()[0], own.load_encoder(), batch, folder / "clip", threads)
    batches = [batch] * (threads * PEER_BATCHES)

    def run() -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(network, batches))

    return lambda: len(batches) * len(batch) / seconds_of(run, cpu_time)


def speed(arguments: argparse.Namespace) -> None:
    columns = ["set", "recipe", "--fast, crops a second", f"{peers.available()[0]}, encoder alone", "times"]
    print_header(f"The best of {arguments.turns} turns on {core_count()} cores", columns)
    with tempfile.TemporaryDirectory() as temporary:
        time_peer = peer_timer(arguments.keep or Path(temporary), arguments.cpu_time)
        for name in ("clip-whole", "clip"):
            encoder = FeatureExtractor(load_recipe(name, fast=True), device="cpu")
            encoder.load()
            for folder in arguments.sets:
                videos, own_rates, peer_rates = read_videos(folder)[: arguments.videos], [], []
                for _ in range(arguments.turns):
                    own_rates.append(crop_rate(videos, encoder, Path(temporary), arguments.cpu_time))
                    peer_rates.append(time_peer())
                own, peer = max(own_rates), max(peer_rates)
                print_row(folder.name, name, f"{own:.1f}", f"{peer:.1f}", f"{own / peer:.1f}")


def crop_rate(videos: list[Video], encoder: FeatureExtractor, folder: Path, cpu_time: bool) -> float:
    """Extract into a new store, and return how many crops a second got their features."""
    store = Store(tempfile.mkdtemp(dir=folder), missing_ok=True)
    runtime = Runtime(device="cpu", progress=False)
    seconds = seconds_of(lambda: update_store(store, videos, encoder, runtime), cpu_time)
    return sum(entry.snippet_count for entry in store.entries.values()) * encoder.recipe.crops / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for job in (accuracy, speed):
        command = commands.add_parser(job.__name__)
        command.set_defaults(job=job)
        command.add_argument("sets", nargs="+", type=Path, help="folders of videos, with any manifest.csv")
        if job is accuracy:
            command.add_argument("--stores", type=Path, required=True, help="keeps the ungated features")
            command.add_argument("--exact", action="store_true", help="gate exact features, not fast ones")
        else:
            command.add_argument("--turns", type=int, default=3)
            command.add_argument("--videos", type=int, help="take only the first so many of each set")
            command.add_argument("--cpu-time", action="store_true", help="for a busy machine")
            command.add_argument("--keep", type=Path, help="a folder that keeps the peer's converted network")
    arguments = parser.parse_args()
    arguments.job(arguments)


if __name__ == "__main__":
    main()
