"""Reading each benchmark's lists and annotations as they are distributed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from ...errors import InputError, some_of
from ...files.atomic import read_text
from ...files.foreign import map_array
from ...files.walking import files_below
from ...timeline import runs
from ..labels import NORMAL, XD_CLASSES, Split
from ..matching import stem
from ..video import Interval, Video

SHANGHAITECH_CLASS = "CampusAnomaly"
_SPLITS: tuple[Split, Split] = ("train", "test")


@dataclass
class Listing:
    """The videos that a benchmark's official files name."""

    videos: list[Video]
    """Under their official names."""
    notes: list[str] = field(default_factory=list)
    """Where the official files contradict themselves, and what was made of it."""


def ucf_crime(annotations: Path, _known: Sequence[Video]) -> Listing:
    """Read UCF-Crime's two split lists and its test videos' intervals."""
    files = files_below(annotations)
    source = _find(
        annotations,
        files,
        "Temporal_Anomaly_Annotation.txt",
        "Temporal_Anomaly_Annotation_for_Testing_Videos.txt",
    )
    events = {
        stem(name): _intervals([word for word in words[1:] if word != "-1"], place)
        for place, (name, *words) in _lines(source)
    }
    videos = []
    for place, name, split in _split_lists(annotations, files, "Anomaly_Train.txt", "Anomaly_Test.txt"):
        folder = PurePosixPath(name).parent.name
        if not folder:
            raise InputError(f"{place}: '{name}' has no class folder; use the official list")
        labels = () if NORMAL in folder.casefold() else (folder,)
        own = events.get(stem(name), ()) if labels and split == "test" else ()
        if labels and split == "test" and not own:
            raise InputError(f"{source}: no interval for the test video {name}; use the whole official file")
        videos.append(Video(name, Path(name), labels, split, own))
    return Listing(videos)


def shanghaitech(annotations: Path, _known: Sequence[Video]) -> Listing:
    """Read ShanghaiTech's masks and Zhong et al.'s split, which trains on some anomalous videos."""
    files = files_below(annotations)
    # The pixel masks have the same file names, in a folder beside this one.
    masks = {path.stem: path for path in files if path.match("test_frame_mask/*.npy")}
    if not masks:
        raise InputError(f"{annotations}: no test_frame_mask/*.npy below here; add that official folder")
    videos = []
    for place, name, split in _split_lists(annotations, files, "SH_Train.txt", "SH_Test.txt"):
        video = Video(name, Path(name), (), split)
        if mask_path := masks.get(stem(name)):
            mask = map_array(mask_path)
            if mask.ndim != 1 or not mask.size:
                raise InputError(f"{mask_path}: its shape is {mask.shape}; a mask has one value per frame")
            ranges = runs(mask != 0)
            video = replace(
                video,
                labels=(SHANGHAITECH_CLASS,) if len(ranges) else (),
                events=tuple(Interval(start, end) for start, end in ranges.tolist()),
                frame_count=len(mask),
            )
        elif re.fullmatch(r"\d\d_\d{4}", stem(name)):  # normal videos have three digits
            raise InputError(f"{place}: the anomalous video {name} has no mask; add it to test_frame_mask")
        videos.append(video)
    return Listing(videos)


def xd_violence(annotations: Path, known: Sequence[Video]) -> Listing:
    """Read XD-Violence's intervals. They name only anomalous test videos, so `known` gives the rest."""
    source = annotations
    if not annotations.is_file():
        source = _find(
            annotations, files_below(annotations), "annotations_multiclasses.txt", "annotations.txt"
        )
    events = {stem(name): _xd_intervals(words, place) for place, (name, *words) in _lines(source)}
    known = [video for video in known if "_label_" in stem(video.id)]
    if not known:
        raise InputError(
            f"{source}: does not list every video; give --videos or --frames, with names that hold '_label_'"
        )
    splits = _xd_splits(known, set(events))
    listing = Listing([])
    for name in sorted(splits, key=lambda name: (splits[name] == "test", name)):
        labels, own = _xd_labels(name), events.get(name, ())
        if splits[name] == "test" and labels and not own:
            raise InputError(f"{source}: no interval for the test video {name}; use the whole official file")
        if extra := sorted({event.label for event in own if event.label} - set(labels)):
            listing.notes.append(f"{name}: has {some_of(extra)} intervals, so that class joins its label")
        listing.videos.append(Video(f"{name}.mp4", Path(f"{name}.mp4"), (*labels, *extra), splits[name], own))
    return listing


