"""Time `lasvad extract` beside the scripts of baseline.py on generated video. Model loading is left out.

The speed-up is over the fastest script. `--fast` runs without its gate, as on footage that never rests.
C3D and I3D run on seeded random weights, and so does CLIP with --random-weights. Each case runs in a
fresh process, which holds every network; the peaks are of main memory, decoders included.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import baseline
import footage
import numpy as np
import peers
import psutil
import torch
from peak_memory import PeakMemory

from lasvad.data import Store, Video
from lasvad.extract import Recipe, load_recipe
from lasvad.extract.devices import resolve_device
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.job import update_store
from lasvad.extract.runtime import Runtime
from lasvad.extract.threads import core_count
from lasvad.models.weights.checkpoints import first_line

SMALL, LARGE = (320, 240), (1920, 1080)
# name: recipe, crops, frame size, and (videos, frames each) for a GPU and for a CPU
CASES = {
    "default-240p": ("clip-whole", 3, SMALL, (80, 3000), (4, 250)),
    "default-1080p": ("clip-whole", 3, LARGE, (32, 1000), (4, 250)),
    "clip-240p": ("clip", 1, SMALL, (80, 3000), (4, 750)),
    "clip-240p-long": ("clip", 1, SMALL, (1, 240_000), (1, 2000)),
    "clip-240p-short": ("clip", 1, SMALL, (1500, 60), (32, 60)),
    "clip-240p-10-crops": ("clip", 10, SMALL, (32, 3000), (2, 96)),
    "clip-1080p": ("clip", 1, LARGE, (32, 1000), (4, 500)),
    "clip-1080p-long": ("clip", 1, LARGE, (1, 32_000), (1, 2000)),
    "clip-1080p-short": ("clip", 1, LARGE, (300, 60), (32, 60)),
    "c3d-240p": ("c3d-snippets", 1, SMALL, (32, 2000), (4, 192)),
    "i3d-240p": ("i3d", 1, SMALL, (32, 1000), (4, 128)),
    "c3d-1080p": ("c3d-snippets", 1, LARGE, (16, 1000), (4, 96)),
    "i3d-1080p": ("i3d", 1, LARGE, (16, 1000), (2, 96)),
}
# By the name of the threads that do it; the decoder processes add to `decode`.
STAGES = {"nvdec": "decode", "index": "decode", "pyav": "preprocess", "encode": "encode"}
HEADER = (
    "| case | videos x frames | variant | frames/s | crops/s | x real time | speed-up "
    "| fastest script, frames/s | % of encoder alone | % cores busy | % GPU busy "
    "| CPU s: decode, preprocess, encode, rest | peak GB | the script's peak GB | min cosine |"
)


class Meter(PeakMemory):
    """Also wall time, the CPU time of each stage, and how busy the GPU is."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device, self._threads, self.gpu_percents = device, {}, []

    def __enter__(self) -> "Meter":
        self._started = time.perf_counter(), os.times()
        return super().__enter__()

    def sample(self) -> None:
        super().sample()
        names = {thread.native_id: thread.name for thread in threading.enumerate()}
        for thread in psutil.Process().threads():
            if (name := names.get(thread.id, "")).startswith("lasvad-"):
                self._threads[thread.id] = (
                    STAGES.get(name.split("-")[1]),
                    thread.user_time + thread.system_time,
                )
        if self._device.type == "cuda":
            self.gpu_percents.append(torch.cuda.utilization(self._device))

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._started[0]
        user, system, *children, _ = np.subtract(os.times(), self._started[1])
        super().__exit__()
        self.cpu_seconds = dict.fromkeys(STAGES.values(), 0.0)
        for stage, seconds in self._threads.values():
            if stage:
                self.cpu_seconds[stage] += seconds
        self.cpu_seconds["rest"] = user + system - sum(self.cpu_seconds.values())
        self.cpu_seconds["decode"] += sum(children)


def warm_encoder(recipe: Recipe, weights: str | None, device: torch.device) -> tuple[FeatureExtractor, float]:
    """The encoder, and the inputs a second that it takes with nothing else to do: the pipeline's ceiling."""
    encoder = FeatureExtractor(recipe, weights, device)
    shape = encoder.batch_size, recipe.clip_frames, 3, recipe.crop_size, recipe.crop_size
    clips = torch.randint(256, shape, dtype=torch.uint8, device=device)
    encoder.encode(clips).cpu()
    workers, repeats = (1, 10) if device.type == "cuda" else (core_count(), 4 * core_count())
    threads, started = torch.get_num_threads(), time.perf_counter()
    with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=[1]) as pool:
        torch.cat(list(pool.map(encoder.encode, [clips] * repeats))).cpu()
    torch.set_num_threads(threads)
    return encoder, repeats * len(clips) / (time.perf_counter() - started)


