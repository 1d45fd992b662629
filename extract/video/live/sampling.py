"""Choosing frames as they come, with no end in sight.

The choice is that of `transforms.sampling`, which needs a whole video's times, and is tested against it.
"""

import math
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ....data.errors import InputError
from ....data.store.motion import GAP_SECONDS
from ....data.store.spec import ExtractedSpec

Frame = TypeVar("Frame")
_ROUNDING_SECONDS = 5e-4


@dataclass(eq=False)
class Span(Generic[Frame]):
    """The frames that one clip stands for, and those of them that it is made of."""

    start_frame: int
    start_seconds: float
    end_frame: int | None = None
    """Unknown until the next span starts."""
    frames: list[Frame] = field(default_factory=list)
    is_complete: bool = False
    later: tuple[Frame, float] | None = None
    """The frame to which motion is measured, and how many seconds after the first it comes."""


@dataclass(frozen=True, eq=False)
class Sampled(Generic[Frame]):
    """One snippet: for each stream, the spans that overlap it, each with its share of the snippet."""

    start_seconds: float
    end_seconds: float
    spans: list[list[tuple[Span[Frame], float]]]
    first: Frame
    later: tuple[Frame, float] | None


def require_live_form(spec: ExtractedSpec, origin: object) -> None:
    """Refuse a recipe that cannot give a feature before the video has ended."""
    if spec.segments or spec.pooling != "none" or spec.subtract_mean_clip:
        raise InputError(
            f"{origin}: its recipe needs each video whole, and a camera's video has no end; "
            "use a recipe with a stride, such as clip-whole, c3d-snippets or i3d"
        )


class _Stream(Generic[Frame]):
    """Cuts frames into one recipe's spans."""

    def __init__(self, spec: ExtractedSpec, step_seconds: float) -> None:
        self._spec = spec
        self.stride_seconds = spec.stride_seconds or (spec.stride_frames or 1) * step_seconds
        self.spans: list[Span[Frame]] = []
        self._latest: Span[Frame] | None = None
        self._tick = -1

    def add(self, frame: Frame, number: int, seconds: float, elapsed_seconds: float) -> None:
        spec = self._spec
        if spec.stride_frames:
            tick = number // spec.stride_frames
        else:
            tick = int((elapsed_seconds + _ROUNDING_SECONDS) // self.stride_seconds)
        if tick != self._tick:
            self._tick = tick
            self.end_latest(number)
            self._latest = Span(number, seconds)
            self.spans.append(self._latest)
        for span in self.spans:
            if span.is_complete:
                continue
            if spec.stride_seconds and spec.clip_frames > 1:
                span.frames.append(frame)  # which of them count is known only at the span's end
            elif (number - span.start_frame) % spec.frame_step == 0:
                span.frames.append(frame)
                span.is_complete = len(span.frames) == spec.clip_frames

    def end_latest(self, end_frame: int) -> None:
        """End the newest span before this frame."""
        span, count = self._latest, self._spec.clip_frames
        if span is None:
            return
        span.end_frame = end_frame
        if self._spec.stride_seconds and not span.is_complete:
            span.frames = [span.frames[number * len(span.frames) // count] for number in range(count)]
            span.is_complete = True


class Sampler(Generic[Frame]):
    """Turns frames into snippets. Of several streams, the one with the shortest stride sets the pace."""

    def __init__(self, specs: list[ExtractedSpec], step_seconds: float) -> None:
        """`step_seconds` is the usual time between frames."""
        self._streams = [_Stream[Frame](spec, step_seconds) for spec in specs]
        self._finest = min(self._streams, key=lambda stream: stream.stride_seconds)
        self._snippet_seconds = max(self._finest.stride_seconds, step_seconds)
        self._has_motion = any(spec.motion for spec in specs)
        self._frame_count = 0
        self._first_seconds = 0.0
        self._latest: tuple[Frame, float] | None = None

    def add(self, frame: Frame, seconds: float) -> list[Sampled[Frame]]:
        """Take the next frame, and return the snippets that it completes."""
        if not self._frame_count:
            self._first_seconds = seconds
        for stream in self._streams:
            stream.add(frame, self._frame_count, seconds, seconds - self._first_seconds)
        self._frame_count += 1
        self._latest = frame, seconds
        return self._ready(GAP_SECONDS - 1e-6)

    def finish(self) -> list[Sampled[Frame]]:
        """Return the last snippets, whose motion is measured to the last frame. Unfinished clips are lost."""
        for stream in self._streams:
            stream.end_latest(self._frame_count)
        return self._ready(0)

    def _ready(self, least_gap_seconds: float) -> list[Sampled[Frame]]:
        if self._has_motion and self._latest:
            frame, seconds = self._latest
            for span in self._finest.spans:
                if span.later is None and seconds - span.start_seconds >= least_gap_seconds:
                    span.later = frame, seconds - span.start_seconds
        snippets = []
        while self._finest.spans and (snippet := self._take(self._finest.spans[0])):
            snippets.append(snippet)
        return snippets

    def _take(self, lead: Span[Frame]) -> Sampled[Frame] | None:
        """Remove the first snippet, if all of its clips are there."""
        if not lead.is_complete or (self._has_motion and lead.later is None):
            return None
        spans = [[(lead, 1.0)]]
        if len(self._streams) > 1:
            if lead.end_frame is None:
                return None
            spans = [_overlaps(stream.spans, lead.start_frame, lead.end_frame) for stream in self._streams]
            if not all(span.is_complete for own in spans for span, _ in own):
                return None
            for stream in self._streams:
                stream.spans = [
                    span for span in stream.spans if (span.end_frame or math.inf) > lead.end_frame
                ]
        else:
            self._finest.spans.remove(lead)
        end_seconds = lead.start_seconds + self._snippet_seconds
        return Sampled(lead.start_seconds, end_seconds, spans, lead.frames[0], lead.later)


def _overlaps(spans: list[Span[Frame]], start_frame: int, end_frame: int) -> list[tuple[Span[Frame], float]]:
    """Return the spans that overlap a range of frames, each with its share of the range."""
    shares = []
    for span in spans:
        shared_frames = min(span.end_frame or end_frame, end_frame) - max(span.start_frame, start_frame)
        if shared_frames > 0:
            shares.append((span, shared_frames / (end_frame - start_frame)))
    return shares
