"""Choosing the videos to train on and the videos to select on."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..errors import InputError, some_of
from .labels import may_mean_normal
from .video import Video, class_names

log = logging.getLogger(__name__)

_DRAWS = 200


def training_split(
    videos: Sequence[Video], source: str, val_fraction: float, seed: int, train_on_val: bool = False
) -> tuple[list[Video], list[Video]]:
    """Choose the training and validation videos, in id order. Those without a split may be either.

    A `val_fraction` of 0 gives no validation videos.
    """
    train, val = marked_split(videos, source, train_on_val)
    require_both_kinds(train, source, "training")
    if not val_fraction:
        if val:
            log.warning(
                "%s: its %d val rows are not used; train_on_val=true trains on them", source, len(val)
            )
        return train, []
    if not val:
        return hold_out(train, source, val_fraction, seed)
    require_both_kinds(val, source, "validation")
    return train, val


def marked_split(videos: Sequence[Video], source: str, train_on_val: bool) -> tuple[list[Video], list[Video]]:
    """List the training rows and the `val` rows in id order, and hold none out. All may be normal."""
    usable = sorted((video for video in videos if video.split != "test"), key=lambda video: video.id)
    train = [video for video in usable if video.split != "val" or train_on_val]
    if not train:
        raise InputError(f"{source}: no videos to train on; mark some rows `train` in the split column")
    require_labels(usable, source)
    val = [video for video in usable if video.split == "val" and not train_on_val]
    test = [video for video in videos if video.split == "test"]
    is_unsplit = any(video.split is None and video.labels for video in train)
    if test and all(video.labels == () for video in test) and is_unsplit:
        log.warning(
            "%s: only normal videos are held out for testing, so every anomalous one is trained on; "
            "for a benchmark's own split, use `lasvad manifest`",
            source,
        )
    if shared := {video.group for video in train if video.group} & {video.group or "" for video in val}:
        log.warning(
            "%s: groups with both train and val rows flatter validation: %s", source, some_of(sorted(shared))
        )
    return train, val


def require_both_kinds(videos: Sequence[Video], source: str, role: str) -> None:
    """Refuse a set of videos unless it has both normal and anomalous ones."""
    if not any(video.labels for video in videos):
        raise InputError(f"{source}: no anomalous {role} videos; add some, labelled with their class")
    require_normal(videos, source, role)


def require_normal(videos: Sequence[Video], source: str, role: str) -> None:
    """Refuse a set of videos unless some are normal."""
    if all(video.labels for video in videos):
        raise InputError(
            f"{source}: no normal {role} videos (the labels are {some_of(class_names(videos))}); "
            "add some, name the class of ordinary videos with --normal, or label them `normal`"
        )


def hold_out(videos: list[Video], source: str, fraction: float, seed: int) -> tuple[list[Video], list[Video]]:
    """Of many random draws of whole groups, the one whose class counts are nearest to `fraction` of each."""
    groups, counts = _grouped(videos)
    totals = counts.sum(axis=0)

    random = np.random.default_rng(seed)
    best_cost, best_groups = np.inf, np.empty(0, int)
    for _ in range(_DRAWS):
        order = random.permutation(len(counts))
        held = counts[order].cumsum(axis=0)  # row k: what the first k + 1 groups hold
        valid = (held[:, 0] > 0) & held[:, 1:].any(axis=1) & (held < totals).all(axis=1)
        costs = np.where(valid, np.abs(held - fraction * totals).sum(axis=1), np.inf)
        if costs.min() < best_cost:
            best_cost, best_groups = costs.min(), order[: costs.argmin() + 1]
    if not len(best_groups):
        raise InputError(
            f"{source}: too few independent videos to hold any out for validation; give normal videos and "
            "an anomaly class at least two videos or groups each, or mark some rows `val` in the split column"
        )
    held_ids = {video.id for group in best_groups for video in groups[group]}
    train = [video for video in videos if video.id not in held_ids]
    val = [video for video in videos if video.id in held_ids]
    return train, val


def _grouped(videos: Sequence[Video]) -> tuple[list[list[Video]], np.ndarray]:
    """Group the videos, and count each group's classes, `normal` first: (groups, classes)."""
    groups: dict[tuple[str, str], list[Video]] = defaultdict(list)
    for video in videos:
        groups[("group", video.group) if video.group else ("video", video.id)].append(video)
    classes = ["", *sorted({name for video in videos for name in video.labels or ()})]  # "" is normal
    counts = np.zeros((len(groups), len(classes)), int)
    for index, group_videos in enumerate(groups.values()):
        for video in group_videos:
            for name in video.labels or [""]:
                counts[index, classes.index(name)] += 1
    return list(groups.values()), counts


