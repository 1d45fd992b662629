"""Several stores read as one, each a stream of the same videos."""

import logging
import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from ..errors import InputError, some_of
from ..files.atomic import PathLike
from .joining import joined_entry, joined_features
from .shard import VideoFeatures
from .spec import ImportedSpec, JoinedSpec, Stream
from .store import Store

log = logging.getLogger(__name__)

StoresLike = PathLike | Sequence[PathLike]
"""A store, or several that are to be joined."""


class JoinedStore(Store):
    """A read-only mapping from video id to the features of all the `stores`, side by side.

    It holds the videos that every store has at about the same length. `left_out` explains the others.
    """

    def __init__(self, stores: Sequence[Store], spec: JoinedSpec | None = None) -> None:
        """`spec` is a run's, if the stores have been matched to its streams."""
        require_distinct(stores)
        self.stores = list(stores)
        self.path = Path(" + ".join(map(str, stores)))  # for messages
        self.shards, self.damaged_shards = [], []
        self._spec = spec or _spec_of(stores)
        self._join_entries()

    def _join_entries(self) -> None:
        self.entries = {}
        self.left_out: dict[str, str] = {}
        """One line for each video that only some stores hold, or that they disagree on."""
        for video_id in sorted(set().union(*self.stores)):
            if lacking := [str(store) for store in self.stores if video_id not in store]:
                self.left_out[video_id] = f"{video_id}: not in {some_of(lacking)}; extract or import it"
                continue
            try:
                entries = [store.entries[video_id] for store in self.stores]
                self.entries[video_id] = joined_entry(entries, self._spec)
            except InputError as error:
                self.left_out[video_id] = str(error)

    def __fspath__(self) -> str:
        raise InputError(f"{self}: these are several stores, but one is needed here; give them one at a time")

    def __repr__(self) -> str:
        return f"JoinedStore({self.stores!r})"

    def __getitem__(self, video_id: str) -> VideoFeatures:
        if video_id not in self.entries:
            raise KeyError(self.left_out.get(video_id, video_id))
        return joined_features([store[video_id] for store in self.stores], self._spec)

    @property
    def spec(self) -> JoinedSpec:
        """What made each stream."""
        return self._spec

    @property
    def recipe(self) -> dict[str, Any]:
        """The spec as it is recorded."""
        return self._spec.to_json()

    @property
    def crops(self) -> int:
        """How many crops each snippet has: the most of any stream."""
        return max(store.crops for store in self.stores)

    @property
    def dim(self) -> int:
        """The width of all the streams together."""
        return sum(stream.dim for stream in self._spec.streams)

    def refresh(self) -> None:
        """Take in what other processes have written or pruned since."""
        for store in self.stores:
            store.refresh()
        self._join_entries()

    def summary(self) -> dict[str, Any]:
        """Describe each store in JSON values."""
        return {"kind": "joined stores", "streams": {str(store): store.summary() for store in self.stores}}

    def warn_of_left_out(self) -> None:
        """Name the videos that going through this mapping passes over, and refuse if that is all of them."""
        reasons = some_of(self.left_out.values())
        if not self.entries:
            raise InputError(f"{self}: no video has every stream: {reasons}")
        if self.left_out:
            log.warning("%d videos cannot be joined, and are left out: %s", len(self.left_out), reasons)


def listed_stores(given: StoresLike | None) -> list[PathLike]:
    """List the stores of a `store` argument, which may be none, one or several."""
    return list(given.stores) if isinstance(given, JoinedStore) else listed_paths(given)


def listed_paths(given: PathLike | Sequence[PathLike] | None) -> list[PathLike]:
    """List the paths of an argument that may be none, one or several."""
    return [given] if isinstance(given, str | os.PathLike) else list(given or ())


def read_stores(given: StoresLike) -> Store:
    """Open a store that exists, or join several."""
    stores = [each if isinstance(each, Store) else Store(each) for each in listed_stores(given)]
    if not stores:
        raise InputError("the list of stores is empty; give one or more")
    return stores[0] if len(stores) == 1 else JoinedStore(stores)


def require_distinct(stores: Sequence[Store]) -> None:
    """Refuse a store that is given twice, under any name or as a copy."""
    for one, other in combinations(stores, 2):
        if one.path.resolve() == other.path.resolve():
            raise InputError(f"{other}: is given twice; give each store once")
        if one.spec is None or other.spec is None or one.spec.differences(other.spec):
            continue
        shared = one.keys() & other.keys()
        is_copy = shared and all(one.entries[name].crc32 == other.entries[name].crc32 for name in shared)
        if is_copy or not isinstance(one.spec, ImportedSpec):
            raise InputError(
                f"{other}: holds the same stream as {one}; give only one of them, as several stores are "
                "other features of the same videos"
            )


def _spec_of(stores: Sequence[Store]) -> JoinedSpec:
    streams = []
    for name, store in zip(_stream_names(stores), stores, strict=True):
        if store.recipe is None:
            raise InputError(f"{store}: holds no features to join; first fill it with `extract` or `import`")
        streams.append(Stream(name=name, dim=store.dim, recipe=store.recipe))
    return JoinedSpec(streams=streams)


def _stream_names(stores: Sequence[Store]) -> list[str]:
    """Name each stream after its folder, with as many of the folders above as tell them all apart."""
    paths = [store.path.absolute().parts for store in stores]
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(parts[-depth:]) for parts in paths]
