"""Time and peak memory on a very long video, on 4K video and on very many videos, each at two sizes.

Extraction replaces the network with a slice of the pixels: its memory is fixed, and its time would hide the
rest. `detect` then runs on that store as users run it, with its report, in a process of its own.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import footage
import torch
from peak_memory import PeakMemory

from lasvad.data import Store, read_dataset
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.job import update_store

# name: frame size, videos, frames each
CASES = {
    "long-small": ((320, 240), 1, 100_000),
    "long": ((320, 240), 1, 1_000_000),
    "4k-small": ((3840, 2160), 1, 250),
    "4k": ((3840, 2160), 1, 2_500),
    "many-small": ((320, 240), 5_000, 16),
    "many": ((320, 240), 50_000, 16),
}


class Slicer(FeatureExtractor):
    def load(self) -> None:
        pass

    def encode(self, clips: torch.Tensor) -> torch.Tensor:
        return clips.flatten(1)[:, ::293][:, :512].float()


def extract(videos: str, store: str) -> None:
    encoder = Slicer(load_recipe("clip"), device="cpu")
    assert not update_store(
        Store(store, missing_ok=True), read_dataset(videos), encoder, progress=False
    ).failed


def measured(*arguments: object) -> str:
    started = time.perf_counter()
    with PeakMemory(with_self=False) as peak:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - started:.1f} s, {peak.bytes / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--extract", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.extract:
        return extract(*arguments.extract)
    print("| case | videos x frames | extract | extract again | detect |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        for case in arguments.cases:
            size, count, frames = CASES[case]
            videos, store = (
                footage.dataset(Path(temporary), size, count, frames)[0].parent,
                Path(temporary, case),
            )
            cells = [measured(__file__, "--extract", videos, store) for _ in range(2)]
            detect = ["detect", videos, "--store", store, "-o", f"{store}-events", "--no-progress"]
            cells.append(measured("-m", "lasvad.pipeline", *detect))
            print(f"| {case} | {count:,} x {frames:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
