"""What a run will train, on which videos and for which classes, decided before any feature is extracted."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...data.datasets.classes import ClassesLike, describe, read_classes, shipped_classes
from ...data.datasets.description_files import Descriptions, read_descriptions
from ...data.datasets.labels import ANOMALY, NORMAL, class_key
from ...data.datasets.reviews import Review
from ...data.datasets.splits import hold_out, marked_split, require_both_kinds, require_normal, training_split
from ...data.datasets.video import Video, class_names
from ...data.errors import InputError, some_of
from ...data.files.atomic import PathLike
from ..evaluation.cases import is_unnamed
from ..run.config import TrainConfig
from .earlier import EarlierRun

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """The videos that a run learns from and selects on."""

    dataset_name: str
    train: list[Video]
    val: list[Video]
    reviewed: list[Video]
    """The others that reviews mark."""
    trains_head: bool

    @property
    def videos(self) -> list[Video]:
        return self.train + self.val + self.reviewed

    def keeping(self, usable: Callable[[list[Video]], list[Video]]) -> "Split":
        """Keep the usable videos of each part, and refuse if one then lacks a kind that it needs."""
        kept = {video.id for video in usable(self.videos)}
        train, val, reviewed = (
            [video for video in part if video.id in kept] for part in (self.train, self.val, self.reviewed)
        )
        if self.trains_head:
            require_both_kinds(train, self.dataset_name, "readable training")
            if val:
                require_both_kinds(val, self.dataset_name, "readable validation")
        elif self.train:
            require_normal(train, self.dataset_name, "readable training")
        return replace(self, train=train, val=val, reviewed=reviewed)


def labelled_videos(videos: Sequence[Video], reviews: Sequence[Review]) -> list[Video]:
    """Return the videos whose labels stand. With reviews, those that have none are there only to be found."""
    if not reviews:
        return list(videos)
    marked = {review.video_id for review in reviews}
    if tested := [video.id for video in videos if video.split == "test" and video.id in marked]:
        log.warning(
            "reviews of test rows are learnt from, so their figures will flatter: %s", some_of(tested)
        )
    with_incidents = {review.video_id for review in reviews if review.is_incident}
    if wrong := {video.id for video in videos if video.labels == () and video.id in with_incidents}:
        log.warning(
            "reviews mark incidents in videos labelled normal, which no longer count as such: %s",
            some_of(sorted(wrong)),
        )
    return [
        video
        for video in videos
        if video.labels is not None and video.split != "test" and video.id not in wrong
    ]


def with_parts_chosen(
    settings: TrainConfig,
    videos: Sequence[Video],
    earlier: EarlierRun | None,
    *,
    aligned: bool,
    has_reviews: bool,
) -> TrainConfig:
    """Fill in `site_model` and `train_head`, and the settings that come from an earlier run."""
    asks_for_head = settings.asks_for_head
    if earlier:
        settings = earlier.inherited_settings(settings)
    site_model = settings.validates if settings.site_model is None else settings.site_model
    if site_model and not settings.validates:
        raise InputError("a site model is chosen on held-out videos, but val_fraction is 0; leave one out")
    if not site_model and (has_reviews or earlier):
        raise InputError(
            "--reviews and --init add to a site model, which a preset, val_fraction=0 and site_model=false "
            "switch off; leave those out, or add --set site_model=true"
        )
    needs_head = not site_model or settings.finetune
    if needs_head and settings.train_head is False:
        raise InputError(
            "train_head is false, but finetuning and a run without a site model need one; leave it out"
        )
    usable = [video for video in videos if video.split != "test"]
    train_head = needs_head or settings.train_head
    if train_head is None and not any(video.labels for video in usable):
        if asks_for_head:
            log.warning("no video is labelled anomalous, so no head is trained, and its settings do nothing")
        train_head = False
    elif train_head is None:
        is_worth_it = not aligned or len(usable) >= settings.site.head_videos
        train_head = asks_for_head or (is_worth_it and not earlier and _can_hold_out(usable, settings))
    return settings.model_copy(update={"site_model": site_model, "train_head": train_head})


def _can_hold_out(videos: Sequence[Video], settings: TrainConfig) -> bool:
    """Say whether there are validation videos for a head. A site model needs fewer."""
    if any(video.split == "val" for video in videos) and not settings.train_on_val:
        return True
    try:
        hold_out(list(videos), "", settings.val_fraction, settings.seed)
    except InputError:
        return False
    return True


def split_videos(
    videos: Sequence[Video], name: str, settings: TrainConfig, reviewed: Sequence[Video]
) -> Split:
    """Divide the labelled `videos`. Only a head needs some held out; the rest is cross-validated."""
    train: list[Video] = []
    val: list[Video] = []
    if settings.train_head:
        train, val = training_split(videos, name, settings.val_fraction, settings.seed, settings.train_on_val)
    elif videos or not reviewed:
        train, val = marked_split(videos, name, settings.train_on_val)
        require_normal(train, name, "training")
    listed = {video.id for video in train + val}
    areas = {video.area for video in train + val}
    area = areas.pop() if len(areas) == 1 else None
    others = [
        video.watching(area) if area and not video.area else video
        for video in reviewed
        if video.id not in listed
    ]
    return Split(name, train, val, others, bool(settings.train_head))


@dataclass(frozen=True)
class Classes:
    """The classes of a run."""

    descriptions: Descriptions
    """Each class that it reports, `normal` first."""
    described: list[str]
    """Those that descriptions look for. A class such as `anomaly` stands for all the shipped ones."""
    own: Descriptions
    """The user's sentences."""


