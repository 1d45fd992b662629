"""Finding the files of a recorder's folder that hold footage that has not been read."""

import math
import os
import stat
import time
from dataclasses import dataclass, replace
from pathlib import Path

from ....data.datasets.finding import VIDEO_SUFFIXES
from ....data.datasets.start_times import time_in_name
from ....data.files.walking import walk
from .messages import Recording

_SETTLED_SECONDS = 2.0
_GROWING_SECONDS = 10.0
_PASSED_BYTES_PER_SECOND = 20e6  # each look at a growing file passes over all that was read before
_FORGET_SECONDS = 24 * 3600.0  # a network drive may be away for a while


@dataclass(frozen=True)
class Found:
    """A video file, as it is just now."""

    name: str
    path: Path
    status: os.stat_result

    @property
    def state(self) -> str:
        return f"{self.status.st_size} {self.status.st_mtime_ns}"

    @property
    def inode(self) -> str:
        return str(self.status.st_ino)

    @property
    def order(self) -> tuple[float, str]:
        """Sorts files by the time in their names, or else by their last change."""
        named = time_in_name(self.path)
        return named.timestamp() if named else self.status.st_mtime, self.name


class Folder:
    """A recorder's folder, or a single file, with the `recordings` that have been read of it."""

    def __init__(self, path: Path, recordings: dict[str, Recording]) -> None:
        self._path, self.recordings = path.absolute(), recordings
        self._found: dict[str, Found] = {}
        self._waiting_since: dict[str, float] = {}
        self._grown_at: dict[str, float] = {}
        self._gone_since: dict[str, float] = {}
        self._moved: list[Recording] = []  # whose names are gone, or have been given to other files
        self.changed_at = time.monotonic()
        """When a video last appeared or grew."""

    def scan(self) -> list[Found]:
        """Look at the folder, and return the files that are new or have changed, oldest first."""
        earlier, now = self._found, time.monotonic()
        self._found = {found.name: found for found in self._list()}
        unread = [found for found in self._found.values() if not self._is_read(found)]
        if any(found.name not in earlier or earlier[found.name].state != found.state for found in unread):
            self.changed_at = now
        self._waiting_since = {found.name: self._waiting_since.get(found.name, now) for found in unread}
        self._grown_at = {
            found.name: self._grown_at.get(found.name, -math.inf) if before.state == found.state else now
            for found in unread
            if (before := earlier.get(found.name))
        }
        self._moved = [
            known
            for name, known in self.recordings.items()
            if name not in self._found or self._found[name].inode != known.inode
        ]
        gone = self.recordings.keys() - self._found.keys()
        self._gone_since = {name: self._gone_since.get(name, now) for name in gone}
        return sorted(unread, key=lambda found: found.order)

    def _list(self) -> list[Found]:
        if self._path.is_file():
            return [Found(self._path.name, self._path, self._path.stat())]
        listed = []
        for parts, names in walk(self._path, skip_results=True):
            for name in names:
                path = self._path.joinpath(*parts, name)
                if path.suffix.lower() not in VIDEO_SUFFIXES:
                    continue
                try:
                    status = path.stat()
                except OSError:  # the recorder has just deleted it
                    continue
                if stat.S_ISREG(status.st_mode) and status.st_size:
                    listed.append(Found("/".join([*parts, name]), path, status))
        return listed

    def _is_read(self, found: Found) -> bool:
        return found.name in self.recordings and self.recordings[found.name].done_state == found.state

    def is_ready(self, found: Found) -> bool:
        """Say whether a file has stopped changing, or has been growing for long enough to read a part."""
        now = time.monotonic()
        # A network drive has its own clock, by which a file may look old while it grows.
        still_seconds = now - self._grown_at.get(found.name, -math.inf)
        if min(still_seconds, abs(time.time() - found.status.st_mtime)) >= _SETTLED_SECONDS:
            return True
        waited_seconds = now - self._waiting_since[found.name]
        return waited_seconds >= _GROWING_SECONDS + found.status.st_size / _PASSED_BYTES_PER_SECOND

    def note_tried(self, found: Found) -> None:
        """Note that a file has just been opened, so that it waits anew if it goes on growing."""
        self._waiting_since[found.name] = time.monotonic()

    def recognised(self, found: Found, first_packet_crc: int) -> Recording | None:
        """Return what has been read of a file, which may since have grown or been renamed."""
        renamed = [
            each for each in self._moved if each.inode == found.inode or each.done_state == found.state
        ]
        for known in [self.recordings.get(found.name), *renamed]:
            if known and known.first_packet_crc == first_packet_crc:  # else its name has been used again
                done_state = found.state if known.done_state == found.state else ""
                return replace(known, name=found.name, inode=found.inode, done_state=done_state)
        return None

    def forget_deleted(self) -> list[str]:
        """Forget the files that have been gone for a day from a folder that holds others, and name them."""
        now = time.monotonic()
        names = [name for name, since in self._gone_since.items() if now - since > _FORGET_SECONDS]
        if not self._found:
            return []
        for name in names:
            del self.recordings[name], self._gone_since[name]
        return names
