"""Checkpoints with seeded random weights, in the layouts and containers that their makers publish."""

import math
import pickle
import re
from pathlib import Path

import torch
from torch import Tensor

from lasvad.models.encoders.video import VIDEO_NETWORKS, VideoNetwork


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


def write_random_checkpoint(name: str, path: Path, seed: int = 0, layout: int = 0) -> Path:
    """`layout` indexes `VIDEO_NETWORKS[name].layouts`; the first are DavideA's, piergiaj's and non-local."""
    save_as_published(name, random_tensors(name, seed, layout), path)
    return path


def save_as_published(name: str, tensors: dict[str, Tensor], path: Path) -> None:
    with path.open("wb") as file:  # given a path, torch.save would put its name in the file, and in the hash
        if name == "i3d-resnet":
            blobs = {key: tensor.numpy() for key, tensor in tensors.items()}
            pickle.dump({"blobs": {**blobs, "model_iter": 400_000}}, file, protocol=4)
        else:
            torch.save({"model_state": tensors} if name == "i3d-r50" else tensors, file)
