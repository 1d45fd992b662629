"""What C3D and the I3Ds share: each was published by several makers, in a layout of their own."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from ..accel.convolutions import fuse, in_order
from ..weights.checkpoints import WeightsError, check_fit, load_strictly, read_checkpoint
from ..weights.downloads import PUBLISHED, PublishedFile, cache_random_tensors
from .base import Encoder, Network
from .registry import ENCODERS
from .trainable import ChannelsLast, SplitNetwork, trainable

_COUNTER = "num_batches_tracked"  # older files lack it, and nothing reads it while a momentum is set


@dataclass(frozen=True)
class Layout:
    """One maker's file: how to know it, the network it is for, and what it calls that network's tensors."""

    description: str
    marker: str  # a key that no later layout of the same network has
    build: Callable[[], nn.Sequential]
    ignored: str  # a pattern for the classifier's keys and for training state
    file_key: Callable[[str], str] = str


class LayoutEncoder(Encoder):
    """Maps clips (batch, 3, frames, height, width) to features. A file's keys decide the variant."""

    layouts: ClassVar[tuple[Layout, ...]]
    min_frames: ClassVar[int] = 1
    min_size: ClassVar[int] = 1
    fixed_clip: ClassVar[bool] = False  # the smallest clip is also the only one
    finetune_learning_rate = 1e-6

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.layers = layout.build()

    def forward(self, clips: Tensor) -> Tensor:
        return self.layers(clips)

    def blocks(self) -> Sequence[nn.Module]:
        """List the residual, non-local and Inception blocks, and the plain layers other than batch norms."""
        with_weights = [layer for layer in in_order(self.layers) if list(layer.parameters())]
        return [layer for layer in with_weights if not isinstance(layer, nn.BatchNorm3d)]

    @classmethod
    def preprocessing_of(cls, name: str, pretrained: str | None) -> None:
        """Leave it to the recipes, as each published feature set prepared its frames differently."""

    @classmethod
    def takes_clips(cls, name: str) -> bool:
        return True

    @classmethod
    def require_input(cls, name: str, clip_frames: int, crop_size: int) -> None:
        is_too_small = clip_frames < cls.min_frames or crop_size < cls.min_size
        is_smallest = (clip_frames, crop_size) == (cls.min_frames, cls.min_size)
        if is_too_small or (cls.fixed_clip and not is_smallest):
            raise WeightsError(
                f"{name} takes {'exactly' if cls.fixed_clip else 'at least'} {cls.min_frames} "
                f"frames of {cls.min_size} pixels; change clip_frames or crop_size"
            )

    @classmethod
    def default_pretrained(cls, name: str) -> None:
        return None

    @classmethod
    def published_weights(cls, name: str, pretrained: str) -> PublishedFile:
        if pretrained not in PUBLISHED:
            raise WeightsError(f"pretrained is '{pretrained}'; use one of {', '.join(PUBLISHED)}")
        return PUBLISHED[pretrained]

    @classmethod
    def random_weights(cls, name: str) -> Path:
        return cache_random_tensors(name, cls.random_tensors)

    @classmethod
    def random_tensors(cls, seed: int = 0, layout: int = 0) -> dict[str, Tensor]:
        """Draw weights under a maker's names, such that inputs of unit variance give features near one."""
        with torch.device("meta"):
            network = cls(cls.layouts[layout])
        generator = torch.Generator().manual_seed(seed)
        tensors = {}
        for key, tensor in network.layers.state_dict().items():
            if not tensor.is_floating_point():
                continue
            noise = torch.empty(tensor.shape).uniform_(-1, 1, generator=generator)
            if noise.ndim > 1:
                gain = 3 if "non_local" in key else 6  # no ReLU follows a non-local block's layers
                noise *= math.sqrt(gain / noise[0].numel())
            elif key.endswith(("weight", "running_var")):
                noise = 1 + 0.2 * noise
                if re.search(r"(norm_c|non_local\.norm)\.weight", key):
                    noise *= 0.2  # residual branches end small, or each would double the variance
            else:
                noise *= 0.1
            tensors[network.layout.file_key(key)] = noise
        return tensors

    @classmethod
    def layout_of(cls, tensors: dict[str, Tensor]) -> Layout | None:
        """Tell from a file's keys which maker's it is."""
        return next((layout for layout in cls.layouts if layout.marker in tensors), None)

    @classmethod
    def load(cls, name: str, weights: Path) -> Self:
        tensors = read_checkpoint(weights)
        layout = cls.layout_of(tensors)
        if layout is None:
            raise misfit(tensors, weights, name)
        with torch.device("meta"):  # skips a random initialisation that the file would replace
            network = cls(layout)
        kept = {
            key: tensor
            for key, tensor in tensors.items()
            if not (key.endswith(_COUNTER) or re.fullmatch(layout.ignored, key))
        }
        check_fit(network.checkpoint(), kept, weights, layout.description)  # in the file's own names
        state = {
            key: torch.tensor(0) if key.endswith(_COUNTER) else kept[layout.file_key(key)]
            for key in network.layers.state_dict()
        }
        load_strictly(network.layers, state, weights, name)
        network.encoder_name = name
        return network.eval()

    def checkpoint(self) -> dict[str, Tensor]:
        """Return the weights under their maker's names."""
        state = self.layers.state_dict()
        return {self.layout.file_key(key): state[key] for key in state if not key.endswith(_COUNTER)}

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Network:
        return fuse(self.layers, device, dtype)

    def split(
        self, blocks: int | None, clip_frames: int, crop_size: int, device: torch.device, dtype: torch.dtype
    ) -> SplitNetwork:
        layers, counted = in_order(self.layers), self.blocks()
        cut = layers.index(counted[-blocks]) if blocks and blocks < len(counted) else 0
        front = fuse(nn.Sequential(*layers[:cut]), device, dtype) if cut else None
        return SplitNetwork(front, trainable(ChannelsLast(*layers[cut:]), device), self.checkpoint)


def misfit(tensors: dict[str, Tensor], path: Path, name: str) -> WeightsError:
    """Make the error for a file of some other network's weights, saying which they seem to be."""
    return WeightsError(f"{path}: does not fit {name} ({_guess(tensors)}); give weights of {name}")


def _guess(tensors: dict[str, Tensor]) -> str:
    for name, cls in ENCODERS.classes().items():
        if issubclass(cls, LayoutEncoder) and (layout := cls.layout_of(tensors)):
            return f"it looks like {layout.description}, for the encoder {name}"
    if any(key.startswith("visual.") for key in tensors):
        return "it looks like a CLIP model"
    return f"it has no known layout; its first tensor is {next(iter(tensors), None)!r}"
