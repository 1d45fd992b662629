import importlib.util
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.stores import labelled_store, make_frame_folder
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from lasvad.data import InputError, Video
from lasvad.data.datasets.video import Interval
from lasvad.pipeline import detect, evaluate
from lasvad.pipeline.evaluation.curves import Counts, areas, curve_points, own_auc
from lasvad.pipeline.evaluation.event_ap import Candidates, average_precision


def evaluate_scores(folder, videos, scores, **options):
    np.savez(folder / "scores.npz", **scores)
    return evaluate(videos, scores=folder / "scores.npz", progress=False, **options)


def video(name, frames, *events, label="fire"):
    intervals = tuple(Interval(*event) for event in events)
    return Video(name, Path("/nowhere") / name, (label,) if label else (), None, intervals, None, frames)


@given(seed=st.integers(0, 999), levels=st.sampled_from([2, 7, 10**6]))
def test_areas_are_scikit_learns_under_any_weighting(seed, levels):
    random = np.random.default_rng(seed)
    videos = [
        Counts(random.integers(levels, size=9) / levels, *random.integers(0, 4, (2, 9))) for _ in range(4)
    ]
    weights = np.c_[np.ones(4), [2, 0, 1, 3]]
    ours = areas(videos, weights)
    for draw, times in enumerate(weights.T.astype(int)):
        frames = [
            (score, kind)
            for counts, count in zip(videos, times, strict=True)
            for score, positives, negatives in zip(
                counts.scores, counts.positives, counts.negatives, strict=True
            )
            for kind in ([1] * positives + [0] * negatives) * count
        ]
        scores, labels = np.array(frames).T
        precision, recall, _ = metrics.precision_recall_curve(labels, scores)
        assert ours.auc[draw] == pytest.approx(metrics.roc_auc_score(labels, scores))
        assert ours.step_ap[draw] == pytest.approx(metrics.average_precision_score(labels, scores))
        assert ours.trapezoid_ap[draw] == pytest.approx(metrics.auc(recall, precision))
    assert own_auc(videos[0]) == pytest.approx(areas(videos[:1]).auc[0])


@given(seed=st.integers(0, 999), levels=st.sampled_from([2, 7, 10**6]))
def test_drawn_curves_are_few_points_that_enclose_the_figures(seed, levels):
    random = np.random.default_rng(seed)
    positives = random.integers(2, size=20_000)
    scores = np.round((random.random(20_000) + positives / 3) * levels)
    videos = [Counts(scores, positives, 1 - positives)]
    false_rate, recall, precision = curve_points(videos)
    assert len(recall) < 2000
    assert (false_rate[0], recall[0], false_rate[-1], recall[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(recall, false_rate) == pytest.approx(areas(videos).auc[0], abs=1e-3)
    assert np.diff(recall) @ precision[1:] == pytest.approx(areas(videos).step_ap[0], abs=2e-3)


def test_false_alarms_per_hour_are_detects_events_in_normal_videos(tmp_path, tiny):
    videos, store = labelled_store(tmp_path / "store", tiny, count=16)
    options = {"store": store.path, "weights": tiny["weights"], "classes": "fight,fire", "progress": False}
    normal = [video for video in videos if not video.labels]
    found = detect(normal, tmp_path / "out", threshold=0, report=False, **options).videos.values()
    rate = sum(len(v.events) for v in found) / (sum(v.timeline.frame_count for v in found) / 25 / 3600)
    result = evaluate(videos, split="all", threshold=0, **options)
    low, high = result.intervals["false_alarms_per_hour"]
    assert 0 < low < result.false_alarms_per_hour == pytest.approx(rate)
    assert rate < high
    assert evaluate(videos, threshold=1, **options).false_alarms_per_hour == 0
    assert evaluate(videos[1::2], **options).false_alarms_per_hour is None
    assert evaluate_scores(tmp_path, [video("a", 2, label=None)], {"a": [1, 0]}).false_alarms_per_hour is None


def test_event_ap_matches_one_to_one_and_ignores_the_order_of_ties():
    truth = np.array([[0, 10], [20, 30]])
    ranges = np.array([[0, 10], [0, 9], [50, 60], [20, 23]])
    ranked = average_precision([Candidates(ranges, np.array([0.9, 0.8, 0.7, 0.6]), truth)], np.ones((1, 1)))
    np.testing.assert_allclose(ranked[:, 0], [0.75, 0.75, 0.75, 0.5, 0.5])  # the last overlaps by exactly 0.3
    hit, miss = Candidates(ranges[:1], np.ones(1), truth[:1]), Candidates(ranges[:1], np.ones(1), truth[:0])
    for videos in ([hit, miss], [miss, hit]):
        np.testing.assert_allclose(average_precision(videos, np.ones((2, 1))), 0.5)
    nothing = Candidates(ranges[:0], np.ones(0), truth)
    assert not average_precision([nothing], np.ones((1, 1))).any()


def test_each_figure_on_a_case_small_enough_to_count(tmp_path):
    videos = [video("a.mp4", 4, (2, 4)), video("b.mp4", 4, label=None)]
    result = evaluate_scores(tmp_path, videos, {"a": [0.1, 0.5, 0.4, 0.9], "b.mp4": [0.6, 0, 0, 0]})
    assert (result.auc, result.ap) == pytest.approx((10 / 12, (1 + 2 / 4) / 2))
    assert (result.anomalous_auc, result.within_video_auc, result.video_auc) == pytest.approx((0.75, 0.75, 1))
    assert (result.false_alarm_rate, result.map, result.frames, result.positive_frames) == (0.25, None, 8, 2)


def test_figures_that_the_labels_cannot_support_are_none(tmp_path):
    result = evaluate_scores(tmp_path, [video("a", 2), video("b", 2, label=None)], {"a": [1, 0], "b": [0, 0]})
    assert (result.auc, result.ap, result.within_video_auc, result.unnamed_map) == (None,) * 4
    assert (result.video_auc, result.unannotated) == (1, ["a"])
    json.dumps(result.to_json(), allow_nan=False)


def test_intervals_hold_the_figure_and_narrow_with_more_videos(tmp_path):
    random, widths = np.random.default_rng(0), []
    for count in (10, 160):
        videos = [video(str(n), 20, (5, 10)) for n in range(count)]
        scores = {
            v.id: random.random(20) / 2 + (np.arange(20) // 5 == 1) * random.random() / 2 for v in videos
        }
        result = evaluate_scores(tmp_path, videos, scores)
        low, high = result.intervals["auc"]
        assert low < result.auc < high
        widths.append(high - low)
    assert widths[1] < widths[0] / 2


@pytest.mark.parametrize(
    ("protocol", "frames", "positives"), [("lasvad", 40, 15), ("vadclip", 32, 7), ("rtfm", 48, 24)]
)
def test_protocols_treat_tails_and_ends_as_published(tmp_path, protocol, frames, positives):
    result = evaluate_scores(
        tmp_path, [video("a", 40, (5, 10), (30, 45))], {"a": np.ones(40)}, protocol=protocol
    )
    assert (result.frames, result.positive_frames, result.clipped) == (frames, positives, ["a"])


def test_events_given_as_times_use_the_videos_own_rate(tmp_path):
    write_video(tmp_path / "a.mp4", 50, fps=10)
    (tmp_path / "m.csv").write_text("video,label,events\na.mp4,fire,0:01-0:02.5\n")
    scores = np.zeros(50)
    scores[10:25] = 1
    assert evaluate_scores(tmp_path, tmp_path / "m.csv", {"a.mp4": scores}).auc == 1


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"a": np.ones(7)}, "7 scores for 100 frames"),
        ({"a": np.full(100, np.nan)}, "NaN"),
        ({"a": np.ones((100, 3))}, r"shaped \(frames,\)"),
        ({"a": np.array([len], object)}, "plain arrays"),
        ({"other": np.ones(100)}, "a is missing"),
    ],
)
def test_bad_scores_are_explained(tmp_path, scores, message):
    with pytest.raises(InputError, match=message):
        evaluate_scores(tmp_path, [video("a", 100, (1, 5))], scores)


