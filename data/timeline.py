"""How a video's snippets map to frames and to seconds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .datasets.video import Interval
from .errors import InputError

DEFAULT_FPS = 30.0
"""For image folders, and wherever else no rate is stated."""
FrameTimes = Callable[[Sequence[Path]], Mapping[Path, np.ndarray | InputError]]
"""For each video, (frames + 1,): when each frame appears, then when the last one ends; or the error."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Snippet `i` covers frames `frames[i, 0]` to `frames[i, 1]`, end excluded, and likewise `seconds`.

    Frames count from 0 in display order; seconds are those that a player shows.
    """

    frames: np.ndarray  # (snippets, 2) int64
    seconds: np.ndarray  # (snippets, 2) float64

    @classmethod
    def from_starts(cls, start_frames: np.ndarray, edge_seconds: np.ndarray) -> "Timeline":
        """Make snippets that each last until the next begins, and the last until the video ends.

        `edge_seconds` is (frames + 1,): when each frame appears, then when the last one ends.
        """
        end_frames = np.append(start_frames[1:], len(edge_seconds) - 1)
        frames = np.stack([start_frames, end_frames], axis=1, dtype=np.int64)
        return cls(frames, edge_seconds[frames])

    @classmethod
    def strided(cls, edge_seconds: np.ndarray, stride_frames: int) -> "Timeline":
        """Make snippets that start every `stride_frames` frames."""
        return cls.from_starts(np.arange(0, len(edge_seconds) - 1, stride_frames), edge_seconds)

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def frame_count(self) -> int:
        """How many frames the video has."""
        return int(self.frames[-1, 1])

    @property
    def frame_edges(self) -> np.ndarray:
        """(snippets + 1,): each snippet's first frame, then the frame count."""
        return np.append(self.frames[:, 0], self.frame_count)

    def per_frame(self, values: np.ndarray) -> np.ndarray:
        """Repeat each snippet's value for its frames: (snippets, ...) to (frames, ...)."""
        return np.repeat(values, np.diff(self.frame_edges), axis=0)

    def frame_ranges(self, intervals: Sequence[Interval]) -> list[list[int]]:
        """Return each event's start frame and excluded end frame, in one pass over the timeline.

        Times past the end continue at the video's mean rate, and every event has at least one frame.
        """
        if not intervals:
            return []
        points = np.array([(interval.start, interval.end) for interval in intervals], float)
        timed = np.array([interval.unit == "seconds" for interval in intervals])
        if timed.any():
            edges = np.append(self.seconds[:, 0], self.seconds[-1, 1])
            fps = self.frame_count / (edges[-1] - edges[0])
            frames_past_end = np.maximum(points[timed] - edges[-1], 0) * fps
            points[timed] = np.interp(points[timed], edges, self.frame_edges) + frames_past_end
        ranges = np.rint(points).astype(int)
        ranges[:, 1] = np.maximum(ranges[:, 1], ranges[:, 0] + 1)
        return ranges.tolist()


def folder_edge_seconds(frame_count: int, fps: float | None) -> np.ndarray:
    """Return when each of a folder's frames appears, then when the last one ends: (frames + 1,)."""
    return np.arange(frame_count + 1) / (fps or DEFAULT_FPS)


def segment_starts(frame_count: int, segments: int) -> np.ndarray:
    """Return each segment's first frame. Frame f is in segment `f * segments // frame_count`.

    With too few frames, some segments are empty.
    """
    return (np.arange(segments) * frame_count + segments - 1) // segments  # rounded up


def sultani_edges(snippet_count: int, segments: int = 32) -> np.ndarray:
    """Return Sultani's (segments + 1,) edges: evenly from first snippet to last, halves rounded up."""
    return np.floor(np.linspace(0, snippet_count - 1, segments + 1) + 0.5).astype(int)


def runs(flags: np.ndarray) -> np.ndarray:
    """Find the start and excluded end of each run of True: (N,) bool to (runs, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
