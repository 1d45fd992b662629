"""The scorers' contract, and detection from descriptions alone."""

import numpy as np
import pytest
import torch
from helpers.stores import video_features
from helpers.videos import plain_decode, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.data import InputError, Timeline, read_dataset
from lasvad.data.datasets.classes import sentence_banks
from lasvad.extract import VideoReader, extract
from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.mil import Mil, MilConfig
from lasvad.pipeline import Detector, detect, evaluate
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.scorers.trained import HeadScorer
from lasvad.pipeline.detection.scorers.zero_shot import ZeroShotScorer
from lasvad.pipeline.detection.scorers.zero_shot_format_1 import Format1Scorer
from lasvad.pipeline.live.causal import Replay

CLASSES = ["normal", "fire", "fall"]
TEXTS = np.eye(5, dtype=np.float32)[:3, None]
SCORERS = {
    "trained": HeadScorer(Mil(MilConfig(), HeadInputs(5, 3)), CLASSES, 8, 0.5, EventConfig()),
    "zero-shot": ZeroShotScorer(CLASSES, [TEXTS], 0.01),
    "causal": Replay(ZeroShotScorer(CLASSES, [TEXTS], 0.01)),
    "format 1": Format1Scorer(CLASSES, torch.from_numpy(TEXTS).repeat(1, 2, 1)),
}


def footage(odds, angles):
    """Features, (snippets, 1, 5), with these log odds of a fire, that turn through these angles."""
    odds = np.broadcast_to(odds, len(angles))
    return np.stack([0 * odds, odds / 100, 0 * odds - 0.2, np.cos(angles), np.sin(angles)], axis=1)[:, None]


def scores_of(features, scorer="zero-shot", fps=2):
    return SCORERS[scorer].score(features, Timeline.strided(np.arange(len(features) + 1) / fps, 1)).scores


@pytest.mark.parametrize("name", SCORERS)
@given(st.lists(st.tuples(st.integers(1, 30), st.sampled_from([1, 3])), max_size=3), st.integers(0, 99))
def test_every_scorer_keeps_the_contract(name, shapes, seed):
    scorer, random = SCORERS[name], np.random.default_rng(seed)
    videos = [video_features(str(n), random.normal(size=(*shape, 5))) for n, shape in enumerate(shapes)]
    for video, together in zip(videos, scorer.score_videos(videos), strict=True):
        alone = scorer.score(video.features, video.timeline)
        assert (together.id, together.scores.shape) == (video.id, (len(video.timeline),))
        assert 0 <= alone.scores.min() <= alone.scores.max() <= 1
        np.testing.assert_allclose(together.scores, alone.scores, atol=1e-5)
        if alone.class_scores is not None:
            np.testing.assert_allclose(alone.class_scores.sum(axis=1), 1, atol=1e-5)
        assert bool(scorer.find_events(alone, 0.5)) == (alone.scores.max() > 0.5)


@pytest.mark.parametrize("scorer", ["zero-shot", "causal"])
@pytest.mark.parametrize("snippets", [1, 4, 40, 2000])
def test_an_event_that_fills_its_video_is_found_and_ordinary_footage_is_near_zero(scorer, snippets):
    assert scores_of(footage(6, np.zeros(snippets)), scorer).min() > 0.9
    assert scores_of(footage(-1, 0.3 * np.arange(snippets)), scorer).max() < 0.01


@pytest.mark.parametrize("scorer", ["zero-shot", "causal"])
def test_a_passer_by_is_no_more_of_a_commotion_among_the_gates_repeats(scorer):
    noisy, repeated = (np.r_[np.full(60, step), np.full(10, 0.3), np.full(60, step)] for step in (0.1, 0))
    ungated, gated = (scores_of(footage(1, steps.cumsum()), scorer) for steps in (noisy, repeated))
    np.testing.assert_allclose(gated, ungated, atol=0.01)


def test_an_event_in_one_view_is_not_lost_among_the_others():
    quiet, burning = footage(-3, np.zeros(10)), footage(6, np.zeros(10))
    assert scores_of(np.hstack([quiet, quiet, burning])).min() > 0.99


def test_more_views_need_more_evidence_but_the_crops_of_a_square_frame_do_not():
    views = [footage(3, np.full(10, angle)) for angle in (0.0, 1.0, 2.0)]
    np.testing.assert_allclose(scores_of(np.hstack([views[0]] * 3)), scores_of(views[0]), atol=1e-5)
    assert scores_of(np.hstack(views)).max() < scores_of(views[0]).min() - 0.1


def test_an_action_in_a_short_clip_needs_commotion_and_a_fire_does_not():
    def peak(name, step, snippets):
        timeline = Timeline.strided(np.arange(snippets + 1) / 2, 1)
        features = footage(3.5, step * np.arange(snippets))
        return ZeroShotScorer(["normal", name], [TEXTS[:2]], 0.01).score(features, timeline).scores.max()

    assert peak("fighting", 0.1, 4) < 0.5 < peak("fighting", 0.5, 4)
    assert peak("fighting", 0.1, 120) > 0.5
    assert peak("fire", 0, 4) > 0.5


def test_one_clear_moment_is_not_averaged_away():
    odds = np.full(41, -5.0)
    odds[20] = 7
    assert scores_of(footage(odds, np.zeros(41))).max() > 0.9


