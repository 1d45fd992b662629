"""Time and peak memory of one finetuning step at the paper's batch, 64 videos of 32 segments.

Generated 240p video and seeded random weights; decoding is counted. A CPU needs --videos 2 or so.
"""

import argparse
import tempfile
import time
from pathlib import Path

import footage
import torch
from peak_memory import PeakMemory

from lasvad.data import Video
from lasvad.extract import load_recipe
from lasvad.extract.engine.messages import Request
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.finetuning.backbone import Backbone
from lasvad.extract.finetuning.loader import load_clips
from lasvad.extract.transforms.augmentation import Augmentation

CASES = {
    f"{name}-{blocks or 'all'}": (name, blocks) for name in ("clip", "c3d", "i3d") for blocks in (2, None)
}


def step(case: str, videos: list[Video], segments: int, device: str) -> list[str]:
    name, blocks = CASES[case]
    encoder = FeatureExtractor(load_recipe(name), "random", device)
    backbone = Backbone(encoder, blocks)
    optimiser = torch.optim.AdamW(backbone.tail.parameters(), fused=True)
    requests = [Request(video, Augmentation(segments, delay=0.5, zoom=0.9)) for video in videos]
    if on_gpu := encoder.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    with PeakMemory() as peak, load_clips([requests], encoder.recipe, encoder.device, "auto") as loaded:
        clips = next(loaded)
        attempts = [outcome.attempt for outcome in clips.outcomes.values()]
        decoded = time.perf_counter()
        backbone.backpropagate(
            backbone.tail, lambda: clips.chunks(attempts, backbone.chunk_size), lambda f: f.mean().backward()
        )
        optimiser.step()
        next(backbone.tail.parameters()).sum().item()  # waits for a GPU
    seconds = decoded - started, time.perf_counter() - decoded
    on_device = f"{torch.cuda.max_memory_reserved() / 1e9:.1f}" if on_gpu else "-"
    return [*(f"{value:.1f}" for value in (*seconds, peak.bytes / 1e9)), on_device]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--videos", type=int, default=64)
    parser.add_argument("--segments", type=int, default=32)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    print("| case | clips | decode, s | step, s | peak GB | on the GPU |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        videos = [Video(p.name, p) for p in footage.dataset(Path(folder), (320, 240), arguments.videos, 1000)]
        for case in arguments.cases:
            cells = step(case, videos, arguments.segments, arguments.device)
            print(f"| {case} | {len(videos) * arguments.segments} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
