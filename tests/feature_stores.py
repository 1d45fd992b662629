"""Small stores and manifests for the tests of import, export and compare."""

import numpy as np

from lasvad.data import Store
from lasvad.data.fingerprint import Fingerprint
from lasvad.data.layouts.sampling import Sampling
from lasvad.data.shard import VideoFeatures
from lasvad.data.store import StoreWriter


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def make_store(path, features, pooled_frames=None):
    """A row for every 16 frames, or else segments of videos that are `pooled_frames` long."""
    with StoreWriter(Store(path, missing_ok=True), {"encoder": "test"}) as writer:
        for video_id, values in features.items():
            sampling = Sampling(segments=len(values)) if pooled_frames else Sampling(stride_frames=16)
            timeline = sampling.timeline(len(values), np.arange((pooled_frames or 16 * len(values)) + 1) / 30)
            writer.add(VideoFeatures(video_id, values, timeline, "test", "cpu", Fingerprint(0, 0, "")))
    return path


def make_manifest(folder, lengths):
    path = folder / "videos.csv"
    path.write_text("video,frames\n" + "".join(f"{name},{count or ''}\n" for name, count in lengths.items()))
    return path


def make_frame_folder(folder, frame_count):
    from PIL import Image

    folder.mkdir(parents=True)
    for number in range(frame_count):
        Image.new("RGB", (16, 16)).save(folder / f"{number:03d}.jpg")
