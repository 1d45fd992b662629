"""Following a live camera through dropped connections, and skipping ahead when decoding falls behind."""

import queue
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import closing, suppress

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from ....data.errors import InputError
from .clock import Arrivals, Timestamps
from .connection import open_camera, reason_for
from .decoding import Decoder, Outlet
from .messages import Gap, Offline, Order, Pulse, Skipped

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.25, 30.0
_LATE_SECONDS = 2.0
_STEADY_SECONDS = 5.0  # of footage; after such a connection the waits begin short again
_WAITING_PACKETS = 256
_LEAST_STEP_SECONDS = 0.001
_KEYFRAME_PATIENCE = 3  # in time-outs


class StreamReader:
    """Reads the order's camera for ever, or with `once` until its connection ends."""

    def __init__(self, order: Order, outlet: Outlet) -> None:
        self._order, self._outlet = order, outlet
        self._seconds = 0.0
        self._heard_at: float | None = None  # the latest packet's arrival, unless a gap has been sent since
        self._latest_packets: deque[tuple[int | None, int]] = deque(maxlen=4096)

    def run(self) -> None:
        """Connect, and connect again after each failure, waiting twice as long each time."""
        wait_seconds = FIRST_WAIT_SECONDS
        while True:
            start_seconds, reason = self._seconds, None
            try:
                with open_camera(self._order) as (container, stream):
                    self._read(container, stream)
            except Exception as error:
                if (reason := reason_for(error)) is None:
                    raise
            self._outlet.restart()
            if reason or not self._order.once:
                self._outlet.send(Offline(reason or "it closed the connection"))
            if self._order.once:
                return
            if self._seconds - start_seconds >= _STEADY_SECONDS:
                wait_seconds = FIRST_WAIT_SECONDS
            self._wait(wait_seconds)
            wait_seconds = min(2 * wait_seconds, LONGEST_WAIT_SECONDS)

    def _wait(self, wait_seconds: float) -> None:
        end = time.monotonic() + wait_seconds
        while (left_seconds := end - time.monotonic()) > 0:
            self._note_pause()
            self._outlet.send(Pulse())
            time.sleep(min(left_seconds, 1))

    def _note_pause(self) -> float:
        """Return the time since the latest packet, and send a gap if it is long."""
        if self._heard_at is None:
            return 1.0
        pause_seconds = time.monotonic() - self._heard_at
        if pause_seconds > self._order.gap_seconds:
            self._heard_at = None
            self._outlet.send(Gap())
        return pause_seconds

    def _read(self, container: InputContainer, stream: VideoStream) -> None:
        outlet = self._outlet
        decoder, arrivals = Decoder(container, stream, outlet), Arrivals()
        timestamps = Timestamps(self._seconds + self._note_pause(), decoder.step_seconds)
        # A playlist that has stopped growing gives its last segment to every new connection.
        repeated = set(self._latest_packets) if container.format.name == "hls" else set()
        previous_arrival = decoded_at = time.monotonic()
        is_behind = False
        with closing(_arriving(container, stream)) as packets:
            for packet, arrival in packets:
                if (packet.pts, packet.size) in repeated:
                    continue
                self._latest_packets.append((packet.pts, packet.size))
                elapsed_seconds = max(arrival - previous_arrival, _LEAST_STEP_SECONDS)
                previous_arrival = arrival
                seconds = timestamps.place(decoder.stamp(packet), elapsed_seconds, elapsed_seconds)
                arrivals.note(timestamps.latest_seconds, arrival)
                outlet.epoch, outlet.due = arrivals.epoch, arrivals.due

                is_late = time.monotonic() - arrivals.due > _LATE_SECONDS
                is_behind = is_late or (is_behind and not packet.is_keyframe)
                frame_count = decoder.frame_count
                if is_behind:
                    decoder.skip(packet, seconds)
                    outlet.send(Skipped(max(timestamps.latest_seconds - self._seconds, 0)))
                else:
                    decoder.decode(packet, seconds)
                if is_behind or decoder.frame_count > frame_count:
                    self._seconds = timestamps.latest_seconds
                    self._heard_at = decoded_at = arrival
                elif arrival - decoded_at > _KEYFRAME_PATIENCE * self._order.timeout_seconds:
                    raise InputError("it sends no frame that can be decoded")
        decoder.drain()
        if not decoder.frame_count:
            raise InputError("it sends no frame that can be decoded")


def _arriving(
    container: InputContainer, stream: VideoStream
) -> Generator[tuple[av.Packet, float], None, None]:
    """Yield each packet with the `time.monotonic` of its arrival. A thread notes it, however busy we are."""
    waiting: queue.Queue[tuple[av.Packet, float] | Exception | None] = queue.Queue(_WAITING_PACKETS)
    is_wanted = True

    def receive() -> None:
        try:
            for packet in container.demux(stream):
                if not is_wanted:
                    break
                if packet.size:
                    waiting.put((packet, time.monotonic()))
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    thread = threading.Thread(target=receive, name="lasvad-receive", daemon=True)
    thread.start()
    try:
        for item in iter(waiting.get, None):
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        is_wanted = False
        while thread.is_alive():  # the container must not be closed under it
            with suppress(queue.Empty):
                waiting.get(timeout=0.01)
