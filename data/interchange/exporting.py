"""`export`: a store as files that other programs read."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..datasets.labels import NORMAL, is_negative, split_named
from ..datasets.reading import DatasetLike, dataset_name, read_dataset
from ..datasets.video import Video
from ..errors import InputError, some_of
from ..files.atomic import PathLike
from ..files.names import result_paths
from ..files.paths import relative_path
from ..progress import tracked
from ..store.shard import Entry, VideoFeatures
from ..store.spec import ImportedSpec
from ..store.store import Store
from .areas import AREAS_FILE, areas_content
from .export_folder import ExportFolder
from .formats import SEGMENTS, STRIDE_FRAMES, Layout, array_content, is_xd_violence, layout_named
from .lists import LIST_FOLDER, Exported, list_files
from .sampling import Sampling

log = logging.getLogger(__name__)


class Export(list[Path]):
    """The paths of the features' files, and what else a call did."""

    def __init__(self) -> None:
        super().__init__()
        self.lists: list[Path] = []
        """The lists and frame labels for the layout's own project."""
        self.failed: dict[str, str] = {}
        """One line for each video of the dataset that was left out."""


def export(
    store: PathLike,
    output: PathLike,
    *,
    dataset: DatasetLike | None = None,
    normal: str | Sequence[str] = (),
    layout: str = "npy",
    overwrite: bool = False,
    progress: bool = True,
) -> Export:
    """Write each video's features below `output`, crops in the store's order, and return the paths.

    `layout` is `npy`, which gives `<id>.npy` as float32 (snippets, crops, dim), or `vadclip`, `rtfm`, `xd`
    or `sultani`. With a `dataset`, only its videos are written, and with them the lists and frame labels of
    `vadclip`, `rtfm` or `xd`; `normal` gives other names for its negative class.
    Where only a part of the picture was watched, `areas.json` says which, and `import` reads it.
    The files of this store's last export are replaced or removed. Others are replaced only with `overwrite`.
    """
    form, source, folder, result = layout_named(layout), Store(store), Path(output), Export()
    if form.stream:
        raise InputError(f"the {form.name} layout can only be imported; export as npy")
    if normal and dataset is None:
        raise InputError("--normal names a class of a dataset; give --dataset too")
    videos = {} if dataset is None else _stored_videos(source, dataset, normal, result.failed)
    entries = [source.entries[video_id] for video_id in sorted(source if dataset is None else videos)]
    _require_fit(source, entries, form)
    paths = _paths(source, entries, folder, form)
    if dataset is None:
        _require_one_label_each(source, entries)
    _warn_of_departures(source, entries, form)
    exported = {}
    with ExportFolder(folder, _origin(source, folder, form), overwrite) as files:
        areas = {path: entry.area for entry in entries for path in paths[entry.id]}
        if area_record := areas_content(areas, folder):
            files.write(folder / AREAS_FILE, area_record)
            log.warning("some features show only a part of the picture; %s says which", folder / AREAS_FILE)
        for video_id in tracked(paths, "export", progress):
            stored = source[video_id]
            for path, array in zip(paths[video_id], _arrays(stored, form), strict=True):
                files.write(path, array_content(array, form.text))
                result.append(path)
            if video_id in videos:
                whole_paths = [path.resolve() for path in paths[video_id]]
                exported[video_id] = Exported(videos[video_id], whole_paths, stored.timeline)
        for name, content in list_files([exported[video_id] for video_id in videos], form).items():
            result.lists.append(folder / LIST_FOLDER / name)
            files.write(result.lists[-1], content)
        if source.damaged_shards:  # an earlier export may be the only copy of what they held
            log.warning("%s: earlier files are kept while %s has damaged shards", folder, source.path)
        else:
            files.remove_stale()
    return result


def _stored_videos(
    store: Store, dataset: DatasetLike, normal: str | Sequence[str], failed: dict[str, str]
) -> dict[str, Video]:
    """Return the dataset's videos whose features are current, by id, and add the others to `failed`."""
    videos = read_dataset(dataset, normal=normal)
    imported = isinstance(store.spec, ImportedSpec)  # then it knows the features' files, not the videos
    for video in videos:
        if video.id not in store:
            failed[video.id] = f"{video.id}: not in {store.path}; {'import' if imported else 'extract'} it"
            continue
        can_compare = not imported and video.path.exists()
        if can_compare and not store.entries[video.id].fingerprint.matches(video.path):
            failed[video.id] = f"{video.path}: has changed since it went into {store.path}; extract it again"
        elif video.area not in (None, area := store.entries[video.id].area):
            failed[video.id] = f"{video.id}: {store.path} has {area}, not {video.area}; extract it again"
    if len(failed) == len(videos):
        reasons = some_of(failed.values(), 1)
        raise InputError(f"{dataset_name(dataset)}: none of its videos can be exported: {reasons}")
    if failed:
        log.warning("left out, as %s lacks them or they have changed: %s", store.path, some_of(failed))
    return {video.id: video for video in videos if video.id not in failed}


