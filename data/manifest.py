"""CSV manifests, as people and spreadsheets save them."""

import csv
import io
import posixpath
import re
from pathlib import Path, PurePath

from .errors import InputError, closest
from .files import read_text
from .video import NORMAL, Interval, Split, Video, class_key

COLUMNS = ("video", "label", "split", "events", "group", "frames")
_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_ROW_IN_CELL = re.compile(r"\n.*\w\.\w{2,4}\s*[,;\t|]")  # a later line with a file name and a separator
_FOOTER = re.compile(r"```|(grand )?(totals?|sum):?", re.IGNORECASE)
_POINT = r"\d+(?::\d+){1,2}(?:[.,]\d+(?![\d:]*\s*[-\u2013]))?|\d+"
_EVENT = re.compile(rf"(?:([^=,;]+?)\s*=\s*)??({_POINT})\s*[-\u2013]\s*({_POINT})(?:[\s,;]+|$)")


def read_manifest(path: Path) -> list[Video]:
    videos: dict[str, tuple[int, Video]] = {}
    for line, cells in _rows(path):
        try:
            video = _video(cells, path.absolute().parent)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        first_line, first = videos.setdefault(video.id, (line, video))
        if first != video:
            raise InputError(
                f"{path}, line {line}: {video.id} is also on line {first_line} with other values; "
                "keep one row, joining its classes with '+' and its events with spaces"
            )
    if not videos:
        raise InputError(f"{path}: lists no videos; add a row for each under the header")
    return [video for _, video in videos.values()]


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Line numbers and cells of the rows below the header, which is the first row with a `video` cell."""
    text = read_text(path)
    tables = [table for delimiter in ",;\t|" if (table := _table(path, text, delimiter))]
    if not tables:
        first = next((line for line in text.splitlines() if line.strip()), "")
        raise InputError(
            f"{path}: no 'video' column (the first row is {first[:60]!r}); add a header such as 'video,label'"
        )
    (header_line, header), *rows = max(tables, key=lambda table: len(table[0][1]))
    header = [name.casefold() for name in header]
    for name in header:
        if name in COLUMNS and header.count(name) > 1:
            raise InputError(f"{path}, line {header_line}: two columns are named '{name}'; remove one")
        if name not in COLUMNS and (meant := closest(name, set(COLUMNS) - set(header))):
            raise InputError(f"{path}, line {header_line}: unknown column '{name}'; did you mean '{meant}'?")
    for column, name in enumerate(header):
        values = {row[column].casefold() for _, row in rows if column < len(row)} - {""}
        if "split" not in header and name not in COLUMNS and values and values <= _SPLITS.keys():
            raise InputError(f"{path}, line {header_line}: column '{name}' holds splits; name it 'split'")
    odd_quotes = text.count('"') % 2
    for line, row in rows:
        # A note may hold line breaks, but after an unclosed quote a cell has swallowed the rows below it.
        for name, cell in zip(header, row, strict=False):
            if "\n" in cell and (name in COLUMNS or odd_quotes or _ROW_IN_CELL.search(cell)):
                first_line = line - cell.count("\n")
                raise InputError(
                    f"{path}, line {first_line}: a quote is not closed on its line; close or remove it"
                )
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} columns; "
                "put quotes around a value that holds the separator"
            )
    records = [
        (line, dict(zip(header, row + [""] * len(header), strict=False)))
        for line, row in rows
        if [cell.casefold() for cell in row] != header  # joined files repeat the header
    ]
    last_name = records[-1][1]["video"] if records else ""
    return (
        records[:-1] if _FOOTER.fullmatch(last_name) and not (path.parent / last_name).exists() else records
    )


def _table(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    table: list[tuple[int, list[str]]] = []
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw]
            if any(row) and (table or "video" in map(str.casefold, row)):
                table.append((reader.line_num, row))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote") from error
    return table


def _video(cells: dict[str, str], folder: Path) -> Video:
    if not cells["video"]:
        raise InputError("the video cell is empty; fill it in or delete the row")
    if "\0" in cells["video"]:
        raise InputError(f"{cells['video'][:60]!r} is not a path; save the file as UTF-8")
    written = PurePath(posixpath.normpath(cells["video"].replace("\\", "/")))
    video_id = written.relative_to(folder) if written.is_relative_to(folder) else written
    labels = parse_labels(cells.get("label", ""))
    split = cells.get("split", "").casefold()
    if split and split not in _SPLITS:
        raise InputError(f"split is '{cells['split']}'; use train, val or test")
    return Video(
        id=video_id.as_posix(),
        path=folder / written,
        labels=labels,
        split=_SPLITS.get(split),
        events=_events(cells.get("events", ""), labels),
        group=cells.get("group") or None,
        frame_count=_frame_count(cells.get("frames", "")),
    )


def parse_labels(text: str) -> tuple[str, ...] | None:
    """`fire+fight` gives both, `normal` gives none, and an empty text means unlabelled."""
    if re.search(r"[\x00-\x08\x0e-\x1f]", text):  # it would look like another class, and not be it
        raise InputError(f"label {text!r} holds a control character; type it again")
    names = {class_key(name): name.strip() for name in text.split("+") if class_key(name)}
    if NORMAL not in names:
        return tuple(names.values()) or None
    if len(names) > 1:
        raise InputError(f"label '{text}' is both normal and anomalous; keep one")
    return ()


def _frame_count(text: str) -> int | None:
    if not text:
        return None
    # A count is whole, so a separator before exactly three digits can only group thousands.
    match = re.fullmatch(r"([1-9]\d{0,2}(?:[,.'\s]\d{3})+|0*[1-9]\d*)(?:[.,]0{1,2})?", text)
    if not match:
        raise InputError(f"frames is '{text}'; use a whole number above zero")
    return int(re.sub(r"\D", "", match[1]))


def _events(text: str, labels: tuple[str, ...] | None) -> tuple[Interval, ...]:
    if text and labels == ():
        raise InputError(f"a normal video has events '{text}'; remove them or give the video a class")
    events = []
    position = 0
    while position < len(text):
        match = _EVENT.match(text, position)
        if not match or (":" in match[2]) != (":" in match[3]):
            raise InputError(
                f"cannot read events '{text[position:]}'; write frames (60-130) or times (1:05-1:12.5)"
            )
        label, start, end = match[1], _point(match[2]), _point(match[3])
        if end <= start:
            raise InputError(f"event '{match[0].strip()}' is empty; its end must come after its start")
        if label and class_key(label) not in map(class_key, labels or ()):
            raise InputError(f"event class '{label}' is not in the video's label; add it there with '+'")
        events.append(Interval(start, end, "seconds" if ":" in match[2] else "frames", label))
        position = match.end()
    return tuple(events)


def _point(text: str) -> float:
    parts = text.replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
