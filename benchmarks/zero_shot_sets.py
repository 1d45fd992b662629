"""The footage, the scorers and the tables that the parts of zero_shot.py share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lasvad.data import Timeline, Video, VideoFeatures, read_dataset
from lasvad.data.datasets.classes import describe, sentence_banks, shipped_classes
from lasvad.data.datasets.description_files import Descriptions
from lasvad.extract import extract
from lasvad.pipeline import Detector
from lasvad.pipeline.detection.scorers.base import Cues, Scorer
from lasvad.pipeline.detection.scorers.zero_shot import ZeroShotConfig, ZeroShotScorer
from lasvad.pipeline.detection.scorers.zero_shot_format_1 import Format1Scorer
from lasvad.pipeline.detection.texts import embed_banks
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.evaluation.cases import Case, join
from lasvad.pipeline.evaluation.metrics import measure
from lasvad.pipeline.evaluation.protocols import PROTOCOLS
from lasvad.pipeline.evaluation.result import Evaluation
from lasvad.pipeline.evaluation.scoring import Scored
from lasvad.pipeline.live.causal import Replay

PROTOCOL = PROTOCOLS["lasvad"]
DEFAULT_CLASSES = [name.replace("road accident", "RoadAccidents") for name in shipped_classes()]
"""Spelt as UCF-Crime's labels are, so that a right name counts."""


@dataclass(frozen=True)
class Footage:
    """A set of labelled videos, with their features by id."""

    name: str
    videos: list[Video]
    features: dict[str, VideoFeatures]

    def only(self, is_wanted: Callable[[Video], bool]) -> "Footage":
        return replace(self, videos=list(filter(is_wanted, self.videos)))

    def cases(self, scorer: Scorer) -> list[Case]:
        """Score every video, and join the scores to its labels."""
        scores = scorer.score_videos(self.features[video.id] for video in self.videos)
        return [join(video, own, PROTOCOL) for video, own in zip(self.videos, scores, strict=True)]


def load_footage(folder: Path, store: Path) -> Footage:
    """Read a set, and extract the features that `store` lacks. Without a manifest, its videos are normal."""
    manifest = folder / "manifest.csv"
    if manifest.exists():
        videos = read_dataset(manifest)
    else:
        videos = [replace(video, labels=()) for video in read_dataset(folder)]
    stored = extract(videos, store).store
    return Footage(folder.name, videos, {video.id: stored[video.id] for video in videos})


class CentreOnly(Scorer):
    """Shows another scorer only the centre square, which is the first crop."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer.classes, scorer.dim, scorer.threshold, scorer.event_config)
        self._scorer = scorer

    def score_cues(self, cues: Cues, timeline: Timeline) -> VideoScores:
        return self._scorer.score(cues["features"][:, :1], timeline)


class Scorers:
    """Makes the scorers to compare, for any classes."""

    NAMES = ("0.1.0", "offline", "causal")

    def __init__(self) -> None:
        self.source = Detector().source
        self._released: dict[tuple[str, ...], Scorer] = {}

    def forms(self, classes: list[str]) -> dict[str, Scorer]:
        """Return the scorer of version 0.1.0 and both forms of today's, under their `NAMES`."""
        scorers = [self.released(classes), self.offline(classes), Replay(self.offline(classes))]
        return dict(zip(self.NAMES, scorers, strict=True))

    def released(self, classes: list[str]) -> Scorer:
        if tuple(classes) not in self._released:
            descriptions = describe(classes)
            scorer = Format1Scorer(list(descriptions), self.source.class_texts(descriptions))
            self._released[tuple(classes)] = CentreOnly(scorer)
        return self._released[tuple(classes)]

    def offline(self, classes: list[str], banks: list[Descriptions] | None = None, **changes: Any) -> Scorer:
        """Return today's scorer, or one with other `banks` or with `changes` to its `ZeroShotConfig`."""
        banks = banks or sentence_banks(classes)
        texts = embed_banks(self.source.encoder, banks)
        return ZeroShotScorer(list(banks[0]), texts, self.source.text_temperature, ZeroShotConfig(**changes))


def evaluated(
    cases: list[Case], scorer: Scorer, *, threshold: float | None = None, resamples: int = 0
) -> Evaluation:
    """Compute what `evaluate` would, at the scorer's own threshold unless another is given."""
    threshold = scorer.threshold if threshold is None else threshold
    scores = [case.scores for case in cases]
    scored = Scored(scores, scorer.classes, scorer.event_config, threshold, settings={}, failed={})
    return measure(cases, scored, PROTOCOL, resamples)


def print_header(title: str, *column_groups: Iterable[str]) -> None:
    columns = [column for group in column_groups for column in group]
    print(f"\n## {title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
