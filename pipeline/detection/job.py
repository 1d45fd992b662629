"""`detect`: videos in, events and scores out."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.datasets.area import box_text
from ...data.datasets.boxes import IgnoreLike, RegionLike
from ...data.datasets.reading import read_datasets
from ...data.datasets.start_times import time_text
from ...data.datasets.video import Video
from ...data.files.atomic import PathLike
from ...data.files.ownership import claim_folder, locked, remove_stale, require_free
from ...data.progress import tracked
from ...data.store.joined import StoresLike
from ...extract.job import Extraction
from ...extract.video.dating import with_start_times
from ..features import as_watched, readable
from ..reports.clips import write_clips
from ..reports.detections import write_captions, write_curves, write_detection_page
from ..reports.indexes import Indexes
from ..reports.outputs import write_arrays, write_csv, write_json
from ..reports.page import PAGE_NAMES
from ..reports.reported_video import ReportedVideo
from ..streams import WeightsLike
from .detector import ClassesLike, Detection, Detector
from .events import Event

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLES = ("events.json", "events.csv", "snippets.csv", "scores.npz")


@dataclass(frozen=True)
class Detections:
    """The result of `detect`."""

    videos: dict[str, Detection]
    """By id, the highest score first."""
    classes: list[str]
    threshold: float
    trained: bool
    """False if descriptions alone scored."""
    scorer: dict[str, Any]
    """The settings that decided the scores and the events."""
    failed: dict[str, str]
    damaged: dict[str, str]
    start_times: dict[str, str] = field(default_factory=dict)
    """By id, in ISO 8601: when each video began whose manifest, name or tags say so."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain values, ready for JSON."""
        videos = [
            {
                "id": video.id,
                "score": video.score,
                "frames": video.timeline.frame_count,
                "duration_seconds": float(video.timeline.seconds[-1, 1]),
                "start_time": self.start_times.get(video.id),
                **video.area.to_json(),
                "events": [asdict(event) for event in video.events],
            }
            for video in self.videos.values()
        ]
        content = {**vars(self), "videos": videos}
        del content["start_times"]
        return content

    def __repr__(self) -> str:
        event_count = sum(len(video.events) for video in self.videos.values())
        return f"Detections({len(self.videos)} videos, {event_count} events, {len(self.failed)} failed)"

    def plot(self, count: int = 4) -> "Figure":
        """Draw the scores and events of the `count` videos that score highest."""
        from ..reports.notebook import detections_figure

        return detections_figure(list(self.videos.values())[:count], self.threshold)

    def _repr_html_(self) -> str:
        from ..reports.notebook import as_html

        return as_html(repr(self), self.plot())


def detect(
    videos: PathLike | Video | Sequence[PathLike | Video],
    output: PathLike = "lasvad-detections",
    *,
    model: PathLike | None = None,
    classes: ClassesLike | None = None,
    store: StoresLike | None = None,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
    recipe: PathLike | Mapping[str, Any] | None = None,
    fast: bool | None = None,
    threshold: float | None = None,
    clips: bool = False,
    report: bool = True,
    weights: WeightsLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Detections:
    """Find events in videos, folders or manifests, with a trained `model` or from descriptions alone.

    Writes the events, as tables and as WebVTT, and the scores to `output`. `report` adds `report.html` and
    plots of the scores, and `clips` each event as a video. docs/detect.md describes the files.
    `region` zooms in on a part of the frame, and `ignore` blanks parts out.
    """
    folder = Path(output)
    given = [videos] if isinstance(videos, str | os.PathLike | Video) else videos
    listed = read_datasets(given, normal=normal, fps=fps, region=region, ignore=ignore)
    detector = Detector(
        model,
        classes=classes,
        store=store,
        recipe=recipe,
        fast=fast,
        threshold=threshold,
        weights=weights,
        device=device,
        decoder=decoder,
        progress=progress,
    )
    listed = [detector.with_area(video) for video in listed]
    file_names = [*_TABLES, "captions"]
    if report:
        file_names += ["curves", *PAGE_NAMES]
    if clips:
        file_names.append("clips")
    with locked(folder):
        require_free(folder, "detect", file_names, (video.path for video in listed))
        cache = detector.source.cache_folder(folder, listed)

        def detect_all(extraction: Extraction) -> list[Detection]:
            usable = tracked(readable(listed, extraction), "detect", progress)
            return list(detector.detect(extraction.store[video.id] for video in usable))

        extraction, detections = detector.source.gather_and_read(listed, store, cache, detect_all)
        watched = with_start_times(as_watched(readable(listed, extraction), extraction.store))
        by_id = {video.id: video for video in watched}
        found = [_dated(detection, by_id[detection.id].start_time) for detection in detections]
        found.sort(key=lambda video: (-video.score, video.id))
        result = Detections(
            {video.id: video for video in found},
            detector.classes,
            detector.threshold,
            model is not None,
            detector.scorer.settings(),
            extraction.failed,
            extraction.damaged,
            {video.id: time_text(video.start_time) for video in watched if video.start_time},
        )
        claim_folder(folder, "detect", file_names)
        remove_stale(folder, "detect", file_names)
        _write_tables(result, folder)
        reported = [ReportedVideo(by_id[v.id], v, v.events, result.damaged.get(v.id)) for v in found]
        write_captions(reported, folder / "captions")
        indexes = Indexes()
        cut = write_clips(reported, folder / "clips", progress, indexes) if clips else {}
        if report:
            write_detection_page(
                reported,
                folder,
                result.classes,
                detector.scorer.event_config,
                result.threshold,
                model=model,
                failed=result.failed,
                clips=cut,
                indexes=indexes,
                progress=progress,
            )
            write_curves(reported, folder / "curves", result.threshold)
    return result


def _dated(detection: Detection, start_time: datetime | None) -> Detection:
    """Give a video's events their wall-clock times, if it is known when the video began."""
    if start_time is None:
        return detection
    events = [
        replace(
            event,
            start_time=time_text(start_time, event.start_seconds),
            end_time=time_text(start_time, event.end_seconds),
        )
        for event in detection.events
    ]
    return replace(detection, events=events)


def _write_tables(result: Detections, folder: Path) -> None:
    videos = list(result.videos.values())
    write_json(folder / "events.json", result.to_json())
    write_csv(
        folder / "events.csv",
        ["video", *(column.name for column in fields(Event))],
        ((video.id, *map(_cell, vars(event).values())) for video in videos for event in video.events),
    )
    extras = [name for name in ("attention", "clusters") if getattr(videos[0], name) is not None]
    write_csv(
        folder / "snippets.csv",
        ["video", "start_frame", "end_frame", "start_seconds", "end_seconds", "score", *extras],
        (row for video in videos for row in _snippet_rows(video, extras)),
    )
    write_arrays(
        folder / "scores.npz", ((video.id, video.timeline.per_frame(video.scores)) for video in videos)
    )


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return "; ".join(f"{name} {share:.2f}" for name, share in value.items())
    if isinstance(value, tuple):
        return box_text(value)
    return round(value, 6) if isinstance(value, float) else value


def _snippet_rows(video: Detection, extras: list[str]) -> Iterator[tuple[object, ...]]:
    columns = [column.tolist() for column in (*video.timeline.frames.T, *video.timeline.seconds.T)]
    # Seven digits are about what float32 holds; Python would print seventeen.
    columns += [[f"{value:.7g}" for value in getattr(video, name).tolist()] for name in ("scores", *extras)]
    return zip([video.id] * len(video.scores), *columns, strict=True)
