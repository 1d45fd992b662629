"""A detector that is loaded once and called on many videos: a source of features, and a scorer."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from numpy.typing import ArrayLike

from ...data.datasets.area import WHOLE_FRAME, Area
from ...data.datasets.boxes import IgnoreLike, RegionLike, parse_ignore, parse_region
from ...data.datasets.classes import (
    ClassesLike,
    describe,
    read_classes,
    sentence_banks,
    warn_of_undescribed,
)
from ...data.datasets.description_files import Descriptions
from ...data.datasets.reading import read_dataset
from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ...data.store.joined import JoinedStore, StoresLike
from ...data.store.shard import VideoFeatures
from ...data.store.store import Store
from ...extract.recipe import RecipeLike
from ...extract.runtime import Runtime
from ...extract.video.memory import FramesInMemory, FramesLike
from ...extract.video.source import FrameSource
from ...extract.weights import chosen_recipe
from ..features import FeatureSource, open_stores
from ..run.loading import run_scorer, run_source
from ..run.record import RunRecord
from ..streams import WeightsLike, only_weights
from .events import Event, top_mean
from .scorers.base import Scorer
from .scorers.zero_shot import ZeroShotScorer
from .scorers.zero_shot_format_1 import Format1Scorer
from .texts import embed_banks
from .video_scores import VideoScores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

FeaturesLike = Iterable[VideoFeatures] | Mapping[str, VideoFeatures] | Sequence[Store]


@dataclass(frozen=True, eq=False)
class Detection(VideoScores):
    """A video's scores and its events."""

    events: list[Event]
    area: Area = WHOLE_FRAME
    """The part of the picture that was watched."""

    @property
    def score(self) -> float:
        """The video's own score: the mean of its highest sixteenth of snippets."""
        return float(top_mean(self.scores))

    def __repr__(self) -> str:
        return f"Detection({self.id!r}, score={self.score:.3f}, {len(self.events)} events)"

    def plot(self) -> "Figure":
        """Draw the score against time, with the events shaded."""
        from ..reports.notebook import detections_figure

        return detections_figure([self])

    def _repr_html_(self) -> str:
        from ..reports.notebook import as_html

        return as_html(repr(self), self.plot())


