"""Whether the installed open_clip builds its plain models as our faster forms of them assume."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from ..encoders.trainable import ViTTail, WholeViT
from .probe import trial_failure
from .text import InferenceText
from .vit import InferenceViT, ViTShape

_SMALL_VISION = {"image_size": 4, "patch_size": 2, "layers": 2, "width": 8, "head_width": 4}
_SMALL_TEXT = {"context_length": 5, "vocab_size": 8, "layers": 1, "width": 8, "heads": 2}


def shortcut_failure(quick_gelu: bool) -> str | None:
    """Try the faster forms, which reach into open_clip's modules, on a tiny model; say what goes wrong."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return trial_failure(partial(_trial, quick_gelu))


def _trial(quick_gelu: bool) -> Iterator[tuple[Tensor, Tensor]]:
    import open_clip

    # In float64, so that oneDNN, which has trials of its own, takes no part.
    model = open_clip.CLIP(8, _SMALL_VISION, _SMALL_TEXT, quick_gelu=quick_gelu).double().eval()
    for weight in model.parameters():
        weight.uniform_(-1, 1)  # or norms and biases would do nothing
    images = torch.randn(2, 3, 4, 4, dtype=torch.float64)
    tower = partial(
        InferenceViT, model.visual.state_dict(), ViTShape.of(model.visual), images.device, images.dtype
    )
    expected = model.visual(images)
    yield tower()(images), expected
    yield ViTTail(model.visual, 2)(tower(block_count=0).tokens(images)), expected
    yield WholeViT(model.visual)(images), expected
    tokens = torch.tensor([[6, 1, 7, 0, 0], [6, 2, 3, 7, 0]])
    yield InferenceText(model)(tokens), model.encode_text(tokens)
