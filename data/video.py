"""One video of a dataset, with what is known about it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .files import visible_entries

NORMAL = "normal"
Split = Literal["train", "val", "test"]
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


@dataclass(frozen=True)
class Interval:
    """An annotated event, end excluded. Without a `label` it belongs to every class of its video."""

    start: float
    end: float
    unit: Literal["frames", "seconds"] = "frames"
    label: str | None = None


@dataclass(frozen=True)
class Video:
    id: str
    path: Path
    labels: tuple[str, ...] | None = None
    """Anomaly classes: empty for a normal video, None for an unlabelled one."""
    split: Split | None = None
    events: tuple[Interval, ...] = ()
    group: str | None = None
    frame_count: int | None = None


def class_key(name: str) -> str:
    """The same for `RoadAccidents`, `road accidents` and `road_accidents`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def class_names(videos: Iterable[Video]) -> list[str]:
    """The anomaly classes, in order."""
    return sorted({name for video in videos for name in video.labels or ()}, key=class_key)


def label_vector(video: Video, classes: Sequence[str]) -> list[bool]:
    """Which of `classes`, `normal` first, the video has."""
    return [not video.labels, *(name in (video.labels or ()) for name in classes[1:])]


def numbered_images(folder: Path) -> list[Path]:
    """The frames of an image folder, in numeric order whether or not the numbers are zero-padded."""
    images = [
        entry
        for entry in visible_entries(folder)
        if entry.suffix.lower() in IMAGE_SUFFIXES and re.search(r"\d", entry.stem)
    ]
    return sorted(images, key=lambda image: [int(number) for number in re.findall(r"\d+", image.stem)])
