"""The feature store: a folder of immutable shards that share one recipe."""

import contextlib
import copy
import logging
import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from ..datasets.area import count_areas
from ..errors import InputError
from ..files.atomic import PathLike, remove_abandoned_partials, visible_entries
from .shard import FORMAT_VERSION, DamagedShardError, Entry, Shard, VideoFeatures, write_shard
from .spec import FeatureSpec, ImportedSpec, read_spec, require_spec

log = logging.getLogger(__name__)

SHARD_BYTES = 128 * 2**20
SHARD_SECONDS = 20.0
"""A finished video waits about this long, at most, before it is safely on the disk."""
_SHARD_NAME = re.compile(r"shard-(\d+)-[0-9a-f]+\.h5")


class Store(Mapping[str, VideoFeatures]):
    """A read-only mapping from video id to features, which are read from the disk on each access.

    Where several shards hold one id, the latest counts. A `Store` also serves wherever its path does.
    """

    def __init__(self, path: PathLike, *, missing_ok: bool = False) -> None:
        self.path = Path(path)
        self.shards: list[Shard] = []
        """The oldest first."""
        self.entries: dict[str, Entry] = {}
        self.damaged_shards: list[Path] = []
        self._shard_of: dict[str, Shard] = {}
        self.refresh()
        if not (self.entries or self.damaged_shards or missing_ok):
            raise InputError(f"{self.path}: no feature store here; make one with `lasvad extract`")

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    @property
    def spec(self) -> FeatureSpec | None:
        """What made the features; None while there are none."""
        return self.shards[0].spec if self.shards else None

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The spec as it is recorded."""
        return self.shards[0].recipe if self.shards else None

    def refresh(self) -> None:
        """Take in what other processes have written or pruned since."""
        known = {shard.path: shard for shard in self.shards}  # shards never change
        while True:
            try:
                opened = [known.get(path) or self._open(path) for path in _shard_paths(self.path)]
                break
            except FileNotFoundError as error:  # pruned meanwhile; its successor is in the next listing
                if os.path.lexists(error.filename):
                    raise
        shards = [shard for shard in opened if shard]
        for shard in shards[1:]:
            if shard.recipe != shards[0].recipe:
                remedy = f"move it away from {shards[0].path.name}, to a store of its own"
                require_spec(shard.spec, shards[0].spec, shard.path, remedy)
        self._shard_of = {entry.id: shard for shard in shards for entry in shard.entries}
        self.entries = {entry.id: entry for shard in shards for entry in shard.entries}
        self.shards = shards

    def _open(self, path: Path) -> Shard | None:
        if path not in self.damaged_shards:
            try:
                return Shard.open(path)
            except DamagedShardError as error:
                log.warning("%s", error)
                self.damaged_shards.append(path)
        return None

    def set_damaged_shards_aside(self) -> None:
        """Rename the shards that still do not open. They may have held other videos, so they are kept."""
        if not self.damaged_shards:
            return
        while self.damaged_shards:
            path = self.damaged_shards.pop()
            with contextlib.suppress(FileNotFoundError):  # another job was first
                try:
                    Shard.open(path)  # it may have been in the middle of being copied
                except DamagedShardError:
                    log.warning("%s: set aside as %s", path, path.rename(f"{path}.damaged").name)
        self.refresh()

    def _include(self, shard: Shard) -> None:
        self.shards.append(shard)
        for entry in shard.entries:
            self.entries[entry.id] = entry
            self._shard_of[entry.id] = shard

    def overlaid(self, other: "Store", video_ids: Iterable[str]) -> "Store":
        """Return a view of this store in which those videos are read from `other`. Do not write to it."""
        view = copy.copy(self)
        view.entries, view._shard_of = dict(self.entries), dict(self._shard_of)
        for video_id in video_ids:
            view.entries[video_id] = other.entries[video_id]
            view._shard_of[video_id] = other._shard_of[video_id]
        return view

    def __getitem__(self, video_id: str) -> VideoFeatures:
        shard = self._shard_of[video_id]
        try:
            return shard.read(self.entries[video_id])
        except FileNotFoundError:
            self._follow_pruning(shard)
            if self._shard_of[video_id] is shard:
                raise InputError(f"{self.path}: {video_id} has been pruned meanwhile; run again") from None
            return self[video_id]

    def _follow_pruning(self, gone: Shard) -> None:
        """Point at the shard that has taken the place of `gone`, for the videos that it kept."""
        for path in _shard_paths(gone.path.parent):
            if shard_number(path) == shard_number(gone.path):
                successor = Shard.open(path)
                for entry in successor.entries:
                    if self._shard_of.get(entry.id) is gone and self.entries[entry.id].crc32 == entry.crc32:
                        self.entries[entry.id], self._shard_of[entry.id] = entry, successor

    def __contains__(self, video_id: object) -> bool:
        return video_id in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.entries))

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def crops(self) -> int:
        """How many crops each snippet has; 0 while there are no features."""
        return self.shards[0].crops if self.shards else 0

    @property
    def dim(self) -> int:
        """The width of a feature vector; 0 while there are no features."""
        return self.shards[0].dim if self.shards else 0

    def require_recipe(self, recipe: dict[str, Any]) -> None:
        """Refuse to be mixed with features of `recipe`, unless this store's are the same."""
        if self.spec is not None:
            require_spec(self.spec, read_spec(recipe, "the recipe"), self.path, "use another folder")

    def summary(self) -> dict[str, Any]:
        """Describe the store in JSON values, as `inspect` shows it."""
        entries = [self.entries[video_id] for video_id in self]
        shard_paths = _shard_paths(self.path)
        return {
            "kind": "store",
            "format_version": max((shard.format_version for shard in self.shards), default=FORMAT_VERSION),
            "recipe": self.recipe,
            "videos": len(entries),
            "snippets": sum(entry.snippet_count for entry in entries),
            "frames": sum(entry.frame_count for entry in entries),
            "duration_seconds": sum(entry.duration_seconds for entry in entries),
            "crops": self.crops,
            "dim": self.dim,
            "decoders": dict(Counter(entry.decoder for entry in entries)),
            "areas": count_areas(entry.area for entry in entries),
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
        """Take a video, which is saved with the next shard."""
        self._waiting.append(video)
        self._waiting_bytes += video.nbytes
        self.save_if_due()

    def save_if_due(self) -> None:
        """Write a shard if the waiting videos are large enough, or have waited long enough."""
        if self._waiting_bytes >= SHARD_BYTES or time.monotonic() - self._saved_at >= SHARD_SECONDS:
            self.save()

    def save(self) -> None:
        """Write the waiting videos as a shard."""
        if not self._waiting:
            return
        if self._store.shards:
            self._write()
        else:
            self._start_store()

    def _start_store(self) -> None:
        """Write the first shard. Of jobs that do so at once, the first decides what the store holds."""
        lock = self._store.path / ".lock"
        with filelock.FileLock(lock):
            videos, self._waiting = self._waiting, []  # if they are refused, they are not offered again
            self._store.refresh()
            if self._store.shards:
                self._store.require_recipe(self._recipe)
                _require_same_crops(self._store, videos[0])
            self._waiting = videos
            self._write()
        with contextlib.suppress(OSError):  # whoever takes a lock from now on finds that shard
            lock.unlink()

    def _write(self) -> None:
        # The number orders shards without trusting a clock.
        number = max(map(shard_number, _shard_paths(self._store.path)), default=0) + 1
        path = new_shard_path(self._store.path, number)
        write_shard(path, self._recipe, self._waiting)
        self._waiting, self._waiting_bytes, self._saved_at = [], 0, time.monotonic()
        self._store._include(Shard.open(path))


def _require_same_crops(store: Store, video: VideoFeatures) -> None:
    """Refuse an import of other crops. They are not in its spec, but in each entry's `decoder`."""
    stored = store.shards[0].entries[0].decoder
    if isinstance(store.spec, ImportedSpec) and stored != video.decoder:
        raise InputError(f"{store.path}: holds an {stored}, not an {video.decoder}; use another folder")


def first_shard_spec(folder: Path) -> FeatureSpec | None:
    """Return the spec of the store in `folder`, if there is one, without opening all of its shards."""
    for path in _shard_paths(folder):
        with contextlib.suppress(DamagedShardError):
            return Shard.open(path).spec
    return None


def new_shard_path(folder: Path, number: int) -> Path:
    """Name a shard. The random part keeps two jobs apart."""
    return folder / f"shard-{number:06d}-{secrets.token_hex(4)}.h5"


def shard_number(path: Path) -> int:
    """Return a shard's place in its store, counted from 1; 0 for any other file."""
    match = _SHARD_NAME.fullmatch(path.name)
    return int(match[1]) if match else 0


def _shard_paths(folder: Path) -> list[Path]:
    return sorted(filter(shard_number, visible_entries(folder)), key=shard_number)
