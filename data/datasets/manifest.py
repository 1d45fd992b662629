"""Manifests, as people and spreadsheets save them."""

import posixpath
import re
from datetime import datetime
from pathlib import Path, PurePath

from ..errors import InputError, closest, some_of
from ..files.tables import Row, read_table
from .area_columns import area_cells, find_area_columns, require_quoted_boxes
from .boxes import parse_ignore, parse_region
from .intervals import parse_events
from .labels import anomaly_classes, flag_value, is_missing, names_in, parse_split, split_named, words_of
from .start_times import parse_start_time
from .video import Video

COLUMNS = ("video", "label", "split", "events", "group", "frames", "fps")
_OPTIONAL = ("events", "group", "frames", "fps")  # where `N/A` is an empty cell
_SPLIT_COLUMN_WORDS = frozenset({"fold", "partition", "phase", "set", "split", "stage", "subset", "usage"})
_FOOTER = re.compile(r"```|(grand )?(totals?|sum):?", re.IGNORECASE)


def read_manifest(path: Path) -> list[Video]:
    """Read a manifest's videos. Labels such as `1` and `N/A` are left for `resolve_labels`."""
    videos: dict[str, tuple[int, Video]] = {}
    folder = path.absolute().parent
    header, area_columns, rows = _table(path)
    for line, row in rows:
        try:
            require_quoted_boxes(header, row)
            video = _video(dict(zip(header, row, strict=False)), area_cells(row, area_columns), folder)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        first_line, first = videos.setdefault(video.id, (line, video))
        if first is not video and first != video:
            raise InputError(
                f"{path}, line {line}: {video.id} is also on line {first_line} with other values; "
                "keep one row, joining its classes with '+' and its events with spaces"
            )
    if not videos:
        raise InputError(f"{path}: lists no videos; add a row for each under the header")
    return [video for _, video in videos.values()]


def _table(path: Path) -> tuple[list[str], dict[str, list[int]], list[Row]]:
    """Return the header, the positions of the columns that hold boxes, and the rows below the header."""
    (header_line, header), *rows = read_table(path, COLUMNS)
    header = [name.casefold() for name in header]
    rows = [
        (line, row + [""] * (len(header) - len(row)))
        for line, row in rows
        if [cell.casefold() for cell in row] != header  # joined files repeat the header
    ]
    last_name = rows[-1][1][header.index("video")] if rows else ""
    if _FOOTER.fullmatch(last_name) and not (path.parent / last_name).exists():
        rows.pop()
    try:
        header = _with_split_column(header, rows)
        _check_header(header)
        area_columns = find_area_columns(header, rows)
    except InputError as error:
        raise InputError(f"{path}, line {header_line}: {error}") from None
    return header, area_columns, rows


def _check_header(header: list[str]) -> None:
    absent = set(COLUMNS) - set(header) - {"fps"}  # too short to tell a misspelling from another word
    for name in header:
        if name in COLUMNS and header.count(name) > 1:
            raise InputError(f"two columns are named '{name}'; remove one")
        if name not in COLUMNS and (meant := closest(name, absent)):
            raise InputError(f"unknown column '{name}'; did you mean '{meant}'?")


def _with_split_column(header: list[str], rows: list[Row]) -> list[str]:
    """The header, with `split` as the name of the column that holds the splits.

    Rows without a split train, so a column that may hold them out is either used or refused, never ignored.
    """
    columns = [{row[index] for _, row in rows} - {""} for index in range(len(header))]
    others = [
        index
        for index, name in enumerate(header)
        if name not in COLUMNS and _may_hold_splits(name, columns[index])
    ]
    if not others:
        return header
    names = some_of(f"'{header[index]}'" for index in others)
    if "split" in header and columns[own := header.index("split")]:
        for line, row in rows:
            if not row[own] and any(split_named(row[index]) in ("val", "test") for index in others):
                raise InputError(f"column {names} holds out line {line}, whose split is empty; fill it in")
        return header
    if len(others) > 1:
        raise InputError(f"columns {names} hold splits; name the one to use 'split'")
    (index,) = others
    splits = {split_named(value) for value in columns[index]}
    is_clear = len(splits) > 1 or _SPLIT_COLUMN_WORDS.intersection(words_of(header[index]))
    if None in splits or not is_clear:
        raise InputError(
            f"column {names} holds splits ({some_of(sorted(columns[index]))}); "
            "name it 'split' and fill it with train, val or test, or remove it"
        )
    renamed = ["" if name == "split" else name for name in header]
    renamed[index] = "split"
    return renamed


def _may_hold_splits(name: str, values: set[str]) -> bool:
    """Whether a column of another name seems to say which rows are held out."""
    if not values:
        return False
    name_words = words_of(name)
    if any(map(split_named, name_words)):  # is_test, train
        marks = {flag_value(value.removesuffix(".0")) is not None or value in ("x", "X") for value in values}
        if all(marks):
            return True
    if _SPLIT_COLUMN_WORDS.intersection(name_words):  # its values may be such as `test-hard`
        return any(split_named(word) for value in values for word in words_of(value))
    splits = {split_named(value) for value in values}
    # A `vehicle` column may hold train and bus, and one note may say test.
    return None not in splits or ("train" in splits and bool(splits & {"val", "test"}))


def _video(cells: dict[str, str], boxes: dict[str, list[str]], folder: Path) -> Video:
    if not cells["video"]:
        raise InputError("the video cell is empty; fill it in or delete the row")
    if "\0" in cells["video"]:
        raise InputError(f"{cells['video'][:60]!r} is not a path; save the file as UTF-8")
    written = PurePath(posixpath.normpath(cells["video"].replace("\\", "/")))
    is_inside = written.is_absolute() and written.is_relative_to(folder)
    video_id = written.relative_to(folder) if is_inside else written
    names = names_in(cells.get("label", ""))
    labels = anomaly_classes(names) if names else None
    known = {name: cell for name, cell in cells.items() if name in _OPTIONAL and not is_missing(cell)}
    return Video(
        id=video_id.as_posix(),
        path=folder / written,
        labels=labels,
        split=parse_split(cells.get("split", "")),
        events=parse_events(known.get("events", ""), labels),
        group=known.get("group"),
        frame_count=_frame_count(known.get("frames", "")),
        fps=_frame_rate(known.get("fps", "")),
        region=parse_region(boxes["region"][0]) if boxes["region"] else None,
        ignore=tuple(box for cell in boxes["ignore"] for box in parse_ignore(cell)),
        start_time=_start_time(cells),
    )


def _start_time(cells: dict[str, str]) -> datetime | None:
    texts = (cell for name, cell in cells.items() if re.fullmatch(r"start[-_ ]?time", name))
    return parse_start_time(next(texts, ""))


def _frame_count(text: str) -> int | None:
    if not text:
        return None
    # A count is whole, so a separator before exactly three digits can only group thousands.
    match = re.fullmatch(r"([1-9]\d{0,2}(?:[,.'\s]\d{3})+|0*[1-9]\d*)(?:[.,]0{1,2})?", text)
    if not match:
        raise InputError(f"frames is '{text}'; use a whole number above zero")
    return int(re.sub(r"\D", "", match[1]))


def _frame_rate(text: str) -> float | None:
    """Read `25`, `29,97`, `25 fps` or `30000/1001`."""
    if not text:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:/([1-9]\d*))?\s*(?:fps)?", text.replace(",", ".").casefold())
    if not match or not float(match[1]):
        raise InputError(f"fps is '{text}'; use a number above zero, or leave the cell empty")
    return float(match[1]) / float(match[2] or 1)
