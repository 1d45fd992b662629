"""The ResNet-50 I3D networks, built with pytorchvideo. Each maps clips to pooled features (batch, 2048)."""

import re
from collections import OrderedDict
from functools import partial
from typing import Any

from torch import nn

from .layers import GlobalMean
from .layouts import Layout, LayoutEncoder
from .pytorchvideo_import import import_pytorchvideo
from .registry import register_encoder

_NON_LOCAL_AFTER = {3: (1, 3), 4: (1, 3, 5)}  # blocks of res3 and res4, which are also `blocks` 3 and 4
_CAFFE2_IGNORED = r"pred_[wb]|.*_momentum|lr|model_iter"
_CAFFE2_RENAMES = (
    (r"^blocks\.0\.conv", "conv1"),
    (r"^blocks\.0\.norm", "res_conv1_bn"),
    (r"^blocks\.1\.", "blocks.2."),  # the temporal pool comes between res2 and res3
    (r"^blocks\.(\d)\.res_blocks\.(\d)\.non_local\.(?:conv_)?", r"nonlocal_conv\1_\2_"),
    (r"^blocks\.(\d)\.res_blocks\.(\d)\.(?:block\.)?", r"res\1_\2_"),
    (r"branch2\.conv_(\w)", r"branch2\1"),
    (r"branch2\.norm_(\w)", r"branch2\1_bn"),
    (r"branch1_conv", "branch1"),
    (r"_norm", "_bn"),
    (r"_bn\.weight", "_bn_s"),
    (r"\.weight", "_w"),
    (r"\.bias", "_b"),
    (r"\.running_mean", "_rm"),
    (r"\.running_var", "_riv"),  # named as an inverse, but it is the variance
)


def _headless_i3d(**options: Any) -> Any:
    return import_pytorchvideo("models.hub").i3d_r50(head=None, **options).blocks


def _pooled(blocks: Any) -> nn.Sequential:
    return nn.Sequential(OrderedDict(blocks=nn.Sequential(*blocks), mean=GlobalMean()))


def pytorchvideo_i3d() -> nn.Sequential:
    """Build the layers of pytorchvideo's `i3d_r50`."""
    return _pooled(_headless_i3d())


def caffe2_i3d(*, non_local: bool) -> nn.Sequential:
    """Build the network of Wang et al. (2018). Its stem, unlike pytorchvideo's, divides time by four."""
    blocks = _headless_i3d(stem_conv_stride=(2, 2, 2))
    blocks[0].pool = nn.MaxPool3d((2, 3, 3), stride=2)  # pytorchvideo always pads this pool
    if non_local:
        create_nonlocal = import_pytorchvideo("layers.nonlocal_net").create_nonlocal
        for stage, positions in _NON_LOCAL_AFTER.items():
            stage_blocks = blocks[stage].res_blocks
            width = stage_blocks[0].branch1_conv.out_channels
            for position in positions:
                attention = create_nonlocal(
                    dim_in=width, dim_inner=width // 2, pool_size=(1, 2, 2), instantiation="softmax"
                )
                stage_blocks[position] = nn.Sequential(
                    OrderedDict(block=stage_blocks[position], non_local=attention)
                )
    return _pooled(blocks)


def _caffe2_key(key: str) -> str:
    for pattern, replacement in _CAFFE2_RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


@register_encoder("i3d-resnet")
class Caffe2I3D(LayoutEncoder):
    """The ResNet-50 I3D of the non-local networks' release, with or without those blocks."""

    dim = 2048
    min_frames, min_size = 7, 21
    layouts = (
        Layout(
            "Caffe2's non-local ResNet-50 I3D",
            "nonlocal_conv3_1_theta_w",
            partial(caffe2_i3d, non_local=True),
            _CAFFE2_IGNORED,
            _caffe2_key,
        ),
        Layout(
            "Caffe2's plain ResNet-50 I3D",
            "res_conv1_bn_s",
            partial(caffe2_i3d, non_local=False),
            _CAFFE2_IGNORED,
            _caffe2_key,
        ),
    )


@register_encoder("i3d-r50")
class PytorchvideoI3D(LayoutEncoder):
    """pytorchvideo's `i3d_r50`, pooled by a plain mean so that it takes clips of any length."""

    dim = 2048
    min_frames = 2
    layouts = (Layout("pytorchvideo's i3d_r50", "blocks.0.conv.weight", pytorchvideo_i3d, r"blocks\.6\..*"),)
