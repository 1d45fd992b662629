"""The image and text towers of any open_clip model."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..accel.clip_shortcuts import encode_unpadded_text, shortcut_failure
from ..accel.fast_vit import fast_vit
from ..accel.vit import InferenceViT
from ..weights.checkpoints import HubFile, WeightsError, load_strictly, read_checkpoint
from .trainable import SplitNetwork, ViTTail, trainable
from .video import describe

log = logging.getLogger(__name__)

_TEXT_BATCH = 64
# A tower whose config sets nothing but these is OpenAI's architecture, which the shortcuts here assume.
_PLAIN_VISION = {"image_size", "layers", "width", "head_width", "patch_size", "mlp_ratio"}
_PLAIN_TEXT = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}
_PLAIN_MODEL = {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
# Sizes, masks and indices that some files store and that the config already decides.
_NOT_WEIGHTS = {"input_resolution", "context_length", "vocab_size", "attn_mask", "position_ids"}


class ImageTower(Protocol):
    """Normalised images (batch, 3, image_size, image_size) to embeddings (batch, dim). No gradients."""

    image_size: int

    def __call__(self, images: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class PretrainedClip:
    """Where a pretrained model's weights are, and how its images were prepared."""

    file: HubFile
    size: int
    mean: tuple[float, ...]  # of RGB in 0..1
    std: tuple[float, ...]
    interpolation: str  # "bicubic" or "bilinear"
    resize_mode: str  # "shortest" (then a centre crop) or "squash"


def pretrained_clip(name: str, tag: str) -> PretrainedClip:
    """What open_clip records for a model name and pretrained tag. Nothing is downloaded."""
    import open_clip

    config = _config(name)
    published = open_clip.get_pretrained_cfg(name, tag)
    if not published.get("hf_hub"):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(name))
        remedy = f"use one of {tags}" if tags else "it has none, so pass a file with --weights"
        raise WeightsError(f"{name} has no pretrained tag '{tag}'; {remedy}")
    if published.get("quick_gelu") and not config.get("quick_gelu"):  # they would load, and be subtly wrong
        raise WeightsError(f"the '{tag}' weights of {name} need QuickGELU; use the encoder {name}-quickgelu")
    repository, _, file_name = published["hf_hub"].rpartition("/")
    if file_name:
        file = HubFile(repository, file_name)
    else:
        file = HubFile(repository, "open_clip_model.safetensors", fallback="open_clip_pytorch_model.bin")
    mean, std = tuple(published["mean"]), tuple(published["std"])
    return PretrainedClip(
        file, _image_size(config), mean, std, published["interpolation"], published["resize_mode"]
    )


def _config(name: str) -> dict[str, Any]:
    import open_clip  # takes seconds, which commands that work on stored features should not pay

    if name not in open_clip.list_models():
        raise WeightsError(f"unknown encoder '{name}'; use an open_clip name such as ViT-B-16-quickgelu")
    config = open_clip.get_model_config(name)
    if "vision_cfg" not in config or "genlip_cfg" in config:
        raise WeightsError(f"{name} gives no image embeddings; use an encoder such as ViT-B-16-quickgelu")
    return config


def is_plain_vit(name: str) -> bool:
    vision = _config(name)["vision_cfg"]
    return vision.keys() <= _PLAIN_VISION and isinstance(vision.get("layers", 0), int)


def _image_size(config: dict[str, Any]) -> int:
    size = config["vision_cfg"].get("image_size", 224)  # open_clip's default
    if not isinstance(size, int):
        raise WeightsError(f"the encoder's image_size is {size}, but crops are square; make it one number")
    return size


def _create(name: str) -> Any:
    """Any architecture, with real storage: some hold tables that their files do not."""
    import open_clip

    theirs = logging.getLogger(open_clip.create_model.__module__)
    was_disabled, theirs.disabled = theirs.disabled, True  # it would warn that the weights are random
    try:
        with torch.random.fork_rng(devices=[]):
            return open_clip.create_model(name, pretrained_text=False)
    except (ImportError, OSError, RuntimeError) as error:
        raise _incomplete(f"build {name}", error) from error
    finally:
        theirs.disabled = was_disabled


def _incomplete(action: str, error: Exception) -> WeightsError:
    reason = str(error).partition("\n")[0]
    return WeightsError(
        f"open_clip cannot {action} ({reason}); "
        "some models need `pip install transformers` and access to the Hugging Face hub"
    )


