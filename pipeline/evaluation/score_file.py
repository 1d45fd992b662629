"""Another program's scores: an `.npz` of per-frame arrays, keyed by video id."""

import logging
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...data.datasets.labels import NORMAL, class_key
from ...data.datasets.matching import match_names
from ...data.datasets.video import Video
from ...data.errors import InputError, some_of
from ...data.files.names import unescaped
from ...data.timeline import DEFAULT_FPS, Timeline
from ...extract.video.timing import frame_times
from ..detection.video_scores import VideoScores
from .protocols import SNIPPET_FRAMES

log = logging.getLogger(__name__)

CLASSES_KEY = "__classes__"


class _Archive:
    """An `.npz` that stays open for as long as any of its arrays may be asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._zip = zipfile.ZipFile(path)
        self.members = {unescaped(name.removesuffix(".npy")): name for name in self._zip.namelist()}

    def read(self, key: str) -> np.ndarray:
        """Read one array, refusing any that would run code."""
        with self._explained(), self._zip.open(self.members[key]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise InputError(f"{self.path}: no such file; check the path") from None
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, IsADirectoryError) as error:
            raise InputError(
                f"{self.path}: not a whole .npz of plain arrays; write it with numpy.savez"
            ) from error


class _ArchivedScores(VideoScores):
    """Scores whose classes are read again when asked for: all videos' together may not fit in memory."""

    _read: Callable[[], np.ndarray]

    def __init__(self, video_id: str, timeline: Timeline, scores: np.ndarray, read: Callable) -> None:
        vars(self).update(id=video_id, timeline=timeline, scores=scores, _read=read)  # the class is frozen

    @property
    def class_scores(self) -> np.ndarray:
        return _fitted(self._read(), self.timeline.frame_count)


class _Timelines:
    """Makes timelines of one frame a snippet as views of shared arrays; their own take 32 bytes a frame."""

    def __init__(self) -> None:
        self._frames = cache(lambda length: sliding_window_view(np.arange(length + 1), 2))
        self._seconds = cache(lambda length, fps: sliding_window_view(np.arange(length + 1) / fps, 2))

    def at_rate(self, frame_count: int, fps: float) -> Timeline:
        length = 2 ** frame_count.bit_length()
        return Timeline(self._frames(length)[:frame_count], self._seconds(length, fps)[:frame_count])

    def at_times(self, edge_seconds: np.ndarray) -> Timeline:
        seconds = sliding_window_view(edge_seconds, 2)
        return Timeline(self._frames(2 ** len(seconds).bit_length())[: len(seconds)], seconds)


@dataclass(frozen=True, eq=False)
class ScoreFile:
    """What a file of scores holds for the videos that were asked for."""

    videos: list[VideoScores]
    classes: list[str] | None
    """Those of the columns, `normal` first, if there are any."""
    failed: dict[str, str]
    """Why each video without scores has none."""
    assumed_fps: list[str]
    """The videos that were timed at `DEFAULT_FPS`, since neither they nor the manifest gave a rate."""


def read_scores(path: Path, videos: Sequence[Video], all_ids: Sequence[str], progress: bool) -> ScoreFile:
    """Read the scores of `videos`, and give each frame its time.

    Keys are matched against `all_ids`, so that a video never takes the key of one in another split.
    """
    archive = _Archive(path)
    classes = _read_classes(archive)
    keys, problems = _match_keys(all_ids, set(archive.members) - {CLASSES_KEY})
    failed = {
        video.id: f"{path}: {video.id} {problems[video.id]}" for video in videos if video.id in problems
    }
    keyed = [video for video in videos if video.id in keys]
    times = _read_times(keyed, progress)
    timelines = _Timelines()
    scores, assumed_fps, unchecked = [], [], []
    for video in keyed:
        edge_seconds = times.get(video.path)
        if isinstance(edge_seconds, InputError) and _must_be_read(video):
            failed[video.id] = str(edge_seconds)
            continue
        read = partial(archive.read, keys[video.id])
        array = _checked(read(), video, classes, path)
        if not isinstance(edge_seconds, np.ndarray):
            timeline = timelines.at_rate(int(video.frame_count or len(array)), video.fps or DEFAULT_FPS)
            if video.fps is None:
                assumed_fps.append(video.id)
            if video.events and video.frame_count is None:
                unchecked.append(video.id)
        elif video.frame_count is None or _must_be_read(video):
            timeline = timelines.at_times(edge_seconds)
        else:
            timeline = timelines.at_times(_fitted_times(edge_seconds, int(video.frame_count)))

        # Scores repeated per snippet fall short of the video's end, or pass it, by up to one snippet.
        if abs(len(array) - len(timeline)) > SNIPPET_FRAMES:
            raise InputError(
                f"{path}: {video.id} has {len(array)} scores for {len(timeline)} frames; give one per frame"
            )
        if classes is None:
            scores.append(VideoScores(video.id, timeline, _fitted(array, len(timeline)), None))
        else:
            anomaly = 1 - _fitted(array[:, 0], len(timeline)).astype(np.float64)
            scores.append(_ArchivedScores(video.id, timeline, anomaly, read))
    if not scores:
        raise InputError(failed[(keyed or videos)[0].id])
    if unchecked:
        log.warning(
            "%s: taken to have one score per frame; a `frames` column would confirm it", some_of(unchecked)
        )
    return ScoreFile(scores, classes, failed, assumed_fps)


