"""Causal scores and events, on arrays alone."""

from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import Timeline
from lasvad.data.datasets.area import WHOLE_FRAME
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.scorers.base import Scorer
from lasvad.pipeline.detection.scorers.trained import LIVE_STEPS, HeadScorer
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.live.causal import CausalScorer, Replay, Settled
from lasvad.pipeline.live.tracking import EventTracker


class Spread(Scorer):
    """Scores every snippet with the largest value that it is shown."""

    past_seconds = 20.0

    def __init__(self, config=None):
        super().__init__(["normal", "fire"], 1, 0.5, config or EventConfig())

    def score_cues(self, cues, timeline):
        return VideoScores("", timeline, np.full(len(timeline), cues["features"].max()), None)


def timeline_of(count, step_seconds=0.5):
    return Timeline.strided(np.arange(count + 1) * step_seconds, 1)


def test_a_score_looks_one_second_ahead_and_its_scorers_past_back():
    features = np.zeros((200, 1, 1))
    features[100] = 1
    scores = Replay(Spread()).score(features, timeline_of(200)).scores
    assert np.flatnonzero(scores).tolist() == list(range(98, 139))


def test_the_past_outlasts_a_gap_of_any_length():
    before, after = CausalScorer(Spread()), CausalScorer(Spread())
    before.add({"features": np.ones((1, 1, 1))}, 500.0, 500.5)
    after.past.restore(before.past.arrays, before.past.seconds)
    after.add({"features": np.zeros((1, 1, 1))}, 1e6, 1e6 + 0.5)
    assert [(each.start_seconds, each.score) for each in after.break_off()] == [(1e6, 1)]


@given(
    st.lists(st.tuples(st.sampled_from([0.01, 0.02, 0.3, 0.45, 0.9]), st.integers(1, 14)), min_size=1),
    st.sampled_from([0, 2, 5]),
)
def test_events_are_those_that_the_rules_of_detect_find(stretches, gap_seconds):
    scores = np.concatenate([np.full(count, score, np.float32) for score, count in stretches])[:500]
    scorer, timeline = Spread(EventConfig(gap_seconds=gap_seconds)), timeline_of(len(scores))
    tracker, events = EventTracker(scorer, 0.5, WHOLE_FRAME), []
    for number, seconds in enumerate(timeline.seconds):
        tracker.add(Settled(*seconds, {"scores": scores[[number]]}))
        if tracker.is_over:
            events.append(tracker.close())
    events += filter(None, [tracker.close()])
    expected = Replay(scorer).find_events(VideoScores("", timeline, scores, None), 0.5)
    assert [(e.start_seconds, e.end_seconds, e.peak_score) for e in events] == [
        (e.start_seconds, e.end_seconds, e.peak_score) for e in expected
    ]


def test_an_event_is_over_as_soon_as_its_dip_is_too_long():
    tracker, over = EventTracker(Spread(), 0.5, WHOLE_FRAME), []
    for score, seconds in zip([0.01] * 9 + [0.9] + [0.01] * 11, timeline_of(21).seconds, strict=True):
        tracker.add(Settled(*seconds, {"scores": np.array([score])}))
        over.append(tracker.is_over)
    assert over == [False] * 20 + [True]


class FirstValue(torch.nn.Module):
    """A head that scores each step with its first value, and notes how many steps it is shown."""

    inputs, device, most_steps = SimpleNamespace(dim=1), torch.device("cpu"), 0

    def forward(self, features, mask):
        self.most_steps = max(self.most_steps, mask.shape[1])
        return SimpleNamespace(anomaly=features[..., 0], classes=None, attention=None, clusters=None)


def test_a_head_runs_over_the_last_few_snippets_and_its_earlier_scores_are_kept():
    head, features = FirstValue(), np.random.default_rng(0).random((150, 1, 1), np.float32)
    scorer = HeadScorer(head, ["normal", "fire"], 256, 0.5, EventConfig())
    scorer.past_seconds = 50.0
    causal = CausalScorer(scorer)
    for number, seconds in enumerate(timeline_of(150).seconds):
        causal.add(scorer.cues(features[[number]]), *seconds)
        np.testing.assert_array_equal(causal._latest.scores, causal.past.arrays["features"].ravel())
    assert head.most_steps == LIVE_STEPS
