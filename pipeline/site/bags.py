"""The footage that a site model learns from. A bag is a video, a piece of one, or a marked stretch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from pathlib import Path

import numpy as np

from ...data.datasets.labels import ANOMALY
from ...data.datasets.reviews import Review, by_video
from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.progress import tracked
from ...data.store.shard import VideoFeatures
from ...data.timeline import Timeline
from ..detection.scorers.base import Cues, Scorer
from ..detection.video_scores import VideoScores
from .folds import Folds
from .model import Signals, SiteModel
from .probes import top_rows
from .signals import read_signals, site_cues, source_shares

_KEPT_SNIPPETS = 24_000
_LEAST_KEPT, _MOST_KEPT = 8, 256


@dataclass(frozen=True)
class LabelledFootage:
    """Everything that is known of a site."""

    train: Sequence[Video]
    val: Sequence[Video]
    """They are scored like the rest, and never learnt from."""
    reviews: Sequence[Review]
    features: Mapping[str, VideoFeatures]
    head: Scorer | None = None
    held_out_scores: Mapping[str, VideoScores] = field(default_factory=dict)
    """For the videos that `head` has trained on, the scores of a like head that has not."""

    @property
    def has_motion(self) -> bool:
        ids = [video.id for video in [*self.train, *self.val]] or [self.reviews[0].video_id]
        return self.features[ids[0]].motion is not None


@dataclass(eq=False)
class Bag:
    """Consecutive snippets of one video under one label."""

    video: Video
    """With the labels of these snippets."""
    rows: slice
    fold: int | None
    """None if it is never learnt from."""
    review: Review | None
    timeline: Timeline
    signals: Signals
    kept: np.ndarray
    """(kept,): the snippets that stand for it in memory, counted from its first."""
    features: np.ndarray  # (kept, crops, dim) float16
    motion: np.ndarray | None
    shares: np.ndarray | None  # (kept, anomalies)

    @property
    def is_anomalous(self) -> bool:
        return bool(self.video.labels)


def read_bags(
    footage: LabelledFootage,
    model: SiteModel,
    folds: Folds,
    departures: Callable[[VideoFeatures], Cues] | None,
    progress: bool,
) -> list[Bag]:
    """Read each video once, for the signals of `model` and any `departures`. A video's bags stay together."""
    labelled = {video.id: video for video in [*footage.train, *footage.val]}
    reviews = by_video(footage.reviews)
    most_kept = int(np.clip(_KEPT_SNIPPETS // (len(labelled) + len(reviews)), _LEAST_KEPT, _MOST_KEPT))
    turns = {True: count(), False: count()}  # of reviewed videos, with and without an incident

    bags = []
    for video_id in tracked(list(labelled | reviews), "read features", progress):
        stored, marks = footage.features[video_id], reviews.get(video_id, [])
        reading = _Reading(stored, model, footage, departures(stored) if departures else {}, marks, most_kept)
        if video := labelled.get(video_id):
            pieces = folds.pieces(video, len(stored.timeline))
            bags += [reading.bag(video, rows, fold) for rows, fold in pieces]
        else:
            turn = next(turns[any(review.is_incident for review in marks)])
            pieces = [(slice(0, len(stored.timeline)), turn % folds.count)]
        for review in marks:
            rows = rows_of(review, stored.timeline)
            fold = next(fold for piece, fold in pieces if rows.start < piece.stop)
            labels = (review.label or ANOMALY,) if review.is_incident else ()
            bags.append(reading.bag(Video(video_id, Path(), labels), rows, fold, review))
    return bags


def rows_of(review: Review, timeline: Timeline, margin_seconds: float = 0) -> slice:
    """Find the snippets that a marked stretch covers."""
    start_seconds, end_seconds = timeline.seconds.T
    if review.start_seconds >= end_seconds[-1]:
        raise InputError(
            f"{review.video_id}: a review starts at {review.start_seconds:g} s, but the video ends at "
            f"{end_seconds[-1]:g} s; correct that row"
        )
    rounding_seconds = 0.006  # times are saved to two or three decimals
    reach_seconds = margin_seconds - rounding_seconds
    first = min(int(np.searchsorted(end_seconds, review.start_seconds - reach_seconds)), len(timeline) - 1)
    return slice(
        first, max(int(np.searchsorted(start_seconds, review.end_seconds + reach_seconds)), first + 1)
    )


def is_marked(reviews: Sequence[Review], timeline: Timeline) -> np.ndarray:
    """Say which snippets any of `reviews` covers, (snippets,)."""
    marked = np.zeros(len(timeline), bool)
    for review in reviews:
        marked[rows_of(review, timeline)] = True
    return marked


class _Reading:
    """One video's signals, from which its bags are cut."""

    def __init__(
        self,
        stored: VideoFeatures,
        model: SiteModel,
        footage: LabelledFootage,
        departures: Cues,
        reviews: Sequence[Review],
        most_kept: int,
    ) -> None:
        self._stored, self._most_kept = stored, most_kept
        head = footage.held_out_scores.get(stored.id)
        if head is None and footage.head:
            head = footage.head.score(stored.features, stored.timeline)
        cues = site_cues(replace(model, usual=None, namer=None), stored.features, stored.motion) | departures
        self._signals = read_signals(model, cues, stored.timeline, head)
        self._shares = source_shares(model, cues, stored.timeline, head)
        self._suspicion = model.formula.weighted_sum(self._signals)
        self._is_false_alarm = is_marked([each for each in reviews if not each.is_incident], stored.timeline)

    def bag(self, video: Video, rows: slice, fold: int | None, review: Review | None = None) -> Bag:
        stored = sliced(self._stored, rows)
        kept = self._kept(rows, bool(video.labels))
        return Bag(
            video,
            rows,
            fold,
            review,
            stored.timeline,
            {name: values[rows] for name, values in self._signals.items()},
            kept,
            stored.features[kept].astype(np.float16),
            None if stored.motion is None else stored.motion[kept],
            None if self._shares is None else self._shares[rows][kept],
        )

    def _kept(self, rows: slice, is_anomalous: bool) -> np.ndarray:
        """Choose snippets from all over, and the most suspect, which a long video might otherwise lose."""
        numbers = np.arange(rows.stop - rows.start)
        if is_anomalous and not self._is_false_alarm[rows].all():
            numbers = numbers[~self._is_false_alarm[rows]]
        if len(numbers) <= self._most_kept:
            return numbers
        suspect = top_rows(self._suspicion[rows][numbers], 1)[: self._most_kept // 4]
        spread = np.linspace(0, len(numbers) - 1, self._most_kept - len(suspect)).astype(int)
        return numbers[np.union1d(suspect, spread)]


def sliced(video: VideoFeatures, rows: slice | np.ndarray) -> VideoFeatures:
    """Cut some snippets out of a video. They keep their times."""
    timeline = Timeline(video.timeline.frames[rows], video.timeline.seconds[rows])
    motion = None if video.motion is None else video.motion[rows]
    return replace(video, features=video.features[rows], timeline=timeline, motion=motion)


def with_features(bags: Sequence[Bag], features: Mapping[str, VideoFeatures]) -> Iterator[VideoFeatures]:
    """Yield all the features of each bag, reading a video once for its bags."""
    for video_id, own in groupby(bags, key=lambda bag: bag.video.id):
        stored = features[video_id]
        yield from (sliced(stored, bag.rows) for bag in own)
