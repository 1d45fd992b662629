"""`evaluate`: how well a detector, or a file of scores, matches a dataset's labels."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.datasets.area import WHOLE_FRAME, count_areas
from ...data.datasets.boxes import IgnoreLike, RegionLike
from ...data.datasets.reading import DatasetLike, dataset_name, read_dataset
from ...data.datasets.splits import evaluation_split
from ...data.datasets.video import Video
from ...data.errors import InputError, some_of
from ...data.files.atomic import PathLike
from ...data.files.ownership import locked
from ...data.store.joined import StoresLike, listed_stores
from ...data.timeline import DEFAULT_FPS
from ...data.versions import installed_version
from .cases import is_unnamed, join
from .folder import OutputFolder
from .metrics import measure
from .page import write_evaluation_page
from .protocols import load_protocol
from .result import Evaluated, Evaluation
from .scoring import Scored, score_from_file, score_with_detector

if TYPE_CHECKING:
    from ..detection.detector import ClassesLike, Detector
    from ..streams import WeightsLike

log = logging.getLogger(__name__)


def evaluate(
    dataset: DatasetLike,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    scores: PathLike | None = None,
    classes: ClassesLike | None = None,
    store: StoresLike | None = None,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    region: RegionLike | None = None,
    ignore: IgnoreLike | None = None,
    recipe: PathLike | Mapping[str, Any] | None = None,
    fast: bool | None = None,
    split: str | None = None,
    protocol: str = "lasvad",
    resamples: int = 1000,
    threshold: float | None = None,
    report: bool = True,
    weights: WeightsLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Evaluation:
    """Measure a trained `model`, a file of `scores`, or else class descriptions alone.

    `split` is `train`, `val`, `test` or `all`; by default the test rows, or all if no row has a split.
    `threshold` replaces the detector's own, at which events are reported. A file of scores has none.
    `region` zooms in on a part of the frame, and `ignore` blanks parts out.
    With `output`, the figures and the scores are also written there, and with `report` a page of them.
    Features that have to be extracted are kept there too, or else in `lasvad-evaluation`.
    """
    _check_options(model, scores, classes, resamples)
    if scores is not None and (region is not None or ignore is not None):
        raise InputError(f"{scores}: a file of scores has no picture; leave out --region and --ignore")
    rules = load_protocol(protocol)
    score_file = None if scores is None else Path(scores)
    listed = read_dataset(dataset, normal=normal, fps=fps, region=region, ignore=ignore)
    listed = _with_held_out_videos(listed, model, split)
    videos = evaluation_split(listed, dataset_name(dataset), split)

    with nullcontext() if output is None else locked(Path(output)):
        folder = None if output is None else OutputFolder(Path(output), videos, score_file, report)
        if score_file is not None:
            scored = score_from_file(score_file, videos, [video.id for video in listed], threshold, progress)
        else:
            detector = _load_detector(
                model,
                classes,
                videos,
                store=store,
                recipe=recipe,
                fast=fast,
                threshold=threshold,
                weights=weights,
                device=device,
                decoder=decoder,
                progress=progress,
            )
            scored = score_with_detector(
                detector, videos, store, Path(output or "lasvad-evaluation"), progress
            )
            del detector  # measuring needs the memory that its encoder holds

        by_id = {video.id: video.watching(scored.areas.get(video.id, WHOLE_FRAME)) for video in videos}
        cases = [join(by_id[video.id], video, rules) for video in scored.videos]
        result = measure(cases, scored, rules, resamples)
        result.evaluated = Evaluated(
            dataset=_absolute(dataset),
            split=_split_name(split, listed),
            video_ids=[video.id for video in scored.videos],
            model=_absolute(model),
            scores=_absolute(scores),
            store=_absolute_stores(store),
            classes=scored.classes,
            recipe=scored.recipe,
            areas=count_areas(scored.areas.values()),
            scorer=scored.settings,
            protocol=rules.name,
            resamples=resamples,
            version=installed_version("lasvad"),
        )
        warnings = _warnings(result, listed, scored)
        for warning in warnings:
            log.warning("%s", warning)

        if folder is not None:
            folder.write(result, scored.videos)
            if report:
                context = {"model": model, "scores": scores, "warnings": warnings}
                write_evaluation_page(folder.path, result, cases, scored, progress, **context)
    return result


def _check_options(
    model: PathLike | None, scores: PathLike | None, classes: ClassesLike | None, resamples: int
) -> None:
    if scores is not None and (model is not None or classes is not None):
        raise InputError("give only one of --model, --scores and --classes")
    if resamples < 0:
        raise InputError(f"resamples is {resamples}; use 0 for no intervals, or more")


def _with_held_out_videos(listed: list[Video], model: PathLike | None, split: str | None) -> list[Video]:
    """Mark the videos that training held out, if `val` is asked of a dataset that has no such split."""
    if model is None or (split or "").lower() != "val" or any(video.split == "val" for video in listed):
        return listed
    from ..run.record import RunRecord  # it imports PyTorch, which a file of scores does not need

    held_out = RunRecord.read(Path(model)).val
    return [replace(video, split="val") if video.id in held_out else video for video in listed]


def _load_detector(
    model: PathLike | None, classes: ClassesLike | None, videos: Sequence[Video], **options: Any
) -> Detector:
    """Load `model`, or else describe `classes`: by default the dataset's, or else the shipped ones."""
    from ..detection.detector import Detector  # it imports PyTorch, which a file of scores does not need

    if model is None and classes is None:
        names = sorted({name for video in videos for name in video.labels or ()})
        if not all(map(is_unnamed, names)):
            classes = names
    return Detector(model, classes=classes, **options)


def _absolute(given: object) -> str | None:
    """Spell out a path for the record. A list of videos has none."""
    return str(Path(given).absolute()) if isinstance(given, str | os.PathLike) else None


def _absolute_stores(given: StoresLike | None) -> Any:
    """Spell out a store's path for the record, or list those of several."""
    paths = [_absolute(store) for store in listed_stores(given)]
    return paths if len(paths) > 1 else next(iter(paths), None)


def _split_name(split: str | None, listed: Sequence[Video]) -> str:
    if split:
        return split.lower()
    return "test" if any(video.split for video in listed) else "all"


def _warnings(result: Evaluation, listed: Sequence[Video], scored: Scored) -> list[str]:
    """List what makes the figures less than they seem, each with the videos concerned."""
    by_id = {video.id: video for video in listed}
    trained_groups = {video.group for video in listed if video.group and video.split != "test"}
    related, resized = [], []
    for scores in scored.videos:
        video = by_id[scores.id]
        if video.split == "test" and video.group in trained_groups:
            related.append(video.id)
        if video.frame_count not in (None, scores.timeline.frame_count):
            resized.append(video.id)
    seen = list(result.shared_with_training)
    left_out = result.unannotated if result.positive_frames else []
    untimed = scored.assumed_fps if scored.is_from_0_to_1 else []
    notes = {
        "were in training or validation, themselves or as a near copy, which flatters the figures": seen,
        "share a group with training rows": related,
        "have an event past their end, which was clipped": result.clipped,
        "have no events, so they count only towards video AUC": left_out,
        f"have no known frame rate, so their events and hours assume {DEFAULT_FPS:g}; give --fps": untimed,
        "decode to another length than their `frames` column gives": resized,
    }
    return [
        f"{len(video_ids)} of {result.videos} videos {note}: {some_of(video_ids)}"
        for note, video_ids in notes.items()
        if video_ids
    ]
