"""Which frames the rows of a feature file stand for. Files do not say, so it is inferred for a whole set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Any

import numpy as np

from ..errors import InputError
from ..timeline import DEFAULT_FPS, Timeline, segment_starts, sultani_edges
from .formats import SEGMENTS, STRIDE_FRAMES, Layout

Size = tuple[int, int | None]
"""A video's rows and, if known, its frames."""
_DECODER_SLACK_FRAMES = 4


@dataclass(frozen=True)
class Sampling:
    """A row for every `stride_frames`, or for every `stride_seconds`, or `segments` rows in all."""

    stride_frames: int | None = None
    segments: int | None = None
    stride_seconds: float | None = None
    overlap_rows: float = 0.0
    """By how many strides a row's clip is longer than one. The row stands for the middle of its clip."""

    @classmethod
    def from_json(cls, imported: dict[str, Any]) -> "Sampling":
        """Read the sampling from an imported store's recipe."""
        return cls(imported.get("stride_frames"), imported.get("segments"), imported.get("stride_seconds"))

    def to_json(self) -> dict[str, Any]:
        """Return what a store's recipe holds of this."""
        optional = {"stride_seconds": self.stride_seconds} if self.stride_seconds else {}
        return {"stride_frames": self.stride_frames, "segments": self.segments, **optional}

    def frames_per_row(self, fps: float) -> float | None:
        """Return the stride in a video that plays at `fps`, or None for segments."""
        return self.stride_seconds * fps if self.stride_seconds else self.stride_frames

    def fits(self, row_count: int, frame_count: int | None, fps: float = DEFAULT_FPS) -> bool:
        """Say whether a video of this length can have this many rows."""
        stride = self.frames_per_row(fps)
        if not stride:
            return row_count == self.segments
        if frame_count is None:
            return True
        # Extractors drop or pad the tail, and decoders disagree by a few frames, which can add or cost a row.
        whole = (frame_count - 1) // stride
        slack_rows = math.ceil(_DECODER_SLACK_FRAMES / stride)
        return whole - slack_rows <= row_count + self.overlap_rows <= whole + 1 + slack_rows

    def timeline(self, row_count: int, edge_seconds: np.ndarray, layout_name: str = "npy") -> Timeline:
        """Place the rows so that they cover every frame once. `edge_seconds` is (frames + 1,)."""
        frame_count = len(edge_seconds) - 1
        start_strides = np.arange(row_count) + self.overlap_rows / 2
        start_strides[0] = 0
        if self.stride_frames:
            starts = np.minimum(np.rint(start_strides * self.stride_frames).astype(int), frame_count)
        elif self.stride_seconds:
            start_seconds = edge_seconds[0] + start_strides * self.stride_seconds
            starts = np.rint(np.interp(start_seconds, edge_seconds, np.arange(frame_count + 1))).astype(int)
        elif layout_name == "sultani":
            starts = STRIDE_FRAMES * sultani_edges(max(frame_count // STRIDE_FRAMES, 1), row_count)[:-1]
        else:
            starts = segment_starts(frame_count, row_count)
        return Timeline.from_starts(starts, edge_seconds)


def mostly_fits(sampling: Sampling, sizes: Sequence[Size]) -> bool:
    """Say whether more than half of the videos fit, so that a few bad files do not decide for the rest."""
    return 2 * sum(sampling.fits(*size) for size in sizes) > len(sizes)


def infer_sampling(sizes: Sequence[Size], layout: Layout, source: object) -> Sampling:
    """Tell segments from snippets by the videos' rows and lengths. `source` is for messages."""
    row_count = mode(rows for rows, _ in sizes)
    pooled, per_snippet = Sampling(segments=row_count), Sampling(stride_frames=STRIDE_FRAMES)
    if layout.text:
        return pooled
    # Only videos that fit one reading and not the other are evidence: 32 rows for 512 frames are none.
    only_pooled = [size for size in sizes if pooled.fits(*size) and not per_snippet.fits(*size)]
    only_per_snippet = [size for size in sizes if per_snippet.fits(*size) and not pooled.fits(*size)]
    remedy = f"give --segments {row_count} if they are pooled, or else the frames per row as --stride-frames"
    if len(only_pooled) > len(only_per_snippet) and mostly_fits(pooled, sizes):
        lengths = {(frames or 0) // STRIDE_FRAMES for rows, frames in sizes if rows == row_count}
        if row_count == SEGMENTS or (len(lengths) > 1 and not mostly_fits(per_snippet, sizes)):
            return pooled
    elif not only_per_snippet and _could_be_pooled(sizes, row_count, layout):
        raise InputError(f"{source}: {row_count} rows a video could be segments or snippets; {remedy}")
    if not any(per_snippet.fits(*size) for size in sizes):
        rows, frames = next(size for size in sizes if size[0] == row_count)
        raise InputError(
            f"{source}: {rows} rows for {frames} frames are not one for every {STRIDE_FRAMES}; {remedy}"
        )
    return per_snippet


def _could_be_pooled(sizes: Sequence[Size], row_count: int, layout: Layout) -> bool:
    """Whether files of equally many rows, which no video's length contradicts, may be segments."""
    if len(sizes) > 1 and row_count >= SEGMENTS and all(frames is None for _, frames in sizes):
        return True
    return row_count == SEGMENTS and layout.name == "npy"  # the other layouts are published per snippet
