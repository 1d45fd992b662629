"""A dataset is a video, a folder of videos, or a CSV manifest."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .claims import claimed_names
from .errors import InputError, some_of
from .files import PathLike, visible_entries
from .frame_folders import IMAGE_SUFFIXES, numbered_images
from .manifest import parse_labels, read_manifest
from .video import Video, class_key

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264"}
    | {".h265", ".hevc", ".m1v", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".ts", ".vob", ".webm"}
    | {".wmv", ".y4m"}
)
_MANIFEST_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_SPREADSHEET_SUFFIXES = frozenset({".numbers", ".ods", ".xls", ".xlsx"})
_COMPANION_SUFFIXES = {"", ".db", ".h5", ".json", ".md", ".npy", ".npz", ".srt", ".xml", ".yaml"}

DatasetLike = PathLike | Sequence[Video]


def read_dataset(
    dataset: DatasetLike, *, normal: str | Sequence[str] = (), fps: float | None = None
) -> list[Video]:
    """The videos of a dataset, each class and group spelt one way. A list of `Video` is taken as it is."""
    videos = _read(Path(dataset)) if isinstance(dataset, str | os.PathLike) else list(dataset)
    videos = _with_options(videos, normal, fps)
    if len({video.id for video in videos}) < len(videos):
        raise InputError("two videos share an id; give each its own")
    videos = [replace(video, group=str(video.group).casefold()) if video.group else video for video in videos]
    spelling: dict[str, str] = {}
    return [
        replace(video, labels=tuple(spelling.setdefault(class_key(name), name) for name in video.labels))
        if video.labels
        else video
        for video in videos
    ]


def dataset_name(dataset: DatasetLike) -> str:
    """What messages call a dataset."""
    return str(dataset) if isinstance(dataset, str | os.PathLike) else "the dataset"


def _with_options(videos: list[Video], normal: str | Sequence[str], fps: float | None) -> list[Video]:
    keys = {class_key(name) for name in ([normal] if isinstance(normal, str) else normal)}
    if unknown := keys - {class_key(name) for video in videos for name in video.labels or ()}:
        raise InputError(f"--normal {some_of(sorted(unknown))}: no video has that label; check the name")
    videos = [replace(v, labels=()) if keys & set(map(class_key, v.labels or ())) else v for v in videos]
    return [replace(video, fps=video.fps or fps) for video in videos] if fps else videos


def read_datasets(
    datasets: Sequence[PathLike | Video], *, normal: str | Sequence[str] = (), fps: float | None = None
) -> list[Video]:
    """The videos of several datasets. Where ids would clash, all become paths below the common folder."""
    videos = [v for each in datasets for v in read_dataset([each] if isinstance(each, Video) else each)]
    if not videos:
        raise InputError("no videos were given; name a video, a folder of videos or a CSV manifest")
    videos = _with_options(videos, normal, fps)
    by_path = {os.path.normpath(video.path.absolute()): video for video in videos}
    if len({video.id for video in by_path.values()}) == len(by_path):
        return list(by_path.values())
    root = os.path.commonpath(list(by_path))
    return [replace(video, id=Path(path).relative_to(root).as_posix()) for path, video in by_path.items()]


def require_dataset(path: PathLike) -> None:
    if not Path(path).exists():
        raise InputError(
            f"{path}: no such file or folder; give a video, a folder of videos or a CSV manifest"
        )


def _read(path: Path) -> list[Video]:
    require_dataset(path)
    if not path.is_dir():
        if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
            raise InputError(f"{path}: spreadsheets are not read; save it as 'CSV UTF-8'")
        return read_manifest(path) if path.suffix.lower() in _MANIFEST_SUFFIXES else [Video(path.name, path)]
    videos = []
    passed_over: set[str] = set()
    for found in _walk(path, frozenset(), passed_over):
        parts = found.relative_to(path).parts or (path.resolve().name,)
        labels = parse_labels(parts[0]) if len(parts) > 1 else None
        videos.append(Video("/".join(parts), found, labels))
    if not videos:
        raise InputError(
            f"{path}: holds no videos; use usual extensions (.mp4, .avi, ...) or list them in a manifest"
        )
    if odd := sorted(passed_over - IMAGE_SUFFIXES - _MANIFEST_SUFFIXES - _COMPANION_SUFFIXES):
        log.warning(
            "%s: passed over %s files; if they are videos, list them in a manifest", path, some_of(odd)
        )
    return videos


def _walk(folder: Path, ancestors: frozenset[Path], passed_over: set[str]) -> Iterator[Path]:
    if folder.resolve() in ancestors:  # a link that leads back up
        return
    found: list[Path] = []
    results = claimed_names(folder)  # previews and clips are not footage
    for entry in visible_entries(folder):
        if entry.is_dir():
            found += (
                [] if entry.name in results else _walk(entry, ancestors | {folder.resolve()}, passed_over)
            )
        elif entry.suffix.lower() in VIDEO_SUFFIXES:
            found.append(entry)
        else:
            passed_over.add(entry.suffix.lower())
    # Images beside videos are their thumbnails, not another video.
    yield from found or ([folder] if numbered_images(folder) else [])
