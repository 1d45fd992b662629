"""Reading a video's packets, without decoding, to learn what frames it has and what each depends on."""

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from ...data.errors import InputError
from ...data.timeline import DEFAULT_FPS
from ...data.video import numbered_images
from .container import frame_edge_seconds, open_video, require_supported_size

NO_SUCH_FILE = "no such file; correct the path, which in a manifest is relative to the manifest"
NO_FRAMES = "no frame of it can be decoded; replace or remove it"
_NVDEC_CODECS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg2video", "mpeg4", "vc1")
_HEARTBEAT_PACKETS = 5000


@dataclass(frozen=True, eq=False)
class PacketTable:
    """The packets of a stream in which each gives exactly one frame, in coding order."""

    pts: np.ndarray  # (packets,) int64
    packet_of_frame: np.ndarray  # (frames,)
    group_edges: np.ndarray
    """The first packet of each group that depends on no other, then the number of packets."""
    one_layer: bool
    """In a layered HEVC stream, a picture marked as unreferenced may still serve a higher layer."""

    def group_of(self, frame_numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.group_edges, self.packet_of_frame[frame_numbers], side="right") - 1


@dataclass(frozen=True, eq=False)
class FrameIndex:
    path: Path
    edge_seconds: np.ndarray
    """(frames + 1,): when each frame appears, then when the last ends. Without `packets`, only a forecast."""
    frame_pixels: int = 0
    suits_nvdec: bool = False
    packets: PacketTable | None = None


@dataclass
class _Survey:
    pts: list[int | None] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)
    """Packets that an edit list keeps from being shown."""
    restarts: list[int] = field(default_factory=list)
    """Packets at which a fresh decoder gives the same frames as one that has seen everything before."""
    regular: bool = True


def index_video(path: Path) -> Generator[None, None, FrameIndex]:
    """Yields now and then, as a sign of life, and returns the index."""
    if path.is_dir():
        if not (images := numbered_images(path)):
            raise InputError("the folder holds no numbered images; list a video or a folder of frames")
        return FrameIndex(path, np.arange(len(images) + 1) / DEFAULT_FPS)
    if not path.is_file():
        raise InputError(NO_SUCH_FILE)
    if path.stat().st_size == 0:
        raise InputError("the file is empty; replace or remove it")
    with open_video(path) as (container, stream):
        codec = stream.codec_context
        require_supported_size(codec.width, codec.height)
        survey = yield from _survey(container, stream)
        if len(survey.pts) == len(survey.hidden):
            raise InputError(NO_FRAMES)
        table = _table(survey, stream) if _one_frame_per_packet(survey, container, stream) else None
        shown_pts = (
            table.pts[table.packet_of_frame]
            if table
            else np.delete(np.array(survey.pts, float), survey.hidden)
        )
        # Only for these do the GPU's and the CPU's colour conversions give the same pixels.
        plain = codec.pix_fmt in ("yuv420p", "yuvj420p") and codec.width % 2 == codec.height % 2 == 0
        return FrameIndex(
            path,
            frame_edge_seconds(container, stream, shown_pts),
            frame_pixels=codec.width * codec.height,
            suits_nvdec=plain and codec.name in _NVDEC_CODECS,
            packets=table,
        )


def _table(survey: _Survey, stream: VideoStream) -> PacketTable:
    pts = np.array(survey.pts, np.int64)
    shown = np.delete(np.arange(len(pts)), survey.hidden)
    latest_before = np.maximum.accumulate(pts)
    earliest_after = np.minimum.accumulate(pts[::-1])[::-1]
    group_edges = [0, *(at for at in survey.restarts if latest_before[at - 1] < earliest_after[at]), len(pts)]
    codec = stream.codec_context
    one_layer = codec.name == "h264" or bytes(codec.extradata or b"")[21] >> 3 & 7 == 1
    return PacketTable(pts, shown[np.argsort(pts[shown])], np.array(group_edges), one_layer)


