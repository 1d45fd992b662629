"""`import`: features that another program computed, into a store."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..datasets.area import WHOLE_FRAME, Area
from ..datasets.matching import MISSING
from ..datasets.reading import DatasetLike, read_dataset
from ..datasets.video import Video
from ..errors import InputError, some_of
from ..files.atomic import PathLike
from ..progress import tracked
from ..store.fingerprint import Fingerprint
from ..store.shard import VideoFeatures
from ..store.store import Store, StoreWriter
from ..timeline import FrameTimes
from .areas import read_areas
from .discovery import Found, find_files, usual_crop_files
from .feature_set import FeatureSet
from .formats import CLIP_DIM, VIDEO_FEATURES, layout_named
from .sampling import Sampling, infer_sampling, mostly_fits
from .video_features import stream_sampling
from .video_files import VideoFiles, examine_files, stored_timeline

log = logging.getLogger(__name__)

_ENCODERS = {"clip": "ViT-B-16-quickgelu", "unknown": "unknown"}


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
        """Return the fields as JSON values."""
        return {**vars(self), "store": str(self.store.path)}

    def __repr__(self) -> str:
        counts = f"{len(self.imported)} imported, {len(self.reused)} reused, {len(self.failed)} failed"
        return f"Import({str(self.store)!r}, {counts})"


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
    _note_unmatched(found, folder, result)
    file_numbers = list(only_crops or usual_crop_files(found)) if found.layout.file_per_crop else [0]
    sources = _sources(videos, found, file_numbers, result, progress)
    if sources := _measured(sources, frame_times, result, need_rates=bool(found.layout.stream)):
        shapes = [(source.shape, source.frame_count) for source in sources]
        files = FeatureSet.infer(shapes, found.layout, layout_given=bool(layout))
        sampling = _sampling(sources, files, Sampling(stride_frames, segments), store, folder)
        result.layout = files.layout.name
        result.crops = file_numbers if files.layout.file_per_crop else _crops(files, only_crops, folder)
        result.recipe = _recipe(files, sampling, encoder, folder)
        _store_sources(sources, files, sampling, read_areas(folder), result, progress)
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
    """Record one video's trouble in the result, so that it does not stop the others."""
    try:
        yield
    except InputError as error:
        result.failed[video.id] = str(error)
    except OSError as error:
        result.failed[video.id] = f"{error.filename}: {error.strerror}; check the file and its permissions"


def _note_unmatched(found: Found, folder: Path, result: Import) -> None:
    """Fail the videos that have no files, unless the store already holds them whole."""
    store = result.store
    for video_id, reason in found.unmatched.items():
        if reason != MISSING or video_id not in store:
            result.failed[video_id] = f"{folder}: {video_id} {reason}"
        elif stored_timeline(store, video_id) is None:
            result.failed[video_id] = f"{folder}: {video_id} is damaged in {store.path} and {reason}"
        else:  # as when training and test features lie apart
            result.reused.append(video_id)


def _sources(
    videos: list[Video], found: Found, file_numbers: list[int], result: Import, progress: bool
) -> list[VideoFiles]:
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
            sources.append(examine_files(video, paths, found.layout, result.store))
    if any(source.clock for source in sources):
        for source in sources:
            if source.clock is None:
                result.failed[source.video.id] = (
                    f"{source.paths[0]}: lacks the _fps and _timestamps_ms files that others have; add them"
                )
    return [source for source in sources if source.video.id not in result.failed]


def _measured(
    sources: list[VideoFiles], frame_times: FrameTimes | None, result: Import, need_rates: bool
) -> list[VideoFiles]:
    """Read the videos of unstated length, or with `need_rates` all, unless the store has their times."""
    waiting = [source for source in sources if source.needs_decoding(need_rates)]
    if frame_times is None or not waiting:
        return sources
    times = frame_times([source.video.path for source in waiting])
    for source in waiting:
        if isinstance(edge_seconds := times[source.video.path], InputError):
            result.failed[source.video.id] = str(edge_seconds)
        else:
            source.take_times(edge_seconds)
    return [source for source in sources if source.video.id not in result.failed]


def _sampling(
    sources: list[VideoFiles], files: FeatureSet, options: Sampling, store: Store, folder: Path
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
    """Make the store's recipe. It has no crops, so a run that trained on all accepts a store of one."""
    if encoder == "clip" and files.dim != CLIP_DIM:
        raise InputError(
            f"{folder}: rows have {files.dim} values, but CLIP ViT-B/16 gives {CLIP_DIM}; leave out --encoder"
        )
    usual = "clip" if files.layout.name == "vadclip" and files.dim == CLIP_DIM else "unknown"
    imported = {"dim": files.dim, **sampling.to_json()}
    if files.layout.stream:
        imported["stream"] = files.layout.stream
    recipe: dict[str, Any] = {"encoder": _ENCODERS[encoder or usual], "imported": imported}
    if (encoder or usual) == "clip":
        recipe["zero_shot"] = 2
    return recipe


def _store_sources(
    sources: list[VideoFiles],
    files: FeatureSet,
    sampling: Sampling,
    areas: dict[Path, Area],
    result: Import,
    progress: bool,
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
                timeline = source.timeline(files, sampling)
                video_id, area = source.video.id, areas.get(source.paths[0], WHOLE_FRAME)
                if source.is_stored(timeline) and result.store.entries[video_id].area == area:
                    result.reused.append(source.video.id)
                    continue
                fingerprint = Fingerprint.of(*source.paths, *source.timing_paths)
                values = files.read(source.paths, result.crops)
            if source.video.id in result.failed:
                continue
            writer.add(
                VideoFeatures(video_id, values, timeline, origin, source.device, fingerprint, area=area)
            )
            result.imported.append(source.video.id)
            if source.frame_count is None:
                result.estimated.append(source.video.id)