def test_asking_for_many_classes_hides_a_fire_less_than_a_theft():
    def peak(name, other_count):
        classes = ["normal", name, *map(str, range(other_count))]
        texts = TEXTS[[0, 1, *[2] * other_count]]
        timeline = Timeline.strided(np.arange(601) / 2, 1)
        return ZeroShotScorer(classes, [texts], 0.01).score(footage(4, np.zeros(600)), timeline).scores.max()

    assert peak("theft", 0) == pytest.approx(peak("Flames", 0), abs=0.01)
    assert peak("Flames", 0) > peak("Flames", 15) > 0.5 > peak("theft", 15)


def test_commotion_raises_the_score_and_a_cut_does_not():
    steps = np.full(100, 0.15)
    steps[20], steps[60:70] = 1.5, 0.4
    scores = scores_of(footage(0, steps.cumsum()))
    assert scores[:50].max() == pytest.approx(scores[0], rel=0.01)
    assert scores[64] > 3 * scores[0]


@pytest.mark.parametrize("end", [0, -1])
def test_an_odd_picture_at_a_videos_end_is_no_commotion(end):
    angles = 0.15 * np.arange(40)
    plain = scores_of(footage(0, angles))
    angles[end] += 2
    np.testing.assert_allclose(scores_of(footage(0, angles)), plain, rtol=0.01)


def test_scores_follow_seconds_and_not_the_sampling_rate():
    def at(fps):
        seconds = np.arange(60 * fps) / fps
        burning = np.clip(4 - np.abs(seconds - 30), 0, 1)
        return scores_of(footage(4 * burning, 0.2 * seconds + 0.3 * burning.cumsum() / fps), fps=fps)

    np.testing.assert_allclose(at(8)[::4], at(2), atol=0.08)


@given(st.integers(0, 999), st.integers(6, 900))
@settings(max_examples=8)
def test_the_causal_form_looks_at_most_two_seconds_ahead(seed, length):
    features = np.random.default_rng(seed).normal(size=(900, 1, 5)) / 30 + [0, 0, 0, 1, 0]
    whole, so_far = scores_of(features, "causal"), scores_of(features[:length], "causal")
    np.testing.assert_allclose(so_far[:-4], whole[: length - 4], atol=1e-5)


def test_own_sentences_replace_an_anomalys_and_add_to_the_ordinary_ones():
    shipped = sentence_banks(["Fire"])
    looks, placed = sentence_banks(["Fire", "OpenGate"], {"fire": ["sparks."], "normal": ["a lathe"]})
    assert (looks["Fire"], looks["OpenGate"]) == (["sparks."], ["a cctv image of open gate"])
    assert looks["normal"] == [*shipped[0]["normal"], "a lathe"]
    assert "sparks in a shop" in placed["Fire"]


@pytest.fixture
def described(tiny, tmp_path):
    video = write_video(tmp_path / "v.mp4", 70)
    store = extract(video, tmp_path / "store", progress=False, **tiny).store
    return video, {"store": store, "weights": tiny["weights"], "device": "cpu"}


def test_a_class_without_descriptions_gets_a_warning(described, caplog):
    Detector(classes="fire,gate", **described[1])
    assert "no descriptions of gate," in caplog.text


def test_a_file_that_only_describes_normal_keeps_the_shipped_classes(described, tmp_path):
    (tmp_path / "scene.yaml").write_text("normal:\n  - a welder at work\n")
    detector = Detector(classes=tmp_path / "scene.yaml", **described[1])
    assert detector.classes == Detector(**described[1]).classes


def test_text_features_are_cached_and_a_damaged_cache_is_made_again(described, tmp_path, monkeypatch):
    monkeypatch.setenv("LASVAD_CACHE", str(tmp_path / "cache"))
    options = described[1]

    def scores():
        return next(Detector(classes="fire", **options).score(options["store"])).scores

    expected = scores()
    paths = sorted((tmp_path / "cache/texts").iterdir())
    inodes = [path.stat().st_ino for path in paths]
    paths[0].write_bytes(paths[0].read_bytes()[:-200])
    np.testing.assert_array_equal(scores(), expected)
    assert [path.stat().st_ino for path in paths[1:]] == inodes[1:]


def test_frames_in_memory_score_as_their_file_does(described):
    video, options = described
    detector = Detector(classes="fire", **options)
    expected, frames = detector(video), plain_decode(video)
    with VideoReader(video) as reader:
        results = [detector(reader), detector(reader[:])]
    results += [detector(frames, fps=25), detector(list(frames.numpy()), seconds=np.arange(70) / 25)]
    for found in results:
        np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)
        np.testing.assert_allclose(found.timeline.seconds, expected.timeline.seconds)
    with pytest.raises(InputError, match="fps"):
        detector(frames)
    with pytest.raises(InputError, match="3 values a snippet"):
        list(detector.score([video_features("v", np.ones((2, 1, 3)))]))


@pytest.mark.hub
@pytest.mark.shared
def test_on_real_surveillance_video(shared, tmp_path):
    names = ["Burglary033", "Fighting033", "Normal_Videos_006"]
    listed = read_dataset(shared / "data/ucf-sparse/manifest.csv")
    videos = [video for video in listed if video.id.removesuffix("_x264.mp4") in names]
    found = detect(videos, tmp_path / "out", classes="burglary,fighting", fast=True, report=False)
    assert found.videos["Normal_Videos_006_x264.mp4"].scores.max() < 0.1
    assert [event.label for event in found.videos["Fighting033_x264.mp4"].events] == ["fighting"]
    figures = evaluate(videos, scores=tmp_path / "out/scores.npz", resamples=0)
    assert figures.within_video_auc > 0.75
