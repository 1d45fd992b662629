"""A detector that is loaded once and called on many videos."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

from ...data.datasets.classes import describe, shipped_classes
from ...data.datasets.description_files import read_descriptions
from ...data.datasets.reading import dataset_name, read_dataset
from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.files.atomic import PathLike
from ...data.store.shard import VideoFeatures
from ...extract.engine.messages import Failure
from ...extract.engine.runner import Progress, encode_videos
from ...extract.runtime import Runtime
from ...extract.weights import carried_backbone, chosen_recipe
from ...models.heads.base import HeadInputs
from ..features import FeatureSource, open_store
from ..run.config import TrainConfig
from ..run.record import RunRecord, build_head, load_head
from . import zero_shot
from .events import Event, top_mean
from .scoring import VideoScores, score_videos

ClassesLike = PathLike | Sequence[str]
FeaturesLike = Iterable[VideoFeatures] | Mapping[str, VideoFeatures]


@dataclass(frozen=True, eq=False)
class Detection(VideoScores):
    events: list[Event]

    @property
    def score(self) -> float:
        """The video's own score: the mean of its highest sixteenth of snippets."""
        return float(top_mean(self.scores))


class Detector:
    """A trained run, or, without `model`, class descriptions alone, which is weaker.

    `classes` is a list of names, the same joined by commas, or a YAML file of descriptions.
    Descriptions score features of the `clip` recipe, approximate if `fast`, or of the recipe of `store`.
    `threshold` replaces the anomaly score above which an event is reported.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        *,
        classes: ClassesLike | None = None,
        store: PathLike | None = None,
        fast: bool | None = None,
        threshold: float | None = None,
        weights: PathLike | None = None,
        device: str = "auto",
        decoder: str = "auto",
        progress: bool = True,
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"the threshold is {threshold}; use a score from 0 to 1")
        runtime = Runtime(weights, device, decoder, progress)
        self.record: RunRecord | None = None
        if model is None:
            descriptions = _describe(classes)
            stored = None if store is None else open_store(store)
            if stored is not None and (stored.shards or stored.damaged_shards):
                self.source = FeatureSource.of_store(stored, runtime)
            else:
                self.source = FeatureSource.of_recipe(chosen_recipe(None, weights, fast=fast), runtime)
            if not self.source.aligned:
                raise InputError(
                    f"{store or weights}: descriptions can score only CLIP features; pass a trained --model"
                )
            self.config, own_threshold = TrainConfig(), zero_shot.THRESHOLD
            texts = self.source.class_texts(descriptions)
            head = build_head(self.config, HeadInputs(texts.shape[-1], len(texts), texts, aligned=True))
        else:
            if classes is not None:
                raise InputError(f"{model}: a run has its own classes; give --model or --classes, not both")
            record = self.record = RunRecord.read(Path(model))
            if record.outcome is None:
                raise InputError(
                    f"{model}: training has not finished; run the same `train` command to resume"
                )
            if weights is None and (record.outcome.backbone == "finetuned" or carried_backbone(Path(model))):
                runtime = replace(runtime, weights=model)
            self.source = FeatureSource.of_recorded(record.recipe, runtime, model)
            descriptions, self.config, own_threshold = record.classes, record.config, record.outcome.threshold
            head = load_head(Path(model), record)
        if fast and not getattr(self.source.spec, "fast", False):
            raise InputError(
                f"{model or store}: has exact features, which never mix with fast ones; "
                "leave out --fast, or train or extract with it"
            )
        self._head = head.to(self.source.device)
        self.classes = list(descriptions)
        """The columns of `class_scores`, `normal` first."""
        self.threshold = own_threshold if threshold is None else threshold

    def __call__(self, video: PathLike | Video, *, fps: float | None = None) -> Detection:
        """Detect in one video, or in a folder of frames that were taken at `fps`. Nothing is written."""
        given = [video] if isinstance(video, Video) else video
        videos = read_dataset(given, fps=fps)
        if len(videos) != 1:
            raise InputError(
                f"{dataset_name(given)}: holds {len(videos)} videos; "
                "call the detector on each, or use `detect`"
            )
        with encode_videos(videos, self.source.extractor(), self.source.runtime.decoder) as results:
            finished = [result for result in results if not isinstance(result, Progress)]
        result = finished[0]
        if isinstance(result, Failure):
            raise InputError(str(result))
        return next(self.detect([result]))

    def score(self, videos: FeaturesLike) -> Iterator[VideoScores]:
        """Score stored features. Those of another recipe than this detector's are refused."""
        videos = map(self._checked, videos.values() if isinstance(videos, Mapping) else videos)
        if self.record is not None:
            return score_videos(self._head, videos, self.config.max_steps)
        videos, again = tee(videos)
        described = score_videos(self._head, videos, self.config.max_steps)
        return map(zero_shot.in_context, described, (video.features for video in again))

    def _checked(self, video: VideoFeatures) -> VideoFeatures:
        if not isinstance(video, VideoFeatures):
            raise InputError(
                f"{video!r:.60} is not a video's features; give a Store or some of its values, "
                "or call the detector on a file"
            )
        self.source.require_own(video)
        if (dim := video.features.shape[-1]) != len(self._head.standardiser.mean):
            raise InputError(f"{video.id}: has {dim} values a row, unlike this detector's features")
        return video

    def detect(self, videos: FeaturesLike) -> Iterator[Detection]:
        """Score stored features, such as a `Store` or some of its values, and find their events."""
        for video in self.score(videos):
            events = video.find_events(self.classes, self.config.events, self.threshold)
            yield Detection(**vars(video), events=events)


def _describe(classes: ClassesLike | None) -> dict[str, list[str]]:
    if classes is None:
        return describe(shipped_classes())
    own = None
    if not isinstance(classes, str | os.PathLike):
        names = list(classes)
    elif Path(classes).is_file() or Path(classes).suffix.lower() in (".yaml", ".yml", ".json", ".txt"):
        own = read_descriptions(Path(classes))
        names = list(own)
    else:
        names = str(classes).split(",")
    descriptions = describe([name.strip() for name in names if name.strip()], own)
    if len(descriptions) < 2:
        raise InputError(f"'{classes}' names no anomaly class; give names such as fire,fall")
    return descriptions
