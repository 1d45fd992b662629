"""Events as WebVTT, which players show over the video."""

import html
from collections.abc import Sequence

from ..detection.events import Event
from .reported_video import as_text


def webvtt(events: Sequence[Event]) -> str:
    """Return the text of a WebVTT file with a cue for each event."""
    # Escaping `>` also keeps a name from holding `-->`, which would end its cue.
    cues = [
        f"{_timestamp(event.start_seconds)} --> {_timestamp(event.end_seconds)}\n"
        f"{html.escape(as_text(event.label), quote=False)} ({event.peak_score:.2f})\n"
        for event in events
    ]
    return "\n".join(["WEBVTT\n", *cues])


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
