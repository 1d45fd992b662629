"""Resizing the frames of several videos in one call.

On a GPU, a short clip's few frames cost as many kernel launches as a hundred, all under Python's lock.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

_MOST_VALUES = 120_000_000  # in one call; as floats, they take half a gigabyte


@dataclass(frozen=True, eq=False)
class _Call:
    frames: Tensor
    settings: tuple[Any, ...]
    result: Future[Any] = field(default_factory=Future)

    def is_like(self, other: "_Call") -> bool:
        return self.frames.shape[1:] == other.frames.shape[1:] and self.settings == other.settings


class Batched:
    """Lets threads share `function(frames, *settings)`, which must treat each frame on its own.

    One call runs at a time, and takes with it those like it that have queued up meanwhile. Nothing waits for
    a batch to fill, so batches grow only as far as the function is the bottleneck.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._waiting: list[_Call] = []
        self._is_busy = False
        self._changed = threading.Condition()

    def __call__(self, frames: Tensor, *settings: Any) -> Any:
        own = _Call(frames, settings)
        with self._changed:
            self._waiting.append(own)
            self._changed.wait_for(lambda: own.result.done() or not self._is_busy)
            if own.result.done():
                return own.result.result()
            self._is_busy = True
            calls = self._take_with(own)
        try:
            self._run(calls)
        except BaseException as error:  # the other threads must not wait for ever
            for call in calls:
                call.result.set_exception(error)
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()
        return own.result.result()

    def _take_with(self, first: _Call) -> list[_Call]:
        calls, room = [first], _MOST_VALUES - first.frames.numel()
        for call in self._waiting:
            if call is not first and call.is_like(first) and call.frames.numel() <= room:
                calls.append(call)
                room -= call.frames.numel()
        self._waiting = [call for call in self._waiting if call not in calls]
        return calls

    def _run(self, calls: list[_Call]) -> None:
        frames = calls[0].frames if len(calls) == 1 else torch.cat([call.frames for call in calls])
        results = self._function(frames, *calls[0].settings)
        for call in calls:
            call.result.set_result(results[: len(call.frames)])
            results = results[len(call.frames) :]