def _survey(container: InputContainer, stream: VideoStream) -> Generator[None, None, _Survey]:
    codec = stream.codec_context
    setup = codec.extradata or b""
    indexed = container.format.name.startswith(("mov", "matroska"))
    length_prefixed = setup[:1] == b"\x01" and len(setup) > (21 if codec.name == "hevc" else 4)
    survey = _Survey(regular=indexed and length_prefixed and codec.name in ("h264", "hevc"))
    setup_was_replaced = False
    try:
        for packet in container.demux(stream):
            if not packet.size:
                continue
            number = len(survey.pts)
            survey.pts.append(packet.pts)
            if packet.is_discard:
                survey.hidden.append(number)
            if packet.is_corrupt or (number == 0 and not packet.is_keyframe):
                survey.regular = False
            if survey.regular and packet.is_keyframe:
                is_idr, brings_setup = _inspect_keyframe(bytes(packet), codec.name, setup)
                if is_idr and number and not packet.is_discard and (brings_setup or not setup_was_replaced):
                    survey.restarts.append(number)
                setup_was_replaced |= brings_setup
                survey.regular = not packet.has_sidedata("new_extradata")
            if number % _HEARTBEAT_PACKETS == 0:
                yield
    except av.InvalidDataError:
        survey.regular = False
    return survey


def _inspect_keyframe(data: bytes, codec_name: str, setup: bytes) -> tuple[bool, bool]:
    """Whether the packet is an IDR picture, and whether it brings its own sequence parameters.

    Other keyframes open a group that may still refer to the one before.
    """
    length_bytes = (setup[4 if codec_name == "h264" else 21] & 3) + 1
    headers, position = [], 0
    while position + length_bytes < len(data):
        headers.append(data[position + length_bytes])
        position += length_bytes + int.from_bytes(data[position : position + length_bytes])
    if codec_name == "h264":
        kinds = {header & 31 for header in headers}
        return 5 in kinds, 7 in kinds
    kinds = {header >> 1 & 63 for header in headers}
    return bool(kinds & {19, 20}), 33 in kinds


def _one_frame_per_packet(survey: _Survey, container: InputContainer, stream: VideoStream) -> bool:
    """Whether sorting the packets by timestamp is sure to list the frames that a full decode gives."""
    if not survey.regular or None in survey.pts:
        return False
    pts = np.array(survey.pts)
    codec = stream.codec_context
    interlaced = codec.field_order > 1  # each field may have a packet of its own
    # A remuxed raw stream is stamped in coding order although its frames are shown in another.
    stamped_in_coding_order = codec.has_b_frames and np.all(np.diff(pts) > 0)
    starts_cleanly = np.delete(pts, survey.hidden).min() >= pts[0]
    distinct = len(np.unique(pts)) == len(pts)
    end_seconds = float(int(pts.max()) * (stream.time_base or 0))
    whole = not ends_early(container, stream, len(pts), end_seconds)
    return bool(starts_cleanly and distinct and whole and not interlaced and not stamped_in_coding_order)


def ends_early(container: InputContainer, stream: VideoStream, packet_count: int, end_seconds: float) -> bool:
    """Whether the file promises more than it holds, as one that was cut short does."""
    if container.format.name.startswith("mov"):
        return packet_count < len(stream.index_entries)
    promised_seconds = 0.0
    if container.format.name == "avi":
        promised_seconds = float(stream.frames * (stream.time_base or 0))
    elif tagged := re.fullmatch(r"(\d+):(\d+):(\d+)(\.\d+)?", stream.metadata.get("DURATION", "")):
        promised_seconds = 3600 * int(tagged[1]) + 60 * int(tagged[2]) + int(tagged[3])
    elif container.format.name.startswith("matroska") and len(container.streams) == 1:
        promised_seconds = (container.duration or 0) / av.time_base
    return end_seconds < 0.95 * promised_seconds - 2
