"""The one kind of video that every browser plays: 8-bit H.264 in MP4."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ...data.files.atomic import atomic_path
from ...extract.video.indexing.index import FrameIndex
from .reported_video import ReportedVideo

CLOCK_TOLERANCE_SECONDS = 0.1
_TICKS_PER_SECOND = 3000  # whole at the usual frame rates, and a frame may still last a week
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what swscale makes of RGB


@contextmanager
def mp4_writer(path: Path, options: dict[str, str]) -> Iterator[Callable[[np.ndarray, float, float], None]]:
    """Yields a function that takes uint8 RGB (height, width, 3), and the seconds of its start and end.

    `options` are x264's.
    """
    durations: dict[int, int] = {}
    latest_pts = -1
    reformatter = VideoReformatter()

    def write(pixels: np.ndarray, start_seconds: float, end_seconds: float) -> None:
        nonlocal latest_pts
        if not codec.is_open:
            codec.height, codec.width = pixels.shape[:2]
        frame = av.VideoFrame.from_numpy_buffer(pixels, format="rgb24")
        frame = reformatter.reformat(frame, format="yuv420p", threads=1)
        frame.pts = latest_pts = max(round(start_seconds * _TICKS_PER_SECOND), latest_pts + 1)
        frame.time_base = time_base
        durations[latest_pts] = max(round(end_seconds * _TICKS_PER_SECOND) - latest_pts, 1)
        mux(frame)

    def mux(frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts or 0)
            container.mux(packet)

    with (
        atomic_path(path) as partial,
        av.open(f"file:{partial}", "w", "mp4", container_options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libx264", options={"bf": "0", **options})
        codec = stream.codec_context
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv420p", _BT601, _LIMITED_RANGE
        time_base = codec.time_base = stream.time_base = Fraction(1, _TICKS_PER_SECOND)
        yield write
        mux(None)


def frame_clock(subject: ReportedVideo, index: FrameIndex) -> np.ndarray:
    """(frames + 1,): when each frame appears on the clock of the events, then when the last one ends.

    The index knows every frame's time, but may be only a forecast, and imported features may disagree.
    """
    frame_count = subject.scores.timeline.frame_count
    if len(index.edge_seconds) == frame_count + 1 and np.allclose(
        index.edge_seconds[subject.edge_frames], subject.edge_seconds, rtol=0, atol=CLOCK_TOLERANCE_SECONDS
    ):
        return index.edge_seconds
    return subject.seconds_at(np.arange(frame_count + 1))


def plays_in_browsers(index: FrameIndex, clock_seconds: np.ndarray) -> bool:
    """Whether the file is of this kind, and a browser would show its frames at `clock_seconds`."""
    if index.packets is None or not index.suits_nvdec:  # that leaves 8-bit H.264 or HEVC, in MP4 or Matroska
        return False
    # Browsers count from timestamp zero, where other players count from the file's first timestamp.
    pts = index.packets.pts[index.packets.packet_of_frame]
    seconds = pts * (index.edge_seconds[-2] - index.edge_seconds[0]) / max(pts[-1] - pts[0], 1)
    common = min(len(seconds), len(clock_seconds) - 1)
    on_time = np.allclose(seconds[:common], clock_seconds[:common], rtol=0, atol=CLOCK_TOLERANCE_SECONDS)
    return on_time and _is_h264_mp4(index.path)


def _is_h264_mp4(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = 0
        while start < len(data) and data[4:8] == b"ftyp":
            size_bytes = int.from_bytes(data[start : start + 4])
            size_bytes = int.from_bytes(data[start + 8 : start + 16]) if size_bytes == 1 else size_bytes
            if data[start + 4 : start + 8] == b"moov":
                return data.find(b"avcC", start, start + size_bytes) >= 0
            start += size_bytes or len(data)
    return False
