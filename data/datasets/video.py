"""One video of a dataset, with what is known about it."""

import numbers
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

from ..errors import InputError
from .area import WHOLE_BOX, Area, Box
from .boxes import parse_ignore, parse_region
from .labels import Split, anomaly_classes, class_key, parse_labels, parse_split
from .start_times import parse_start_time


@dataclass(frozen=True)
class Interval:
    """An annotated event, end excluded. Without a `label` it belongs to every class of its video."""

    start: float
    end: float
    unit: Literal["frames", "seconds"] = "frames"
    label: str | None = None


@dataclass(frozen=True)
class Video:
    """A video file or a folder of images. `path` may be a str, and `labels` a list or a manifest's text."""

    id: str
    path: Path
    labels: tuple[str, ...] | None = None
    """Anomaly classes: empty for a normal video, None for an unlabelled one."""
    split: Split | None = None
    events: tuple[Interval, ...] = ()
    group: str | None = None
    frame_count: int | None = None
    fps: float | None = None
    """The frame rate of a folder of images, which states none itself. A video file has its own."""
    region: Box | None = None
    """The part of the frame to zoom in on. Like `ignore`, it may be given as text."""
    ignore: tuple[Box, ...] = ()
    """The parts of the frame to blank out."""
    start_time: datetime | None = None
    """When the recording began, if that is known. It may be given as text."""

    def __post_init__(self) -> None:
        try:
            if not isinstance(self.path, Path):
                object.__setattr__(self, "path", _as_path(self.path))
            object.__setattr__(self, "id", str(self.id))
            object.__setattr__(self, "labels", _as_labels(self.labels))
            object.__setattr__(self, "events", tuple(self.events or ()))
            if self.split is not None:
                object.__setattr__(self, "split", parse_split(str(self.split)))
            require_frame_rate(self.fps)
            if not isinstance(self.start_time, datetime | None):
                object.__setattr__(self, "start_time", parse_start_time(str(self.start_time)))
            object.__setattr__(self, "region", parse_region(self.region))
            object.__setattr__(self, "ignore", parse_ignore(self.ignore))
            if area := self.area:
                area.require_visible()
        except InputError as error:
            raise InputError(f"{self.id}: {error}") from None

    @property
    def area(self) -> Area | None:
        """What is to be watched. None, if nothing is said, accepts the area that a store holds."""
        if self.region is None and not self.ignore:
            return None
        return Area(self.region or WHOLE_BOX, self.ignore)

    def watching(self, area: Area) -> "Video":
        """Return this video with exactly that area."""
        return replace(self, region=area.region, ignore=area.ignore)

    def with_defaults(self, region: Box | None, ignore: tuple[Box, ...]) -> "Video":
        """Return this video with `region` unless it has its own, and with `ignore` as well as its own."""
        if region is None and not ignore:
            return self
        return replace(self, region=self.region or region, ignore=self.ignore + ignore)


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is {path!r:.60}; give a str or a Path")
    return Path(path)


def _as_labels(labels: object) -> tuple[str, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        return parse_labels(str(labels))
    return anomaly_classes(map(str, labels))


def require_frame_rate(fps: object) -> None:
    """Refuse a frame rate that is given but is not a positive, finite number."""
    if fps is not None and not (isinstance(fps, numbers.Real) and 0 < float(fps) < float("inf")):
        raise InputError(f"fps is {fps!r:.60}; give the frames a second as a number above zero")


def class_names(videos: Iterable[Video]) -> list[str]:
    """List the videos' anomaly classes in order."""
    return sorted({name for video in videos for name in video.labels or ()}, key=class_key)


def label_vector(video: Video, classes: Sequence[str]) -> list[bool]:
    """Say which of `classes`, `normal` first, the video has."""
    return [not video.labels, *(name in (video.labels or ()) for name in classes[1:])]
