"""Extraction in several processes that write to one store: here, one for each of a machine's GPUs."""

import logging
import os
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import torch
from joblib.externals.loky import ProcessPoolExecutor

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.store.store import Store
from ...models.registry import load_plugin
from ..devices import make_current, resolve_device, resolve_devices
from ..engine.writing import state_of, write_features
from ..extractor import FeatureExtractor
from ..recipe import Recipe, weights_errors
from ..threads import core_count
from .parts import size_bytes

_LEAST_BYTES_EACH = 500e6  # of video: about what a GPU gets through while another process starts

Part = list[Video]


@dataclass(frozen=True)
class Work:
    """What is the same for every part. Paths are absolute."""

    store: Path
    recipe: Recipe
    weights: Path
    decoder: str
    log_level: int
    plugins: tuple[Path, ...] = ()


class Workers(Protocol):
    """Processes that extract parts of a dataset."""

    name: str
    count: int

    def run(self, work: Work, parts: list[Part]) -> Generator[tuple[Part, dict[str, str]]]:
        """Extract the parts, and yield each as it finishes, with its failures."""


def extract_part(work: Work, videos: Part, device: str, cores: int) -> dict[str, str]:
    """Extract a part in a worker, and return its failures. What is already saved is not done again."""
    os.environ["LOKY_MAX_CPU_COUNT"] = str(cores)  # which `core_count` obeys
    torch.set_num_threads(cores)
    log = logging.getLogger("lasvad")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(work.log_level)
    if not work.store.is_dir():
        raise InputError(
            f"{work.store}: a worker cannot see it; put the store and the videos on a shared disk"
        )
    with weights_errors():
        for plugin in work.plugins:
            load_plugin(plugin)
    store = Store(work.store, missing_ok=True)
    missing = [video for video in videos if state_of(video, store) != "current"]
    return write_features(store, missing, _encoder(work.recipe, work.weights, device), work.decoder)


@lru_cache(maxsize=1)
def _encoder(recipe: Recipe, weights: Path, device: str) -> FeatureExtractor:
    """Make this worker's extractor. A machine that lacks the file fetches weights of the same hash."""
    make_current(resolve_device(device))
    encoder = FeatureExtractor(recipe, weights if weights.exists() else None, device)
    if encoder.recipe != recipe:
        raise InputError(f"{weights}: a worker finds another file there; give every machine the same weights")
    return encoder


def _end_with(parent: int) -> None:
    """End this worker when its parent dies, or it would hold its GPU for hours."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers:
    """One process for each device. Unlike `multiprocessing`, loky does not rerun the caller's script."""

    def __init__(self, devices: Sequence[torch.device]) -> None:
        self._devices = [str(device) for device in devices]
        self.name, self.count = ", ".join(self._devices), len(devices)

    def run(self, work: Work, parts: list[Part]) -> Generator[tuple[Part, dict[str, str]]]:
        """Extract the parts, and yield each as it finishes, with its failures."""
        cores = max(core_count() // self.count, 1)
        waiting = parts[::-1]
        workers = [
            (device, ProcessPoolExecutor(1, initializer=_end_with, initargs=[os.getpid()]))
            for device in self._devices
        ]
        idle = workers[::-1]
        busy: dict[Future[dict[str, str]], tuple[tuple[str, ProcessPoolExecutor], Part]] = {}
        try:
            while waiting or busy:
                while waiting and idle:
                    worker, part = idle.pop(), waiting.pop()
                    device, executor = worker
                    future = executor.submit(extract_part, work, part, device, cores)
                    busy[future] = worker, part
                for future in wait(busy, return_when=FIRST_COMPLETED).done:
                    worker, part = busy.pop(future)
                    if isinstance(future.exception(), BrokenExecutor):
                        raise InputError(
                            f"the worker on {worker[0]} died, perhaps for want of memory; "
                            "the same command continues from here"
                        )
                    idle.append(worker)
                    yield part, future.result()
        finally:
            for _, executor in workers:
                executor.shutdown(kill_workers=True)


def local_workers(device: str, videos: Sequence[Video]) -> LocalWorkers | None:
    """Choose this machine's workers, or None if this process should do the work alone.

    Of GPUs that the user did not list, only as many are used as the work repays.
    """
    devices = resolve_devices(device)[: len(videos)]
    if len(devices) > 1 and "," not in device:
        total_bytes = sum(map(size_bytes, videos))
        devices = devices[: int(total_bytes / max(_LEAST_BYTES_EACH, 1))]
    return LocalWorkers(devices) if len(devices) > 1 else None
