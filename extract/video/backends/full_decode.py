"""Decoding every frame in turn, and counting them."""

from collections import deque
from collections.abc import Callable, Iterator

import av
import numpy as np
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from ....data.errors import InputError
from ..container import ends_early, frame_edge_seconds
from ..frame_batch import DecodeSummary
from ..indexing.index import NO_FRAMES
from ..spans import Span


def every_frame(
    container: InputContainer,
    stream: VideoStream,
    decoder: VideoCodecContext,
    span: Span,
    tolerate_damage: bool,
    pulse: Callable[[], None],
) -> Iterator[av.VideoFrame | DecodeSummary]:
    """Decode a whole stream, and yield its wanted frames and then its summary.

    A lost frame keeps its place, filled by the next good one, so nothing later shifts.
    """
    wanted = set(span.frame_numbers.tolist())
    expected_frames = span.expected_frames
    expected_pts = deque([] if expected_frames.pts is None else expected_frames.pts.tolist())
    pts: list[float] = []
    rejected_pts: list[float] = []
    packet_count = rejected_count = lost_count = corrupt_count = 0
    cut_short = False

    def packets() -> Iterator[av.Packet | None]:
        nonlocal cut_short
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.InvalidDataError:
            cut_short = True
        yield None  # drains the decoder

    for packet in packets():
        pulse()
        if packet is not None:
            packet_count += 1
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            if not tolerate_damage:
                raise
            rejected_count += 1
            if packet is not None and not packet.is_discard:
                rejected_pts.append(np.nan if packet.pts is None else packet.pts)
            continue
        for frame in frames:
            corrupt_count += frame.is_corrupt
            lost_pts, rejected_pts = rejected_pts, []
            if expected_frames.pts is not None and frame.pts is not None:
                # A sound file may have packets that show nothing, and those take no place.
                damaged = expected_frames.suspect or rejected_count or corrupt_count
                if damaged and pts and frame.pts <= pts[-1]:
                    continue  # too late: its place has been filled
                passed_pts = _take_until(expected_pts, frame.pts)
                lost_pts = passed_pts if damaged else []
            lost_count += len(lost_pts)
            for stamp in (*lost_pts, np.nan if frame.pts is None else frame.pts):
                if len(pts) in wanted:
                    yield frame
                pts.append(stamp)
    if not pts:
        raise InputError(NO_FRAMES)
    edge_seconds = frame_edge_seconds(container, stream, np.array(pts, float))
    bad_count = corrupt_count + max(lost_count, rejected_count)
    damage = [f"corrupt frames: {bad_count}"] if bad_count else []
    if expected_frames.damage:
        damage.append(expected_frames.damage)
    end_seconds = edge_seconds[-1] + (container.start_time or 0) / av.time_base
    if cut_short or ends_early(container, stream, packet_count, end_seconds):
        damage.append(f"the file is cut short after {len(pts)} frames")
    yield DecodeSummary(edge_seconds, "; ".join(damage) or None)


def _take_until(expected_pts: deque[float], pts: int) -> list[float]:
    """Remove the timestamps up to `pts`, and return those before it."""
    passed = []
    while expected_pts and expected_pts[0] <= pts:
        passed.append(expected_pts.popleft())
    return [stamp for stamp in passed if stamp != pts]
