import platform

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional
from torchvision.transforms import functional as vision

from lasvad.data import read_dataset
from lasvad.extract import Recipe, extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.transforms.preprocess import assemble_clips, crop, preprocess
from lasvad.extract.transforms.resize import pillow, pillow_in_floats
from lasvad.extract.video.colour.nv12 import nv12_to_rgb
from lasvad.extract.video.frame_batch import Geometry

sides = st.integers(8, 120)


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def midtones(*shape):
    """Noise that no kernel overshoots: which axis Pillow resizes, and clips, first depends on its version."""
    return noise(*shape) // 2 + 64


def nv12_planes(frame):
    planar = torch.from_numpy(frame.to_ndarray())
    chroma = planar[frame.height :].reshape(2, frame.height // 2, frame.width // 2).permute(1, 2, 0)
    return planar[None, : frame.height], chroma[None]


@pytest.mark.parametrize("colour_space", [1, 2, 5, 6, 7, 9])
@pytest.mark.parametrize("colour_range", [0, 1, 2])
def test_tensor_colour_conversion_gives_swscales_pixels(colour_space, colour_range):
    frame = av.VideoFrame.from_ndarray(noise(72, 64), format="yuv420p")
    frame.colorspace, frame.color_range = colour_space, colour_range
    ours = nv12_to_rgb(*nv12_planes(frame), colour_space, colour_range == 2)[0].permute(1, 2, 0)
    error = np.abs(ours.numpy().astype(int) - frame.to_ndarray(format="rgb24")).max()
    assert error <= (0 if platform.machine() == "x86_64" else 4)


@pytest.mark.parametrize("resize", [pillow, pillow_in_floats])
@pytest.mark.parametrize("mode", ["bicubic", "bilinear"])
@given(height=sides, width=sides, size=st.tuples(sides, sides))
def test_resizing_is_pillows(resize, mode, height, width, size):
    pixels = midtones(height, width, 3)
    expected = np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling[mode.upper()]))
    ours = resize(torch.from_numpy(pixels).permute(2, 0, 1)[None], size, mode)[0].permute(1, 2, 0)
    error = ours.numpy().astype(int) - expected
    assert np.abs(error).max() <= 2
    assert abs(error.mean()) < 0.2


@given(height=sides, width=sides)
def test_geometry_is_open_clips(height, width):
    pixels = midtones(height, width, 3)
    image = vision.resize(Image.fromarray(pixels), 16, vision.InterpolationMode.BICUBIC)
    expected = vision.pil_to_tensor(vision.center_crop(image, 16))
    frames = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    ours = preprocess(frames, Geometry(), Recipe(short_side=16, crop_size=16))
    assert (ours[0, 0].int() - expected).abs().max() <= 2


def test_crops_are_the_centre_then_the_corners_then_their_mirrors():
    frames = torch.from_numpy(noise(2, 3, 20, 31))
    *corners, centre = vision.five_crop(frames, 16)
    five = torch.stack([centre, *corners], dim=1)
    assert torch.equal(crop(frames, Recipe(crop_size=16, crops=5)), five)
    assert torch.equal(crop(frames, Recipe(crop_size=16, crops=10)), torch.cat([five, five.flip(-1)], dim=1))


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_three_crops_cover_the_whole_frame(shape):
    frames = torch.arange(16 * 40).reshape(1, 1, *shape)
    assert crop(frames, Recipe(crop_size=16, crops=3)).unique().numel() == frames.numel()


@given(data=st.data(), rows=st.integers(1, 12), clip_frames=st.integers(1, 5), chunk=st.integers(1, 9))
def test_clips_are_assembled_however_their_frames_arrive(data, rows, clip_frames, chunk):
    numbers = data.draw(
        st.lists(st.integers(-1, 30), min_size=rows * clip_frames, max_size=rows * clip_frames)
    )
    clips = np.array([0, *numbers[1:]]).reshape(rows, clip_frames)
    wanted = np.unique(clips[clips >= 0])
    frames = torch.tensor(wanted + 1).reshape(-1, 1, 1, 1, 1)
    found = torch.cat(list(assemble_clips(frames.split(chunk), wanted, clips)))
    assert found.reshape(clips.shape).tolist() == (clips + 1).tolist()  # -1 is a black frame


def test_corner_crops_get_a_margin():
    assert [load_recipe(crops=crops).short_side for crops in (1, 3, 5, 10)] == [224, 224, 256, 256]


@pytest.mark.hub
@pytest.mark.shared
def test_real_clip_matches_pyav_pillow_and_open_clip(shared, tmp_path):
    """Two of the nine videos; benchmarks/fidelity.py checks them all."""
    import open_clip

    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", pretrained="openai")
    videos = [v for v in read_dataset(shared / "data/cctv/manifest.csv") if v.frame_count < 400]
    store = extract(videos, tmp_path, recipe="clip", device="cpu", progress=False).store
    encoder = FeatureExtractor(load_recipe("clip"), device="cpu")
    assert len(videos) == 2
    for video in videos:
        with av.open(video.path) as container:
            frames = list(container.decode(video=0))[::16]
        with torch.no_grad():
            expected = model.eval().encode_image(torch.stack([transform(f.to_image()) for f in frames]))
        pixels = torch.cat([nv12_to_rgb(*nv12_planes(frame), 2, False) for frame in frames])
        as_on_gpu = encoder.encode(crop(pillow_in_floats(pixels, (224, 298), "bicubic"), encoder.recipe))
        for features in (torch.from_numpy(store[video.id].features[:, 0]), as_on_gpu):
            assert functional.cosine_similarity(features, expected).min() > 0.9995
            torch.testing.assert_close(features.norm(dim=1), expected.norm(dim=1), rtol=0.01, atol=0)
