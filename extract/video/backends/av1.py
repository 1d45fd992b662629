"""Decoding AV1 on a GPU.

PyAV gives a stream FFmpeg's first decoder for its format, which for AV1 is `libdav1d`, and that takes no
`hwaccel`. The decoder that does is named `av1`. Made by hand, it lacks what only the container says, such as
a rotation, so one frame from `libdav1d` serves as a reference.
"""

from collections.abc import Iterator
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from ..container import open_video
from ..frame_batch import DeclinedError, DecodeSummary


def hardware_decoder(stream: VideoStream, hwaccel: HWAccel) -> VideoCodecContext:
    """Make an AV1 decoder for the stream that runs on the GPU."""
    decoder = av.CodecContext.create("av1", "r", hwaccel)
    decoder.extradata = stream.codec_context.extradata
    decoder.thread_count = 1
    # Decoders may differ in the grain that they add. With this they add none, and say that it is due.
    decoder.options = {"export_side_data": "film_grain"}
    return decoder


def reference_frame(path: Path) -> av.VideoFrame:
    """Decode the first frame on the CPU."""
    with open_video(path) as (container, stream):
        for frame in container.decode(stream):
            return frame
    raise DeclinedError("it has no first frame")


def held_to(
    reference: av.VideoFrame, items: Iterator[av.VideoFrame | DecodeSummary]
) -> Iterator[av.VideoFrame | DecodeSummary]:
    """Pass on `items`, and decline the video at a frame whose pixels may differ from the CPU's."""
    for item in items:
        if isinstance(item, av.VideoFrame):
            if item.side_data.get("FILM_GRAIN_PARAMS") is not None:
                raise DeclinedError("it has film grain, in which decoders may differ")
            if _size_and_colours(item) != _size_and_colours(reference):
                raise DeclinedError("its size or colour tags differ from those that the CPU finds")
        yield item


def _size_and_colours(frame: av.VideoFrame) -> tuple[int, ...]:
    return frame.width, frame.height, frame.colorspace, frame.color_range
