"""The score above which an event is reported, and how often ordinary video passes it."""

from collections.abc import Sequence

import numpy as np

from .events import EventConfig
from .scoring import VideoScores

_NORMAL_VIDEOS_BELOW_THRESHOLD = 0.9


def hours(videos: Sequence[VideoScores]) -> float:
    return sum(float(np.ptp(video.timeline.seconds)) for video in videos) / 3600


def alarm_threshold(
    normal: Sequence[VideoScores], anomalous: Sequence[VideoScores], alarms_per_hour: float
) -> float:
    """The lowest that keeps the normal videos to that rate, and nine in ten of them silent.

    It is raised further, up to 0.5, where the anomalous videos leave room.
    """
    curves = [video.scores for video in normal]
    quiet = max(
        float(np.quantile([curve.max() for curve in curves], _NORMAL_VIDEOS_BELOW_THRESHOLD)),
        lowest_threshold(curves, int(alarms_per_hour * hours(normal))),
    )
    typical_peak = float(np.median([video.scores.max() for video in anomalous]))
    return max(quiet, min(0.5, (quiet + typical_peak) / 2))


def lowest_threshold(curves: Sequence[np.ndarray], alarm_count: int) -> float:
    """The lowest score that the curves rise past at most `alarm_count` times, as they do any higher one."""
    after = np.concatenate(curves)
    before = np.concatenate([np.append(-1, curve[:-1]) for curve in curves])
    lows, highs = np.sort(before[before < after]), np.sort(after[before < after])
    # Just below a level, an alarm starts at each rise from under it that reaches it.
    alarms = np.searchsorted(lows, highs) - np.searchsorted(highs, highs)
    return float(highs[alarms > alarm_count].max(initial=0))


def false_alarms_per_hour(
    normal: Sequence[VideoScores], classes: list[str], config: EventConfig, threshold: float
) -> float:
    return sum(len(video.find_events(classes, config, threshold)) for video in normal) / hours(normal)
