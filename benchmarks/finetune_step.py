"""Time and peak memory of one finetuning step at the paper's batch, 64 videos of 32 segments.

Generated 240p video and seeded random weights. The peer is plain PyTorch with the same autocast, which
trains the same weights on the same clips in one pass. Each side's second step is timed.
A CPU needs --videos 1 --segments 8 or so.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import footage
import torch
from peak_memory import PeakMemory
from torch import Tensor

from lasvad.data import Video
from lasvad.extract import load_recipe
from lasvad.extract.engine.messages import Request
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.finetuning.backbone import Backbone
from lasvad.extract.finetuning.loader import load_clips
from lasvad.extract.transforms.augmentation import Augmentation
from lasvad.models.encoders.trainable import train_last_blocks

CASES = {
    f"{name}-{blocks or 'all'}": (name, blocks) for name in ("clip", "c3d", "i3d") for blocks in (2, None)
}


def plain_step(encoder: FeatureExtractor, blocks: int | None, dtype: torch.dtype) -> Callable[[Tensor], None]:
    recipe, device = encoder.recipe, encoder.device
    plain = encoder.load_encoder()
    network = (plain._model.visual if recipe.clip_frames == 1 else plain).to(device)
    blank = torch.zeros(1, recipe.clip_frames, 3, recipe.crop_size, recipe.crop_size, device=device)
    train_last_blocks(network, plain.blocks(), blocks, lambda: network(encoder.normalised(blank)), "plain")
    optimiser = torch.optim.AdamW(
        [weight for weight in network.parameters() if weight.requires_grad], fused=True
    )

    def step(clips: Tensor) -> None:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            features = network(encoder.normalised(clips))
        features.float().mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def measure(case: str, videos: list[Video], arguments: argparse.Namespace) -> list[str]:
    name, blocks = CASES[case]
    encoder = FeatureExtractor(load_recipe(name), "random", arguments.device)
    on_gpu, clock = (
        encoder.device.type == "cuda",
        time.process_time if arguments.cpu_time else time.perf_counter,
    )
    backbone = Backbone(encoder, blocks)
    optimiser = torch.optim.AdamW(backbone.tail.parameters(), fused=True)

    def own_step(chunks: Callable[[], Iterable[Tensor]]) -> None:
        backbone.backpropagate(backbone.tail, chunks, lambda features: features.mean().backward())
        optimiser.step()
        optimiser.zero_grad()

    def timed(step: Callable[[], None]) -> float:
        if on_gpu:
            torch.cuda.synchronize()
        started = clock()
        step()
        if on_gpu:
            torch.cuda.synchronize()
        return clock() - started

    requests = [Request(video, Augmentation(arguments.segments, delay=0.5, zoom=0.9)) for video in videos]
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    with load_clips([requests], encoder.recipe, encoder.device, "auto") as loaded:
        clips = next(loaded)
        attempts = [outcome.attempt for outcome in clips.outcomes.values()]
        chunks = partial(clips.chunks, attempts, backbone.chunk_size)
        with PeakMemory() as peak:  # not timed, as sampling the memory is slow
            own_step(chunks)
        seconds = timed(partial(own_step, chunks))
        on_device = f"{torch.cuda.max_memory_reserved() / 1e9:.1f}" if on_gpu else "-"
        cells = [f"{seconds:.2f}", f"{peak.bytes / 1e9:.1f}", on_device]
        if arguments.alone:
            return [*cells, "-", "-"]
        try:
            peer = partial(plain_step(encoder, blocks, backbone.dtype), torch.cat(list(chunks())))
            peer()
            plain = timed(peer)
        except torch.OutOfMemoryError:
            return [*cells, "out of memory", "-"]
    return [*cells, f"{plain:.2f}", f"{plain / seconds:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--videos", type=int, default=64)
    parser.add_argument("--segments", type=int, default=32)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--alone", action="store_true", help="without the peer, whose memory has no bound")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
    arguments = parser.parse_args()
    print(
        "| case | clips | step, s | peak GB | on the GPU | plain PyTorch, s | speed-up |\n" + "|---" * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        videos = [Video(p.name, p) for p in footage.dataset(Path(folder), (320, 240), arguments.videos, 1000)]
        for case in arguments.cases:
            cells = measure(case, videos, arguments)
            print(f"| {case} | {len(videos) * arguments.segments} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
