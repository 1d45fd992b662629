"""Each shipped recipe against the libraries and rules of the code that first made its features."""

import cv2
import numpy as np
import pytest
import torch
from helpers.checkpoint_files import write_random_checkpoint
from helpers.videos import PixelEncoder, numbered_frame, plain_decode, run, shown_numbers, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional
from torchvision import transforms

from lasvad.data import InputError, Timeline
from lasvad.extract import extract, load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.transforms.preprocess import preprocess
from lasvad.extract.transforms.sampling import BLACK, pool, sample
from lasvad.extract.video.frame_batch import Geometry

NAMES = ["clip", "c3d", "c3d-snippets", "i3d", "i3d-8x8", "vadclip", "sultani", "tacnet", "rtfm", "xd"]
SHAPES = [(240, 320), (360, 640), (480, 856), (321, 241)]


def picture(shape):
    return np.random.default_rng(shape).integers(64, 192, (*shape, 3), np.uint8)


def crops_of(name, pixels):
    """(crops, H, W, 3)."""
    frames = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    return preprocess(frames, Geometry(), load_recipe(name))[0].permute(0, 2, 3, 1).numpy().astype(int)


def clips_of(name, frame_count, **options):
    return sample(load_recipe(name, **options), np.arange(frame_count + 1) / 30).clips


def opencv_five(pixels):
    factor = 256 / min(pixels.shape[:2])
    image = cv2.resize(pixels, (0, 0), fx=factor, fy=factor)
    top, left = (image.shape[0] - 224) // 2, (image.shape[1] - 224) // 2
    centre = image[top : top + 224, left : left + 224]
    return [centre, image[:224, :224], image[:224, -224:], image[-224:, :224], image[-224:, -224:]]


def assert_as_opencv(ours, theirs):
    error = np.abs(ours - theirs)
    assert error.max() <= 1  # OpenCV's own builds differ by a level in places
    assert error.mean() < 0.02


@pytest.mark.parametrize("shape", SHAPES)
def test_vadclip_and_xd_are_opencvs_pixels(shape):
    five = opencv_five(picture(shape))
    assert_as_opencv(crops_of("xd", picture(shape)), five)
    assert_as_opencv(crops_of("vadclip", picture(shape)), five + [crop[:, ::-1] for crop in five])


def test_vadclips_centre_is_at_row_16_column_58():
    image = cv2.resize(picture((240, 320)), (0, 0), fx=256 / 240, fy=256 / 240)
    assert image.shape[:2] == (256, 341)
    assert_as_opencv(crops_of("vadclip", picture((240, 320)))[0], image[16:240, 58:282])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["sultani", "c3d"])
