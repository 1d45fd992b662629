"""`hf:REPO`: image, video and CLIP-like models of the transformers library, from the hub or a folder.

Only the library's own classes are used. Code that a repository brings is never run.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..weights.checkpoints import HubFile, WeightsError, first_line, read_checkpoint
from .base import Preprocessing, fixed_seed, require_own
from .hugging_face_preprocessing import read_preprocessing
from .library import LibraryEncoder
from .registry import register_encoder

_PREFIX = "hf:"
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_CLASSIFIERS = ("ForImageClassification", "ForVideoClassification")
_TEXT_BATCH = 64


@contextmanager
def _transformers(action: str) -> Iterator[Any]:
    """Give the library, silenced, and turn its many kinds of failure into one line."""
    try:
        import transformers
    except ImportError as error:
        raise WeightsError("hf: encoders need transformers; `pip install 'transformers>=5'`") from error
    logs = transformers.logging
    verbosity, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield transformers
    except (WeightsError, MemoryError):
        raise
    except Exception as error:
        raise WeightsError(
            f"cannot {action} ({first_line(error)}); give the repository or folder of an image or video "
            "model that transformers runs without remote code"
        ) from error
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()


def _source(name: str) -> str:
    return name.removeprefix(_PREFIX)


def _config(name: str) -> Any:
    with _transformers(f"read the config of {name}") as transformers:
        # A config may name an attention kernel on the hub, which is remote code too.
        config = transformers.AutoConfig.from_pretrained(
            _source(name), trust_remote_code=False, attn_implementation=None
        )
    if getattr(config, "quantization_config", None):
        raise WeightsError(f"{name} is quantised; use the repository of the original model")
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0  # or it would hide patches at random
    return config


def _model_class(config: Any) -> Any:
    """Choose the repository's classifier if it is one, since that knows how its features are pooled."""
    with _transformers(f"find a class for the model type {config.model_type}") as transformers:
        for architecture in config.architectures or []:
            if architecture.endswith(_CLASSIFIERS) and hasattr(transformers, architecture):
                return getattr(transformers, architecture)
        return transformers.MODEL_MAPPING[type(config)]


@cache
def _clip_frames(name: str) -> int | None:
    """Return how many frames a video model takes, or None for an image model."""
    config = _config(name)
    vision = getattr(config, "vision_config", config)
    return getattr(vision, "num_frames", None) or getattr(vision, "frames_per_clip", None)


