"""What `watch` announces: one line of `events.jsonl`."""

import json
import re
import secrets
import unicodedata
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import TypeAdapter

from ...data.datasets.area import WHOLE_BOX, Box
from ...data.datasets.start_times import time_text

ID_PATTERN = r"\d{8}T\d{6}Z-[\w-]*-[0-9a-f]{6}"


@dataclass(frozen=True, kw_only=True)
class LiveEvent:
    """The start or the end of an event. Times are in ISO 8601, and paths lead from the output folder."""

    id: str
    """The same at the start and at the end, and in every copy of an alert."""
    camera: str
    state: Literal["start", "end", "offline", "online"]
    """The last two are about the camera itself. They are sent as alerts, but are not logged."""
    label: str
    start_time: str
    end_time: str | None = None
    peak_score: float = 0.0
    threshold: float = 0.0
    classes: dict[str, float] = field(default_factory=dict, hash=False)
    """Up to three classes, the likeliest first, each with its share of the event's score."""
    box: Box | None = None
    """Where the picture departed most from the camera's usual one, if that is what raised the alarm."""
    snapshot: str | None = None
    clip: str | None = None
    clip_start_time: str | None = None
    clip_seconds: float | None = None
    recording: str | None = None
    """The recorder's file in which the event starts."""
    recording_seconds: float | None = None
    reason: str | None = None
    """Why an event was cut short, or a camera is offline."""
    region: Box = WHOLE_BOX
    ignore: tuple[Box, ...] = ()
    scores: tuple[tuple[float, float], ...] = field(default=(), repr=False)
    """At the end: the score's curve, as pairs of seconds from the event's start and a score."""

    @classmethod
    def from_line(cls, line: str | bytes) -> Self:
        """Read what `to_line` gave. Anything else raises a `ValueError`."""
        return _ADAPTER.validate_python(json.loads(line))  # type: ignore[return-value]

    def to_line(self) -> str:
        """Return the event as JSON, on one line."""
        return json.dumps(asdict(self))

    @property
    def headline(self) -> str:
        """What has happened, and where."""
        if self.state in ("offline", "online"):
            return f"{self.camera}: {self.state}"
        return f"{self.camera}: {self.label} {'started' if self.state == 'start' else 'ended'}"

    def __str__(self) -> str:
        start = datetime.fromisoformat(self.start_time)
        end = datetime.fromisoformat(self.end_time or self.start_time)
        text = f"{end:%Y-%m-%d %H:%M:%S} {self.headline}"
        if self.end_time:
            text += f" after {(end - start).total_seconds():.0f} s"
        if self.state in ("start", "end"):
            text += f", score {self.peak_score:.2f}"
        if self.reason:
            text += f", as {self.reason}"
        return f"{text} ({self.id})"


_ADAPTER = TypeAdapter(LiveEvent)


def new_id(camera: str, unix_time: float) -> str:
    """Make an id that sorts by time, and is safe as a file's name whatever the camera is called."""
    plain = unicodedata.normalize("NFKD", camera).encode("ascii", "ignore").decode()
    words = "-".join(re.findall(r"\w+", plain))[:40]
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y%m%dT%H%M%SZ}-{words}-{secrets.token_hex(3)}"


def local_time(unix_time: float) -> str:
    """Write a time in this machine's zone, with its offset."""
    return time_text(datetime.fromtimestamp(round(unix_time, 3)).astimezone())
