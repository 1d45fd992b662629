"""The script that a competent user would write instead of `lasvad extract`.

decord reads the wanted frames in DataLoader workers, one per core, with long videos shared among them. The
usual libraries prepare the crops, the plain network takes large batches, and a GPU uses float16 autocast.
"""

from collections.abc import Callable
from pathlib import Path

import cv2
import decord
import numpy as np
import open_clip
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lasvad.extract import Recipe
from lasvad.extract.threads import core_count
from lasvad.models.encoders.registry import find_encoder


def clip_inputs(frames: np.ndarray, recipe: Recipe) -> Tensor:
    images = map(Image.fromarray, frames)
    if recipe.crops == 1:
        transform = open_clip.image_transform(224, is_train=False, mean=recipe.mean, std=recipe.std)
        return torch.stack([transform(image) for image in images])
    transform = transforms.Compose(
        [
            transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(recipe.mean, recipe.std),
            transforms.TenCrop(224),
        ]
    )
    # Rolled so that the centre comes first, as in lasvad's order.
    return torch.cat([torch.stack(transform(image)).roll(-4, 0) for image in images])


def c3d_inputs(frames: np.ndarray, recipe: Recipe) -> Tensor:
    crops = np.stack([cv2.resize(frame, (171, 128))[8:120, 29:141, ::-1] for frame in frames])
    return torch.from_numpy(crops - np.float32(recipe.mean)).unflatten(0, (-1, 16)).permute(0, 4, 1, 2, 3)


def i3d_inputs(frames: np.ndarray, recipe: Recipe) -> Tensor:
    pixels = torch.from_numpy(frames).permute(0, 3, 1, 2).float()
    pixels = functional.interpolate(pixels, (256, 256 * frames.shape[2] // frames.shape[1]), mode="bilinear")
    return ((transforms.CenterCrop(224)(pixels) / 255 - 0.45) / 0.225).unflatten(0, (-1, 16)).transpose(1, 2)


class Inputs(Dataset):
    """Each item is a seek, then some snippets' worth of frames."""

    def __init__(self, paths: list[Path], frame_count: int, recipe: Recipe) -> None:
        self.recipe, self.frame_count = recipe, frame_count
        self.prepare = {"c3d": c3d_inputs, "i3d-r50": i3d_inputs}.get(recipe.encoder, clip_inputs)
        step = 16 * (64 if recipe.crops * recipe.clip_frames == 1 else 16)
        self.tasks = [
            (path, np.arange(start, min(start + step, frame_count), 16))
            for path in paths
            for start in range(0, frame_count, step)
        ]

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, number: int) -> Tensor:
        path, starts = self.tasks[number]
        numbers = np.minimum(starts[:, None] + np.arange(self.recipe.clip_frames), self.frame_count - 1)
        frames = decord.VideoReader(str(path), num_threads=1).get_batch(numbers.ravel()).asnumpy()
        return self.prepare(frames, self.recipe)


def load_network(recipe: Recipe, weights: Path, device: torch.device) -> Callable[[Tensor], Tensor]:
    if recipe.clip_frames > 1:
        return find_encoder(recipe.encoder).load(recipe.encoder, weights).to(device)
    return open_clip.create_model(recipe.encoder, str(weights), device=device).eval().encode_image


def batch_size(recipe: Recipe, device: torch.device) -> int:
    on_gpu, on_cpu = (256, 32) if recipe.clip_frames == 1 else (32, 4)
    return on_gpu if device.type == "cuda" else on_cpu


@torch.inference_mode()
def extract(
    network: Callable[[Tensor], Tensor], inputs: Inputs, device: torch.device, output: Path
) -> np.ndarray:
    on_gpu, size = device.type == "cuda", batch_size(inputs.recipe, device)
    features, waiting = [], torch.empty(0, device=device)
    with torch.autocast(device.type, torch.float16, enabled=on_gpu):
        for item in DataLoader(
            inputs, None, num_workers=core_count(), pin_memory=on_gpu, multiprocessing_context="fork"
        ):
            waiting = torch.cat([waiting, item.to(device, non_blocking=True)])
            while len(waiting) >= size:
                features.append(network(waiting[:size]))
                waiting = waiting[size:]
        if len(waiting):
            features.append(network(waiting))
    result = torch.cat(features).float().cpu().numpy()
    np.save(output, result)
    return result
