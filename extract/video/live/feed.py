"""The parent's end of a camera's process, which is started again whenever it crashes or hangs."""

import pickle
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..isolation.process import start_worker
from .messages import Crashed, Finished, Message, Offline, Order, Packet, Pulse, Skipped, Snippet
from .streams import FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS

LATE_SECONDS = 1.0
"""A snippet that has waited this long gives way to a newer one."""
_WAITING_SNIPPETS, _WAITING_MESSAGES = 4, 2000
_HANG_SECONDS = 60.0  # beyond the time-outs that the process keeps itself


class Feed:
    """Holds a camera's next few messages. A recording waits for room; a live camera drops what is late."""

    def __init__(self, order: Callable[[], Order], on_news: Callable[[], None]) -> None:
        """`order` is asked at each start of the process. `on_news` is called from another thread."""
        self._order, self._on_news = order, on_news
        self._waiting: deque[Message] = deque()
        self._snippets: deque[Snippet] = deque()
        self._is_digested = True  # whether the taker has come back after its last message
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._deadline: float | None = None
        self._thread = threading.Thread(target=self._run, name="lasvad-feed", daemon=True)
        self._thread.start()

    @property
    def has_news(self) -> bool:
        return bool(self._waiting)

    def take(self) -> list[Message]:
        """Return the waiting messages, up to and including the first snippet."""
        if self._process and time.monotonic() > (self._deadline or float("inf")):
            self._process.kill()
        messages: list[Message] = []
        with self._changed:
            self._drop_late()
            self._is_digested = not self._waiting
            while self._waiting:
                messages.append(self._waiting.popleft())
                if isinstance(messages[-1], Snippet):
                    self._snippets.popleft()
                    break
            self._changed.notify_all()
        return messages

    def close(self) -> None:
        """End the process."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
            if self._process:
                self._process.kill()
        self._thread.join(5)  # a process that waits for a dead network drive cannot be killed

    def _drop_late(self) -> None:
        while len(self._snippets) > 1 and time.monotonic() - self._snippets[0].due > LATE_SECONDS:
            late = self._snippets.popleft()
            self._waiting[self._waiting.index(late)] = Skipped(late.end_seconds - late.start_seconds)

    def _put(self, message: Message) -> None:
        with self._changed:
            self._waiting.append(message)
            self._is_digested = False
            if isinstance(message, Snippet):
                self._snippets.append(message)
            if not isinstance(message, Packet) or len(self._waiting) >= _WAITING_MESSAGES // 2:
                self._on_news()
            self._drop_late()
            while len(self._snippets) > _WAITING_SNIPPETS or len(self._waiting) > _WAITING_MESSAGES:
                if self._closed.is_set():
                    return
                self._changed.wait(0.1)
                self._drop_late()

    def _run(self) -> None:
        wait_seconds = FIRST_WAIT_SECONDS
        while not self._closed.is_set():
            began, order = time.monotonic(), self._order()
            last = self._relay(order)
            if isinstance(last, Finished) or self._closed.is_set():
                return
            if not isinstance(last, Offline):
                self._put(Offline("its decoder crashed or hung"))
            self._put(Crashed())
            if order.once:
                self._put(Finished())
                return
            if time.monotonic() - began > LONGEST_WAIT_SECONDS:
                wait_seconds = FIRST_WAIT_SECONDS
            with self._changed:  # the next order must know what became of these messages
                self._changed.wait_for(lambda: self._is_digested or self._closed.is_set())
            self._closed.wait(wait_seconds)
            wait_seconds = min(2 * wait_seconds, LONGEST_WAIT_SECONDS)

    def _relay(self, order: Order) -> Message | None:
        """Start the process, pass on its messages until it ends, and return the last of them."""
        last = None
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            with self._changed:
                if self._closed.is_set():
                    return None
                self._process = process = start_worker(f"{__package__}.worker", subprocess.DEVNULL)
            with process:
                try:
                    assert process.stdin and process.stdout
                    pickle.dump(order, process.stdin)
                    process.stdin.flush()
                    while not (isinstance(last, Finished) or self._closed.is_set()):
                        self._deadline = time.monotonic() + _HANG_SECONDS + 6 * order.timeout_seconds
                        last = pickle.load(process.stdout)  # only our own child writes to this pipe
                        self._deadline = None
                        if not isinstance(last, Pulse):
                            self._put(last)
                finally:
                    self._deadline = None
                    process.kill()
        return last
