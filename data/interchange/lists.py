"""The lists and frame labels that VadCLIP, RTFM and XDVioDet read beside their features.

Their test scripts repeat each row's score 16 times and join the videos in the order of the test list.
The labels must therefore follow the rows that were exported, not the videos' lengths.
"""

import csv
import io
import logging
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..datasets.labels import XD_CLASSES, class_key
from ..datasets.video import Video
from ..errors import some_of
from ..timeline import Timeline
from .formats import STRIDE_FRAMES, Layout, array_content, is_xd_violence
from .sampling import Sampling

log = logging.getLogger(__name__)

LIST_FOLDER = "list"
_XD_CODES = {class_key(name): code for code, name in XD_CLASSES.items()}
_RTFM_ANOMALOUS_COUNTS = (63, 810)
_VADCLIP_UCF_TEST_CROP = 5


@dataclass(frozen=True)
class Exported:
    """A video whose features have been written."""

    video: Video
    paths: list[Path]
    """Absolute, in the order of the crops."""
    timeline: Timeline


def list_files(videos: Sequence[Exported], layout: Layout) -> dict[str, bytes]:
    """Return the content of each file of the list folder, by name."""
    if layout.name not in ("vadclip", "rtfm", "xd"):
        return {}
    if unlabelled := [each.video.id for each in videos if each.video.labels is None]:
        log.warning("%s: no label, so left out of the lists", some_of(unlabelled))
    labelled = [each for each in videos if each.video.labels is not None]
    anomalous_first = sorted(labelled, key=lambda each: not each.video.labels)
    train = [each for each in anomalous_first if each.video.split != "test"]
    test = [each for each in anomalous_first if each.video.split == "test"]
    if layout.name == "vadclip":
        files = _vadclip_lists(train, test)
    else:
        _warn_of_constants(train, layout)
        files = {f"{name}.list": _lines(own) for name, own in {"train": train, "test": test}.items() if own}
    if untimed := [each.video.id for each in test if each.video.labels and not each.video.events]:
        log.warning("no frame labels are written; give events for the test videos %s", some_of(untimed))
    elif test:
        files["gt.npy"] = array_content(np.concatenate([_frame_labels(each) for each in test]))
        if layout.name == "vadclip":
            files |= _vadclip_segments(test, _all_xd_violence(labelled))
    return files


def _lines(videos: Sequence[Exported]) -> bytes:
    return b"".join(os.fsencode(path) + b"\n" for each in videos for path in each.paths)


def _warn_of_constants(train: Sequence[Exported], layout: Layout) -> None:
    """Warn where the other project's code, whose lists hold no labels, would mislabel videos."""
    anomalous_count = sum(bool(each.video.labels) for each in train)
    if layout.name == "rtfm" and train and anomalous_count not in _RTFM_ANOMALOUS_COUNTS:
        log.warning(
            "train.list begins with %d anomalous videos; put that number for 63 or 810 in RTFM's dataset.py",
            anomalous_count,
        )
    misread = []
    for each in train:
        looks_normal = "_label_A" in each.paths[0].name
        if looks_normal != (each.video.labels == ()):
            misread.append(each.video.id)
    if layout.name == "xd" and misread:
        log.warning(
            "XDVioDet's dataset.py takes only names with _label_A as normal, and would mislabel %s",
            some_of(misread),
        )


def _all_xd_violence(videos: Sequence[Exported]) -> bool:
    return all(is_xd_violence(each.video.id) for each in videos)


def _class_name(label: str, as_code: bool) -> str:
    return _XD_CODES.get(class_key(label), label) if as_code else label


def _vadclip_lists(train: Sequence[Exported], test: Sequence[Exported]) -> dict[str, bytes]:
    """Make VadCLIP's lists. Training takes each crop as a sample; testing takes one crop."""
    xd = _all_xd_violence([*train, *test])

    def labels(video: Video) -> list[str]:
        names = [_class_name(label, xd) for label in video.labels or ()]
        # The loader for UCF-Crime reads one class a line, so a video with two classes gets two lines.
        if not xd:
            return names or ["Normal"]
        return ["-".join(names) or "A"]

    def test_path(paths: list[Path]) -> Path:
        return paths[_VADCLIP_UCF_TEST_CROP if len(paths) == 10 and not xd else 0]

    tables = {
        "train.csv": [(path, label) for each in train for path in each.paths for label in labels(each.video)],
        "test.csv": [(test_path(each.paths), labels(each.video)[0]) for each in test],
    }
    return {name: _table(rows) for name, rows in tables.items() if rows}


def _table(rows: Sequence[tuple[Path, str]]) -> bytes:
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows([("path", "label"), *rows])
    return content.getvalue().encode(errors="surrogateescape")


def _vadclip_segments(test: Sequence[Exported], xd: bool) -> dict[str, bytes]:
    """Make VadCLIP's files for mAP. As in its own, a normal video is one segment of the class `A`."""
    segments, classes = [], []
    for each in test:
        events = _events(each) if each.video.labels else [(0, STRIDE_FRAMES * len(each.timeline), "A")]
        segments.append([[start, end] for start, end, _ in events])
        classes.append([_class_name(label, xd) for _, _, label in events])
    # Ragged lists need a pickle. `numpy.load` reads a plain one too, and then in any version of NumPy.
    return {"gt_segment.npy": pickle.dumps(segments, 4), "gt_label.npy": pickle.dumps(classes, 4)}


def _frame_labels(exported: Exported) -> np.ndarray:
    """(16 * rows,) float32: 1 inside an event."""
    labels = np.zeros(STRIDE_FRAMES * len(exported.timeline), np.float32)
    for start, end, _ in _events(exported):
        labels[start:end] = 1
    return labels


def _events(exported: Exported) -> list[tuple[int, int, str]]:
    """Return each event's start, excluded end and class, counted in repeated scores."""
    video, frames = exported.video, _scored_frames(exported.timeline)
    events = []
    intervals = video.events if video.labels else ()
    for interval, own_frames in zip(intervals, exported.timeline.frame_ranges(intervals), strict=True):
        start, end = np.searchsorted(frames, own_frames).tolist()
        if start < end:
            labels = (interval.label,) if interval.label else video.labels
            events += [(start, end, label) for label in labels or ()]
    return events


def _scored_frames(timeline: Timeline) -> np.ndarray:
    """(16 * rows,): the frame that each repeated score stands for. Padding stands for the last frame."""
    row_count, frame_count = len(timeline), timeline.frame_count
    edges = timeline.frame_edges
    strided = np.minimum(STRIDE_FRAMES * np.arange(row_count), frame_count)
    if np.array_equal(edges[:-1], strided) and Sampling(STRIDE_FRAMES).fits(row_count, frame_count):
        frames = np.arange(STRIDE_FRAMES * row_count)
    else:
        offsets = np.diff(edges)[:, None] * np.arange(STRIDE_FRAMES) // STRIDE_FRAMES
        frames = (edges[:-1, None] + offsets).ravel()
    return np.minimum(frames, frame_count - 1)
