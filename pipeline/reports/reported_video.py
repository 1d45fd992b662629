"""One video as the reports show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.datasets.area import WHOLE_FRAME, Area
from ...data.datasets.video import Video
from ...data.files.names import escaped
from ..detection.events import Event
from ..detection.video_scores import VideoScores


@dataclass(frozen=True)
class Truth:
    """An annotated event, cut to the video's length."""

    label: str
    start_frame: int
    end_frame: int


@dataclass(frozen=True, eq=False)
class ReportedVideo:
    """A video with its scores, its events and what the page says of it."""

    video: Video
    scores: VideoScores
    events: Sequence[Event] = ()
    damage: str | None = None
    note: str = ""
    focus: Truth | None = None
    """The part that it is shown for; by default, all of it."""

    @property
    def area(self) -> Area:
        """The part of the picture that was watched."""
        return self.video.area or WHOLE_FRAME

    @cached_property
    def truth(self) -> list[Truth]:
        """The annotated events that begin inside the video."""
        timeline = self.scores.timeline
        ranges = timeline.frame_ranges(self.video.events)
        return [
            Truth(
                interval.label or " + ".join(self.video.labels or ()), start, min(end, timeline.frame_count)
            )
            for interval, (start, end) in zip(self.video.events, ranges, strict=True)
            if start < timeline.frame_count
        ]

    @cached_property
    def edge_seconds(self) -> np.ndarray:
        """(snippets + 1,): when each snippet starts, then when the last one ends."""
        seconds = self.scores.timeline.seconds
        return np.append(seconds[:, 0], seconds[-1, 1])

    @cached_property
    def edge_frames(self) -> np.ndarray:
        """(snippets + 1,): each snippet's first frame, then the frame count."""
        return self.scores.timeline.frame_edges

    @cached_property
    def _float_edge_frames(self) -> np.ndarray:
        return self.edge_frames.astype(float)  # or `np.interp` would convert them for every event

    def seconds_at(self, frames: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the times of frames. They are exact at the snippets' edges, and so at those of events."""
        return np.interp(frames, self._float_edge_frames, self.edge_seconds)

    def span_seconds(self, part: Event | Truth) -> list[float]:
        """Return when `part` starts and ends."""
        return self.seconds_at([part.start_frame, part.end_frame]).tolist()

    def peak(self, part: Event | Truth | None = None) -> tuple[int, float]:
        """Return the first frame of `part`, or of the video, with its highest score, and that score."""
        start, end = (part.start_frame, part.end_frame) if part else (0, self.scores.timeline.frame_count)
        first = np.searchsorted(self.edge_frames, start, side="right") - 1
        snippet = first + self.scores.scores[first : np.searchsorted(self.edge_frames, end)].argmax()
        return max(int(self.edge_frames[snippet]), start), float(self.scores.scores[snippet])

    def peak_seconds(self, part: Event | Truth | None = None) -> float:
        """Return when `part`, or the video, first has its highest score."""
        frame, _ = self.peak(part)
        return float(self.seconds_at([frame])[0])

    def strongest(self, count: int) -> list[Event]:
        """Return the `count` events with the highest peaks, the highest first."""
        return sorted(self.events, key=lambda event: -event.peak_score)[:count]

    def steps(self, most: int) -> np.ndarray:
        """Cut the snippets into at most `most` runs and return their starts, for `np.maximum.reduceat`."""
        snippets = len(self.scores.scores)
        return np.arange(0, snippets, -(-snippets // most))


def as_text(name: str) -> str:
    """Put a name on one line. A file's may hold control characters, or bytes that are not UTF-8."""
    return "".join(" " if character < " " else character for character in escaped(name))
