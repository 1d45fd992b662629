"""Indexing a video once for both its clips and its previews."""

from pathlib import Path

from ...extract.video.indexing.index import FrameIndex
from ...extract.video.isolation.process import DecoderProcess

_MOST_FRAMES = 4_000_000  # about 100 MB, or 37 hours of video


class Indexes:
    """The indexes that one command has made. The first are kept, as those videos also get previews."""

    def __init__(self) -> None:
        self._kept: dict[Path, FrameIndex] = {}
        self._frame_count = 0

    def of(self, path: Path, process: DecoderProcess) -> FrameIndex:
        """Return a video's index, which `process` makes if need be."""
        if path in self._kept:
            return self._kept[path]
        index = process.index(path)
        if self._frame_count < _MOST_FRAMES:
            self._kept[path] = index
            self._frame_count += index.frame_count
        return index
