"""Cutting a video's work into spans for decoders to do side by side, each with only the packets it needs."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from .indexing.index import ExpectedFrames, FrameIndex, ImageTable, PacketTable

_MIN_SPAN_PIXELS = 400e6  # about a second of one core's decoding


@dataclass(frozen=True, eq=False)
class Packets:
    """A run of packets that can be decoded on its own, in coding order."""

    pts: np.ndarray  # (packets,) int64
    needed: np.ndarray  # (packets,) bool: False where no wanted frame can depend on the packet
    wanted_pts: np.ndarray  # (wanted frames,) int64
    skip_unreferenced: bool
    seek: bool


@dataclass(frozen=True, eq=False)
class Span:
    """One task for a decoder. Without `packets`, it decodes every frame in turn and counts them."""

    path: Path
    frame_numbers: np.ndarray
    """The frames wanted, sorted."""
    packets: Packets | None = None
    chunk_frames: int = 32
    """The most frames handed on at once: more spread the cost of a message, fewer take less memory."""
    expected_frames: ExpectedFrames = field(default_factory=ExpectedFrames)
    codec: str | None = None
    images: ImageTable | None = None
    stop_early: bool = False
    """Whether a decode of every frame ends at the last wanted one, and so gives no `DecodeSummary`."""


def whole_span(index: FrameIndex, frame_numbers: np.ndarray) -> Span:
    """Return the span that reads a video from its start, without a plan of its packets."""
    return Span(
        index.path,
        frame_numbers,
        expected_frames=index.expected_frames,
        codec=index.codec,
        images=index.images,
    )


def plan_spans(
    index: FrameIndex, clips: np.ndarray, share: float, videos_after: int = 0
) -> list[tuple[slice, Span]]:
    """Cut `clips`, (clips, clip_frames), into runs, each with the span that decodes its frames.

    A span takes `share` of the work still ahead, in this video and in `videos_after` like it. So spans are
    long while there is plenty to do, as each must open the file and a decoder, and short at the end, when
    decoders would otherwise wait for the last.
    """
    table = index.packets
    if table is None:
        return [(slice(0, len(clips)), whole_span(index, frames_in(clips)))]
    cuts = [0]
    if clips.min() >= 0:
        fewest_packets = _MIN_SPAN_PIXELS / max(index.frame_pixels, 1)
        first_packets = table.group_edges[table.group_of(clips[:, 0])]
        # A cut may fall only before a clip that starts in another group of pictures.
        for clip in (np.flatnonzero(np.diff(first_packets)) + 1).tolist():
            start = first_packets[cuts[-1]]
            packets_ahead = len(table.pts) * (1 + videos_after) - start
            if first_packets[clip] - start >= max(share * packets_ahead, fewest_packets):
                cuts.append(clip)
    runs = [slice(start, end) for start, end in pairwise([*cuts, len(clips)])]
    return [(run, _span(index.path, table, frames_in(clips[run]))) for run in runs]


def frames_in(clips: np.ndarray) -> np.ndarray:
    """Return the rising numbers of the frames that clips need. A negative number stands for no frame."""
    return np.unique(clips[clips >= 0])


def _span(path: Path, table: PacketTable, frame_numbers: np.ndarray) -> Span:
    groups = table.group_of(frame_numbers)
    # Within a group, everything up to its last wanted packet may be referred to, and nothing after.
    last_wanted = np.full(len(table.group_edges), -1)
    np.maximum.at(last_wanted, groups, table.packet_of_frame[frame_numbers])
    numbers = np.arange(table.group_edges[groups.min()], last_wanted.max() + 1)
    needed = numbers <= last_wanted[np.searchsorted(table.group_edges, numbers, side="right") - 1]
    wanted_pts = table.pts[table.packet_of_frame[frame_numbers]]
    packets = Packets(table.pts[numbers], needed, wanted_pts, table.one_layer, seek=bool(numbers[0]))
    return Span(path, frame_numbers, packets)
