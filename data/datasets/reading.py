"""A dataset is a video, a folder of videos, a manifest, or a list of these."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePath

from ..errors import InputError, closest, require_dataset, some_of
from ..files.atomic import PathLike
from ..files.tables import TEXT_SUFFIXES, WORKBOOK_SUFFIXES
from .boxes import IgnoreLike, RegionLike, parse_ignore, parse_region
from .folders import read_folder
from .labels import NORMAL, class_key, is_normal, names_in
from .manifest import read_manifest
from .relabelling import resolve_labels
from .video import Video, class_names, require_frame_rate

_MANIFEST_SUFFIXES = TEXT_SUFFIXES | WORKBOOK_SUFFIXES
_OTHER_SPREADSHEET_SUFFIXES = frozenset({".numbers", ".ods", ".xls", ".xlsb"})

DatasetLike = PathLike | Video | Iterable[PathLike | Video]


def read_dataset(
    dataset: DatasetLike,
    *,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
) -> list[Video]:
    """List the videos of a dataset, each class and group spelt one way.

    `normal` gives other names for the negative class, and `fps` the rate of frame folders that have none.
    `region` serves the videos that have none, and `ignore` adds to each video's own.
    A `Video` keeps its id. Videos that are found by path get longer ids if theirs would clash.
    """
    defaults = parse_region(region), parse_ignore(ignore)
    items = _items(dataset)
    videos = _read_items(items, normal, fps)
    if len(items) > 1 and not all(isinstance(item, Video) for item in items):
        _require_agreement(videos)
        videos = _with_distinct_ids(videos, fixed={item.path for item in items if isinstance(item, Video)})
    seen: set[str] = set()
    for video in videos:
        if video.id in seen:
            raise InputError(f"two videos share an id, {video.id}; give each its own")
        seen.add(video.id)
    return [video.with_defaults(*defaults) for video in videos]


def read_datasets(
    datasets: DatasetLike,
    *,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
) -> list[Video]:
    """List each file of several datasets once. Where ids would clash, all become paths below one folder."""
    defaults = parse_region(region), parse_ignore(ignore)
    videos = _read_items(_items(datasets), normal, fps)
    if not videos:
        raise InputError("no videos were given; name a video, a folder of videos or a CSV manifest")
    return [video.with_defaults(*defaults) for video in _with_distinct_ids(videos, fixed=set())]


def dataset_name(dataset: DatasetLike) -> str:
    """Return what messages call a dataset."""
    return str(dataset) if isinstance(dataset, str | os.PathLike) else "the dataset"


def _items(dataset: object) -> list[Path | Video]:
    # Iterating over a mapping or a data frame would give its keys, and lose what they map to.
    is_whole = isinstance(dataset, str | bytes | Mapping) or hasattr(dataset, "columns")
    given = dataset if isinstance(dataset, Iterable) and not is_whole else [dataset]
    items: list[Path | Video] = []
    for item in given:
        if not isinstance(item, str | os.PathLike | Video) or item == "":
            shown = " ".join(repr(item).split())
            raise InputError(
                f"{shown:.60} is not a dataset; give the path of a video, a folder or a manifest, "
                "or a list of paths or of `Video`"
            )
        items.append(item if isinstance(item, Video) else Path(item))
    return items


def _read_items(items: list[Path | Video], normal: str | Sequence[str], fps: float | None) -> list[Video]:
    require_frame_rate(fps)
    normal_names = _normal_names(normal)
    given = [item for item in items if isinstance(item, Video)]
    labels_seen = set(class_names(given))
    resolved = iter(resolve_labels(given, normal_names, dataset_name(given)))
    videos = []
    for item in items:
        if isinstance(item, Video):
            videos.append(next(resolved))
            continue
        is_manifest = item.suffix.lower() in _MANIFEST_SUFFIXES and item.is_file()
        found = read_manifest(item) if is_manifest else _read_footage(item, normal_names)
        labels_seen.update(class_names(found))
        videos += resolve_labels(found, normal_names, str(item), is_manifest=is_manifest)
    _require_matches(normal_names, labels_seen, dataset_name(items[0] if len(items) == 1 else items))
    return _tidied(videos, fps)


def _read_footage(path: Path, normal_keys: Mapping[str, str]) -> list[Video]:
    require_dataset(path)
    if path.is_dir():
        return read_folder(path, normal_keys)
    if path.suffix.lower() in _OTHER_SPREADSHEET_SUFFIXES:
        raise InputError(f"{path}: this kind of spreadsheet is not read; save it as .xlsx or CSV")
    return [Video(path.name, path)]


def _normal_names(normal: object) -> dict[str, str]:
    """The other names for the negative class, by their class keys."""
    if normal is None:
        return {}
    texts = normal if isinstance(normal, Iterable) and not isinstance(normal, str) else [normal]
    return {class_key(name): name for text in texts for name in names_in(str(text)) if not is_normal(name)}


def _require_matches(normal_names: Mapping[str, str], labels: set[str], source: str) -> None:
    keys = set(map(class_key, labels))
    for key, name in normal_names.items():
        if key not in keys:
            remedy = f"choose from {some_of(sorted(labels), 10)}" if labels else "leave the option out"
            if meant := closest(name, labels):
                remedy = f"did you mean '{meant}'?"
            raise InputError(f"{source}: no video has the label '{name}' that --normal names; {remedy}")


def _tidied(videos: list[Video], fps: float | None) -> list[Video]:
    """The videos with each class and group spelt one way, and with `fps` where they have no rate."""
    spelling: dict[str, str] = {}
    tidied = []
    for video in videos:
        labels = video.labels and tuple(spelling.setdefault(class_key(name), name) for name in video.labels)
        group = None if video.group is None else str(video.group).casefold()
        rate = video.fps or fps
        is_tidy = (labels, group, rate) == (video.labels, video.group, video.fps)
        tidied.append(video if is_tidy else replace(video, labels=labels, group=group, fps=rate))
    return tidied


def _whole_path(video: Video) -> str:
    """Return the absolute path without `..`. Links stay, as two of them to one file are two videos."""
    return os.path.normpath(video.path.absolute())


def _require_agreement(videos: list[Video]) -> None:
    """Refuse a file that is given twice with different labels or splits, as by two overlapping manifests."""
    said: dict[tuple[str, str], str] = {}
    for video in videos:
        statements: dict[str, str | None] = {"split": video.split}
        if video.labels is not None:
            statements["label"] = "+".join(sorted(video.labels)) or NORMAL
        for column, value in statements.items():
            if value and (first := said.setdefault((_whole_path(video), column), value)) != value:
                raise InputError(f"{video.path}: has the {column} '{first}' and also '{value}'; list it once")


def _with_distinct_ids(videos: list[Video], fixed: set[Path]) -> list[Video]:
    """Each file once. If ids clash, they become paths below the common folder, except for `fixed` files."""
    by_path: dict[str, Video] = {}
    for video in videos:
        path = _whole_path(video)
        by_path[path] = _merged(by_path[path], video) if path in by_path else video
    if len({video.id for video in by_path.values()}) == len(by_path):
        return list(by_path.values())
    ids = ids_below_common_folder([PurePath(path) for path in by_path])
    return [
        video if video.path in fixed else replace(video, id=video_id)
        for video, video_id in zip(by_path.values(), ids, strict=True)
    ]


def _merged(first: Video, again: Video) -> Video:
    """One file that was given twice. Neither mention erases a label or a split that only the other has."""
    if first.area and again.area and first.area != again.area:
        raise InputError(f"{again.path}: is given with {first.area} and also with {again.area}; list it once")
    return replace(
        again,
        region=again.region or first.region,
        ignore=again.ignore or first.ignore,
        labels=first.labels if again.labels is None else again.labels,
        split=again.split or first.split,
        events=again.events or first.events,
        group=again.group or first.group,
        frame_count=again.frame_count or first.frame_count,
        start_time=again.start_time or first.start_time,
    )


def ids_below_common_folder(paths: Sequence[PurePath]) -> list[str]:
    """Turn absolute paths into ids by dropping the folders that all share."""
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [type(path)(*path.parts[shared:]).as_posix() for path in paths]
