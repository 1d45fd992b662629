"""`import`: features that another program computed, into a store."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.matching import MISSING
from ..datasets.reading import DatasetLike, read_dataset
from ..datasets.video import Video
from ..errors import InputError, some_of
from ..files.atomic import PathLike
from ..progress import tracked
from ..store.fingerprint import Fingerprint
from ..store.shard import DamagedShardError, Entry, VideoFeatures
from ..store.store import Store, StoreWriter
from ..timeline import FrameTimes, Timeline
from .discovery import Found, find_files, usual_crop_files
from .feature_set import FeatureSet
from .formats import CLIP_DIM, VIDEO_FEATURES, Layout, file_shape, layout_named
from .sampling import Sampling, infer_sampling, mostly_fits
from .video_features import Clock, Extent, read_clock, stream_sampling, timing_paths

log = logging.getLogger(__name__)

_ENCODERS = {"clip": "ViT-B-16-quickgelu", "unknown": "unknown"}
# An entry's device: where its video was decoded for its times, if it was.
_DECODED, _NOT_DECODED = "cpu", "none"


@dataclass
class Import:
    """What a call did, by video id."""

    store: Store
    layout: str
    crops: list[int] = field(default_factory=list)
    """The files' crop numbers, in the order in which they are stored."""
    recipe: dict[str, Any] | None = None
    imported: list[str] = field(default_factory=list)
    reused: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """One line for each video whose features are missing, ambiguous or unreadable."""
    estimated: list[str] = field(default_factory=list)
    """Imported videos whose length had to be taken from their rows."""
    elapsed_seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "store": str(self.store.path)}


@dataclass
class _Source:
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
        return self.entry is not None and self.entry.device == _DECODED

    @property
    def fps(self) -> float | None:
        """The video's mean rate as it was read, or else as it is stated."""
        if self.edge_seconds is not None:
            return (len(self.edge_seconds) - 1) / float(self.edge_seconds[-1] - self.edge_seconds[0])
        if self.entry and self.read_earlier:
            return self.entry.frame_count / self.entry.duration_seconds
        return self.video.fps

    def extent(self, files: FeatureSet) -> Extent:
        return Extent(files.row_count(self.shape), self.frame_count, self.fps, self.clock)


def import_features(
    dataset: DatasetLike,
    output: PathLike,
    *,
    features: PathLike,
    normal: str | Sequence[str] = (),
    layout: str | None = None,
    stream: str | None = None,
    encoder: str | None = None,
    only_crops: Sequence[int] | None = None,
    segments: int | None = None,
    stride_frames: int | None = None,
    fps: float | None = None,
    frame_times: FrameTimes | None = None,
    progress: bool = True,
) -> Import:
    """Put the files below `features` into the store `output`, doing only what is missing, changed or damaged.

    The `layout`, and whether rows are `segments` or one for every `stride_frames`, are worked out from the
    files unless given. `encoder` is `clip` for OpenAI's ViT-B/16, or `unknown`. `only_crops` count from 0.
    `stream` picks among the files of the `video-features` layout; the default is the store's, or else `rgb`.
    Videos that lack a `frames` cell are measured with `frame_times`. The others, and folders of images, play
    at the rate in their `fps` cell, else at `fps`, else at the rate that their files state, else at 30.
    """
    started = time.monotonic()
    _check_options(encoder, only_crops, segments, stride_frames, fps)
    if stream and layout not in (None, VIDEO_FEATURES):
        raise InputError(f"the {layout} layout has no streams; leave out --stream or --layout")
    videos = [replace(video, fps=video.fps or fps) for video in read_dataset(dataset, normal=normal)]
    folder, store = Path(features), Store(output, missing_ok=True)
    if store.recipe is not None and "imported" not in store.recipe:
        raise InputError(
            f"{store.path}: holds extracted features, which imported ones cannot join; use another folder"
        )
    if store.recipe is not None and layout in (None, VIDEO_FEATURES):
        stream = stream or store.recipe["imported"].get("stream")
    video_ids = [video.id for video in videos]
    found = find_files(folder, video_ids, layout_named(layout) if layout else None, stream)
    result = Import(store, found.layout.name)
    for video_id, reason in found.unmatched.items():
        if reason != MISSING or video_id not in store:
            result.failed[video_id] = f"{folder}: {video_id} {reason}"
        elif _stored_timeline(store, video_id) is None:
            result.failed[video_id] = f"{folder}: {video_id} is damaged in {store.path} and {reason}"
        else:  # as when training and test features lie apart
            result.reused.append(video_id)
    file_numbers = list(only_crops or usual_crop_files(found)) if found.layout.file_per_crop else [0]
    sources = _sources(videos, found, file_numbers, result, progress)
    if sources := _measured(sources, frame_times, result, need_rates=bool(found.layout.stream)):
        shapes = [(source.shape, source.frame_count) for source in sources]
        files = FeatureSet.infer(shapes, found.layout, layout_given=bool(layout))
        sampling = _sampling(sources, files, Sampling(stride_frames, segments), store, folder)
        result.layout = files.layout.name
        result.crops = file_numbers if files.layout.file_per_crop else _crops(files, only_crops, folder)
        result.recipe = _recipe(files, sampling, encoder, folder)
        _store_sources(sources, files, sampling, result, progress)
        store.set_damaged_shards_aside()
    if isinstance(output, Store):
        output.refresh()
    if result.estimated:
        log.warning(
            "%s: length taken from the rows, which can be a snippet off; a frames column makes it exact",
            some_of(result.estimated),
        )
    result.imported.sort()
    result.reused.sort()
    result.failed = dict(sorted(result.failed.items()))
    result.elapsed_seconds = time.monotonic() - started
    return result


