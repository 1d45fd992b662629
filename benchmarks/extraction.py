"""Time `lasvad extract` beside baseline.py on generated video. Model loading is left out on both sides."""

import argparse
import tempfile
import time
from pathlib import Path

import baseline
import footage
import numpy as np
import open_clip
import torch
from safetensors.torch import save_file

from lasvad.data import Store, Video
from lasvad.extract import load_recipe
from lasvad.extract.encoder import Encoder
from lasvad.extract.hardware import core_count, resolve_device
from lasvad.extract.job import update_store

SMALL, LARGE = (320, 240), (1920, 1080)
# name: frame size, crops, and (videos, frames each) for a GPU and for a CPU
CASES = {
    "240p": (SMALL, 1, (100, 3000), (4, 750)),
    "240p-long": (SMALL, 1, (1, 300_000), (1, 3000)),
    "240p-clips": (SMALL, 1, (2000, 60), (48, 60)),
    "240p-10-crops": (SMALL, 10, (32, 3000), (2, 160)),
    "1080p": (LARGE, 1, (48, 1000), (4, 500)),
    "1080p-long": (LARGE, 1, (1, 48_000), (1, 2000)),
    "1080p-clips": (LARGE, 1, (400, 60), (32, 60)),
}


def random_weights(folder: Path) -> Path:
    torch.manual_seed(0)
    model = open_clip.CLIP(**open_clip.get_model_config("ViT-B-16-quickgelu"))
    save_file(model.state_dict(), folder / "random.safetensors")
    return folder / "random.safetensors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--decoders", nargs="+", default=["auto"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random-weights", action="store_true", help="for a machine without a network")
    parser.add_argument("--no-baseline", action="store_true")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(
        f"{hardware}, {core_count()} cores, {'seeded random' if arguments.random_weights else 'real'} weights"
    )
    print(
        "| case | videos x frames | decoder | frames/s | crops/s | baseline frames/s | speed-up | min cosine |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        weights = random_weights(folder) if arguments.random_weights else None
        model = None if arguments.no_baseline else baseline.load_model(weights, device)
        for name in arguments.cases:
            size, crops, *amounts = CASES[name]
            count, frames = amounts[device.type == "cpu"]
            paths = footage.dataset(folder, size, count, frames)
            encoder = Encoder(load_recipe(crops=crops), weights, device)
            warm_up(encoder, model)
            if model:
                started = time.perf_counter()
                expected = baseline.extract(model, paths, frames, crops, folder / "baseline.npy")
                baseline_seconds = time.perf_counter() - started
            for decoder in arguments.decoders:
                store = Store(folder / f"store-{name}-{decoder}", missing_ok=True)
                videos = [Video(path.name, path) for path in paths]
                seconds = update_store(store, videos, encoder, decoder, progress=False).elapsed_seconds
                features = np.concatenate([store[video.id].features for video in videos])
                row = f"| {name} | {count} x {frames:,} | {decoder} | {count * frames / seconds:,.0f} "
                row += f"| {len(features) * crops / seconds:,.1f} "
                if model:
                    # The two order their crops differently; the baseline's fifth is the centre.
                    pair = features[:, 0], expected.reshape(features.shape)[:, min(4, crops - 1)]
                    cosine = torch.cosine_similarity(*map(torch.from_numpy, pair)).min()
                    row += f"| {count * frames / baseline_seconds:,.0f} | {baseline_seconds / seconds:.2f} | {cosine:.5f} |"
                print(row, flush=True)


@torch.inference_mode()
def warm_up(encoder: Encoder, model: torch.nn.Module | None) -> None:
    crops = torch.randint(256, (encoder.batch_size, 3, 224, 224), dtype=torch.uint8, device=encoder.device)
    encoder.encode(crops).cpu()
    if model:
        with torch.autocast(encoder.device.type, torch.float16, enabled=crops.is_cuda):
            model.encode_image(crops.float()).cpu()


if __name__ == "__main__":
    main()
