"""`timm:NAME`: any of timm's image models, up to what its classifier reads."""

import math
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from ..weights.checkpoints import HubFile, WeightsError, first_line
from .base import OWN, Preprocessing, fixed_seed, require_own, restore_strictly
from .library import LibraryEncoder
from .registry import register_encoder

_PREFIX = "timm:"


def _config(name: str) -> Any:
    """Return what timm records about a model's weights. Nothing is downloaded."""
    import timm

    model = name.removeprefix(_PREFIX).removeprefix("timm/")  # as the hub spells it
    try:
        config = timm.models.get_pretrained_cfg(model) if timm.is_model(model) else None
    except RuntimeError:  # an unknown tag
        config = None
    if config is None:
        similar = timm.list_pretrained(f"{model.partition('.')[0]}*")[:3] or ["resnet18.a1_in1k"]
        raise WeightsError(f"timm has no model '{model}'; use a name such as {', '.join(similar)}")
    config.architecture = model.partition(".")[0]
    return config


@register_encoder(_PREFIX)
class TimmEncoder(LibraryEncoder):
    """Maps images (batch, 3, size, size) to timm's pooled features."""

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    @classmethod
    def full_name(cls, name: str) -> str:
        """Spell out the tag, since timm may change which is the default."""
        config = _config(name)
        return _PREFIX + ".".join(filter(None, [config.architecture, config.tag]))

    @classmethod
    def preprocessing_of(cls, name: str, pretrained: str | None) -> Preprocessing:
        config = _config(name)
        channels, height, width = config.input_size
        is_square_rgb = channels == 3 and height == width
        if not is_square_rgb or config.crop_mode == "border" or config.interpolation == "nearest":
            raise WeightsError(f"no recipe can prepare images as {name} was trained; use another model")
        side = math.floor(height / config.crop_pct)
        is_squashed = config.crop_mode == "squash"
        return Preprocessing(
            crop_size=height,
            short_side=None if is_squashed else side,
            frame_size=(side, side) if is_squashed else None,
            resize=f"{config.interpolation}-antialias",
            mean=config.mean,
            std=config.std,
        )

    @classmethod
    def takes_clips(cls, name: str) -> bool:
        return False

    @classmethod
    def default_pretrained(cls, name: str) -> str | None:
        return OWN if _config(name).hf_hub_id else None

    @classmethod
    def published_weights(cls, name: str, pretrained: str) -> HubFile:
        require_own(name, pretrained)
        config = _config(name)
        if not config.hf_hub_id:
            raise WeightsError(f"{name} has no weights on the hub; pass a file with --weights")
        if config.hf_hub_filename:
            return HubFile(config.hf_hub_id, config.hf_hub_filename)
        return HubFile(config.hf_hub_id, "model.safetensors", fallback="pytorch_model.bin")

    @classmethod
    def build(cls, name: str) -> Self:
        import timm

        return cls(timm.create_model(cls.full_name(name).removeprefix(_PREFIX), num_classes=0))

    def restore(self, tensors: dict[str, Tensor], path: Path) -> None:
        own = self.model.state_dict()
        if not own.keys() <= tensors.keys():
            tensors = self._converted(tensors, path)
        classifiers = self.model.pretrained_cfg.get("classifier") or ()
        classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
        heads = {classifier.partition(".")[0] for classifier in classifiers}
        kept = {key: t for key, t in tensors.items() if key in own or key.partition(".")[0] not in heads}
        restore_strictly(self.model, kept, path, self.encoder_name)

    def _converted(self, tensors: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
        """Let timm rename the tensors of a file in its original maker's layout. It is strict about them."""
        import timm

        name = self.full_name(self.encoder_name)
        try:
            if not tensors:  # timm would download its own instead
                raise ValueError("it is empty")
            with fixed_seed():
                model = timm.create_model(
                    name.removeprefix(_PREFIX),
                    pretrained=True,
                    pretrained_cfg_overlay={"state_dict": tensors},
                )
        except Exception as error:  # each architecture has a converter of its own
            raise WeightsError(
                f"{path}: does not fit {name} ({first_line(error)}); give weights of that network"
            ) from error
        return model.state_dict()
