"""Telling whether a source is still the one that was extracted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..datasets.frame_folders import numbered_images


@dataclass(frozen=True)
class Fingerprint:
    """What identifies a source's content, and lets an untouched file pass without being read."""

    size_bytes: int
    modified_ns: int
    sha256: str
    inode: int = 0

    @classmethod
    def of(cls, *sources: Path) -> "Fingerprint":
        """Take the fingerprint of one source, or of several that belong together, such as crops' files."""
        # Taken before the content, so that a file that changes meanwhile is looked at again next time.
        size_bytes, modified_ns = _summed(sources)
        return cls(size_bytes, modified_ns, _joint_sha256(sources), sources[0].stat().st_ino)

    def matches(self, *sources: Path) -> bool:
        """Whether the sources have this content. The very file, with the same size and time, is not read."""
        size_bytes, modified_ns = _summed(sources)
        if size_bytes != self.size_bytes:
            return False
        untouched = (modified_ns, sources[0].stat().st_ino) == (self.modified_ns, self.inode)
        return untouched or _joint_sha256(sources) == self.sha256


def size_and_time(source: Path) -> tuple[int, int]:
    """Return the bytes and the latest modification, in nanoseconds, of a file or an image folder."""
    own = source.stat()
    if not source.is_dir():
        return own.st_size, own.st_mtime_ns
    images = [image.stat() for image in numbered_images(source)]
    # The folder's own time shows a renumbering, which leaves the images' times alone.
    return sum(stat.st_size for stat in images), max(stat.st_mtime_ns for stat in [own, *images])


def _summed(sources: Sequence[Path]) -> tuple[int, int]:
    # The sum of the times, unlike the latest, also changes when one file gives way to an older one.
    sizes_bytes, times_ns = zip(*map(size_and_time, sources), strict=True)
    return sum(sizes_bytes), sum(times_ns)


def _joint_sha256(sources: Sequence[Path]) -> str:
    return _sha256(sources[0]) if len(sources) == 1 else _chained_sha256(sources)


def _chained_sha256(sources: Sequence[Path]) -> str:
    return hashlib.sha256("".join(map(_sha256, sources)).encode()).hexdigest()


def _sha256(source: Path) -> str:
    if source.is_dir():
        return _chained_sha256(numbered_images(source))
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
