"""Times for a camera's frames, whatever its timestamps do."""

import time
from collections import deque

_REORDER_FRAMES = 16
_DRIFT_SECONDS = 30.0
_CATCH_UP = 0.9  # a burst is played a little fast, so that its delay wears off
_LONGEST_BURST_SECONDS = 20.0


class Timestamps:
    """Puts the packets of one connection or file on the camera's clock, and takes out any jump."""

    def __init__(self, start_seconds: float, step_seconds: float, first_stamp: float | None = None) -> None:
        """`step_seconds` is the usual time between frames. `first_stamp` is that of the first frame shown."""
        self.latest_seconds = start_seconds
        self._reorder_seconds = max(_REORDER_FRAMES * step_seconds, 1.0)
        self._offset = None if first_stamp is None else start_seconds - first_stamp
        self._previous_stamp: float | None = None
        self._is_first = True

    def place(self, stamp: float | None, fallback_seconds: float, longest_seconds: float) -> float:
        """Return the time of the packet with this timestamp.

        It comes `fallback_seconds` after the latest if its stamp is missing, stands still, runs backwards,
        or is more than `longest_seconds` ahead.
        """
        seconds = self.latest_seconds + (0 if self._is_first else fallback_seconds)
        if stamp is not None:
            if self._offset is not None and stamp != self._previous_stamp:
                step_seconds = stamp + self._offset - self.latest_seconds
                is_too_far = step_seconds > longest_seconds + self._reorder_seconds
                is_too_early = step_seconds < -self._reorder_seconds and not self._is_first
                if not (is_too_far or is_too_early):
                    seconds = stamp + self._offset
            self._offset = seconds - stamp
        self._previous_stamp, self._is_first = stamp, False
        self.latest_seconds = max(self.latest_seconds, seconds)
        return seconds


class Arrivals:
    """Relates a live camera's clock to this machine's, from when its packets arrive."""

    def __init__(self) -> None:
        self.due = 0.0
        """When a player would show the latest packet, by `time.monotonic`. HLS sends seconds at once."""
        self._latest_seconds: float | None = None
        self._lags: deque[tuple[float, float]] = deque()  # rising: when each was seen, and how large it was

    def note(self, seconds: float, arrival: float) -> None:
        """Note that the footage up to `seconds` had arrived at this `time.monotonic`."""
        step_seconds = 0 if self._latest_seconds is None else seconds - self._latest_seconds
        self._latest_seconds = seconds
        self.due = min(max(self.due + _CATCH_UP * step_seconds, arrival), arrival + _LONGEST_BURST_SECONDS)
        while self._lags and self._lags[-1][1] >= arrival - seconds:
            self._lags.pop()
        self._lags.append((arrival, arrival - seconds))
        while self._lags[0][0] < arrival - _DRIFT_SECONDS:
            self._lags.popleft()

    @property
    def epoch(self) -> float:
        """The Unix time at which the camera's clock showed zero, by its quickest recent packet."""
        return self._lags[0][1] + time.time() - time.monotonic()
