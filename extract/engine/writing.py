"""Encoding videos into shards. One process, each GPU's worker and each Ray task all do it with this."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch

from ...data.datasets.video import Video
from ...data.store.shard import DamagedShardError, Entry, VideoFeatures
from ...data.store.store import Store, StoreWriter
from ..extractor import FeatureExtractor
from .messages import Failure
from .runner import Progress, encode_videos
from .unfinished import Unfinished

State = Literal["new", "current", "changed", "gone"]
Report = Callable[[Video, float], None]
"""Takes a video and the share of it that is done."""


def state_of(video: Video, store: Store) -> State:
    """Compare a video with its stored features. Damaged ones count as none; `gone` means its source is."""
    if video.id not in store:
        return "new"
    try:
        stored = store[video.id]
    except DamagedShardError:
        return "new"
    try:
        same = stored.fingerprint.matches(video.path) and _has_rate(video, store.entries[video.id])
    except FileNotFoundError:
        return "gone"
    except OSError:
        return "new"  # extracting it will report why it cannot be read
    return "current" if same else "changed"


def _has_rate(video: Video, entry: Entry) -> bool:
    """A folder of frames has other times, and may have other snippets, once it is given another rate."""
    if video.fps is None or not video.path.is_dir():
        return True
    return math.isclose(entry.duration_seconds, entry.frame_count / video.fps, abs_tol=1e-5)


def write_features(
    store: Store,
    videos: Sequence[Video],
    encoder: FeatureExtractor,
    decoder: str,
    report: Report = lambda *_: None,
) -> dict[str, str]:
    """Encode videos into the store, and return the reason for each that failed, by id."""
    failed: dict[str, str] = {}
    left = {video.id: video for video in videos}
    recipe = encoder.recipe.to_json()
    unfinished = Unfinished(store.path, recipe)

    def handle(event: VideoFeatures | Failure | Progress) -> None:
        if isinstance(event, Progress):
            report(event.video, min(event.fraction, 0.999))
        elif isinstance(event, Failure):
            failed[event.video.id] = str(event)
            report(left.pop(event.video.id), 1)
        else:
            writer.add(event)
            if unfinished.holds(event.fingerprint):
                writer.save()
                unfinished.discard(event.fingerprint)
            report(left.pop(event.id), 1)
        writer.save_if_due()

    with StoreWriter(store, recipe) as writer:
        while left:
            try:
                with encode_videos(list(left.values()), encoder, decoder, unfinished) as events:
                    for event in events:
                        handle(event)
            except torch.OutOfMemoryError:  # outside the network, which recovers by itself
                encoder.halve_batches()
    return failed
