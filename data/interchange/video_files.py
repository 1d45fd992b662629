"""One video's feature files in an import, and the times that their rows stand for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..datasets.video import Video
from ..errors import InputError
from ..store.shard import DamagedShardError, Entry
from ..store.store import Store
from ..timeline import Timeline
from .feature_set import FeatureSet
from .formats import Layout, file_shape
from .sampling import Sampling
from .video_features import Clock, Extent, read_clock, timing_paths

_DECODED = "cpu"


@dataclass
class VideoFiles:
    """A video's feature files, and what is known before their values are read."""

    video: Video
    paths: list[Path]
    timing_paths: list[Path]
    shape: tuple[int, ...]
    frame_count: int | None
    clock: Clock | None = None
    entry: Entry | None = None
    """The store's, if it was made from these very files."""
    stored_timeline: Timeline | None = None
    """That entry's, if the store can still read it."""
    edge_seconds: np.ndarray | None = None
    """(frames + 1,), if the video was read."""

    @property
    def read_earlier(self) -> bool:
        """Whether the stored times came from decoding the video."""
        return self.entry is not None and self.entry.device == _DECODED

    @property
    def fps(self) -> float | None:
        """The video's mean rate as it was read, or else as it is stated."""
        if self.edge_seconds is not None:
            return (len(self.edge_seconds) - 1) / float(self.edge_seconds[-1] - self.edge_seconds[0])
        if self.entry and self.read_earlier:
            return self.entry.frame_count / self.entry.duration_seconds
        return self.video.fps

    @property
    def folder_fps(self) -> float | None:
        """The stated rate of a folder of images. A video file has its own."""
        return self.video.fps if self.video.fps and self.video.path.is_dir() else None

    @property
    def device(self) -> str:
        """The entry's device: where the video was decoded for its times, or `none`."""
        return _DECODED if self.edge_seconds is not None or self.read_earlier else "none"

    def needs_decoding(self, need_rate: bool) -> bool:
        """Say whether the video is at hand, and has times that neither the dataset nor the store gives."""
        is_stated = self.video.frame_count is not None and not need_rate
        is_stored = self.read_earlier and self.stored_timeline is not None and not self.folder_fps
        return not is_stated and not is_stored and self.video.path.exists()

    def take_times(self, edge_seconds: np.ndarray) -> None:
        """Take the decoded video's frame times, (frames + 1,). A stated length or rate still counts."""
        self.edge_seconds = edge_seconds
        self.frame_count = self.video.frame_count or len(edge_seconds) - 1
        fps = self.folder_fps
        if self.frame_count != len(edge_seconds) - 1:  # the stated length plays at the video's mean rate
            fps = fps or self.fps
        if fps:
            self.edge_seconds = np.arange(self.frame_count + 1) / fps

    def extent(self, files: FeatureSet) -> Extent:
        """Return the video's rows, with what is known of its length and rate."""
        return Extent(files.row_count(self.shape), self.frame_count, self.fps, self.clock)

    def is_stored(self, timeline: Timeline) -> bool:
        """Whether the store has these files with this timeline, which a corrected length or rate changes."""
        stored = self.stored_timeline
        if stored is None or stored.frame_count != timeline.frame_count:
            return False
        if self.edge_seconds is None and self.read_earlier:
            return True
        if self.edge_seconds is not None and not self.read_earlier:
            return False
        return np.allclose(stored.seconds, timeline.seconds, rtol=1e-9)

    def timeline(self, files: FeatureSet, sampling: Sampling) -> Timeline:
        """Return when the rows are, for a video whose length agrees with them."""
        path, extent = self.paths[0], self.extent(files)
        fps = extent.rate(sampling)
        stride = sampling.frames_per_row(fps)
        if not extent.fits(sampling):
            expected = f"one for every {stride:g} frames" if stride else str(sampling.segments)
            if stride and extent.frame_count:
                expected = f"one for every {stride:g} of its {extent.frame_count} frames"
            advice = ", and give the video's rate in an fps column" if extent.clock else ""
            raise InputError(
                f"{path}: has {extent.row_count} rows, not {expected}; "
                f"check that it belongs to {self.video.id} and to this set{advice}"
            )
        edge_seconds, frame_count = self.edge_seconds, extent.frame_count
        if frame_count is None:
            if not stride:
                raise InputError(
                    f"{path}: segments do not tell the length of {self.video.id}; "
                    "give it in a frames column, or put the video where the dataset says"
                )
            frame_count = max(round((extent.row_count + sampling.overlap_rows) * stride), 1)
        if edge_seconds is None:
            edge_seconds = np.arange(frame_count + 1) / fps
        return sampling.timeline(extent.row_count, edge_seconds, files.layout.name)


def examine_files(video: Video, paths: list[Path], layout: Layout, store: Store) -> VideoFiles:
    """Read the shape and the timestamps of a video's files, and see whether the store has them already."""
    shape = file_shape(paths[0], layout)
    source = VideoFiles(video, paths, timing_paths(paths[0], layout.stream), shape, video.frame_count)
    if source.timing_paths:
        fps_path, timestamps_path = source.timing_paths
        source.clock = read_clock(fps_path, timestamps_path, shape[0])
    entry = store.entries.get(video.id)
    if entry and entry.fingerprint.matches(*paths, *source.timing_paths):
        source.entry, source.stored_timeline = entry, stored_timeline(store, video.id)
        # A length that was taken from timestamps depends on the rate, which may have been corrected.
        if source.read_earlier or not layout.stream:
            source.frame_count = video.frame_count or entry.frame_count
    return source


def stored_timeline(store: Store, video_id: str) -> Timeline | None:
    """Read a stored video, which checks it, and return its timeline; None if it is damaged."""
    try:
        return store[video_id].timeline
    except DamagedShardError:
        return None
