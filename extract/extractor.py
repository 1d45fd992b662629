"""A recipe's network on a device. It is loaded when first needed, and once."""

import copy
import logging
import os
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..data.errors import InputError
from ..data.files.atomic import PathLike
from ..data.store.spec import FeatureSpec
from ..data.versions import installed_version
from ..models.accel.allocator import keep_freed_memory
from ..models.accel.compiling import compiled
from ..models.accel.precision import FLOAT32_SHARES, drawn_clips, has_native_bfloat16, shortfall_of
from ..models.encoders.base import CLIP_TEXT_TEMPERATURE, Encoder, ImageTower, Network
from ..models.encoders.registry import find_encoder
from ..models.encoders.trainable import SplitNetwork
from ..models.registry import plugin_files
from ..models.weights.checkpoints import file_sha256
from .cache import Key, remembered
from .devices import resolve_device, wants_compiling, wants_float32
from .recipe import Recipe, load_recipe, weights_errors
from .weights import identified, verified_file

log = logging.getLogger(__name__)

_BATCH_FRAMES = {"cpu": 4, "cuda": 256}  # a CPU batch is for one core
_CUDA_BATCH_CLIPS = 32
_LOADED_ON_DEMAND = ("_network", "_encoder", "_text_tower")
_LIBRARIES = ("lasvad", "torch", "open_clip_torch", "timm", "transformers")

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@cache
def _versions() -> list[str | None]:
    return [installed_version(library) for library in _LIBRARIES]


