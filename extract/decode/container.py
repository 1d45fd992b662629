"""Opening a video file, and the facts about its stream that decoding needs."""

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

# Before version 19, PyAV refuses a video whose title is not UTF-8.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_TEXT_CODECS = ("ansi", "bintext", "idf", "xbin")  # FFmpeg plays a text file as a video of its letters
_MAX_REORDER_FRAMES = 16
_CLOCK_JUMP_SECONDS = 10.0  # as in FFmpeg's own player


@contextmanager
def open_video(path: Path, hwaccel: HWAccel | None = None) -> Iterator[tuple[InputContainer, VideoStream]]:
    # Only the `file` protocol: neither a name with a colon nor a playlist can lead to the network.
    options = {"protocol_whitelist": "file"}
    with av.open(f"file:{path}", container_options=options, hwaccel=hwaccel, **_LENIENT_TAGS) as container:
        streams = [
            stream
            for stream in container.streams.video
            if stream.codec_context is not None
            and stream.codec_context.name not in _TEXT_CODECS
            and not stream.disposition & av.stream.Disposition.attached_pic
        ]
        if not streams:
            raise InputError("holds no video stream that can be decoded; remove it or convert it to H.264")
        stream = max(streams, key=lambda s: s.codec_context.width * s.codec_context.height)
        stream.codec_context.thread_count = 1  # videos, and parts of one, are decoded side by side instead
        yield container, stream


def require_supported_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"frames of {width}x{height} exceed the limit of 8192x8192 pixels; scale it down")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InputError(f"frames of {width}x{height} are narrower than 1:{MAX_ASPECT_RATIO}; crop or pad it")


def frame_edge_seconds(container: InputContainer, stream: VideoStream, pts: np.ndarray) -> np.ndarray:
    """When a player shows each frame, then when the last one ends: (frames + 1,).

    `pts` is (frames,) in display order, NaN where a frame has no timestamp.
    """
    nominal_step = 1 / float(stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
    seconds = pts * float(stream.time_base or 0)
    # AVI stamps frames in coding order, so they come out of the decoder slightly shuffled.
    if np.all(np.diff(seconds) > -_MAX_REORDER_FRAMES * nominal_step):
        seconds = np.sort(seconds)
    steps = np.diff(seconds)
    clock_may_jump = container.format.flags & av.format.Flags.ts_discont.value  # type: ignore[operator]
    plausible = (steps > 0) & (steps < (_CLOCK_JUMP_SECONDS if clock_may_jump else np.inf))
    steps = np.where(plausible, steps, nominal_step)
    start = np.fmax(seconds[0] - (container.start_time or 0) / av.time_base, 0)
    if container.format.name == "avi":  # it has no start time; FFmpeg's guess includes the decoder's delay
        start = 0
    last_step = np.median(steps[-_MAX_REORDER_FRAMES:]) if len(steps) else nominal_step
    return np.cumsum(np.concatenate([[start], steps, [last_step]])).round(6)