def _remove_classifier(model: Any) -> None:
    """Remove a classifier's last layer, or else a dense pooler, which most files hold untrained or lack."""
    if type(model).__name__.endswith(_CLASSIFIERS):
        layers = [key for key, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        if classifier := [key for key in layers if "classifier" in key]:
            model.set_submodule(classifier[-1], nn.Identity())
    elif hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None


@register_encoder(_PREFIX)
class TransformersEncoder(LibraryEncoder):
    """Maps images (batch, 3, size, size) or clips (batch, 3, frames, size, size) to one vector each.

    That is a CLIP-like model's embedding, or what a classifier's last layer reads. For a bare backbone it
    is the pooled output, else the class token, else the mean of the tokens.
    """

    def __init__(self, model: Any) -> None:
        _remove_classifier(model)
        super().__init__(model.float())
        self._has_class_token = any(key.endswith("cls_token") for key, _ in model.named_parameters())

    def forward(self, inputs: Tensor) -> Tensor:
        is_video = inputs.ndim == 5
        pixels = inputs.transpose(1, 2) if is_video else inputs
        if hasattr(self.model, "get_text_features"):
            embed = self.model.get_video_features if is_video else self.model.get_image_features
            return embed(pixels).pooler_output
        outputs = self.model(pixels)
        for pooled in ("logits", "pooler_output"):
            if outputs.get(pooled) is not None:
                return outputs[pooled].flatten(1)
        hidden = outputs.last_hidden_state
        if hidden.ndim == 4:  # (batch, channels, height, width)
            return hidden.mean(dim=(2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(dim=1)

    @cached_property
    def _tokenizer(self) -> Any:
        with _transformers(f"read the tokenizer of {self.encoder_name}") as transformers:
            source = _source(self.encoder_name)
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):  # what it makes where the files are missing
            raise WeightsError(f"{source}: has no tokenizer; save the model's own there")
        return tokenizer

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP reads the last position, so it needs the padding that it was trained with.
        length = min(self.model.config.text_config.max_position_embeddings, self._tokenizer.model_max_length)
        embeddings = []
        for start in range(0, len(texts), _TEXT_BATCH):
            batch = list(texts[start : start + _TEXT_BATCH])
            tokens = self._tokenizer(
                batch, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            embeddings.append(self.model.get_text_features(**tokens).pooler_output)
        return torch.cat(embeddings)

    @classmethod
    def full_name(cls, name: str) -> str:
        """Make a folder's path absolute, so that a store or a run finds it from anywhere."""
        folder = Path(_source(name)).expanduser()
        return f"{_PREFIX}{folder.resolve()}" if _source(name) and folder.is_dir() else name

    @classmethod
    def preprocessing_of(cls, name: str, pretrained: str | None) -> Preprocessing:
        clip_frames = _clip_frames(name) or 1
        with _transformers(f"read the preprocessing of {name}") as transformers:
            return read_preprocessing(transformers, _source(name), clip_frames)

    @classmethod
    def takes_clips(cls, name: str) -> bool:
        return _clip_frames(name) is not None

    @classmethod
    def has_text_tower(cls, name: str) -> bool:
        return hasattr(_model_class(_config(name)), "get_text_features")

    @classmethod
    def published_weights(cls, name: str, pretrained: str) -> HubFile:
        require_own(name, pretrained)
        return HubFile(_source(name), *_WEIGHT_FILES)

    @classmethod
    def fetch_weights(cls, name: str, pretrained: str) -> Path:
        folder = Path(_source(name))
        if not folder.is_dir():
            return super().fetch_weights(name, pretrained)
        require_own(name, pretrained)
        for file in _WEIGHT_FILES:
            if (folder / file).is_file():
                return folder / file
        raise WeightsError(f"{folder}: has no {' or '.join(_WEIGHT_FILES)}; save the model there in one file")

    @classmethod
    def build(cls, name: str) -> Self:
        config = _config(name)
        return cls(_model_class(config)(config))

    @classmethod
    def load(cls, name: str, weights: Path) -> Self:
        """Load through transformers, which renames the tensors of older files, but allow no gaps."""
        config, tensors = _config(name), read_checkpoint(weights)
        with _transformers(f"load {weights} into {name}"), fixed_seed():
            model, report = _model_class(config).from_pretrained(
                None,
                config=config,
                state_dict=tensors,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        encoder = cls(model).eval()
        encoder.encoder_name = name
        if problems := _misfits(report, set(model.state_dict())):
            raise WeightsError(
                f"{weights}: does not fit {name} (it has {problems[0]}; {len(problems)} differences in all); "
                "give weights of that network"
            )
        if hasattr(model, "logit_scale"):
            encoder.text_temperature = float(model.logit_scale.detach().neg().exp())
        return encoder


def _misfits(report: dict[str, Any], needed: set[str]) -> list[str]:
    """List a file's faults. It may hold a decoder or a head besides, but not more of the model's layers."""

    def unnumbered(key: str) -> str:
        return re.sub(r"\d+", "", key)

    kinds = set(map(unnumbered, needed))
    problems = [f"no tensor {key}" for key in report["missing_keys"] if key in needed]
    problems += [f"{key} of another shape" for key, *_ in report["mismatched_keys"] if key in needed]
    problems += [f"an unknown tensor {key}" for key in report["unexpected_keys"] if unnumbered(key) in kinds]
    return sorted(problems)
