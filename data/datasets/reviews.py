"""Reviews: stretches of video that someone has marked as a false alarm, as confirmed or as missed."""

import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import InputError, some_of
from ..files.names import unescaped
from ..files.tables import read_table
from .intervals import parse_seconds
from .labels import class_key, is_missing, is_normal
from .video import Video, class_names

log = logging.getLogger(__name__)

Verdict = Literal["false_alarm", "confirmed", "missed"]

_REQUIRED = ("verdict", "start_seconds", "end_seconds")
_COLUMNS = (*_REQUIRED, "video", "path", "label")
_OTHER_HEADINGS = {"start": "start_seconds", "end": "end_seconds", "class": "label"}
_VERDICTS: dict[str, Verdict] = {
    **dict.fromkeys(["falsealarm", "falsepositive", "rejected", "reject", "normal"], "false_alarm"),
    **dict.fromkeys(["confirmed", "confirm", "truepositive"], "confirmed"),
    **dict.fromkeys(["missed", "miss", "falsenegative"], "missed"),
}


@dataclass(frozen=True)
class Review:
    """A marked stretch of one video, end excluded."""

    video_id: str
    start_seconds: float
    end_seconds: float
    verdict: Verdict
    label: str | None = None
    """The class of an incident, if it was named."""

    @property
    def is_incident(self) -> bool:
        return self.verdict != "false_alarm"


def read_reviews(paths: Sequence[Path], videos: Sequence[Video]) -> tuple[list[Review], list[Video]]:
    """Read the marks in these files, and list the videos that they are in.

    A video is one of `videos` where it can be. Any other is new, and has no label.
    """
    finder = _Finder(videos)
    spellings = {class_key(name): name for name in class_names(videos)}
    reviews = []
    for path in paths:
        for line, cells in _marked_rows(path):
            try:
                review = _review(cells, finder.find(cells, path.parent), spellings)
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            if review:
                reviews.append(review)
    if finder.gone:
        if not reviews:
            raise InputError(
                f"{paths[0]}: none of its videos was found, such as {finder.gone[0]}; "
                "its paths start from the report's folder, so move it there"
            )
        log.warning("%d reviews are left out, as their videos are gone: %s", *_counted(finder.gone))
    reviews = sorted(set(reviews), key=lambda review: (review.video_id, review.start_seconds, repr(review)))
    return reviews, [finder.by_id[name] for name in by_video(reviews)]


def by_video(reviews: Sequence[Review]) -> dict[str, list[Review]]:
    """Group reviews by their video's id."""
    grouped: dict[str, list[Review]] = {}
    for review in reviews:
        grouped.setdefault(review.video_id, []).append(review)
    return grouped


def _counted(names: list[str]) -> tuple[int, str]:
    return len(names), some_of(dict.fromkeys(names))


def _marked_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Read the rows that have a verdict, so that an events.csv with that column added is a reviews file."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; give the reviews that a report has saved")
    (_, headings), *rows = read_table(path, ("verdict", "video", *_COLUMNS[1:]))
    header = [re.sub(r"[\s-]+", "_", heading.casefold()) for heading in headings]
    header = [
        name if _OTHER_HEADINGS.get(name) in header else _OTHER_HEADINGS.get(name, name) for name in header
    ]
    absent = [name for name in _REQUIRED if name not in header]
    if absent or not {"video", "path"} & set(header):
        raise InputError(
            f"{path}: no '{[*absent, 'video'][0]}' column; "
            "give it the header video,start_seconds,end_seconds,verdict,label"
        )
    marked = []
    for line, row in rows:
        cells = dict.fromkeys(_COLUMNS, "") | dict(zip(header, map(_plain_text, row), strict=False))
        if cells["verdict"]:
            marked.append((line, cells))
    if not marked:
        raise InputError(f"{path}: no row has a verdict; write false_alarm, confirmed or missed there")
    return marked


def _plain_text(cell: str) -> str:
    """Take off the quote that keeps a spreadsheet from running a cell as a formula."""
    return unescaped(re.sub(r"^'(?='*[=+\-@\t\r])", "", cell))


def _review(cells: dict[str, str], video: Video | None, spellings: dict[str, str]) -> Review | None:
    verdict = _VERDICTS.get(class_key(cells["verdict"]).rstrip("."))
    if verdict is None:
        raise InputError(f"verdict is '{cells['verdict']}'; use false_alarm, confirmed or missed")
    start_seconds, end_seconds = (parse_seconds(cells[name], name) for name in _REQUIRED[1:])
    if not start_seconds < end_seconds < math.inf:
        raise InputError(
            f"it ends at {cells['end_seconds']}, which is not after its start; correct the times"
        )
    label = None
    if verdict != "false_alarm" and not is_missing(cells["label"]):
        if is_normal(cells["label"]):
            raise InputError(f"a {verdict} incident is labelled '{cells['label']}'; mark it false_alarm")
        label = spellings.setdefault(class_key(cells["label"]), cells["label"])
    return None if video is None else Review(video.id, start_seconds, end_seconds, verdict, label)


class _Finder:
    """Finds the video that a row means. Two folders may hold different videos of one name."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self.by_id = {video.id: video for video in videos}
        self._by_place = {os.path.realpath(video.path): video for video in videos}
        self.gone: list[str] = []
        """What the rows call the videos that were not found."""

    def find(self, cells: dict[str, str], folder: Path) -> Video | None:
        name, path = (cells[column].replace("\\", "/") for column in ("video", "path"))
        if not (name or path) or "\0" in name + path:
            raise InputError("it names no video; fill in the video cell")
        listed = self.by_id.get(cells["video"]) or self.by_id.get(name)
        if listed and not path:
            return listed
        place = os.path.realpath(folder / (path or name))
        if place in self._by_place:
            return self._by_place[place]
        if os.path.exists(place):  # noqa: PTH110 (unlike Path, it takes a name that is too long for absent)
            return self._added(name, place)
        # The file may have been moved out of its report's folder, and then only the path's end holds.
        ending = "/" + re.sub(r"^(\.\.?/)+", "", path or name)
        alike = [video for known, video in self._by_place.items() if Path(known).as_posix().endswith(ending)]
        if len(alike) > 1:
            raise InputError(f"{path or name} may be {some_of(video.id for video in alike)}; give its path")
        if not alike:
            self.gone.append(path or name)
        return alike[0] if alike else None

    def _added(self, name: str, place: str) -> Video:
        # Under the name that `detect` gave it, a store may already hold its features.
        video = Video(name if name and name not in self.by_id else Path(place).as_posix(), Path(place))
        self.by_id[video.id] = self._by_place[place] = video
        return video
