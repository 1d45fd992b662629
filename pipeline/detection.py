"""`detect`: videos in, events and scores out."""

import os
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

from ..data.dataset import read_datasets
from ..data.files import PathLike
from ..data.progress import tracked
from ..data.video import Video
from .detector import ClassesLike, Detection, Detector
from .events import Event
from .features import open_features, readable
from .outputs import claim_folder, write_arrays, write_csv, write_json


@dataclass(frozen=True)
class Detections:
    videos: dict[str, Detection]
    """By id, the highest score first."""
    classes: list[str]
    threshold: float
    failed: dict[str, str]
    damaged: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        videos = [
            {
                "id": video.id,
                "score": video.score,
                "frames": video.timeline.frame_count,
                "duration_seconds": float(video.timeline.seconds[-1, 1]),
                "events": [asdict(event) for event in video.events],
            }
            for video in self.videos.values()
        ]
        return {**vars(self), "videos": videos}


def detect(
    videos: PathLike | Sequence[PathLike | Video],
    output: PathLike = "lasvad-detections",
    *,
    model: PathLike | None = None,
    classes: ClassesLike | None = None,
    store: PathLike | None = None,
    threshold: float | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Detections:
    """Find events in videos, folders or manifests, with a trained `model` or from descriptions alone.

    Writes `events.json`, `events.csv`, `snippets.csv` and the per-frame `scores.npz` to `output`.
    """
    folder = Path(output)
    listed = read_datasets([videos] if isinstance(videos, str | os.PathLike) else videos)
    detector = Detector(
        model, classes=classes, store=store, threshold=threshold, weights=weights, device=device
    )
    claim_folder(folder, "detect", ["events.json", "events.csv", "snippets.csv", "scores.npz"])
    features = open_features(store, folder)
    extraction = detector.source.fill(features, listed, decoder, progress, cache=not store)
    stored = (features[video.id] for video in tracked(readable(listed, extraction), "detect", progress))
    found = sorted(detector.detect(stored), key=lambda video: (-video.score, video.id))
    result = Detections(
        {video.id: video for video in found},
        detector.classes,
        detector.threshold,
        extraction.failed,
        extraction.damaged,
    )
    _write(result, folder)
    return result


def _write(result: Detections, folder: Path) -> None:
    videos = list(result.videos.values())
    write_json(folder / "events.json", result.to_json())
    write_csv(
        folder / "events.csv",
        ["video", *(field.name for field in fields(Event))],
        ((video.id, *astuple(event)) for video in videos for event in video.events),
    )
    write_csv(
        folder / "snippets.csv",
        ["video", "start_frame", "end_frame", "start_seconds", "end_seconds", "score"],
        (
            (video.id, *frames, *seconds, score)
            for video in videos
            for frames, seconds, score in zip(
                video.timeline.frames.tolist(), video.timeline.seconds.tolist(), video.scores, strict=True
            )
        ),
    )
    write_arrays(
        folder / "scores.npz", ((video.id, video.timeline.per_frame(video.scores)) for video in videos)
    )
