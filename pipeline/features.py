"""Getting a dataset's features, whether they were extracted here or imported."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..data.datasets.area import WHOLE_BOX, Area
from ..data.datasets.classes import name_prompts
from ..data.datasets.description_files import Descriptions
from ..data.datasets.video import Video
from ..data.errors import InputError, some_of
from ..data.files.atomic import PathLike, visible_entries
from ..data.files.settings import validated
from ..data.store.joined import StoresLike, listed_stores
from ..data.store.shard import DamagedShardError, VideoFeatures
from ..data.store.spec import ExtractedSpec, ImportedSpec, read_spec, require_spec
from ..data.store.store import Store, first_shard_spec
from ..data.timeline import DEFAULT_FPS
from ..extract.engine.messages import Failure
from ..extract.engine.runner import Progress, encode_videos
from ..extract.engine.writing import has_other_area
from ..extract.extractor import FeatureExtractor
from ..extract.job import Extraction, update_store
from ..extract.recipe import Recipe, load_recipe
from ..extract.runtime import Runtime
from ..extract.sequential import encode_frames
from ..extract.video.source import FrameSource
from ..models.encoders.base import CLIP_TEXT_TEMPERATURE
from .detection.texts import embed_groups

log = logging.getLogger(__name__)

_CACHE_FOLDER = "feature-cache"
Result = TypeVar("Result")


class FeatureSource:
    """A recipe, and the means to extract by it unless its features were imported."""

    def __init__(
        self, recipe: dict[str, Any], encoder: FeatureExtractor, origin: object, runtime: Runtime
    ) -> None:
        """`origin` is where the recipe comes from, for messages."""
        self.recipe, self.spec = recipe, read_spec(recipe, origin)
        self.encoder = encoder
        self._origin, self.runtime = origin, runtime
        self._accepted_spec: object = None
        self._imported = isinstance(self.spec, ImportedSpec)

    @classmethod
    def of_recipe(cls, recipe: Recipe, runtime: Runtime) -> "FeatureSource":
        """Make the source of new features, whose identity is that of the runtime's weights if it has any."""
        encoder = FeatureExtractor(recipe, runtime.weights, runtime.device)
        return cls(encoder.recipe.to_json(), encoder, "the recipe", runtime)

    @classmethod
    def of_recorded(cls, recipe: dict[str, Any], runtime: Runtime, origin: object) -> "FeatureSource":
        """Make the source of a store's or a run's features. The runtime's weights must be theirs."""
        weights, device = runtime.weights, runtime.device
        if "imported" in recipe:  # they come with no network, so class texts go through the default CLIP
            return cls(recipe, FeatureExtractor(load_recipe("clip"), weights, device), origin, runtime)
        recorded = validated(Recipe, recipe, origin)
        encoder = FeatureExtractor(recorded, weights, device)
        if encoder.recipe != recorded:
            raise InputError(
                f"{weights}: not the weights behind {origin} (SHA-256 {recorded.weights_sha256}); pass those"
            )
        return cls(recipe, encoder, origin, runtime)

    @classmethod
    def of_store(cls, store: Store, runtime: Runtime) -> "FeatureSource":
        """Make the source of a store's features."""
        if store.recipe is None:
            raise InputError(f"{store.path}: every shard is damaged; extract or import its videos again")
        return cls.of_recorded(store.recipe, runtime, store.path)

    @property
    def text_temperature(self) -> float:
        """What cosines with `class_texts` are divided by, where the features are `aligned`."""
        return CLIP_TEXT_TEMPERATURE if self._imported else self.encoder.text_temperature

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    @property
    def aligned(self) -> bool:
        """Whether the features share a space with `class_texts`."""
        return self.encoder.has_text_tower and self.spec.encoder == self.encoder.recipe.encoder

    @property
    def can_extract(self) -> bool:
        """Whether the features were extracted, so that raw video can be turned into their like."""
        return not self._imported

    def recorded(self, store: Store, video_ids: Sequence[str]) -> dict[str, Any]:
        """Return the recipe as a run records it, if it trains on these videos of `store`."""
        return self.recipe

    def extractor(self) -> FeatureExtractor:
        """Return what extracts these features from raw video. Imported features are refused."""
        if self._imported:
            raise InputError(
                f"{self._origin}: its features were imported, so raw video cannot be turned into their like; "
                "import these videos' features and pass --store"
            )
        return self.encoder

    def extractors(self) -> list[FeatureExtractor]:
        """Return the extractor of each stream."""
        return [self.extractor()]

    def encode_frames(self, frames: FrameSource, video_id: str, area: Area) -> VideoFeatures:
        """Compute the features of an area of some frames, without storing them."""
        return encode_frames(frames, self.extractor(), video_id, area)

    def encode_video(self, video: Video) -> VideoFeatures:
        """Compute the features of a file or a folder of images, without storing them."""
        with encode_videos([video], self.extractor(), self.runtime.decoder) as results:
            (result,) = (result for result in results if not isinstance(result, Progress))
        if isinstance(result, Failure):
            raise InputError(str(result))
        return result

    def as_one(self, stores: Sequence[Store]) -> Store:
        """Return the one store to read these features from, given a store for each stream."""
        if len(stores) > 1:
            raise InputError(
                f"{self._origin}: has one stream, but {len(stores)} stores are given; "
                "give only the store of its features, or train a run on them all"
            )
        return stores[0]

    def require_own(self, video: VideoFeatures) -> None:
        """Refuse features of another recipe, which would give scores that look real and mean nothing."""
        if video.spec is None:  # the caller made them, and answers for them
            return
        if video.spec is not self._accepted_spec:
            require_spec(video.spec, self.spec, video.id, f"extract it by the recipe of {self._origin}")
            self._accepted_spec = video.spec
        if (
            video.sixteen_bit
            and isinstance(video.spec, ExtractedSpec)
            and isinstance(self.spec, ExtractedSpec)
        ):
            have, want = video.spec.sixteen_bit, self.spec.sixteen_bit
            if have != want:
                raise InputError(
                    f"{video.id}: its features have sixteen_bit: {have}, but {self._origin} needs {want}; "
                    "score the folder of images itself, without --store"
                )

    def cache_folder(self, output: Path, videos: Sequence[Video]) -> Path:
        """Return the store under `output` that keeps this recipe's features, which may not exist yet."""
        for folder in visible_entries(output / _CACHE_FOLDER):
            spec = first_shard_spec(folder) if folder.is_dir() else None
            if spec is None or spec.differences(self.spec):
                continue
            # What is left to differ is `sixteen_bit`, which only folders of images can show.
            if spec.to_json() == self.spec.to_json() or not any(video.path.is_dir() for video in videos):
                return folder
        name = hashlib.sha256(json.dumps(self.spec.to_json(), sort_keys=True).encode()).hexdigest()[:12]
        return output / _CACHE_FOLDER / name

    def gather(
        self,
        videos: Sequence[Video],
        store: StoresLike | None,
        cache: Path,
        *,
        keep_cache: bool = False,
        verify: bool = True,
    ) -> Extraction:
        """Get every video's features. Those outside the result's `failed` can be read from its `store`.

        The user's `store` gains what it lacks and keeps what it holds. Without one, and for a video whose
        id it gives to other content or another area, the features go to `cache`, which follows the videos.
        With `keep_cache`, a video that has changed since it was cached fails instead.
        Unless `verify`, stored features are not read, so damaged ones are neither found nor replaced.
        """
        stores = open_stores(store)
        if not stores:
            return self._fill_cache(videos, cache, keep_cache, verify)
        store = self.as_one(stores)
        store.require_recipe(self.recipe)
        if self._imported and store.shards:
            return _look_up(videos, store, verify)
        result = update_store(store, videos, self.extractor(), self.runtime, replace=False, verify=verify)
        if not result.displaced:
            return result
        displaced = set(result.displaced)
        others = [video for video in videos if video.id in displaced]
        log.warning(
            "%s holds %s under these names, and keeps it; their own features go to %s: %s",
            store.path,
            "another area" if all(has_other_area(video, store) for video in others) else "other content",
            cache,
            some_of(result.displaced),
        )
        cached = self._fill_cache(others, cache, keep_cache, verify)
        result.displaced = [video.id for video in others if video.id not in cached.failed]
        result.store = store.overlaid(cached.store, result.displaced)
        result.failed |= cached.failed
        result.damaged |= cached.damaged
        return result

    def gather_and_read(
        self,
        videos: Sequence[Video],
        store: StoresLike | None,
        cache: Path,
        read: Callable[[Extraction], Result],
        *,
        keep_cache: bool = False,
    ) -> tuple[Extraction, Result]:
        """Gather, and return the result with that of `read`, which must read every video's features.

        Reading checks them, so they are read only once. If any are damaged, both steps are repeated.
        """
        extraction = self.gather(videos, store, cache, keep_cache=keep_cache, verify=False)
        with suppress(DamagedShardError):
            return extraction, read(extraction)
        extraction = self.gather(videos, store, cache, keep_cache=keep_cache)
        return extraction, read(extraction)

    def _fill_cache(self, videos: Sequence[Video], cache: Path, keep: bool, verify: bool) -> Extraction:
        result = update_store(
            Store(cache, missing_ok=True),
            [as_cached(video) for video in videos],
            self.extractor(),
            self.runtime,
            replace=not keep,
            stand_in=keep,
            verify=verify,
        )
        result.failed |= {video_id: f"{video_id} has changed" for video_id in result.displaced}
        result.displaced = []
        return result

    def class_texts(self, descriptions: Descriptions) -> Tensor:
        """Embed each class's name, then its sentences: (classes, 1 + sentences, text dim), zero-padded."""
        groups = [texts for name, own in descriptions.items() for texts in (name_prompts(name), own)]
        embeddings = torch.from_numpy(embed_groups(self.encoder, [list(chain(*groups))])[0])
        parts = embeddings.split([len(group) for group in groups])
        names = functional.normalize(torch.stack([part.mean(dim=0) for part in parts[::2]]), dim=1)
        return torch.cat([names[:, None], pad_sequence(list(parts[1::2]), batch_first=True)], dim=1)


