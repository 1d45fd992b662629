"""Small results that are slow to work out, kept in the user's cache. Losing one only costs time."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..data.files.atomic import write_bytes
from ..models.weights.downloads import cache_folder

MOST_BYTES = 256 * 2**20
"""Beyond this, the results of a kind that were used longest ago are deleted."""
_LEAST_FILE_BYTES = 2**16  # what a small file counts for, which bounds their number too
_DIGEST_BYTES = hashlib.sha256().digest_size

Key = Sequence[object]
"""The name of a folder for this kind of result, then all that the result depends on, as JSON values."""


def recall(key: Key) -> bytes | None:
    """Return what `remember` was given for `key`, or None if that is missing or damaged."""
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _digest(path, content):
        return None
    with suppress(OSError):
        path.touch()
    return content


def remember(key: Key, content: bytes) -> None:
    """Keep `content` under `key`, unless the cache cannot be written."""
    path = _path(key)
    with suppress(OSError):
        write_bytes(path, _digest(path, content) + content)
        _make_room(path.parent)


def remembered(key: Key, work: Callable[[], Any]) -> Any:
    """Return the result of `work`, which JSON must hold, running it only if the cache lacks that."""
    if (content := recall(key)) is None:
        content = json.dumps(work()).encode()
        remember(key, content)
    return json.loads(content)


def _path(key: Key) -> Path:
    return cache_folder() / str(key[0]) / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _make_room(folder: Path) -> None:
    stats = {path: path.stat() for path in folder.iterdir()}
    kept_bytes = 0
    for path in sorted(stats, key=lambda path: stats[path].st_mtime_ns, reverse=True):
        kept_bytes += max(stats[path].st_size, _LEAST_FILE_BYTES)
        if kept_bytes > MOST_BYTES:
            path.unlink(missing_ok=True)
