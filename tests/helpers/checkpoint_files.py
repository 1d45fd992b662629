"""Checkpoints with seeded random weights, in the layouts and containers that their makers publish."""

import pickle
from pathlib import Path

import torch
from torch import Tensor

from lasvad.models.encoders.registry import find_encoder


def random_tensors(name: str, seed: int = 0, layout: int = 0) -> dict[str, Tensor]:
    return find_encoder(name).random_tensors(seed, layout)


def write_random_checkpoint(name: str, path: Path, seed: int = 0, layout: int = 0) -> Path:
    """`layout` indexes the encoder's `layouts`; the first are DavideA's, piergiaj's and non-local."""
    save_as_published(name, random_tensors(name, seed, layout), path)
    return path


def save_as_published(name: str, tensors: dict[str, Tensor], path: Path) -> None:
    with path.open("wb") as file:  # given a path, torch.save would put its name in the file, and in the hash
        if name == "i3d-resnet":
            blobs = {key: tensor.numpy() for key, tensor in tensors.items()}
            pickle.dump({"blobs": {**blobs, "model_iter": 400_000}}, file, protocol=4)
        else:
            torch.save({"model_state": tensors} if name == "i3d-r50" else tensors, file)