def as_cached(video: Video) -> Video:
    """Spell out a video's area and frame rate, so that none that an earlier command gave lingers."""
    return replace(video, fps=video.fps or DEFAULT_FPS, region=video.region or WHOLE_BOX)


def open_stores(given: StoresLike | None) -> list[Store]:
    """Open each store of a `store` argument. Each is opened afresh, and so holds what has been added."""
    return [open_store(path) for path in listed_stores(given)]


def open_store(path: PathLike) -> Store:
    """Open the store that `--store` names. A folder that is new or empty becomes one."""
    store = Store(path, missing_ok=True)
    if not (store.shards or store.damaged_shards) and (entries := visible_entries(store.path)):
        raise InputError(
            f"{store.path}: no feature store here, but {some_of(entry.name for entry in entries)}; "
            "give a store, or a new folder for one"
        )
    return store


def _look_up(videos: Sequence[Video], store: Store, verify: bool) -> Extraction:
    result = Extraction(store)
    for video in videos:
        if has_other_area(video, store):
            result.failed[video.id] = (
                f"{video.id}: its features were imported, so {video.area} cannot be applied; "
                "leave the area out, or extract the video into another store"
            )
            continue
        try:
            (store if verify else store.entries)[video.id]  # reading the features verifies their checksum
        except KeyError:
            result.failed[video.id] = f"{video.id}: not in {store.path}; import its features"
        except DamagedShardError as error:
            result.failed[video.id] = str(error)
        else:
            result.reused.append(video.id)
    return result


def as_watched(videos: Sequence[Video], store: Store) -> list[Video]:
    """Give each video the area of its features, which is the store's own where it asked for none."""
    return [video.watching(store.entries[video.id].area) for video in videos]


def readable(videos: Sequence[Video], extraction: Extraction) -> list[Video]:
    """Return the videos that have features, and raise if none has."""
    usable = [video for video in videos if video.id not in extraction.failed]
    if not usable:
        others = f" (and {len(videos) - 1} more fail)" if len(videos) > 1 else ""
        raise InputError(f"{next(iter(extraction.failed.values()))}{others}")
    return usable
