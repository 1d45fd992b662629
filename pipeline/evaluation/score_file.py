"""Another program's scores: an `.npz` of per-frame arrays, keyed by video id."""

import logging
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...data.errors import InputError, some_of
from ...data.matching import match_names
from ...data.timeline import DEFAULT_FPS, Timeline
from ...data.video import NORMAL, Video, class_key
from ...extract.timing import frame_times
from ..scoring import VideoScores
from .protocols import SNIPPET_FRAMES

log = logging.getLogger(__name__)

CLASSES_KEY = "__classes__"


def read_scores(
    path: Path, videos: Sequence[Video], all_ids: Sequence[str], progress: bool
) -> tuple[list[VideoScores], list[str] | None, dict[str, str]]:
    """Scores, the classes of their columns if they have any, and why each video without scores has none.

    Keys are matched against `all_ids`, so that a video never takes the key of one in another split.
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            classes = [str(name) for name in archive[CLASSES_KEY]] if CLASSES_KEY in archive else None
            keys, problems = match_names(all_ids, set(archive) - {CLASSES_KEY})
            arrays = {video.id: archive[keys[video.id]] for video in videos if video.id in keys}
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, IsADirectoryError) as error:
        raise InputError(f"{path}: not a whole .npz of plain arrays; write it with numpy.savez") from error
    if classes is not None and (len(classes) < 2 or class_key(classes[0]) != NORMAL):
        raise InputError(f"{path}: {CLASSES_KEY} is {classes}; list `normal` first, then the anomaly classes")
    failed = {
        video.id: f"{path}: {video.id} {problems[video.id]}" for video in videos if video.id in problems
    }
    if not arrays:
        raise InputError(next(iter(failed.values())))
    scored = [video for video in videos if video.id in arrays]
    # A video itself is read only for what the manifest leaves open: its length, or where its times fall.
    unsettled = {v.path for v in scored if _has_times(v) or (v.frame_count is None and v.path.exists())}
    if unchecked := [v.id for v in scored if v.events and v.frame_count is None and v.path not in unsettled]:
        log.warning(
            "%s: taken to have one score per frame; a `frames` column would confirm it", some_of(unchecked)
        )
    times = frame_times(sorted(unsettled), progress)
    scores = []
    for video in scored:
        edge_seconds = times.get(video.path)
        if isinstance(edge_seconds, InputError):
            failed[video.id] = str(edge_seconds)
        else:
            scores.append(_scores(arrays[video.id], video, edge_seconds, classes, path))
    if not scores:
        raise InputError(failed[scored[0].id])
    return scores, classes, failed


def _has_times(video: Video) -> bool:
    return any(event.unit == "seconds" for event in video.events)


def _scores(
    array: np.ndarray, video: Video, edge_seconds: np.ndarray | None, classes: list[str] | None, path: Path
) -> VideoScores:
    if classes is None and array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    columns = () if classes is None else (len(classes),)
    if (
        array.dtype.kind not in "fiub"
        or not array.size
        or array.shape != (*array.shape[:1], *columns)
        or not array.ndim
    ):
        wanted = "(frames,)" if classes is None else f"(frames, {len(classes)})"
        raise InputError(f"{path}: {video.id} is {array.dtype} {array.shape}; give numbers shaped {wanted}")
    if not np.isfinite(array).all():
        raise InputError(f"{path}: {video.id} holds NaN or infinity; give every frame a score")
    if edge_seconds is None:
        edge_seconds = np.arange((video.frame_count or len(array)) + 1) / DEFAULT_FPS
    frame_count = len(edge_seconds) - 1
    # Scores repeated per snippet fall short of the video's end, or pass it, by up to one snippet.
    if abs(len(array) - frame_count) > SNIPPET_FRAMES:
        raise InputError(
            f"{path}: {video.id} has {len(array)} scores for {frame_count} frames; give one per frame"
        )
    frames = array[np.minimum(np.arange(frame_count), len(array) - 1)].astype(np.float64)
    timeline = Timeline.strided(edge_seconds, 1)
    if classes is None:
        return VideoScores(video.id, timeline, frames, None)
    return VideoScores(video.id, timeline, 1 - frames[:, 0], frames)