@pytest.mark.shared
def test_vadtrees_published_figures(shared):
    folder = shared / "data/ucf-crime"
    results = {
        protocol: evaluate(
            folder / "manifest.csv", scores=folder / "vadtree-scores.npz", protocol=protocol, resamples=0
        )
        for protocol in ("lasvad", "vadclip", "rtfm")
    }
    own = results["lasvad"]
    assert (own.auc, own.ap, own.anomalous_auc, own.within_video_auc) == pytest.approx(
        (0.827232, 0.330298, 0.700800, 0.657103), abs=1e-5
    )
    totals = [(result.frames, result.positive_frames) for result in results.values()]
    assert totals == [(1_111_808, 84_182), (1_109_824, 84_160), (1_114_144, 84_389)]


@pytest.mark.shared
@pytest.mark.parametrize("benchmark_name", ["ucf-crime", "xd-violence"])
def test_vadclips_map(shared, tmp_path, benchmark_name):
    spec = importlib.util.spec_from_file_location("fill", shared / "oracles/fill.py")
    fill = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(fill)
    oracle = json.loads((shared / "oracles/map-vadclip.json").read_text())["datasets"][benchmark_name]
    videos, scores = [], {"__classes__": ["normal", *oracle["classes"][1:]]}
    for entry in oracle["videos"]:
        events = tuple(Interval(start, end, label=name) for name, start, end in entry["truth"] if name != "A")
        labels = tuple({event.label for event in events})
        videos.append(Video(entry["id"], tmp_path / "absent", labels, events=events))
        scores[entry["id"]] = fill.class_scores(
            entry["id"], entry["snippets"], oracle["classes"], entry["truth"]
        ).repeat(16, 0)
    result = evaluate_scores(tmp_path, videos, scores, protocol="vadclip", resamples=0)
    assert [100 * value for value in result.map.values()][:5] == pytest.approx(
        oracle["map_percent"], abs=1e-5
    )


def test_a_video_never_takes_the_scores_of_its_namesake(tmp_path):
    (tmp_path / "m.csv").write_text(
        "video,label,split,events\ntrain/1.mp4,normal,train,\ntest/1.mp4,fire,test,1-2\n"
    )
    with pytest.raises(InputError, match=r"test/1\.mp4 is missing"):
        evaluate_scores(tmp_path, tmp_path / "m.csv", {"train/1.mp4": np.ones(4)})


@pytest.mark.parametrize("name", ["absent.mp4", "images"])
def test_times_follow_the_stated_rate_where_no_file_gives_one(tmp_path, name):
    make_frame_folder(tmp_path / "images", 50)
    stated = replace(video("a.mp4", 50, (1, 2.5, "seconds")), path=tmp_path / name, fps=10)
    scores = {"a.mp4": np.repeat([0, 1, 0], [10, 15, 25])}
    result = evaluate_scores(tmp_path, [stated], scores, output=tmp_path / "out")
    assert (result.auc, result.positive_frames) == (1, 15)
    assert '"truth":[[1.0,2.5,' in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_times_in_an_absent_video_without_a_rate_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.mp4"):
        evaluate_scores(tmp_path, [video("a.mp4", 50, (1, 2.5, "seconds"))], {"a.mp4": np.ones(50)})
