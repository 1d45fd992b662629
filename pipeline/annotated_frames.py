"""Placing a video's annotated events on its frames."""

from collections.abc import Sequence

import numpy as np

from ..data.datasets.video import Interval
from ..data.timeline import Timeline


def frame_ranges(timeline: Timeline, intervals: Sequence[Interval]) -> list[list[int]]:
    """Return each event's start frame and excluded end frame, in one pass over the timeline.

    Times past the end continue at the video's mean rate, and every event has at least one frame.
    """
    if not intervals:
        return []
    points = np.array([(interval.start, interval.end) for interval in intervals], float)
    timed = np.array([interval.unit == "seconds" for interval in intervals])
    if timed.any():
        edges = np.append(timeline.seconds[:, 0], timeline.seconds[-1, 1])
        fps = timeline.frame_count / (edges[-1] - edges[0])
        frames_past_end = np.maximum(points[timed] - edges[-1], 0) * fps
        points[timed] = np.interp(points[timed], edges, timeline.frame_edges) + frames_past_end
    ranges = np.rint(points).astype(int)
    ranges[:, 1] = np.maximum(ranges[:, 1], ranges[:, 0] + 1)
    return ranges.tolist()
