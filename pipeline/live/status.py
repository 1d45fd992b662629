"""How each camera is doing."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from .event import LiveEvent, local_time, new_id

log = logging.getLogger(__name__)

OFFLINE_ALERT_SECONDS = 30.0
"""A camera that comes back sooner raises no alert."""
_RECENT_SECONDS = 60.0  # of footage
_NOTABLE_SHARE, _NOTABLE_SECONDS = 0.05, 2.0


@dataclass
class CameraStatus:
    """One camera's state, and its totals since the watch began."""

    camera: str
    source: str
    """Without any password or path of an address."""
    state: Literal["waiting", "watching", "offline", "finished"] = "waiting"
    reason: str | None = None
    """Why it is offline."""
    score: float | None = None
    delay_seconds: float | None = None
    """From the arrival of a live camera's latest snippet to its first score."""
    scored_seconds: float = 0.0
    skipped_seconds: float = 0.0
    """Footage that was left out in order to keep up."""
    skipped_share: float = 0.0
    """The same, as a share of about the last minute."""
    event_count: int = 0
    outage_count: int = 0

    def __str__(self) -> str:
        parts = [f"offline, as {self.reason}" if self.state == "offline" else self.state]
        if self.state == "watching" and self.score is not None:
            parts.append(f"score {self.score:.2f}")
        if self.state == "watching" and self.delay_seconds is not None:
            parts.append(f"{self.delay_seconds:.1f} s behind")
        if self.state == "watching" and self.skipped_share >= _NOTABLE_SHARE:
            parts.append(f"leaving out {self.skipped_share:.0%} to keep up")
        minutes, seconds = divmod(round(self.scored_seconds), 60)
        parts.append(f"{minutes // 60}:{minutes % 60:02}:{seconds:02} scored")
        parts.append("1 event" if self.event_count == 1 else f"{self.event_count} events")
        return f"{self.camera}: {', '.join(parts)}"


class Health:
    """Keeps a camera's status, logs its changes, and raises an alert for a long outage."""

    def __init__(
        self, status: CameraStatus, alert: Callable[[LiveEvent], None], outage: LiveEvent | None
    ) -> None:
        """`outage` is any alert of an earlier run that the camera is offline."""
        self.status, self._alert = status, alert
        self._offline_at = math.inf  # by `time.monotonic`
        self._outage = outage
        self._recent_seconds = self._recent_skipped_seconds = 0.0
        self._has_warned = False

    def scored(self, seconds: float, score: float, due: float) -> None:
        """Note that a snippet of this length has been scored, which was `due` at this `time.monotonic`."""
        status = self.status
        if status.state != "watching":
            log.info("%s: watching %s", status.camera, status.source)
        if self._outage:
            self._alert(replace(self._outage, state="online", end_time=local_time(time.time()), reason=None))
        self._offline_at, self._outage = math.inf, None
        status.state, status.reason, status.score = "watching", None, score
        status.delay_seconds = None if math.isinf(due) else max(time.monotonic() - due, 0)
        status.scored_seconds += seconds
        self._count(seconds, 0)

    def skipped(self, seconds: float) -> None:
        """Note that footage has been left out."""
        self.status.skipped_seconds += seconds
        self._count(seconds, seconds)
        is_notable = self.status.skipped_share >= _NOTABLE_SHARE
        if is_notable and self._recent_skipped_seconds >= _NOTABLE_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: this machine cannot keep up, so the camera is sampled less often; "
                "use --fast, smaller streams or fewer cameras",
                self.status.camera,
            )

    def _count(self, seconds: float, skipped_seconds: float) -> None:
        kept = math.exp(-seconds / _RECENT_SECONDS)
        self._recent_seconds = kept * self._recent_seconds + seconds
        self._recent_skipped_seconds = kept * self._recent_skipped_seconds + skipped_seconds
        self.status.skipped_share = self._recent_skipped_seconds / (self._recent_seconds or 1)
        self._has_warned &= self._recent_skipped_seconds > _NOTABLE_SECONDS / 10

    def offline(self, reason: str) -> None:
        """Note that the camera gives no frames. It is told after every failed try, and logs only news."""
        status = self.status
        if status.state != "offline":
            status.outage_count += 1
            self._offline_at = time.monotonic()
        if reason != status.reason:
            log.warning("%s: offline, as %s", status.camera, reason)
        status.state, status.reason = "offline", reason

    def check_outage(self) -> None:
        """Raise the alert once the camera has been offline for long enough."""
        offline_seconds = time.monotonic() - self._offline_at
        if offline_seconds >= OFFLINE_ALERT_SECONDS and not self._outage:
            camera, since = self.status.camera, time.time() - offline_seconds
            self._outage = LiveEvent(
                id=new_id(camera, since),
                camera=camera,
                state="offline",
                label="offline",
                start_time=local_time(since),
                reason=self.status.reason,
            )
            self._alert(self._outage)
