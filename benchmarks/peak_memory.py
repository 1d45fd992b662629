"""The most memory that this process and its children use at once."""

import contextlib
import threading

import psutil


class PeakMemory:
    """Sampled five times a second. A page that several processes share is split between them."""

    def __init__(self, with_self: bool = True) -> None:
        self.bytes = 0
        self._with_self = with_self
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="benchmark")

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.2):
            self.sample()

    def sample(self) -> None:
        own, total = psutil.Process(), 0
        for process in [own] * self._with_self + own.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
        self.bytes = max(self.bytes, total)
