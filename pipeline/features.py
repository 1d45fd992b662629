"""Getting a dataset's features, whether they were extracted here or imported."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..data.classes import Descriptions, name_prompts
from ..data.errors import InputError
from ..data.files import PathLike
from ..data.settings import validated
from ..data.store import Store
from ..data.video import Video
from ..extract.encoder import Encoder
from ..extract.job import Extraction, update_store
from ..extract.recipe import Recipe, load_recipe

_CACHE_FOLDER = "feature-cache"


class FeatureSource:
    """A recipe, and the means to extract by it unless its features were imported."""

    def __init__(self, recipe: dict[str, Any], encoder: Encoder, origin: object, device: str) -> None:
        """`origin` is where the recipe comes from, for messages. `device` may name several."""
        self.recipe = recipe
        self.encoder = encoder
        self._origin, self._devices = origin, device
        self._imported = "imported" in recipe

    @classmethod
    def of_recipe(cls, recipe: Recipe, weights: PathLike | None, device: str) -> "FeatureSource":
        """For new features, whose identity is that of `weights` if given."""
        encoder = Encoder(recipe, weights, device)
        return cls(encoder.recipe.to_json(), encoder, "the recipe", device)

    @classmethod
    def of_recorded(
        cls, recipe: dict[str, Any], weights: PathLike | None, device: str, origin: object
    ) -> "FeatureSource":
        """For the recipe of a store or a run, which `weights` must match."""
        if "imported" in recipe:  # they come with no network, so class texts go through the default CLIP
            return cls(recipe, Encoder(load_recipe("clip"), weights, device), origin, device)
        recorded = validated(Recipe, recipe, origin)
        encoder = Encoder(recorded, weights, device)
        if encoder.recipe != recorded:
            raise InputError(
                f"{weights}: not the weights behind {origin} (SHA-256 {recipe['weights_sha256']}); pass those"
            )
        return cls(recipe, encoder, origin, device)

    @classmethod
    def of_store(cls, store: Store, weights: PathLike | None, device: str) -> "FeatureSource":
        if store.recipe is None:
            raise InputError(f"{store.path}: every shard is damaged; run `lasvad extract` again")
        return cls.of_recorded(store.recipe, weights, device, store.path)

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    @property
    def aligned(self) -> bool:
        """Whether the features share a space with `class_texts`."""
        return self.encoder.has_text and self.recipe["encoder"] == self.encoder.recipe.encoder

    def extractor(self) -> Encoder:
        if self._imported:
            raise InputError(
                f"{self._origin}: its features were imported, so raw video cannot be turned into their like; "
                "import these videos' features and pass --store"
            )
        return self.encoder

    def open_store(self, store: PathLike | None, output: Path) -> Store:
        """The user's `store`, which must exist, or else this recipe's cache under `output`."""
        name = hashlib.sha256(json.dumps(self.recipe, sort_keys=True).encode()).hexdigest()[:12]
        return Store(store) if store else Store(output / _CACHE_FOLDER / name, missing_ok=True)

    def fill(
        self, store: Store, videos: Sequence[Video], decoder: str, progress: bool, *, cache: bool
    ) -> Extraction:
        """Add what `store` lacks. Only videos outside the result's `failed` may be read from it.

        A `cache` follows the videos on the disk. Any other store is the user's, and keeps what it holds.
        """
        store.require_recipe(self.recipe)
        if not (self._imported and store):
            return update_store(
                store,
                videos,
                self.extractor(),
                decoder,
                progress,
                replace=cache,
                stand_in=not cache,
                workers=self._devices,
            )
        return Extraction(
            store,
            reused=[video.id for video in videos if video.id in store],
            failed={
                video.id: f"{video.id}: not in {store.path}; import its features"
                for video in videos
                if video.id not in store
            },
        )

    def class_texts(self, descriptions: Descriptions) -> Tensor:
        """(classes, 1 + sentences, text dim): each class's name, then its sentences, padded with zeros."""
        groups = [texts for name, own in descriptions.items() for texts in (name_prompts(name), own)]
        embeddings = self.encoder.embed_texts([text for group in groups for text in group])
        parts = embeddings.split([len(group) for group in groups])
        names = functional.normalize(torch.stack([part.mean(dim=0) for part in parts[::2]]), dim=1)
        return torch.cat([names[:, None], pad_sequence(list(parts[1::2]), batch_first=True)], dim=1)


def readable(videos: Sequence[Video], extraction: Extraction) -> list[Video]:
    """The videos that have features; at least one."""
    usable = [video for video in videos if video.id not in extraction.failed]
    if not usable:
        others = f" (and {len(videos) - 1} more fail)" if len(videos) > 1 else ""
        raise InputError(f"{next(iter(extraction.failed.values()))}{others}")
    return usable
