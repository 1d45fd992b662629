"""Decoding a span's wanted frames with PyAV. The same code drives the CPU and NVDEC."""

import struct
from collections.abc import Callable, Iterator
from itertools import dropwhile

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.stream import VideoStream

from ...data.errors import InputError
from .container import frame_edge_seconds, open_video, require_supported_size
from .index import NO_FRAMES, ends_early
from .pictures import Geometry, Pictures, Pixels, Tally
from .spans import Packets, Span

# Encoders tag near-square pixels such as 267:268 to keep a round display size; nobody sees it.
_SQUARE_PIXEL_TOLERANCE = 0.02
_CHUNK_PIXELS = 10_000_000


class PlanMismatchError(Exception):
    """The decoder did not give the frames that the packets promised. Decoding every frame will tell."""


def read_span(
    span: Span, convert: Callable[[list[av.VideoFrame]], Pixels], hwaccel: HWAccel | None = None
) -> Iterator[Pictures[Pixels] | Tally]:
    """The span's wanted frames in display order; after those of a whole video, its `Tally`."""
    with open_video(span.path, hwaccel) as (container, stream):
        if span.packets is None:
            items = _every_frame(container, stream, span.frame_numbers, tolerate_damage=hwaccel is None)
        else:
            items = _planned_frames(container, stream, span.packets)
        geometry = None
        for group in _chunks(items, span.chunk_frames):
            if isinstance(group, Tally):
                yield group
                continue
            geometry = geometry or _geometry(group[0], stream)
            require_supported_size(round(group[0].width * geometry.pixel_aspect), group[0].height)
            yield Pictures(convert(group), geometry)


def _planned_frames(container: InputContainer, stream: VideoStream, plan: Packets) -> Iterator[av.VideoFrame]:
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


def _every_frame(
    container: InputContainer, stream: VideoStream, frame_numbers: np.ndarray, tolerate_damage: bool
) -> Iterator[av.VideoFrame | Tally]:
    """A frame that fails to decode keeps its place, filled by the next good one, so nothing later shifts."""
    wanted = set(frame_numbers.tolist())
    pts: list[float] = []
    packet_count = bad_count = unfilled = 0
    cut_short = False

    def packets() -> Iterator[av.Packet | None]:
        nonlocal cut_short
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.InvalidDataError:
            cut_short = True
        yield None  # drains the decoder

    for packet in packets():
        packet_count += packet is not None
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            if not tolerate_damage:
                raise
            bad_count += 1
            if packet is not None and not packet.is_discard:
                unfilled += 1
                pts.append(np.nan if packet.pts is None else packet.pts)
            continue
        for frame in frames:
            bad_count += frame.is_corrupt
            pts.append(np.nan if frame.pts is None else frame.pts)
            for number in range(len(pts) - 1 - unfilled, len(pts)):
                if number in wanted:
                    yield frame
            unfilled = 0
    del pts[len(pts) - unfilled :]
    if not pts:
        raise InputError(NO_FRAMES)
    edge_seconds = frame_edge_seconds(container, stream, np.array(pts, float))
    damage = [f"corrupt frames: {bad_count}"] if bad_count else []
    if cut_short or ends_early(container, stream, packet_count, edge_seconds[-1]):
        damage.append(f"the file is cut short after {len(pts)} frames")
    yield Tally(edge_seconds, "; ".join(damage) or None)


def _chunks(
    items: Iterator[av.VideoFrame | Tally], most_frames: int
) -> Iterator[list[av.VideoFrame] | Tally]:
    """Runs of frames that can be converted together: size and colours may change mid-stream."""

    def kind(frame: av.VideoFrame) -> tuple[object, ...]:
        return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range

    chunk: list[av.VideoFrame] = []
    for item in items:
        if chunk and (isinstance(item, Tally) or kind(item) != kind(chunk[0])):
            yield chunk
            chunk = []
        if isinstance(item, Tally):
            yield item
            continue
        chunk.append(item)
        if len(chunk) >= min(most_frames, _CHUNK_PIXELS // (item.width * item.height)):
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _geometry(frame: av.VideoFrame, stream: VideoStream) -> Geometry:
    aspect = float(stream.sample_aspect_ratio or 1)
    aspect = 1.0 if abs(aspect - 1) <= _SQUARE_PIXEL_TOLERANCE else aspect
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Geometry(aspect)
    # The matrix shows pixel (x, y) at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        return Geometry(aspect, transpose=True, flip_horizontal=c < 0, flip_vertical=b < 0)
    return Geometry(aspect, flip_horizontal=a < 0, flip_vertical=d < 0)
