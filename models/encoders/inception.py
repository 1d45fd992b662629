"""Inception I3D (Carreira and Zisserman, 2017) up to its pooled Mixed_5c."""

from collections import OrderedDict
from functools import partial

import torch
from torch import Tensor, nn

from .layers import GlobalMean, SamePad
from .layouts import Layout, LayoutEncoder
from .registry import register_encoder

# Output channels of b0, b1a, b1b, b2a, b2b and b3b.
_MIXED_WIDTHS = {
    "3b": (64, 96, 128, 16, 32, 32),
    "3c": (128, 128, 192, 32, 96, 64),
    "4b": (192, 96, 208, 16, 48, 64),
    "4c": (160, 112, 224, 24, 64, 64),
    "4d": (128, 128, 256, 24, 64, 64),
    "4e": (112, 144, 288, 32, 64, 64),
    "4f": (256, 160, 320, 32, 128, 128),
    "5b": (256, 160, 320, 32, 128, 128),
    "5c": (384, 192, 384, 48, 128, 128),
}
_POOL_KERNELS_BEFORE = {"4b": (3, 3, 3), "5b": (2, 2, 2)}
_HASSONY2_PARTS = {
    "b0": "branch_0",
    "b1a": "branch_1.0",
    "b1b": "branch_1.1",
    "b2a": "branch_2.0",
    "b2b": "branch_2.1",
    "b3b": "branch_3.1",
    "bn": "batch3d",
}


def _unit(channels: int, width: int, kernel: int, eps: float, stride: int = 1) -> nn.Sequential:
    unit = nn.Sequential()
    if stride > 1:
        unit.add_module("pad", SamePad([kernel] * 3, [stride] * 3))
    padding = kernel // 2 if stride == 1 else 0
    unit.add_module("conv3d", nn.Conv3d(channels, width, kernel, stride, padding, bias=False))
    unit.add_module("bn", nn.BatchNorm3d(width, eps, momentum=0.01))
    unit.add_module("relu", nn.ReLU(inplace=True))
    return unit


def _pool(kernel: tuple[int, int, int], stride: tuple[int, int, int]) -> nn.Sequential:
    return nn.Sequential(SamePad(kernel, stride), nn.MaxPool3d(kernel, stride))


class Mixed(nn.Module):
    """Four branches, joined along the channels."""

    def __init__(self, channels: int, widths: tuple[int, ...], eps: float) -> None:
        super().__init__()
        b0, b1a, b1b, b2a, b2b, b3b = widths
        self.width = b0 + b1b + b2b + b3b
        self.b0 = _unit(channels, b0, 1, eps)
        self.b1a, self.b1b = _unit(channels, b1a, 1, eps), _unit(b1a, b1b, 3, eps)
        self.b2a, self.b2b = _unit(channels, b2a, 1, eps), _unit(b2a, b2b, 3, eps)
        self.b3a, self.b3b = _pool((3, 3, 3), (1, 1, 1)), _unit(channels, b3b, 1, eps)

    def forward(self, clips: Tensor) -> Tensor:
        pairs = (self.b1a, self.b1b), (self.b2a, self.b2b), (self.b3a, self.b3b)
        return torch.cat([self.b0(clips), *(second(first(clips)) for first, second in pairs)], dim=1)


def inception_i3d(*, eps: float) -> nn.Sequential:
    """Build the layers from clips to features (batch, 1024). `eps` is the batch norms'."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        Conv3d_1a_7x7=_unit(3, 64, 7, eps, stride=2),
        pool_2a=_pool((1, 3, 3), (1, 2, 2)),
        Conv3d_2b_1x1=_unit(64, 64, 1, eps),
        Conv3d_2c_3x3=_unit(64, 192, 3, eps),
        pool_3a=_pool((1, 3, 3), (1, 2, 2)),
    )
    channels = 192
    for name, widths in _MIXED_WIDTHS.items():
        if name in _POOL_KERNELS_BEFORE:
            layers[f"pool_{name[0]}a"] = _pool(_POOL_KERNELS_BEFORE[name], (2, 2, 2))
        layers[f"Mixed_{name}"] = mixed = Mixed(channels, widths, eps)
        channels = mixed.width
    layers["mean"] = GlobalMean()
    return nn.Sequential(layers)


def _hassony2_key(key: str) -> str:
    return ".".join(_HASSONY2_PARTS.get(part, part) for part in key.lower().split("."))


@register_encoder("i3d-inception")
class InceptionI3D(LayoutEncoder):
    """Inception I3D, from either port of DeepMind's weights."""

    dim = 1024
    layouts = (
        Layout(
            "piergiaj's Inception I3D",
            "Conv3d_1a_7x7.conv3d.weight",
            partial(inception_i3d, eps=1e-3),
            r"logits\..*",
        ),
        Layout(
            "hassony2's Inception I3D",
            "conv3d_1a_7x7.conv3d.weight",
            partial(inception_i3d, eps=1e-5),  # not TensorFlow's value, but what this port computes with
            r"conv3d_0c_1x1\..*",
            _hassony2_key,
        ),
    )
