"""The contract that every encoder keeps, with defaults that make a plain PyTorch module one."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

import torch
from torch import Tensor, nn

from ..accel.fusing import fused
from ..registry import PluginError
from ..weights.checkpoints import HubFile, WeightsError, check_fit, first_line, read_checkpoint
from ..weights.downloads import PublishedFile, cache_tensors
from .trainable import SplitNetwork, train_last_blocks

CLIP_TEXT_TEMPERATURE = 0.01
_CPU = torch.device("cpu")

OWN = "own"
"""As a recipe's `pretrained`: the one set of weights that belongs to the encoder's name."""

Network = Callable[[Tensor], Tensor]
"""Maps a batch of normalised inputs to features (batch, dim)."""


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How frames become an encoder's input. Each field is the recipe's field of the same name."""

    crop_size: int = 224
    short_side: int | None = None
    """Without this or `frame_size`, the short side is resized to `crop_size`."""
    frame_size: tuple[int, int] | None = None  # width, height
    resize: str = "bicubic-antialias"
    centring: Literal["round", "floor"] = "round"
    colour: Literal["rgb", "bgr"] = "rgb"
    pixel_max: Literal[1, 255] = 1
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    clip_frames: int = 1
    frame_step: int = 1


class ImageTower(Protocol):
    """The part of an `Encoder` that extraction needs."""

    def require_crop_size(self, crop_size: int) -> None: ...

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Network: ...

    def fast_form(self, device: torch.device, dtype: torch.dtype = ...) -> Network: ...


