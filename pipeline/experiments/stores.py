"""Getting every row's features before any run begins, so that each video is extracted once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...data.datasets.video import Video
from ...data.errors import InputError
from ...data.store.joined import JoinedStore
from ...data.store.spec import FeatureSpec, ImportedSpec
from ...extract.job import Extraction
from ...extract.runtime import Runtime
from ...extract.weights import chosen_recipe
from ..features import FeatureSource, open_store
from .folder import FEATURES_FOLDER, digest
from .rows import Row


@dataclass
class Stores:
    """Fills the stores that rows need. Those that no row names are kept in `output`."""

    videos: Sequence[Video]
    output: Path
    runtime: Runtime
    failed: dict[str, str] = field(default_factory=dict)
    """The videos that any store lacks."""
    _filled: dict[Path, Extraction] = field(default_factory=dict)

    def fill(self, row: Row) -> Row:
        """Extract what the row's stores lack, and return the row with a store if it had none."""
        if not row.stores:
            source = self._asked_source(row)
            cache = source.cache_folder(self.output / FEATURES_FOLDER, self.videos)
            if cache not in self._filled:
                self._keep(cache, source.gather(self.videos, None, cache))
            return replace(row, stores=(cache,), recipe_options={})
        for path in row.stores:
            if path not in self._filled:
                store = open_store(path)
                has_features = store.shards or store.damaged_shards
                source = (
                    FeatureSource.of_store(store, self.runtime) if has_features else self._asked_source(row)
                )
                cache = source.cache_folder(self.output / FEATURES_FOLDER, self.videos)
                self._keep(path, source.gather(self.videos, store, cache))
            if row.recipe_options and row.config is None:  # `train` checks this for the other rows
                filled = self._filled[path].store
                filled.require_recipe(self._asked_source(row, filled.spec).recipe)
        if len(row.stores) > 1:  # streams that disagree about a video cannot be joined there
            left_out = JoinedStore([self._filled[path].store for path in row.stores]).left_out
            self.failed = {
                video.id: left_out[video.id] for video in self.videos if video.id in left_out
            } | self.failed
        return row

    def identity(self, row: Row) -> list[str]:
        """Identify the features of a filled row by their content, wherever the stores lie."""
        identities = []
        for path in row.stores:
            store = self._filled[path].store
            content: list[Any] = [store.recipe, store.crops]
            if isinstance(store.spec, ImportedSpec) and self.runtime.weights:  # they choose the text tower
                content.append(FeatureSource.of_store(store, self.runtime).encoder.recipe.weights_sha256)
            for video in self.videos:
                if video.id not in self.failed:
                    entry = store.entries[video.id]
                    content.append([entry.fingerprint.sha256, entry.frame_count, entry.crc32])
            identities.append(digest(content))
        return identities

    def _asked_source(self, row: Row, stored: FeatureSpec | None = None) -> FeatureSource:
        """Return the source of the features that a row asks for, in a store that holds `stored` ones."""
        options = dict(row.recipe_options)
        recipe = chosen_recipe(options.pop("recipe", None), self.runtime.weights, stored, **options)
        return FeatureSource.of_recipe(recipe, self.runtime)

    def _keep(self, path: Path, extraction: Extraction) -> None:
        self._filled[path] = extraction
        self.failed |= extraction.failed
        if len(self.failed) == len(self.videos):
            raise InputError(f"no video has features for every row: {next(iter(self.failed.values()))}")


def require_stores(rows: Sequence[Row]) -> None:
    """Refuse a row's own or joined store if it is missing. Filling a mistyped one gives other features."""
    for row in rows:
        if len(row.stores) < 2 and ("store" not in row.keys or row.recipe_options):
            continue
        for path in row.stores:
            if not path.is_dir():
                raise InputError(
                    f"{path}: no such store, in the row '{row.name}'; extract or import it first"
                )
