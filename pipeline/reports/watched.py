"""The report of `watch`, in which each logged event is a video of its own: its saved clip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ...data.datasets.area import WHOLE_FRAME, Area, Box
from ...data.datasets.video import Video
from ...data.files.atomic import PathLike
from ...data.timeline import Timeline
from ..detection.events import Event
from ..detection.video_scores import VideoScores
from .ladder import Ladder, LadderEvent, ladder_thresholds
from .page import PAGE_VIDEOS, write_page
from .reported_video import ReportedVideo
from .viewer_data import short_hash, url_of, viewer_data

_SHORTEST_SECONDS = 0.1  # an event that has only just begun can still be chosen and marked


@dataclass(frozen=True, kw_only=True)
class LoggedEvent:
    """An event of a live camera, with the files that were saved of it inside the page's folder."""

    id: str
    camera: str
    label: str
    peak_score: float
    threshold: float
    """The camera's."""
    start_time: datetime
    end_time: datetime
    clip: Path | None = None
    """H.264 in MP4, with its first frame at timestamp zero. It may since have been deleted."""
    clip_start_time: datetime | None = None
    clip_seconds: float = 0
    snapshot: Path | None = None
    scores: Sequence[tuple[float, float]] = ()
    """When each snippet begins, in seconds from the clip's start, and its score."""
    classes: Mapping[str, float] = field(default_factory=dict)
    box: Box | None = None
    area: Area = WHOLE_FRAME


def write_watch_page(
    folder: Path,
    events: Sequence[LoggedEvent],
    *,
    classes: Sequence[str],
    model: PathLike | None,
    notices: Sequence[str] = (),
) -> None:
    """Write the page over the newest events, without decoding anything. `classes` begin with `normal`."""
    newest = sorted(events, key=lambda logged: logged.start_time, reverse=True)[:PAGE_VIDEOS]
    videos = [_as_video(logged, folder) for logged in newest]
    # What lay below a camera's threshold was never saved, so the slider can only rise.
    lowest = min((logged.threshold for logged in newest), default=0.0)
    thresholds = [threshold for threshold in ladder_thresholds([lowest]) if threshold >= lowest]
    ladder = Ladder(thresholds, {reported: [_up_to_its_peak(reported, thresholds)] for reported in videos})
    data = viewer_data(videos, folder, classes, lowest, ladder, signatures={}, media={})
    for logged, record in zip(newest, data["videos"], strict=True):
        record |= _saved(logged, folder, record["focus"]["seconds"])
    cameras = len({logged.camera for logged in events})
    write_page(folder, "watch", data, model=model, events=len(events), cameras=cameras, notices=notices)


def _as_video(logged: LoggedEvent, folder: Path) -> ReportedVideo:
    """Put an event and its scores on its clip's clock. Its "frames" are its snippets."""
    began = logged.clip_start_time or logged.start_time
    start_seconds = max((logged.start_time - began).total_seconds(), 0)
    end_seconds = max((logged.end_time - began).total_seconds(), start_seconds + _SHORTEST_SECONDS)
    duration_seconds = max(logged.clip_seconds, end_seconds)
    # Without a curve, the peak stands for the whole event.
    points = logged.scores or [(0, 0), (start_seconds, logged.peak_score), (end_seconds, 0)]
    scores = {max(seconds, 0): score for seconds, score in points if seconds < duration_seconds} or {0: 0}
    edge_seconds = np.array([0, *list(scores)[1:], duration_seconds], float)
    first = int(np.searchsorted(edge_seconds, start_seconds, side="right")) - 1
    past = int(np.searchsorted(edge_seconds, end_seconds))
    event = Event(
        label=logged.label,
        start_seconds=start_seconds,
        end_seconds=end_seconds,
        start_frame=first,
        end_frame=past,
        confidence=0,
        peak_score=logged.peak_score,
        classes=dict(logged.classes),
        box=logged.box,
    )
    video = Video(logged.id, logged.clip or folder, start_time=began).watching(logged.area)
    curve = VideoScores(logged.id, Timeline.strided(edge_seconds, 1), np.array(list(scores.values())), None)
    return ReportedVideo(video, curve, [event])


def _up_to_its_peak(reported: ReportedVideo, thresholds: Sequence[float]) -> LadderEvent:
    (event,) = reported.events
    return LadderEvent(
        label=event.label,
        start_seconds=event.start_seconds,
        end_seconds=event.end_seconds,
        peak_score=event.peak_score,
        peak_seconds=max(reported.peak_seconds(event), event.start_seconds),
        lowest=thresholds[0],
        highest=max((each for each in thresholds if each < event.peak_score), default=thresholds[0]),
        reported=event,
    )


def _saved(logged: LoggedEvent, folder: Path, peak_seconds: float) -> dict[str, Any]:
    """Tell the page of an event's camera, clip and snapshot."""
    record: dict[str, Any] = {
        "name": logged.camera,
        "threshold": logged.threshold,
        # Marks must outlast the growth of an event, and its clip.
        "key": short_hash(ascii((logged.id, logged.start_time.timestamp())).encode()),
        "problem": None,
    }
    if logged.clip and logged.clip.exists():
        record["pieces"] = [[0, round(logged.clip_seconds, 3), url_of(logged.clip, folder), "clip"]]
    else:
        record["problem"] = "This event has no clip: it is not finished, or the disk budget has deleted it."
    if not logged.clip:
        record["path"] = ""
    if logged.snapshot and logged.snapshot.exists():
        record["snapshot"] = url_of(logged.snapshot, folder)
        record["stills"] = [[peak_seconds, record["snapshot"]]]
    return record
