"""The video networks by name: what each takes and gives, loading its checkpoints, and its fast form."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from ..accel.convolutions import fuse, in_order
from ..weights.checkpoints import WeightsError, check_fit, load_strictly, read_checkpoint
from .c3d import c3d, davidea_key, openmmlab_key
from .inception import hassony2_key, inception_i3d
from .resnet import caffe2_i3d, caffe2_key, pytorchvideo_i3d
from .trainable import SplitNetwork, trainable

_COUNTER = "num_batches_tracked"  # older files lack it, and nothing reads it while a momentum is set


@dataclass(frozen=True)
class Layout:
    """One maker's file: how to know it, the network it is for, and what it calls that network's tensors."""

    description: str
    marker: str  # a key that no later layout of the same network has
    build: Callable[[], nn.Sequential]
    ignored: str  # a pattern for the classifier's keys and for training state
    file_key: Callable[[str], str] = str


@dataclass(frozen=True)
class NetworkSpec:
    dim: int
    min_frames: int
    min_size: int
    layouts: tuple[Layout, ...]
    fixed_clip: bool = False  # the smallest clip is also the only one

    def accepts(self, frames: int, size: int) -> bool:
        """Whether it takes clips of `frames` square crops, `size` pixels wide."""
        if self.fixed_clip:
            return (frames, size) == (self.min_frames, self.min_size)
        return frames >= self.min_frames and size >= self.min_size


def _c3d_spec(*, caffe_pool5: bool) -> NetworkSpec:
    build = partial(c3d, caffe_pool5=caffe_pool5)
    layouts = (
        Layout("DavideA's C3D", "conv3a.weight", build, r"fc[78]\..*", davidea_key),
        Layout("MMAction2's C3D", "conv3a.conv.weight", build, r"fc[78]\..*", openmmlab_key),
    )
    return NetworkSpec(dim=4096, min_frames=16, min_size=112, layouts=layouts, fixed_clip=True)


_INCEPTION = (
    Layout(
        "piergiaj's Inception I3D",
        "Conv3d_1a_7x7.conv3d.weight",
        partial(inception_i3d, eps=1e-3),
        r"logits\..*",
    ),
    Layout(
        "hassony2's Inception I3D",
        "conv3d_1a_7x7.conv3d.weight",
        partial(inception_i3d, eps=1e-5),  # not TensorFlow's value, but the one its features were made with
        r"conv3d_0c_1x1\..*",
        hassony2_key,
    ),
)
_CAFFE2_IGNORED = r"pred_[wb]|.*_momentum|lr|model_iter"
_CAFFE2 = (
    Layout(
        "Caffe2's non-local ResNet-50 I3D",
        "nonlocal_conv3_1_theta_w",
        partial(caffe2_i3d, non_local=True),
        _CAFFE2_IGNORED,
        caffe2_key,
    ),
    Layout(
        "Caffe2's plain ResNet-50 I3D",
        "res_conv1_bn_s",
        partial(caffe2_i3d, non_local=False),
        _CAFFE2_IGNORED,
        caffe2_key,
    ),
)
_PYTORCHVIDEO = (
    Layout("pytorchvideo's i3d_r50", "blocks.0.conv.weight", pytorchvideo_i3d, r"blocks\.6\..*"),
)

VIDEO_NETWORKS = {
    "c3d": _c3d_spec(caffe_pool5=False),
    "c3d-caffe": _c3d_spec(caffe_pool5=True),
    "i3d-inception": NetworkSpec(dim=1024, min_frames=1, min_size=1, layouts=_INCEPTION),
    "i3d-resnet": NetworkSpec(dim=2048, min_frames=7, min_size=21, layouts=_CAFFE2),
    "i3d-r50": NetworkSpec(dim=2048, min_frames=2, min_size=1, layouts=_PYTORCHVIDEO),
}


class VideoNetwork(nn.Module):
    """Normalised clips (batch, 3, frames, height, width) to features (batch, dim)."""

    def __init__(self, layout: Layout, dim: int) -> None:
        super().__init__()
        self.layout, self.dim = layout, dim
        self.layers = layout.build()

    def forward(self, clips: Tensor) -> Tensor:
        return self.layers(clips)

    def published_tensors(self) -> dict[str, Tensor]:
        """The weights under their maker's names. Once saved, `load_video_network` reads them back."""
        state = self.layers.state_dict()
        return {self.layout.file_key(key): state[key] for key in state if not key.endswith(_COUNTER)}


