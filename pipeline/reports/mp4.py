"""The one kind of video that every browser plays: 8-bit H.264 in MP4."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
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

_CLOCK_TOLERANCE_SECONDS = 0.1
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


@dataclass(frozen=True, eq=False)
class Cut:
    """Some frames of a video that are to be a file of their own."""

    path: Path
    frame_numbers: np.ndarray
    """(frames,), rising."""
    edge_seconds: np.ndarray
    """(frames + 1,): when each appears on the video's clock, then when the last one ends."""


def write_cuts(
    cuts: Sequence[Cut], frames: Iterable[tuple[int, np.ndarray]], options: dict[str, str]
) -> list[Cut]:
    """Encode the cuts from numbered `frames`, and return those that the video ends before.

    It takes one pass, as some files cannot seek. Cuts may overlap.
    """
    waiting = sorted(cuts, key=lambda cut: -cut.frame_numbers[0])
    writers = {}
    with ExitStack() as unfinished:
        for number, pixels in frames:
            while waiting and waiting[-1].frame_numbers[0] == number:
                cut = waiting.pop()
                own = unfinished.enter_context(ExitStack())  # so that this file can be closed alone
                writers[cut] = own, own.enter_context(mp4_writer(cut.path, options))
            for cut, (own, write) in list(writers.items()):
                place = np.searchsorted(cut.frame_numbers, number)
                if cut.frame_numbers[place] == number:
                    write(pixels, *(cut.edge_seconds[place : place + 2] - cut.edge_seconds[0]))
                if cut.frame_numbers[-1] == number:
                    own.close()
                    del writers[cut]
    return waiting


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
    if index.frame_count == frame_count and np.allclose(
        index.edge_seconds[reported.edge_frames], reported.edge_seconds, rtol=0, atol=_CLOCK_TOLERANCE_SECONDS
    ):
        return index.edge_seconds
    return reported.seconds_at(np.arange(frame_count + 1))
