"""Decoding a span's wanted frames with PyAV. The same code drives the CPU and NVDEC."""

from collections.abc import Callable, Generator, Iterator
from itertools import dropwhile, islice

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.stream import VideoStream

from ..colour.display import geometry_of
from ..container import open_video, require_supported_size
from ..frame_batch import DecodedFrames, DecodeSummary, Pixels
from ..spans import Packets, Span
from . import av1
from .full_decode import every_frame

_CHUNK_PIXELS = 10_000_000


class PlanMismatchError(Exception):
    """The decoder did not give the frames that the packets promised. Decoding every frame will tell."""

    def __str__(self) -> str:
        return "its frames are not those that its packets list"


def read_span(
    span: Span,
    convert: Callable[[list[av.VideoFrame]], Pixels],
    hwaccel: HWAccel | None = None,
    pulse: Callable[[], None] = lambda: None,
) -> Generator[DecodedFrames[Pixels] | DecodeSummary, None, None]:
    """Yield the span's wanted frames in display order; after those of a whole video, its `DecodeSummary`.

    It calls `pulse` for each packet, as a sign of life: wanted frames may lie many minutes of work apart.
    """
    av1_on_gpu = hwaccel is not None and span.codec == "av1"
    container_hwaccel = None if av1_on_gpu else hwaccel
    with open_video(span.path, container_hwaccel, span.expected_frames.by_index) as (container, stream):
        geometry = None
        if span.packets is not None:
            items: Iterator[av.VideoFrame | DecodeSummary] = _planned_frames(
                container, stream, span.packets, pulse
            )
        elif hwaccel and av1_on_gpu:
            reference = av1.reference_frame(span.path)
            geometry = geometry_of(reference, stream)
            decoder = av1.hardware_decoder(stream, hwaccel)
            items = every_frame(container, stream, decoder, span, tolerate_damage=False, pulse=pulse)
            items = av1.held_to(reference, items)
        else:
            items = every_frame(
                container, stream, stream.codec_context, span, tolerate_damage=hwaccel is None, pulse=pulse
            )
        if span.stop_early and span.packets is None:
            items = islice(items, len(span.frame_numbers))
        for group in _chunks(items, span):
            if isinstance(group, DecodeSummary):
                yield group
                continue
            geometry = geometry or geometry_of(group[0], stream)
            require_supported_size(round(group[0].width * geometry.pixel_aspect), group[0].height)
            yield DecodedFrames(convert(group), geometry)


def _planned_frames(
    container: InputContainer, stream: VideoStream, plan: Packets, pulse: Callable[[], None]
) -> Iterator[av.VideoFrame]:
    """Yield the wanted frames, decoding only the packets that they need."""
    codec = stream.codec_context
    wanted = set(plan.wanted_pts.tolist())

    def decoded() -> Iterator[av.VideoFrame]:
        first_pts, last_pts = int(plan.pts[0]), int(plan.pts.max())
        if plan.seek:
            container.seek(first_pts, stream=stream)
        packets = (packet for packet in container.demux(stream) if packet.size)
        packets_from_start = dropwhile(lambda p: p.pts != first_pts and (p.pts or 0) <= last_pts, packets)
        for pts, needed, packet in zip(
            plan.pts.tolist(), plan.needed.tolist(), packets_from_start, strict=False
        ):
            pulse()
            if packet.pts != pts:
                raise PlanMismatchError
            if needed:
                codec.skip_frame = "NONREF" if plan.skip_unreferenced and pts not in wanted else "DEFAULT"
                yield from codec.decode(packet)
        yield from codec.decode(None)

    found = 0
    latest_pts = -np.inf
    try:
        for frame in decoded():
            if frame.is_corrupt or frame.pts is None or frame.pts <= latest_pts:
                raise PlanMismatchError
            latest_pts = frame.pts
            if frame.pts in wanted:
                found += 1
                yield frame
    except av.FFmpegError as error:
        raise PlanMismatchError from error
    if found != len(wanted):
        raise PlanMismatchError


def frames_per_chunk(span: Span, frame_pixels: int) -> int:
    """Return how many frames of this size to hand on at once."""
    return max(min(span.chunk_frames, _CHUNK_PIXELS // frame_pixels), 1)


def _chunks(
    items: Iterator[av.VideoFrame | DecodeSummary], span: Span
) -> Iterator[list[av.VideoFrame] | DecodeSummary]:
    """Yield runs of frames that can be converted together: size and colours may change mid-stream."""

    def kind(frame: av.VideoFrame) -> tuple[object, ...]:
        return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range

    chunk: list[av.VideoFrame] = []
    for item in items:
        if chunk and (isinstance(item, DecodeSummary) or kind(item) != kind(chunk[0])):
            yield chunk
            chunk = []
        if isinstance(item, DecodeSummary):
            yield item
            continue
        chunk.append(item)
        if len(chunk) >= frames_per_chunk(span, item.width * item.height):
            yield chunk
            chunk = []
    if chunk:
        yield chunk
