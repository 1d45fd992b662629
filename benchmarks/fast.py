"""What `--fast` gains and costs on a CPU: speed, cosine to the exact features, and `evaluate`'s figures.

Datasets with train rows also get heads trained on each kind of features. Model loading is left out, and
so is the gate, which gate.py measures.
"""

import argparse
import tempfile
import time
from functools import cache
from pathlib import Path

import baseline
import decord
import footage
import numpy as np
import torch
from torch import Tensor

from lasvad.data import Store, Video, read_dataset
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.job import update_store
from lasvad.extract.runtime import Runtime
from lasvad.extract.threads import core_count
from lasvad.pipeline import evaluate, train

FIGURES = ("auc", "within_video_auc", "video_auc")
SAMPLED_ROWS = 32
BASELINE_FRAMES = 2048


@cache
def loaded_encoder(fast: bool) -> FeatureExtractor:
    encoder = FeatureExtractor(load_recipe({"base": "clip", "gate": False}, fast=fast), device="cpu")
    encoder.load()
    return encoder


def extracted(videos: list[Video], encoder: FeatureExtractor, folder: Path) -> tuple[Store, float]:
    """A new store, and the video frames a second at which it was filled."""
    store = Store(tempfile.mkdtemp(dir=folder), missing_ok=True)
    seconds = update_store(store, videos, encoder, Runtime(device="cpu", progress=False)).elapsed_seconds
    return store, store.summary()["frames"] / seconds


def cosines(fast: Tensor, exact: Tensor) -> str:
    values = torch.cosine_similarity(fast, exact, dim=-1)
    return f"mean {values.mean():.4f}, minimum {values.min():.4f}"


def print_figures(scorer: str, videos: list[Video], store: Store, models: list[Path | None]) -> None:
    results = [
        evaluate(videos, model=model, store=store.path, resamples=0, device="cpu", progress=False)
        for model in models
    ]
    columns = ([getattr(result, name) for result in results] for name in FIGURES)
    cells = ["" if None in values else f"{np.mean(values):.3f}" for values in columns]
    print(
        f"| {scorer} | {'fast' if store.recipe.get('fast') else 'exact'} | {' | '.join(cells)} |", flush=True
    )


def compare(dataset: str, seeds: int, folder: Path) -> None:
    videos = read_dataset(dataset)
    (exact, exact_rate), (fast, fast_rate) = (
        extracted(videos, loaded_encoder(fast), folder) for fast in (False, True)
    )
    print(f"\n{dataset}\nframes/s: {exact_rate:.0f} exact, {fast_rate:.0f} fast", end="")
    print(f" ({fast_rate / exact_rate:.2f} times)")
    rows = [[torch.from_numpy(video.features) for video in store.values()] for store in (fast, exact)]
    print(f"cosine of features: {cosines(*map(torch.cat, rows))}")
    changes = (torch.cat([video.diff(dim=0) for video in side]) for side in rows)
    print(f"cosine of the change between neighbouring rows: {cosines(*changes)}")
    print(f"\n| scorer | features | {' | '.join(FIGURES)} |\n" + "|---" * (2 + len(FIGURES)) + "|")
    for store in (exact, fast):
        print_figures("descriptions", videos, store, [None])
    if not (seeds and any(video.split == "train" for video in videos)):
        return
    runs = {}
    for name, store in (("exact", exact), ("fast", fast)):
        runs[name] = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(seeds)]
        for seed, run in enumerate(runs[name]):
            train(videos, run, store=store.path, seed=seed, device="cpu", progress=False)
        print_figures(f"trained, mean of {seeds}", videos, store, runs[name])


@torch.inference_mode()
def check_long_video(minutes: float, folder: Path) -> None:
    """The reference is the baseline script, which also gives the speed to compare with."""
    (path,) = footage.dataset(folder, (320, 240), 1, round(minutes * 60 * footage.FPS))
    store, rate = extracted([Video("v", path)], loaded_encoder(True), folder)
    fast = torch.from_numpy(store["v"].features[:, 0])
    print(f"\n{minutes:g} minutes of generated video: {len(fast)} rows at {rate:.0f} frames/s")
    recipe, cpu = load_recipe("clip"), torch.device("cpu")
    network = baseline.load_network(recipe, loaded_encoder(True).weights_file(), cpu)
    start = baseline.Inputs([path], min(store.summary()["frames"], BASELINE_FRAMES), recipe)
    started = time.perf_counter()
    baseline.extract(network, start, cpu, folder / "plain.npy")
    plain_rate = start.frame_count / (time.perf_counter() - started)
    print(f"{rate / plain_rate:.2f} times the baseline's {plain_rate:.0f} frames/s on its start")
    reader = decord.VideoReader(str(path))
    rows = np.arange(len(fast))
    for name, sampled in (("first", rows[:SAMPLED_ROWS]), ("last", rows[-SAMPLED_ROWS:])):
        frames = reader.get_batch(sampled * recipe.stride_frames).asnumpy()
        expected = network(baseline.clip_inputs(frames, recipe))
        print(f"cosine of the {name} {len(sampled)} rows: {cosines(fast[sampled], expected)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*")
    parser.add_argument("--seeds", type=int, default=3, help="heads to train on each kind of features")
    parser.add_argument(
        "--minutes", type=float, help="also check the error at both ends of a generated video this long"
    )
    arguments = parser.parse_args()
    print(f"{torch.backends.cpu.get_cpu_capability()}, {core_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        for dataset in arguments.datasets:
            compare(dataset, arguments.seeds, Path(folder))
        if arguments.minutes:
            check_long_video(arguments.minutes, Path(folder))


if __name__ == "__main__":
    main()
