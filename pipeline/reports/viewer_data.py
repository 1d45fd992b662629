"""What a page's scripts are told of its videos. web/data.js reads it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ...data.datasets.area import WHOLE_FRAME
from ...data.files.names import escaped
from ...data.files.paths import relative_path
from ..detection.events import UNNAMED, Event, top_mean
from ..evaluation import wording
from .clips import Clips
from .ladder import Ladder, LadderEvent
from .media import Media
from .privacy import shown_names, without_folders
from .reported_video import ReportedVideo
from .signature import SAMPLE_BYTES, SAMPLES, Signature

_PAGE_STEPS = 400_000  # of all curves together: a few megabytes
_VIDEO_STEPS = 20_000
_LEVELS = 1000
_ABSENT = "The video was not found, so only its scores are shown."


def viewer_data(
    videos: Sequence[ReportedVideo],
    folder: Path,
    classes: Sequence[str],
    threshold: float | None,
    ladder: Ladder,
    signatures: Mapping[ReportedVideo, Signature],
    media: Mapping[ReportedVideo, Media],
    clips: Clips | None = None,
    for_review: bool = True,
) -> dict[str, Any]:
    """Describe the videos of the page in `folder`. `classes` begin with `normal`."""
    scale, most_steps = _scale(videos), _most_steps(videos)
    names = shown_names(reported.video.id for reported in videos)
    resolved_folder = folder.resolve()
    described = []
    for reported in videos:
        signature = signatures.get(reported)
        own_media = media.get(reported, Media(problem=None if signature else _ABSENT))
        record = _facts(reported, escaped(names[reported.video.id]), signature)
        record |= _curves(reported, scale, most_steps)
        record |= _footage(reported, own_media, (clips or {}).get(reported, {}), folder)
        record["events"] = [_event(event) for event in ladder.events.get(reported, [])]
        if for_review:
            record["path"] = _path_from(resolved_folder, reported.video.path)
        described.append({name: value for name, value in record.items() if value is not None})
    return {
        # Marks are kept under it: a rerun into this folder finds them, and so does the page once it is moved.
        "report": short_hash(os.fsencode(resolved_folder)),
        "classes": [escaped(name) for name in classes[1:]],
        "unnamed": UNNAMED,
        "threshold": threshold,
        "thresholds": ladder.thresholds,
        "thresholdText": None if threshold is None else wording.threshold(threshold),
        "scale": scale,
        "levels": _LEVELS,
        "signature": {"samples": SAMPLES, "sampleBytes": SAMPLE_BYTES},
        "videos": described,
    }


def short_hash(content: bytes) -> str:
    """Name some bytes, without giving them away."""
    return hashlib.sha256(content).hexdigest()[:16]


def url_of(path: Path, folder: Path) -> str:
    """Return the address of a file inside the page's folder."""
    return quote(os.fsencode(os.path.relpath(path, folder).replace(os.sep, "/")))


def _scale(videos: Sequence[ReportedVideo]) -> tuple[float, float]:
    """Choose the range of the score axis: 0 to 1, unless a file of scores leaves it."""
    low = min((float(reported.scores.scores.min()) for reported in videos), default=0)
    high = max((float(reported.scores.scores.max()) for reported in videos), default=1)
    if low >= 0 and high <= 1:
        return 0, 1
    return low, high if high > low else low + 1


def _most_steps(videos: Sequence[ReportedVideo]) -> int:
    """Find how many steps a curve may have. What short videos leave of their share goes to the long ones."""
    left = _PAGE_STEPS
    lengths = sorted(len(reported.scores.scores) for reported in videos)
    for number, length in enumerate(lengths):
        share = left // (len(lengths) - number)
        if length > share:
            return min(share, _VIDEO_STEPS)
        left -= length
    return _VIDEO_STEPS


def _facts(reported: ReportedVideo, name: str, signature: Signature | None) -> dict[str, Any]:
    video, scores, area = reported.video, reported.scores.scores, reported.area
    # Of an absent video, only the scores tell it from another of its name.
    identity = ascii((video.id, signature or short_hash(scores.tobytes())))
    start_time = video.start_time
    return {
        "id": escaped(video.id),
        "name": None if name == escaped(video.id) else name,
        "key": short_hash(identity.encode()),
        "signature": signature,
        "labels": video.labels,
        "note": reported.note or None,
        "damage": reported.damage and without_folders(reported.damage, video.id),
        "area": None if area == WHOLE_FRAME else {"text": str(area), **area.to_json()},
        "startTime": start_time and start_time.isoformat(timespec="milliseconds"),
        "score": _rounded(float(top_mean(scores))),
        "focus": {
            "seconds": round(reported.peak_seconds(reported.focus), 3),
            "score": _rounded(reported.peak(reported.focus)[1]),
        },
        "truth": [[*_times(*reported.span_seconds(part)), part.label] for part in reported.truth],
    }


def _curves(reported: ReportedVideo, scale: tuple[float, float], most_steps: int) -> dict[str, Any]:
    scores, steps = reported.scores, reported.steps(most_steps)

    def levels(values: np.ndarray, low: float, high: float) -> list[int]:
        peaks = np.maximum.reduceat(values, steps)
        return np.rint((peaks - low) / (high - low) * _LEVELS).astype(int).tolist()

    curves = {
        "edges": _times(*reported.edge_seconds[np.append(steps, -1)].tolist()),
        "scores": levels(scores.scores, *scale),
    }
    if scores.attention is not None:
        # Attention has no scale of its own: in a long video every snippet's share is small.
        curves["attention"] = levels(scores.attention, 0, max(scores.attention.max(), 1e-12))
    if scores.clusters is not None:
        curves["clusters"] = scores.clusters[steps].astype(int).tolist()
    return curves


def _footage(
    reported: ReportedVideo, media: Media, clips: Mapping[Event, Path], folder: Path
) -> dict[str, Any]:
    """List the files that hold parts of a video, the best first. None of them lies outside `folder`."""
    files = [(reported.span_seconds(event), path, "clip") for event, path in clips.items() if path.exists()]
    files += [(list(stretch), path, "preview") for stretch, path in media.previews.items()]
    return {
        "pieces": [[*_times(*span), url_of(path, folder), kind] for span, path, kind in files],
        "stills": media.stills,
        "problem": media.problem and without_folders(media.problem, reported.video.id),
    }


def _event(event: LadderEvent) -> list[object]:
    """Pack an event into a list, as a page may hold a hundred thousand."""
    times = _times(event.start_seconds, event.end_seconds, event.peak_seconds)
    packed: list[object] = [
        *times,
        escaped(event.label),
        _rounded(event.peak_score),
        event.lowest,
        event.highest,
    ]
    if event.reported:
        shares = [[escaped(name), round(share, 2)] for name, share in event.reported.classes.items()]
        packed += [shares, event.reported.box]
    return packed


def _path_from(resolved_folder: Path, video: Path) -> str:
    """Return the way to a video, as the reviews file gives it; nothing from another Windows drive."""
    # Only the folder is resolved, so that a link keeps its own name.
    way = relative_path(Path(os.path.realpath(video.parent), video.name), resolved_folder)
    return "" if way is None else escaped(way.as_posix())


def _times(*seconds: float) -> list[float]:
    return [round(each, 3) for each in seconds]


def _rounded(score: float) -> float:
    return float(f"{score:.7g}")  # about what float32 holds
