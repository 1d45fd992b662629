"""Keeping `report.html` in step with `events.jsonl`, on a thread of its own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ...data.datasets.area import Area
from ...data.files.atomic import PathLike
from ..reports.watched import LoggedEvent, write_watch_page
from .event import LiveEvent
from .ledger import EVENTS_FILE

log = logging.getLogger(__name__)

PAGE_EVENTS = 1000
_LEAST_PAUSE_SECONDS = 1.0
_TIME_SHARE = 0.02  # at most, so a long page is written less often


class PageWriter:
    """Writes the page at once, after each `refresh`, and a last time on `close`."""

    def __init__(
        self, folder: Path, classes: Sequence[str], model: PathLike | None, notices: Callable[[], list[str]]
    ) -> None:
        self._folder, self._classes, self._model, self._notices = folder, classes, model, notices
        self._is_stale, self._closing = threading.Event(), threading.Event()
        self._is_stale.set()
        self._thread = threading.Thread(target=self._run, name="lasvad-page", daemon=True)
        self._thread.start()

    def refresh(self) -> None:
        self._is_stale.set()

    def close(self) -> None:
        self._closing.set()
        self._is_stale.set()
        self._thread.join()

    def _run(self) -> None:
        while self._is_stale.wait():
            self._is_stale.clear()
            is_last, began = self._closing.is_set(), time.thread_time()
            try:
                self._write()
            except OSError as error:
                log.warning("%s: the report cannot be written: %s", self._folder, error.strerror)
            if is_last:
                return
            self._closing.wait(max((time.thread_time() - began) / _TIME_SHARE, _LEAST_PAUSE_SECONDS))

    def _write(self) -> None:
        events = newest_events(self._folder, PAGE_EVENTS + 1)
        notices = self._notices()
        if len(events) > PAGE_EVENTS:
            notices.append(f"These are the last {PAGE_EVENTS:,} events. {EVENTS_FILE} has all.")
        events = events[-PAGE_EVENTS:]
        classes = list(dict.fromkeys([*self._classes, *(event.label for event in events)]))
        write_watch_page(self._folder, events, classes=classes, model=self._model, notices=notices)


def newest_events(folder: Path, count: int) -> list[LoggedEvent]:
    """Read the last events of a folder's log, each as its latest line has it. Other lines are passed over."""
    events = {}
    with suppress(FileNotFoundError), (folder / EVENTS_FILE).open("rb") as file:
        for line in deque(file, maxlen=2 * count):
            with suppress(ValueError):
                event = LiveEvent.from_line(line)
                events[event.id] = _for_the_page(event, folder)
    return list(events.values())[-count:]


def _for_the_page(event: LiveEvent, folder: Path) -> LoggedEvent:
    start_time = datetime.fromisoformat(event.start_time).astimezone()
    clip_start_time = datetime.fromisoformat(event.clip_start_time or event.start_time).astimezone()
    early_seconds = (start_time - clip_start_time).total_seconds()
    return LoggedEvent(
        id=event.id,
        camera=event.camera,
        label=event.label,
        peak_score=event.peak_score,
        threshold=event.threshold,
        start_time=start_time,
        end_time=datetime.fromisoformat(event.end_time or event.start_time).astimezone(),
        clip=folder / event.clip if event.clip and event.clip_seconds else None,
        clip_start_time=clip_start_time,
        clip_seconds=event.clip_seconds or 0,
        snapshot=folder / event.snapshot if event.snapshot else None,
        scores=[(early_seconds + seconds, score) for seconds, score in event.scores],
        classes=event.classes,
        box=event.box,
        area=Area(event.region, event.ignore),
    )
