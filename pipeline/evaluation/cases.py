"""Joining one video's scores to its own labels, so that no length mismatch can shift another's."""

from dataclasses import dataclass

import numpy as np

from ...data.video import Video, class_key
from ..events import top_mean
from ..scoring import VideoScores
from .curves import Counts
from .protocols import Protocol


@dataclass(frozen=True, eq=False)
class Case:
    video: Video
    scores: VideoScores
    edges: np.ndarray
    """(snippets + 1,): the snippets' frames under the protocol, which may leave the last ones none."""
    events: dict[str, np.ndarray]
    """Frame ranges, (events, 2), by `class_key`."""
    counts: Counts | None
    """None for an anomalous video without annotated events, whose frames are neither kind."""
    clipped: bool

    @property
    def anomalous(self) -> bool:
        return bool(self.video.labels)

    @property
    def whole(self) -> Counts:
        """The video as one item, with its own score."""
        return Counts(
            top_mean(self.scores.scores)[None], np.array([self.anomalous * 1]), np.array([1 - self.anomalous])
        )


def join(video: Video, scores: VideoScores, protocol: Protocol) -> Case:
    frame_count = scores.timeline.frame_count
    length = protocol.length_frames(frame_count)
    edges = np.append(np.minimum(scores.timeline.frames[:, 0], length), length)
    positive = np.zeros(length, bool)
    events: dict[str, list[tuple[int, int]]] = {}
    clipped = False
    for interval in video.events:
        start, end = scores.timeline.frame_range(interval)
        clipped |= end > frame_count
        if start >= frame_count:
            continue
        # An event that lasts to the end of its video also fills any padding.
        positive[start : length if end >= frame_count else end + protocol.inclusive_ends] = True
        for label in [interval.label] if interval.label else video.labels or ():
            # VadCLIP matches proposals against the intervals as annotated.
            events.setdefault(class_key(label), []).append(
                (start, end if protocol.vadclip_map else min(end, frame_count))
            )
    positives = np.diff(np.append(0, positive.cumsum())[edges])
    counts = (
        Counts(scores.scores, positives, np.diff(edges) - positives) if events or not video.labels else None
    )
    return Case(
        video, scores, edges, {key: np.array(ranges) for key, ranges in events.items()}, counts, clipped
    )
