"""Three crops that cover a frame of any shape, and cost one encode where they are equal."""

import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, plain_decode, run, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lasvad.extract import Recipe, VideoReader, extract
from lasvad.extract.sequential import encode_frames
from lasvad.extract.transforms.preprocess import distinct_crops, preprocess
from lasvad.extract.video.frame_batch import Geometry

KERNELS = st.sampled_from(["bicubic-antialias", "bilinear", "opencv-bilinear"])


def three_crops(**fields):
    return Recipe(short_side=16, crop_size=16, crops=3, **fields)


@given(st.integers(4, 12), st.booleans(), st.sampled_from([1.0, 2.0]), KERNELS)
def test_three_crops_show_the_thirds_of_a_very_long_frame(aspect, turned, pixel_aspect, kernel):
    thirds = torch.tensor([10, 120, 240], dtype=torch.uint8).repeat_interleave(8 * aspect)
    geometry = Geometry(pixel_aspect=pixel_aspect, transpose=turned)
    crops = preprocess(thirds.expand(1, 3, 24, -1), geometry, three_crops(max_aspect=3, resize=kernel))[0]
    assert crops.float().mean(dim=(1, 2, 3)).tolist() == pytest.approx([120, 10, 240], abs=2)


@given(st.integers(8, 72), KERNELS)
def test_a_frame_within_max_aspect_is_not_squeezed(width, kernel):
    frames = torch.randint(256, (1, 3, 24, width), generator=torch.manual_seed(0), dtype=torch.uint8)
    limited, free = (three_crops(max_aspect=limit, resize=kernel) for limit in (3, None))
    assert torch.equal(preprocess(frames, Geometry(), limited), preprocess(frames, Geometry(), free))


@given(st.lists(st.lists(st.integers(0, 2), min_size=5, max_size=5), min_size=1, max_size=4))
def test_the_distinct_crops_give_back_every_crop(levels):
    clips = torch.zeros(len(levels), 5, 2, 3, 2, 2, dtype=torch.uint8)
    clips[:, :, -1, -1, -1, -1] = torch.tensor(levels)
    inputs, input_numbers = distinct_crops(clips)
    assert len(inputs) == sum(len(set(clip)) for clip in levels)
    assert torch.equal(inputs[input_numbers], clips.flatten(0, 1))


def test_a_square_video_costs_one_encode_a_snippet(tmp_path):
    path = write_video(tmp_path / "square.mp4", 9, size=(64, 64))
    (centre,) = run([path], PixelEncoder(stride_frames=1))
    staged, plain = (PixelEncoder(stride_frames=1, crops=3) for _ in range(2))
    with VideoReader(path) as reader:
        results = [*run([path], staged), encode_frames(reader, plain, "square")]
    assert sorted(staged.batches) == sorted(plain.batches) == [1, 4, 4]
    for result in results:
        np.testing.assert_array_equal(result.features, centre.features.repeat(3, axis=1))


@pytest.mark.hub
@torch.inference_mode()
def test_the_default_recipe_equals_pillow_and_open_clip(tmp_path):
    import open_clip

    path = write_video(tmp_path / "wide.mp4", 8, size=(320, 180), fps=10)
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", pretrained="openai")
    views = []
    for frame in plain_decode(path)[[0, 5]].permute(0, 2, 3, 1).numpy():
        resized = Image.fromarray(frame).resize((398, 224), Image.Resampling.BICUBIC)
        views += [transform(resized.crop((left, 0, left + 224, 224))) for left in (87, 0, 174)]
    expected = model.eval().encode_image(torch.stack(views)).reshape(2, 3, -1)
    (found,) = extract(path, tmp_path / "store", device="cpu", progress=False).store.values()
    assert torch.cosine_similarity(torch.from_numpy(found.features), expected, dim=2).min() > 0.9999
