"""An event's snapshot and clip. Failing to save either never stops detection."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from av.container import OutputContainer
from PIL import Image

from ...data.files.atomic import write_bytes
from ...extract.transforms.resize import as_shown
from ...extract.video.frame_batch import DecodedFrames, Geometry
from ...extract.video.live.messages import Packet
from .disk import DiskBudget

EARLY_SECONDS = 4.0
"""A clip begins at the last keyframe that is at least this long before its event."""
LONGEST_CLIP_SECONDS = 300.0
_SNAPSHOT_SIDE_PIXELS = 1280
_MOST_RECENT_BYTES = 64e6
_TIME_BASE = Fraction(1, 90_000)
_HEADER_BYTES, _INDEX_BYTES_PER_FRAME = 2048, 64
# In fragments, so that it plays even after a crash. Closing it makes it an ordinary MP4.
_MP4 = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000", "flush_packets": "1"}


def save_snapshot(frame: np.ndarray, geometry: Geometry, path: Path, budget: DiskBudget) -> bool:
    """Save a stored RGB frame (H, W, 3) upright as a JPEG, and say whether that worked."""
    pixels = torch.from_numpy(frame)[None].permute(0, 3, 1, 2)
    sides = geometry.shown_size(pixels)
    height, width = (max(round(side * min(_SNAPSHOT_SIDE_PIXELS / max(sides), 1)), 1) for side in sides)
    shown = as_shown(DecodedFrames(pixels, geometry), (height, width))
    content = io.BytesIO()
    Image.fromarray(shown[0].permute(1, 2, 0).contiguous().numpy()).save(content, "JPEG", quality=85)
    try:
        if not budget.allow(path, content.tell()):
            return False
        write_bytes(path, content.getbuffer())
    except OSError as error:
        return budget.refuse(f"writing fails: {error.strerror}")
    return True


class RecentPackets:
    """A camera's last few seconds of H.264, from a keyframe on."""

    def __init__(self) -> None:
        self._groups: deque[list[Packet]] = deque()  # each begins with a keyframe
        self._size_bytes = 0

    def __iter__(self) -> Iterator[Packet]:
        return (packet for group in self._groups for packet in group)

    def add(self, packet: Packet) -> None:
        if packet.is_keyframe:
            self._groups.append([])
        if self._groups:
            self._groups[-1].append(packet)
            self._size_bytes += len(packet.data)
        while self._size_bytes > _MOST_RECENT_BYTES:
            self._drop_oldest()

    def keep_for(self, seconds: float) -> None:
        """Forget what the clip of an event that starts at `seconds` would not need."""
        while len(self._groups) > 1 and self._groups[1][0].seconds <= seconds - EARLY_SECONDS:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._size_bytes -= sum(len(packet.data) for packet in self._groups.popleft())


class ClipWriter:
    """Writes packets to an MP4 as they come, without encoding them again. The first is a keyframe."""

    def __init__(self, path: Path, budget: DiskBudget) -> None:
        self.path, self._budget = path, budget
        self.start_seconds: float | None = None
        """On the camera's clock. It is None while the clip is empty."""
        self.duration_seconds = 0.0
        self._container: OutputContainer | None = None
        self._is_closed = False
        self._size_bytes = _HEADER_BYTES
        self._latest_dts: int | None = None

    def add(self, packet: Packet) -> None:
        """Write the next packet, or end the clip if it is long enough or there is no room."""
        if self._is_closed:
            return
        self._size_bytes += len(packet.data) + _INDEX_BYTES_PER_FRAME
        try:
            if self.duration_seconds < LONGEST_CLIP_SECONDS and self._budget.allow(
                self.path, self._size_bytes
            ):
                self._write(packet)
                return
        except (OSError, av.FFmpegError) as error:
            self._budget.refuse(f"writing fails: {error.strerror}")
        self.close()

    def _write(self, packet: Packet) -> None:
        container = self._container or self._open(packet)
        start_seconds = packet.seconds if self.start_seconds is None else self.start_seconds
        if (seconds := packet.seconds - start_seconds) < 0:  # it leans on a frame before the keyframe
            return
        dts = round((seconds - packet.reorder_seconds) / _TIME_BASE)
        muxed = av.Packet(packet.data)
        muxed.stream, muxed.time_base = container.streams.video[0], _TIME_BASE
        if self._latest_dts is not None:
            dts = max(dts, self._latest_dts + 1)
            muxed.duration = dts - self._latest_dts  # a guess, but without one the last frame is not shown
        muxed.dts = self._latest_dts = dts
        muxed.pts, muxed.is_keyframe = max(round(seconds / _TIME_BASE), muxed.dts), packet.is_keyframe
        container.mux(muxed)
        self.start_seconds, self.duration_seconds = start_seconds, max(self.duration_seconds, seconds)

    def _open(self, first: Packet) -> OutputContainer:
        self.path.parent.mkdir(exist_ok=True)
        self._container = av.open(f"file:{self.path}", "w", "mp4", container_options=_MP4)
        stream = self._container.add_mux_stream("h264", width=first.size[0], height=first.size[1])
        stream.time_base = _TIME_BASE
        return self._container

    def close(self) -> None:
        """Finish the file. Later packets are passed over."""
        container, self._container, self._is_closed = self._container, None, True
        if container:
            with suppress(OSError, av.FFmpegError):
                container.close()
                self._budget.allow(self.path, self.path.stat().st_size)
