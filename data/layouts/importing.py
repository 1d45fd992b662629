"""`import`: features that another program computed, into a store."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset import DatasetLike, read_dataset
from ..errors import InputError, some_of
from ..files import PathLike
from ..fingerprint import Fingerprint
from ..matching import MISSING
from ..progress import tracked
from ..shard import Entry, VideoFeatures
from ..store import Store, StoreWriter
from ..timeline import DEFAULT_FPS
from ..timing import FrameTimes
from ..video import Video
from .discovery import Found, find_files, usual_crop_files
from .feature_set import FeatureSet
from .formats import CLIP_DIM, file_shape, layout_named
from .sampling import Sampling, infer_sampling, mostly_fits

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
    shape: tuple[int, ...]
    entry: Entry | None
    """The store's, if it was made from these very files."""
    frame_count: int | None
    edge_seconds: np.ndarray | None = None
    """(frames + 1,), if the video was read."""


def import_features(
    dataset: DatasetLike,
    output: PathLike,
    *,
    features: PathLike,
    layout: str | None = None,
    encoder: str | None = None,
    only_crops: Sequence[int] | None = None,
    segments: int | None = None,
    stride_frames: int | None = None,
    fps: float = DEFAULT_FPS,
    frame_times: FrameTimes | None = None,
    progress: bool = True,
) -> Import:
    """Put the files below `features` into the store `output`, doing only what is missing or changed.

    The `layout`, and whether rows are `segments` or one for every `stride_frames`, are worked out from the
    files unless given. `encoder` is `clip` for OpenAI's ViT-B/16, or `unknown`. `only_crops` count from 0.
    Videos that lack a `frames` cell are measured with `frame_times`; the others play at `fps`.
    """
    started = time.monotonic()
    _check_options(encoder, only_crops, segments, stride_frames, fps)
    videos, folder = read_dataset(dataset), Path(features)
    store = Store(output, missing_ok=True)
    if store.recipe is not None and "imported" not in store.recipe:
        raise InputError(
            f"{store.path}: holds extracted features, which imported ones cannot join; use another folder"
        )
    found = find_files(folder, [video.id for video in videos], layout_named(layout) if layout else None)
    result = Import(store, found.layout.name)
    for video_id, reason in found.unmatched.items():
        if reason == MISSING and video_id in store:  # as when training and test features lie apart
            result.reused.append(video_id)
        else:
            result.failed[video_id] = f"{folder}: {video_id} {reason}"
    file_numbers = list(only_crops or usual_crop_files(found)) if found.layout.file_per_crop else [0]
    sources = _sources(videos, found, file_numbers, result, progress)
    if sources := _measured(sources, frame_times, result):
        shapes = [(source.shape, source.frame_count) for source in sources]
        files = FeatureSet.infer(shapes, found.layout, layout_given=bool(layout))
        sampling = _sampling(sources, files, Sampling(stride_frames, segments), store, folder)
        result.layout = files.layout.name
        result.crops = file_numbers if files.layout.file_per_crop else _crops(files, only_crops, folder)
        result.recipe = _recipe(files, sampling, encoder, folder)
        _store_sources(sources, files, sampling, fps, result, progress)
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
    fps: float,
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
            entry = result.store.entries.get(video.id)
            entry = entry if entry and entry.fingerprint.matches(*paths) else None
            frame_count = video.frame_count or (entry.frame_count if entry else None)
            sources.append(_Source(video, paths, file_shape(paths[0], found.layout), entry, frame_count))
    return sources


def _measured(sources: list[_Source], frame_times: FrameTimes | None, result: Import) -> list[_Source]:
    """Reads the videos whose length is neither stated nor stored from an earlier reading."""
    waiting = [
        source
        for source in sources
        if source.video.frame_count is None
        and not (source.entry and source.entry.device == _DECODED)
        and source.video.path.exists()
    ]
    if frame_times is None or not waiting:
        return sources
    times = frame_times([source.video.path for source in waiting])
    for source in waiting:
        if isinstance(edge_seconds := times[source.video.path], InputError):
            result.failed[source.video.id] = str(edge_seconds)
        else:
            source.edge_seconds, source.frame_count = edge_seconds, len(edge_seconds) - 1
    return [source for source in sources if source.video.id not in result.failed]


def _sampling(
    sources: list[_Source], files: FeatureSet, given: Sampling, store: Store, folder: Path
) -> Sampling:
    if given != Sampling():
        return given
    sizes = [(files.row_count(source.shape), source.frame_count) for source in sources]
    if store.recipe is not None:
        # A few videos added later may be too few to tell, or of a stride that had to be given.
        earlier = Sampling(*(store.recipe["imported"].get(key) for key in ("stride_frames", "segments")))
        if mostly_fits(earlier, sizes):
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
    return {"encoder": _ENCODERS[encoder or usual], "imported": {"dim": files.dim, **asdict(sampling)}}


def _store_sources(
    sources: list[_Source], files: FeatureSet, sampling: Sampling, fps: float, result: Import, progress: bool
) -> None:
    assert result.recipe is not None
    # The recipe does not keep crops apart, so each entry says which it holds, in place of a decoder's name.
    origin = f"import of crops {','.join(map(str, result.crops))}"
    result.store.require_recipe(result.recipe)
    if others := {entry.decoder for entry in result.store.entries.values()} - {origin}:
        raise InputError(f"{result.store.path}: holds an {min(others)}, not an {origin}; use another folder")
    with StoreWriter(result.store, result.recipe) as writer:
        for source in tracked(sources, "import", progress):
            if _is_current(source, fps):
                result.reused.append(source.video.id)
                continue
            with _noting_failure(source.video, result):
                fingerprint = Fingerprint.of(*source.paths)
                values = files.read(source.paths, result.crops)
                timeline = sampling.timeline(
                    len(values), _edge_seconds(source, len(values), sampling, fps), files.layout.name
                )
            if source.video.id in result.failed:
                continue
            device = _NOT_DECODED if source.edge_seconds is None else _DECODED
            writer.add(VideoFeatures(source.video.id, values, timeline, origin, device, fingerprint))
            result.imported.append(source.video.id)
            if source.frame_count is None:
                result.estimated.append(source.video.id)


def _is_current(source: _Source, fps: float) -> bool:
    """A corrected length or rate changes the timeline, although the files are the same."""
    entry = source.entry
    if entry is None or source.edge_seconds is not None or entry.frame_count != source.frame_count:
        return False
    return entry.device == _DECODED or math.isclose(entry.duration_seconds, entry.frame_count / fps)


def _edge_seconds(source: _Source, row_count: int, sampling: Sampling, fps: float) -> np.ndarray:
    """(frames + 1,), for a video whose length agrees with its rows."""
    path, frame_count = source.paths[0], source.frame_count
    if not sampling.fits(row_count, frame_count):
        expected = f"one for every {sampling.stride_frames} of its {frame_count} frames"
        raise InputError(
            f"{path}: has {row_count} rows, not {sampling.segments or expected}; "
            f"check that it belongs to {source.video.id} and to this set"
        )
    if source.edge_seconds is not None:
        return source.edge_seconds
    if frame_count is None:
        if not sampling.stride_frames:
            raise InputError(
                f"{path}: segments do not tell the length of {source.video.id}; "
                "give it in a frames column, or put the video where the dataset says"
            )
        frame_count = row_count * sampling.stride_frames
    return np.arange(frame_count + 1) / fps
