"""One video of a dataset, with what is known about it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

NORMAL = "normal"
Split = Literal["train", "val", "test"]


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
    fps: float | None = None
    """The frame rate of a folder of images, which states none itself. A video file has its own."""


def class_key(name: str) -> str:
    """The same for `RoadAccidents`, `road accidents` and `road_accidents`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def class_names(videos: Iterable[Video]) -> list[str]:
    """The anomaly classes, in order."""
    return sorted({name for video in videos for name in video.labels or ()}, key=class_key)


def label_vector(video: Video, classes: Sequence[str]) -> list[bool]:
    """Which of `classes`, `normal` first, the video has."""
    return [not video.labels, *(name in (video.labels or ()) for name in classes[1:])]
