"""Following one camera's events as its scores settle, by the rules of `detect`."""

import numpy as np

from ...data.datasets.area import Area
from ...data.timeline import Timeline
from ..detection.events import Event, event_ranges, usual_log_odds
from ..detection.scorers.base import Scorer
from .causal import Settled, as_video_scores
from .window import Window

LONGEST_EVENT_SECONDS = 3600.0
"""An event is ended at this length. If it goes on, another is announced."""


class EventTracker:
    """Says when an event starts, and when no later score could continue it."""

    def __init__(self, scorer: Scorer, threshold: float, area: Area) -> None:
        self._classes, self._config = scorer.classes, scorer.event_config
        self._threshold, self._area = threshold, area
        self.past = Window(self._config.usual_seconds)
        """The latest scores, whose median is the camera's usual one."""
        self._open: Window | None = None

    def add(self, snippet: Settled) -> None:
        """Take the next settled snippet. An alarm opens an event, unless one is open."""
        seconds = snippet.start_seconds, snippet.end_seconds
        self.past.append({"scores": snippet.arrays["scores"]}, *seconds)
        if self._open is None and snippet.arrays["scores"][0] > self._threshold:
            self._open = Window(np.inf)
        if self._open is not None:
            usual = usual_log_odds(self.past.arrays["scores"], self.past.timeline, self._config, causal=True)
            self._open.append(snippet.arrays | {"usual": usual[-1:]}, *seconds)

    @property
    def event(self) -> Event | None:
        """The open event, as far as it has come."""
        if self._open is None:
            return None
        scores = as_video_scores(self._open.arrays, self._open.timeline).in_frame(self._area)
        usual = self._open.arrays["usual"]
        return scores.find_events(self._classes, self._config, self._threshold, causal=True, usual=usual)[0]

    @property
    def is_over(self) -> bool:
        """Whether an event is open that not even an alarm in the very next snippet would continue."""
        if self._open is None:
            return False
        arrays, timeline = self._open.arrays, self._open.timeline
        end_seconds = timeline.seconds[-1, 1]
        if end_seconds - timeline.seconds[0, 0] >= LONGEST_EVENT_SECONDS:
            return True
        longer = Timeline(
            np.vstack([timeline.frames, timeline.frames[-1] + 1]),
            np.vstack([timeline.seconds, [end_seconds, end_seconds]]),
        )
        scores, usual = np.append(arrays["scores"], np.float32(1)), np.append(arrays["usual"], 0)
        return len(event_ranges(scores, longer, self._config, self._threshold, causal=True, usual=usual)) > 1

    def close(self) -> Event | None:
        """End the open event, if there is one, and return it."""
        event, self._open = self.event, None
        return event
