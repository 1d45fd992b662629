"""The gate: what it passes over, what it must see, and that every way of extracting gives the same."""

import cv2
import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, plain_decode, run, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.data import InputError, Store, Video
from lasvad.data.store import store as store_module
from lasvad.extract import VideoReader, load_recipe
from lasvad.extract.job import update_store
from lasvad.extract.sequential import encode_frames
from lasvad.extract.shared_decode import encode_frames_together
from lasvad.extract.transforms.gate import STRETCH_SNIPPETS, Gate
from lasvad.extract.video.memory import FramesInMemory

SIDE = 224


def scene(count, *, size=(SIDE, SIDE), light=1.0, noise=3.0):
    """Pictures of a still, textured place with sensor noise: float (count, height, width, 3)."""
    random = np.random.default_rng(0)
    place = cv2.resize(random.uniform(40, 215, (12, 12, 3)), size, interpolation=cv2.INTER_NEAREST)
    return (light * place + noise * random.standard_normal((count, *place.shape[:2], 1))).astype(np.float32)


def with_person(pictures, lefts, top, contrast=35, size=(5, 12)):
    """Darken a small box in each picture whose `left` is not None."""
    for picture, left in zip(pictures, lefts, strict=True):
        if left is not None:
            picture[top : top + size[1], round(left) : round(left) + size[0]] -= contrast
    return pictures


def with_clock(pictures, bottom=14, scale=0.4, fraction=False):
    """Print a clock that runs half a second a picture."""
    pictures = pictures.clip(0, 255).astype(np.uint8)
    for number, picture in enumerate(pictures):
        text = f"12:00:{number // 2 % 60:02}" + (f".{number * 517 % 1000:03}" if fraction else "")
        cv2.putText(picture, text, (8, bottom), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255))
    return pictures


def encoded(pictures):
    """The numbers of the pictures that the gate lets through."""
    clips = torch.from_numpy(pictures.clip(0, 255).astype(np.uint8)).permute(0, 3, 1, 2)[:, None, None]
    return np.flatnonzero(~Gate().repeats(clips)[:, 0]).tolist()


@pytest.mark.parametrize(("light", "noise"), [(1, 3), (1, 8), (0.15, 6)])
def test_a_still_scene_is_encoded_once_a_stretch(light, noise):
    assert encoded(scene(STRETCH_SNIPPETS + 2, light=light, noise=noise)) == [0, STRETCH_SNIPPETS]


@pytest.mark.parametrize("clock", [{}, {"bottom": 216, "scale": 0.6}, {"bottom": 36, "fraction": True}])
def test_a_running_clock_does_not_defeat_it(clock):
    assert 1 < len(encoded(with_clock(scene(STRETCH_SNIPPETS), **clock))) <= STRETCH_SNIPPETS / 5


@settings(max_examples=15)
@given(left=st.integers(100, 200), top=st.integers(0, SIDE - 12), is_dark=st.booleans())
def test_a_small_person_is_seen_to_come_and_go_beside_a_clock(left, top, is_dark):
    pictures = scene(20, light=0.25 if is_dark else 1) + 40
    pictures = with_person(pictures, [None] * 13 + [left] * 4 + [None] * 3, top, 24 if is_dark else 40)
    assert {13, 17} <= set(encoded(with_clock(pictures)))


@pytest.mark.parametrize("top", [20, 100])
@pytest.mark.parametrize("pixels_a_snippet", [0.25, 1, 4])
def test_a_slow_person_is_followed_even_where_a_clock_may_be(top, pixels_a_snippet):
    lefts = 20 + pixels_a_snippet * np.arange(48)
    seen = encoded(with_person(scene(48), lefts, top, contrast=40))
    assert np.diff(lefts[[*seen, -1]]).max() <= 12


def test_a_struggle_on_the_spot_is_no_clock():
    assert encoded(with_person(scene(24), [100, 106] * 12, 100, contrast=40)) == list(range(24))


def test_a_faint_wide_change_adds_up():
    pictures = scene(24)
    pictures[:, 60:120, 60:120] += np.arange(24)[:, None, None, None]
    assert 2 < len(encoded(pictures)) < 6


def passing_video(path):
    """Three stretches of a wide scene with a clock. Now and then a person walks in the right-hand crop."""
    lefts = [100 + number % 50 if number % 50 < 20 else None for number in range(2 * STRETCH_SNIPPETS + 30)]
    pictures = with_person(scene(len(lefts), size=(128, 64), noise=1), lefts, 24, contrast=40)
    return write_video(path, list(with_clock(pictures, 10, 0.25)), fps=2, options={"g": "10"})


def encoder(kind=PixelEncoder, **recipe):
    return kind(size=32, **{"gate": True, "crops": 3, "stride_seconds": 0.5, "motion": True, **recipe})


def test_every_path_gives_the_same_features(tmp_path, monkeypatch):
    monkeypatch.setattr("lasvad.extract.video.spans._MIN_SPAN_PIXELS", 1)
    path, plain, staged = passing_video(tmp_path / "a.mp4"), encoder(), encoder()
    with VideoReader(path) as reader:
        expected = encode_frames(reader, plain, "v")
        ungated, shared = encode_frames_together(reader, [encoder(gate=False), encoder()], "v")
    in_memory = encode_frames(FramesInMemory(plain_decode(path), fps=2), encoder(), "v")
    for result in (*run([path], staged), shared, in_memory):
        assert np.array_equal(result.features, expected.features)
        assert np.array_equal(result.motion, ungated.motion)

    is_own = (expected.features == ungated.features).all(axis=2)
    is_repeat = (expected.features[1:] == expected.features[:-1]).all(axis=2)
    assert is_own[::STRETCH_SNIPPETS].all() and (is_own[1:] | is_repeat).all()
    assert sum(plain.batches) == sum(staged.batches) < is_own.size / 3
    centre_changes, _, right_changes = (~is_repeat).sum(axis=0)
    assert right_changes > 2 * centre_changes


def test_a_resumed_video_has_the_same_features(tmp_path, monkeypatch):
    videos, fresh, resuming = [Video("a", passing_video(tmp_path / "a.mp4"))], encoder(), encoder()

    def stored(name, by):
        return update_store(Store(tmp_path / name, missing_ok=True), videos, by).store["a"]

    class Stopping(PixelEncoder):
        def encode(self, crops):
            if len(self.batches) == len(fresh.batches) - 3:
                raise KeyboardInterrupt
            return super().encode(crops)

    monkeypatch.setattr(store_module, "SHARD_SECONDS", 0)
    whole = stored("whole", fresh)
    with pytest.raises(KeyboardInterrupt):
        stored("store", encoder(Stopping))
    resumed = stored("store", resuming)
    assert sum(resuming.batches) < sum(fresh.batches)
    assert np.array_equal(resumed.features, whole.features) and np.array_equal(resumed.motion, whole.motion)


def test_fast_brings_the_gate_unless_a_recipe_or_a_store_says_otherwise():
    gated, ungated = load_recipe(fast=True), load_recipe({"base": "clip-whole", "fast": True, "gate": False})
    assert gated.gate and load_recipe({"fast": True}).gate
    assert not (load_recipe().gate or load_recipe(gated, fast=False).gate)
    assert not (ungated.gate or load_recipe(ungated, fast=True).gate or gated.continuing(ungated).gate)
    assert ungated.continuing(gated).differences(gated)
    with pytest.raises(InputError, match="gate is for an image encoder"):
        load_recipe({"base": "i3d", "gate": True})