def random_clip_tensors(name: str) -> dict[str, Tensor]:
    """open_clip's own initialisation, from a fixed seed."""
    _config(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return dict(_create(name).state_dict())


class _OwnForward(nn.Module):
    def __init__(self, visual: Any, image_size: int) -> None:
        super().__init__()
        self.visual, self.image_size = visual, image_size

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.visual(images.to(next(self.parameters()).dtype))
        if isinstance(outputs, dict):  # captioning models return their tokens too, in one of two ways
            return outputs["pooled"]
        return outputs if isinstance(outputs, Tensor) else outputs[0]


class Clip:
    def __init__(self, name: str, weights: Path) -> None:
        import open_clip

        config = _config(name)
        self.image_size = _image_size(config)
        self.dim: int = config["embed_dim"]
        self._name = name
        self._plain_vision = is_plain_vit(name)
        self._plain_text = config.keys() <= _PLAIN_MODEL and config["text_cfg"].keys() <= _PLAIN_TEXT
        tensors = read_checkpoint(weights)
        if not any(key.startswith("visual.") for key in tensors):
            raise WeightsError(
                f"{weights}: does not fit {name} ({describe(tensors)}); give weights of {name}"
            )
        if self._plain_vision or self._plain_text:
            self._try_shortcuts(config.get("quick_gelu", False))
        if self._plain_vision and self._plain_text:
            with torch.device("meta"):  # skips a random initialisation that the file would replace
                self._model = open_clip.CLIP(**config)
        else:
            self._model = _create(name)
        self._model.eval().requires_grad_(False)
        load_strictly(self._model, self._as_expected(tensors), weights, name)

    def _try_shortcuts(self, quick_gelu: bool) -> None:
        if failure := shortcut_failure(quick_gelu):
            log.warning("this open_clip's models are unfamiliar (%s); using its own, slower code", failure)
            self._plain_vision = self._plain_text = False

    def _require_plain_vision(self, option: str) -> None:
        if not self._plain_vision:
            raise WeightsError(
                f"{option} needs a plain ViT, which this open_clip's {self._name} is not; "
                "leave that out, or install open_clip_torch 4.3"
            )

    def _as_expected(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Evens out the harmless ways in which published files differ from the model's own state dict."""
        from open_clip.model import convert_to_custom_text_state_dict

        expected = self._model.state_dict()
        tensors = {
            k: t for k, t in tensors.items() if k in expected or k.rpartition(".")[2] not in _NOT_WEIGHTS
        }
        if "positional_embedding" in tensors and "positional_embedding" not in expected:
            tensors = convert_to_custom_text_state_dict(tensors)
        for key in {"logit_scale", "logit_bias"} & tensors.keys() & expected.keys():
            if tensors[key].numel() == 1:
                tensors[key] = tensors[key].reshape(expected[key].shape)
        return tensors

    def image_tower(self, device: torch.device, dtype: torch.dtype) -> ImageTower:
        if self._plain_vision:
            return InferenceViT(self._model.visual, device, dtype)
        return _OwnForward(copy.deepcopy(self._model.visual), self.image_size).to(device, dtype)

    def fast_image_tower(self, device: torch.device, dtype: torch.dtype) -> ImageTower:
        """The tower of a plain ViT in 8-bit integers. It never stands exact features in for them."""
        self._require_plain_vision("--fast")
        return fast_vit(self._model.visual, device)

    def split(self, blocks: int | None, device: torch.device, dtype: torch.dtype) -> SplitNetwork:
        """The image tower, whose last `blocks` transformer blocks then belong to the result."""
        visual, checkpoint = self._model.visual, self._model.state_dict
        if blocks:
            self._require_plain_vision("finetuning only the last blocks")
        if not blocks or blocks > len(visual.transformer.resblocks):
            return SplitNetwork(None, trainable(_OwnForward(visual, self.image_size), device), checkpoint)
        front = InferenceViT(visual, device, dtype, len(visual.transformer.resblocks) - blocks)
        return SplitNetwork(front.tokens, trainable(ViTTail(visual, blocks), device), checkpoint)

    @property
    def text_temperature(self) -> float:
        return float(self._model.logit_scale.neg().exp())

    @cached_property
    def _tokenizer(self) -> Any:
        """Made on first use, since some need a download that extracting features does not."""
        import open_clip

        try:
            return open_clip.get_tokenizer(self._name)
        except (ImportError, OSError) as error:
            raise _incomplete(f"make the tokenizer of {self._name}", error) from error

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors (texts, dim), computed on the CPU. Words past the model's context are cut."""
        encode = partial(encode_unpadded_text, self._model) if self._plain_text else self._model.encode_text
        embeddings = [encode(tokens) for tokens in self._tokenizer(list(texts)).split(_TEXT_BATCH)]
        return functional.normalize(torch.cat(embeddings), dim=1)
