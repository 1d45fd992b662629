"""Decoding one connection or file into snippets, and into packets for the saved clips."""

import math
from collections import deque
from collections.abc import Callable

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from ....data.timeline import DEFAULT_FPS
from ..colour.display import geometry_of, to_rgb
from ..container import require_supported_size
from ..frame_batch import Geometry
from .h264 import Copier, Transcoder
from .messages import Clip, Message, Order, Packet, Snippet
from .sampling import Sampled, Sampler

Send = Callable[[Message], None]
_TICKS_PER_SECOND = 1_000_000
_FPS_RANGE = (0.1, 120.0)  # a stream that states no rate may be given that of its timestamps' ticks


class Outlet:
    """Samples a camera's frames, from one file or connection after another, and sends the snippets."""

    def __init__(self, order: Order, send: Send) -> None:
        self._specs, self.wants_packets, self.send = order.specs, order.wants_packets, send
        self._geometry = Geometry()
        self._sampler: Sampler[av.VideoFrame] | None = None
        self._reformatter = VideoReformatter()
        self.epoch, self.due = 0.0, math.inf
        """For the next snippets; see `Snippet`."""

    def add(self, frame: av.VideoFrame, seconds: float, step_seconds: float, geometry: Geometry) -> None:
        """Take the next frame. `step_seconds` is the usual time between frames."""
        self._sampler = self._sampler or Sampler(self._specs, step_seconds)
        self._geometry = geometry
        for sampled in self._sampler.add(frame, seconds):
            self.send(self._snippet(sampled))

    def restart(self) -> None:
        """Send the last snippets, and begin a new one with the next frame, as some frames are missing."""
        sampler, self._sampler = self._sampler, None
        for sampled in sampler.finish() if sampler else []:
            self.send(self._snippet(sampled))

    def _snippet(self, sampled: Sampled[av.VideoFrame]) -> Snippet:
        converted: dict[int, np.ndarray] = {}  # a frame that serves twice is converted and sent once

        def rgb(frame: av.VideoFrame) -> np.ndarray:
            if id(frame) not in converted:
                converted[id(frame)] = to_rgb([frame], self._reformatter)[0]
            return converted[id(frame)]

        clips = [
            [Clip(span.start_seconds, list(map(rgb, span.frames)), share) for span, share in own]
            for own in sampled.spans
        ]
        later = (rgb(sampled.later[0]), sampled.later[1]) if sampled.later else None
        seconds = sampled.start_seconds, sampled.end_seconds
        return Snippet(*seconds, clips, rgb(sampled.first), later, self._geometry, self.epoch, self.due)


class Decoder:
    """Decodes a stream's packets from a keyframe on, and passes over whatever is damaged."""

    def __init__(self, container: InputContainer, stream: VideoStream, outlet: Outlet) -> None:
        self._stream, self._outlet = stream, outlet
        fps = float(stream.guessed_rate or stream.average_rate or DEFAULT_FPS)
        self.step_seconds = 1 / (fps if _FPS_RANGE[0] <= fps <= _FPS_RANGE[1] else DEFAULT_FPS)
        self.has_timestamps = not container.format.flags & av.format.Flags.no_timestamps.value
        self.is_in_coding_order = container.format.name == "avi" or not self.has_timestamps
        """Whether the packets' times say nothing of the order in which their frames are shown."""
        is_shuffled = self.is_in_coding_order and stream.codec_context.has_b_frames
        self._h264: Copier | Transcoder | None = None
        if outlet.wants_packets:
            self._h264 = Copier(stream) if Copier.accepts(stream) and not is_shuffled else Transcoder()
        self._waiting_seconds: deque[float] = deque(maxlen=32)
        self._copies: deque[Packet] = deque(maxlen=64)
        self._geometry: Geometry | None = None
        self._needs_keyframe = True
        self.frame_count = 0
        self.latest_seconds = -math.inf
        """The time of the latest frame. No earlier frame is passed on, so setting this skips frames."""

    def stamp(self, packet: av.Packet) -> float | None:
        """Return a packet's timestamp in seconds, if it has a true one."""
        ticks = packet.dts if self.is_in_coding_order else packet.pts
        if ticks is None or not self.has_timestamps:
            return None
        return float(ticks * (self._stream.time_base or 0))

    def decode(self, packet: av.Packet, seconds: float, *, is_for_clips: bool = True) -> None:
        """Decode a packet that lies at `seconds` on the camera's clock."""
        if self._needs_keyframe and not packet.is_keyframe:
            return
        self._needs_keyframe = False
        reorder_seconds = self._reorder_seconds(packet)
        packet.pts, packet.dts = round(seconds * _TICKS_PER_SECOND), None  # the frame then carries its time
        if self.is_in_coding_order:
            self._waiting_seconds.append(seconds)
        frames = self._frames(packet)
        if is_for_clips:
            self._copy(packet, seconds, reorder_seconds)
        self._pass_on(frames)

    def skip(self, packet: av.Packet, seconds: float) -> None:
        """Pass over a packet without decoding it. The saved clips still get it, if they can."""
        self.drain()
        self._outlet.restart()
        self._copy(packet, seconds, self._reorder_seconds(packet))

    def drain(self) -> None:
        """Pass on the frames that the codec holds back. Decoding goes on at the next keyframe."""
        if not self._needs_keyframe:
            self._pass_on(self._frames(None))
            self._stream.codec_context.flush_buffers()
            self._waiting_seconds.clear()
            self._needs_keyframe = True

    def _reorder_seconds(self, packet: av.Packet) -> float:
        if packet.pts is None or packet.dts is None:
            return 0.0
        return float((packet.pts - packet.dts) * (self._stream.time_base or 0))

    def _copy(self, packet: av.Packet, seconds: float, reorder_seconds: float) -> None:
        if isinstance(self._h264, Copier):
            self._copies += self._h264.packets(packet, seconds, reorder_seconds)
            self._send_copies()

    def _send_copies(self) -> None:
        """Send the copied packets, once the first frame has shown that they need no turning."""
        while self._geometry and self._copies:
            self._outlet.send(self._copies.popleft())

    def _frames(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            if packet is not None and self._waiting_seconds:
                self._waiting_seconds.pop()
            return []

    def _pass_on(self, frames: list[av.VideoFrame]) -> None:
        for frame in frames:
            seconds = (frame.pts or 0) / _TICKS_PER_SECOND
            if self._waiting_seconds:
                seconds = self._waiting_seconds.popleft()
            if (
                frame.is_corrupt or seconds <= self.latest_seconds
            ):  # a smeared frame would look like commotion
                continue
            self.latest_seconds = seconds
            self.frame_count += 1
            self._geometry = geometry = self._geometry or geometry_of(frame, self._stream)
            require_supported_size(round(frame.width * geometry.pixel_aspect), frame.height)
            if geometry.is_turned and isinstance(self._h264, Copier):
                self._h264 = Transcoder()
                self._copies.clear()
            self._send_copies()
            if isinstance(self._h264, Transcoder):
                for encoded in self._h264.packets(frame, seconds, geometry):
                    self._outlet.send(encoded)
            self._outlet.add(frame, seconds, self.step_seconds, geometry)
