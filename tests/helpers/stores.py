"""Stores of made-up features, and the manifests that go with them."""

import hashlib
from dataclasses import replace

import numpy as np
from PIL import Image

from lasvad.data import Store, Timeline, Video
from lasvad.data.datasets.video import Interval
from lasvad.data.interchange.sampling import Sampling
from lasvad.data.store.fingerprint import Fingerprint
from lasvad.data.store.shard import VideoFeatures
from lasvad.data.store.store import StoreWriter
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor


def video_features(video_id, features):
    timeline = Timeline.strided(np.arange(16 * len(features) + 1) / 25, 16)
    fingerprint = Fingerprint(0, 0, hashlib.sha256(features.tobytes()).hexdigest())
    return VideoFeatures(video_id, features.astype(np.float32), timeline, "pyav", "cpu", fingerprint)


def write_store(path, videos, recipe=None):
    with StoreWriter(Store(path, missing_ok=True), recipe or {"name": "made up"}) as writer:
        for video in videos:
            writer.add(video)
    return Store(path)


def labelled_store(path, tiny, count=48, snippets=(8, 30), crops=1):
    """Videos, the last quarter of them test rows, and a store of their features under the tiny recipe.

    Each class shifts some snippets in a direction of its own.
    """
    random = np.random.default_rng(0)
    directions = dict(zip(["fire", "fight"], random.normal(size=(2, 32)), strict=True))
    videos, stored = [], []
    for number in range(count):
        length = int(random.integers(*snippets))
        features = 0.5 * random.normal(size=32) + 0.4 * random.normal(size=(length, crops, 32)) + 1
        labels, events = (), ()
        if number % 2:
            labels = ("fire" if number % 4 == 1 else "fight",)
            start = int(random.integers(length // 2))
            end = start + length // 3
            features[start:end] += directions[labels[0]]
            events = (Interval(16 * start, 16 * end),)
        split = "test" if number >= 0.75 * count else "train"
        name = f"v{number:02d}.mp4"
        videos.append(Video(name, path / name, labels, split, events, group=str(number // 4)))
        stored.append(video_features(name, features))
    recipe = FeatureExtractor(load_recipe(tiny["recipe"], crops=crops), tiny["weights"], "cpu").recipe
    return videos, write_store(path, stored, recipe.to_json())


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def make_store(path, features, pooled_frames=None):
    """A row for every 16 frames, or else segments of videos that are `pooled_frames` long."""
    videos = []
    for video_id, values in features.items():
        sampling = Sampling(segments=len(values)) if pooled_frames else Sampling(stride_frames=16)
        timeline = sampling.timeline(len(values), np.arange((pooled_frames or 16 * len(values)) + 1) / 30)
        videos.append(replace(video_features(video_id, values), timeline=timeline))
    return write_store(path, videos, {"encoder": "test"}).path


def make_manifest(folder, lengths):
    path = folder / "videos.csv"
    path.write_text("video,frames\n" + "".join(f"{name},{count or ''}\n" for name, count in lengths.items()))
    return path


def make_frame_folder(folder, frame_count):
    folder.mkdir(parents=True)
    for number in range(frame_count):
        Image.new("RGB", (16, 16)).save(folder / f"{number:03d}.jpg")
