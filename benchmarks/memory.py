"""Peak memory and time of extraction and scoring for one video of a given length.

The network is replaced by a slice of the pixels: its memory is fixed, and its time would hide the rest.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import footage
import torch

from lasvad.data import Store, Video
from lasvad.extract import load_recipe
from lasvad.extract.encoder import Encoder
from lasvad.extract.job import update_store
from lasvad.pipeline import TrainConfig
from lasvad.pipeline.run import build_head
from lasvad.pipeline.scoring import score_videos


class Slicer(Encoder):
    def load(self) -> None:
        pass

    def encode(self, clips: torch.Tensor) -> torch.Tensor:
        return clips.flatten(1)[:, :512].float()


def peak_mb() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=int)
    frames = parser.parse_args().frames
    with tempfile.TemporaryDirectory() as folder:
        (path,) = footage.dataset(Path(folder), (320, 240), 1, frames)
        store, encoder = Store(Path(folder) / "store", missing_ok=True), Slicer(load_recipe(), device="cpu")
        seconds = update_store(store, [Video("v", path)], encoder, progress=False).elapsed_seconds
        print(f"{frames:,} frames: extracted in {seconds:.1f} s, peak {peak_mb()}")
        head = build_head(TrainConfig(), 512, torch.randn(14, 9, 512), aligned=True)
        started = time.perf_counter()
        list(score_videos(head, store.values(), chunk_steps=256))
        print(f"scored in {time.perf_counter() - started:.1f} s, peak {peak_mb()}")


if __name__ == "__main__":
    main()
