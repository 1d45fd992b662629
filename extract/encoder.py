"""A recipe's network on a device. It is loaded when first needed, and once."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from ..data.errors import InputError
from ..data.files import PathLike
from ..models.checkpoints import HubFile, WeightsError, file_sha256
from ..models.encoders.clip import Clip
from ..models.encoders.vit import InferenceViT
from .hardware import resolve_device
from .recipe import OPENAI_CLIP_SHA256, Recipe

log = logging.getLogger(__name__)

_PUBLISHED = {
    OPENAI_CLIP_SHA256: HubFile("timm/vit_base_patch16_clip_224.openai", "open_clip_model.safetensors")
}
_BATCH_SIZES = {"cpu": 4, "cuda": 256}  # a CPU batch is for one core


class Encoder:
    def __init__(
        self, recipe: Recipe, weights: PathLike | None = None, device: str | torch.device = "auto"
    ) -> None:
        """With `weights`, `self.recipe` carries that file's hash."""
        self.device = resolve_device(device)
        self.batch_size = _BATCH_SIZES[self.device.type]
        self._weights = None if weights is None else Path(weights)
        if self._weights is not None:
            with _as_input_error():
                recipe = recipe.model_copy(update={"weights_sha256": file_sha256(self._weights)})
        self.recipe = recipe

    @cached_property
    def _clip(self) -> Clip:
        with _as_input_error():
            return Clip(self.recipe.encoder, self._weights or self._published_weights())

    def _published_weights(self) -> Path:
        wanted = self.recipe.weights_sha256
        if wanted not in _PUBLISHED:
            raise InputError(
                f"these features need the weights with SHA-256 {wanted}; pass them with --weights"
            )
        path = _PUBLISHED[wanted].fetch()
        if file_sha256(path) != wanted:
            raise InputError(f"{path.resolve()}: wrong checksum; delete it, and it will be downloaded again")
        return path

    @cached_property
    def _network(self) -> tuple[InferenceViT, Tensor, Tensor]:
        """The image tower, and the scale and shift that normalise bytes for it."""
        dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        tower = self._clip.image_tower(self.device, dtype)
        if tower.image_size != self.recipe.crop_size:
            raise InputError(
                f"{self.recipe.encoder} takes {tower.image_size}-pixel crops, but the recipe's crop_size is "
                f"{self.recipe.crop_size}; change the recipe"
            )
        mean, std = torch.tensor([self.recipe.mean, self.recipe.std], device=self.device)[..., None, None]
        return tower, 1 / (255 * std), -mean / std

    def load(self) -> None:
        _ = self._network

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, dim) in the space of the image features."""
        return self._clip.embed_texts(texts)

    @torch.inference_mode()
    def encode(self, crops: Tensor) -> Tensor:
        """uint8 (crops, 3, size, size) on the device to float32 (crops, dim)."""
        while True:
            try:
                return torch.cat([self._encode_batch(batch) for batch in crops.split(self.batch_size)])
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise InputError(
                        f"{self.device} is out of memory; free some or use --device cpu"
                    ) from error
            self.batch_size //= 2
            log.warning("%s is short of memory; batches now hold %d crops", self.device, self.batch_size)

    def _encode_batch(self, crops: Tensor) -> Tensor:
        tower, scale, shift = self._network
        # One shape for every batch: a crop's features then do not depend on which crops came with it.
        padded = functional.pad(crops, (0, 0, 0, 0, 0, 0, 0, self.batch_size - len(crops)))
        return tower(torch.addcmul(shift, padded, scale))[: len(crops)].float()


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except WeightsError as error:
        raise InputError(str(error)) from error
