"""Extraction on a Ray cluster, whose machines all see the videos and the store at the same paths."""

import importlib.util
import logging
import socket
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from ..data.errors import InputError
from .workers import Part, Work, extract_part

_RETRIES = 3
_MOST_CORES_EACH = 8  # without GPUs: one process feeds this many well, and each holds a copy of the network
_CONNECT_SECONDS = 5


class RayWorkers:
    def __init__(self, ray: Any, device: str) -> None:
        self._ray = ray
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        with_gpus = [node for node in nodes if node.get("GPU")] if device != "cpu" else []
        if not (with_gpus if device == "cuda" else nodes):
            kind = "GPU" if device == "cuda" else "CPU"
            raise InputError(f"the Ray cluster has no {kind} yet; start its workers, or change --device")
        if with_gpus:
            self._cores = max(int(min(node["CPU"] / node["GPU"] for node in with_gpus)), 1)
            self.count = int(sum(node["GPU"] for node in with_gpus))
        else:
            self._cores = min(*(int(node["CPU"]) for node in nodes), _MOST_CORES_EACH)
            self.count = sum(int(node["CPU"]) // self._cores for node in nodes)
        self._device = "cuda" if with_gpus else "cpu"
        self.name = f"{self.count} Ray workers ({self._device})"

    def run(self, work: Work, parts: list[Part]) -> Generator[tuple[Part, dict[str, str]]]:
        ray = self._ray
        # `max_calls=0` keeps a GPU's worker, and so its network, from one part to the next.
        task = ray.remote(
            num_cpus=self._cores, num_gpus=int(self._device == "cuda"), max_retries=_RETRIES, max_calls=0
        )(extract_part)
        busy = {task.remote(work, part, self._device, self._cores): part for part in parts}
        try:
            while busy:
                (done,), _ = ray.wait(list(busy))
                part = busy.pop(done)
                try:
                    yield part, ray.get(done)
                except ray.exceptions.RayTaskError as error:
                    raise (error.cause if isinstance(error.cause, InputError | OSError) else error) from None
                except ray.exceptions.RayError as error:
                    reason = f"its Ray worker kept dying ({type(error).__name__}); run again"
                    yield part, {video.id: f"{video.path}: {reason}" for video in part}
        finally:
            for reference in busy:
                ray.cancel(reference)


@contextmanager
def ray_workers(address: str, device: str) -> Iterator[RayWorkers]:
    """A program that is already connected to a cluster keeps that connection."""
    if not importlib.util.find_spec("ray"):
        raise InputError("--ray needs Ray; install it with `pip install ray`, here and on every worker")
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"Ray gives each worker its own GPU, not '{device}'; use --device auto, cpu or cuda")
    import ray

    if ours := not ray.is_initialized():
        try:
            if address != "auto":  # Ray itself would keep trying for many minutes
                place = urlsplit(address if "//" in address else f"//{address}")
                socket.create_connection((place.hostname, place.port or 0), _CONNECT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Ray cluster answers at '{address}' ({str(error).partition('.')[0]}); "
                "start one with `ray start --head`, and give its HOST:PORT, or `auto`"
            ) from error
        except ray.exceptions.RayError as error:  # such as a missing token
            raise InputError(f"the Ray cluster at '{address}' refused: {error}") from error
    try:
        yield RayWorkers(ray, device)
    finally:
        if ours:
            ray.shutdown()
