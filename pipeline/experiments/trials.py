"""One run of an experiment: training a row with one seed, and scoring the videos that it has not seen."""

import json
import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.files.atomic import write_bytes
from ...data.timeline import Timeline
from ...extract.runtime import Runtime
from ..detection.detector import Detector
from ..detection.video_scores import VideoScores
from ..evaluation.cases import Case, is_unnamed, join
from ..evaluation.metrics import measure
from ..evaluation.protocols import Protocol
from ..evaluation.result import FIGURE_NAMES, MAP_NAMES, Evaluation, Figure
from ..evaluation.scoring import Scored, score_with_detector
from ..reports.outputs import write_arrays, write_json
from ..run.record import Outcome
from ..training.job import train
from .rows import Row


@dataclass(frozen=True, eq=False)
class Trial:
    """A run that is to be made. Its figures, scores and any error are in files beside its folder."""

    row: Row
    seed: int
    fold: int | None
    run: Path
    train_videos: Sequence[Video]
    """With those to validate on."""
    test_videos: Sequence[Video]
    class_names: list[str]
    protocol: Protocol
    runtime: Runtime
    cache_gb: float | None

    @property
    def is_finished(self) -> bool:
        """Whether its result is there, which is written last. Deleting a run's folder undoes it."""
        if self.row.config and not self.run.exists():
            return False
        return self.run.with_suffix(".json").exists() and self.run.with_suffix(".npz").exists()

    def read_result(self) -> dict[str, Any]:
        """Return a finished trial's `figures`, its kept `epoch`, its `warnings` and its `evaluation`."""
        return json.loads(self.run.with_suffix(".json").read_bytes())

    def read_cases(self) -> list[Case]:
        """Return a finished trial's scores, joined to the labels."""
        with np.load(self.run.with_suffix(".npz")) as file:
            ends = file["snippet_counts"].cumsum()[:-1]
            parts = [np.split(file[name], ends) for name in ("frames", "seconds", "scores")]
        return [
            join(video, VideoScores(video.id, Timeline(frames, seconds), scores, None), self.protocol)
            for video, frames, seconds, scores in zip(self.test_videos, *parts, strict=True)
        ]


def run_trial(trial: Trial, device: str) -> str | None:
    """Make or resume the run, and write its results. Return why it failed, if it did."""
    error_file = trial.run.with_suffix(".log")
    try:
        with _collected_warnings() as warnings:
            outcome = _train(trial, device)
            scored = _score(trial, outcome, device)
        _write_results(trial, outcome, scored, warnings)
    except Exception as error:  # a plugin may raise anything, and the other runs must go on
        write_bytes(error_file, traceback.format_exc().encode(errors="backslashreplace"))
        reason = " ".join(str(error).split())
        return (
            reason if isinstance(error, InputError) else f"{type(error).__name__}: {reason}; see {error_file}"
        )
    error_file.unlink(missing_ok=True)
    return None


def _train(trial: Trial, device: str) -> Outcome | None:
    row = trial.row
    if row.config is None:
        return None
    return train(
        trial.train_videos,
        trial.run,
        store=row.stores,
        config=row.config,
        seed=trial.seed,
        descriptions=row.descriptions,
        cache_gb=trial.cache_gb,
        weights=trial.runtime.weights,
        device=device,
        decoder=trial.runtime.decoder,
        progress=False,
        **row.recipe_options,
    ).outcome


def _score(trial: Trial, outcome: Outcome | None, device: str) -> Scored:
    store, runtime = trial.row.stores, trial.runtime
    if outcome and outcome.backbone == "finetuned":  # the run has its own weights, and so its own features
        store, runtime = (), replace(runtime, weights=None)
    classes: Any = None
    if outcome is None and not all(map(is_unnamed, trial.class_names)):
        classes = trial.class_names
    detector = Detector(
        trial.run if outcome else None,
        classes=None if outcome else trial.row.descriptions or classes,
        store=store,
        weights=runtime.weights,
        device=device,
        decoder=runtime.decoder,
        progress=False,
    )
    scored = score_with_detector(detector, trial.test_videos, store, trial.run, progress=False)
    if scored.failed:  # every row must be measured on the same videos
        raise InputError(next(iter(scored.failed.values())))
    return scored


def _write_results(trial: Trial, outcome: Outcome | None, scored: Scored, warnings: list[str]) -> None:
    by_id = {scores.id: scores for scores in scored.videos}
    videos = [by_id[video.id] for video in trial.test_videos]
    cases = [join(video, by_id[video.id], trial.protocol) for video in trial.test_videos]
    evaluation = measure(cases, scored, trial.protocol, resamples=0)
    arrays = {
        "ids": np.array([video.id for video in videos]),
        "snippet_counts": np.array([len(video.scores) for video in videos]),
        "frames": np.concatenate([video.timeline.frames for video in videos]),
        "seconds": np.concatenate([video.timeline.seconds for video in videos]),
        "scores": np.concatenate([video.scores for video in videos]),
    }
    write_arrays(trial.run.with_suffix(".npz"), arrays.items())
    result = {
        "figures": _figures(evaluation, outcome),
        "epoch": outcome.epoch if outcome else None,
        "warnings": warnings,
        "evaluation": evaluation.to_json(),
    }
    write_json(trial.run.with_suffix(".json"), result)


def _figures(evaluation: Evaluation, outcome: Outcome | None) -> dict[str, Figure]:
    figures = {name: getattr(evaluation, name) for name in FIGURE_NAMES}
    for name in MAP_NAMES:
        figures[name] = (getattr(evaluation, name) or {}).get("avg")
    if outcome:
        figures |= {f"val_{name}": value for name, value in outcome.validation.items()}
    return figures


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Gather the package's warnings in place of showing them, since every run would repeat them."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage())

    log = logging.getLogger("lasvad")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [Collector(logging.WARNING)], False
    try:
        yield warnings
    finally:
        log.handlers, log.propagate = before
