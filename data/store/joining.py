"""Putting several streams of one video's features side by side, on one timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..datasets.area import Area
from ..errors import InputError
from ..timeline import Timeline
from .fingerprint import Fingerprint
from .shard import Entry, VideoFeatures
from .spec import JoinedSpec

_SLACK_FRAMES = 16  # the usual snippet, by which a length that was taken from a file's rows can be off
_SLACK_FRACTION = 0.02
_MOST_SLACK_FRACTION = 0.25


@dataclass(frozen=True)
class _Extent:
    """How much of a video one stream covers."""

    snippet_count: int
    frame_count: int
    duration_seconds: float
    area: Area

    @classmethod
    def of(cls, part: Entry | VideoFeatures) -> "_Extent":
        if isinstance(part, Entry):
            return cls(part.snippet_count, part.frame_count, part.duration_seconds, part.area)
        timeline = part.timeline
        return cls(len(timeline), timeline.frame_count, float(timeline.seconds[-1, 1]), part.area)

    def slack_fraction(self, other: "_Extent") -> float:
        """Return the share of the longer one by which two lengths may differ: a snippet of each, or so."""
        snippets = 1 / self.snippet_count + 1 / other.snippet_count
        return min(max(snippets, _SLACK_FRACTION), _MOST_SLACK_FRACTION)

    def agrees_in_frames(self, other: "_Extent") -> bool:
        slack_frames = self.slack_fraction(other) * max(self.frame_count, other.frame_count)
        return abs(self.frame_count - other.frame_count) <= max(slack_frames, _SLACK_FRAMES)

    def agrees_in_seconds(self, other: "_Extent") -> bool:
        slack_seconds = self.slack_fraction(other) * max(self.duration_seconds, other.duration_seconds)
        return abs(self.duration_seconds - other.duration_seconds) <= slack_seconds

    def __str__(self) -> str:
        return f"{self.frame_count} frames ({self.duration_seconds:.1f} s)"


def joined_entry(entries: Sequence[Entry], spec: JoinedSpec) -> Entry:
    """Describe what `joined_features` will give, without reading any features."""
    clock = entries[_clock_stream(entries, spec)]
    return replace(
        clock,
        snippet_count=max(entry.snippet_count for entry in entries),
        fingerprint=_joint_fingerprint(entries),
        damage=_first_damage(entries),
    )


def joined_features(parts: Sequence[VideoFeatures], spec: JoinedSpec) -> VideoFeatures:
    """Join a video's streams, given in the spec's order, to (snippets, crops, sum of dims).

    The snippets are those of the stream that has the most. Each takes the mean of what it overlaps of the
    other streams. A stream with fewer crops than the most gives their mean to every crop.
    """
    clock = parts[_clock_stream(parts, spec)]
    finest = max([clock, *parts], key=lambda part: len(part.timeline))
    edges = _edges_by_clock(finest, clock)
    streams = [_resampled(part.features, _edges_by_clock(part, clock), edges) for part in parts]
    return replace(
        clock,
        features=side_by_side(streams),
        timeline=clock.timeline if finest is clock else _timeline_of(edges, clock.timeline),
        fingerprint=_joint_fingerprint(parts),
        damage=_first_damage(parts),
        spec=spec,
        motion=_joint_motion(parts, clock, edges),
    )


def side_by_side(streams: Sequence[np.ndarray]) -> np.ndarray:
    """Join the same snippets' features, each (snippets, crops, dim), along their last axis."""
    crop_count = max(features.shape[1] for features in streams)
    widened = [
        own if own.shape[1] == crop_count else own.mean(axis=1, keepdims=True).repeat(crop_count, axis=1)
        for own in streams
    ]
    return np.concatenate(widened, axis=2)


