"""`prune`: removing the features that a store no longer needs."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from ..datasets.reading import DatasetLike, dataset_name, read_dataset
from ..errors import InputError, some_of
from ..files.atomic import PathLike
from ..progress import tracked
from .shard import DamagedShardError, Entry, Shard, write_shard
from .store import Store, new_shard_path, shard_number

log = logging.getLogger(__name__)


@dataclass
class Pruning:
    """What a call removed, or with `dry_run` would remove."""

    store: Store
    dry_run: bool
    departed: list[str] = field(default_factory=list)
    """The stored videos that the dataset does not list."""
    superseded: int = 0
    """How many older versions of videos there were."""
    freed_bytes: int = 0
    """The size of their features and motion."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {**vars(self), "store": str(self.store.path)}

    def __repr__(self) -> str:
        counts = f"{self.superseded} superseded, {len(self.departed)} departed"
        return f"Pruning({str(self.store)!r}, {counts}, dry_run={self.dry_run})"


def prune(
    store: PathLike,
    *,
    dataset: DatasetLike | None = None,
    normal: str | Sequence[str] = (),
    dry_run: bool = False,
    progress: bool = True,
) -> Pruning:
    """Remove superseded features from a store, and with a `dataset`, the videos that it does not list.

    An interruption loses nothing, and other jobs may read and write the store meanwhile.
    """
    source = Store(store)
    with nullcontext() if dry_run else _only_pruner(source.path):
        source.refresh()
        wanted = set(source) if dataset is None else _listed_ids(dataset, normal, source)
        return _prune_to(wanted, source, dry_run, progress)


@contextmanager
def _only_pruner(folder: Path) -> Iterator[None]:
    """Keep other prunings out. Two that saw a shard beside its successor could each delete one of them."""
    try:
        with filelock.FileLock(folder / ".prune.lock", timeout=0):
            yield
    except filelock.Timeout:
        raise InputError(f"{folder}: is being pruned by another command; wait for it to finish") from None


def _prune_to(wanted: set[str], source: Store, dry_run: bool, progress: bool) -> Pruning:
    result = Pruning(source, dry_run)
    # Oldest first: if the newest version of a departed video went first, an older one would come back.
    for shard in tracked(source.shards, "prune", progress):
        current = [entry for entry in shard.entries if source.entries[entry.id] is entry]
        kept = [entry for entry in current if entry.id in wanted]
        if len(kept) == len(shard.entries):
            continue
        if not dry_run:
            try:
                _replace(shard, kept)
            except DamagedShardError as error:
                log.warning("left as it is: %s", error)
                continue
        result.departed += [entry.id for entry in current if entry.id not in wanted]
        result.superseded += len(shard.entries) - len(current)
        removed_snippets = _snippet_count(shard.entries) - _snippet_count(kept)
        result.freed_bytes += removed_snippets * shard.snippet_bytes
    result.departed.sort()
    source.refresh()
    return result


def _listed_ids(dataset: DatasetLike, normal: str | Sequence[str], store: Store) -> set[str]:
    ids = [video.id for video in read_dataset(dataset, normal=normal)]
    if store.keys().isdisjoint(ids):
        raise InputError(
            f"{dataset_name(dataset)}: none of its videos ({some_of(ids)}) is in {store.path} "
            f"({some_of(store)}), so nothing would be left; give the dataset as `extract` was given it"
        )
    if isinstance(dataset, str | os.PathLike) and Path(dataset).is_dir():
        # A subfolder that cannot be read just now is not listed, but its videos have not left.
        ids += [video_id for video_id in store.keys() - ids if not _is_absent(Path(dataset, video_id))]
    return set(ids)


def _is_absent(path: Path) -> bool:
    """Whether a video has left, rather than being out of reach, as behind a link to an unplugged disk."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return not any(folder.is_symlink() and not folder.exists() for folder in path.parents)
    except OSError:
        return False
    return False


def _replace(shard: Shard, kept: Sequence[Entry]) -> None:
    """Put a shard of only `kept` in this one's place. It has the same number, so no later one is hidden."""
    if kept:
        videos = [shard.read(entry) for entry in kept]
        write_shard(new_shard_path(shard.path.parent, shard_number(shard.path)), shard.recipe, videos)
    shard.path.unlink(missing_ok=True)


def _snippet_count(entries: Sequence[Entry]) -> int:
    return sum(entry.snippet_count for entry in entries)