def test_c3d_is_caffes_bgr_crop(name, shape):
    assert_as_opencv(
        crops_of(name, picture(shape))[0], cv2.resize(picture(shape), (171, 128))[8:120, 29:141, ::-1]
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_rtfm_is_torchvisions_ten_crop(shape):
    ten = transforms.TenCrop(224)(transforms.Resize(256)(Image.fromarray(picture(shape))))
    assert np.abs(crops_of("rtfm", picture(shape)) - np.stack(ten)).max() <= 1


@pytest.mark.parametrize("shape", SHAPES)
def test_tacnet_squashes_with_pillows_bicubic(shape):
    image = Image.fromarray(picture(shape)).resize((112, 112), Image.BICUBIC)
    assert np.abs(crops_of("tacnet", picture(shape))[0] - np.asarray(image)).max() <= 2


@pytest.mark.parametrize("shape", SHAPES)
def test_i3d_scales_floats_without_antialiasing(shape):
    frames = torch.from_numpy(picture(shape)).permute(2, 0, 1)[None].float()
    size = [int(side * 256 / min(shape)) for side in shape]
    expected = transforms.CenterCrop(224)(functional.interpolate(frames, size, mode="bilinear"))
    assert np.abs(crops_of("i3d", picture(shape))[0] - expected[0].permute(1, 2, 0).numpy()).max() <= 0.501


@given(st.integers(17, 3000))
def test_tail_rules(count):
    rows = {name: len(clips_of(name, count)) for name in ("clip", "i3d", "rtfm", "vadclip", "sultani", "xd")}
    whole, begun = count // 16, -(-count // 16)
    assert rows == {
        "clip": begun,
        "i3d": begun,
        "rtfm": begun,
        "vadclip": whole,
        "sultani": whole,
        "xd": (count - 1) // 16,
    }


def test_short_clips_are_padded_as_published():
    assert clips_of("rtfm", 19)[1].tolist() == [16, 17, 18] * 5 + [16]
    assert clips_of("i3d", 19)[1].tolist() == [16, 17] + [18] * 14
    assert clips_of("tacnet", 20).ravel().tolist() == list(range(20)) + [BLACK] * 492


def test_i3d_8x8_takes_8_frames_from_each_64():
    assert clips_of("i3d-8x8", 150).tolist() == [
        list(range(0, 64, 8)),
        list(range(64, 128, 8)),
        [128, 136, 144, 149, 149, 149, 149, 149],
    ]
    assert clips_of({"base": "i3d-8x8", "tail": "loop"}, 150)[2].tolist() == [
        128,
        136,
        144,
        130,
        138,
        146,
        132,
        140,
    ]
    assert len(clips_of({"base": "i3d-8x8", "tail": "drop"}, 150)) == 2
    assert clips_of({"base": "i3d-8x8", "segments": 2}, 32).ravel().tolist() == list(range(0, 32, 2))
    short = clips_of({"base": "i3d-8x8", "segments": 2, "tail": "black"}, 10)
    assert short.ravel().tolist() == list(range(10)) + [BLACK] * 6


@given(name=st.sampled_from(NAMES), count=st.integers(1, 1500), seconds=st.none() | st.floats(0.01, 3))
def test_every_recipe_covers_every_frame_once(name, count, seconds):
    recipe = load_recipe(name, stride_seconds=None if name == "tacnet" else seconds)
    found = sample(recipe, np.arange(count + 1) / 30)
    rows, timeline = pool(np.ones((len(found.clips), 1, 2)), found.timeline, recipe)
    assert found.clips.max() < count
    assert len(rows) == len(timeline) > 0
    assert len(timeline.per_frame(np.arange(len(rows)))) == count
    assert (timeline.frames[1:, 0] == timeline.frames[:-1, 1]).all()


def test_segments_spread_their_frames():
    assert clips_of("c3d", 1024).ravel().tolist() == list(range(0, 1024, 2))
    assert clips_of("tacnet", 1024).ravel().tolist() == list(range(0, 1024, 2))


@given(st.integers(1, 200))
def test_sultanis_pooling(count):
    features = np.random.default_rng(count).random((count, 1, 5))
    edges = [int(1 + (count - 1) * step / 32 + 0.5) for step in range(33)]  # counted from 1, as in MATLAB
    expected = []
    for first, following in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        mean = features[first - 1 : max(following - 1, first)].mean(axis=0)
        expected.append(mean / np.linalg.norm(mean))
    timeline = Timeline.strided(np.arange(16 * count + 1) / 30, 16)
    np.testing.assert_allclose(pool(features, timeline, load_recipe("sultani"))[0], expected)


def test_a_stride_in_seconds_samples_slow_and_fast_cameras_alike(tmp_path):
    paths = [write_video(tmp_path / f"{fps}.mkv", 3 * fps, fps=fps) for fps in (12, 60)]
    for fps, result in zip((12, 60), run(paths, PixelEncoder(stride_seconds=0.5)), strict=True):
        np.testing.assert_allclose(result.timeline.seconds[:, 0], np.arange(6) / 2, atol=1e-3)
        assert shown_numbers(result.features.reshape(-1, 3, 64, 64)) == list(range(0, 3 * fps, fps // 2))


def test_a_wrong_forecast_of_the_length_is_corrected(tmp_path):
    """A stream that starts mid-group has packets that give no frames."""
    path = write_video(tmp_path / "v.ts", 120, options={"g": "30", "bf": "0"})
    path.write_bytes(path.read_bytes()[188 * 12 :])
    frames = plain_decode(path)
    (result,) = run([path], PixelEncoder(segments=4))
    assert result.timeline.frame_count == len(frames) < 120
    assert shown_numbers(result.features.reshape(-1, 3, 64, 64)) == shown_numbers(
        frames[result.timeline.frames[:, 0]]
    )


@pytest.mark.parametrize("name", ["c3d", "i3d", "i3d-8x8", "rtfm", "xd", "tacnet", "clip"])
def test_a_store_holds_the_plain_networks_features(tmp_path, tiny, name):
    """From a file to the store, equal to the plain network on clips gathered by hand."""
    path = write_video(tmp_path / "v.mp4", [numbered_frame(number, 128, 112) for number in range(37)])
    if name == "clip":
        recipe, weights = load_recipe(tiny["recipe"]), tiny["weights"]
    else:
        smaller = {"segments": 3} if name in ("c3d", "tacnet") else {"short_side": 40, "crop_size": 32}
        recipe = load_recipe({"base": name, **smaller})
        weights = write_random_checkpoint(recipe.encoder, tmp_path / "weights")
    stored = extract(
        path, tmp_path / "store", recipe=recipe, weights=weights, device="cpu", progress=False
    ).store["v.mp4"]

    numbers = sample(recipe, np.arange(38) / 25).clips
    frames = preprocess(plain_decode(path), Geometry(), recipe)
    clips = torch.cat([frames, frames[:1] * 0])[numbers].transpose(1, 2).flatten(0, 1).float()
    if recipe.subtract_mean_clip:
        clips -= clips.mean(dim=0)
    if name == "clip":
        expected = FeatureExtractor(recipe, weights, "cpu").encode(clips)
    else:
        mean, std = torch.tensor([recipe.mean, recipe.std])[..., None, None]
        with torch.no_grad():
            inputs = (clips * recipe.pixel_max / 255 - mean) / std
            expected = FeatureExtractor(recipe, weights, "cpu").load_encoder()(inputs.transpose(1, 2))
    assert stored.features.shape == (len(numbers), recipe.crops, expected.shape[1])
    assert np.linalg.norm(stored.features.reshape(expected.shape) - expected.numpy()) < 1e-4 * expected.norm()


def test_a_recipe_file_changes_its_base(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: rtfm\ncrops: 1\nstride_seconds: 0.5\n")
    recipe = load_recipe(tmp_path / "mine.yaml")
    assert (recipe.encoder, recipe.crops, recipe.stride_frames, recipe.stride_seconds) == (
        "i3d-resnet",
        1,
        None,
        0.5,
    )


def test_open_clip_models_bring_their_own_preprocessing():
    recipe = load_recipe("ViT-B-16-SigLIP-256/webli")
    assert (recipe.frame_size, recipe.mean, recipe.weights_sha256) == ((256, 256), (0.5,) * 3, None)
    assert load_recipe({"encoder": "ViT-B-16-SigLIP-256", "pretrained": "webli"}) == recipe


def test_a_video_networks_name_stands_for_its_first_recipe():
    assert load_recipe("i3d-r50") == load_recipe({"encoder": "i3d-r50"}) == load_recipe("i3d")
    spelt_out = load_recipe({"encoder": "i3d-r50", "pretrained": "i3d-r50", "clip_frames": 8})
    assert spelt_out.mean == load_recipe("clip").mean


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("vadclp", "did you mean 'vadclip'"),
        ("ViT-B-32/nobody", "no pretrained tag"),
        ({"strid_frames": 8}, "did you mean 'stride_frames'"),
        ({"crops": 4}, "crops is 4"),
        ({"segments": 8, "stride_frames": 4}, "exactly one"),
        ({"base": "c3d", "clip_frames": 8}, "exactly 16 frames"),
        ({"clip_frames": 16}, "single frames"),
        ("mine", "unknown recipe 'mine'.*--plugin"),
        ({"encoder": "mine", "clip_frames": 8}, "unknown encoder 'mine'.*--plugin"),
        ("timm:resnet18.nobody", "timm has no model 'resnet18.nobody'; use a name such as resnet18"),
        ("pytorchvideo:x3d", "no model 'x3d'; use one of .*x3d_xs"),
        ({"encoder": "timm:resnet18", "clip_frames": 2}, "single frames"),
        ({"encoder": "timm:resnet18", "fast": True}, "no fast form"),
    ],
)
def test_bad_recipes_are_explained(recipe, message):
    with pytest.raises(InputError, match=message):
        load_recipe(recipe)
