"""Encoding videos into shards. One process, each GPU's worker and each Ray task all do it with this."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch

from ...data.datasets.area import WHOLE_FRAME, count_areas
from ...data.datasets.video import Video
from ...data.errors import some_of
from ...data.store.shard import DamagedShardError, Entry, VideoFeatures
from ...data.store.store import Store, StoreWriter
from ..extractor import FeatureExtractor
from ..video.indexing.index import NO_SUCH_FILE
from .messages import Failure
from .runner import Progress, encode_videos
from .unfinished import Unfinished

log = logging.getLogger(__name__)

State = Literal["new", "current", "changed", "gone"]
Report = Callable[[Video, float], None]
"""Takes a video and the share of it that is done."""


def state_of(video: Video, store: Store, verify: bool = True) -> State:
    """Compare a video with its stored features. `gone` means that its source is.

    With `verify` the features are read, and damaged ones count as none.
    """
    if video.id not in store:
        return "new"
    if verify:
        try:
            store[video.id]
        except DamagedShardError:
            return "new"
    entry = store.entries[video.id]
    try:
        same = entry.fingerprint.matches(video.path) and _has_rate(video, entry)
    except FileNotFoundError:
        return "new" if has_other_area(video, store) else "gone"  # those features must not stand in
    except OSError:
        return "new"  # extracting it will report why it cannot be read
    return "current" if same and not has_other_area(video, store) else "changed"


def has_other_area(video: Video, store: Store) -> bool:
    """Say whether a video asks for another area than that of its stored features."""
    return video.id in store and video.area not in (None, store.entries[video.id].area)


def log_stored_areas(videos: Sequence[Video], store: Store) -> None:
    """Say which areas the store has given to those of its videos that ask for none."""
    stored = [store.entries[video.id].area for video in videos if video.area is None]
    if counts := count_areas(area for area in stored if area != WHOLE_FRAME):
        log.info(
            "%s: %d videos keep their stored area (%s); --region 0,0,1,1 watches the whole frame",
            store.path,
            sum(counts.values()),
            some_of(counts, 2),
        )


def _with_stored_area(video: Video, store: Store) -> Video:
    """Give a video that asks for no area that of the features which it replaces."""
    if video.area is None and video.id in store:
        return video.watching(store.entries[video.id].area)
    return video


def _reason(failure: Failure, store: Store) -> str:
    video = failure.video
    if failure.reason == NO_SUCH_FILE and has_other_area(video, store):
        return (
            f"{video.path}: no such file, and its stored features are of {store.entries[video.id].area}, "
            f"not {video.area}; restore the video, or ask for the stored area"
        )
    return str(failure)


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
    left = {video.id: _with_stored_area(video, store) for video in videos}
    recipe = encoder.recipe.to_json()
    unfinished = Unfinished(store.path, recipe)

    def handle(event: VideoFeatures | Failure | Progress) -> None:
        if isinstance(event, Progress):
            report(event.video, min(event.fraction, 0.999))
        elif isinstance(event, Failure):
            failed[event.video.id] = _reason(event, store)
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
