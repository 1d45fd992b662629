"""The most memory that this process and its children use at once."""

import contextlib
import threading

import psutil


class PeakMemory:
    """Sampled five times a second. A child counts with the pages that it shares with no other process."""

    def __enter__(self) -> "PeakMemory":
        self.bytes = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        own = psutil.Process()
        while True:
            total = own.memory_info().rss
            for child in own.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    total += child.memory_full_info().uss
            self.bytes = max(self.bytes, total)
            if self._done.wait(0.2):
                return
