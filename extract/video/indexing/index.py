"""Learning from a video's packets what frames it has and what each depends on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from ....data.errors import InputError
from ..colour.stretch import Stretch
from ..colour.tonemap import needs_mapping
from ..container import ends_early, frame_edge_seconds, has_unread_fragments, longest_gap_seconds, open_video
from .survey import Survey, UnitSyntax, survey_packets

NO_SUCH_FILE = "no such file; correct the path, which in a manifest is relative to the manifest"
NO_FRAMES = "no frame of it can be decoded; replace or remove it"
# Their standards fix every pixel. MPEG-2 and MPEG-4 Part 2 let each decoder round in its own way,
# and FFmpeg's VC-1 decoder is not known to be exact.
_NVDEC_CODECS = ("h264", "hevc", "vp8", "vp9", "av1")
# These pass over what they cannot parse, and say so only in their log.
_SILENT_DEMUXERS = ("matroska", "flv", "asf", "mxf")
_MAX_DISPLACEMENT_FRAMES = 64  # between coding and display order; more is a clock that jumped back


@dataclass(frozen=True, eq=False)
class PacketTable:
    """The packets of a stream in which each gives exactly one frame, in coding order."""

    pts: np.ndarray  # (packets,) int64
    packet_of_frame: np.ndarray  # (frames,)
    group_edges: np.ndarray
    """The first packet of each group that depends on no other, then the number of packets."""
    one_layer: bool

    def group_of(self, frame_numbers: np.ndarray) -> np.ndarray:
        """Return the number of each frame's group."""
        return np.searchsorted(self.group_edges, self.packet_of_frame[frame_numbers], side="right") - 1


@dataclass(frozen=True, eq=False)
class ExpectedFrames:
    """What a decode of every frame should find, so that a lost frame can keep its place."""

    pts: np.ndarray | None = None
    """(frames,) sorted, if the timestamps can be trusted to list the frames. It is used only after damage."""
    suspect: bool = False
    """The packets already show that frames may be lost."""
    damage: str | None = None
    by_index: bool = False
    """An AVI file has no timestamps, so only its index can place what follows a loss."""


@dataclass(frozen=True, eq=False)
class ImageTable:
    """The frames of a folder."""

    names: list[str]
    bad_frames: frozenset[int]
    """Those whose images are known to be unreadable before any is decoded."""
    fps: float | None
    stretch: Stretch | None
    """Without it, a 16-bit image keeps its top byte."""


@dataclass(frozen=True, eq=False)
class FrameIndex:
    """What is known of a video before any of it is decoded."""

    path: Path
    edge_seconds: np.ndarray
    """(frames + 1,): when each frame appears, then when the last ends. Without `packets`, only a forecast."""
    frame_pixels: int = 0
    plain: bool = False
    """Whether it is progressive 8-bit 4:2:0 SDR video of even size, which all decoders convert alike."""
    packets: PacketTable | None = None
    expected_frames: ExpectedFrames = field(default_factory=ExpectedFrames)
    decord_obstacle: str | None = "it is not H.264 or HEVC in MP4, MOV or MKV"
    container: str | None = None
    """FFmpeg's first name for the file's format, such as `matroska`; but `mp4` for a `mov` with a brand."""
    codec: str | None = None
    """The name of the format, not of its decoder: `av1`, not `libdav1d`."""
    images: ImageTable | None = None
    sixteen_bit: bool = False
    """Whether this is a folder with grey images of more than 8 bits, stretched or not."""

    @property
    def frame_count(self) -> int:
        return len(self.edge_seconds) - 1

    @property
    def can_seek(self) -> bool:
        """Whether a frame can be reached without decoding all before it. The frame count is then exact."""
        return self.packets is not None or self.images is not None

    @property
    def suits_nvdec(self) -> bool:
        """Whether NVDEC would give the very pixels that PyAV gives."""
        return self.plain and self.codec in _NVDEC_CODECS and not self.expected_frames.suspect


def index_video(path: Path, pulse: Callable[[], None] = lambda: None) -> FrameIndex:
    """Index a video file. It calls `pulse` for each packet, as a sign of life."""
    if not path.is_file():
        raise InputError(NO_SUCH_FILE)
    if path.stat().st_size == 0:
        raise InputError("the file is empty; replace or remove it")
    with _demuxer_log() as log, open_video(path) as (container, stream):
        codec = stream.codec_context
        syntax = UnitSyntax.of(codec) if container.format.name.startswith(("mov", "matroska")) else None
        survey = survey_packets(container, stream, syntax, pulse)
        if len(survey.pts) == len(survey.hidden):
            raise InputError(NO_FRAMES)
        unparsed = has_unread_fragments(path, container, stream) or any(
            level <= av.logging.ERROR and source.startswith(_SILENT_DEMUXERS) for level, source, _ in log
        )
        # A parser that cuts a transport stream into frames can lose the mark on a corrupt packet.
        # MXF has no such mark.
        survey.interrupted |= any(
            message.startswith(("Packet corrupt", "edit unit sync lost")) for *_, message in log
        )
        expected_frames = _expected_frames(survey, unparsed, container, stream)
        table = None
        if syntax and _can_skip(survey, expected_frames, container, stream):
            table = _table(survey, syntax)
            pts = table.pts[table.packet_of_frame]
        else:
            pts = np.delete(np.array(survey.pts, float), survey.hidden)
        plain = (
            codec.pix_fmt in ("yuv420p", "yuvj420p")
            and codec.width % 2 == codec.height % 2 == 0
            and not (_interlaced(stream) or needs_mapping(codec.color_trc, codec.color_primaries))
        )
        decord_obstacles = {
            FrameIndex.decord_obstacle: not syntax,
            "it is not progressive 8-bit 4:2:0 SDR video of even size": not plain,
            "its packets are damaged or irregular": not table,
            "an edit list hides some of its frames": survey.hidden,
            "decord seeks wrongly in open groups of pictures": survey.has_open_groups,
            "its size or colours may change mid-stream": survey.setup_repeats,
            "decord would read another of its streams": container.streams.best("video") is not stream,
        }
        return FrameIndex(
            path,
            frame_edge_seconds(container, stream, pts),
            frame_pixels=codec.width * codec.height,
            plain=plain,
            packets=table,
            expected_frames=expected_frames,
            decord_obstacle=next((reason for reason, holds in decord_obstacles.items() if holds), None),
            container=_container_name(container),
            codec=codec.codec.canonical_name,
        )


