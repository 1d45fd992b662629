"""The script that a competent user would write instead of `lasvad extract`.

decord reads every 16th frame in DataLoader workers, one per core, with long videos shared among them;
open_clip's own transforms prepare the crops; batches are large, and a GPU runs under float16 autocast.
"""

from pathlib import Path

import decord
import numpy as np
import open_clip
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lasvad.extract.hardware import core_count


class Frames(Dataset):
    def __init__(self, paths: list[Path], frame_count: int, crops: int) -> None:
        # Each task is a seek and at most about a batch of crops.
        step = 16 * (64 if crops == 1 else 24)
        self.tasks = [
            (path, at, min(at + step, frame_count)) for path in paths for at in range(0, frame_count, step)
        ]
        mean, std = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
        self.single = (
            open_clip.image_transform(224, is_train=False, mean=mean, std=std) if crops == 1 else None
        )
        self.ten = transforms.Compose(
            [
                transforms.Resize(256, transforms.InterpolationMode.BICUBIC),
                transforms.ToTensor(),
                transforms.Normalize(mean, std),
                transforms.TenCrop(224),
            ]
        )

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, number: int) -> torch.Tensor:
        path, start, end = self.tasks[number]
        frames = decord.VideoReader(str(path), num_threads=1).get_batch(range(start, end, 16)).asnumpy()
        images = map(Image.fromarray, frames)
        if self.single:
            return torch.stack([self.single(image) for image in images])
        return torch.stack([crop for image in images for crop in self.ten(image)])


def load_model(weights: Path | None, device: torch.device) -> torch.nn.Module:
    return open_clip.create_model("ViT-B-16-quickgelu", str(weights or "openai"), device=device).eval()


@torch.inference_mode()
def extract(
    model: torch.nn.Module, paths: list[Path], frame_count: int, crops: int, output: Path
) -> np.ndarray:
    device = next(model.parameters()).device
    on_gpu = device.type == "cuda"
    batch_size = 256 if on_gpu else 32
    loader = DataLoader(Frames(paths, frame_count, crops), None, num_workers=core_count(), pin_memory=on_gpu)
    features, waiting = [], torch.empty(0, 3, 224, 224, device=device)
    with torch.autocast(device.type, torch.float16, enabled=on_gpu):
        for images in loader:
            waiting = torch.cat([waiting, images.to(device, non_blocking=True)])
            while len(waiting) >= batch_size:
                features.append(model.encode_image(waiting[:batch_size]))
                waiting = waiting[batch_size:]
        if len(waiting):
            features.append(model.encode_image(waiting))
    result = torch.cat(features).float().cpu().numpy()
    np.save(output, result)
    return result
