"""Telling one video from another of the same name, quickly and in a way that a page can repeat."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...data.datasets.frame_folders import numbered_images
from .reported_video import ReportedVideo

SAMPLES, SAMPLE_BYTES = 8, 4096


class Signature(NamedTuple):
    """A file's size, and the SHA-256 of `SAMPLES` evenly spaced parts. A folder's is that of some images."""

    size_bytes: int
    sha256: str


def signatures_of(videos: Iterable[ReportedVideo]) -> dict[ReportedVideo, Signature]:
    """Take the videos' signatures. One that is absent or unreadable is left out."""
    signatures = {}
    for reported in videos:
        path = reported.video.path
        with suppress(OSError):
            if path.is_dir():
                signatures[reported] = _of_folder(path)
            elif path.is_file():
                signatures[reported] = _of_file(path)
    return signatures


def _of_folder(path: Path) -> Signature:
    images = numbered_images(path)
    parts = [_of_file(image) for image in images[:: len(images) // SAMPLES + 1]]
    return Signature(0, hashlib.sha256(ascii((len(images), parts)).encode()).hexdigest())


def _of_file(path: Path) -> Signature:
    """Take a file's signature, as web/originals.js does."""
    size_bytes, digest = path.stat().st_size, hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        for number in range(SAMPLES):
            file.seek(max(size_bytes - SAMPLE_BYTES, 0) * number // (SAMPLES - 1))
            digest.update(file.read(SAMPLE_BYTES))
    return Signature(size_bytes, digest.hexdigest())
