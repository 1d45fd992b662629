"""Frozen against finetuned on a dataset's test rows, with the time and peak memory of `train --finetune`.

The finetuned model is measured even where validation would have kept the frozen one.
Without a dataset: C3D and TACnet, from random weights, on a generated task that only motion can solve.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch
from peak_memory import PeakMemory

from lasvad.data import read_dataset
from lasvad.extract import extract
from lasvad.pipeline import evaluate, train

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers.motion_task import motion_videos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--blocks", default="2")
    parser.add_argument("--epochs", type=int, help="of finetuning")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--store", help="frozen features to reuse")
    arguments = parser.parse_args()
    backbone = {"blocks": arguments.blocks, "precision": arguments.precision, "always_keep": True}
    backbone["epochs"] = arguments.epochs
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if arguments.dataset:
            videos, encoder, head = read_dataset(arguments.dataset), {"recipe": "clip"}, "lasvad"
        else:
            videos, head = motion_videos(folder, {"train": 12, "val": 6, "test": 20}), "tacnet"
            encoder = {"recipe": {"base": "c3d", "segments": 4}, "weights": "random"}
            backbone |= {"batch_size": 4}
        store = extract(videos, arguments.store or folder / "store", **encoder).store.path
        print("| seed | val video AUC, frozen | finetuned | test video AUC, frozen | finetuned ", end="")
        print("| backbone steps | seconds | peak GB | on the GPU | test frame AUC |\n" + "|---" * 10 + "|")
        for seed in arguments.seeds:
            common = {"store": store, "head": head, "seed": seed}
            frozen = train(videos, folder / f"frozen-{seed}", config={"site_model": False}, **common)
            started = time.perf_counter()
            with PeakMemory() as peak:
                tuned = train(
                    videos,
                    folder / f"tuned-{seed}",
                    finetune=True,
                    config={"site_model": False, "backbone": backbone},
                    **common,
                )
            seconds, gpu_bytes = time.perf_counter() - started, torch.cuda.max_memory_reserved()
            tests = (
                evaluate(videos, model=frozen.run, store=store, resamples=0),
                evaluate(videos, folder / f"test-{seed}", model=tuned.run, resamples=0, report=False),
            )
            figures = [run.outcome.validation["video_auc"] for run in (frozen, tuned)]
            figures += [test.video_auc for test in tests]
            cells = [seed, *(f"{value:.3f}" for value in figures), tuned.outcome.finetuning.steps]
            cells += [
                f"{seconds:.0f}",
                f"{peak.bytes / 1e9:.1f}",
                f"{gpu_bytes / 1e9:.1f}" if gpu_bytes else "-",
            ]
            cells.append(", ".join("-" if test.auc is None else f"{test.auc:.3f}" for test in tests))
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
