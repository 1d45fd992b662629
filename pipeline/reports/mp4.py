"""The one kind of video that every browser plays: 8-bit H.264 in MP4."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ...data.files.atomic import atomic_path
from ...extract.video.indexed import IndexedVideo
from ...extract.video.indexing.index import FrameIndex
from ...extract.video.isolation.process import DecoderProcess
from .reported_video import ReportedVideo

CLOCK_TOLERANCE_SECONDS = 0.1
_TICKS_PER_SECOND = 3000  # whole at the usual frame rates, and a frame may still last a week
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what swscale makes of RGB


@contextmanager
def mp4_writer(path: Path, options: dict[str, str]) -> Iterator[Callable[[np.ndarray, float, float], None]]:
    """Yield a function that takes uint8 RGB (height, width, 3), and the seconds of its start and end.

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


def read_frames(
    process: DecoderProcess, index: FrameIndex, frame_numbers: np.ndarray, long_side: int | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield those of the rising `frame_numbers` that the video has, each with its uint8 RGB (H, W, 3).

    They are `VideoReader`'s frames, at a size that H.264 takes: even sides, of at most `long_side`.
    """
    # It imports PyTorch, which a page without videos does not need.
    from ...extract.transforms.resize import as_shown

    size = None
    with closing(IndexedVideo(index).frames(process, frame_numbers)) as frames:
        for number, frame in frames:
            size = size or _even_size(frame.geometry.shown_size(frame.pixels), long_side)
            yield number, as_shown(frame, size)[0].permute(1, 2, 0).contiguous().numpy()


def _even_size(sides: tuple[float, float], long_side: int | None) -> tuple[int, int]:
    scale = min(long_side / max(sides), 1) if long_side else 1
    height, width = (max(2 * round(side * scale / 2), 2) for side in sides)
    return height, width


def frame_clock(reported: ReportedVideo, index: FrameIndex) -> np.ndarray:
    """Return (frames + 1,): when each frame appears on the events' clock, then when the last one ends.

    The index knows every frame's time, but may be only a forecast, and imported features may disagree.
    """
    frame_count = reported.scores.timeline.frame_count
    if index.frame_count == frame_count and _agree(
        index.edge_seconds[reported.edge_frames], reported.edge_seconds
    ):
        return index.edge_seconds
    return reported.seconds_at(np.arange(frame_count + 1))


def plays_in_browsers(index: FrameIndex, clock_seconds: np.ndarray) -> bool:
    """Return whether the file is of this kind, and a browser would show its frames at `clock_seconds`."""
    if index.packets is None or not index.plain or (index.container, index.codec) != ("mp4", "h264"):
        return False
    # Browsers count from timestamp zero, where other players count from the file's first timestamp.
    pts = index.packets.pts[index.packets.packet_of_frame]
    tick_seconds = (index.edge_seconds[-2] - index.edge_seconds[0]) / max(pts[-1] - pts[0], 1)
    seconds = pts * tick_seconds
    common = min(len(seconds), len(clock_seconds) - 1)
    return _agree(seconds[:common], clock_seconds[:common])


def _agree(seconds: np.ndarray, other_seconds: np.ndarray) -> bool:
    return np.allclose(seconds, other_seconds, rtol=0, atol=CLOCK_TOLERANCE_SECONDS)