def _container_name(container: InputContainer) -> str:
    """Name the format. One demuxer reads both MP4 and the older QuickTime files, which state no brand."""
    name = container.format.name.partition(",")[0]
    return "mp4" if name == "mov" and "major_brand" in container.metadata else name


@contextmanager
def _demuxer_log() -> Iterator[list[tuple[int, str, str]]]:
    av.logging.set_skip_repeated(False)
    av.logging.set_level(av.logging.WARNING)
    try:
        with av.logging.Capture() as log:
            yield log
    finally:
        av.logging.set_level(None)


def _interlaced(stream: VideoStream) -> bool:
    return stream.codec_context.field_order > 1


def _expected_frames(
    survey: Survey, unparsed: bool, container: InputContainer, stream: VideoStream
) -> ExpectedFrames:
    by_index = container.format.name == "avi" and len(survey.pts) < len(stream.index_entries)
    damage = "parts of the file cannot be parsed" if unparsed or by_index else None
    # Where all look malformed, the muxer has merely kept a raw stream's start codes.
    if 0 < survey.malformed_count < len(survey.pts):
        damage = f"malformed packets: {survey.malformed_count}"
    pts = None if by_index else _shown_pts(survey, stream)
    # MP4 lists its packets apart from their data, so a gap between them is no loss.
    if pts is not None and not container.format.name.startswith("mov"):
        pts = _with_gaps_filled(pts, longest_gap_seconds(container) / float(stream.time_base or 1))
    return ExpectedFrames(pts, bool(damage or survey.interrupted), damage, by_index)


def _shown_pts(survey: Survey, stream: VideoStream) -> np.ndarray | None:
    """Return the sorted timestamps, if they are sure to list the frames that a full decode gives."""
    if None in survey.pts or not survey.starts_on_keyframe:
        return None
    pts = np.array(survey.pts, np.int64)
    shown = np.sort(np.delete(pts, survey.hidden))
    if _interlaced(stream) and len(shown) > 1:  # each field may have a packet of its own
        frames_per_tick = float((stream.time_base or 0) * (stream.codec_context.framerate or 0))
        if np.median(np.diff(shown)) * frames_per_tick < 0.75:
            return None
    # A remuxed raw stream is stamped in coding order although its frames are shown in another.
    stamped_in_coding_order = stream.codec_context.has_b_frames and np.all(np.diff(pts) > 0)
    one_clock = np.abs(np.argsort(pts) - np.arange(len(pts))).max() <= _MAX_DISPLACEMENT_FRAMES
    distinct = len(np.unique(pts)) == len(pts)
    first_is_shown_first = shown[0] >= pts[0]
    if first_is_shown_first and one_clock and distinct and not stamped_in_coding_order:
        return shown
    return None


def _with_gaps_filled(pts: np.ndarray, longest_gap: float) -> np.ndarray:
    """Add the timestamps of lost packets. At a constant frame rate, a gap's length tells how many."""
    steps = np.diff(pts)
    if not len(steps):
        return pts
    usual = np.abs(steps / np.median(steps) - 1) < 0.25
    if usual.mean() < 0.9:
        return pts
    lengths_frames = np.where(steps < longest_gap, np.maximum(np.rint(steps / steps[usual].mean()), 1), 1)
    numbers = np.append(0, np.cumsum(lengths_frames))
    if numbers[-1] > 2 * len(pts):  # a garbled timestamp rather than a loss
        return pts
    return np.interp(np.arange(numbers[-1] + 1), numbers, pts).round().astype(np.int64)


def _can_skip(
    survey: Survey, expected_frames: ExpectedFrames, container: InputContainer, stream: VideoStream
) -> bool:
    """Return whether the packets are regular enough to decode only those that wanted frames need."""
    if (
        expected_frames.pts is None
        or expected_frames.suspect
        or survey.malformed_count
        or survey.setup_is_swapped
    ):
        return False
    if _interlaced(stream):  # it may change between packets of one field and of two
        return False
    end_seconds = float(int(expected_frames.pts[-1]) * (stream.time_base or 0))
    return not ends_early(container, stream, len(survey.pts), end_seconds)


def _table(survey: Survey, syntax: UnitSyntax) -> PacketTable:
    pts = np.array(survey.pts, np.int64)
    shown = np.delete(np.arange(len(pts)), survey.hidden)
    latest_before = np.maximum.accumulate(pts)
    earliest_after = np.minimum.accumulate(pts[::-1])[::-1]
    # A group starts at a restart that no frame is reordered across.
    group_starts = [at for at in survey.restarts if latest_before[at - 1] < earliest_after[at]]
    group_edges = [0, *group_starts, len(pts)]
    return PacketTable(pts, shown[np.argsort(pts[shown])], np.array(group_edges), syntax.one_layer)