def choose_classes(
    split: Split,
    reviews: Sequence[Review],
    asked: ClassesLike | None,
    descriptions: PathLike | None,
    earlier: EarlierRun | None,
    aligned: bool,
) -> Classes:
    """Gather the classes of the earlier run, of the labels and reviews, and those that are `asked` for."""
    if asked is not None and not aligned:
        raise InputError(
            "--classes needs the features of an encoder with a text tower, such as CLIP; leave it out"
        )
    asked_names, own = ([], {}) if asked is None else read_classes(asked)
    in_file = {} if descriptions is None else read_descriptions(Path(descriptions))
    own = own | in_file
    labelled = class_names(split.train)
    marked = [review.label for review in reviews if review.label]
    inherited = earlier.record.classes if earlier else {}

    names = [*inherited, *labelled, *asked_names]
    if not (labelled or earlier) and aligned:
        names += [name for name in in_file if class_key(name) != NORMAL]
        names = names or shipped_classes()
    names += marked
    if unused := [name for name in in_file if class_key(name) not in map(class_key, [NORMAL, *names])]:
        log.warning("%s: no training video is labelled %s", descriptions, some_of(unused))

    has_sentences = {class_key(name) for name, sentences in own.items() if sentences}
    bare = [name for name in labelled if is_unnamed(name) and class_key(name) not in has_sentences]
    described = [name for name in names if not is_unnamed(name) or class_key(name) in has_sentences]
    if split.train and not (labelled or earlier or any(map(is_unnamed, names))):
        names.append(ANOMALY)  # for what departs from the usual
    described = list(describe([*described, *(shipped_classes() if bare else ())]))[1:]
    if earlier:
        _refuse_rewording(own, earlier)
    return Classes(describe(names, inherited | own), described, own)


def _refuse_rewording(own: Descriptions, earlier: EarlierRun) -> None:
    before = {class_key(name): sentences for name, sentences in earlier.record.classes.items()}
    reworded = [name for name, now in own.items() if now and before.get(class_key(name), now) != now]
    if reworded:
        raise InputError(
            f"{earlier.path}: describes {some_of(reworded)} otherwise, and has learnt on top of that; "
            "keep its descriptions, or train without --init"
        )
