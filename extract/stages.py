"""Threads joined by bounded queues, which stop together."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

import joblib

Item = TypeVar("Item")


def core_count() -> int:
    """Cores that this process may use: container quotas and affinity count."""
    return joblib.cpu_count()


class ClosedError(Exception):
    """The channel takes or gives nothing more."""


class Channel(Generic[Item]):
    """A bounded queue that can be closed, and whose readers may be choosy."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: list[Item] = []
        self._closed = False
        lock = threading.Lock()
        self._filled, self._emptied = threading.Condition(lock), threading.Condition(lock)

    def put(self, item: Item, *, wait: bool = True) -> None:
        """A reader that hands work back must not `wait`, or it could be waiting for itself."""
        with self._emptied:
            self._emptied.wait_for(lambda: self._closed or not wait or len(self._items) < self._capacity)
            if self._closed:
                raise ClosedError
            self._items.append(item)
            self._filled.notify_all()

    def take(self, accept: Callable[[Item], bool] = lambda _: True) -> Iterator[Item]:
        """Acceptable items, oldest first, until the channel is closed and holds none."""
        while True:
            with self._filled:
                self._filled.wait_for(lambda: self._closed or any(map(accept, self._items)))
                position = next((at for at, item in enumerate(self._items) if accept(item)), None)
                if position is None:
                    return
                item = self._items.pop(position)
                self._emptied.notify()
            yield item

    def close(self, *, discard: bool = False) -> None:
        with self._filled:
            self._closed = True
            if discard:
                self._items.clear()
            self._filled.notify_all()
            self._emptied.notify_all()


class Stages:
    """An error in any thread closes every channel, and is raised again on leaving the `with` block."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._on_stop: list[Callable[[], None]] = []
        self._errors: list[BaseException] = []

    def channel(self, capacity: int) -> Channel[Any]:
        channel: Channel[Any] = Channel(capacity)
        self._on_stop.append(lambda: channel.close(discard=True))
        return channel

    def on_stop(self, action: Callable[[], None]) -> None:
        self._on_stop.append(action)

    def start(
        self, name: str, work: Callable[[], None], count: int, then: Callable[[], None] | None = None
    ) -> None:
        """Run `work` in `count` threads; the last one to finish calls `then`."""
        tickets = list(range(count))

        def run() -> None:
            try:
                work()
                if tickets.pop() == 0 and then:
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
        if self._errors:
            raise self._errors[0]
