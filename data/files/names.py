"""Spelling video ids in result files. A file's name may be any bytes, and as long as a name can be."""

import hashlib
import os
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

_NAME_BYTES = 255
_ESCAPE = "u(d[89a-f][0-9a-f]{2}|005c)"
Result = tuple[str, str]
"""A video's id, and the suffix of one of its files."""


def escaped(name: str) -> str:
    r"""Return `name` as valid Unicode: a byte that is not UTF-8, such as 0xE9, becomes `\udce9`, as in JSON.

    A backslash that would itself be read as such an escape becomes `\u005c`, so no two names merge.
    """
    unambiguous = re.sub(rf"\\(?={_ESCAPE})", r"\\u005c", name)
    return unambiguous.encode(errors="backslashreplace").decode()


def unescaped(text: str) -> str:
    """Undo `escaped`."""
    return re.sub(rf"\\{_ESCAPE}", lambda match: chr(int(match[1], 16)), text)


def result_paths(folder: Path, results: Iterable[Result]) -> dict[Result, Path]:
    """Give each result the path `folder/<id><suffix>`, which stays inside `folder` whatever the id.

    A name that is too long, or that the file system would take for another result's, ends in a hash.
    """
    paths = {result: _path(*result) for result in results}
    clashing = _clashing(paths, fold=True)
    if clashing and not _ignores_case(folder):
        clashing = _clashing(paths, fold=False)
    paths |= {result: _path(*result, hashed=True) for result in clashing}
    return {result: folder / path for result, path in paths.items()}


def _path(video_id: str, suffix: str, hashed: bool = False) -> PurePath:
    without_drive = re.sub(r"^([A-Za-z]):(?=[/\\])", r"\1", video_id)
    relative = PurePath(without_drive.replace(os.sep, "/").lstrip("/"))
    *folders, name = ["__" if part == ".." else part for part in relative.parts] or [""]
    folders = [part if _fits(part) else _with_hash(part, part, "") for part in folders]
    if hashed or not _fits(name + suffix):
        return PurePath(*folders, _with_hash(name, video_id, suffix))
    return PurePath(*folders, name + suffix)


def _fits(name: str) -> bool:
    return len(os.fsencode(name)) <= _NAME_BYTES


def _with_hash(name: str, identity: str, suffix: str) -> str:
    """Return as much of `name` as fits before a hash of `identity` and `suffix`."""
    ending = f"~{hashlib.sha256(escaped(identity).encode()).hexdigest()[:12]}{suffix}"
    while not _fits(name + ending):
        name = name[:-1]
    return name + ending


def _clashing(paths: dict[Result, PurePath], fold: bool) -> list[Result]:
    """Return the results whose path is another's, or another's folder; with `fold`, in any spelling."""

    def key(path: PurePath) -> str:
        return unicodedata.normalize("NFD", str(path)).casefold() if fold else str(path)

    folders = {path.parent for path in paths.values()}
    users = Counter(map(key, paths.values()))
    users.update(key(above) for folder in folders for above in (folder, *folder.parents))
    return [result for result, path in paths.items() if users[key(path)] > 1]


def _ignores_case(folder: Path) -> bool:
    """Try the disk that `folder` is on, or will be on once it is made."""
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    with tempfile.NamedTemporaryFile(prefix=".case-", dir=existing) as probe:
        return (existing / Path(probe.name).name.upper()).exists()
