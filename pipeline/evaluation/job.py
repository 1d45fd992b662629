"""`evaluate`: how well a detector, or a file of scores, matches a dataset's labels."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...data.datasets.reading import DatasetLike, dataset_name, read_dataset
from ...data.datasets.splits import evaluation_split
from ...data.datasets.video import Video
from ...data.errors import InputError, some_of
from ...data.files.atomic import PathLike
from ...data.files.ownership import claim_folder, locked, remove_stale, require_free
from ...data.progress import tracked
from ..detection.detector import ClassesLike, Detector
from ..detection.events import EventConfig
from ..detection.video_scores import VideoScores
from ..features import open_store, readable
from ..reports.outputs import write_json
from ..reports.page import PAGE_NAMES
from ..run.leakage import seen_in_training, seen_videos
from ..run.record import RunRecord
from .cases import join
from .metrics import measure
from .page import write_evaluation_page
from .protocols import load_protocol
from .result import Evaluation
from .score_file import read_scores

log = logging.getLogger(__name__)

REPORT_FILE = "evaluation.json"


def evaluate(
    dataset: DatasetLike,
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    scores: PathLike | None = None,
    classes: ClassesLike | None = None,
    store: PathLike | None = None,
    normal: str | Sequence[str] = (),
    fps: float | None = None,
    fast: bool | None = None,
    split: str | None = None,
    protocol: str = "lasvad",
    resamples: int = 1000,
    threshold: float | None = None,
    report: bool = True,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Evaluation:
    """Measure a trained `model`, a file of `scores`, or else class descriptions alone.

    `split` is `train`, `val`, `test` or `all`; by default the test rows, or all if no row has a split.
    `threshold` replaces the detector's own, at which false alarms are counted.
    With `output`, the figures are also written there, and with `report` a page of them. Features that have
    to be extracted are kept there too, or else in `lasvad-evaluation`.
    """
    rules = load_protocol(protocol)
    listed = read_dataset(dataset, normal=normal, fps=fps)
    if (
        model is not None
        and (split or "").lower() == "val"
        and not any(video.split == "val" for video in listed)
    ):
        held_out = RunRecord.read(Path(model)).val
        listed = [replace(video, split="val") if video.id in held_out else video for video in listed]
    videos = evaluation_split(listed, dataset_name(dataset), split)
    if scores is not None and (model is not None or classes is not None):
        raise InputError("give only one of --model, --scores and --classes")
    if scores is not None and threshold is not None:
        raise InputError(f"{scores}: a file of scores raises no events; leave out --threshold {threshold}")
    if resamples < 0:
        raise InputError(f"resamples is {resamples}; use 0 for no intervals, or more")
    file_names = [REPORT_FILE, *(PAGE_NAMES if report else ())]
    with nullcontext() if output is None else locked(Path(output)):
        if output is not None:
            require_free(Path(output), "evaluate", file_names, (video.path for video in videos))

        shared: dict[str, str] = {}
        if scores is not None:
            scored, class_names, failed = read_scores(
                Path(scores), videos, [video.id for video in listed], progress
            )
            events, find_events = EventConfig(), None
        else:
            if model is None and classes is None:
                classes = sorted({name for video in videos for name in video.labels or ()}) or None
            detector = Detector(
                model,
                classes=classes,
                store=store,
                fast=fast,
                threshold=threshold,
                weights=weights,
                device=device,
                decoder=decoder,
                progress=progress,
            )
            cache = detector.source.cache_folder(Path(output or "lasvad-evaluation"), videos)
            stored = None if store is None else open_store(store)
            extraction = detector.source.gather(videos, stored, cache)
            features = extraction.store
            usable = readable(videos, extraction)
            scored = list(detector.score(features[video.id] for video in tracked(usable, "score", progress)))
            class_names = None if scored[0].class_scores is None else detector.classes
            failed, events = extraction.failed, detector.scorer.event_config
            threshold = detector.threshold
            find_events = partial(
                VideoScores.find_events, classes=detector.classes, config=events, threshold=threshold
            )
            if detector.record is not None:
                shared = seen_in_training(
                    detector.record.train | detector.record.val, seen_videos(usable, features)
                )

        by_id = {video.id: video for video in videos}
        cases = [join(by_id[video.id], video, rules) for video in scored]
        alarm_counts = [len(find_events(c.scores)) for c in cases if not c.anomalous] if find_events else None
        result = measure(cases, class_names, events, rules, resamples, alarm_counts)
        result.threshold, result.failed, result.shared_with_training = threshold, failed, shared
        warnings = _warnings(result, listed, scored)
        for warning in warnings:
            log.warning("%s", warning)
        if output is not None:
            claim_folder(Path(output), "evaluate", file_names)
            remove_stale(Path(output), "evaluate", file_names)
            write_json(Path(output) / REPORT_FILE, result.to_json())
            if report:
                context = {"model": model, "scores": scores, "warnings": warnings}
                write_evaluation_page(Path(output), result, cases, find_events, progress, **context)
    return result


def _warnings(result: Evaluation, listed: list[Video], scored: Sequence[VideoScores]) -> list[str]:
    videos = {video.id: video for video in listed}
    trained_groups = {video.group for video in listed if video.group and video.split != "test"}
    related = [s.id for s in scored if videos[s.id].split == "test" and videos[s.id].group in trained_groups]
    resized = [s.id for s in scored if videos[s.id].frame_count not in (None, s.timeline.frame_count)]
    notes = {
        "were in training or validation, themselves or as a near copy, which flatters the figures": list(
            result.shared_with_training
        ),
        "share a group with training rows": related,
        "have an event past their end, which was clipped": result.clipped,
        "have no events, so they count only towards video AUC": result.unannotated
        if result.positive_frames
        else [],
        "decode to another length than their `frames` column gives": resized,
    }
    return [
        f"{len(video_ids)} of {result.videos} videos {note}: {some_of(video_ids)}"
        for note, video_ids in notes.items()
        if video_ids
    ]