def _check_options(
    encoder: str | None,
    only_crops: Sequence[int] | None,
    segments: int | None,
    stride_frames: int | None,
    fps: float | None,
) -> None:
    if encoder is not None and encoder not in _ENCODERS:
        raise InputError(f"unknown encoder '{encoder}'; use clip for OpenAI's ViT-B/16, or else unknown")
    if only_crops and (min(only_crops) < 0 or len(set(only_crops)) < len(only_crops)):
        raise InputError(f"--only-crops is {list(only_crops)}; name each crop once, counting from 0")
    if segments is not None and stride_frames is not None:
        raise InputError("rows are either segments or snippets; give --segments or --stride-frames, not both")
    for option, value in {"--segments": segments, "--stride-frames": stride_frames, "--fps": fps}.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{option} is {value}; use a number above zero")


@contextmanager
def _noting_failure(video: Video, result: Import) -> Iterator[None]:
    """One video's trouble does not stop the others."""
    try:
        yield
    except InputError as error:
        result.failed[video.id] = str(error)
    except OSError as error:
        result.failed[video.id] = f"{error.filename}: {error.strerror}; check the file and its permissions"


def _stored_timeline(store: Store, video_id: str) -> Timeline | None:
    """Read a stored video, which checks it, and return its timeline; None if it is damaged."""
    try:
        return store[video_id].timeline
    except DamagedShardError:
        return None


def _sources(
    videos: list[Video], found: Found, file_numbers: list[int], result: Import, progress: bool
) -> list[_Source]:
    sources = []
    for video in tracked([video for video in videos if video.id in found.files], "check", progress):
        files = found.files[video.id]
        with _noting_failure(video, result):
            if absent := [str(number) for number in file_numbers if number not in files]:
                raise InputError(
                    f"{files[min(files)]}: no file beside it for crop {some_of(absent)}; "
                    f"add what is missing, or choose among {sorted(files)} with --only-crops"
                )
            paths = [files[number] for number in file_numbers]
            sources.append(_source(video, paths, found.layout, result.store))
    if any(source.clock for source in sources):
        for source in sources:
            if source.clock is None:
                result.failed[source.video.id] = (
                    f"{source.paths[0]}: lacks the _fps and _timestamps_ms files that others have; add them"
                )
    return [source for source in sources if source.video.id not in result.failed]


def _source(video: Video, paths: list[Path], layout: Layout, store: Store) -> _Source:
    shape = file_shape(paths[0], layout)
    source = _Source(video, paths, timing_paths(paths[0], layout.stream), shape, video.frame_count)
    if source.timing_paths:
        fps_path, timestamps_path = source.timing_paths
        source.clock = read_clock(fps_path, timestamps_path, shape[0])
    entry = store.entries.get(video.id)
    if entry and entry.fingerprint.matches(*paths, *source.timing_paths):
        source.entry, source.stored_timeline = entry, _stored_timeline(store, video.id)
        # A length that was taken from timestamps depends on the rate, which may have been corrected.
        if source.read_earlier or not layout.stream:
            source.frame_count = video.frame_count or entry.frame_count
    return source


def _measured(
    sources: list[_Source], frame_times: FrameTimes | None, result: Import, need_rates: bool
) -> list[_Source]:
    """Read the videos of unstated length, or with `need_rates` all, unless the store has their times."""
    waiting = [
        source
        for source in sources
        if (need_rates or source.video.frame_count is None)
        and (_folder_fps(source.video) or not source.read_earlier or source.stored_timeline is None)
        and source.video.path.exists()
    ]
    if frame_times is None or not waiting:
        return sources
    times = frame_times([source.video.path for source in waiting])
    for source in waiting:
        if isinstance(edge_seconds := times[source.video.path], InputError):
            result.failed[source.video.id] = str(edge_seconds)
            continue
        source.edge_seconds = edge_seconds
        source.frame_count = source.video.frame_count or len(edge_seconds) - 1
        fps = _folder_fps(source.video)
        if source.frame_count != len(edge_seconds) - 1:  # the stated length counts, at the video's mean rate
            fps = fps or source.fps
        if fps:
            source.edge_seconds = np.arange(source.frame_count + 1) / fps
    return [source for source in sources if source.video.id not in result.failed]


