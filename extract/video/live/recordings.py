"""Reading a recorder's files one after another, as one camera's footage."""

import itertools
import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from ....data.datasets.start_times import time_in_name, time_in_tags
from ....data.errors import InputError
from ..container import longest_gap_seconds, open_video
from ..indexing.index import NO_FRAMES
from .clock import Timestamps
from .decoding import Decoder, Outlet
from .folder import Folder, Found
from .messages import Deleted, Gap, Offline, Opening, Order, Pulse, Reading, Recording, Unreadable

_SCAN_SECONDS = 0.5
_SCAN_SHARE = 0.05  # of the time, at most, so a folder of very many files is looked at less often
_NAME_ERROR_SECONDS = 1.5  # a name gives its time only to the second
_JOIN_SECONDS = 5.0
_OFFLINE_SECONDS = 900.0
_WITHHELD = "withheld"  # a `done_state` that no file has, so that the file still counts as unread


class RecordingReader:
    """Reads what the order's folder holds and, unless the order is for `once`, whatever is added."""

    def __init__(self, order: Order, outlet: Outlet) -> None:
        assert isinstance(order.source, Path)
        self._outlet, self._folder = outlet, Folder(order.source, order.recordings)
        self._once = order.once or order.source.is_file()
        self._seconds = 0.0
        self._end_time: float | None = None  # of the latest footage, unless a gap has been sent since
        self._file_seconds = 60.0  # the latest file's length
        self._unfinished: Found | None = None
        self._withheld: dict[str, int] = {}  # files that the drive refused, each with its `st_ctime_ns`

    def run(self) -> None:
        """Read each file that is ready, then look again."""
        while True:
            began = time.monotonic()
            try:
                unread = self._folder.scan()
            except (InputError, OSError):
                self._break_off()
                self._outlet.send(Offline("its folder is missing or cannot be read"))
                unread = []
            wait_seconds = max(_SCAN_SECONDS, (time.monotonic() - began) / _SCAN_SHARE)
            # Such a file is tried again once it has been away, or its permissions have changed.
            self._withheld = {
                found.name: found.status.st_ctime_ns
                for found in unread
                if self._withheld.get(found.name) == found.status.st_ctime_ns
            }
            for found in unread:
                if found.name in self._withheld:
                    continue
                if self._once or self._folder.is_ready(found):
                    self._try(found, may_be_unfinished=found is unread[-1] and not self._once)
                    self._folder.note_tried(found)
                elif found.name not in self._folder.recordings:
                    break  # later files wait their turn
            if self._once:
                return
            if names := self._folder.forget_deleted():
                self._outlet.send(Deleted(names))
            self._note_quiet()
            self._outlet.send(Pulse())
            time.sleep(min(wait_seconds, 30))

    def _note_quiet(self) -> None:
        """End the footage once the next file is overdue. It may appear only when it is complete."""
        quiet_seconds = time.monotonic() - self._folder.changed_at
        if quiet_seconds > 1.5 * self._file_seconds + _JOIN_SECONDS:
            self._break_off()
        if quiet_seconds > max(3 * self._file_seconds, _OFFLINE_SECONDS):
            self._outlet.send(Offline("its folder gets no new footage"))

    def _break_off(self) -> None:
        if self._end_time is not None:
            self._end_time = None
            self._outlet.restart()
            self._outlet.send(Gap())

    def _try(self, found: Found, may_be_unfinished: bool) -> None:
        """Read a file, or say why not. An MP4 cannot be opened until its recorder has finished it."""
        if may_be_unfinished and self._unfinished and self._unfinished.state == found.state:
            return
        unknown = Recording(found.name, found.inode, 0, found.status.st_mtime)
        known = self._folder.recordings.get(found.name, unknown)
        self._outlet.send(Opening(replace(known, done_state=found.state)))
        try:
            with open_video(found.path) as (container, stream):
                self._read(found, container, stream)
        except (InputError, av.FFmpegError, OSError) as error:
            if may_be_unfinished:
                self._unfinished = found
                return
            self._outlet.send(Unreadable(f"{found.path}: {getattr(error, 'strerror', None) or error}"))
            done_state = found.state
            if isinstance(error, OSError):  # the fault is not in the footage, and may pass
                self._withheld[found.name], done_state = found.status.st_ctime_ns, _WITHHELD
            reached = self._folder.recordings.get(found.name, unknown)
            self._finish(replace(reached, done_state=done_state), -math.inf)

    def _read(self, found: Found, container: InputContainer, stream: VideoStream) -> None:
        packets = _packets(container, stream)
        first = next(packets, None)
        if first is None:
            raise InputError(NO_FRAMES)
        crc = zlib.crc32(bytes(first))
        duration_seconds = (container.duration or 0) / av.time_base
        recording = self._folder.recognised(found, crc) or Recording(
            found.name, found.inode, crc, self._start_time(found, container, duration_seconds)
        )
        if recording.done_state:  # it has only been renamed, which must not break off the present footage
            self._finish(recording, -math.inf)
            return
        is_continued = self._join(recording.start_time + recording.done_seconds)
        origin_seconds = self._seconds - recording.done_seconds
        self._outlet.epoch = recording.start_time - origin_seconds
        self._outlet.send(Reading(recording, origin_seconds))

        decoder = Decoder(container, stream, self._outlet)
        decoder.latest_seconds = self._seconds - decoder.step_seconds / 2
        first_stamp = None
        if stream.start_time is not None and not decoder.is_in_coding_order:
            first_stamp = float(stream.start_time * (stream.time_base or 0))
        timestamps = Timestamps(origin_seconds, decoder.step_seconds, first_stamp)
        longest_seconds = longest_gap_seconds(container)
        timed = (
            (packet, timestamps.place(decoder.stamp(packet), decoder.step_seconds, longest_seconds))
            for packet in itertools.chain([first], packets)
        )
        try:
            self._decode(timed, decoder, is_continued)
        finally:  # even if reading fails, as the camera's clock must not run backwards
            if decoder.frame_count:
                self._seconds = decoder.latest_seconds + decoder.step_seconds
                self._file_seconds = self._seconds - origin_seconds
                self._end_time = recording.start_time + self._file_seconds
                self._folder.changed_at = time.monotonic()
                recording = replace(recording, done_seconds=self._file_seconds)
                self._folder.recordings[found.name] = recording
        if not recording.done_seconds:
            raise InputError(NO_FRAMES)
        self._finish(replace(recording, done_state=found.state), origin_seconds)

    def _decode(self, timed: Iterator[tuple[av.Packet, float]], decoder: Decoder, is_continued: bool) -> None:
        """Decode a file's packets, each with its time, that the decoder's latest frame has not passed."""
        unread_seconds, latest_seconds = decoder.latest_seconds, -math.inf
        since_keyframe: list[tuple[av.Packet, float]] = []  # read before, but the next frames need them
        for packet, seconds in timed:
            latest_seconds = max(latest_seconds, seconds)
            if latest_seconds < unread_seconds:
                if packet.is_keyframe:
                    since_keyframe.clear()
                    self._outlet.send(Pulse())
                since_keyframe.append((packet, seconds))
                continue
            for earlier in since_keyframe:
                decoder.decode(*earlier, is_for_clips=not is_continued)
            since_keyframe.clear()
            decoder.decode(packet, seconds)
        decoder.drain()

    def _finish(self, recording: Recording, origin_seconds: float) -> None:
        self._folder.recordings[recording.name] = recording
        self._outlet.send(Reading(recording, origin_seconds))

    def _start_time(self, found: Found, container: InputContainer, duration_seconds: float) -> float:
        """Return when a file began, in Unix time. If it does not say, it ended at its last change."""
        if stated := time_in_name(found.path) or time_in_tags(container.metadata):
            return stated.timestamp()
        start_time = found.status.st_mtime - duration_seconds
        if self._end_time is not None and start_time < self._end_time + _JOIN_SECONDS:
            return self._end_time
        return start_time

    def _join(self, start_time: float) -> bool:
        """Move the camera's clock to footage that begins at `start_time`. Say if it continues the last."""
        pause_seconds = math.inf if self._end_time is None else start_time - self._end_time
        if abs(pause_seconds) > _JOIN_SECONDS:
            self._break_off()
            self._seconds += _JOIN_SECONDS
            return False
        if pause_seconds > _NAME_ERROR_SECONDS:
            self._seconds += pause_seconds
        return True


def _packets(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.InvalidDataError:  # it is cut short, or still being written
        return
