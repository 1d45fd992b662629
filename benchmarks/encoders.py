"""Time each encoder alone on a CPU, beside OpenVINO and ONNX Runtime, and compare all with plain PyTorch.

The contenders take turns on the same crops, a batch on each thread, and each one's best turn counts.
C3D and I3D run on seeded random weights. Without a dataset, the crops are of generated video.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import footage
import numpy as np
import peers
import torch
from torch import Tensor

from lasvad.data import read_dataset
from lasvad.extract import Recipe, VideoReader, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.threads import core_count
from lasvad.extract.transforms.preprocess import preprocess
from lasvad.models.accel.precision import LEAST_COSINE

CASES = {  # name: recipe, weights
    "clip": ("clip", None),
    "siglip2": ("ViT-B-16-SigLIP2/webli", None),
    "resnet50": ("timm:resnet50.a1_in1k", None),
    "dinov2": ("hf:facebook/dinov2-small", None),
    "c3d": ("c3d-snippets", "random"),
    "i3d": ("i3d", "random"),
}
OWN = ("lasvad", "lasvad --fast", "lasvad float32")


def sample_clips(paths: list[Path], recipe: Recipe, count: int) -> Tensor:
    """Cut a clip from the middle of videos all over the list: pixels (count, frames, 3, S, S)."""
    clips = []
    for number in range(count):
        with VideoReader(paths[number * len(paths) // count]) as reader:
            first = max(len(reader) // 2 - recipe.clip_frames, 0) + number
            parts = reader.decode(np.arange(first, first + recipe.clip_frames))
            clips.append(torch.cat([preprocess(part.pixels, part.geometry, recipe)[:, 0] for part in parts]))
    return torch.stack(clips)


def race(contenders: dict[str, Callable], batches: list[Tensor], arguments: argparse.Namespace) -> dict:
    """Return, for each contender, its clips a second and its features."""
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    clip_count = sum(map(len, batches))
    results = dict.fromkeys(contenders, (0.0, None))
    with ThreadPoolExecutor(arguments.threads, initializer=torch.set_num_threads, initargs=[1]) as pool:
        for _ in range(arguments.turns):
            for name, encode in contenders.items():
                started = clock()
                features = torch.cat(list(pool.map(encode, batches)))
                results[name] = max(results[name][0], clip_count / (clock() - started)), features
    return results


def measure(case: str, paths: list[Path], folder: Path, arguments: argparse.Namespace) -> list[str]:
    name, weights = CASES[case]
    recipe = load_recipe(name)
    own = FeatureExtractor(recipe, weights, "cpu")
    plain = own.load_encoder()
    batches = list(sample_clips(paths, recipe, own.batch_size * arguments.threads).split(own.batch_size))
    with torch.no_grad():
        expected = torch.cat([plain(own.normalised(batch).contiguous()) for batch in batches])
    extractors = {"lasvad": own}
    if case == "clip":
        extractors["lasvad --fast"] = FeatureExtractor(load_recipe(recipe, fast=True), weights, "cpu")
    if "lasvad float32" in arguments.contenders:
        exact = recipe.model_copy(update={"bfloat16": False})
        extractors["lasvad float32"] = FeatureExtractor(exact, weights, "cpu")
    for extractor in extractors.values():
        extractor.load()
    contenders = {label: extractor.encode for label, extractor in extractors.items()}
    example = own.normalised(batches[0]).contiguous()
    for peer in peers.available():
        if peer in arguments.contenders:
            network = peers.load(peer, plain, example, folder / case, arguments.threads)
            contenders[peer] = lambda clips, network=network: network(own.normalised(clips))

    cells, accurate_rates = {}, []
    results = race(contenders, batches, arguments)
    for label, (rate, features) in results.items():
        cosine = torch.cosine_similarity(features, expected).mean()
        cells[label] = f"{rate:.1f} ({cosine:.4f})"
        if label in peers.NAMES and cosine >= LEAST_COSINE:
            accurate_rates.append(rate)
    lead = f"{results['lasvad'][0] / max(accurate_rates):.2f}" if accurate_rates else "-"
    dtype = str(own.dtype).removeprefix("torch.")
    return [case, dtype, *(cells.get(label, "-") for label in (*OWN, *peers.NAMES)), lead]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    optional = ["lasvad float32", *peers.NAMES]
    parser.add_argument("--contenders", nargs="+", choices=optional, default=optional)
    parser.add_argument("--threads", type=int, default=core_count())
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' converted networks")
    arguments = parser.parse_args()
    columns = ["encoder", "default", *OWN, *peers.NAMES, "lead over the fastest accurate peer"]
    print(f"Crops or clips a second (mean cosine), on {arguments.threads} threads")
    print(f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if arguments.dataset:
            paths = [video.path for video in read_dataset(arguments.dataset)]
        else:
            paths = footage.dataset(folder, (320, 240), 1, 250)
        for case in arguments.cases:
            print(f"| {' | '.join(measure(case, paths, folder, arguments))} |", flush=True)


if __name__ == "__main__":
    main()
