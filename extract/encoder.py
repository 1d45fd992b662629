"""A recipe's network on a device. It is loaded when first needed, and once."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ..data.errors import InputError
from ..data.files import PathLike
from ..models.checkpoints import file_sha256
from ..models.downloads import PUBLISHED
from ..models.encoders.clip import Clip, pretrained_clip
from ..models.encoders.video import VIDEO_NETWORKS, for_inference, load_video_network
from .hardware import resolve_device
from .recipe import Recipe, load_recipe, weights_errors

log = logging.getLogger(__name__)

_BATCH_FRAMES = {"cpu": 4, "cuda": 256}  # a CPU batch is for one core
_CUDA_BATCH_CLIPS = 32


class Encoder:
    """One contract for every network: `encode` maps clips, of one frame for CLIP, to features."""

    def __init__(
        self, recipe: Recipe, weights: PathLike | None = None, device: str | torch.device = "auto"
    ) -> None:
        """`self.recipe` is `recipe` with the hash of the weights: those given, or else the published ones."""
        self.device = resolve_device(device)
        self.has_text = recipe.encoder not in VIDEO_NETWORKS
        """Whether `embed_texts` gives vectors in the space of the features."""
        self.batch_size = max(_BATCH_FRAMES[self.device.type] // recipe.clip_frames, 1)
        if self.device.type == "cuda":
            self.batch_size = max(self.batch_size, _CUDA_BATCH_CLIPS)
        self.recipe = recipe
        self._weights = None if weights is None else Path(weights)
        if weights is not None or recipe.weights_sha256 is None:
            with weights_errors():
                self._weights = self._weights or self._fetch()
                self.recipe = recipe.model_copy(update={"weights_sha256": file_sha256(self._weights)})

    def _fetch(self) -> Path:
        recipe = self.recipe
        if recipe.pretrained is None:
            raise InputError(
                f"the recipe names no published weights for {recipe.encoder}; pass a file with --weights"
            )
        if self.has_text:
            return pretrained_clip(recipe.encoder, recipe.pretrained).file.fetch()
        return PUBLISHED[recipe.pretrained].fetch()

    def _weights_file(self) -> Path:
        if self._weights is None:
            path = self._fetch()
            if file_sha256(path) != self.recipe.weights_sha256:
                raise InputError(
                    f"{path.resolve()}: not the recipe's weights (SHA-256 {self.recipe.weights_sha256}); "
                    "pass those with --weights, or delete this file if it is damaged"
                )
            self._weights = path
        return self._weights

    @cached_property
    def _clip(self) -> Clip:
        with weights_errors():
            if not self.has_text:
                return Encoder(load_recipe("clip"), device="cpu")._clip
            return Clip(self.recipe.encoder, self._weights_file())

    @cached_property
    def _network(self) -> Callable[[Tensor], Tensor]:
        recipe = self.recipe
        dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        mean, std = torch.tensor([recipe.mean, recipe.std], device=self.device)[..., None, None]
        scale, shift = recipe.pixel_max / (255 * std), -mean / std
        if not self.has_text:
            with weights_errors():
                network = for_inference(
                    load_video_network(recipe.encoder, self._weights_file()), self.device, dtype
                )
            return lambda clips: network(torch.addcmul(shift, clips, scale).transpose(1, 2))
        if self._clip.image_size != recipe.crop_size:
            raise InputError(
                f"{recipe.encoder} takes {self._clip.image_size}-pixel crops, but the recipe's crop_size is "
                f"{recipe.crop_size}; change the recipe"
            )
        tower = self._clip.image_tower(self.device, dtype)
        return lambda clips: tower(torch.addcmul(shift, clips[:, 0], scale))

    def load(self) -> None:
        _ = self._network

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, dim). A network without a text tower borrows that of the `clip` recipe."""
        with weights_errors():
            return self._clip.embed_texts(texts)

    @torch.inference_mode()
    def encode(self, clips: Tensor) -> Tensor:
        """Pixels (clips, clip_frames, 3, size, size), 0 to 255, on the device to float32 (clips, dim)."""
        while True:
            try:
                return torch.cat([self._encode_batch(batch) for batch in clips.split(self.batch_size)])
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise InputError(
                        f"{self.device} is out of memory; free some or use --device cpu"
                    ) from error
            self.batch_size //= 2
            log.warning("%s is short of memory; batches now hold %d inputs", self.device, self.batch_size)

    def _encode_batch(self, clips: Tensor) -> Tensor:
        count = len(clips)
        # One shape for every batch: a clip's features then do not depend on which clips came with it.
        if count < self.batch_size:
            clips = torch.cat([clips, clips.new_zeros(self.batch_size - count, *clips.shape[1:])])
        return self._network(clips)[:count].float()
