"""Judging a model, and setting its alarm threshold, on validation videos.

A run that has none sets its threshold in the same way on its training videos, and keeps no figures.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...data.datasets.splits import require_both_kinds
from ...data.datasets.video import Video
from ...data.store.shard import VideoFeatures
from ...data.store.store import Store
from ...models.heads.base import Head
from ..detection.events import top_mean
from ..detection.scorers.trained import score_videos
from ..detection.thresholds import alarm_threshold, hours
from ..detection.video_scores import VideoScores
from ..evaluation.cases import join
from ..evaluation.metrics import figure, score_figures
from ..evaluation.protocols import PROTOCOLS
from ..run.config import TrainConfig
from .ranks import Ranks


@dataclass(frozen=True)
class Validation:
    """How one epoch's model did on the validation videos."""

    figures: dict[str, float | None]
    loss: float
    """The cross-entropy of the videos' scores."""
    threshold: float
    video_count: int
    false_alarms_per_hour: float = 0.0
    normal_hours: float = 0.0
    frozen: Sequence[float] | None = None
    """For a finetuned model, the frozen one's selection_score and loss on the same videos."""

    @property
    def selection_score(self) -> float:
        """Where events are annotated, the mean of frame AUC and within-video AUC; else the video AUC."""
        by_frame = [self.figures["auc"], self.figures["within_video_auc"]]
        known = [value for value in by_frame if value is not None]
        if known:
            return float(np.mean(known))
        return self.figures["video_auc"] or 0.0

    @property
    def sort_key(self) -> tuple[float, float]:
        """Higher for a better epoch: the selection score decides, and the loss breaks a tie."""
        return self.selection_score, -self.loss


@dataclass(frozen=True)
class Validator:
    """Judges heads. Each process scores some of the videos, and all get the same result."""

    videos: Sequence[Video]
    store: Store
    classes: list[str]
    config: TrainConfig
    ranks: Ranks

    @property
    def own_videos(self) -> Sequence[Video]:
        return self.videos[self.ranks.rank :: self.ranks.count]

    def score(self, head: Head, videos: Iterable[VideoFeatures]) -> Iterator[VideoScores]:
        """Score features as the finished run will."""
        return score_videos(head, videos, self.config.max_steps, best_crop=bool(self.config.best_crop))

    def of_stored(self, head: Head, without: Container[str] = ()) -> Validation:
        """Judge `head` on the stored features of every video whose id is not in `without`."""
        features = (self.store[video.id] for video in self.own_videos if video.id not in without)
        return self.of(list(self.score(head, features)))

    def of(self, own_scores: list[VideoScores]) -> Validation:
        """Judge the scores of this process's videos, together with those of the other processes."""
        parts = self.ranks.gathered(own_scores)
        scores = {video.id: video for part in parts for video in part}
        videos = [video for video in self.videos if video.id in scores]
        require_both_kinds(videos, "the dataset", "readable validation")
        if not all(np.isfinite(video.scores).all() for video in scores.values()):
            return Validation({}, np.nan, np.nan, len(videos))
        protocol = PROTOCOLS["lasvad"]
        cases = [join(video, scores[video.id], protocol) for video in videos]
        figures = {name: figure(draws) for name, draws in score_figures(cases, protocol).items()}
        normal = [case.scores for case in cases if not case.anomalous]
        anomalous = [case.scores for case in cases if case.anomalous]
        likelihoods = [top_mean(video.scores) for video in anomalous]
        likelihoods += [1 - top_mean(video.scores) for video in normal]
        threshold, false_alarms_per_hour = alarm_threshold(
            normal,
            anomalous,
            self.config.false_alarms_per_hour,
            lambda video, level: video.find_events(self.classes, self.config.events, level),
            silent_fraction=self.config.threshold.silent_fraction,
            preferred=self.config.threshold.preferred,
        )
        return Validation(
            figures,
            float(-np.log(np.maximum(likelihoods, 1e-7)).mean()),
            threshold,
            len(cases),
            false_alarms_per_hour,
            hours(normal),
        )
