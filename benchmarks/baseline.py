"""The scripts that a competent user would write instead of `lasvad extract`.

In the first, decord reads the wanted frames in DataLoader workers, one per core, with long videos shared
among them, and the usual libraries prepare the crops. The network is that of a library in peers.py, or the
plain one in large batches, with float16 autocast on a GPU. In the second, torchcodec decodes on the device,
torchvision prepares the crops there, and the network is compiled. Neither measures motion.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import decord
import footage
import numpy as np
import open_clip
import peers
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms.v2 import functional as v2

from lasvad.extract import Recipe
from lasvad.extract.threads import core_count
from lasvad.models.encoders.registry import find_encoder

NAMES = ("pytorch", "torchcodec", *peers.NAMES)
_PEER_BATCH_FRAMES = 4  # on each core


def clip_inputs(frames: np.ndarray, recipe: Recipe) -> Tensor:
    images = map(Image.fromarray, frames)
    if recipe.crops == 1:
        transform = open_clip.image_transform(224, is_train=False, mean=recipe.mean, std=recipe.std)
        return torch.stack([transform(image) for image in images])
    if recipe.crops == 3:
        resized = np.stack([v2.resize(image, [224], Image.Resampling.BICUBIC) for image in images])
        return normalised_crops(torch.from_numpy(resized).permute(0, 3, 1, 2), recipe)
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


def normalised_crops(frames: Tensor, recipe: Recipe) -> Tensor:
    """Map resized frames (frames, 3, H, W) to (frames * crops, 3, S, S), each frame's centre first."""
    size = recipe.crop_size
    whole = round if recipe.centring == "round" else int
    top, left = (whole((side - size) / 2) for side in frames.shape[2:])
    crops = [v2.crop(frames, top, left, size, size)]
    if recipe.crops == 3:
        crops += [frames[..., :size], frames[..., -size:]]
    elif recipe.crops == 10:
        crops = [*(ten := v2.ten_crop(frames, [size, size]))[4:], *ten[:4]]
    pixels = torch.stack(crops, dim=1).flatten(0, 1).float().mul_(recipe.pixel_max / 255)
    return v2.normalize(pixels, list(recipe.mean), list(recipe.std), inplace=True)


def inputs_on_device(frames: Tensor, recipe: Recipe) -> Tensor:
    size = list(recipe.frame_size[::-1]) if recipe.frame_size else [recipe.short_side]
    mode = transforms.InterpolationMode("bicubic" if "bicubic" in recipe.resize else "bilinear")
    resized = v2.resize(frames, size, mode, antialias="antialias" in recipe.resize)
    crops = normalised_crops(resized.flip(1) if recipe.colour == "bgr" else resized, recipe)
    return crops if recipe.clip_frames == 1 else crops.unflatten(0, (-1, recipe.clip_frames)).transpose(1, 2)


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
        stride = recipe.stride_frames or round(recipe.stride_seconds * footage.FPS)
        step = stride * (64 if recipe.crops * recipe.clip_frames == 1 else 16)
        self.tasks = [
            (path, np.arange(start, min(start + step, frame_count), stride))
            for path in paths
            for start in range(0, frame_count, step)
        ]

    def __len__(self) -> int:
        return len(self.tasks)

    def frames_of(self, number: int) -> tuple[str, np.ndarray]:
        path, starts = self.tasks[number]
        numbers = np.minimum(starts[:, None] + np.arange(self.recipe.clip_frames), self.frame_count - 1)
        return str(path), numbers.ravel()

    def __getitem__(self, number: int) -> Tensor:
        path, numbers = self.frames_of(number)
        return self.prepare(decord.VideoReader(path, num_threads=1).get_batch(numbers).asnumpy(), self.recipe)


def by_torchcodec(inputs: Inputs, device: torch.device) -> Iterator[Tensor]:
    """Yield the same items, each read on a thread of its own."""
    from torchcodec.decoders import VideoDecoder

    def read(number: int) -> Tensor:
        path, numbers = inputs.frames_of(number)
        decoder = VideoDecoder(path, device=str(device), seek_mode="approximate")
        return inputs_on_device(decoder.get_frames_at(numbers.tolist()).data, inputs.recipe)

    with ThreadPoolExecutor(core_count()) as pool:
        pending = deque()
        for number in range(len(inputs)):
            pending.append(pool.submit(read, number))
            if len(pending) > 2 * core_count():
                yield pending.popleft().result()
        yield from (item.result() for item in pending)


def load_network(recipe: Recipe, weights: Path, device: torch.device) -> Callable[[Tensor], Tensor]:
    if recipe.clip_frames > 1:
        return find_encoder(recipe.encoder).load(recipe.encoder, weights).to(device)
    return open_clip.create_model(recipe.encoder, str(weights), device=device).eval().encode_image


def batch_size(recipe: Recipe, device: torch.device) -> int:
    on_gpu, on_cpu = (256, 32) if recipe.clip_frames == 1 else (32, 4)
    return on_gpu if device.type == "cuda" else on_cpu


def in_whole_batches(network: Callable[[Tensor], Tensor], size: int, each: Callable = map) -> Callable:
    """Give a network that is compiled for one size of batch only batches of that size."""

    def run(inputs: Tensor) -> Tensor:
        missing = -len(inputs) % size
        padded = torch.cat([inputs, inputs.new_zeros(missing, *inputs.shape[1:])]) if missing else inputs
        return torch.cat(list(each(network, padded.contiguous().split(size))))[: len(inputs)]

    return run


def warm_network(name: str, recipe: Recipe, weights: Path, device: torch.device, stem: Path) -> Callable:
    """Load the network of a script in `NAMES`, and run it once. A converted form is kept under `stem`."""
    size = batch_size(recipe, device)
    batch = torch.randn(size, 3, recipe.clip_frames, recipe.crop_size, recipe.crop_size, device=device)
    batch = batch.squeeze(2)
    if name in peers.NAMES:
        batch = batch[: max(_PEER_BATCH_FRAMES // recipe.clip_frames, 1)]
        plain = find_encoder(recipe.encoder).load(recipe.encoder, weights)
        converted = peers.load(name, plain, batch, stem, core_count())
        network = in_whole_batches(converted, len(batch), ThreadPoolExecutor(core_count()).map)
        batch = torch.cat([batch] * core_count())
    else:
        network = load_network(recipe, weights, device)
        if name == "torchcodec":
            network = in_whole_batches(torch.compile(network), size)
    with torch.inference_mode(), torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
        network(batch).cpu()
    return network


@torch.inference_mode()
def extract(
    network: Callable[[Tensor], Tensor],
    inputs: Inputs,
    device: torch.device,
    output: Path,
    name: str = "pytorch",
) -> np.ndarray:
    on_gpu, size = device.type == "cuda", batch_size(inputs.recipe, device)
    items: Iterable[Tensor] = DataLoader(
        inputs, None, num_workers=core_count(), pin_memory=on_gpu, multiprocessing_context="fork"
    )
    features, waiting = [], torch.empty(0, device=device)
    with torch.autocast(device.type, torch.float16, enabled=on_gpu):
        for item in by_torchcodec(inputs, device) if name == "torchcodec" else items:
            waiting = torch.cat([waiting, item.to(device, non_blocking=True)])
            while len(waiting) >= size:
                features.append(network(waiting[:size]))
                waiting = waiting[size:]
        if len(waiting):
            features.append(network(waiting))
    result = torch.cat(features).float().cpu().numpy()
    np.save(output, result)
    return result