def _read_classes(archive: _Archive) -> list[str] | None:
    if CLASSES_KEY not in archive.members:
        return None
    classes = [str(name) for name in archive.read(CLASSES_KEY).ravel()]
    if len(classes) < 2 or class_key(classes[0]) != NORMAL:
        raise InputError(
            f"{archive.path}: {CLASSES_KEY} is {classes}; list `normal` first, then the anomaly classes"
        )
    return classes


def _read_times(videos: Sequence[Video], progress: bool) -> dict[Path, np.ndarray | InputError]:
    """Read the frame times of the videos that are present or needed; a folder's follow its stated rate."""
    paths = {video.path for video in videos if video.path.exists() or _must_be_read(video)}
    rates = {video.path: video.fps for video in videos if video.fps}
    return frame_times(sorted(paths), progress, fps=rates)


def _fitted_times(edge_seconds: np.ndarray, frame_count: int) -> np.ndarray:
    """Cut a video's times to the length that its manifest gives, or continue them at their mean rate."""
    missing_count = frame_count + 1 - len(edge_seconds)
    later = edge_seconds[-1] + np.arange(1, missing_count + 1) * np.diff(edge_seconds).mean()
    return np.append(edge_seconds, later)[: frame_count + 1]


def _match_keys(video_ids: Sequence[str], keys: set[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return each id's key, and for each id without one, why."""
    # `match_names` takes a key's backslash for Windows' separator, but elsewhere it may be part of a name.
    literal = {video_id: video_id for video_id in video_ids if "\\" in video_id and video_id in keys}
    others = [video_id for video_id in video_ids if video_id not in literal]
    matched, problems = match_names(others, keys - literal.keys())
    return matched | literal, problems


def _must_be_read(video: Video) -> bool:
    """Whether the manifest leaves open the video's length, or the frames on which its times fall."""
    has_times = any(event.unit == "seconds" for event in video.events)
    if has_times and video.fps is None:
        return True
    return (has_times or video.frame_count is None) and video.path.exists()


def _checked(array: np.ndarray, video: Video, classes: list[str] | None, path: Path) -> np.ndarray:
    """Return a video's array as (frames,) or (frames, classes), or refuse it."""
    if classes is None and array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    columns = () if classes is None else (len(classes),)
    has_right_shape = array.ndim > 0 and array.size > 0 and array.shape[1:] == columns
    if array.dtype.kind not in "fiub" or not has_right_shape:
        wanted = "(frames,)" if classes is None else f"(frames, {len(classes)})"
        raise InputError(f"{path}: {video.id} is {array.dtype} {array.shape}; give numbers shaped {wanted}")
    if not np.isfinite(array).all():
        raise InputError(f"{path}: {video.id} holds NaN or infinity; give every frame a score")
    return array


def _fitted(array: np.ndarray, frame_count: int) -> np.ndarray:
    """Cut or extend `array` to `frame_count` frames, as the smaller float that holds its values."""
    if len(array) < frame_count:
        array = np.concatenate([array, array[-1:].repeat(frame_count - len(array), axis=0)])
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    return array[:frame_count].astype(dtype, copy=False)
