"""The events in normal videos, and the thresholds that keep them to a given rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..detection.events import EventConfig, event_ranges, usual_log_odds
from ..detection.thresholds import hours
from ..detection.video_scores import VideoScores

_MOST_ALARMED_SHARE = 0.5
"""Past this share of the time, events merge, so an alarm that never stops would count as a rare one."""
_RANK_GROWTH = 1.5


@dataclass(frozen=True, eq=False)
class FalseAlarms:
    """The events in the normal videos at one threshold."""

    threshold: float
    counts: np.ndarray
    """(normal videos,)"""
    peak_scores: np.ndarray
    """(events,), the highest first."""
    alarmed_share: float
    """The share of the normal videos' time that is inside an event."""

    def __len__(self) -> int:
        return len(self.peak_scores)


class NormalFootage:
    """Normal videos, whose events are wanted at many thresholds."""

    def __init__(self, videos: Sequence[VideoScores], config: EventConfig) -> None:
        self._videos, self._config = videos, config
        self._peak_scores = np.array([video.scores.max() for video in videos], float)
        self._usual: dict[int, np.ndarray] = {}
        self.video_hours = np.array([hours([video]) for video in videos])
        self.hours = float(self.video_hours.sum())

    def false_alarms(self, threshold: float) -> FalseAlarms:
        """Find the events that `detect` would report at `threshold`."""
        counts = np.zeros(len(self._videos), np.int32)
        peak_scores = [np.empty(0)]
        alarmed_seconds = 0.0
        for number in np.flatnonzero(self._peak_scores > threshold).tolist():
            scores, timeline = self._videos[number].scores, self._videos[number].timeline
            if number not in self._usual:
                self._usual[number] = usual_log_odds(scores, timeline, self._config)
            ranges = event_ranges(scores, timeline, self._config, threshold, usual=self._usual[number])
            starts, ends = ranges.T
            counts[number] = len(ranges)
            peak_scores.append(np.array([scores[start:end].max() for start, end in ranges]))
            alarmed_seconds += float((timeline.seconds[ends - 1, 1] - timeline.seconds[starts, 0]).sum())
        alarmed_share = alarmed_seconds / 3600 / self.hours if alarmed_seconds else 0.0
        return FalseAlarms(threshold, counts, np.sort(np.concatenate(peak_scores))[::-1], alarmed_share)

    def sweep(self, limits_per_hour: Sequence[float]) -> tuple[list[FalseAlarms], list[FalseAlarms]]:
        """Lower the threshold until the highest of `limits_per_hour` is passed, or the alarm is mostly on.

        Returns the steps on the way, and for each limit the last threshold before it is first passed.
        """
        steps: list[FalseAlarms] = []
        for threshold in self._falling_thresholds():
            steps.append(self.false_alarms(threshold))
            if len(steps[-1]) > max(limits_per_hour) * self.hours or _is_mostly_on(steps[-1]):
                break
        at_limits = [self._last_within(steps, int(limit * self.hours)) for limit in limits_per_hour]
        return [step for step in steps if not _is_mostly_on(step)], at_limits

    def _falling_thresholds(self) -> Iterator[float]:
        """Yield scores of the normal videos, from the highest to the lowest, at ever wider ranks."""
        scores = np.concatenate([video.scores for video in self._videos])
        scores.sort()
        place = len(scores) - 1
        while place > 0:
            yield float(scores[place])
            if scores[place] == scores[0]:
                return
            next_rank = int((len(scores) - place) * _RANK_GROWTH)
            first_tied = int(np.searchsorted(scores, scores[place]))
            place = min(len(scores) - next_rank, first_tied - 1)
        yield float(scores[0])

    def _last_within(self, steps: Sequence[FalseAlarms], most_events: int) -> FalseAlarms:
        """Find the lowest threshold before the first of `steps` that has over `most_events`."""
        within = steps[0]  # the highest score raises no alarm
        for step in steps:
            found = step
            while len(found) > most_events:  # a higher threshold may cut an event in two, so count again
                found = self.false_alarms(float(found.peak_scores[most_events]))
            if not _is_mostly_on(found):
                within = found
            if len(step) > most_events:
                break
        return within


def _is_mostly_on(alarms: FalseAlarms) -> bool:
    return alarms.alarmed_share > _MOST_ALARMED_SHARE
