"""Getting the scores to evaluate, from a detector or from a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.datasets.area import Area
from ...data.datasets.labels import NORMAL
from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.progress import tracked
from ...data.store.joined import StoresLike
from ..detection.events import UNNAMED, Event, EventConfig
from ..detection.video_scores import VideoScores
from ..run.leakage import SeenVideo, seen_in_training
from .score_file import read_scores

if TYPE_CHECKING:
    from ...data.store.shard import VideoFeatures
    from ...extract.job import Extraction
    from ..detection.detector import Detector


@dataclass(frozen=True, eq=False)
class Scored:
    """The videos' scores, and what is known of their scorer. It holds no network."""

    videos: list[VideoScores]
    classes: list[str] | None
    """The scorer's, `normal` first; None for a file without classes."""
    event_config: EventConfig
    threshold: float | None
    settings: dict[str, Any]
    failed: dict[str, str]
    recipe: dict[str, Any] | None = None
    shared_with_training: dict[str, str] = field(default_factory=dict)
    assumed_fps: list[str] = field(default_factory=list)
    """The videos whose frame rate nothing gave."""
    areas: dict[str, Area] = field(default_factory=dict)
    """What was watched of each video, by id. A file of scores does not say."""

    @cached_property
    def is_from_0_to_1(self) -> bool:
        """Whether the scores are on the scale that events and proposals are defined on."""
        return all(video.scores.min() >= 0 and video.scores.max() <= 1 for video in self.videos)

    def find_events(self, video: VideoScores) -> list[Event]:
        """Find the events that `detect` would report; none without a threshold."""
        if self.threshold is None:
            return []
        return video.find_events(self.classes or [NORMAL, UNNAMED], self.event_config, self.threshold)


def score_from_file(
    path: Path, videos: Sequence[Video], all_ids: Sequence[str], threshold: float | None, progress: bool
) -> Scored:
    """Read the scores of `videos`. `all_ids` are those of every split."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"the threshold is {threshold}; use a score from 0 to 1")
    file = read_scores(path, videos, all_ids, progress)
    config = EventConfig()
    settings = {"kind": "file", "events": config.model_dump()}
    scored = Scored(
        file.videos, file.classes, config, threshold, settings, file.failed, assumed_fps=file.assumed_fps
    )
    if threshold is not None and not scored.is_from_0_to_1:
        raise InputError(
            f"{path}: has scores outside 0 to 1, which raise no events; "
            f"rescale them, or leave out --threshold {threshold}"
        )
    return scored


def score_with_detector(
    detector: Detector, videos: Sequence[Video], store: StoresLike | None, output: Path, progress: bool
) -> Scored:
    """Score `videos`. Features that have to be extracted go to `store`, or else under `output`."""
    from ..features import readable  # it imports PyTorch, which a file of scores does not need

    videos = [detector.with_area(video) for video in videos]
    cache = detector.source.cache_folder(output, videos)
    seen: dict[str, SeenVideo] = {}

    def features(extraction: Extraction) -> Iterator[VideoFeatures]:
        seen.clear()
        for video in tracked(readable(videos, extraction), "score", progress):
            stored = extraction.store[video.id]
            if detector.record is not None:
                seen[video.id] = SeenVideo.of(video, stored)
            yield stored

    extraction, scores = detector.source.gather_and_read(
        videos, store, cache, lambda extraction: list(detector.score(features(extraction)))
    )
    shared = {}
    if detector.record is not None:
        shared = seen_in_training(detector.record.learnt_from, seen)
    return Scored(
        videos=scores,
        classes=detector.classes,
        event_config=detector.scorer.event_config,
        threshold=detector.threshold,
        settings=detector.scorer.settings(),
        failed=extraction.failed,
        recipe=detector.source.recipe,
        shared_with_training=shared,
        areas={video.id: extraction.store.entries[video.id].area for video in scores},
    )
