"""The score above which an event is reported, and how often ordinary video passes it."""

from collections.abc import Callable, Sequence

import numpy as np

from .events import Event
from .video_scores import VideoScores


def hours(videos: Sequence[VideoScores]) -> float:
    """Add up the videos' lengths, in hours."""
    return sum(float(np.ptp(video.timeline.seconds)) for video in videos) / 3600


def alarm_threshold(
    normal: Sequence[VideoScores],
    anomalous: Sequence[VideoScores],
    most_per_hour: float,
    find_events: Callable[[VideoScores, float], list[Event]],
    *,
    silent_fraction: float,
    preferred: float,
) -> tuple[float, float]:
    """Return a threshold that keeps the normal videos to that many events an hour, and their rate at it.

    At least `silent_fraction` of them stay silent. The threshold is higher still, up to `preferred`, where
    the anomalous videos leave room.
    """
    silent = float(np.quantile([video.scores.max() for video in normal], silent_fraction))
    typical_peak = float(np.median([video.scores.max() for video in anomalous]))
    halfway = (silent + typical_peak) / 2
    threshold = max(silent, min(preferred, halfway))
    allowed = int(most_per_hour * hours(normal))
    while True:
        peaks = sorted(event.peak_score for video in normal for event in find_events(video, threshold))
        if len(peaks) <= allowed:
            return threshold, len(peaks) / hours(normal)
        threshold = peaks[-allowed - 1]  # a higher threshold may cut an event in two, so count again