def cross_validation_folds(videos: Sequence[Video], source: str, count: int, seed: int) -> list[list[Video]]:
    """Deal whole groups into `count` folds that have like shares of every class, each in id order."""
    require_labels(videos, source)
    require_both_kinds(videos, source, "training")
    groups, counts = _grouped(sorted(videos, key=lambda video: video.id))
    kinds = np.stack([counts[:, 0], counts[:, 1:].sum(axis=1)], axis=1)  # normal, anomalous
    # Counting the anomalous videos together as well spreads the classes that are too rare for every fold.
    columns = np.hstack([kinds, counts[:, 1:]])
    shares = columns / np.sqrt(columns.sum(axis=0))

    random = np.random.default_rng(seed)
    most_folds = np.count_nonzero(kinds, axis=0).min()
    for draw in range(_DRAWS if count <= most_folds else 0):
        order = random.permutation(len(groups))
        if draw == 0:  # the largest first gives the most even folds, but may leave one without a kind
            order = order[np.argsort(-kinds[order].sum(axis=1), kind="stable")]
        folds: list[list[Video]] = [[] for _ in range(count)]
        held = np.zeros((count, shares.shape[1]))
        for group in order:
            overlaps = held @ shares[group]
            fold = np.lexsort((list(map(len, folds)), overlaps))[0]  # the least overlap, then the smallest
            folds[fold] += groups[group]
            held[fold] += shares[group]
        if held[:, :2].all():
            return [sorted(own, key=lambda video: video.id) for own in folds]
    raise InputError(
        f"{source}: too few independent videos for {count} folds, each with normal and anomalous ones "
        f"(the rarer kind is in {most_folds} videos or groups); use fewer folds, or add videos"
    )


def videos_of_split(videos: Sequence[Video], source: str, split: str) -> list[Video]:
    """Return the videos of `train`, `val`, `test` or `all`. A video without a split is in `train`."""
    if (split := split.lower()) not in ("train", "val", "test", "all"):
        raise InputError(f"unknown split '{split}'; use train, val, test or all")
    chosen = [video for video in videos if split in ("all", video.split or "train")]
    if not chosen:
        raise InputError(f"{source}: no row is in the {split} split; mark some, or take the split `all`")
    return chosen


def evaluation_split(videos: Sequence[Video], source: str, split: str | None) -> list[Video]:
    """Choose the videos to evaluate on: by default the test split, or all if none has a split."""
    if not split:
        split = "test" if any(video.split for video in videos) else "all"
    chosen = videos_of_split(videos, source, split)
    require_labels(chosen, source)
    if all(video.labels and not video.events for video in chosen):
        raise InputError(
            f"{source}: nothing to measure against; label ordinary videos `normal`, or give `events`"
        )
    return sorted(chosen, key=lambda video: video.id)


def require_labels(videos: Sequence[Video], source: str) -> None:
    """Refuse videos without a label, and an anomaly class that is probably the negative one."""
    if unlabelled := [video.id for video in videos if video.labels is None]:
        raise InputError(
            f"{source}: no label for {some_of(unlabelled)}; fill in a `label` column, "
            "or sort the videos into one subfolder per class and one named `normal`"
        )
    classes = class_names(videos)
    for name in classes:
        if may_mean_normal(name, classes):
            raise InputError(
                f"{source}: '{name}' would count as an anomaly; if its videos are ordinary, "
                f"give --normal {shlex.quote(name)}, and otherwise rename the class"
            )