class FeatureExtractor:
    """Runs a recipe's encoder on clips of pixels. An image model's clips have one frame."""

    def __init__(
        self, recipe: Recipe, weights: PathLike | None = None, device: str | torch.device = "auto"
    ) -> None:
        """Identify the weights, given or else published, and put their hash into `self.recipe`."""
        self.device = resolve_device(device)
        self.batch_size = max(_BATCH_FRAMES[self.device.type] // recipe.clip_frames, 1)
        if self.device.type == "cuda":
            self.batch_size = max(self.batch_size, _CUDA_BATCH_CLIPS)
        self._wants_float32 = wants_float32()
        self._wants_compiling = wants_compiling()
        with weights_errors():
            self.recipe, self._weights = identified(recipe, weights)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the network out of a pickle. The copy loads it again, perhaps on another kind of CPU."""
        left_out = {*_LOADED_ON_DEMAND, "dtype"}
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    @property
    def has_text_tower(self) -> bool:
        """Whether `embed_texts` gives vectors in the space of the features."""
        if self.recipe.text_tower is not None:
            return self.recipe.text_tower
        return self._encoder_class.has_text_tower(self.recipe.encoder)

    @property
    def text_temperature(self) -> float:
        """What cosines between features and `embed_texts` are divided by."""
        # The first edition of the scoring gave every tower CLIP's, and a borrowed tower is CLIP's.
        if self.recipe.zero_shot == 1 or not self.has_text_tower:
            return CLIP_TEXT_TEMPERATURE
        if self._outline is None:
            return self._encoder.text_temperature
        return self._remembered("text temperature", lambda: self._encoder.text_temperature)

    @property
    def finetune_learning_rate(self) -> float:
        """The rate at which the encoder is finetuned, unless the config gives one."""
        return self._encoder_class.finetune_learning_rate

    @property
    def _encoder_class(self) -> type[Encoder]:
        with weights_errors():
            return find_encoder(self.recipe.encoder)

    def weights_file(self) -> Path:
        """Return the file of the recipe's weights, fetching it if need be."""
        if self._weights is None:
            with weights_errors():
                self._weights = verified_file(self.recipe)
        return self._weights

    def load_encoder(self) -> Encoder:
        """Load a new copy of the plain encoder, in eval mode on the CPU."""
        with weights_errors():
            name = self._encoder_class.full_name(self.recipe.encoder)
            return self._encoder_class.load(name, self.weights_file())

    @cached_property
    def _encoder(self) -> Encoder:
        return self.load_encoder()

    @cached_property
    def _text_tower(self) -> Encoder:
        if self.has_text_tower:
            return self._encoder
        return FeatureExtractor(load_recipe("clip"), device="cpu").load_encoder()

    def cache_key(self, kind: str, *details: object) -> Key:
        """Name a cached result of this encoder. Other weights, libraries or plugins give another name."""
        with weights_errors():
            plugins = [file_sha256(path) for path in plugin_files()]
        return [kind, self.recipe.encoder, self.recipe.weights_sha256, _versions(), plugins, *details]

    def _remembered(self, question: str, work: Callable[[], Any]) -> Any:
        """Work out a fact about this encoder once, and keep it in the cache."""
        recipe = self.recipe
        inputs = recipe.clip_frames, recipe.crop_size, recipe.pixel_max, recipe.mean, recipe.std
        return remembered(self.cache_key("encoders", question, inputs), work)

    @cached_property
    def _outline(self) -> dict[str, Any] | None:
        """What lets the image tower be made without the whole encoder, if its family allows that."""
        return self._remembered("outline", lambda: self._encoder.outline())

    def _image_tower(self) -> ImageTower:
        tower: ImageTower
        if self._outline is None:
            tower = self._encoder
        else:
            tower = self._encoder_class.from_outline(self._outline, self.weights_file())
        tower.require_crop_size(self.recipe.crop_size)
        return tower

    @cached_property
    def dtype(self) -> torch.dtype:
        """What the encoder computes in. On a CPU with bfloat16, a first use tries the encoder in that."""
        if self._wants_float32:
            return torch.float32
        if self.device.type == "cuda":
            return torch.float16
        if not (self.recipe.bfloat16 and has_native_bfloat16()):
            return torch.float32
        share, shortfall = self._bfloat16_verdict
        if share is None:
            log.info("%s runs in float32, since in bfloat16 %s", self.recipe.encoder, shortfall)
            return torch.float32
        return torch.bfloat16

    @cached_property
    def _bfloat16_verdict(self) -> tuple[float | None, str | None]:
        """The share of its layers that must stay in float32, or else None and how the encoder falls short."""
        with weights_errors():
            return self._remembered("bfloat16 verdict", self._try_bfloat16)

    def _try_bfloat16(self) -> tuple[float | None, str | None]:
        inputs = self.normalised(drawn_clips(self.recipe.clip_frames, self.recipe.crop_size))
        with torch.no_grad():
            expected = self._image_tower().for_inference(self.device, torch.float32)(inputs)
        for share in FLOAT32_SHARES:
            if not (shortfall := shortfall_of(partial(self._in_bfloat16, share), inputs, expected)):
                return share, None
        return None, shortfall

    def _in_bfloat16(self, float32_share: float) -> Network:
        tower = self._image_tower()
        if float32_share:
            return (tower if isinstance(tower, Encoder) else self._encoder).partly_bfloat16(float32_share)
        return tower.for_inference(self.device, torch.bfloat16)

    @cached_property
    def _takes_clips(self) -> bool:
        with weights_errors():
            return self._encoder_class.takes_clips(self.recipe.encoder)

    @cached_property
    def _normalisation(self) -> tuple[Tensor, Tensor]:
        recipe = self.recipe
        mean, std = torch.tensor([recipe.mean, recipe.std], device=self.device)[..., None, None]
        return -mean / std, recipe.pixel_max / (255 * std)

    def normalised(self, clips: Tensor) -> Tensor:
        """Map pixels (clips, frames, 3, S, S) to inputs, (clips, 3, S, S) or (clips, 3, frames, S, S)."""
        shift, scale = self._normalisation
        inputs = torch.addcmul(shift, clips, scale)
        return inputs.transpose(1, 2) if self._takes_clips else inputs[:, 0]

    @cached_property
    def _network(self) -> Network:
        if self.device.type == "cpu":
            keep_freed_memory()
        dtype = self.dtype
        with weights_errors():
            if self.recipe.fast:
                fast_dtype = dtype if self.device.type == "cpu" else torch.float32
                network = self._image_tower().fast_form(self.device, fast_dtype)
            elif dtype == torch.bfloat16:
                network = self._in_bfloat16(self._bfloat16_verdict[0] or 0.0)
            else:
                network = self._image_tower().for_inference(self.device, dtype)
        if self._wants_compiling and self.device.type == "cuda":
            clips = drawn_clips(self.recipe.clip_frames, self.recipe.crop_size).to(self.device)
            batch = clips[torch.arange(self.batch_size) % len(clips)]
            network = compiled(network, self.normalised(batch))
        if not self.has_text_tower:  # nothing needs the plain encoder once it has been accelerated
            self._forget("_encoder")
        return lambda clips: network(self.normalised(clips))

    def require_finetunable(self, blocks: int | str | None) -> None:
        """Refuse to finetune the last `blocks` (`all` or None: everything) if that would fail later."""
        self.split(blocks if isinstance(blocks, int) else None, torch.float32)

    def split(self, blocks: int | None, dtype: torch.dtype | None = None) -> SplitNetwork:
        """Return a new copy of the network to finetune. The extractor lets go of its own, to make room.

        The frozen front runs in `dtype`, by default the extractor's.
        """
        recipe, dtype = self.recipe, dtype or self.dtype
        self._forget(*_LOADED_ON_DEMAND)
        if self.device.type == "cpu":
            keep_freed_memory()
        with weights_errors():
            return self.load_encoder().split(blocks, recipe.clip_frames, recipe.crop_size, self.device, dtype)

    def _forget(self, *cached_properties: str) -> None:
        for name in cached_properties:
            vars(self).pop(name, None)

    def running(self, network: Network) -> Self:
        """Return a copy that gives the pixels to `network` instead. Its features must not be stored."""
        other = copy.copy(self)
        other._network = network
        return other

    def continuing(self, stored: FeatureSpec | None) -> Self:
        """Return the extractor that adds to the `stored` features: this, or a copy with their settings."""
        recipe = self.recipe.continuing(stored)
        if recipe == self.recipe:
            return self
        other = copy.copy(self)
        other.recipe = recipe
        if recipe.bfloat16 != self.recipe.bfloat16:
            other._forget("dtype", "_network")
        return other

    def load(self) -> None:
        """Load the network now, rather than for the first batch."""
        _ = self._network

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Map texts to unit vectors (texts, dim). An encoder without a text tower borrows that of `clip`."""
        with weights_errors():
            return functional.normalize(self._text_tower.checked_texts(texts).float(), dim=1)

    @torch.inference_mode()
    def encode(self, clips: Tensor, *, repeatable: bool = True) -> Tensor:
        """Map pixels (clips, clip_frames, 3, S, S), 0 to 255 on the device, to float32 (clips, dim).

        Unless `repeatable`, a short batch is not padded: that is quicker, but may round differently.
        """
        while True:
            try:
                return torch.cat(
                    [self._encode_batch(batch, repeatable) for batch in clips.split(self.batch_size)]
                )
            except torch.OutOfMemoryError:
                self.halve_batches()

    def halve_batches(self) -> None:
        """Halve the batch size after the device has run out of memory."""
        if self.batch_size == 1:
            raise InputError(f"{self.device} is out of memory; free some or use --device cpu")
        self.batch_size //= 2
        log.warning("%s is short of memory; batches now hold %d inputs", self.device, self.batch_size)

    def _encode_batch(self, clips: Tensor, pad: bool) -> Tensor:
        count = len(clips)
        # One shape for every batch: a clip's features then do not depend on which clips came with it.
        if pad and count < self.batch_size:
            clips = torch.cat([clips, clips.new_zeros(self.batch_size - count, *clips.shape[1:])])
        with weights_errors():
            return self._network(clips)[:count].float()