class Detector:
    """Finds events with a trained run, or, without `model`, from class descriptions alone.

    `classes` is a list of names, the same joined by commas, or a file of descriptions.
    Descriptions score the features of `recipe`, approximate if `fast`. By default it is that of `store`.
    `threshold` replaces the anomaly score above which an event is reported.
    `region` zooms in on a part of the frame, and `ignore` blanks parts out. A video that is given no region
    gets the area that all of the run's videos had.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        *,
        classes: ClassesLike | None = None,
        store: StoresLike | None = None,
        region: RegionLike | None = None,
        ignore: IgnoreLike | None = None,
        recipe: RecipeLike | None = None,
        fast: bool | None = None,
        threshold: float | None = None,
        weights: WeightsLike | None = None,
        device: str = "auto",
        decoder: str = "auto",
        progress: bool = True,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold is {threshold}; use a score from 0 to 1")
        if model is not None and classes is not None:
            raise InputError(f"{model}: a run has its own classes; give --model or --classes, not both")
        if model is not None and recipe is not None:
            raise InputError(f"{model}: a run has its own recipe; give --model or --recipe, not both")
        self._region, self._ignore = parse_region(region), parse_ignore(ignore)
        runtime = Runtime(None, device, decoder, progress)
        self.record = None if model is None else RunRecord.read(Path(model))
        self._run_area = self.record.shared_area if self.record else None
        self._has_told_run_area = False
        if model is None or self.record is None:
            names, own = read_classes(classes)
            runtime = replace(runtime, weights=only_weights(weights))
            self.source = _source_with_texts(store, recipe, fast, runtime)
            self.scorer = _zero_shot_scorer(self.source, names, own)
        else:
            self.source = run_source(Path(model), self.record, weights, runtime)
            self.scorer = run_scorer(Path(model), self.record, self.source)
        if fast and not any(getattr(spec, "fast", False) for spec in self.source.spec.specs):
            raise InputError(
                f"{model or store}: has exact features, which never mix with fast ones; "
                "leave out --fast, or train or extract with it"
            )
        self.classes = self.scorer.classes
        """The columns of `class_scores`, `normal` first."""
        self.threshold = self.scorer.threshold if threshold is None else threshold

    def __call__(
        self,
        video: PathLike | Video | FrameSource | FramesLike,
        *,
        fps: float | None = None,
        seconds: ArrayLike | None = None,
        region: RegionLike | None = None,
        ignore: IgnoreLike | None = None,
    ) -> Detection:
        """Detect in one video: a file, a folder of images, a `VideoReader`, or frames in memory.

        Frames in memory need their rate, `fps`, or the time of each, `seconds`. A folder may have an `fps`.
        `region` replaces the detector's, and `ignore` adds to it.
        """
        if isinstance(video, str | os.PathLike | Video):
            if seconds is not None:
                raise InputError(f"{video}: has its own times; give `seconds` only with frames in memory")
            videos = read_dataset(video, fps=fps, region=region, ignore=ignore)
            if len(videos) > 1:
                raise InputError(
                    f"{video}: holds {len(videos)} videos; call the detector on each, or use `detect`"
                )
            features = self.source.encode_video(self.with_area(videos[0]))
        else:
            described = Video("frames", Path(), region=parse_region(region), ignore=parse_ignore(ignore))
            area = self.with_area(described).area or WHOLE_FRAME
            if hasattr(video, "edge_seconds"):
                if fps is not None or seconds is not None:
                    raise InputError(
                        "a VideoReader has its own times; leave out fps and seconds, "
                        "or give a folder's fps to the reader"
                    )
                frames = cast(FrameSource, video)
            else:
                frames = FramesInMemory(video, fps=fps, seconds=seconds)
            features = self.source.encode_frames(frames, described.id, area)
        return next(self._detections([self._checked(features)]))

    def with_area(self, video: Video) -> Video:
        """Give a video the detector's region and ignored boxes, and without any region the run's area."""
        video = video.with_defaults(self._region, self._ignore)
        if video.region is not None or self._run_area is None:
            return video
        if not self._has_told_run_area:
            self._has_told_run_area = True
            log.info("watching %s, as in training; --region 0,0,1,1 watches the whole frame", self._run_area)
        return video.with_defaults(self._run_area.region, self._run_area.ignore)

    def score(self, videos: FeaturesLike) -> Iterator[VideoScores]:
        """Score stored features. Those of another recipe, or another area than was given, are refused."""
        return self.scorer.score_videos(self._stored(videos))

    def _stored(self, videos: FeaturesLike) -> Iterator[VideoFeatures]:
        if isinstance(videos, JoinedStore):
            videos = videos.stores
        if isinstance(videos, Sequence) and videos and all(isinstance(each, Store) for each in videos):
            videos = self.source.as_one(cast(Sequence[Store], videos))
        listed = videos.values() if isinstance(videos, Mapping) else cast(Iterable[VideoFeatures], videos)
        asked = None
        if self._region or self._ignore:
            asked = self.with_area(Video("the detector", Path())).area
        for video in map(self._checked, listed):
            if asked not in (None, video.area):
                raise InputError(
                    f"{video.id}: its features are of {video.area}, not {asked}; "
                    "call the detector on the video itself"
                )
            yield video

    def _checked(self, video: VideoFeatures) -> VideoFeatures:
        if not isinstance(video, VideoFeatures):
            raise InputError(
                f"{video!r:.60} is not a video's features; give a Store or some of its values, "
                "or call the detector on a file"
            )
        self.source.require_own(video)
        if (dim := video.features.shape[-1]) != self.scorer.dim:
            raise InputError(
                f"{video.id}: has {dim} values a snippet, but this detector needs {self.scorer.dim}"
            )
        return video

    def detect(self, videos: FeaturesLike) -> Iterator[Detection]:
        """Score stored features, such as a `Store` or some of its values, and find their events.

        A run of several streams takes a list of their stores, in any order.
        """
        return self._detections(self._stored(videos))

    def _detections(self, videos: Iterable[VideoFeatures]) -> Iterator[Detection]:
        for video, watched in self.scorer.videos_with_scores(videos):
            scores = watched.in_frame(video.area)
            events = self.scorer.find_events(scores, self.threshold)
            yield Detection(**vars(scores), events=events, area=video.area)


def _source_with_texts(
    store: StoresLike | None, recipe: RecipeLike | None, fast: bool | None, runtime: Runtime
) -> FeatureSource:
    stores = open_stores(store)
    if len(stores) > 1:
        raise InputError(
            f"{stores[1]}: descriptions score one stream, but {len(stores)} stores are given; "
            "give only that of CLIP features, or a --model that was trained on them all"
        )
    stored = stores[0] if stores else None
    if stored is not None and (stored.shards or stored.damaged_shards):
        source = FeatureSource.of_store(stored, runtime)
        if recipe is not None:
            asked = chosen_recipe(recipe, runtime.weights, stored.spec, fast=fast)
            stored.require_recipe(FeatureSource.of_recipe(asked, runtime).recipe)
    else:
        source = FeatureSource.of_recipe(chosen_recipe(recipe, runtime.weights, fast=fast), runtime)
    if not source.aligned:
        origin = runtime.weights if stored is None else stored
        raise InputError(
            f"{recipe or origin}: descriptions can score only the features of an encoder with a text "
            "tower, such as CLIP; pass a trained --model"
        )
    return source


def _zero_shot_scorer(source: FeatureSource, names: list[str], own: Descriptions) -> Scorer:
    warn_of_undescribed(names, own, "--classes")
    descriptions = describe(names, own)
    classes = list(descriptions)
    scorer: Scorer
    if source.spec.zero_shot == 1:
        scorer = Format1Scorer(classes, source.class_texts(descriptions))
    else:
        banks = embed_banks(source.encoder, sentence_banks(names, own))
        scorer = ZeroShotScorer(classes, banks, source.text_temperature)
    return scorer
