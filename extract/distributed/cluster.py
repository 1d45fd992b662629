"""Extraction on a Ray cluster, whose machines all see the videos and the store at the same paths."""

import importlib.util
import logging
import socket
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ...data.errors import InputError
from .workers import Part, Work, extract_part

_RETRIES = 3
_MOST_CORES_EACH = 8  # without GPUs: one process feeds this many well, and each holds a copy of the network
_CONNECT_SECONDS = 5
_CLIENT_PORT = 10001  # Ray's default


class _Actor:
    """A worker process, which keeps its network from one part to the next."""

    def started(self) -> None:
        """Return once the cluster has found room for it."""

    def extract_part(self, work: Work, videos: Part, device: str, cores: int) -> dict[str, str]:
        return extract_part(work, videos, device, cores)


@dataclass(frozen=True)
class _Assignment:
    """A part, and how many workers have died at it."""

    part: Part
    deaths: int = 0


class RayWorkers:
    """One actor for each of a cluster's GPUs, or for each group of its cores."""

    def __init__(self, ray: Any, device: str) -> None:
        self._ray = ray
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        with_gpus = [node for node in nodes if node.get("GPU")] if device != "cpu" else []
        usable = with_gpus if device == "cuda" else nodes
        if not usable:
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
        """Extract the parts, and yield each as it finishes, with its failures.

        An actor holds one GPU for life, whereas a task's process would be reused and keep its first GPU.
        Only an actor that has started gets a part, so none waits for a GPU that another job holds.
        """
        ray = self._ray
        actor_class = ray.remote(num_cpus=self._cores, num_gpus=int(self._device == "cuda"))(_Actor)
        waiting = [_Assignment(part) for part in reversed(parts)]
        calls: dict[Any, tuple[Any, _Assignment | None]] = {}  # without an assignment, the actor is starting
        parts_left, failed_starts = len(parts), 0

        def start_actor() -> None:
            actor = actor_class.remote()
            calls[actor.started.remote()] = actor, None

        try:
            for _ in range(min(self.count, len(parts))):
                start_actor()
            while parts_left:
                (done,), _ = ray.wait(list(calls))
                actor, assigned = calls[done]
                try:
                    failures = ray.get(done)
                except ray.exceptions.RayTaskError as error:
                    if isinstance(error.cause, InputError | OSError):
                        raise error.cause from None
                    raise
                except ray.exceptions.RayError as error:
                    ray.kill(actor)
                    del calls[done]
                    if assigned is None:
                        failed_starts += 1
                        if failed_starts > _RETRIES * self.count:
                            raise  # it holds the worker's traceback, such as of a failed import
                    elif assigned.deaths < _RETRIES:
                        waiting.append(_Assignment(assigned.part, assigned.deaths + 1))
                    else:
                        parts_left -= 1
                        reason = f"its Ray worker kept dying ({type(error).__name__}); run again"
                        yield assigned.part, {video.id: f"{video.path}: {reason}" for video in assigned.part}
                    if waiting:
                        start_actor()
                    continue
                del calls[done]
                if waiting:
                    following = waiting.pop()
                    call = actor.extract_part.remote(work, following.part, self._device, self._cores)
                    calls[call] = actor, following
                else:
                    ray.kill(actor)  # which frees its GPU, also for the successor of one that dies
                if assigned is not None:
                    parts_left -= 1
                    yield assigned.part, failures
        finally:
            for actor, _ in calls.values():
                ray.kill(actor)


@contextmanager
def ray_workers(address: str, device: str) -> Iterator[RayWorkers]:
    """Connect to a cluster and give its workers. A program that is already connected stays so."""
    if not importlib.util.find_spec("ray"):
        raise InputError("--ray needs Ray; install it with `pip install ray`, here and on every worker")
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"Ray gives each worker its own GPU, not '{device}'; use --device auto, cpu or cuda")
    import ray

    was_connected = ray.is_initialized()
    if not was_connected:
        _connect(ray, address)
    try:
        yield RayWorkers(ray, device)
    finally:
        if not was_connected:
            ray.shutdown()


def _connect(ray: Any, address: str) -> None:
    host, reached = "HOST", False
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            place = urlsplit(address if "//" in address else f"//{address}")
            socket.create_connection((place.hostname, place.port or 0), _CONNECT_SECONDS).close()
            host, reached = place.netloc.rpartition(":")[0], True
        ray.init(address, logging_level=logging.ERROR)
    except ray.exceptions.RayError as error:  # such as a missing token
        raise InputError(f"the Ray cluster at '{address}' refused: {error}") from error
    except (OSError, ValueError) as error:
        if "No node info found" in str(error.__cause__):
            raise InputError(
                f"the Ray cluster at '{address}' answers, but this machine is not one of its nodes; "
                f"use --ray ray://{host}:{_CLIENT_PORT}, or first join it with "
                f"`ray start --address {address} --num-cpus 0 --num-gpus 0`"
            ) from error
        cause = str(error).partition("\n")[0]
        if reached:
            raise InputError(
                f"'{address}' answers, but Ray cannot connect to it ({cause}); give the head's HOST:6379 "
                f"on one of the cluster's nodes, or ray://HOST:{_CLIENT_PORT} on any machine"
            ) from error
        raise InputError(
            f"no Ray cluster answers at '{address}' ({cause.partition('.')[0]}); "
            "start one with `ray start --head`, and give its HOST:PORT, or `auto`"
        ) from error