def _require_one_label_each(store: Store, entries: Sequence[Entry]) -> None:
    """Refuse a store that has one video under two labels, since it cannot tell which is right."""
    ids_by_content = defaultdict(list)
    for entry in entries:
        ids_by_content[entry.fingerprint.sha256].append(entry.id)
    copies = [video_ids for video_ids in ids_by_content.values() if len(video_ids) > 1]
    for video_ids in copies:
        if len(set(map(_apparent_label, video_ids))) > 1:
            raise InputError(
                f"{store.path}: holds one video as {some_of(video_ids)}, as after a change of label; "
                "say which is right by giving the videos to export as --dataset"
            )
    if copies:
        names = some_of([" = ".join(video_ids) for video_ids in copies], 2)
        log.warning("%s: holds copies of one video (%s); --dataset chooses among them", store.path, names)


def _apparent_label(video_id: str) -> str:
    """Return the part of an id that says its class: its folders, or the end of an XD-Violence name."""
    path = PurePosixPath(video_id)
    if is_xd_violence(video_id):
        return path.name.rpartition("_label_")[2]
    # UCF-Crime itself has some videos in two of its folders of normal videos.
    if is_negative(path.parent.name, ()):
        return NORMAL
    return "/".join(name for name in path.parent.parts if not split_named(name))


def _origin(store: Store, folder: Path, layout: Layout) -> str:
    """Return a name for this store's export in `folder`, which lasts when both are moved together."""
    place = relative_path(store.path.resolve(), folder.resolve()) or store.path.resolve()
    recipe_sha256 = hashlib.sha256(json.dumps(store.recipe, sort_keys=True).encode()).hexdigest()
    return f"{layout.name} {place.as_posix()} {recipe_sha256[:12]}"


def _require_fit(store: Store, entries: Sequence[Entry], layout: Layout) -> None:
    if not layout.text:
        return
    if store.crops > 1:
        raise InputError(
            f"{store.path}: has {store.crops} crops, but the {layout.name} layout holds one; "
            "extract with the sultani recipe, or use another layout"
        )
    for entry in entries:
        if entry.snippet_count != SEGMENTS:
            raise InputError(
                f"{store.path}: {entry.id} has {entry.snippet_count} rows, but the {layout.name} layout "
                f"holds {SEGMENTS} segments; extract with the sultani recipe, or use another layout"
            )


def _paths(store: Store, entries: Sequence[Entry], folder: Path, layout: Layout) -> dict[str, list[Path]]:
    owners: dict[str, str] = {}
    for video_id in (entry.id for entry in entries):
        name = layout.file_name(video_id)
        if owners.setdefault(name, video_id) != video_id:
            raise InputError(
                f"{store.path}: {owners[name]} and {video_id} would both be named {name} in the "
                f"{layout.name} layout; rename one, "
                "export a --dataset that has only one, or use the npy layout"
            )
    crops = range(store.crops if layout.file_per_crop else 1)
    suffixes = [layout.suffix.format(crop=crop) for crop in crops]
    paths = result_paths(folder, [(name, suffix) for name in owners for suffix in suffixes])
    return {video_id: [paths[name, suffix] for suffix in suffixes] for name, video_id in owners.items()}


def _warn_of_departures(store: Store, entries: Sequence[Entry], layout: Layout) -> None:
    """Warn of sizes other than the published ones. Such files still serve to try a new encoder."""
    if layout.dim is None:
        return
    departures = []
    if store.dim != layout.dim:
        departures.append(f"{layout.dim} values a row, not {store.dim}")
    if layout.crop_counts and store.crops not in layout.crop_counts:
        departures.append(f"{' or '.join(map(str, layout.crop_counts))} crops, not {store.crops}")
    per_snippet = Sampling(stride_frames=STRIDE_FRAMES)
    has_stride = all(per_snippet.fits(each.snippet_count, each.frame_count) for each in entries)
    if not layout.text and not has_stride:
        departures.append(f"a row for every {STRIDE_FRAMES} frames")
    if departures:
        log.warning("%s: code for the %s layout expects %s", store.path, layout.name, "; ".join(departures))


def _arrays(video: VideoFeatures, layout: Layout) -> list[np.ndarray]:
    """What each of the video's files holds."""
    largest = np.abs(video.features).max()
    if largest > np.finfo(layout.dtype).max:
        raise InputError(
            f"{video.id}: the value {largest:g} is too large for the {layout.name} layout's {layout.dtype}; "
            "use another layout"
        )
    features = video.features.astype(layout.dtype, copy=False)
    return list(features.swapaxes(0, 1)) if layout.file_per_crop or layout.text else [features]
