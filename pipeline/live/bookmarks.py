"""How far a recorder's files have been scored. A place counts only once its score has settled."""

import math
from collections import deque
from dataclasses import replace

from ...extract.video.live.messages import Opening, Reading, Recording

_ROUNDING_SECONDS = 1e-3


class Bookmarks:
    """Follows one camera's `Reading` messages, which run ahead of its scores."""

    def __init__(self) -> None:
        self._unsettled: deque[Reading] = deque()
        self._changed: dict[str, Recording] = {}
        self._opened: Recording | None = None
        self._crashed_on: str | None = None

    @property
    def has_changes(self) -> bool:
        return bool(self._changed)

    def note(self, news: Opening | Reading) -> None:
        """Take the news that a file is being opened, is being read, or has been read to its end."""
        if isinstance(news, Opening):
            self._opened = news.recording
            return
        if self._unsettled and self._unsettled[-1].recording.name == news.recording.name:
            self._unsettled.pop()
        self._unsettled.append(news)
        if news.recording.done_state:
            self._opened = None

    def place(self, seconds: float) -> tuple[str, float] | None:
        """Return the file that an unsettled time on the camera's clock lies in, and the seconds into it."""
        for reading in reversed(self._unsettled):
            if -math.inf < reading.origin_seconds <= seconds + _ROUNDING_SECONDS:
                return reading.recording.name, max(seconds - reading.origin_seconds, 0.0)
        return None

    def settle(self, seconds: float) -> None:
        """Note that all the scores before this time on the camera's clock are final."""
        while self._unsettled:
            recording = self._unsettled[0].recording
            done_seconds = seconds - self._unsettled[0].origin_seconds
            if recording.done_state and done_seconds >= recording.done_seconds - _ROUNDING_SECONDS:
                self._changed[recording.name] = self._unsettled.popleft().recording
                continue
            if done_seconds > (0 if recording.done_state else recording.done_seconds):
                self._changed[recording.name] = replace(recording, done_seconds=done_seconds, done_state="")
            return

    def break_off(self) -> None:
        """Note that every snippet that has come has settled, so the files that have ended are done."""
        for reading in self._unsettled:
            if reading.recording.done_state:
                self._changed[reading.recording.name] = reading.recording
        self._unsettled.clear()

    def blame_crash(self) -> str | None:
        """Note that the decoder has died. A file on which it does so twice is given up, and named."""
        opened, self._opened = self._opened, None
        if opened is None or opened.name != self._crashed_on:
            self._crashed_on = opened.name if opened else None
            return None
        self._changed[opened.name] = opened
        return opened.name

    def take_changes(self) -> list[Recording]:
        """Return the records that have changed since the last call."""
        changed, self._changed = self._changed, {}
        return list(changed.values())
