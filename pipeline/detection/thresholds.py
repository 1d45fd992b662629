"""The score above which an event is reported, and how often ordinary video passes it."""

from collections.abc import Callable, Sequence

import numpy as np

from .events import Event
from .video_scores import VideoScores

_NORMAL_VIDEOS_BELOW_THRESHOLD = 0.9


def hours(videos: Sequence[VideoScores]) -> float:
    return sum(float(np.ptp(video.timeline.seconds)) for video in videos) / 3600


def alarm_threshold(
    normal: Sequence[VideoScores],
    anomalous: Sequence[VideoScores],
    most_per_hour: float,
    find_events: Callable[[VideoScores, float], list[Event]],
) -> tuple[float, float]:
    """A threshold that keeps the normal videos to that many events an hour, and their rate at it.

    Nine in ten of them stay silent, and it is higher still, up to 0.5, where the anomalous ones leave room.
    """
    quiet = float(np.quantile([video.scores.max() for video in normal], _NORMAL_VIDEOS_BELOW_THRESHOLD))
    typical_peak = float(np.median([video.scores.max() for video in anomalous]))
    threshold, allowed = max(quiet, min(0.5, (quiet + typical_peak) / 2)), int(most_per_hour * hours(normal))
    while True:
        peaks = sorted(event.peak_score for video in normal for event in find_events(video, threshold))
        if len(peaks) <= allowed:
            return threshold, len(peaks) / hours(normal)
        threshold = peaks[-allowed - 1]  # a higher threshold may cut an event in two, so count again
