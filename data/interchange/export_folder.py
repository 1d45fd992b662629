"""The folder of an export, which may also hold the user's files and other stores' exports.

Names alone cannot tell these apart: a user may replace one of our files, or own the very file that we would
write, as when published features are exported to where they came from. So the record holds checksums,
where that of `files.ownership` holds only names.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from ..errors import InputError
from ..files.atomic import refuse_file, write_bytes
from ..files.foreign import write_new

_RECORD_NAME = ".exported.json"


@dataclass(frozen=True)
class _Written:
    origin: str
    sha256: str


class ExportFolder:
    """Writes files, and on leaving the `with` block, even by an error, records which are ours.

    `origin` names what is exported. Its earlier files are replaced and removed freely while nobody has
    changed them. Other files are replaced only with `overwrite`.
    """

    def __init__(self, path: Path, origin: str, overwrite: bool) -> None:
        refuse_file(path)
        self._path, self._origin, self._overwrite = path, origin, overwrite
        self._record = _read_record(path / _RECORD_NAME)
        self._sha256s: dict[str, str] = {}  # of this export's files, by name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._sha256s:
            record = {name: asdict(written) for name, written in self._record.items()}
            write_bytes(self._path / _RECORD_NAME, json.dumps(record).encode())

    def write(self, path: Path, content: bytes) -> None:
        """Write a file unless it is already there, and note it as ours unless it is the user's."""
        name, sha256 = path.relative_to(self._path).as_posix(), hashlib.sha256(content).hexdigest()
        found, earlier = _sha256(path), self._record.get(name)
        untouched = earlier is not None and earlier.sha256 == found
        if found != sha256:
            replaceable = untouched and self._record[name].origin == self._origin
            write_new(path, content, self._overwrite or replaceable)
        if found != sha256 or untouched:  # an equal file that the user put here stays theirs
            self._record[name] = _Written(self._origin, sha256)
        self._sha256s[name] = sha256

    def remove_stale(self) -> None:
        """Remove the origin's files that were not written again, and ours that now lie in another folder."""
        current = {(PurePosixPath(name).name, sha256) for name, sha256 in self._sha256s.items()}
        for name, written in list(self._record.items()):
            moved = (PurePosixPath(name).name, written.sha256) in current
            if name not in self._sha256s and (written.origin == self._origin or moved):
                self._remove(name, written.sha256)
                del self._record[name]

    def _remove(self, name: str, sha256: str) -> None:
        path = self._path / name
        # A folder may come from anywhere, so neither its record nor a link in it may lead outside.
        if not path.resolve().is_relative_to(self._path.resolve()) or _sha256(path) != sha256:
            return
        # Where the disk ignores case, a class renamed from Fire to fire keeps its files.
        twins = [other for other in self._sha256s if other.casefold() == name.casefold()]
        if any(path.samefile(self._path / twin) for twin in twins):
            return
        path.unlink()
        with suppress(OSError):  # the folder holds other files
            for parent in Path(name).parents[:-1]:
                (self._path / parent).rmdir()


def _sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _read_record(path: Path) -> dict[str, _Written]:
    if not path.exists():
        return {}
    try:
        return {name: _Written(**fields) for name, fields in json.loads(path.read_bytes()).items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: this record of earlier exports is damaged; export to a new folder"
        ) from error
