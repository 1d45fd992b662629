"""Joining one video's scores to its own labels, so that no length mismatch can shift another's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.datasets.labels import ANOMALY_WORDS, class_key
from ...data.datasets.video import Video
from ..detection.events import top_mean
from ..detection.video_scores import VideoScores
from .curves import Counts, own_auc
from .protocols import Protocol


@dataclass(frozen=True, eq=False)
class Case:
    """One video with its scores and its labels, under one protocol."""

    video: Video
    scores: VideoScores
    frame_count: int
    """Under the protocol."""
    events: dict[str, np.ndarray]
    """Frame ranges, (events, 2), by `class_key`."""
    counts: Counts | None
    """None for an anomalous video without annotated events, whose frames are neither kind."""
    clipped: bool
    """Whether an event ends past the last frame."""

    @property
    def anomalous(self) -> bool:
        """Whether the video is labelled with an anomaly."""
        return bool(self.video.labels)

    @property
    def edges(self) -> np.ndarray:
        """The snippets' edges in frames, (snippets + 1,). The protocol may leave the last ones empty."""
        return _edges(self.scores, self.frame_count)

    @cached_property
    def whole(self) -> Counts:
        """The video as one item, with its own score."""
        positives = np.array([self.anomalous], np.uint8)
        return Counts(top_mean(self.scores.scores)[None], positives, 1 - positives)

    @cached_property
    def within_auc(self) -> float:
        """The AUC of its own frames; NaN unless it has both kinds."""
        return own_auc(self.counts) if self.counts else np.nan


def is_unnamed(class_name: str) -> bool:
    """Say whether a class says only that something is anomalous, as that of labels 0 and 1 does."""
    return class_key(class_name) in ANOMALY_WORDS


def _edges(scores: VideoScores, frame_count: int) -> np.ndarray:
    return np.append(np.minimum(scores.timeline.frames[:, 0], frame_count), frame_count)


def join(video: Video, scores: VideoScores, protocol: Protocol) -> Case:
    """Place a video's events on its frames, and count each snippet's anomalous and normal frames."""
    frame_count = scores.timeline.frame_count
    length = protocol.length_frames(frame_count)
    positive = np.zeros(length, bool)
    events: dict[str, list[tuple[int, int]]] = {}
    clipped = False
    for interval, (start, end) in zip(video.events, scores.timeline.frame_ranges(video.events), strict=True):
        clipped |= end > frame_count
        if start >= frame_count:
            continue
        # An event that lasts to the end of its video also fills any padding.
        last_end = end + 1 if protocol.inclusive_ends else end
        positive[start : length if end >= frame_count else last_end] = True
        # VadCLIP matches proposals against the intervals as annotated.
        matched_end = end if protocol.vadclip_map else min(end, frame_count)
        labels = (interval.label,) if interval.label else video.labels
        for label in labels or ():
            events.setdefault(class_key(label), []).append((start, matched_end))
    counts = None
    if events or not video.labels:
        edges = _edges(scores, length)
        widths = np.diff(edges)
        dtype = np.min_scalar_type(widths.max())  # a byte for each per-frame score, rather than eight
        positives = np.diff(np.append(0, positive.cumsum())[edges]).astype(dtype)
        counts = Counts(scores.scores, positives, widths.astype(dtype) - positives)
    ranges = {key: np.array(own) for key, own in events.items()}
    return Case(video, scores, length, ranges, counts, clipped)
