"""`report.html`: one file that holds its own style, script, scores and thumbnails."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...data.datasets.area import WHOLE_FRAME
from ...data.files.atomic import write_bytes
from ...data.files.names import escaped
from ..detection.events import top_mean
from .media import MEDIA_VIDEOS, PREVIEW_SECONDS, Media, prepare_media
from .reported_video import ReportedVideo

PAGE_FILE, MEDIA_FOLDER = PAGE_NAMES = "report.html", "report-media"
PAGE_VIDEOS = 2000
_PAGE_STEPS = 400_000  # of all curves together: a few megabytes
_PAGE_EVENTS = 40_000
_VIDEO_STEPS, _VIDEO_EVENTS = 20_000, 500
_LEVELS = 1000


def write_page(
    folder: Path,
    command: str,
    videos: Sequence[ReportedVideo],
    threshold: float | None,
    progress: bool,
    /,
    **context: Any,
) -> None:
    """Fill the template named after `command` with `context`, around a viewer of the first `videos`."""
    videos = videos[:PAGE_VIDEOS]
    media = prepare_media(videos, folder / MEDIA_FOLDER, command, progress)
    low = min(float(reported.scores.scores.min()) for reported in videos)
    high = max(float(reported.scores.scores.max()) for reported in videos)
    scale = (low, high)
    if low >= 0 and high <= 1:
        scale = (0, 1)
    elif low == high:
        scale = (low, low + 1)
    data = {
        "threshold": threshold,
        "scale": scale,
        "levels": _LEVELS,
        "mediaVideos": MEDIA_VIDEOS,
        "videos": [_video(*pair, scale, len(videos)) for pair in zip(videos, media, strict=True)],
    }
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = templates.get_template(f"{command}.html").render(
        data=data, preview_seconds=PREVIEW_SECONDS, **context
    )
    write_bytes(folder / PAGE_FILE, page.encode(errors="backslashreplace"))


def _video(
    reported: ReportedVideo, media: Media, scale: tuple[float, float], video_count: int
) -> dict[str, Any]:
    scores = reported.scores
    steps = reported.steps(min(_PAGE_STEPS // video_count, _VIDEO_STEPS))

    def levels(values: np.ndarray, low: float, high: float) -> list[int]:
        peaks = np.maximum.reduceat(values, steps)
        return np.rint((peaks - low) / (high - low) * _LEVELS).astype(int).tolist()

    def moment(frame: int, score: float) -> dict[str, float]:
        return {"frame": frame, "seconds": round(float(reported.seconds_at([frame])[0]), 3), "score": score}

    events = reported.strongest(min(_PAGE_EVENTS // video_count, _VIDEO_EVENTS))
    return {
        "id": escaped(reported.video.id),
        "labels": reported.video.labels,
        "group": reported.group,
        "note": reported.note,
        "damage": reported.damage,
        "area": None
        if reported.area == WHOLE_FRAME
        else {"text": str(reported.area), **reported.area.to_json()},
        "score": float(top_mean(scores.scores)),
        "focus": moment(*reported.peak(reported.focus)),
        "edges": reported.edge_seconds[np.append(steps, -1)].round(3).tolist(),
        "scores": levels(scores.scores, *scale),
        # Attention has no scale of its own: in a long video every snippet's share is small.
        "attention": None
        if scores.attention is None
        else levels(scores.attention, 0, max(scores.attention.max(), 1e-12)),
        "clusters": None if scores.clusters is None else scores.clusters[steps].astype(int).tolist(),
        "eventCount": len(reported.events),
        "events": [
            {
                "label": event.label,
                "span": reported.span_seconds(event),
                "peak": moment(*reported.peak(event)),
            }
            for event in sorted(events, key=lambda event: event.start_frame)
        ],
        "truth": [{"label": part.label, "span": reported.span_seconds(part)} for part in reported.truth],
        **media,
    }
