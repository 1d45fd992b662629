import numpy as np
import pytest
import torch
from helpers.stores import video_features
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import Timeline
from lasvad.models.heads.base import HeadInputs
from lasvad.models.heads.mil import Mil, MilConfig
from lasvad.pipeline.detection.events import EventConfig, find_events
from lasvad.pipeline.detection.scorers.trained import padded, score_videos
from lasvad.pipeline.evaluation.proposals import propose


def plain_proposals(scores, config):
    found = []
    for column, curve in enumerate(scores.T):
        if np.mean(sorted(curve)[-max(len(curve) // 16, 1) :]) <= config.video_threshold:
            continue
        candidates = {}
        for threshold in np.arange(config.snippet_threshold, 1, config.threshold_step):
            start = None
            for t, above in enumerate([*(curve > threshold), False]):
                if above and start is None:
                    start = t
                elif not above and start is not None:
                    margin = int(np.ceil((t - start) * config.outer_fraction))
                    outer = [*curve[max(start - margin, 0) : start], *curve[t : t + margin]]
                    candidates[start, t] = curve[start:t].mean() - np.mean(outer or [0])
                    start = None
        kept = []
        for (start, end), confidence in sorted(candidates.items(), key=lambda item: -item[1]):
            steps = set(range(start, end))
            if all(len(steps & other) / len(steps | other) <= config.nms_iou for other in kept):
                kept.append(steps)
                found.append((column, start, end, confidence))
    return sorted(found)


@given(length=st.integers(1, 80), seed=st.integers(0, 999), nms_iou=st.sampled_from([0, 0.3, 0.7]))
def test_proposals_match_plain_thresholds_contrast_and_nms(length, seed, nms_iou):
    scores = np.random.default_rng(seed).random((length, 3)) * [1, 0.6, 0.1]
    config = EventConfig(nms_iou=nms_iou)
    ours = propose(scores, config)
    rows = sorted(zip(ours.classes, *ours.ranges.T, ours.confidences, strict=True))
    np.testing.assert_allclose(rows, plain_proposals(scores, config), atol=1e-12)


def events_of(anomaly, class_scores, threshold=0.5, timeline=None):
    timeline = timeline or Timeline.strided(np.arange(16 * len(anomaly) - 5) / 32, 16)
    names = list("abcdefgh")
    return find_events(np.array(anomaly), np.array(class_scores).T, names, timeline, EventConfig(), threshold)


def test_events_are_timed_named_and_gated_by_the_threshold():
    first, second = [0, 0.4, 0, 0, 0, 0], [0, 0, 0, 0, 0.9, 0.9]
    (event,) = events_of(np.add(first, second), [first, second])
    assert (event.label, event.start_frame, event.end_frame) == ("b", 64, 90)
    assert (event.start_seconds, event.end_seconds, event.confidence) == pytest.approx((2, 90 / 32, 0.9))


@pytest.mark.parametrize(("dip_seconds", "event_count"), [(1, 1), (5, 1), (6, 2)])
def test_one_incident_is_one_event_with_its_likeliest_classes(dip_seconds, event_count):
    anomaly = np.array([0] * 30 + [0.3, 0.9, 0.9] + [0] * 2 * dip_seconds + [0.8] + [0] * 30)
    events = events_of(anomaly, np.outer([0.3, 0.6, 0.01, 0.09], anomaly))
    assert (len(events), events[0].start_frame, events[0].label) == (event_count, 16 * 30, "b")
    assert events[0].classes == pytest.approx({"b": 0.6, "a": 0.3, "d": 0.09})
    assert list(events[0].classes) == ["b", "a", "d"]


def test_a_held_stretch_joins_two_alarms_and_lengthens_neither():
    held = [0] + [0.4] * 12 + [0]
    anomaly = np.array([0] * 60 + [0.9] + held + [0.9] + held + [0] * 60)
    (event,) = events_of(anomaly, [anomaly])
    assert (event.start_frame, event.end_frame) == (16 * 60, 16 * 76)


def test_an_event_does_not_spread_over_a_camera_that_always_scores_high():
    anomaly = np.array([0.4] * 40 + [0.9] * 4 + [0.4] * 40)
    (event,) = events_of(anomaly, [anomaly])
    assert (event.start_frame, event.end_frame) == (16 * 40, 16 * 44)


def test_an_alarm_spread_over_many_classes_is_still_an_event():
    class_scores = np.outer([0.1] * 7 + [0.15], [0, 1, 1, 0])
    (event,) = events_of(class_scores.sum(axis=0), class_scores)
    assert (event.label, event.start_frame, event.end_frame) == ("h", 16, 48)


@given(st.integers(0, 1000), st.integers(1, 60), st.floats(0.05, 0.95))
def test_every_alarm_is_in_exactly_one_event(seed, length, threshold):
    random = np.random.default_rng(seed)
    anomaly = random.random(length) ** 8
    events = events_of(anomaly, random.dirichlet(np.full(8, 0.5), length).T * anomaly, threshold)
    assert all(event.peak_score > threshold for event in events)
    for alarm in np.flatnonzero(anomaly > threshold):
        assert sum(event.start_frame <= 16 * alarm < event.end_frame for event in events) == 1


def test_a_segment_without_frames_is_no_event():
    timeline = Timeline.from_starts(np.array([0, 5, 5]), np.arange(6) / 25)
    assert events_of([0, 0, 0.9], [[0, 0, 0.9]], timeline=timeline) == []


@given(st.lists(st.integers(1, 100), min_size=1, max_size=4), st.booleans())
def test_chunks_cover_every_snippet_and_combine_crops(lengths, best_crop):
    """A head without temporal context scores a snippet alike in any chunk."""
    torch.manual_seed(0)
    head = Mil(MilConfig(), HeadInputs(4, 2)).eval()
    videos = [video_features(str(n), np.random.default_rng(n).normal(size=(n, 3, 4))) for n in lengths]
    for video, found in zip(
        videos, score_videos(head, videos, chunk_steps=16, best_crop=best_crop), strict=True
    ):
        crops = list(torch.from_numpy(video.features).unbind(dim=1))
        expected = head(*padded(crops, torch.device("cpu"))).anomaly.detach()
        expected = expected.amax(dim=0) if best_crop else expected.mean(dim=0)
        np.testing.assert_allclose(found.scores, expected, atol=1e-6)
