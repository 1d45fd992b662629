"""Which frames make each clip of a video, and which snippet of the video the clip stands for."""

from dataclasses import dataclass, replace

import numpy as np

from ...data.timeline import Timeline, segment_starts, sultani_edges
from ..recipe import Recipe
from ..video.spans import frames_in
from .motion import FramePairs

BLACK = -1
"""Stands for a black frame in a clip."""


@dataclass(frozen=True, eq=False)
class Wanted:
    """The frames that some snippets need: a clip each and, where motion is measured, a pair."""

    clips: np.ndarray  # (snippets, clip_frames) frame numbers
    pairs: FramePairs | None = None

    def __getitem__(self, snippets: slice | np.ndarray) -> "Wanted":
        return Wanted(self.clips[snippets], None if self.pairs is None else self.pairs[snippets])

    @property
    def frames(self) -> np.ndarray:
        """(snippets, frames of each), the clip's first."""
        return self.clips if self.pairs is None else np.hstack([self.clips, self.pairs.frames])

    @property
    def frame_numbers(self) -> np.ndarray:
        """The rising numbers of all the frames to decode."""
        return frames_in(self.frames)

    def matches(self, other: "Wanted") -> bool:
        """Say whether two plans by one recipe give the same features and motion."""
        if not np.array_equal(self.clips, other.clips):
            return False
        return self.pairs is None or other.pairs is None or self.pairs.matches(other.pairs)

    def unmeasured_motion(self) -> np.ndarray | None:
        """Make room for the motion, if any is wanted."""
        return None if self.pairs is None else self.pairs.unmeasured()


@dataclass(frozen=True, eq=False)
class Sample:
    """A video's clips, one for each snippet of its timeline."""

    clips: np.ndarray  # (snippets, clip_frames) frame numbers
    timeline: Timeline
    pairs: FramePairs | None = None

    @property
    def wanted(self) -> Wanted:
        """The frames of all the snippets."""
        return Wanted(self.clips, self.pairs)


def sample(recipe: Recipe, edge_seconds: np.ndarray) -> Sample:
    """Choose a video's snippets, and the frames of each one's clip.

    `edge_seconds` is (frames + 1,): when each frame appears, then when the last one ends.
    """
    sampled = _clips(recipe, edge_seconds)
    if not recipe.motion:
        return sampled
    return replace(sampled, pairs=FramePairs.starting_at(sampled.timeline.frames[:, 0], edge_seconds))


def _clips(recipe: Recipe, edge_seconds: np.ndarray) -> Sample:
    if recipe.stride_frames:
        return _by_frames(recipe, edge_seconds, recipe.stride_frames)
    if recipe.stride_seconds:
        return _by_seconds(recipe, edge_seconds, recipe.stride_seconds)
    assert recipe.segments
    return _by_segments(recipe, edge_seconds, recipe.segments)


def _by_frames(recipe: Recipe, edge_seconds: np.ndarray, stride_frames: int) -> Sample:
    frame_count = len(edge_seconds) - 1
    starts = np.arange(0, frame_count, stride_frames)
    if recipe.tail.startswith("drop"):
        starts = starts[: _whole_snippet_count(recipe, frame_count, stride_frames)]
    offsets = np.arange(recipe.clip_frames) * recipe.frame_step
    if recipe.tail == "loop":
        offsets = offsets % (frame_count - starts[:, None])
    clips = np.minimum(starts[:, None] + offsets, frame_count - 1)
    return Sample(clips, Timeline.from_starts(starts, edge_seconds))


def _whole_snippet_count(recipe: Recipe, frame_count: int, stride_frames: int) -> int:
    """Count the snippets that are not cut off. A video too short for any still gets one."""
    if recipe.tail == "drop-unfollowed":
        frame_count -= 1  # optical flow needs the frame after a snippet
    clip_span_frames = (recipe.clip_frames - 1) * recipe.frame_step + 1
    last_start = frame_count - max(stride_frames, clip_span_frames)
    return max(last_start // stride_frames + 1, 1)


def _by_seconds(recipe: Recipe, edge_seconds: np.ndarray, stride_seconds: float) -> Sample:
    # Timestamps are rounded, by Matroska to a millisecond; a frame that near a tick is on it.
    ticks = (edge_seconds - edge_seconds[0] + 5e-4) // stride_seconds
    starts = np.flatnonzero(np.diff(ticks[:-1], prepend=-1))
    timeline = Timeline.from_starts(starts, edge_seconds)
    clips = _spread(timeline.frames, recipe.clip_frames)
    last_is_cut_off = ticks[-1] == ticks[-2]
    if recipe.tail.startswith("drop") and last_is_cut_off and len(starts) > 1:
        return Sample(clips[:-1], Timeline.from_starts(starts[:-1], edge_seconds))
    return Sample(clips, timeline)


def _by_segments(recipe: Recipe, edge_seconds: np.ndarray, segments: int) -> Sample:
    frame_count = len(edge_seconds) - 1
    if recipe.tail == "black" and frame_count < segments * recipe.clip_frames:
        clips = np.arange(segments * recipe.clip_frames).reshape(segments, -1)
        timeline = Timeline.from_starts(np.minimum(clips[:, 0], frame_count), edge_seconds)
        return Sample(np.where(clips < frame_count, clips, BLACK), timeline)
    timeline = Timeline.from_starts(segment_starts(frame_count, segments), edge_seconds)
    clips = _spread(timeline.frames, recipe.clip_frames)
    return Sample(np.minimum(clips, frame_count - 1), timeline)


def _spread(ranges: np.ndarray, clip_frames: int) -> np.ndarray:
    """Space a clip's frames evenly over each range: (snippets, 2) to (snippets, clip_frames).

    A range that is too short repeats frames.
    """
    return ranges[:, :1] + np.arange(clip_frames) * np.diff(ranges) // clip_frames


def pool(features: np.ndarray, timeline: Timeline, recipe: Recipe) -> tuple[np.ndarray, Timeline]:
    """Pool features (snippets, crops, dim) into segments, if the recipe says so.

    Sultani's 32 segments have edges evenly spread from the first snippet to the last, which is left out
    unless a segment is empty; an empty one takes the snippet at its edge. Means are scaled to length one.
    """
    if recipe.pooling == "none":
        return features, timeline
    starts = sultani_edges(len(features))[:-1]
    means = _segment_means(features)
    means /= np.maximum(np.linalg.norm(means, axis=-1, keepdims=True), 1e-12)

    def joined(ranges: np.ndarray) -> np.ndarray:
        segment_ends = np.append(ranges[starts[1:], 0], ranges[-1, 1])
        return np.stack([ranges[starts, 0], segment_ends], axis=1)

    return means, Timeline(joined(timeline.frames), joined(timeline.seconds))


def pool_motion(motion: np.ndarray | None, recipe: Recipe) -> np.ndarray | None:
    """Average the motion over the segments that `pool` makes."""
    if motion is None or recipe.pooling == "none":
        return motion
    return _segment_means(motion)


def _segment_means(values: np.ndarray) -> np.ndarray:
    edges = sultani_edges(len(values))
    starts, ends = edges[:-1], np.maximum(edges[1:], edges[:-1] + 1)
    return np.stack([values[start:end].mean(axis=0) for start, end in zip(starts, ends, strict=True)])
