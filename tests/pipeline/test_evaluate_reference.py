"""Every figure and interval against plain code that repeats the videos of each resample."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lasvad.data import Timeline, Video
from lasvad.data.datasets.video import Interval
from lasvad.pipeline import evaluate
from lasvad.pipeline.detection import events
from lasvad.pipeline.evaluation import bootstrap, curves, proposals
from lasvad.pipeline.evaluation.event_ap import IOU_THRESHOLDS, Candidates, average_precision

CLASSES = ["normal", "fall", "fire", "fight"]


def plain_event_ap(videos):
    """AP at each IoU, for (ranges, confidences, truth) of each video."""
    true_events = sum(len(truth) for _, _, truth in videos)
    found = []
    for least in IOU_THRESHOLDS:
        marked = []
        for ranges, confidences, truth in videos:
            free = [set(range(*event)) for event in truth]
            for number in np.argsort(-confidences, kind="stable"):
                frames = set(range(*ranges[number]))
                ious = [len(frames & event) / len(frames | event) for event in free]
                hit = max(ious, default=0) >= least
                if hit:
                    free.pop(np.argmax(ious))
                marked.append((confidences[number], hit))
        found.append(sum(precisions_at_hits(*np.reshape(marked, (-1, 2)).T)) / (true_events or np.nan))
    return found


def precisions_at_hits(scores, hits):
    return [hits[scores >= score].mean() for score in scores[hits > 0]]


def plain_auc(scores, labels):
    positives, negatives = labels.sum(), (~labels).sum()
    if not positives or not negatives:
        return np.nan
    return (stats.rankdata(scores)[labels].sum() - positives * (positives + 1) / 2) / (positives * negatives)


def mean_of_defined(values):
    defined = [value for value in values if not np.isnan(value)]
    return np.mean(defined) if defined else np.nan


def plain_figures(videos, arrays):
    scores = {name: 1 - array[:, 0] for name, array in arrays.items()}
    labels = {name: np.zeros(len(array), bool) for name, array in arrays.items()}
    for video in videos:
        for event in video.events:
            labels[video.id][event.start : event.end] = True

    def pooled(chosen):
        frame_scores = np.concatenate([[], *(scores[video.id] for video in chosen)])
        return frame_scores, np.concatenate([np.empty(0, bool), *(labels[video.id] for video in chosen)])

    def event_ap(name):
        triples = []
        for video in videos:
            truth = [(event.start, event.end) for event in video.events if name in (None, event.label)]
            curve = scores[video.id] if name is None else arrays[video.id][:, CLASSES.index(name)]
            found = proposals.propose(curve[:, None], events.EventConfig())
            triples.append((found.ranges, found.confidences, sorted(set(truth)) if name is None else truth))
        return np.mean(plain_event_ap(triples))

    tops = np.array([events.top_mean(scores[video.id]) for video in videos])
    normal_scores, _ = pooled([video for video in videos if not video.labels])
    return {
        "auc": plain_auc(*pooled(videos)),
        "ap": np.mean(precisions_at_hits(*pooled(videos))),
        "anomalous_auc": plain_auc(*pooled([video for video in videos if video.labels])),
        "within_video_auc": mean_of_defined(plain_auc(*pooled([video])) for video in videos),
        "video_auc": plain_auc(tops, np.array([bool(video.labels) for video in videos])),
        "false_alarm_rate": np.mean(normal_scores > 0.5),
        "unnamed_map": event_ap(None),
        "map": mean_of_defined(event_ap(name) for name in CLASSES[1:]),
    }


def made_up(random, levels):
    """Three normal and four anomalous videos, with events that may overlap, and their class scores."""
    videos, arrays = [], {}
    for number in range(7):
        frames = int(random.integers(20, 50))
        intervals = tuple(
            Interval(start, start + int(random.integers(1, 8)), label=str(random.choice(CLASSES[1:])))
            for start in random.integers(frames - 8, size=3 * (number >= 3)).tolist()
        )
        labels = tuple(sorted({event.label for event in intervals}))
        videos.append(Video(f"{number}.mp4", Path("/nowhere"), labels, events=intervals, frame_count=frames))
        arrays[f"{number}.mp4"] = random.integers(levels + 1, size=(frames, len(CLASSES))) / levels
    return videos, arrays


@settings(max_examples=10)
@given(seed=st.integers(0, 999), levels=st.sampled_from([4, 10**6]), block=st.sampled_from([20, 10**6]))
def test_figures_and_intervals_are_those_of_repeated_videos(tmp_path_factory, seed, levels, block):
    videos, arrays = made_up(np.random.default_rng(seed), levels)
    path = tmp_path_factory.mktemp("scores") / "scores.npz"
    np.savez(path, __classes__=CLASSES, **arrays)
    with pytest.MonkeyPatch.context() as patch:  # small blocks stand in for large inputs
        patch.setattr(bootstrap, "_WEIGHTS_AT_ONCE", block)
        patch.setattr(bootstrap, "_CELLS_AT_ONCE", block)
        patch.setattr(curves, "_STRETCHES_AT_ONCE", 3 * block)
        patch.setattr(proposals, "_CELLS_AT_ONCE", block)
        patch.setattr(proposals, "_WINDOWS_AT_ONCE", block // 4)
        result = evaluate(videos, scores=path, resamples=6, progress=False)

    random = np.random.default_rng(0)
    counts = np.hstack([random.multinomial(count, np.full(count, 1 / count), 6) for count in (3, 4)])
    draws = [plain_figures(np.repeat(videos, row).tolist(), arrays) for row in counts]
    for name, expected in plain_figures(videos, arrays).items():
        ours = getattr(result, name)
        assert (ours["avg"] if "map" in name else ours) == pytest.approx(expected)
        low, high = np.quantile([draw[name] for draw in draws], [0.025, 0.975])
        video_count = 3 if name in ("video_auc", "false_alarm_rate") else 4
        seen_share = 0.025 ** (1 / video_count)
        widened = min(low, expected * seen_share), max(high, 1 - (1 - expected) * seen_share)
        assert result.intervals[name] == pytest.approx(widened)
    for name, figures in result.per_class.items():
        expected = plain_figures([v for v in videos if name in v.labels or not v.labels], arrays)
        for key in ("auc", "ap", "within_video_auc", "video_auc"):
            assert getattr(figures, key) == pytest.approx(expected[key])


@given(seed=st.integers(0, 999), longest=st.sampled_from([3, 40]))
def test_event_ap_is_plain_greedy_matching_among_overlapping_events(seed, longest):
    random = np.random.default_rng(seed)

    def ranges(count, longest):
        return np.column_stack([random.integers(60, size=count), random.integers(1, longest, count)]).cumsum(
            1
        )

    triples = [(ranges(12, longest), random.integers(4, size=12) / 4, ranges(n, 30)) for n in (0, 3, 15)]
    ours = average_precision([Candidates(*triple) for triple in triples], np.ones((3, 1)))
    np.testing.assert_allclose(ours[:, 0], plain_event_ap(triples))


def test_events_in_frames_and_in_seconds_fall_on_their_frames():
    timeline = Timeline.strided(np.arange(101) / 10, 16)
    intervals = [Interval(3, 7), Interval(1, 2.5, "seconds"), Interval(9, 12, "seconds"), Interval(4, 4.2)]
    assert timeline.frame_ranges(intervals) == [[3, 7], [10, 25], [90, 120], [4, 5]]


@pytest.mark.parametrize(("video_count", "event_count"), [(1000, 1), (1, 5000)])
def test_many_videos_or_events_need_no_table_of_all_pairs(tmp_path, video_count, event_count):
    """A float for each hit, IoU and draw would take 40 MB, or 200 MB."""
    intervals = tuple(Interval(4 * number, 4 * number + 2) for number in range(event_count))
    videos = [Video(str(n), Path("/nowhere"), ("fire",), events=intervals) for n in range(video_count)]
    random = np.random.default_rng(0)
    scores = {v.id: np.tile([1, 1, 0, 0], event_count) * random.uniform(0.5, 1) for v in videos}
    np.savez(tmp_path / "scores.npz", **scores)
    tracemalloc.start()
    try:
        result = evaluate(videos, scores=tmp_path / "scores.npz", progress=False)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (result.auc, result.unnamed_map["avg"]) == (1, 1)
    assert peak_bytes < 35e6
