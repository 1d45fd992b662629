"""A recipe's network on a device. It is loaded when first needed, and once."""

import copy
import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ..data.errors import InputError
from ..data.files.atomic import PathLike
from ..models.encoders.clip import Clip, is_plain_vit
from ..models.encoders.trainable import SplitNetwork
from ..models.encoders.video import VIDEO_NETWORKS, for_inference, load_video_network, split_video_network
from ..models.weights.checkpoints import file_sha256
from .devices import resolve_device
from .recipe import Recipe, load_recipe, weights_errors
from .weights import fetch, identified

log = logging.getLogger(__name__)

_BATCH_FRAMES = {"cpu": 4, "cuda": 256}  # a CPU batch is for one core
_CUDA_BATCH_CLIPS = 32
_LOADED_ON_DEMAND = ("_network", "_clip")

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class FeatureExtractor:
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
        self.dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        with weights_errors():
            if recipe.fast and not (self.has_text and is_plain_vit(recipe.encoder)):
                raise InputError(
                    f"{recipe.encoder} has no fast form; leave out --fast, or use a plain CLIP ViT "
                    "such as the clip recipe's"
                )
            self.recipe, self._weights = identified(recipe, weights)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the network out of a pickle. The copy loads it again from the file."""
        return {name: value for name, value in vars(self).items() if name not in _LOADED_ON_DEMAND}

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @property
    def has_text_tower(self) -> bool:
        """Whether `embed_texts` gives vectors in the space of the features."""
        return self.has_text

    @property
    def text_temperature(self) -> float:
        """What cosines between features and `embed_texts` are divided by."""
        return 0.01 if self.recipe.zero_shot == 1 else self._clip.text_temperature

    @property
    def finetune_learning_rate(self) -> float:
        """The rate at which the encoder is finetuned, unless the config gives one."""
        return 1e-5 if self.has_text else 1e-6

    def require_finetunable(self, blocks: int | str | None) -> None:
        """Refuse to finetune the last `blocks` (`all` or None: everything) if that would fail later."""
        with weights_errors():
            if isinstance(blocks, int) and self.has_text and not is_plain_vit(self.recipe.encoder):
                raise InputError(f"{self.recipe.encoder} has no plain ViT blocks to count; use --blocks all")
            self.weights_file()

    def weights_file(self) -> Path:
        if self._weights is None:
            path = fetch(self.recipe)
            if file_sha256(path) != self.recipe.weights_sha256:
                raise InputError(
                    f"{path.resolve()}: not the recipe's weights (SHA-256 {self.recipe.weights_sha256}); "
                    "pass those, or the run that finetuned them, with --weights; or delete this file if "
                    "it is damaged"
                )
            self._weights = path
        return self._weights

    @cached_property
    def _clip(self) -> Clip:
        with weights_errors():
            if not self.has_text:
                return FeatureExtractor(load_recipe("clip"), device="cpu")._clip
            return Clip(self.recipe.encoder, self.weights_file())

    @cached_property
    def _normalisation(self) -> tuple[Tensor, Tensor]:
        recipe = self.recipe
        mean, std = torch.tensor([recipe.mean, recipe.std], device=self.device)[..., None, None]
        return -mean / std, recipe.pixel_max / (255 * std)

    def normalised(self, clips: Tensor) -> Tensor:
        """Pixels (clips, clip_frames, 3, S, S) to (clips, 3, S, S) or (clips, 3, clip_frames, S, S)."""
        shift, scale = self._normalisation
        inputs = torch.addcmul(shift, clips, scale)
        return inputs[:, 0] if self.has_text else inputs.transpose(1, 2)

    @cached_property
    def _network(self) -> Callable[[Tensor], Tensor]:
        recipe = self.recipe
        network: Callable[[Tensor], Tensor]
        if not self.has_text:
            with weights_errors():
                loaded = load_video_network(recipe.encoder, self.weights_file())
            network = for_inference(loaded, self.device, self.dtype)
        elif self._clip.image_size == recipe.crop_size:
            tower = self._clip.fast_image_tower if recipe.fast else self._clip.image_tower
            network = tower(self.device, self.dtype)
        else:
            raise InputError(
                f"{recipe.encoder} takes {self._clip.image_size}-pixel crops, but the recipe's crop_size is "
                f"{recipe.crop_size}; change the recipe"
            )
        return lambda clips: network(self.normalised(clips))

    def split(self, blocks: int | None) -> SplitNetwork:
        """A fresh copy of the network to finetune. This encoder lets go of its own, to make room."""
        for name in _LOADED_ON_DEMAND:
            vars(self).pop(name, None)
        name = self.recipe.encoder
        with weights_errors():
            if self.has_text:
                return Clip(name, self.weights_file()).split(blocks, self.device, self.dtype)
            network = load_video_network(name, self.weights_file())
        return split_video_network(network, blocks, self.device, self.dtype)

    def running(self, network: Callable[[Tensor], Tensor]) -> Self:
        """An encoder that passes the pixels to `network` instead. Its features must not be stored."""
        other = copy.copy(self)
        other._network = network
        return other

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
            except torch.OutOfMemoryError:
                self.halve_batches()

    def halve_batches(self) -> None:
        """For want of memory."""
        if self.batch_size == 1:
            raise InputError(f"{self.device} is out of memory; free some or use --device cpu")
        self.batch_size //= 2
        log.warning("%s is short of memory; batches now hold %d inputs", self.device, self.batch_size)

    def _encode_batch(self, clips: Tensor) -> Tensor:
        count = len(clips)
        # One shape for every batch: a clip's features then do not depend on which clips came with it.
        if count < self.batch_size:
            clips = torch.cat([clips, clips.new_zeros(self.batch_size - count, *clips.shape[1:])])
        return self._network(clips)[:count].float()
