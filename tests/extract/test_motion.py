"""The motion stream: its values, and that every way of extracting gives the same."""

import numpy as np
import pytest
from helpers.videos import PixelEncoder, plain_decode, run, turned, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lasvad.data import InputError, Store, Video
from lasvad.data.datasets.area import WHOLE_FRAME, Area
from lasvad.data.store import store as store_module
from lasvad.data.store.joined import JoinedStore
from lasvad.data.store.motion import BRIGHTNESS, MOTION_SHAPE
from lasvad.data.store.pruning import prune
from lasvad.data.store.shard import DamagedShardError
from lasvad.extract import VideoReader, extract, load_recipe
from lasvad.extract.job import update_store
from lasvad.extract.sequential import encode_frames
from lasvad.extract.shared_decode import encode_frames_together
from lasvad.extract.transforms.motion import FramePairs
from lasvad.extract.video.memory import FramesInMemory


def texture(seed, side=24):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (side, side, 3), dtype=np.uint8))


def scene(seconds, velocity=(0.2, 0), size=(128, 96), background=0):
    """A patch, a third of the picture wide and high, that starts in the middle and moves at `velocity`."""
    width, height = size
    picture = texture(background).resize(size, Image.Resampling.BICUBIC)
    patch = texture(99, 4).resize((width // 3, height // 3), Image.Resampling.BICUBIC)
    left, top = (1 / 3 + speed * seconds for speed in velocity)
    picture.paste(patch, (round(left * width), round(top * height)))
    return np.asarray(picture)


def encoder(**recipe):
    return PixelEncoder(size=8, **{"motion": True, "stride_seconds": 0.5, **recipe})


def motion_of(frames, fps, area=WHOLE_FRAME, **recipe):
    """All values but the brightness."""
    return encode_frames(FramesInMemory(frames, fps=fps), encoder(**recipe), "v", area).motion[
        ..., :BRIGHTNESS
    ]


@settings(max_examples=20)
@given(
    fps=st.sampled_from([1.875, 5, 10, 24, 30000 / 1001, 60]),
    size=st.sampled_from([(192, 192), (320, 180), (200, 300), (1000, 800)]),
    velocity=st.sampled_from([(0.15, 0), (-0.15, 0), (0, 0.12), (0.1, -0.1)]),
)
def test_velocity_is_in_pictures_a_second_at_any_rate_and_size(fps, size, velocity):
    frames = [scene(number / fps, velocity, size) for number in range(int(0.25 * fps) + 2)]
    motion = motion_of(frames, fps)[0].astype(float)
    assert motion[5:7, 5:7, :3].mean(axis=(0, 1)) == pytest.approx(
        [*velocity, np.hypot(*velocity)], abs=0.025
    )
    assert not motion[:2].any() and not motion[:, :2].any()


def test_what_is_too_fast_to_follow_is_unexplained_change():
    def unexplained(step):
        frames = np.full((2, 96, 96, 3), 60, np.uint8)
        for number, frame in enumerate(frames):
            frame[40:48, 8 + number * step : 16 + number * step] = 230
        return motion_of(frames, 5)[0, ..., 3].sum()

    assert unexplained(48) > 1 > 2 * unexplained(4)


def test_repeated_frames_give_the_speed_of_what_they_show():
    frames = [scene(number // 6 / 5, size=(200, 150)) for number in range(30)]
    assert motion_of(frames, 30)[0, 5:7, 5:7, 0].mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(
    ("frames", "fps"),
    [
        ([scene(0)], 25),
        ([scene(0)] * 20, 25),
        ([scene(0, background=number) for number in range(4)], 2),
        ([scene(0), scene(0) // 4], 2),
        ([scene(0), scene(0.3)], 0.1),
        ([np.zeros((2, 2, 3), np.uint8)] * 3, 5),
    ],
    ids=["one frame", "still", "cuts", "light off", "time lapse", "tiny"],
)
def test_what_is_not_movement_gives_zero(frames, fps):
    motion = motion_of(frames, fps)
    assert len(motion) and not motion.any()


def test_brightness_is_that_of_the_snippets_first_frame():
    frames = np.zeros((2, 48, 48, 3), np.uint8)
    frames[0, :, 24:] = 204
    brightness = encode_frames(FramesInMemory(frames, fps=5), encoder(), "v").motion[0, ..., BRIGHTNESS]
    assert not brightness[:, :5].any() and np.allclose(brightness[:, 7:], 0.8, atol=1e-3)


def test_only_the_watched_area_counts():
    frames = [scene(number / 5, (0.1, 0), (300, 300)) for number in range(2)]
    assert not motion_of(frames, 5, Area(ignore=((0.3, 0.3, 0.8, 0.7),))).any()
    assert not motion_of(frames, 5, Area(region=(0, 0, 1, 0.3))).any()
    zoomed = motion_of(frames, 5, Area(region=(0.25, 0.25, 0.75, 0.75)))
    assert zoomed[0, 4:8, 4:8, 0].mean() == pytest.approx(0.2, abs=0.03)


@given(steps=st.lists(st.floats(0.01, 0.7), min_size=1, max_size=40), stride=st.integers(1, 9))
def test_a_pair_ends_at_the_first_frame_that_is_late_enough(steps, stride):
    edges = np.cumsum([0, *steps])
    pairs = FramePairs.starting_at(np.arange(0, len(steps), stride), edges)
    for (first, second), gap_seconds in zip(pairs.frames, pairs.gap_seconds, strict=True):
        assert gap_seconds == edges[second] - edges[first]
        assert gap_seconds > 0.179 or second == len(steps) - 1
        assert second == first or edges[second - 1] - edges[first] < 0.18


def moving_video(path, frame_count=100, **options):
    frames = [scene(np.sin(number / 9)) for number in range(frame_count)]
    return write_video(path, frames, options={"g": "12"}, **options)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("a.mp4", {"crops": 3}),
        ("a.avi", {"stride_seconds": 0.05}),
        ("a.mkv", {"stride_seconds": None, "stride_frames": 8, "clip_frames": 4, "pooling": "sultani"}),
        ("a.mp4", {"stride_seconds": None, "segments": 8, "clip_frames": 16, "tail": "black"}),
    ],
)
def test_every_path_gives_the_same_motion_and_unchanged_features(tmp_path, monkeypatch, name, recipe):
    monkeypatch.setattr("lasvad.extract.video.spans._MIN_SPAN_PIXELS", 1)
    if "clip_frames" in recipe:
        recipe = {**recipe, "base": "i3d"}
    path = moving_video(tmp_path / name)
    with VideoReader(path) as reader:
        expected = encode_frames(reader, encoder(**recipe), "v")
        others = [encoder(motion=False), encoder(**recipe)]
        without, shared = encode_frames_together(reader, others, "v")
        plain = encode_frames(reader, encoder(**{**recipe, "motion": False}), "v")
    in_memory = encode_frames(FramesInMemory(plain_decode(path), fps=25), encoder(**recipe), "v")
    assert without.motion is None and expected.motion[..., :BRIGHTNESS].any()
    assert expected.motion.shape == (len(expected.timeline), *MOTION_SHAPE)
    for result in (*run([path], encoder(**recipe)), shared, in_memory):
        assert np.array_equal(result.motion, expected.motion)
        assert np.array_equal(result.features, plain.features)


def test_motion_is_that_of_the_upright_picture(tmp_path):
    frames = [scene(number / 10) for number in range(4)]
    (result,) = run([write_video(tmp_path / "a.mp4", frames, fps=10, tag=turned(1))], encoder())
    assert result.motion[0, 5:7, 5:7, :2].mean(axis=(0, 1)) == pytest.approx([0, -0.2], abs=0.04)


def stored(path, videos, by):
    return update_store(Store(path, missing_ok=True), videos, by).store


def test_a_resumed_video_has_the_same_motion(tmp_path, monkeypatch):
    class Stopping(PixelEncoder):
        def encode(self, crops):
            if len(self.batches) == 20:
                raise KeyboardInterrupt
            return super().encode(crops)

    monkeypatch.setattr(store_module, "SHARD_SECONDS", 0)
    videos = [Video("a", moving_video(tmp_path / "a.mp4", 160))]
    with pytest.raises(KeyboardInterrupt):
        stored(tmp_path / "store", videos, Stopping(size=8, motion=True, stride_seconds=0.04))
    resuming, fresh = encoder(stride_seconds=0.04), encoder(stride_seconds=0.04)
    resumed, whole = stored(tmp_path / "store", videos, resuming), stored(tmp_path / "whole", videos, fresh)
    assert sum(resuming.batches) < sum(fresh.batches)
    assert np.array_equal(resumed["a"].motion, whole["a"].motion)


def test_motion_is_checksummed_joined_and_kept_by_pruning(tmp_path):
    videos = [Video(name, moving_video(tmp_path / f"{name}.mp4", 50)) for name in "ab"]
    store = stored(tmp_path / "store", videos, encoder())
    motion = store["a"].motion
    finer = stored(tmp_path / "finer", videos, encoder(motion=False, stride_seconds=None, stride_frames=1))
    assert np.array_equal(JoinedStore([finer, store])["a"].motion, store["a"].timeline.per_frame(motion))

    (shard,) = prune(store, dataset=videos[:1], progress=False).store.shards
    assert np.array_equal(Store(store)["a"].motion, motion)
    content = bytearray(shard.path.read_bytes())
    content[shard.offsets["motion"] + 100] ^= 1
    shard.path.write_bytes(content)
    with pytest.raises(DamagedShardError):
        Store(store)["a"]


def test_the_default_recipe_has_motion_and_a_store_keeps_what_it_has(tmp_path, tiny, caplog):
    assert load_recipe().motion and load_recipe(fast=True).motion and not load_recipe("clip").motion
    first, second = (Video(name, moving_video(tmp_path / f"{name}.mp4", 20)) for name in "ab")
    options = {"weights": tiny["weights"], "progress": False}
    with_motion = load_recipe(tiny["recipe"]).model_copy(update={"motion": True})
    extract([first], tmp_path / "store", recipe=tiny["recipe"], **options)
    store = extract([first, second], tmp_path / "store", recipe=with_motion, **options).store
    assert store["b"].motion is None and "has no motion" in caplog.text
    with pytest.raises(InputError, match="motion"):
        store.require_recipe({**store.recipe, "motion": True})
