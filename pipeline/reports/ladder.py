"""The events that a ladder of thresholds would raise, for the page's slider."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..detection.events import UNNAMED, Event, EventConfig, event_ranges, usual_log_odds
from .reported_video import ReportedVideo

# A trained model's scores crowd at both ends.
_THRESHOLDS = (0.01, 0.02, *(step / 20 for step in range(1, 20)), 0.98, 0.99, 0.995, 0.999)
MOST_EVENTS = 100_000
"""Below the detector's own threshold, the ladder ends once it holds this many different events."""


@dataclass(slots=True)
class LadderEvent:
    """An event that is the same at every threshold of the ladder from `lowest` to `highest`."""

    label: str
    start_seconds: float
    end_seconds: float
    peak_score: float
    peak_seconds: float
    lowest: float
    highest: float
    reported: Event | None = None
    """The event as it was reported, if it is one of the detector's own threshold."""


@dataclass(frozen=True)
class Ladder:
    """Rising thresholds, and each video's events at any of them."""

    thresholds: list[float]
    events: dict[ReportedVideo, list[LadderEvent]]


def ladder_thresholds(others: Iterable[float] = ()) -> list[float]:
    """List the slider's thresholds, with `others` among them, in rising order."""
    return sorted({*_THRESHOLDS, *others})


def build_ladder(
    videos: Sequence[ReportedVideo],
    classes: Sequence[str],
    config: EventConfig,
    own_threshold: float | None,
    others: Iterable[float] = (),
) -> Ladder:
    """Find the events at each threshold, by the rules of `detect`. `classes` begin with `normal`."""
    own = [] if own_threshold is None else [own_threshold]
    descents = [_Descent(video, classes, config) for video in videos]
    thresholds = []
    for threshold in reversed(ladder_thresholds([*own, *others])):
        is_optional = own_threshold is None or threshold < own_threshold
        if is_optional and sum(len(descent.events) for descent in descents) > MOST_EVENTS:
            break
        thresholds.append(threshold)
        for descent in descents:
            if threshold == own_threshold:
                descent.take_reported(threshold)
            else:
                descent.lower_to(threshold)
    return Ladder(thresholds[::-1], {descent.video: descent.events for descent in descents})


class _Descent:
    """One video's events as the threshold falls. One that keeps its frames is kept once."""

    def __init__(self, video: ReportedVideo, classes: Sequence[str], config: EventConfig) -> None:
        self.video, self._classes, self._config = video, classes, config
        self.events: list[LadderEvent] = []
        self._peak_score = video.scores.scores.max()
        self._latest: dict[tuple[int, int], LadderEvent] = {}

    def lower_to(self, threshold: float) -> None:
        """Find the events at the next threshold."""
        if self._peak_score > threshold:
            scores = self.video.scores
            ranges = event_ranges(scores.scores, scores.timeline, self._config, threshold, usual=self._usual)
            self._note(ranges, threshold)

    def take_reported(self, threshold: float) -> None:
        """Take the video's own events for the next threshold's, so that the page agrees with the tables."""
        frames = [(event.start_frame, event.end_frame) for event in self.video.events]
        ranges = np.searchsorted(self.video.edge_frames, np.reshape(frames, (-1, 2)))
        for noted, event in zip(self._note(ranges, threshold), self.video.events, strict=True):
            noted.label, noted.reported = event.label, event

    def _note(self, ranges: np.ndarray, threshold: float) -> list[LadderEvent]:
        """Record the events of snippet `ranges`, (events, 2), and return them."""
        earlier, self._latest = self._latest, {}
        for start, end in ranges.tolist():
            event = earlier.get((start, end))
            if event is None:
                event = self._event(start, end, threshold)
                self.events.append(event)
            event.lowest = threshold
            self._latest[start, end] = event
        return list(self._latest.values())

    def _event(self, start: int, end: int, threshold: float) -> LadderEvent:
        scores, edge_seconds = self.video.scores.scores, self.video.edge_seconds
        peak = start + scores[start:end].argmax()
        return LadderEvent(
            label=self._label(start, end),
            start_seconds=float(edge_seconds[start]),
            end_seconds=float(edge_seconds[end]),
            peak_score=float(scores[peak]),
            peak_seconds=float(edge_seconds[peak]),
            lowest=threshold,
            highest=threshold,
        )

    def _label(self, start: int, end: int) -> str:
        if self._class_scores is None:
            return self._classes[1] if len(self._classes) == 2 else UNNAMED
        totals = self._class_scores[start:end, 1:].sum(axis=0, dtype=np.float64)
        return self._classes[1 + totals.argmax()]

    @cached_property
    def _class_scores(self) -> np.ndarray | None:
        return self.video.scores.class_scores  # a file of scores reads them each time

    @cached_property
    def _usual(self) -> np.ndarray:
        return usual_log_odds(self.video.scores.scores, self.video.scores.timeline, self._config)
