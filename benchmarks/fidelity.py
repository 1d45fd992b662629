"""How near the `clip` recipe is to PyAV + Pillow + open_clip, frame by frame, with the real weights.

Everything runs on the CPU, the arithmetic meant for a GPU included. The videos must be 8-bit 4:2:0.
"""

import argparse
import tempfile

import av
import open_clip
import torch

from lasvad.data import read_dataset
from lasvad.extract import extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.transforms.preprocess import crop
from lasvad.extract.transforms.resize import pillow_in_floats
from lasvad.extract.video.colour.nv12 import nv12_to_rgb
from lasvad.models.accel.vit import InferenceViT, ViTShape


def as_on_a_gpu(frame: av.VideoFrame) -> torch.Tensor:
    height, width = frame.height, frame.width
    planar = torch.from_numpy(frame.to_ndarray())
    chroma = planar[height:].reshape(2, height // 2, width // 2).permute(1, 2, 0)
    pixels = nv12_to_rgb(planar[None, :height], chroma[None], frame.colorspace, frame.color_range == 2)
    size = tuple(224 * side // min(height, width) for side in (height, width))
    return crop(pillow_in_floats(pixels, size, "bicubic"), load_recipe("clip"))[0]


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    videos = read_dataset(parser.parse_args().dataset)
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", pretrained="openai")
    model.eval().requires_grad_(False)
    encoder = FeatureExtractor(load_recipe("clip"), device="cpu")
    half = InferenceViT(
        model.visual.state_dict(), ViTShape.of(model.visual), torch.device("cpu"), torch.float16
    )
    cosines: dict[str, list[torch.Tensor]] = {
        "CPU path": [],
        "GPU's colour and resize": [],
        "float16 encoder": [],
    }
    with tempfile.TemporaryDirectory() as folder:
        store = extract(videos, folder, recipe="clip", device="cpu").store
        for video in videos:
            with av.open(video.path) as container:
                frames = [frame for number, frame in enumerate(container.decode(video=0)) if number % 16 == 0]
            images = torch.stack([transform(frame.to_image()) for frame in frames])
            expected = torch.cat([model.encode_image(batch) for batch in images.split(16)])
            found = [
                torch.from_numpy(store[video.id].features[:, 0]),
                encoder.encode(torch.stack([as_on_a_gpu(frame) for frame in frames])),
                half(images[:1]).float(),  # one frame a video: a CPU is slow at float16
            ]
            for own, features in zip(cosines.values(), found, strict=True):
                own.append(torch.cosine_similarity(features, expected[: len(features)]))
    print("| path | frames | mean cosine | minimum |\n|---|---|---|---|")
    for name, parts in cosines.items():
        values = torch.cat(parts)
        print(f"| {name} | {len(values)} | {values.mean():.6f} | {values.min():.6f} |")


if __name__ == "__main__":
    main()
