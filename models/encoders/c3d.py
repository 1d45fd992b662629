"""C3D (Tran et al., 2015) up to fc6."""

import re
from functools import partial

from torch import nn

from .layouts import Layout, LayoutEncoder
from .registry import register_encoder

_STAGE_WIDTHS = ((64,), (128,), (256, 256), (512, 512), (512, 512))


def c3d(*, caffe_pool5: bool) -> nn.Sequential:
    """Build the layers from clips (batch, 3, 16, 112, 112) to fc6 after its ReLU, (batch, 4096)."""
    pools = [nn.MaxPool3d((1, 2, 2)), nn.MaxPool3d(2), nn.MaxPool3d(2), nn.MaxPool3d(2)]
    # Seven cells become four either way, but Caffe leaves the last one unpaired and the ports the first.
    pools.append(nn.MaxPool3d(2, ceil_mode=True) if caffe_pool5 else nn.MaxPool3d(2, padding=(0, 1, 1)))
    layers = nn.Sequential()
    channels = 3
    for stage, (widths, pool) in enumerate(zip(_STAGE_WIDTHS, pools, strict=True), start=1):
        for letter, width in zip("ab", widths, strict=False):
            layers.add_module(f"conv{stage}{letter}", nn.Conv3d(channels, width, 3, padding=1))
            layers.add_module(f"relu{stage}{letter}", nn.ReLU(inplace=True))
            channels = width
        layers.add_module(f"pool{stage}", pool)
    layers.add_module("flatten", nn.Flatten())
    layers.add_module("fc6", nn.Linear(channels * 4 * 4, 4096))
    layers.add_module("relu6", nn.ReLU(inplace=True))
    return layers


def _davidea_key(key: str) -> str:
    return re.sub(r"^(conv[12])a", r"\1", key)


def _openmmlab_key(key: str) -> str:
    return re.sub(r"^(conv\w+)", r"\1.conv", key)


def _layouts(*, caffe_pool5: bool) -> tuple[Layout, ...]:
    build = partial(c3d, caffe_pool5=caffe_pool5)
    return (
        Layout("DavideA's C3D", "conv3a.weight", build, r"fc[78]\..*", _davidea_key),
        Layout("MMAction2's C3D", "conv3a.conv.weight", build, r"fc[78]\..*", _openmmlab_key),
    )


@register_encoder("c3d")
class C3D(LayoutEncoder):
    """C3D as its PyTorch ports compute it."""

    dim = 4096
    min_frames, min_size, fixed_clip = 16, 112, True
    layouts = _layouts(caffe_pool5=False)


@register_encoder("c3d-caffe")
class CaffeC3D(C3D):
    """C3D with the last pool of the Caffe original."""

    layouts = _layouts(caffe_pool5=True)