def load_video_network(name: str, weights: Path) -> VideoNetwork:
    """The trainable network, in eval mode on the CPU. The file's keys decide the layout and the variant."""
    if name not in VIDEO_NETWORKS:
        raise WeightsError(f"unknown video network '{name}'; use one of {', '.join(VIDEO_NETWORKS)}")
    tensors = read_checkpoint(weights)
    layout = _layout_of(tensors, name)
    if layout is None:
        raise WeightsError(f"{weights}: does not fit {name} ({describe(tensors)}); give weights of {name}")
    with torch.device("meta"):  # skips a random initialisation that the file would replace
        network = VideoNetwork(layout, VIDEO_NETWORKS[name].dim)
    kept = {
        key: tensor
        for key, tensor in tensors.items()
        if not (key.endswith(_COUNTER) or re.fullmatch(layout.ignored, key))
    }
    check_fit(network.published_tensors(), kept, weights, layout.description)  # in the file's own names
    state = {
        key: torch.tensor(0) if key.endswith(_COUNTER) else kept[layout.file_key(key)]
        for key in network.layers.state_dict()
    }
    load_strictly(network.layers, state, weights, name)
    return network.eval()


def for_inference(
    network: VideoNetwork, device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """The network's eval-mode function, faster and without gradients. Threads may share it.

    It holds a copy of the weights, moves clips to `device` and `dtype`, and returns features in both.
    """
    return fuse(network.layers, device, dtype)


def split_video_network(
    network: VideoNetwork, blocks: int | None, device: torch.device, dtype: torch.dtype
) -> SplitNetwork:
    """A block is a residual, non-local or Inception block, or a plain layer with its batch norm."""
    layers = in_order(network.layers)
    starts = [
        number
        for number, layer in enumerate(layers)
        if any(True for _ in layer.parameters()) and not isinstance(layer, nn.BatchNorm3d)
    ]
    cut = starts[-blocks] if blocks and blocks < len(starts) else 0
    front = fuse(nn.Sequential(*layers[:cut]), device, dtype) if cut else None
    return SplitNetwork(front, trainable(nn.Sequential(*layers[cut:]), device), network.published_tensors)


def random_tensors(name: str, seed: int = 0, layout: int = 0) -> dict[str, Tensor]:
    """Weights under the maker's names, scaled so that inputs of unit variance give features near one."""
    spec = VIDEO_NETWORKS[name]
    with torch.device("meta"):
        network = VideoNetwork(spec.layouts[layout], spec.dim)
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for key, tensor in network.layers.state_dict().items():
        if not tensor.is_floating_point():
            continue
        noise = torch.empty(tensor.shape).uniform_(-1, 1, generator=generator)
        if noise.ndim > 1:
            noise *= math.sqrt((3 if "non_local" in key else 6) / noise[0].numel())
        elif key.endswith(("weight", "running_var")):
            # Residual branches end small, or each would double the variance.
            noise = (1 + 0.2 * noise) * (0.2 if re.search(r"(norm_c|non_local\.norm)\.weight", key) else 1)
        else:
            noise *= 0.1
        tensors[network.layout.file_key(key)] = noise
    return tensors


def describe(tensors: dict[str, Tensor]) -> str:
    """What a file's weights seem to be for, as a clause of an error message."""
    for name in VIDEO_NETWORKS:
        if layout := _layout_of(tensors, name):
            return f"it looks like {layout.description}, for the encoder {name}"
    if any(key.startswith("visual.") for key in tensors):
        return "it looks like a CLIP model"
    return f"it has no known layout; its first tensor is {next(iter(tensors), None)!r}"


def _layout_of(tensors: dict[str, Tensor], name: str) -> Layout | None:
    return next((layout for layout in VIDEO_NETWORKS[name].layouts if layout.marker in tensors), None)
