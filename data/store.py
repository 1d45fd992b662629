"""The feature store: a folder of immutable shards that share one recipe."""

import contextlib
import logging
import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from .errors import InputError
from .files import PathLike, remove_abandoned_partials, visible_entries
from .settings import differences
from .shard import FORMAT_VERSION, DamagedShardError, Entry, Shard, VideoFeatures, write_shard

log = logging.getLogger(__name__)

SHARD_BYTES = 128 * 2**20
SHARD_SECONDS = 20.0
"""A finished video waits about this long, at most, before it is safely on the disk."""
_SHARD_NAME = re.compile(r"shard-(\d+)-[0-9a-f]+\.h5")


class Store(Mapping[str, VideoFeatures]):
    """A read-only mapping from video id to features, which are read from the disk on each access.

    Where several shards hold one id, the latest counts.
    """

    def __init__(self, path: PathLike, *, missing_ok: bool = False) -> None:
        self.path = Path(path)
        self.recipe: dict[str, Any] | None = None
        self.entries: dict[str, Entry] = {}
        self.damaged_shards: list[Path] = []
        self._shards: dict[str, Shard] = {}
        self.refresh()
        if not (self.entries or self.damaged_shards or missing_ok):
            raise InputError(f"{self.path}: no feature store here; make one with `lasvad extract`")

    def refresh(self) -> None:
        """Take in what other processes have written since."""
        for shard_path in _shard_paths(self.path):
            if shard_path in self.damaged_shards:
                continue
            try:
                self._include(Shard.open(shard_path))
            except DamagedShardError as error:
                log.warning("%s", error)
                self.damaged_shards.append(shard_path)

    def set_damaged_shards_aside(self) -> None:
        """Once their videos have been extracted again. They may have held others, so they are kept."""
        while self.damaged_shards:
            path = self.damaged_shards.pop()
            with contextlib.suppress(FileNotFoundError):  # another job was first
                log.warning("%s: set aside as %s", path, path.rename(f"{path}.damaged").name)

    def _include(self, shard: Shard) -> None:
        if self.recipe is not None and (found := differences(shard.recipe, self.recipe)):
            raise InputError(
                f"{shard.path}: its recipe differs from the other shards' ({'; '.join(found)}); "
                "move it to a store of its own"
            )
        self.recipe = shard.recipe
        for entry in shard.entries:
            self.entries[entry.id] = entry
            self._shards[entry.id] = shard

    def __getitem__(self, video_id: str) -> VideoFeatures:
        return self._shards[video_id].read(self.entries[video_id])

    def __contains__(self, video_id: object) -> bool:
        return video_id in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.entries))

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def crops(self) -> int:
        return next((shard.crops for shard in self._shards.values()), 0)

    @property
    def dim(self) -> int:
        return next((shard.dim for shard in self._shards.values()), 0)

    def require_recipe(self, recipe: dict[str, Any]) -> None:
        if self.recipe is not None and (found := differences(self.recipe, recipe)):
            raise InputError(
                f"{self.path}: holds features of another recipe ({'; '.join(found)}); use another folder"
            )

    def summary(self) -> dict[str, Any]:
        entries = [self.entries[video_id] for video_id in self]
        shard_paths = _shard_paths(self.path)
        return {
            "kind": "store",
            "format_version": FORMAT_VERSION,
            "recipe": self.recipe,
            "videos": len(entries),
            "snippets": sum(entry.snippet_count for entry in entries),
            "frames": sum(entry.frame_count for entry in entries),
            "duration_seconds": sum(entry.duration_seconds for entry in entries),
            "crops": self.crops,
            "dim": self.dim,
            "decoders": dict(Counter(entry.decoder for entry in entries)),
            "shards": len(shard_paths),
            "size_bytes": sum(path.stat().st_size for path in shard_paths),
            "damaged_videos": {entry.id: entry.damage for entry in entries if entry.damage},
            "damaged_shards": [path.name for path in self.damaged_shards],
        }


class StoreWriter:
    """Adds videos, a shard at a time. Leaving the `with` block, even by an error, saves the rest."""

    def __init__(self, store: Store, recipe: dict[str, Any]) -> None:
        store.require_recipe(recipe)
        store.path.mkdir(parents=True, exist_ok=True)
        if not os.access(store.path, os.W_OK):
            raise InputError(f"{store.path}: cannot be written to; change its permissions, or use a copy")
        remove_abandoned_partials(store.path)
        self._store = store
        self._recipe = recipe
        self._waiting: list[VideoFeatures] = []
        self._waiting_bytes = 0
        self._saved_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.save()

    def add(self, video: VideoFeatures) -> None:
        self._waiting.append(video)
        self._waiting_bytes += video.features.nbytes
        self.save_if_due()

    def save_if_due(self) -> None:
        if self._waiting_bytes >= SHARD_BYTES or time.monotonic() - self._saved_at >= SHARD_SECONDS:
            self.save()

    def save(self) -> None:
        if not self._waiting:
            return
        # The number orders shards without trusting a clock; the random part keeps two jobs apart.
        number = max(map(_shard_number, _shard_paths(self._store.path)), default=0) + 1
        path = self._store.path / f"shard-{number:06d}-{secrets.token_hex(4)}.h5"
        if self._store.recipe is None:  # another job may have started this store meanwhile
            Store(self._store.path, missing_ok=True).require_recipe(self._recipe)
        write_shard(path, self._recipe, self._waiting)
        self._waiting, self._waiting_bytes, self._saved_at = [], 0, time.monotonic()
        self._store._include(Shard.open(path))


def _shard_number(path: Path) -> int:
    match = _SHARD_NAME.fullmatch(path.name)
    return int(match[1]) if match else 0


def _shard_paths(folder: Path) -> list[Path]:
    return sorted(filter(_shard_number, visible_entries(folder)), key=_shard_number)
