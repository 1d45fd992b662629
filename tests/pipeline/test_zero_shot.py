"""Detection from descriptions alone."""

import numpy as np
import pytest
from helpers.stores import video_features
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from lasvad.data import read_dataset
from lasvad.pipeline import detect, evaluate
from lasvad.pipeline.detection import zero_shot
from lasvad.pipeline.detection.scoring import VideoScores


def scored(odds, angles):
    """For the descriptions' log odds, and features that lie at these angles on a circle."""
    features = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, None]
    chance = special.expit(np.asarray(odds, float))
    classes = np.column_stack([special.expit(-np.asarray(odds, float)), 0.25 * chance, 0.75 * chance])
    described = VideoScores("v", video_features("v", features).timeline, chance, classes)
    return zero_shot.in_context(described, 7 * features)


@given(st.lists(st.tuples(st.floats(-80, 80), st.floats(0, 3)), min_size=1, max_size=50))
def test_scores_stay_probabilities(rows):
    result = scored(*np.transpose(rows))
    assert np.isfinite(result.class_scores).all()
    np.testing.assert_allclose(result.class_scores.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(result.class_scores[:, 1:].sum(axis=1), result.scores, atol=1e-6)


def test_a_scene_that_always_looks_suspect_is_quiet_but_a_departure_from_it_is_not():
    steady = 0.2 * np.arange(100)
    assert scored(np.full(100, 5), steady).scores.max() < zero_shot.THRESHOLD
    event = (np.arange(100) // 10) == 4
    result = scored(np.where(event, 5, -2), steady)
    assert np.array_equal(result.scores > zero_shot.THRESHOLD, event)
    assert np.array_equal(result.class_scores[:, 1] == 0, event)  # the likelier class has the event to itself
    assert np.array_equal(scored(np.where(event, 1, -5), 0 * steady).scores > zero_shot.THRESHOLD, event)


def test_a_short_clip_that_is_all_event_is_not_taken_for_the_usual_view():
    assert scored(np.full(4, 5), 0.2 * np.arange(4)).scores.min() > zero_shot.THRESHOLD


def test_commotion_raises_the_score_and_a_cut_does_not():
    steps = np.full(100, 0.15)
    steps[20], steps[60:70] = 1.5, 0.4
    scores = scored(np.zeros(100), steps.cumsum()).scores
    assert scores[:50].max() == pytest.approx(scores[0], abs=1e-4)
    assert scores[64] > 3 * scores[0]


def test_the_usual_view_follows_the_day():
    night = np.arange(6000) >= 3000
    scores = scored(np.where(night, 6, -6), 0.2 * np.arange(6000)).scores
    assert scores[3600:].max() < zero_shot.THRESHOLD


@pytest.mark.hub
@pytest.mark.shared
def test_on_real_surveillance_video(shared, tmp_path):
    manifest = shared / "data/cctv/manifest.csv"
    found = detect(manifest, tmp_path / "out", report=False)
    assert not found.videos["Normal_Videos_006_x264.mp4"].events
    assert sum(bool(found.videos[video.id].events) for video in read_dataset(manifest)) >= 6
    figures = evaluate(manifest, scores=tmp_path / "out/scores.npz", resamples=0)
    assert (figures.auc > 0.78, figures.within_video_auc > 0.75) == (True, True)
