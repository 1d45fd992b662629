"""Time LAS-VAD's epochs on made-up CLIP-sized features with UCF-Crime's spread of lengths."""

import argparse
import tempfile
import time
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from lasvad.data import Store, Timeline, Video
from lasvad.data.store.fingerprint import Fingerprint
from lasvad.data.store.shard import VideoFeatures
from lasvad.data.store.store import StoreWriter
from lasvad.extract.devices import resolve_device
from lasvad.models.heads.base import Head, HeadInputs
from lasvad.pipeline.run.config import load_config
from lasvad.pipeline.run.record import build_head
from lasvad.pipeline.training.curves import Curves
from lasvad.pipeline.training.frozen import FrozenStage
from lasvad.pipeline.training.ranks import Ranks
from lasvad.pipeline.training.samples import Samples
from lasvad.pipeline.training.trainer import Trainer
from lasvad.pipeline.training.validation import Validation, Validator

CLASSES = ["normal", *map(str, range(13))]


def make_store(folder: Path, count: int) -> tuple[Store, list[Video]]:
    random = np.random.default_rng(0)
    store = Store(folder, missing_ok=True)
    videos = [Video(str(n), folder, (CLASSES[1 + n % 13],) if n % 2 else ()) for n in range(count)]
    with StoreWriter(store, {}) as writer:
        for video in videos:
            length = int(np.clip(random.lognormal(np.log(140), 1.1), 7, 256))
            features = random.random((length, 10, 512), np.float32)
            timeline = Timeline.strided(np.arange(16 * length + 1) / 30, 16)
            writer.add(VideoFeatures(video.id, features, timeline, "", "", Fingerprint(0, 0, "")))
    return store, videos


@dataclass(frozen=True)
class _Clock(Validator):
    """Notes the time at the end of each epoch, in place of validating."""

    times: list[float] = field(default_factory=list)

    def of_stored(self, head: Head, without: Container[str] = ()) -> Validation:
        self.times.append(time.perf_counter())
        return Validation({"auc": 0.5, "within_video_auc": 0.5}, 0.0, 0.5, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=1610, help="of ten crops each")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    print("| settings | samples | cache, GB | seconds an epoch |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        store, videos = make_store(Path(temporary) / "store", arguments.videos)
        for preset, cache_gb in ((None, 8), ("ucf-crime", 8), (None, 0)):
            config = load_config(None, preset, epochs=2, learning_rate=1e-4)
            head = build_head(
                config, HeadInputs(512, len(CLASSES), torch.randn(len(CLASSES), 2, 512), aligned=True)
            ).to(device)
            samples = Samples(store, videos, CLASSES, config, device, cache_gb)
            clock = _Clock(videos, store, CLASSES, config, Ranks())
            run, stage = Path(temporary) / f"{preset}{cache_gb}", FrozenStage(head, samples, clock)
            Trainer(stage, config, run, Curves(run)).fit(progress=False)
            seconds = clock.times[-1] - clock.times[-2]
            print(
                f"| {preset or 'default'} | {10 * len(videos):,} | {cache_gb} | {seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