def _folder_fps(video: Video) -> float | None:
    """Return the stated rate of a folder of images. A video file has its own."""
    return video.fps if video.fps and video.path.is_dir() else None


def _sampling(
    sources: list[_Source], files: FeatureSet, options: Sampling, store: Store, folder: Path
) -> Sampling:
    given = options if options != Sampling() else None
    # A few videos added later may be too few to tell, or of a stride that had to be given.
    earlier = Sampling.from_json(store.recipe["imported"]) if store.recipe else None
    extents = [source.extent(files) for source in sources]
    if files.layout.stream:
        return stream_sampling(extents, files.layout.stream, given, earlier, folder)
    if given:
        return given
    sizes = [(extent.row_count, extent.frame_count) for extent in extents]
    if earlier and mostly_fits(earlier, sizes):
        return earlier
    return infer_sampling(sizes, files.layout, folder)


def _crops(files: FeatureSet, only_crops: Sequence[int] | None, folder: Path) -> list[int]:
    if only_crops and max(only_crops) >= files.crops_per_file:
        raise InputError(
            f"{folder}: no crop {max(only_crops)} in these files; choose from 0 to {files.crops_per_file - 1}"
        )
    return list(only_crops or range(files.crops_per_file))


def _recipe(files: FeatureSet, sampling: Sampling, encoder: str | None, folder: Path) -> dict[str, Any]:
    """Crops are left out, so that a run that was trained on all of them accepts a store of one."""
    if encoder == "clip" and files.dim != CLIP_DIM:
        raise InputError(
            f"{folder}: rows have {files.dim} values, but CLIP ViT-B/16 gives {CLIP_DIM}; leave out --encoder"
        )
    usual = "clip" if files.layout.name == "vadclip" and files.dim == CLIP_DIM else "unknown"
    imported = {"dim": files.dim, **sampling.to_json()}
    if files.layout.stream:
        imported["stream"] = files.layout.stream
    return {"encoder": _ENCODERS[encoder or usual], "imported": imported}


def _store_sources(
    sources: list[_Source], files: FeatureSet, sampling: Sampling, result: Import, progress: bool
) -> None:
    assert result.recipe is not None
    # The recipe does not keep crops apart, so each entry says which it holds, in place of a decoder's name.
    origin = f"import of crops {','.join(map(str, result.crops))}"
    result.store.require_recipe(result.recipe)
    if others := {entry.decoder for entry in result.store.entries.values()} - {origin}:
        raise InputError(f"{result.store.path}: holds an {min(others)}, not an {origin}; use another folder")
    with StoreWriter(result.store, result.recipe) as writer:
        for source in tracked(sources, "import", progress):
            with _noting_failure(source.video, result):
                timeline = _timeline(source, files, sampling)
                if _is_current(source, timeline):
                    result.reused.append(source.video.id)
                    continue
                fingerprint = Fingerprint.of(*source.paths, *source.timing_paths)
                values = files.read(source.paths, result.crops)
            if source.video.id in result.failed:
                continue
            device = _DECODED if source.edge_seconds is not None or source.read_earlier else _NOT_DECODED
            writer.add(VideoFeatures(source.video.id, values, timeline, origin, device, fingerprint))
            result.imported.append(source.video.id)
            if source.frame_count is None:
                result.estimated.append(source.video.id)


def _is_current(source: _Source, timeline: Timeline) -> bool:
    """A corrected length or rate changes the timeline, although the files are the same."""
    stored = source.stored_timeline
    if stored is None or stored.frame_count != timeline.frame_count:
        return False
    if source.edge_seconds is None and source.read_earlier:
        return True
    if source.edge_seconds is not None and not source.read_earlier:
        return False
    return np.allclose(stored.seconds, timeline.seconds, rtol=1e-9)


def _timeline(source: _Source, files: FeatureSet, sampling: Sampling) -> Timeline:
    """Return when the rows are, for a video whose length agrees with them."""
    path, extent = source.paths[0], source.extent(files)
    fps = extent.rate(sampling)
    stride = sampling.frames_per_row(fps)
    if not extent.fits(sampling):
        expected = f"one for every {stride:g} frames" if stride else str(sampling.segments)
        if stride and extent.frame_count:
            expected = f"one for every {stride:g} of its {extent.frame_count} frames"
        advice = ", and give the video's rate in an fps column" if extent.clock else ""
        raise InputError(
            f"{path}: has {extent.row_count} rows, not {expected}; "
            f"check that it belongs to {source.video.id} and to this set{advice}"
        )
    edge_seconds, frame_count = source.edge_seconds, extent.frame_count
    if frame_count is None:
        if not stride:
            raise InputError(
                f"{path}: segments do not tell the length of {source.video.id}; "
                "give it in a frames column, or put the video where the dataset says"
            )
        frame_count = max(round((extent.row_count + sampling.overlap_rows) * stride), 1)
    if edge_seconds is None:
        edge_seconds = np.arange(frame_count + 1) / fps
    return sampling.timeline(extent.row_count, edge_seconds, files.layout.name)
