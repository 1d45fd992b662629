"""`evaluate`: how well a detector, or a file of scores, matches a dataset's labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...data.dataset import DatasetLike, dataset_name, read_dataset
from ...data.errors import InputError, some_of
from ...data.files import PathLike
from ...data.progress import tracked
from ...data.splits import evaluation_split
from ...data.video import Video
from ..detector import ClassesLike, Detector
from ..events import EventConfig
from ..features import open_features, readable
from ..members import members_of, seen_in_training
from ..outputs import claim_folder, write_json
from ..run import RunRecord
from ..scoring import VideoScores
from .cases import join
from .metrics import measure
from .protocols import load_protocol
from .report import Evaluation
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
    split: str | None = None,
    protocol: str = "lasvad",
    resamples: int = 1000,
    weights: PathLike | None = None,
    device: str = "auto",
    decoder: str = "auto",
    progress: bool = True,
) -> Evaluation:
    """Measure a trained `model`, a file of `scores`, or else class descriptions alone.

    `split` is `train`, `val`, `test` or `all`; by default the test rows, or all if no row has a split.
    With `output`, the figures are also written there. Features that have to be extracted are kept there too,
    or else in `lasvad-evaluation`.
    """
    rules = load_protocol(protocol)
    listed = read_dataset(dataset)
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
    if resamples < 0:
        raise InputError(f"resamples is {resamples}; use 0 for no intervals, or more")
    if output is not None:
        claim_folder(Path(output), "evaluate", [REPORT_FILE])

    shared: dict[str, str] = {}
    if scores is not None:
        scored, class_names, failed = read_scores(
            Path(scores), videos, [video.id for video in listed], progress
        )
        events = EventConfig()
    else:
        if model is None and classes is None:
            classes = sorted({name for video in videos for name in video.labels or ()}) or None
        detector = Detector(model, classes=classes, store=store, weights=weights, device=device)
        features = open_features(store, Path(output or "lasvad-evaluation"))
        extraction = detector.source.fill(features, videos, decoder, progress, cache=not store)
        usable = readable(videos, extraction)
        scored = list(detector.score(features[video.id] for video in tracked(usable, "score", progress)))
        class_names = None if scored[0].class_scores is None else detector.classes
        failed, events = extraction.failed, detector.config.events
        if detector.record is not None:
            shared = seen_in_training(
                detector.record.train | detector.record.val, members_of(usable, features)
            )

    by_id = {video.id: video for video in videos}
    cases = [join(by_id[video.id], video, rules) for video in scored]
    result = measure(cases, class_names, events, rules, resamples)
    result.failed, result.shared_with_training = failed, shared
    _warn(result, listed, scored)
    if output is not None:
        write_json(Path(output) / REPORT_FILE, result.to_json())
    return result


def _warn(result: Evaluation, listed: list[Video], scored: Sequence[VideoScores]) -> None:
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
    for note, video_ids in notes.items():
        if video_ids:
            log.warning("%d of %d videos %s: %s", len(video_ids), result.videos, note, some_of(video_ids))