class Encoder(nn.Module):
    """A network that maps normalised pixels to features (batch, dim).

    A subclass needs `preprocessing` and `forward`, and makes its layers in an `__init__` without arguments.
    `forward` takes images (batch, 3, size, size), or clips (batch, 3, frames, size, size) if `clip_frames`
    is above one. It is called in eval mode, by several threads at once.

    The class methods say what is known before a network is built. They take the encoder's name, since one
    class may serve a whole family.
    """

    preprocessing: ClassVar[Preprocessing]
    finetune_learning_rate: ClassVar[float] = 1e-5
    text_temperature: float = CLIP_TEXT_TEMPERATURE
    """What cosines between features and `embed_texts` are divided by."""
    encoder_name: str
    """The name that it was loaded by."""

    def blocks(self) -> Sequence[nn.Module]:
        """List the modules that `--blocks` counts. What runs after the last of them trains with them."""
        return []

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Map texts to vectors (texts, dim) in the features' space. Defining this gives a text tower."""
        raise NotImplementedError

    @cached_property
    def dim(self) -> int:
        """The length of a feature vector. Unless a subclass sets it, a blank input is run to find it."""
        with torch.no_grad():
            return self.checked_features(self._usual_blank()).shape[1]

    # What a name stands for.

    @classmethod
    def full_name(cls, name: str) -> str:
        """Return the spelling of `name` that recipes record, or refuse a name that the family lacks."""
        return name

    @classmethod
    def preprocessing_of(cls, name: str, pretrained: str | None) -> Preprocessing | None:
        """Return the preprocessing that the weights were trained with, or None if a recipe must give it."""
        if not isinstance(preprocessing := getattr(cls, "preprocessing", None), Preprocessing):
            raise PluginError(f"the encoder '{name}' needs a line such as `preprocessing = Preprocessing()`")
        return preprocessing

    @classmethod
    def takes_clips(cls, name: str) -> bool:
        """Say whether `forward` takes clips, with a time axis, rather than images."""
        preprocessing = cls.preprocessing_of(name, OWN)
        return preprocessing is not None and preprocessing.clip_frames > 1

    @classmethod
    def has_text_tower(cls, name: str) -> bool:
        """Say whether `embed_texts` works."""
        return cls.embed_texts is not Encoder.embed_texts

    @classmethod
    def has_fast_form(cls, name: str) -> bool:
        """Say whether `fast_form` works."""
        return cls.fast_form is not Encoder.fast_form

    @classmethod
    def require_input(cls, name: str, clip_frames: int, crop_size: int) -> None:
        """Refuse a shape of input that the network is known not to take."""
        if clip_frames > 1 and not cls.takes_clips(name):
            raise WeightsError(f"{name} takes single frames; set clip_frames to 1, or use a video encoder")

    # Weights.

    @classmethod
    def default_pretrained(cls, name: str) -> str | None:
        """Name the weights of a recipe that names none."""
        return OWN

    @classmethod
    def published_weights(cls, name: str, pretrained: str) -> HubFile | PublishedFile | None:
        """Say where the weights called `pretrained` are downloaded from, or None if nowhere."""
        require_own(name, pretrained)
        return None

    @classmethod
    def fetch_weights(cls, name: str, pretrained: str) -> Path:
        """Return a file of the weights called `pretrained`: published ones, or those of `__init__`."""
        if published := cls.published_weights(name, pretrained):
            return published.fetch()
        return cache_tensors(cls._seeded_build(name).checkpoint())

    @classmethod
    def random_weights(cls, name: str) -> Path:
        """Return a file of seeded random weights."""
        encoder = cls._seeded_build(name)
        with fixed_seed(), torch.no_grad():
            encoder.randomise()
        return cache_tensors(encoder.checkpoint())

    @classmethod
    def build(cls, name: str) -> Self:
        """Make the network with the weights that `__init__` gives it."""
        return cls()

    @classmethod
    def load(cls, name: str, weights: Path) -> Self:
        """Make the network with the weights in a file, in eval mode on the CPU."""
        encoder = cls._seeded_build(name)
        encoder.restore(read_checkpoint(weights), weights)
        return encoder

    def randomise(self) -> None:
        """Draw every weight afresh, since `__init__` may have brought trained ones."""
        for weight in self.parameters():
            weight.normal_(std=0.02)
        for module in self.modules():
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()

    def checkpoint(self) -> dict[str, Tensor]:
        """Return the present weights, as `load` reads them once they are saved."""
        return unshared(self.state_dict())

    def restore(self, tensors: dict[str, Tensor], path: Path) -> None:
        """Take on exactly the `tensors` that were read from `path`."""
        restore_strictly(self, tensors, path, self.encoder_name)

    # Running.

    def require_crop_size(self, crop_size: int) -> None:
        """Refuse a size of crop that only the loaded network is known not to take."""

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Network:
        """Return `forward` on `device`, as fast as it can be made. The encoder itself stays on the CPU."""
        if device.type == "cpu" and (network := self._fused(dtype)):
            return network
        placed = self if device.type == "cpu" else copy.deepcopy(self).to(device)

        @torch.inference_mode()
        def encode(inputs: Tensor) -> Tensor:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                return placed.checked_features(inputs.contiguous())

        return encode

    def partly_bfloat16(self, float32_share: float) -> Network:
        """Return `forward` for the CPU, with a leading share of its layers in float32 and the rest halved."""
        return self._fused(torch.bfloat16, float32_share) or self.for_inference(_CPU, torch.bfloat16)

    def checked_texts(self, texts: Sequence[str]) -> Tensor:
        """Run `embed_texts`, and explain a failure or a result that is not (texts, dim)."""
        call = f"the encoder '{self.encoder_name}', given {len(texts)} texts,"
        return _vectors(lambda: self.embed_texts(texts), len(texts), call, "embed_texts", "correct it")

    def outline(self) -> dict[str, Any] | None:
        """Return what `from_outline` needs besides the weights, as JSON holds it, if the family has that."""
        return None

    @classmethod
    def from_outline(cls, outline: dict[str, Any], weights: Path) -> ImageTower:
        """Make the image tower of weights that `load` has accepted before, in less time than that takes."""
        raise NotImplementedError

    def fast_form(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Network:
        """Return the approximation of `forward` that `--fast` asks for. Parts of it may run in `dtype`."""
        raise WeightsError(f"{self.encoder_name} has no fast form; leave out --fast")

    def split(
        self, blocks: int | None, clip_frames: int, crop_size: int, device: torch.device, dtype: torch.dtype
    ) -> SplitNetwork:
        """Give the encoder up to finetuning its last `blocks`, or with None all of it, on such inputs."""
        blank = self.to(device)._blank(clip_frames, crop_size).to(device)
        train_last_blocks(
            self, self.blocks(), blocks, lambda: self.checked_features(blank), self.encoder_name
        )
        return SplitNetwork(None, _Contiguous(self), self.checkpoint)

    def __setattr__(self, name: str, value: Any) -> None:
        # PyTorch would accept the layer, and then find the method in its place.
        if isinstance(value, nn.Module) and hasattr(Encoder, name):
            raise PluginError(f"`self.{name}` is a part of every Encoder; give that layer another name")
        super().__setattr__(name, value)

    @classmethod
    def _seeded_build(cls, name: str) -> Self:
        try:
            with fixed_seed():
                encoder = cls.build(name).eval()
        except (WeightsError, MemoryError):
            raise
        except Exception as error:  # a user's or a library's code may raise anything
            raise PluginError(f"the encoder '{name}' cannot be built ({first_line(error)})") from error
        encoder.encoder_name = name
        return encoder

    def _blank(self, clip_frames: int, crop_size: int) -> Tensor:
        frames = [clip_frames] if self.takes_clips(self.encoder_name) else []
        return torch.zeros(1, 3, *frames, crop_size, crop_size)

    def _usual_blank(self) -> Tensor:
        preprocessing = self.preprocessing_of(self.encoder_name, OWN)
        assert preprocessing
        return self._blank(preprocessing.clip_frames, preprocessing.crop_size)

    def _fused(self, dtype: torch.dtype, float32_share: float = 0.0) -> Network | None:
        with fixed_seed():
            return fused(self, Encoder.checked_features, self._usual_blank().normal_(), dtype, float32_share)

    def checked_features(self, inputs: Tensor) -> Tensor:
        """Run `forward`, and explain a failure or a result that is not (batch, dim)."""
        call = f"the encoder '{self.encoder_name}', given inputs shaped {tuple(inputs.shape)},"
        return _vectors(lambda: self(inputs), len(inputs), call, "forward", "correct it or the recipe")


def _vectors(run: Callable[[], object], count: int, call: str, method: str, remedy: str) -> Tensor:
    """Return the result of a user's `method`, and explain a failure or a result that is not (count, dim)."""
    try:
        vectors = run()
    except (WeightsError, torch.OutOfMemoryError, MemoryError):
        raise
    except Exception as error:
        raise PluginError(f"{call} fails ({first_line(error)}); {remedy}") from error
    if not isinstance(vectors, Tensor) or vectors.shape[:-1] != (count,):
        found = tuple(vectors.shape) if isinstance(vectors, Tensor) else type(vectors).__name__
        raise PluginError(f"{call} returns {found}; make its `{method}` return (batch, dim)")
    return vectors


class _Contiguous(nn.Module):
    """Gives an encoder contiguous inputs, as `for_inference` does, so that its `forward` may use `view`."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.encoder(inputs.contiguous())


def require_own(name: str, pretrained: str) -> None:
    """Refuse a choice of weights where the encoder's name has already made it."""
    if pretrained != OWN:
        raise WeightsError(f"pretrained is '{pretrained}', but {name} names its own weights; leave that out")


@contextmanager
def fixed_seed() -> Iterator[None]:
    """Draw the same random numbers every time, and leave the program's own as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def unshared(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors so that safetensors can save them, even if they are tied."""
    return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}


def restore_strictly(network: nn.Module, tensors: dict[str, Tensor], path: Path, name: str) -> None:
    """Copy exactly these tensors into `network`. Weights that are tied stay so."""
    # Reading a file strips the prefix that DataParallel adds, and so also that of a layer called `module`.
    own = {key.removeprefix("module."): tensor for key, tensor in network.state_dict().items()}
    check_fit(own, tensors, path, name)
    network.load_state_dict({key: tensors[key.removeprefix("module.")] for key in network.state_dict()})
