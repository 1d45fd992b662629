"""Opening a video file, and the facts about its stream that decoding needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.stream import VideoStream

from ...data.errors import InputError
from ...data.timeline import DEFAULT_FPS

MAX_PIXELS = 8192 * 8192
MAX_ASPECT_RATIO = 32
PIXEL_LIMIT = {"max_pixels": str(2 * MAX_PIXELS)}
"""Opening decodes a frame, which would take gigabytes at the sizes that are then refused."""

# Before version 19, PyAV refuses a video whose title is not UTF-8.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
# Formats that hold their own video. Playlists, concat lists and SDP files name other files and addresses,
# and FFmpeg would play a text file as a video of its letters.
DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,mxf,gxf,ogg,rm,nut,wtv,dv,ivf,obu,yuv4mpegpipe,"
    "h261,h263,h264,hevc,vvc,m4v,mpegvideo,vc1,dirac,dnxhd,mjpeg,mpjpeg,dhav,hxvs,ifv,mxg,nc,cine,"
    "gif,apng,image2,jpeg_pipe,png_pipe,bmp_pipe,tiff_pipe,webp_pipe"
)
# With these, neither a colon nor `%d` in a name means anything.
_ONE_FILE_ONLY = {"protocol_whitelist": "file", "format_whitelist": DEMUXERS, "pattern_type": "none"}
_MAX_REORDER_FRAMES = 16
_UNKNOWN_AVI_FRAMES = 2**30  # in the header of one that was written to a pipe
_CLOCK_JUMP_SECONDS = 10.0  # as in FFmpeg's own player


@contextmanager
def open_video(
    path: Path, hwaccel: HWAccel | None = None, by_index: bool = False
) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open a file and choose its video stream.

    `by_index` reads an AVI file's packets from where its index says, even if they are garbage.
    """
    options = _ONE_FILE_ONLY | PIXEL_LIMIT
    if by_index:
        options["fflags"] = "+sortdts"
    with av.open(f"file:{path}", options=options, hwaccel=hwaccel, **LENIENT_TAGS) as container:
        yield container, main_stream(container)


def main_stream(container: InputContainer) -> VideoStream:
    """Choose the video stream, and refuse one whose frames are too large."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & av.stream.Disposition.attached_pic
    ]
    if not streams:
        raise InputError("holds no video stream that can be decoded; remove it or convert it to H.264")
    stream = max(streams, key=_prominence)
    require_supported_size(stream.codec_context.width, stream.codec_context.height)
    stream.codec_context.thread_count = 1  # videos, and parts of one, are decoded side by side instead
    return stream


def _prominence(stream: VideoStream) -> tuple[bool, int]:
    """Rank a stream. Cover art is not always marked as such, and may be larger than the video."""
    codec = stream.codec_context
    moves = codec.name not in ("mjpeg", "png") and stream.frames != 1
    return moves, codec.width * codec.height


def require_supported_size(width: int, height: int) -> None:
    """Refuse frames that are too large or too narrow."""
    if width * height > MAX_PIXELS:
        raise InputError(f"frames of {width}x{height} exceed the limit of 8192x8192 pixels; scale it down")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InputError(f"frames of {width}x{height} are narrower than 1:{MAX_ASPECT_RATIO}; crop or pad it")


def longest_gap_seconds(container: InputContainer) -> float:
    """Return the longest gap between frames that a player waits for. Beyond it, the clock has jumped."""
    clock_may_jump = container.format.flags & av.format.Flags.ts_discont.value
    return _CLOCK_JUMP_SECONDS if clock_may_jump else np.inf


def frame_edge_seconds(container: InputContainer, stream: VideoStream, pts: np.ndarray) -> np.ndarray:
    """Return when a player shows each frame, then when the last one ends: (frames + 1,).

    `pts` is (frames,) in display order, NaN where a frame has no timestamp.
    """
    nominal_step = 1 / float(stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
    seconds = pts * float(stream.time_base or 0)
    # AVI stamps frames in coding order, so they come out of the decoder slightly shuffled.
    if container.format.name == "avi" or np.all(np.diff(seconds) > -_MAX_REORDER_FRAMES * nominal_step):
        seconds = np.sort(seconds)
    steps = np.diff(seconds)
    plausible = (steps > 0) & (steps < longest_gap_seconds(container))
    steps = np.where(plausible, steps, nominal_step)
    start = np.fmax(seconds[0] - (container.start_time or 0) / av.time_base, 0)
    # AVI and raw streams have no start time; their first timestamp is the decoder's delay.
    if container.format.name == "avi" or container.start_time is None:
        start = 0
    last_step = last_frame_seconds(steps, nominal_step)
    return np.cumsum(np.concatenate([[start], steps, [last_step]])).round(6)


def last_frame_seconds(step_seconds: np.ndarray, default_seconds: float) -> float:
    """Return how long the last frame lasts: as long as those just before it usually do."""
    return float(np.median(step_seconds[-_MAX_REORDER_FRAMES:])) if len(step_seconds) else default_seconds


def ends_early(container: InputContainer, stream: VideoStream, packet_count: int, end_seconds: float) -> bool:
    """Return whether the file promises more than it holds, as one that was cut short does.

    `end_seconds` is on the file's own clock, which may not start at zero.
    """
    if container.format.name.startswith("mov"):
        return packet_count < len(stream.index_entries)
    if container.format.name == "mxf":  # its frame rate is constant
        promised_frames = (stream.duration or 0) * (stream.time_base or 0) * (stream.base_rate or 0)
        return packet_count < promised_frames - 1
    promised_seconds = 0.0
    if container.format.name == "avi" and stream.frames < _UNKNOWN_AVI_FRAMES:
        promised_seconds = float(stream.frames * (stream.time_base or 0))
    elif tagged := re.fullmatch(r"(\d+):(\d+):(\d+)(\.\d+)?", stream.metadata.get("DURATION", "")):
        promised_seconds = 3600 * int(tagged[1]) + 60 * int(tagged[2]) + int(tagged[3])
    elif container.format.name.startswith(("matroska", "flv")) and len(container.streams) == 1:
        promised_seconds = (container.duration or 0) / av.time_base
    return end_seconds < 0.95 * promised_seconds - 2


def has_unread_fragments(path: Path, container: InputContainer, stream: VideoStream) -> bool:
    """Return whether a fragmented MP4 goes on after its last packet, as it does after a destroyed header.

    Call it once all packets have been read.
    """
    if not container.format.name.startswith("mov") or stream.frames >= len(stream.index_entries):
        return False
    last_entries = [each.index_entries[-1] for each in container.streams if len(each.index_entries)]
    return max(entry.pos + entry.size for entry in last_entries) < 0.9 * path.stat().st_size - 4096
