"""Joining a benchmark's official list to the videos at hand and to their lengths."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import InputError, some_of
from ...files.foreign import write_new
from ...files.paths import relative_path
from ...timeline import FrameTimes
from ..labels import NORMAL
from ..manifest import read_manifest
from ..matching import MISSING, match_names, stem
from ..reading import read_dataset
from ..video import Interval, Video
from .official import READERS


@dataclass
class Manifest:
    """A benchmark's manifest as it was written. Videos go by their official names."""

    path: Path
    benchmark: str
    videos: dict[str, int] = field(default_factory=dict)
    """How many each split has."""
    frames: dict[str, int] = field(default_factory=dict)
    """Each split's total, over the videos whose length is known."""
    classes: list[str] = field(default_factory=list)
    uncounted: list[str] = field(default_factory=list)
    """Videos whose `frames` cell is empty."""
    clipped: list[str] = field(default_factory=list)
    """Videos with an official interval that ends past their last frame."""
    notes: list[str] = field(default_factory=list)
    """One line for each thing that the user should know, `uncounted` and `clipped` included."""
    failed: dict[str, str] = field(default_factory=dict)
    """One line for each video that is missing, ambiguous or unreadable. It keeps its row."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {**vars(self), "path": str(self.path)}

    def __repr__(self) -> str:
        return f"Manifest({str(self.path)!r}, videos={self.videos}, {len(self.failed)} failed)"


def write_benchmark(
    benchmark: str,
    output: Path,
    annotations: Path,
    video_folder: Path | None,
    frame_tables: Sequence[Path],
    frame_times: FrameTimes,
    overwrite: bool,
    validation: bool = False,
) -> Manifest:
    """Write a benchmark's manifest. `lasvad.pipeline.manifest` explains the arguments."""
    if benchmark not in READERS:
        raise InputError(f"unknown benchmark '{benchmark}'; use {', '.join(READERS)}")
    if output.suffix.lower() != ".csv":
        raise InputError(f"{output}: a manifest is a CSV file; end its name with .csv")
    if validation and benchmark != "ucf-crime":
        raise InputError(
            f"{benchmark}: only ucf-crime has a list of validation videos; leave out --validation"
        )
    at_hand = _videos_in(video_folder) if video_folder else []
    tables = {path: read_manifest(path) for path in frame_tables}
    listing = READERS[benchmark](annotations, [*at_hand, *(row for rows in tables.values() for row in rows)])
    result = Manifest(output, benchmark, notes=listing.notes)
    videos = _with_validation(listing.videos, annotations) if validation else listing.videos
    for path, rows in tables.items():
        videos = _with_lengths(videos, rows, path)
    if video_folder:
        videos = _located(videos, at_hand, video_folder, result)
        videos = _counted(videos, frame_times, result)
    videos = [_clipped(video, result) for video in videos]
    write_new(output, _as_csv(videos, output.parent if video_folder else None), overwrite)
    _summarise(videos, result)
    return result


def _with_validation(videos: list[Video], annotations: Path) -> list[Video]:
    """Mark the UCF-Crime videos of the shipped list as `val`."""
    names = Path(__file__).with_name("ucf_crime_validation.txt").read_text().split()
    held_out = set(map(stem, names))
    training = {stem(video.id) for video in videos if video.split == "train"}
    if missing := [name for name in names if stem(name) not in training]:
        raise InputError(
            f"{annotations}: the training list lacks the validation videos {some_of(missing)}; "
            "use the whole official list, or leave out --validation"
        )
    return [replace(video, split="val") if stem(video.id) in held_out else video for video in videos]


def _videos_in(folder: Path) -> list[Video]:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; give the folder that holds the benchmark's videos")
    videos = read_dataset(folder.resolve())
    # People unpack videos into frames and keep both; the video is the original.
    originals = {stem(video.id) for video in videos if video.path.is_file()}
    return [video for video in videos if video.path.is_file() or stem(video.id) not in originals]


def _with_lengths(videos: list[Video], rows: list[Video], source: Path) -> list[Video]:
    lengths = {row.id: row.frame_count for row in rows if row.frame_count}
    names, _ = match_names([video.id for video in videos], lengths)
    if not names:
        raise InputError(
            f"{source}: gives no length for {videos[0].id} or any other video of this benchmark; "
            "use a CSV file with the columns video and frames"
        )
    return [
        replace(video, frame_count=lengths[names[video.id]]) if video.id in names else video
        for video in videos
    ]


def _located(videos: list[Video], at_hand: list[Video], folder: Path, result: Manifest) -> list[Video]:
    """Give each video its path. A missing one stays, so that a part never passes for the whole."""
    paths = {video.id: video.path for video in at_hand}
    names, unmatched = match_names([video.id for video in videos], paths)
    if not names:
        raise InputError(
            f"{folder}: holds no video of this benchmark, such as {videos[0].id}; check the path"
        )
    for video_id, reason in unmatched.items():
        remedy = f"is missing; put it at {folder / video_id}"
        if reason != MISSING:
            remedy = f"{reason.rpartition('; ')[0]}; keep one"
        result.failed[video_id] = f"{folder}: {video_id} {remedy}"
    root = folder.resolve()
    return [
        replace(video, path=paths[names[video.id]] if video.id in names else root / video.id)
        for video in videos
    ]


def _counted(videos: list[Video], frame_times: FrameTimes, result: Manifest) -> list[Video]:
    waiting = [video for video in videos if not video.frame_count and video.id not in result.failed]
    times = frame_times([video.path for video in waiting]) if waiting else {}
    lengths = {}
    for video in waiting:
        if isinstance(edge_seconds := times[video.path], InputError):
            result.failed[video.id] = str(edge_seconds)
        else:
            lengths[video.id] = len(edge_seconds) - 1
    return [replace(video, frame_count=lengths.get(video.id, video.frame_count)) for video in videos]


def _clipped(video: Video, result: Manifest) -> Video:
    length = video.frame_count
    if length is None or all(event.end <= length for event in video.events):
        return video
    result.clipped.append(video.id)
    events = [replace(event, end=min(event.end, length)) for event in video.events if event.start < length]
    return replace(video, events=tuple(events))


def _as_csv(videos: list[Video], relative_to: Path | None) -> bytes:
    def event_text(event: Interval) -> str:
        frames = f"{event.start}-{event.end}"
        return f"{event.label}={frames}" if event.label else frames

    # The system follows `..` from where a folder really is, not from the link that led to it.
    start = relative_to.resolve() if relative_to else None
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(["video", "label", "split", "frames", "events"])
    for video in videos:
        name = video.id
        if start:
            name = (relative_path(video.path, start) or video.path).as_posix()
        label = "+".join(video.labels or [NORMAL])
        writer.writerow(
            [name, label, video.split, video.frame_count, " ".join(map(event_text, video.events))]
        )
    return content.getvalue().encode()


def _summarise(videos: list[Video], result: Manifest) -> None:
    for video in videos:
        split = str(video.split)
        result.videos[split] = result.videos.get(split, 0) + 1
        result.frames[split] = result.frames.get(split, 0) + (video.frame_count or 0)
    result.classes = sorted({label for video in videos for label in video.labels or ()})
    result.uncounted = [video.id for video in videos if not video.frame_count]
    if result.clipped:
        result.notes.append(f"intervals that end past their video were clipped in {some_of(result.clipped)}")
    if result.uncounted:
        result.notes.append(f"no length is known for {some_of(result.uncounted)}; add the videos or --frames")
