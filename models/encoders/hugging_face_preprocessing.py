"""Reading a transformers image processor's settings as a `Preprocessing`."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..weights.checkpoints import WeightsError
from .base import Preprocessing

_KERNELS = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_CLIP_SPAN_FRAMES = 64  # configs do not state a clip's length; VideoMAE's and ViViT's on Kinetics is this
_CONVNEXT_SQUASH_SIZE = 384  # from this size on, ConvNeXt's processor does not crop
_TOLERANCE_LEVELS = 3  # on average, out of 255: above the rounding of a resize, below a shift of its grid


def read_preprocessing(transformers: Any, source: str, clip_frames: int) -> Preprocessing:
    """Translate a repository's processor, and refuse one that turns out to do something else."""
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError):
        if clip_frames == 1:
            raise
        processor = transformers.AutoVideoProcessor.from_pretrained(source, trust_remote_code=False)
    refusal = WeightsError(
        f"{source}: no recipe prepares images as its {type(processor).__name__} does; "
        "wrap the model in a --plugin"
    )
    if int(processor.resample) not in _KERNELS:
        raise refusal
    preprocessing = _normalisation(processor, _geometry(processor))
    picture = _test_picture()
    if isinstance(processor, transformers.BaseVideoProcessor):
        theirs = processor([picture[None]], do_sample_frames=False, return_tensors="pt")
    else:
        theirs = processor(picture.permute(1, 2, 0).numpy(), return_tensors="pt")
    if not _agrees(theirs[processor.model_input_names[0]].squeeze(), picture, preprocessing):
        raise refusal
    frame_step = max(_CLIP_SPAN_FRAMES // clip_frames, 1) if clip_frames > 1 else 1
    return replace(preprocessing, clip_frames=clip_frames, frame_step=frame_step)


def _geometry(processor: Any) -> Preprocessing:
    size = processor.size
    short_side = size.get("shortest_edge")
    frame_size = None if short_side else (size["width"], size["height"])
    crop_size = short_side or size["height"]
    if getattr(processor, "do_center_crop", False):
        crop_size = processor.crop_size["height"]
    elif short_side and getattr(processor, "crop_pct", None):
        if short_side < _CONVNEXT_SQUASH_SIZE:
            short_side = int(short_side / processor.crop_pct)
        else:
            short_side, frame_size = None, (crop_size, crop_size)
    return Preprocessing(
        crop_size=crop_size,
        short_side=short_side,
        frame_size=frame_size,
        resize=f"{_KERNELS[int(processor.resample)]}-antialias",
        centring="floor",
    )


def _normalisation(processor: Any, geometry: Preprocessing) -> Preprocessing:
    """Fold the processor's rescaling into a mean and a deviation of pixels from 0 to 1."""
    scale = round(255 * processor.rescale_factor, 6) if processor.do_rescale else 255
    offset = 1 if getattr(processor, "offset", False) else 0
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
    return replace(
        geometry,
        colour="bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb",
        mean=tuple((value + offset) / scale for value in mean),
        std=tuple(value / scale for value in std),
    )


def _test_picture() -> Tensor:
    """Draw smooth blobs of colour, uint8 (3, 240, 320)."""
    coarse = torch.rand(1, 3, 12, 16, generator=torch.Generator().manual_seed(0))
    return (255 * functional.interpolate(coarse, (240, 320), mode="bilinear"))[0].byte()


def _agrees(theirs: Tensor, picture: Tensor, preprocessing: Preprocessing) -> bool:
    if preprocessing.frame_size:
        width, height = preprocessing.frame_size
    else:
        assert preprocessing.short_side
        height = preprocessing.short_side
        width = height * picture.shape[2] // picture.shape[1]
    mode, size = preprocessing.resize.removesuffix("-antialias"), preprocessing.crop_size
    resized = functional.interpolate(picture[None], (height, width), mode=mode, antialias=True)[0]
    top, left = (height - size) // 2, (width - size) // 2
    ours = resized[:, top : top + size, left : left + size]
    if preprocessing.colour == "bgr":
        ours = ours.flip(0)
    if ours.shape != theirs.shape:
        return False
    mean, std = torch.tensor([preprocessing.mean, preprocessing.std])[..., None, None]
    return bool((255 * (theirs * std + mean) - ours).abs().mean() < _TOLERANCE_LEVELS)
