"""The image and text towers of any open_clip model."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..accel.clip_shortcuts import shortcut_failure
from ..accel.fast_vit import fast_vit
from ..accel.text import InferenceText
from ..accel.vit import InferenceViT, ViTShape, weights_under
from ..weights.checkpoints import HubFile, WeightsError, load_strictly, read_checkpoint
from ..weights.downloads import cache_random_tensors
from .base import Encoder, ImageTower, Network, Preprocessing, fixed_seed
from .layouts import misfit
from .registry import UNPREFIXED, register_encoder
from .trainable import SplitNetwork, ViTTail, WholeViT, trainable

log = logging.getLogger(__name__)

_TEXT_BATCH = 64
_DEFAULT_MODEL = "ViT-B-16-quickgelu"
# A tower whose config sets nothing but these is OpenAI's architecture, which the shortcuts here assume.
_PLAIN_VISION = {"image_size", "layers", "width", "head_width", "patch_size", "mlp_ratio"}
_PLAIN_TEXT = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}
_PLAIN_MODEL = {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
_NO_TEXT = {"context_length": 1, "vocab_size": 1, "width": 8, "heads": 1, "layers": 1}
# Sizes, masks and indices that some files store and that the config already decides.
_NOT_WEIGHTS = {"input_resolution", "context_length", "vocab_size", "attn_mask", "position_ids"}


def _published(name: str, tag: str) -> dict[str, Any]:
    """Return what open_clip records for a model and a pretrained tag. Nothing is downloaded."""
    import open_clip

    config = _config(name)
    published = open_clip.get_pretrained_cfg(name, tag)
    if not published.get("hf_hub"):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(name))
        remedy = f"use one of {tags}" if tags else "it has none, so pass a file with --weights"
        raise WeightsError(f"{name} has no pretrained tag '{tag}'; {remedy}")
    if published.get("quick_gelu") and not config.get("quick_gelu"):  # they would load, and be subtly wrong
        raise WeightsError(f"the '{tag}' weights of {name} need QuickGELU; use the encoder {name}-quickgelu")
    return published


def _config(name: str) -> dict[str, Any]:
    import open_clip  # takes seconds, which commands that work on stored features should not pay

    if name not in open_clip.list_models():
        raise WeightsError(
            f"unknown encoder '{name}'; pass the file that registers it with --plugin, or use timm:NAME, "
            "hf:REPO, pytorchvideo:NAME or an open_clip name such as ViT-B-16-quickgelu"
        )
    config = open_clip.get_model_config(name)
    if "vision_cfg" not in config or "genlip_cfg" in config:
        raise WeightsError(f"{name} gives no image embeddings; use an encoder such as ViT-B-16-quickgelu")
    return config


def is_plain_vit(name: str) -> bool:
    """Say whether a model's image tower is OpenAI's vision transformer."""
    vision = _config(name)["vision_cfg"]
    return vision.keys() <= _PLAIN_VISION and isinstance(vision.get("layers", 0), int)


def _image_size(config: dict[str, Any]) -> int:
    size = config["vision_cfg"].get("image_size", 224)  # open_clip's default
    if not isinstance(size, int):
        raise WeightsError(f"the encoder's image_size is {size}, but crops are square; make it one number")
    return size


def _create(name: str, **overrides: Any) -> Any:
    """Build any architecture, with real storage, as some hold tables that their files do not."""
    import open_clip

    theirs = logging.getLogger(open_clip.create_model.__module__)
    was_disabled, theirs.disabled = theirs.disabled, True  # it would warn that the weights are random
    try:
        with fixed_seed():
            return open_clip.create_model(name, pretrained_text=False, **overrides)
    except (ImportError, OSError, RuntimeError) as error:
        raise _incomplete(f"build {name}", error) from error
    finally:
        theirs.disabled = was_disabled


def _tokenizer_options(name: str) -> dict[str, Any]:
    """Keep transformers from asking timm's repositories for a config.json, which they do not have.

    Through a mirror of the hub, it takes that file's absence for a failed connection.
    """
    if not _config(name)["text_cfg"].get("hf_tokenizer_name", "").startswith("timm/"):
        return {}
    import transformers

    return {"config": transformers.PretrainedConfig()}


def _incomplete(action: str, error: Exception) -> WeightsError:
    reason = str(error).partition("\n")[0]
    return WeightsError(
        f"open_clip cannot {action} ({reason}); "
        "some models need `pip install transformers` and access to the Hugging Face hub"
    )


class _OwnForward(nn.Module):
    """Runs an image tower by open_clip's own code."""

    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.visual(images.to(next(self.parameters()).dtype))
        if isinstance(outputs, dict):  # captioning models return their tokens too, in one of two ways
            return outputs["pooled"]
        return outputs if isinstance(outputs, Tensor) else outputs[0]