READERS: dict[str, Callable[[Path, Sequence[Video]], Listing]] = {
    "ucf-crime": ucf_crime,
    "xd-violence": xd_violence,
    "shanghaitech": shanghaitech,
}


def _xd_splits(known: Sequence[Video], annotated: set[str]) -> dict[str, Split]:
    """Find each video's split. Intervals mark test videos, and a normal one goes with its folder."""
    splits: dict[str, Split] = {stem(video.id): video.split for video in known if video.split}
    splits |= dict.fromkeys(annotated, "test")
    in_folder: dict[Path, set[Split]] = {}
    for video in known:
        if _xd_labels(stem(video.id)):
            in_folder.setdefault(video.path.parent, set()).add(splits.setdefault(stem(video.id), "train"))
    for video in known:
        if stem(video.id) in splits:
            continue
        named: set[Split] = {split for split in _SPLITS if split in video.id.rpartition("/")[0].casefold()}
        # Every anomalous test video lies in one folder, so a folder without any is for training.
        options = named if len(named) == 1 else in_folder.get(video.path.parent, {"train"})
        if len(options) > 1:
            raise InputError(
                f"{video.path}: cannot tell whether this normal video is for training or testing; "
                "keep the test videos in a folder of their own, or give --frames with a split column"
            )
        splits[stem(video.id)] = next(iter(options))
    return splits


def _xd_labels(name: str) -> tuple[str, ...]:
    codes = name.rpartition("_label_")[2].split("-")
    return tuple(dict.fromkeys(_xd_class(code, name) for code in codes if code not in ("A", "0")))


def _xd_class(code: str, place: str) -> str:
    if code not in XD_CLASSES:
        raise InputError(f"{place}: unknown class code '{code}'; XD-Violence has {', '.join(XD_CLASSES)}")
    return XD_CLASSES[code]


def _xd_intervals(words: list[str], place: str) -> tuple[Interval, ...]:
    """`start end ...`, or `code start end ...`."""
    if not words or words[0].isdecimal():
        return _intervals(words, place)
    labels = [_xd_class(code, place) for code in words[::3]]
    intervals = _intervals([word for index, word in enumerate(words) if index % 3], place)
    if len(labels) != len(intervals):
        raise InputError(f"{place}: '{words[-1]}' has no interval; give a start and an end frame after it")
    return tuple(replace(interval, label=label) for interval, label in zip(intervals, labels, strict=True))


def _intervals(words: list[str], place: str) -> tuple[Interval, ...]:
    if len(words) % 2 == 0 and all(word.isdecimal() for word in words):
        pairs = list(zip(map(int, words[::2]), map(int, words[1::2]), strict=True))
        if all(start < end for start, end in pairs):
            return tuple(Interval(start, end) for start, end in pairs)
    raise InputError(f"{place}: cannot read '{' '.join(words):.60}'; give pairs of start and end frames")


def _split_lists(folder: Path, files: list[Path], train: str, test: str) -> Iterator[tuple[str, str, Split]]:
    """Each video's place in the lists, its name and its split."""
    places: dict[str, str] = {}
    for split, file_name in zip(_SPLITS, (train, test), strict=True):
        for place, (name, *_) in _lines(_find(folder, files, file_name)):
            if places.setdefault(name, place) != place:
                raise InputError(f"{place}: {name} is also in {places[name]}; keep one")
            yield place, name.replace("\\", "/"), split


def _find(folder: Path, files: list[Path], *names: str) -> Path:
    """The file with the first of `names` that is there; of several copies, the one nearest to `folder`."""
    for name in names:
        if found := [path for path in files if path.name.casefold() == name.casefold()]:
            return min(found, key=lambda path: len(path.parts))
    raise InputError(f"{folder}: no {' or '.join(names)} below here; give the folder of the official files")


def _lines(path: Path) -> list[tuple[str, list[str]]]:
    """The words of each line that has any, after its place for messages."""
    lines = enumerate(read_text(path).splitlines(), start=1)
    found = [(f"{path}, line {number}", line.split()) for number, line in lines if line.strip()]
    if not found:
        raise InputError(f"{path}: is empty; download it again")
    return found