def _joint_motion(
    parts: Sequence[VideoFeatures], clock: VideoFeatures, edges: np.ndarray
) -> np.ndarray | None:
    """Return the motion of the finest stream that has any, for the snippets between `edges`."""
    moving = [part for part in parts if part.motion is not None]
    if not moving:
        return None
    part = max(moving, key=lambda part: len(part.timeline))
    assert part.motion is not None
    by_row = part.motion.reshape(*part.motion.shape[:2], -1)
    return _resampled(by_row, _edges_by_clock(part, clock), edges).reshape(-1, *part.motion.shape[1:])


def _clock_stream(parts: Sequence[Entry | VideoFeatures], spec: JoinedSpec) -> int:
    """Choose the stream whose frame numbers and times count, and refuse streams that do not agree with it.

    It is the finest extracted one, whose times were measured, or else the first.
    """
    extents = [_Extent.of(part) for part in parts]
    chosen = max(spec.extracted_streams, key=lambda number: extents[number].snippet_count, default=0)
    clock, clock_name = extents[chosen], spec.streams[chosen].name
    for stream, extent in zip(spec.streams, extents, strict=True):
        if extent.area != clock.area:
            raise InputError(
                f"{parts[0].id}: the stream '{clock_name}' is of {clock.area}, but '{stream.name}' of "
                f"{extent.area}; extract every stream with the same --region and --ignore"
            )
        if not (extent.agrees_in_frames(clock) or extent.agrees_in_seconds(clock)):
            raise InputError(
                f"{parts[0].id}: has {clock} in the stream '{clock_name}', but {extent} in '{stream.name}'; "
                "extract or import both from the same video"
            )
    return chosen


def _edges_by_clock(part: VideoFeatures, clock: VideoFeatures) -> np.ndarray:
    """Return the (snippets + 1,) edges of a stream's snippets in the clock's frames, ending where it ends."""
    edges = part.timeline.frame_edges
    if not _Extent.of(part).agrees_in_frames(_Extent.of(clock)):  # it was made at another frame rate
        frames = np.interp(
            _edge_seconds(part.timeline), _edge_seconds(clock.timeline), clock.timeline.frame_edges
        )
        edges = np.rint(frames).astype(np.int64)
    frame_count = clock.timeline.frame_count
    return np.concatenate([[0], np.minimum(edges[1:-1], frame_count), [frame_count]])


def _edge_seconds(timeline: Timeline) -> np.ndarray:
    return np.append(timeline.seconds[:, 0], timeline.seconds[-1, 1])


def _timeline_of(edges: np.ndarray, clock: Timeline) -> Timeline:
    frames = np.stack([edges[:-1], edges[1:]], axis=1)
    return Timeline(frames, np.interp(frames, clock.frame_edges, _edge_seconds(clock)))


def _resampled(features: np.ndarray, own_edges: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average (snippets, crops, dim) over the frames between other `edges`.

    An empty snippet, as a very short video's segments have, takes the frame at which it lies.
    """
    if np.array_equal(own_edges, edges):
        return features
    starts = np.minimum(edges[:-1], edges[-1] - 1)
    ends = np.maximum(edges[1:], starts + 1)
    first = np.searchsorted(own_edges, starts, side="right") - 1
    last = np.searchsorted(own_edges, ends) - 1
    means = np.zeros((len(starts), *features.shape[1:]), features.dtype)
    for offset in range((last - first).max() + 1):  # few, as the new snippets are the finer ones
        new = np.flatnonzero(first + offset <= last)
        own = first[new] + offset
        shared_frames = np.minimum(own_edges[own + 1], ends[new]) - np.maximum(own_edges[own], starts[new])
        weights = (shared_frames / (ends[new] - starts[new])).astype(features.dtype)
        means[new] += weights[:, None, None] * features[own]
    return means


def _joint_fingerprint(parts: Sequence[Entry | VideoFeatures]) -> Fingerprint:
    """List the hashes of the streams' sources. Streams that were extracted from one video share one."""
    hashes = dict.fromkeys(part.fingerprint.sha256 for part in parts)
    return replace(parts[0].fingerprint, sha256="+".join(hashes))


def _first_damage(parts: Sequence[Entry | VideoFeatures]) -> str | None:
    return next((part.damage for part in parts if part.damage), None)
