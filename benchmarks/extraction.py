"""Time `lasvad extract` beside baseline.py on generated video. Model loading is left out on both sides.

C3D and I3D run on seeded random weights, and so does CLIP with --random-weights.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import baseline
import footage
import numpy as np
import open_clip
import torch
from safetensors.torch import save_file

from lasvad.data import Store, Video
from lasvad.extract import Recipe, load_recipe
from lasvad.extract.encoder import Encoder
from lasvad.extract.hardware import resolve_device
from lasvad.extract.job import update_store
from lasvad.extract.stages import core_count

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from checkpoint_files import write_random_checkpoint

SMALL, LARGE = (320, 240), (1920, 1080)
# name: recipe, crops, frame size, and (videos, frames each) for a GPU and for a CPU
CASES = {
    "clip-240p": ("clip", 1, SMALL, (80, 3000), (4, 500)),
    "clip-240p-long": ("clip", 1, SMALL, (1, 240_000), (1, 2000)),
    "clip-240p-short": ("clip", 1, SMALL, (1500, 60), (32, 60)),
    "clip-240p-10-crops": ("clip", 10, SMALL, (32, 3000), (2, 96)),
    "clip-1080p": ("clip", 1, LARGE, (32, 1000), (4, 500)),
    "clip-1080p-long": ("clip", 1, LARGE, (1, 32_000), (1, 2000)),
    "clip-1080p-short": ("clip", 1, LARGE, (300, 60), (32, 60)),
    "c3d-240p": ("c3d-snippets", 1, SMALL, (32, 2000), (4, 192)),
    "i3d-240p": ("i3d", 1, SMALL, (32, 1000), (4, 128)),
}


@cache
def random_weights(encoder: str, folder: Path) -> Path:
    path = folder / f"{encoder}.safetensors"
    if config := open_clip.get_model_config(encoder):
        torch.manual_seed(0)
        save_file(open_clip.CLIP(**config).state_dict(), path)
        return path
    return write_random_checkpoint(encoder, path)


@cache
@torch.inference_mode()
def warm_encoder(recipe: Recipe, weights: Path | None, device: torch.device) -> tuple[Encoder, float]:
    """The encoder, and the inputs a second that it takes with nothing else to do: the pipeline's ceiling."""
    encoder = Encoder(recipe, weights, device)
    shape = encoder.batch_size, recipe.clip_frames, 3, recipe.crop_size, recipe.crop_size
    clips = torch.randint(256, shape, dtype=torch.uint8, device=device)
    encoder.encode(clips).cpu()
    repeats = 10 if device.type == "cuda" else 3
    started = time.perf_counter()
    torch.cat([encoder.encode(clips) for _ in range(repeats)]).cpu()
    return encoder, repeats * len(clips) / (time.perf_counter() - started)


@cache
def warm_baseline(name: str, weights: Path | None, device: torch.device) -> Callable:
    recipe = load_recipe(name)
    network = baseline.load_network(recipe, weights, device)
    shape = baseline.batch_size(recipe, device), 3, recipe.clip_frames, recipe.crop_size, recipe.crop_size
    with torch.inference_mode(), torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
        network(torch.randn(shape, device=device).squeeze(2)).cpu()
    return network


def measure(case: str, arguments: argparse.Namespace, device: torch.device, folder: Path) -> None:
    name, crops, size, *amounts = CASES[case]
    count, frames = amounts[device.type == "cpu"]
    paths = footage.dataset(folder, size, count, frames)
    recipe = load_recipe(name, crops=crops)
    weights = random_weights(recipe.encoder, folder) if arguments.random_weights or name != "clip" else None
    encoder, ceiling = warm_encoder(recipe, weights, device)
    if not arguments.no_baseline:
        network = warm_baseline(name, weights, device)
        started = time.perf_counter()
        expected = baseline.extract(
            network, baseline.Inputs(paths, frames, recipe), device, folder / "plain.npy"
        )
        baseline_seconds = time.perf_counter() - started
    for decoder in arguments.decoders:
        store = Store(tempfile.mkdtemp(dir=folder), missing_ok=True)
        videos = [Video(path.name, path) for path in paths]
        seconds = update_store(store, videos, encoder, decoder, progress=False).elapsed_seconds
        features = np.concatenate([store[video.id].features for video in videos])
        cells = [case, f"{count} x {frames:,}", decoder, f"{count * frames / seconds:,.0f}"]
        cells += [f"{len(features) * crops / seconds:,.1f}", f"{ceiling:,.1f}"]
        if not arguments.no_baseline:
            centres = features[:, 0], expected.reshape(features.shape)[:, 0]
            cosine = torch.cosine_similarity(*map(torch.from_numpy, centres)).min()
            cells += [
                f"{count * frames / baseline_seconds:,.0f}",
                f"{baseline_seconds / seconds:.2f}",
                f"{cosine:.5f}",
            ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--decoders", nargs="+", default=["auto"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random-weights", action="store_true", help="for a machine without a network")
    parser.add_argument("--no-baseline", action="store_true")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else 'CPU'}, {core_count()} cores")
    print("| case | videos x frames | decoder | frames/s | crops/s | encoder alone ", end="")
    print("| baseline frames/s | speed-up | min cosine |\n" + "|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for case in arguments.cases:
            measure(case, arguments, device, Path(folder))


if __name__ == "__main__":
    main()
