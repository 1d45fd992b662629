"""Bringing a store up to date with a dataset."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Literal

from ..data.dataset import DatasetLike, read_dataset
from ..data.errors import some_of
from ..data.files import PathLike
from ..data.progress import progress_bar
from ..data.store import Store, StoreWriter
from ..data.video import Video
from .decoding import Failure, require_decoder
from .encoder import Encoder
from .parts import lengths
from .recipe import RecipeLike
from .runner import Progress, encode_videos
from .weights import chosen_recipe

log = logging.getLogger(__name__)


@dataclass
class Extraction:
    """What a call did, by video id."""

    store: Store
    extracted: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Those of `extracted` whose source had changed."""
    reused: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """One line for each, with the path, the cause and the remedy."""
    damaged: dict[str, str] = field(default_factory=dict)
    """Videos that are stored although only a part of them could be decoded."""
    elapsed_seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "store": str(self.store.path)}


def extract(
    dataset: DatasetLike,
    output: PathLike,
    *,
    recipe: RecipeLike | None = None,
    crops: int | None = None,
    stride_seconds: float | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Extraction:
    """Put the features of every video in `dataset` into the store `output`, doing only what is missing.

    `recipe` is `clip` by default, or that of the run that `weights` names.
    A video that cannot be read is listed in the result's `failed` and does not stop the others.
    """
    videos = read_dataset(dataset)
    encoder = Encoder(
        chosen_recipe(recipe, weights, crops=crops, stride_seconds=stride_seconds), weights, device
    )
    return update_store(Store(output, missing_ok=True), videos, encoder, decoder, progress)


def update_store(
    store: Store,
    videos: Sequence[Video],
    encoder: Encoder,
    decoder: str = "auto",
    progress: bool = True,
    *,
    replace: bool = True,
    stand_in: bool = True,
) -> Extraction:
    """Without `replace`, a video fails if another is stored under its id.

    With `stand_in`, stored features serve for a video that is gone, as on a machine that has only the store.
    """
    started = time.monotonic()
    require_decoder(decoder, encoder.device)
    store.require_recipe(encoder.recipe.to_json())
    result = Extraction(store)
    with ThreadPoolExecutor() as pool:  # a copied dataset has to be hashed again
        states = dict(zip(videos, pool.map(lambda video: _state(store, video), videos), strict=True))
    missing = []
    for video, state in states.items():
        if state == "current" or (state == "gone" and stand_in):
            result.reused.append(video.id)
        elif state == "changed" and not replace:
            result.failed[video.id] = (
                f"{video.path}: {store.path} holds another video as {video.id}; "
                "use another store, or replace it with `lasvad extract`"
            )
        else:
            missing.append(video)
    if stand_in and (gone := [video.id for video, state in states.items() if state == "gone"]):
        log.warning(
            "%d videos were not found, so their stored features stand in: %s", len(gone), some_of(gone)
        )
    if missing:
        _extract_missing(missing, encoder, decoder, progress, result)
    result.replaced = [v.id for v in missing if states[v] == "changed" and v.id not in result.failed]
    for video_id in sorted([*result.extracted, *result.reused]):
        if damage := store.entries[video_id].damage:
            result.damaged[video_id] = damage
            log.warning("%s: %s; the rest of it is used", video_id, damage)
    result.elapsed_seconds = time.monotonic() - started
    return result


def _state(store: Store, video: Video) -> Literal["new", "current", "changed", "gone"]:
    if video.id not in store:
        return "new"
    try:
        return "current" if store.entries[video.id].fingerprint.matches(video.path) else "changed"
    except FileNotFoundError:
        return "gone"
    except OSError:
        return "new"  # extracting it will report why it cannot be read


def _extract_missing(
    videos: list[Video], encoder: Encoder, decoder: str, progress: bool, result: Extraction
) -> None:
    sizes = dict(zip((video.id for video in videos), lengths(videos), strict=True))
    counted = dict.fromkeys(sizes, 0)
    with (
        StoreWriter(result.store, encoder.recipe.to_json()) as writer,
        encode_videos(videos, encoder, decoder) as events,
        progress_bar(f"extract on {encoder.device}", sum(sizes.values()), progress) as bar,
    ):
        for event in events:
            if isinstance(event, Progress):
                video_id, fraction = event.video.id, event.fraction
            elif isinstance(event, Failure):
                video_id, fraction = event.video.id, 1.0
                result.failed[video_id] = str(event)
            else:
                video_id, fraction = event.id, 1.0
                writer.add(event)
                result.extracted.append(video_id)
            writer.save_if_due()
            finished = len(result.extracted) + len(result.failed)
            bar.set_postfix_str(f"{finished}/{len(videos)} videos", refresh=False)
            gain = max(int(fraction * sizes[video_id]) - counted[video_id], 0)
            counted[video_id] += gain
            bar.update(gain)
    result.extracted.sort()
    result.failed = dict(sorted(result.failed.items()))