def fastest_script(
    case: str, paths: list[Path], weights: Path, device: torch.device, arguments: argparse.Namespace
) -> tuple[str, Meter, np.ndarray]:
    """Run each script, and return the name, the measurements and the features of the fastest."""
    name, crops, _, *amounts = CASES[case]
    recipe, results = load_recipe(name, crops=crops), []
    inputs = baseline.Inputs(paths, amounts[device.type == "cpu"][1], recipe)
    stem = arguments.keep / ("clip" if recipe.clip_frames == 1 else case.partition("-")[0])
    for script in arguments.scripts:
        try:
            network = baseline.warm_network(script, recipe, weights, device, stem)
            with Meter(device) as meter:
                features = baseline.extract(
                    network, inputs, device, paths[0].parent.with_suffix(".npy"), script
                )
            results.append((script, meter, features))
        except Exception as error:  # torchcodec and the compiler each need libraries of the system
            print(f"{case}: the {script} script cannot run here ({first_line(error)})", flush=True)
    if not results:
        sys.exit("no script ran, so there is nothing to compare with")
    return min(results, key=lambda result: result[1].seconds)


def measure(case: str, arguments: argparse.Namespace, device: torch.device, folder: Path) -> None:
    name, crops, size, *amounts = CASES[case]
    count, frames = amounts[device.type == "cpu"]
    paths = footage.dataset(folder, size, count, frames)
    recipe, videos = load_recipe(name, crops=crops), [Video(path.name, path) for path in paths]
    is_clip = recipe.clip_frames == 1
    weights = "random" if arguments.random_weights or not is_clip else None
    weights_file = FeatureExtractor(recipe, weights, device).weights_file()
    script, plain, expected = fastest_script(case, paths, weights_file, device, arguments)
    variants = [(decoder, False) for decoder in arguments.decoders]
    if is_clip:
        variants.append(("auto", True))
    for decoder, fast in variants:
        encoder, ceiling = warm_encoder(
            load_recipe({"base": name, "gate": False}, crops=crops, fast=fast), weights, device
        )
        store = Store(tempfile.mkdtemp(dir=folder), missing_ok=True)
        with Meter(device) as own:
            update_store(store, videos, encoder, Runtime(None, str(encoder.device), decoder, False))
        features = np.concatenate([store[video.id].features for video in videos])
        centres = features[:, 0], expected.reshape(features.shape)[:, 0]
        frame_rate, crop_rate = count * frames / own.seconds, len(features) * crops / own.seconds
        cells = [
            *(case, f"{count} x {frames:,}", "fast" if fast else decoder),
            *(f"{frame_rate:,.0f}", f"{crop_rate:,.1f}", f"{frame_rate / footage.FPS:,.1f}"),
            *(f"{plain.seconds / own.seconds:.2f}", f"{script}, {count * frames / plain.seconds:,.0f}"),
            f"{100 * crop_rate / ceiling:.0f}",
            f"{100 * sum(own.cpu_seconds.values()) / own.seconds / core_count():.0f}",
            f"{np.mean(own.gpu_percents):.0f}" if own.gpu_percents else "-",
            ", ".join(f"{seconds:.1f}" for seconds in own.cpu_seconds.values()),
            *(f"{meter.bytes / 1e9:.1f}" for meter in (own, plain)),
            f"{torch.cosine_similarity(*map(torch.from_numpy, centres)).min():.4f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--decoders", nargs="+", default=["auto"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random-weights", action="store_true", help="for a machine without a network")
    parser.add_argument("--scripts", nargs="+", choices=baseline.NAMES, help="by default, the fastest here")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' converted networks")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    usual_scripts = ["pytorch", "torchcodec"] if device.type == "cuda" else peers.available()[:1]
    arguments.scripts = arguments.scripts or usual_scripts
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else 'CPU'}, {core_count()} cores")
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        arguments.keep = arguments.keep or Path(folder)
        arguments.keep.mkdir(parents=True, exist_ok=True)
        for case in arguments.cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                fresh.submit(measure, case, arguments, device, Path(folder)).result()


if __name__ == "__main__":
    main()
