"""`pytorchvideo:NAME`: the Kinetics-400 models of pytorchvideo's zoo, up to what their classifiers read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from ..weights.checkpoints import WeightsError
from ..weights.downloads import PYTORCHVIDEO_ZOO, PublishedFile
from .base import Preprocessing, require_own, restore_strictly
from .library import LibraryEncoder
from .pytorchvideo_import import import_pytorchvideo
from .registry import register_encoder

_PREFIX = "pytorchvideo:"
_FAST_FRAMES_PER_SLOW = 4  # SlowFast's alpha


@dataclass(frozen=True)
class _ZooModel:
    """A published file, and the clips that it was trained on. The file does not say."""

    file: str
    clip_frames: int
    frame_step: int
    short_side: int = 256
    crop_size: int = 224


ZOO = {
    "c2d_r50": _ZooModel("C2D_8x8_R50", 8, 8),
    "i3d_r50": _ZooModel("I3D_8x8_R50", 8, 8),
    "slow_r50": _ZooModel("SLOW_8x8_R50", 8, 8),
    "slowfast_r50": _ZooModel("SLOWFAST_8x8_R50", 32, 2),
    "slowfast_r101": _ZooModel("SLOWFAST_8x8_R101", 32, 2),
    "slowfast_16x8_r101_50_50": _ZooModel("SLOWFAST_16x8_R101_50_50", 64, 2),
    "csn_r101": _ZooModel("CSN_32x2_R101", 32, 2),
    "r2plus1d_r50": _ZooModel("R2PLUS1D_16x4_R50", 16, 4),
    "x3d_xs": _ZooModel("X3D_XS", 4, 12, 182, 160),
    "x3d_s": _ZooModel("X3D_S", 13, 6, 182, 160),
    "x3d_m": _ZooModel("X3D_M", 16, 5),
    "x3d_l": _ZooModel("X3D_L", 16, 5, 356, 312),
    "mvit_base_16x4": _ZooModel("MVIT_B_16x4", 16, 4, 224),
    "mvit_base_32x3": _ZooModel("MVIT_B_32x3_f294077834", 32, 3, 224),
}


def _zoo_model(name: str) -> _ZooModel:
    if (model := name.removeprefix(_PREFIX)) not in ZOO:
        raise WeightsError(f"pytorchvideo has no model '{model}'; use one of {', '.join(ZOO)}")
    return ZOO[model]


@register_encoder(_PREFIX)
class PytorchvideoEncoder(LibraryEncoder):
    """Maps clips (batch, 3, frames, size, size) to pooled features."""

    finetune_learning_rate = 1e-6

    def __init__(self, model_name: str) -> None:
        hub_module = "models.hub.slowfast" if model_name.startswith("slowfast") else "models.hub"
        super().__init__(getattr(import_pytorchvideo(hub_module), model_name)())
        self._has_two_pathways = model_name.startswith("slowfast")
        head_name = "head" if hasattr(self.model, "head") else f"blocks.{len(self.model.blocks) - 1}"
        head = self.model.get_submodule(head_name)
        head.proj, head.activation = nn.Identity(), None
        self._classifier_prefix = f"{head_name}.proj."
        self._head = [head]  # in a list, or it would be registered twice

    def forward(self, clips: Tensor) -> Tensor:
        if not self._has_two_pathways:
            return self.model(clips)
        frames = clips.shape[2]
        slow = torch.linspace(0, frames - 1, frames // _FAST_FRAMES_PER_SLOW).long()
        return self.model([clips[:, :, slow], clips])

    def blocks(self) -> list[nn.Module]:
        # X3D's head has convolutions, but it is no more a block than another network's last norm.
        return [block for block in super().blocks() if block not in self._head]

    @classmethod
    def full_name(cls, name: str) -> str:
        _zoo_model(name)
        return name

    @classmethod
    def preprocessing_of(cls, name: str, pretrained: str | None) -> Preprocessing:
        model = _zoo_model(name)
        return Preprocessing(
            clip_frames=model.clip_frames,
            frame_step=model.frame_step,
            short_side=model.short_side,
            crop_size=model.crop_size,
            resize="bilinear",
            mean=(0.45, 0.45, 0.45),
            std=(0.225, 0.225, 0.225),
        )

    @classmethod
    def published_weights(cls, name: str, pretrained: str) -> PublishedFile:
        require_own(name, pretrained)
        return PublishedFile(f"{PYTORCHVIDEO_ZOO}/{_zoo_model(name).file}.pyth")

    @classmethod
    def build(cls, name: str) -> Self:
        return cls(cls.full_name(name).removeprefix(_PREFIX))

    def restore(self, tensors: dict[str, Tensor], path: Path) -> None:
        kept = {key: tensor for key, tensor in tensors.items() if not key.startswith(self._classifier_prefix)}
        # Older files lack these counters, and nothing reads them.
        counters = {
            key: t for key, t in self.model.state_dict().items() if key.endswith("num_batches_tracked")
        }
        restore_strictly(self.model, counters | kept, path, self.encoder_name)


@register_encoder(f"{_PREFIX}mvit_base_16x4")
@register_encoder(f"{_PREFIX}mvit_base_32x3")
class MViT(PytorchvideoEncoder):
    """The zoo's transformers, which finetune at the rate of other transformers."""

    finetune_learning_rate = 1e-5
