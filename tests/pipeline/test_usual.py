"""What is usual for a camera, on drawn videos with a tiny random encoder and on made-up features."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.stores import video_features
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load, save

from lasvad.data import InputError
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.sequential import encode_frames
from lasvad.extract.video.memory import FramesInMemory
from lasvad.pipeline.site import usual_footage
from lasvad.pipeline.site.usual import Usual
from lasvad.pipeline.site.usual_footage import Examples

WIDTH, HEIGHT, FPS, SIDE = 128, 96, 10, 14
LANE, SKY = 60, 10


def drawn(seed, camera=0, speed=2, top=LANE, thing=False, light=1.0, seconds=8):
    """A square crosses a scene again and again. Camera 0 is plain, and the others have a texture each."""
    random = np.random.default_rng(seed)
    coarse = np.random.default_rng(camera).integers(40, 160, (6, 8, 3), dtype=np.uint8)
    background = np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT))) if camera else 90
    frames = np.zeros((seconds * FPS, HEIGHT, WIDTH, 3)) + background
    start, speed = random.uniform(0, WIDTH), speed * random.uniform(0.9, 1.1)
    top += random.integers(-3, 4)
    for number, frame in enumerate(frames):
        left = round(start + speed * number) % (WIDTH + SIDE) - SIDE
        if speed:
            frame[top : top + SIDE, max(left, 0) : left + SIDE] = 230
        if thing:
            frame[8:36, 92:120] = (240, 200, 20)
    return (frames * light + random.normal(0, 1, frames.shape[:3])[..., None]).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def film(tiny):
    recipe = load_recipe(tiny["recipe"], crops=3, stride_seconds=0.5).model_copy(update={"motion": True})
    extractor = FeatureExtractor(recipe, tiny["weights"], "cpu")
    extractor.batch_size = 16
    return lambda *args, **options: encode_frames(
        FramesInMemory(drawn(*args, **options), fps=FPS), extractor, "v"
    )


@pytest.fixture(scope="module")
def normal(film):
    """At camera 2, things go the other way and higher up."""
    habits = {0: {}, 1: {}, 2: {"speed": -2, "top": SKY}}
    return [film(seed, camera, **habit) for camera, habit in habits.items() for seed in range(5)]


@pytest.fixture(scope="module")
def usual(normal):
    return Usual.fit(normal)


def judged(usual, video):
    return usual.departures(video.features, video.motion)


@pytest.mark.parametrize("camera", [0, 1])
def test_unseen_ordinary_footage_is_near_zero(usual, film, camera):
    found = [judged(usual, film(seed, camera)) for seed in (10, 11, 12)]
    assert usual.camera_count == 3
    assert all(each["known"].min() == 1 for each in found)
    for name in ("appearance", "motion"):
        values = np.concatenate([each[name] for each in found])
        assert abs(values.mean()) < 0.7 and values.std() < 1.6


@pytest.mark.parametrize("camera", [0, 1])
@pytest.mark.parametrize(
    "odd",
    [{"speed": 6}, {"speed": 14}, {"speed": -2}, {"top": SKY}],
    ids=["fast", "leaping", "back", "elsewhere"],
)
def test_odd_motion_departs_and_is_boxed(usual, film, camera, odd):
    found = judged(usual, film(20, camera, seconds=4, **odd))
    assert np.median(found["motion"]) > 3
    _, top, _, bottom = np.median(found["box"], axis=0)
    assert top < (odd.get("top", LANE) + SIDE / 2) / HEIGHT < bottom < top + 0.5


def test_what_is_odd_at_one_camera_is_usual_at_another(usual, film):
    assert np.median(judged(usual, film(20, 2, speed=-2, top=SKY))["motion"]) < 1


@pytest.mark.parametrize("camera", [0, 1])
def test_a_new_thing_departs_in_appearance_and_is_boxed(usual, film, camera):
    found = judged(usual, film(20, camera, thing=True, seconds=4))
    assert np.median(found["appearance"]) > 3 and np.median(found["motion"]) < 1.5
    expected = [92 / WIDTH, 8 / HEIGHT, 120 / WIDTH, 36 / HEIGHT]
    assert np.median(found["box"], axis=0) == pytest.approx(expected, abs=0.09)


def test_without_motion_a_new_thing_still_departs(normal, film):
    usual = Usual.fit([replace(video, motion=None) for video in normal[5:10]])
    ordinary, odd = (judged(usual, film(20, 1, thing=thing)) for thing in (False, True))
    assert "motion" not in odd and (odd["box"] == [0, 0, 1, 1]).all()
    assert np.median(odd["appearance"]) > 3 > ordinary["appearance"].max()


@pytest.mark.parametrize("other", [{"camera": 7}, {"camera": 1, "light": 0.2}], ids=["camera", "night"])
def test_what_was_never_seen_is_neutral(usual, film, other):
    found = judged(usual, film(20, speed=6, seconds=4, **other))
    assert not any(found[name].any() for name in ("known", "appearance", "motion"))


def test_in_another_light_only_motion_is_judged(usual, film):
    found = judged(usual, film(20, 1, speed=6, light=0.8, seconds=4))
    assert not found["appearance"].any() and np.median(found["motion"]) > 3


def test_hours_of_an_empty_scene_do_not_make_passers_by_odd(normal, film):
    usual = Usual.fit([*normal[5:10], *[film(0, 1, speed=0)] * 400])
    passing, running = (judged(usual, film(20, 1, speed=speed)) for speed in (2, 6))
    assert np.median(passing["motion"]) < 2 and np.median(passing["appearance"]) < 2
    assert np.median(running["motion"]) > 3


def test_one_short_video_is_enough(normal, film):
    usual = Usual.fit(normal[5:6])
    ordinary, odd = (judged(usual, film(20, 1, speed=speed)) for speed in (2, -4))
    assert np.median(ordinary["motion"]) < 0.5 and np.median(odd["motion"]) > 2


def test_extending_keeps_the_old_and_learns_the_new(usual, normal, film):
    backwards, other_camera = film(20, 1, speed=-2), film(20, 7, speed=6)
    before = judged(usual, backwards)["motion"]
    more = [film(seed, 1, speed=-2) for seed in range(3)] + [film(seed, 7) for seed in range(3)]
    extended = Usual.from_tensors(load(save(usual.tensors()))).extended(more)
    assert np.median(judged(extended, backwards)["motion"]) < 1.5 < np.median(before)
    assert np.median(judged(extended, other_camera)["motion"]) > 3
    assert np.median(judged(extended, film(21, 1))["motion"]) < 1.5
    usual.extended(more)
    assert np.array_equal(judged(usual, backwards)["motion"], before)


def test_each_snippet_is_judged_alone_and_alike_after_saving(usual, film):
    videos = [film(20, 1, thing=True, seconds=2), film(20, 7, seconds=1), film(20, 0, speed=6, seconds=2)]
    features, motion = (np.concatenate([getattr(v, name) for v in videos]) for name in ("features", "motion"))
    loaded = Usual.from_tensors(load(save(usual.tensors())))
    together = usual.departures(features, motion)
    for number in range(len(features)):
        for name, alone in loaded.departures(features[[number]], motion[[number]]).items():
            assert alone[0] == pytest.approx(together[name][number], abs=1e-3)
    with pytest.raises(InputError, match="motion"):
        usual.departures(features, None)
    with pytest.raises(InputError, match="motion"):
        usual.extended([replace(videos[0], motion=None)])


def made_up(camera, seed, snippets=30, crops=1, dim=48, noise=0.15):
    scene = np.random.default_rng(camera).normal(size=dim)
    return video_features(
        "v", scene + noise * np.random.default_rng([camera, seed]).normal(size=(snippets, crops, dim))
    )


@pytest.mark.parametrize("noise", [0.1, 0.4])
def test_fifty_cameras_are_told_apart_by_features_in_bounded_room(monkeypatch, noise):
    monkeypatch.setattr(usual_footage, "MOST_EXAMPLES", 2000)
    normal = [made_up(camera, seed, noise=noise) for seed in range(4) for camera in range(50)]
    usual = Usual.fit(normal)
    tensors = usual.tensors()
    assert usual.camera_count == 50
    assert sum(len(array) for name, array in tensors.items() if name.endswith("counts")) <= 2000
    assert save(Usual.fit(normal).tensors()) == save(tensors)
    seen = np.concatenate(
        [judged(usual, made_up(camera, 9, noise=noise))["appearance"] for camera in range(50)]
    )
    assert abs(seen.mean()) < 0.5 and 0.5 < seen.std() < 1.3
    assert not judged(usual, made_up(50, 0, noise=noise))["appearance"].any()


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 40), max_size=3),
    crops=st.sampled_from([1, 3, 10]),
    dim=st.sampled_from([1, 32, 700]),
    noise=st.sampled_from([0, 0.1, 10]),
    factor=st.sampled_from([0, 1, 1000]),
)
def test_any_features_give_finite_departures(lengths, crops, dim, noise, factor):
    videos = [made_up(0, seed, length, crops, dim, noise) for seed, length in enumerate([5, *lengths])]
    seen, *normal = (replace(video, features=video.features * factor) for video in videos)
    found = judged(Usual.fit(normal), seen)
    assert all(len(values) == 5 and np.isfinite(values).all() for values in found.values())
    assert ((found["known"] >= 0) & (found["known"] <= 1)).all()


@given(count=st.integers(2, 400), most=st.integers(1, 100), active_share=st.floats(0, 1))
def test_thinned_examples_are_bounded_and_prefer_the_active(count, most, active_share):
    random = np.random.default_rng(count)
    is_active = random.random(count) < active_share
    examples = replace(Examples.of(made_up(0, 0, count, dim=2), 0, False), is_active=is_active)
    kept = examples.thinned(most, random)
    assert len(kept) == min(most, count)
    if most >= 50:
        assert kept.is_active.mean() >= is_active.mean() - 0.03
        assert kept.counts.sum() == pytest.approx(count, rel=0.5)
