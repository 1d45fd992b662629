"""A time-out for NVDEC, which has to run in this process to share its memory with torch."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, TypeVar

from ...threads import ClosedError, Stages
from ..frame_batch import DeclinedError
from . import process

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_POLL_SECONDS = 0.2
_WIND_DOWN_SECONDS = 2.0


class Watchdog:
    """Gives up on a read that hangs. A thread cannot be killed, so each read gets one to leave behind."""

    def __init__(self, stages: Stages) -> None:
        self.tripped = False
        """After one hang no more reads start, as each might cost another time-out and thread."""
        self._stopping = threading.Event()
        stages.on_stop(self._stopping.set)

    def watch(self, read: Callable[[Callable[[], None]], Generator[Item, None, None]]) -> Iterator[Item]:
        """Yield the items of `read(pulse)`, which calls `pulse` as a sign of life."""
        if self.tripped:
            raise DeclinedError("it hung earlier")
        asks: queue.SimpleQueue[bool] = queue.SimpleQueue()
        replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        alive_at, abandoned = 0.0, False

        def pulse() -> None:
            nonlocal alive_at
            if abandoned:
                raise ClosedError
            alive_at = time.monotonic()

        def serve() -> None:
            try:
                with closing(read(pulse)) as items:
                    while asks.get():
                        replies.put(next(items))
            except BaseException as error:
                replies.put(error)

        def ask() -> Any:
            pulse()
            asks.put(True)
            while not self._stopping.is_set():
                try:
                    return replies.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    if time.monotonic() - alive_at > process.TIMEOUT_SECONDS:
                        self.tripped = True
                        log.warning("NVDEC stopped answering; the remaining videos are decoded on the CPU")
                        return DeclinedError(f"it hung for {process.TIMEOUT_SECONDS:.0f} s")
            return ClosedError()

        thread = threading.Thread(target=serve, name="lasvad-watched", daemon=True)
        thread.start()
        try:
            while not isinstance(reply := ask(), BaseException):
                yield reply
        finally:
            abandoned = True
            asks.put(False)
            thread.join(_WIND_DOWN_SECONDS)  # a sound decoder must not be at work when Python exits
        if not isinstance(reply, StopIteration):
            raise reply