@dataclass(frozen=True)
class _PlainViT:
    """The image tower of a plain model. It needs nothing of open_clip, which takes seconds to import."""

    name: str
    weights: dict[str, Tensor]
    shape: ViTShape

    def require_crop_size(self, crop_size: int) -> None:
        _require_crop_size(self.name, self.shape.image_size, crop_size)

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Network:
        return InferenceViT(self.weights, self.shape, device, dtype)

    def fast_form(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Network:
        return fast_vit(self.weights, self.shape, device, dtype)


class _OtherTower(Encoder):
    """Any image tower, by open_clip's own code. The text tower, which is often the larger, is left out."""

    def __init__(self, name: str, visual: Any) -> None:
        super().__init__()
        self.encoder_name, self._image_size = name, _image_size(_config(name))
        self.tower = _OwnForward(visual)

    def forward(self, images: Tensor) -> Tensor:
        return self.tower(images)

    def require_crop_size(self, crop_size: int) -> None:
        _require_crop_size(self.encoder_name, self._image_size, crop_size)

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Network:
        if device.type == "cpu":
            return super().for_inference(device, dtype)
        return copy.deepcopy(self.tower).to(device, dtype)

    def _usual_blank(self) -> Tensor:
        return torch.zeros(1, 3, self._image_size, self._image_size)


def _require_crop_size(name: str, image_size: int, crop_size: int) -> None:
    if crop_size != image_size:
        raise WeightsError(
            f"{name} takes {image_size}-pixel crops, but the recipe's crop_size is {crop_size}; "
            "change the recipe"
        )


@register_encoder(UNPREFIXED)
class OpenClip(Encoder):
    """Maps images (batch, 3, size, size), and texts, to embeddings (batch, dim)."""

    def __init__(self, name: str) -> None:
        """Build the architecture. A plain one has no storage until it is given weights."""
        import open_clip

        super().__init__()
        config = _config(name)
        self.encoder_name = name
        self.dim = config["embed_dim"]
        self._plain_vision = is_plain_vit(name)
        self._plain_text = config.keys() <= _PLAIN_MODEL and config["text_cfg"].keys() <= _PLAIN_TEXT
        if self._plain_vision or self._plain_text:
            self._try_shortcuts(config.get("quick_gelu", False))
        if self._plain_vision and self._plain_text:
            with torch.device("meta"):  # skips a random initialisation that the file would replace
                self._model = open_clip.CLIP(**config)
        else:
            self._model = _create(name)

    def forward(self, images: Tensor) -> Tensor:
        return _OwnForward(self._model.visual)(images)

    def blocks(self) -> Sequence[nn.Module]:
        return list(self._model.visual.transformer.resblocks) if self._plain_vision else []

    @classmethod
    def full_name(cls, name: str) -> str:
        name = name.removeprefix(UNPREFIXED)
        _config(name)
        return name

    @classmethod
    def preprocessing_of(cls, name: str, pretrained: str | None) -> Preprocessing | None:
        if pretrained is None:
            return None
        published, size = _published(name, pretrained), _image_size(_config(name))
        return Preprocessing(
            crop_size=size,
            frame_size=(size, size) if published["resize_mode"] == "squash" else None,
            resize=f"{published['interpolation']}-antialias",
            mean=tuple(published["mean"]),
            std=tuple(published["std"]),
        )

    @classmethod
    def takes_clips(cls, name: str) -> bool:
        return False

    @classmethod
    def has_fast_form(cls, name: str) -> bool:
        return name == _DEFAULT_MODEL or is_plain_vit(name)  # the first spares importing open_clip

    @classmethod
    def default_pretrained(cls, name: str) -> None:
        return None

    @classmethod
    def published_weights(cls, name: str, pretrained: str) -> HubFile:
        repository, _, file_name = _published(name, pretrained)["hf_hub"].rpartition("/")
        if file_name:
            return HubFile(repository, file_name)
        return HubFile(repository, "open_clip_model.safetensors", fallback="open_clip_pytorch_model.bin")

    @classmethod
    def random_weights(cls, name: str) -> Path:
        return cache_random_tensors(cls.full_name(name), lambda: dict(_create(name).state_dict()))

    @classmethod
    def load(cls, name: str, weights: Path) -> Self:
        _config(name)  # an unknown name matters more than what the file holds
        tensors = read_checkpoint(weights)
        if not any(key.startswith("visual.") for key in tensors):
            raise misfit(tensors, weights, name)
        encoder = cls(name).eval().requires_grad_(False)
        load_strictly(encoder._model, encoder._as_expected(tensors), weights, name)
        encoder.text_temperature = float(encoder._model.logit_scale.neg().exp())
        return encoder

    def checkpoint(self) -> dict[str, Tensor]:
        return self._model.state_dict()

    def require_crop_size(self, crop_size: int) -> None:
        _require_crop_size(self.encoder_name, _image_size(_config(self.encoder_name)), crop_size)

    def _try_shortcuts(self, quick_gelu: bool) -> None:
        if failure := shortcut_failure(quick_gelu):
            log.warning("this open_clip's models are unfamiliar (%s); using its own, slower code", failure)
            self._plain_vision = self._plain_text = False

    def _require_plain_vision(self, option: str) -> None:
        if not self._plain_vision:
            raise WeightsError(
                f"{option} needs a plain ViT, which this open_clip's {self.encoder_name} is not; "
                "leave that out, or install open_clip_torch 4.3"
            )

    def _as_expected(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Even out the harmless ways in which published files differ from the state dict."""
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

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Network:
        if self._plain_vision:
            return self._plain_vit().for_inference(device, dtype)
        return _OtherTower(self.encoder_name, self._model.visual).for_inference(device, dtype)

    def partly_bfloat16(self, float32_share: float) -> Network:
        return _OtherTower(self.encoder_name, self._model.visual).partly_bfloat16(float32_share)

    def _plain_vit(self) -> _PlainViT:
        visual = self._model.visual
        return _PlainViT(self.encoder_name, visual.state_dict(), ViTShape.of(visual))

    def outline(self) -> dict[str, Any] | None:
        if self._plain_vision:
            return {"name": self.encoder_name, "shape": asdict(ViTShape.of(self._model.visual))}
        if is_plain_vit(self.encoder_name):  # its trial has failed, which `fast_form` has to explain
            return None
        try:
            alone = _create(self.encoder_name, text_cfg=_NO_TEXT).visual
        except Exception:  # some architectures insist on their own text tower
            return None
        is_same = alone.state_dict().keys() == self._model.visual.state_dict().keys()
        return {"name": self.encoder_name, "shape": None} if is_same else None

    @classmethod
    def from_outline(cls, outline: dict[str, Any], weights: Path) -> ImageTower:
        name, visual = outline["name"], weights_under("visual.", read_checkpoint(weights))
        if outline["shape"]:
            floats = {key: tensor.float() for key, tensor in visual.items()}
            return _PlainViT(name, floats, ViTShape(**outline["shape"]))
        alone = _create(name, text_cfg=_NO_TEXT).visual.eval().requires_grad_(False)
        load_strictly(alone, {key: visual[key] for key in alone.state_dict()}, weights, name)
        return _OtherTower(name, alone)

    def fast_form(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Network:
        """Return the tower of a plain ViT in 8-bit integers. Exact features never stand in for these."""
        self._require_plain_vision("--fast")
        return self._plain_vit().fast_form(device, dtype)

    def split(
        self, blocks: int | None, clip_frames: int, crop_size: int, device: torch.device, dtype: torch.dtype
    ) -> SplitNetwork:
        visual, block_count = self._model.visual, len(self.blocks())
        if blocks and not is_plain_vit(self.encoder_name):
            raise WeightsError(f"{self.encoder_name} has no plain ViT blocks to count; use --blocks all")
        if blocks:
            self._require_plain_vision("finetuning only the last blocks")
        if not blocks or blocks > block_count:
            whole = WholeViT(visual) if self._plain_vision else _OwnForward(visual)
            return SplitNetwork(None, trainable(whole, device), self.checkpoint)
        front = InferenceViT(visual.state_dict(), ViTShape.of(visual), device, dtype, block_count - blocks)
        return SplitNetwork(front.tokens, trainable(ViTTail(visual, blocks), device), self.checkpoint)

    @cached_property
    def _tokenizer(self) -> Any:
        """The tokenizer, made on first use: some need a download that extracting features does not."""
        import open_clip

        try:
            return open_clip.get_tokenizer(self.encoder_name, **_tokenizer_options(self.encoder_name))
        except (ImportError, OSError) as error:
            raise _incomplete(f"make the tokenizer of {self.encoder_name}", error) from error

    @cached_property
    def _inference_text(self) -> InferenceText:
        return InferenceText(self._model)

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Map texts to embeddings (texts, dim). Words past the model's context are cut."""
        tokens = self._tokenizer(list(texts))
        if self._plain_text:
            return self._inference_text(tokens)
        return torch.cat([self._model.encode_text(batch) for batch in tokens.split(_TEXT_BATCH)])
