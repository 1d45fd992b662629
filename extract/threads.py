"""Threads joined by bounded queues, which stop together."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Generic, Self, TypeVar

import joblib

Item = TypeVar("Item")


def core_count() -> int:
    """Count the cores that this process may use, given quotas, affinity and torchrun's other processes."""
    return max(joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


class ClosedError(Exception):
    """The channel takes or gives nothing more."""


class Channel(Generic[Item]):
    """A bounded queue that can be closed, and whose readers may each accept only some items."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: list[Item] = []
        self._closed = False
        self._lock = threading.Lock()
        self._emptied = threading.Condition(self._lock)
        # Each idle reader waits alone: waking two dozen for every item would cost more than a short clip.
        self._idle: dict[threading.Condition, Callable[[Item], bool]] = {}

    def put(self, item: Item, *, wait: bool = True) -> None:
        """Add an item once there is room. A reader that hands work back must not `wait` for itself."""
        with self._lock:
            self._emptied.wait_for(lambda: self._closed or not wait or len(self._items) < self._capacity)
            if self._closed:
                raise ClosedError
            self._items.append(item)
            self._wake_a_reader()

    def extend(self, items: Iterable[Item]) -> None:
        """Add items at once, whatever the capacity."""
        with self._lock:
            self._items.extend(items)
            self._wake_a_reader()

    def __len__(self) -> int:
        return len(self._items)

    def take(self, accept: Callable[[Item], bool] = lambda _: True) -> Iterator[Item]:
        """Yield acceptable items, oldest first, until the channel is closed and holds none."""
        filled = threading.Condition(self._lock)
        while True:
            with self._lock:
                while (position := self._first_accepted(accept)) is None:
                    if self._closed:
                        return
                    self._idle[filled] = accept
                    filled.wait()
                item = self._items.pop(position)
                self._emptied.notify()
                self._wake_a_reader()  # this one may have been woken for an item that it then left
            yield item

    def _first_accepted(self, accept: Callable[[Item], bool]) -> int | None:
        return next((position for position, item in enumerate(self._items) if accept(item)), None)

    def _wake_a_reader(self) -> None:
        if not self._items:
            return
        for filled, accept in self._idle.items():
            if any(map(accept, self._items)):
                del self._idle[filled]
                filled.notify()
                return

    def close(self, *, discard: bool = False) -> None:
        """Refuse further items. Readers still get those that are held, unless they are discarded."""
        with self._lock:
            self._closed = True
            if discard:
                self._items.clear()
            for condition in (self._emptied, *self._idle):
                condition.notify_all()
            self._idle.clear()


class Stages:
    """A group of threads and their channels, which stop together.

    An error in any thread closes every channel, and is raised again on leaving the `with` block.
    """

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._on_stop: list[Callable[[], None]] = []
        self._errors: list[BaseException] = []
        self._exits = ExitStack()
        self.on_exit = self._exits.callback
        """Registers a call for when every thread has ended."""

    def channel(self, capacity: int) -> Channel[Any]:
        """Make a channel that closes when the threads stop."""
        channel: Channel[Any] = Channel(capacity)
        self._on_stop.append(lambda: channel.close(discard=True))
        return channel

    def on_stop(self, action: Callable[[], None]) -> None:
        """Register a call that makes a blocked thread stop."""
        self._on_stop.append(action)

    def start(
        self, name: str, work: Callable[[], None], count: int, then: Callable[[], None] | None = None
    ) -> None:
        """Run `work` in `count` threads; the last one to finish calls `then`."""
        finish_order = itertools.count(1)

        def run() -> None:
            try:
                work()
                if next(finish_order) == count and then:
                    then()
            except ClosedError:
                pass
            except BaseException as error:
                self._errors.append(error)
                self._stop()

        for number in range(count):
            thread = threading.Thread(target=run, name=f"lasvad-{name}-{number}", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _stop(self) -> None:
        for action in list(self._on_stop):
            action()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        for thread in self._threads:
            thread.join()
        self._exits.close()
        if self._errors:
            raise self._errors[0]
