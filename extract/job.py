"""Bringing a store up to date with a dataset."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from dataclasses import replace as replaced
from functools import cache
from typing import Any

from ..data.datasets.boxes import IgnoreLike, RegionLike
from ..data.datasets.reading import DatasetLike, read_dataset
from ..data.datasets.video import Video
from ..data.errors import some_of
from ..data.files.atomic import PathLike
from ..data.progress import progress_bar
from ..data.store.store import Store
from ..models.registry import plugin_files
from .distributed.cluster import ray_workers
from .distributed.parts import balanced_parts, lengths, part_of
from .distributed.workers import Work, Workers, local_workers
from .engine.writing import Report, log_stored_areas, state_of, write_features
from .extractor import FeatureExtractor
from .recipe import RecipeLike
from .runtime import Runtime
from .threads import core_count
from .video.probe import require_decoder
from .weights import chosen_recipe

log = logging.getLogger(__name__)

_MOST_CHECKING_THREADS = 8
_PARTS_EACH = 8  # so that a quick worker takes over what a slow one would be left with


@dataclass
class Extraction:
    """What a call did, by video id."""

    store: Store
    extracted: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    """Those of `extracted` whose source or area had changed."""
    reused: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """One line for each, with the path, the cause and the remedy."""
    damaged: dict[str, str] = field(default_factory=dict)
    """Videos that are stored although only a part of them could be decoded."""
    displaced: list[str] = field(default_factory=list)
    """Videos that were not extracted, since the store was to keep what else it holds under their ids."""
    elapsed_seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        """Return what `extract --json` prints."""
        return {**vars(self), "store": str(self.store.path)}

    def __repr__(self) -> str:
        counts = f"{len(self.extracted)} extracted, {len(self.reused)} reused, {len(self.failed)} failed"
        return f"Extraction({str(self.store)!r}, {counts})"


def extract(
    dataset: DatasetLike,
    output: PathLike,
    *,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
    recipe: RecipeLike | None = None,
    crops: int | None = None,
    stride_seconds: float | None = None,
    fast: bool | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    part: str | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> Extraction:
    """Put the features of every video in `dataset` into the store `output`, doing only what is missing.

    `recipe` is by default the store's own, or that of the run that `weights` names, or else `clip-whole`.
    `region` zooms in on a part of the frame, and `ignore` blanks parts out.
    `part`, written `I/N`, takes one of N shares of the dataset. `ray` is the address of a cluster to work on.
    A video that cannot be read is listed in the result's `failed` and does not stop the others.
    """
    videos = read_dataset(dataset, normal=normal, fps=fps, region=region, ignore=ignore)
    if part is not None:
        videos = part_of(videos, part)
    store = Store(output, missing_ok=True)
    chosen = chosen_recipe(recipe, weights, store.spec, crops=crops, stride_seconds=stride_seconds, fast=fast)
    encoder = FeatureExtractor(chosen, weights, "cpu" if ray else device)
    with ray_workers(ray, device.lower()) if ray else nullcontext() as cluster:
        result = update_store(
            store, videos, encoder, Runtime(weights, device, decoder, progress), cluster=cluster
        )
    if part is None:  # a part rebuilds only its own share of what they held
        store.set_damaged_shards_aside()
    return result


def update_store(
    store: Store,
    videos: Sequence[Video],
    encoder: FeatureExtractor,
    runtime: Runtime | None = None,
    *,
    replace: bool = True,
    stand_in: bool = True,
    verify: bool = True,
    cluster: Workers | None = None,
) -> Extraction:
    """Extract what the store lacks. Without `replace`, a video whose id is taken is only listed.

    With `stand_in`, stored features serve for a video that is gone, as on a machine that has only the store.
    With `verify`, stored features are read, and extracted again if they are damaged.
    The work goes to the `cluster`, else to the runtime's devices, else to `encoder` alone.
    """
    started = time.monotonic()
    runtime = runtime or Runtime(device=str(encoder.device))
    if cluster is None:
        require_decoder(runtime.decoder, encoder.device)
    store.require_recipe(encoder.recipe.to_json())
    encoder = encoder.continuing(store.spec)
    result = Extraction(store)
    # Stored features are checked, and the videos of a copied dataset are hashed.
    with ThreadPoolExecutor(min(core_count(), _MOST_CHECKING_THREADS)) as pool:
        states = dict(
            zip(videos, pool.map(lambda video: state_of(video, store, verify), videos), strict=True)
        )
    missing = []
    for video, state in states.items():
        if state == "current" or (state == "gone" and stand_in):
            result.reused.append(video.id)
        elif state == "changed" and not replace:
            result.displaced.append(video.id)
        else:
            missing.append(video)
    if stand_in and (gone := [video.id for video, state in states.items() if state == "gone"]):
        log.warning(
            "%d videos were not found, so their stored features stand in: %s", len(gone), some_of(gone)
        )
    if missing:
        workers = cluster or local_workers(runtime.device, missing)
        result.failed |= _extract_missing(store, missing, encoder, runtime, workers)
    result.failed = dict(sorted(result.failed.items()))
    result.extracted = sorted(video.id for video in missing if video.id not in result.failed)
    result.replaced = [v.id for v in missing if states[v] == "changed" and v.id not in result.failed]
    for video_id in sorted([*result.extracted, *result.reused]):
        if damage := store.entries[video_id].damage:
            result.damaged[video_id] = damage
            log.warning("%s: %s; the rest of it is used", video_id, damage)
    flattened = [video_id for video_id in result.extracted if store.entries[video_id].sixteen_bit]
    if flattened and encoder.recipe.sixteen_bit == "top-byte":
        log.warning(
            "%s: only the top 8 of 16 bits were kept, as this store or run records; a new one stretches them",
            some_of(flattened),
        )
    served = {*result.extracted, *result.reused}
    log_stored_areas([video for video in videos if video.id in served], store)
    result.elapsed_seconds = time.monotonic() - started
    return result


def _extract_missing(
    store: Store, videos: list[Video], encoder: FeatureExtractor, runtime: Runtime, workers: Workers | None
) -> dict[str, str]:
    sizes = dict(zip((video.id for video in videos), lengths(videos), strict=True))
    counted = dict.fromkeys(sizes, 0)
    finished = set()
    title = f"extract on {workers.name if workers else encoder.device}"
    with ExitStack() as stack:
        # Drawn at the first report, so that weights that do not load get their one line and no bar.
        drawn = cache(lambda: stack.enter_context(progress_bar(title, sum(sizes.values()), runtime.progress)))

        def report(video: Video, fraction: float) -> None:
            bar = drawn()
            if fraction == 1:
                finished.add(video.id)
            bar.set_postfix_str(f"{len(finished)}/{len(videos)} videos", refresh=False)
            gain = max(int(fraction * sizes[video.id]) - counted[video.id], 0)
            counted[video.id] += gain
            bar.update(gain)

        if workers is None:
            return write_features(store, videos, encoder, runtime.decoder, report)
        return _share_out(store, videos, encoder, runtime.decoder, workers, report)


def _share_out(
    store: Store,
    videos: list[Video],
    encoder: FeatureExtractor,
    decoder: str,
    workers: Workers,
    report: Report,
) -> dict[str, str]:
    store.path.mkdir(parents=True, exist_ok=True)
    work = Work(
        store.path.absolute(),
        encoder.recipe,
        encoder.weights_file().absolute(),
        decoder,
        log.getEffectiveLevel(),
        tuple(plugin_files()),
    )
    placed = [replaced(video, path=video.path.absolute()) for video in videos]
    failed: dict[str, str] = {}
    report(videos[0], 0)
    parts = balanced_parts(placed, min(_PARTS_EACH * workers.count, len(videos)))
    with closing(workers.run(work, parts)) as done:
        for part, failures in done:
            failed |= failures
            for video in part:
                report(video, 1)
    store.refresh()
    # The store has the last word: a worker may have saved some videos before it died, or none that show here.
    unseen = f"a worker's features did not arrive in {store.path}; put it on a disk that all machines share"
    return {
        video.id: failed.get(video.id, f"{video.path}: {unseen}")
        for video in videos
        if state_of(video, store) != "current"
    }
