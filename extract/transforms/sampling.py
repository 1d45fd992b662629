"""Which frames make each row of a video's features, and which stretch of the video the row stands for."""

from dataclasses import dataclass

import numpy as np

from ...data.timeline import Timeline, segment_starts, sultani_edges
from ..recipe import Recipe

BLACK = -1
"""Stands for a black frame in a clip."""


@dataclass(frozen=True, eq=False)
class Sample:
    clips: np.ndarray  # (rows, clip_frames) frame numbers
    timeline: Timeline


def sample(recipe: Recipe, edge_seconds: np.ndarray) -> Sample:
    """`edge_seconds` is (frames + 1,): when each frame appears, then when the last one ends."""
    frame_count = len(edge_seconds) - 1
    if recipe.stride_frames:
        starts = np.arange(0, frame_count, recipe.stride_frames)
        starts = starts[: _rows_kept(recipe, len(starts), frame_count, recipe.stride_frames)]
        offsets = np.arange(recipe.clip_frames) * recipe.frame_step
        clips = starts[:, None] + offsets
        if recipe.tail == "loop":
            clips = starts[:, None] + offsets % (frame_count - starts[:, None])
        return Sample(np.minimum(clips, frame_count - 1), Timeline.from_starts(starts, edge_seconds))
    if recipe.stride_seconds:
        # Timestamps are rounded, by Matroska to a millisecond; a frame that near a tick is on it.
        ticks = (edge_seconds - edge_seconds[0] + 5e-4) // recipe.stride_seconds
        starts = np.flatnonzero(np.diff(ticks[:-1], prepend=-1))
        if recipe.tail.startswith("drop") and ticks[-1] == ticks[-2] and len(starts) > 1:
            whole = Timeline.from_starts(starts, edge_seconds).frames[:-1]
            return Sample(_spread(whole, recipe.clip_frames), Timeline.from_starts(starts[:-1], edge_seconds))
        timeline = Timeline.from_starts(starts, edge_seconds)
        return Sample(_spread(timeline.frames, recipe.clip_frames), timeline)
    assert recipe.segments
    if recipe.tail == "black" and frame_count < recipe.segments * recipe.clip_frames:
        clips = np.arange(recipe.segments * recipe.clip_frames).reshape(recipe.segments, -1)
        timeline = Timeline.from_starts(np.minimum(clips[:, 0], frame_count), edge_seconds)
        return Sample(np.where(clips < frame_count, clips, BLACK), timeline)
    timeline = Timeline.from_starts(segment_starts(frame_count, recipe.segments), edge_seconds)
    return Sample(np.minimum(_spread(timeline.frames, recipe.clip_frames), frame_count - 1), timeline)


def _rows_kept(recipe: Recipe, row_count: int, frame_count: int, stride_frames: int) -> int:
    """A video too short for one whole snippet still gets its one row."""
    if not recipe.tail.startswith("drop"):
        return row_count
    usable = frame_count - (recipe.tail == "drop-unfollowed")  # optical flow needs the frame after a snippet
    span_frames = (recipe.clip_frames - 1) * recipe.frame_step + 1
    return max((usable - max(stride_frames, span_frames)) // stride_frames + 1, 1)


def _spread(ranges: np.ndarray, clip_frames: int) -> np.ndarray:
    """Frame ranges (rows, 2) to evenly spaced frames of each, (rows, clip_frames); a short range repeats."""
    return ranges[:, :1] + np.arange(clip_frames) * np.diff(ranges) // clip_frames


def pool(features: np.ndarray, timeline: Timeline, recipe: Recipe) -> tuple[np.ndarray, Timeline]:
    """(snippets, crops, dim) to the recipe's rows.

    Sultani's 32 segments have edges evenly spread from the first snippet to the last, which is left out
    unless a segment is empty; an empty one takes the snippet at its edge. Means are scaled to length one.
    """
    if recipe.pooling == "none":
        return features, timeline
    edges = sultani_edges(len(features))
    starts, ends = edges[:-1], np.maximum(edges[1:], edges[:-1] + 1)
    means = np.stack([features[start:end].mean(axis=0) for start, end in zip(starts, ends, strict=True)])
    means /= np.maximum(np.linalg.norm(means, axis=-1, keepdims=True), 1e-12)
    frames, seconds = (
        np.stack([own[starts, 0], np.append(own[starts[1:], 0], own[-1, 1])], axis=1)
        for own in (timeline.frames, timeline.seconds)
    )
    return means, Timeline(frames, seconds)
