"""What `evaluate` says is caught, how sure it says it is, and what it leaves in its folder."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.stores import labelled_store
from helpers.videos import write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lasvad.data import InputError, Timeline, Video
from lasvad.data.datasets.classes import shipped_classes
from lasvad.data.datasets.video import Interval
from lasvad.pipeline import Event, detect, evaluate
from lasvad.pipeline.cli import summaries
from lasvad.pipeline.detection.detector import Detection
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.job import Detections
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.evaluation import wording
from lasvad.pipeline.evaluation.result import Proportion

CLASSES = ["normal", "fire", "Road_Accident"]


def video(name, frames, labels=(), *events):
    """A video of one frame a second. An event is (start, end) or (start, end, class)."""
    intervals = tuple(Interval(start, end, "frames", *label) for start, end, *label in events)
    return Video(name, Path("/nowhere") / name, labels, events=intervals, frame_count=frames, fps=1)


def class_scores(frames, *bursts):
    """Scores that are zero but for each (start, end, score, column)."""
    array = np.zeros((frames, len(CLASSES)))
    for start, end, score, column in bursts:
        array[start:end, column] = score
    array[:, 0] = 1 - array.sum(axis=1)
    return array


def measured(folder, videos, arrays, **options):
    header = {"__classes__": CLASSES} if next(iter(arrays.values())).ndim == 2 else {}
    np.savez(folder / "given.npz", **header, **arrays)
    return evaluate(videos, scores=folder / "given.npz", progress=False, **options)


def test_what_is_caught_on_a_case_small_enough_to_count(tmp_path):
    both = ("fire", "road accident")
    videos = [
        video("twice", 100, both, (10, 20, "fire"), (15, 30, "road accident"), (60, 70, "fire")),
        video("split", 100, ("fire",), (10, 60)),
        video("unannotated", 100, ("fire",)),
        video("quiet", 1800),
    ]
    arrays = {
        "twice": class_scores(100, (25, 28, 0.9, 2), (70, 75, 0.9, 1)),  # the second only touches an incident
        "split": class_scores(100, (10, 30, 0.7, 1), (50, 52, 0.8, 2)),  # the stronger is misnamed
        "unannotated": class_scores(100, (5, 9, 0.9, 1)),
        "quiet": class_scores(1800, (5, 9, 0.6, 1), (50, 59, 0.4, 1)),
    }
    result = measured(tmp_path, videos, arrays, threshold=0.5)
    assert result.counts == {
        "incident_recall": Proportion(2, 3),
        "event_precision": Proportion(3, 5),
        "class_accuracy": Proportion(1, 2),
    }
    assert (result.incident_recall, result.event_precision, result.class_accuracy) == (2 / 3, 0.6, 0.5)
    assert (result.false_alarms, result.normal_hours, result.false_alarms_per_hour) == (1, 0.5, 2)
    table = [(p.limit_per_hour, p.supported, p.false_alarms) for p in result.recall_at_false_alarms]
    assert table == [(1, False, 0), (3, False, 1), (10, True, 2), (30, True, 2)]
    assert [p.threshold for p in result.recall_at_false_alarms] == pytest.approx([0.6, 0.4, 0, 0])
    assert "up to 3 *" in summaries.evaluation(result)
    json.dumps(result.to_json(), allow_nan=False)

    without = measured(tmp_path, videos, arrays)
    assert (without.incident_recall, without.false_alarms_per_hour, without.counts) == (None, None, {})
    assert without.recall_at_false_alarms == result.recall_at_false_alarms


def test_without_any_events_each_anomalous_video_is_one_incident(tmp_path):
    videos = [video("a", 50, ("fire",)), video("b", 50, ("fire",)), video("c", 50)]
    bursts = {"a": [(1, 2, 0.9, 1), (30, 32, 0.6, 2)], "b": [], "c": [(4, 5, 0.9, 1)]}
    result = measured(
        tmp_path, videos, {k: class_scores(50, *own) for k, own in bursts.items()}, threshold=0.5
    )
    assert (result.incident_recall, result.event_precision, result.class_accuracy) == (0.5, 2 / 3, 1)


@settings(max_examples=20)
@given(seed=st.integers(0, 999))
def test_every_point_is_what_the_reported_events_give(tmp_path_factory, seed):
    random, videos, arrays = np.random.default_rng(seed), [], {}
    for number in range(6):
        starts = 100 * random.choice(6, 3 * (number % 2), replace=False)
        events = [(start, start + 60, str(random.choice(CLASSES[1:]))) for start in starts.tolist()]
        videos.append(video(str(number), 700, tuple({event[2] for event in events}), *events))
        bursts = [
            (s, s + 4, random.random() / 2, random.integers(1, 3)) for s in random.integers(690, size=25)
        ]
        arrays[str(number)] = class_scores(700, *bursts)
    result = measured(tmp_path_factory.mktemp("scores"), videos, arrays, threshold=0.3, resamples=0)

    def plainly(threshold):
        false_alarms, hits, named = 0, [], []
        for own in videos:
            array = arrays[own.id]
            scores = VideoScores(own.id, Timeline.strided(np.arange(701.0), 1), 1 - array[:, 0], array)
            events = scores.find_events(CLASSES, EventConfig(), threshold)
            false_alarms += 0 if own.labels else len(events)
            pairs = [
                (e, t) for e in events for t in own.events if e.start_frame < t.end and t.start < e.end_frame
            ]
            hits += [any(event is paired for paired, _ in pairs) for event in events]
            for truth in own.events:
                if on_it := [event for event, paired in pairs if paired is truth]:
                    named.append(max(on_it, key=lambda event: event.peak_score).label == truth.label)
        return false_alarms, [(len(named), 9), (sum(hits), len(hits)), (sum(named), len(named))]

    for point in [result, *result.recall_at_false_alarms]:
        counts = [(own.count, own.total) for own in point.counts.values()]
        assert (point.false_alarms, counts) == plainly(point.threshold)
    for point in result.recall_at_false_alarms:
        assert point.false_alarms_per_hour <= point.limit_per_hour
        assert plainly(point.threshold - 1e-9)[0] / result.normal_hours > point.limit_per_hour
    for point in result.recall_curve:
        false_alarms, ((found, total), *_) = plainly(point.threshold)
        assert (point.false_alarms, point.incident_recall) == (false_alarms, found / total)


def test_an_alarm_that_never_stops_does_not_pass_for_a_rare_one(tmp_path):
    videos = [video("a", 100, ("fire",), (10, 20)), video("b", 3600)]
    arrays = {"a": np.full(100, 0.2), "b": np.append(0.1, np.full(3599, 0.3))}
    points = measured(tmp_path, videos, arrays).recall_at_false_alarms
    assert [(point.threshold, point.incident_recall) for point in points] == [(0.3, 0)] * 4


def test_scores_on_another_scale_raise_no_events(tmp_path):
    videos, arrays = [video("a", 2, ("fire",), (0, 1)), video("b", 2)], {"a": np.r_[7, -1], "b": np.zeros(2)}
    result = measured(tmp_path, videos, arrays)
    assert (result.auc, result.recall_curve, result.normal_hours) == (1, [], None)
    with pytest.raises(InputError, match="outside 0 to 1"):
        measured(tmp_path, videos, arrays, threshold=0.5)
    with pytest.raises(InputError, match="from 0 to 1"):
        measured(tmp_path, videos, arrays, threshold=float("nan"))


def test_hours_follow_the_videos_own_rate_and_a_guess_is_told(tmp_path, caplog):
    present = Video("a", write_video(tmp_path / "a.mp4", 40, fps=10), (), frame_count=40)
    assert measured(tmp_path, [present], {"a": np.zeros(40)}).normal_hours == pytest.approx(4 / 3600)
    assert "frame rate" not in caplog.text
    measured(tmp_path, [replace(present, path=tmp_path / "absent")], {"a": np.zeros(40)})
    assert "no known frame rate" in caplog.text


def test_a_perfect_score_on_four_videos_is_not_certain(tmp_path):
    videos = [video(name, 20, ("fire",), (5, 10)) for name in "ab"] + [video(name, 900) for name in "cd"]
    arrays = {v.id: class_scores(v.frame_count, *[(5, 10, 0.9, 1)] * len(v.events)) for v in videos}
    result = measured(tmp_path, videos, arrays, threshold=0.5)
    two_of_two = stats.binomtest(2, 2).proportion_ci()
    for name in ("auc", "ap", "video_auc", "incident_recall", "event_precision", "class_accuracy"):
        assert (getattr(result, name), *result.intervals[name]) == pytest.approx((1, *two_of_two))
    assert result.intervals["false_alarms_per_hour"] == pytest.approx((0, stats.chi2.ppf(0.975, 2) / 2 / 0.5))
    text = summaries.evaluation(result)
    assert "1.00 (0.16 to 1.00)" in text
    assert "Too few videos" in text
    assert not measured(tmp_path, videos, arrays, threshold=0.5, resamples=0).intervals


@settings(max_examples=20)
@given(found=st.integers(0, 12), alarms=st.integers(0, 12))
def test_intervals_are_never_narrower_than_the_exact_ones(tmp_path_factory, found, alarms):
    videos = [video(f"a{n}", 9, ("fire",), (2, 4)) for n in range(12)] + [
        video(f"n{n}", 300) for n in range(12)
    ]
    arrays = {f"a{n}": np.full(9, float(n < found)) for n in range(12)}
    arrays |= {f"n{n}": np.full(300, float(n < alarms)) for n in range(12)}
    result = measured(tmp_path_factory.mktemp("scores"), videos, arrays, threshold=0.5, resamples=20)
    poisson = np.nan_to_num(stats.chi2.ppf([0.025, 0.975], [2 * alarms, 2 * alarms + 2]) / 2)
    binomial = stats.binomtest(found, 12).proportion_ci()
    for name, (low, high) in {"false_alarms_per_hour": poisson, "incident_recall": binomial}.items():
        assert result.intervals[name][0] <= low + 1e-9
        assert result.intervals[name][1] >= high - 1e-9


@given(score=st.floats(0, 1))
def test_a_printed_threshold_is_close_and_not_lower(score):
    assert -1e-9 <= float(wording.threshold(score)) - score <= 0.01 * max(min(score, 1 - score), 1e-6)


def test_saved_scores_give_the_same_figures_and_replace_nobodys(tmp_path, tiny):
    videos, store = labelled_store(tmp_path / "store", tiny, count=16)
    options = {"store": store.path, "weights": tiny["weights"], "progress": False, "report": False}
    out = tmp_path / "out"
    first = evaluate(videos, out, **options)
    record = json.loads((out / "evaluation.json").read_text())["evaluated"]
    assert (record["split"], record["recipe"]) == ("test", store.recipe)
    assert record["video_ids"] == sorted(video.id for video in videos if video.split == "test")
    assert (record["classes"][1:], record["scorer"]["kind"]) == (sorted(first.per_class), "zero-shot")

    saved = (out / "scores.npz").read_bytes()
    for _ in range(2):
        again = evaluate(videos, out, scores=out / "scores.npz", progress=False, report=False)
        assert (again.auc, again.ap, again.frames) == pytest.approx((first.auc, first.ap, first.frames))
    assert (out / "scores.npz").read_bytes() == saved

    (out / "scores.npz").unlink()
    detect(videos, out, **options)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/scores.npz").write_bytes(b"mine")
    for folder in (out, tmp_path / "mine"):
        theirs = (folder / "scores.npz").read_bytes()
        assert evaluate(videos, folder, **options).saved_scores == "evaluation-scores.npz"
        assert (folder / "evaluation-scores.npz").read_bytes()
        assert (folder / "scores.npz").read_bytes() == theirs
    theirs = (out / "scores.npz").read_bytes()
    evaluate(videos, out, scores=out / "scores.npz", progress=False, report=False)
    assert (out / "scores.npz").read_bytes() == theirs


def test_labels_that_name_no_class_are_scored_with_the_shipped_ones(tmp_path, tiny):
    videos, store = labelled_store(tmp_path / "store", tiny, count=16)
    videos = [replace(video, labels=("anomaly",)) if video.labels else video for video in videos]
    result = evaluate(videos, store=store.path, weights=tiny["weights"], threshold=0, progress=False)
    assert result.evaluated.classes[1:] == shipped_classes()
    assert (result.incident_recall, result.class_accuracy, result.map) == (1, None, None)


def test_a_file_of_scores_needs_no_pytorch(tmp_path):
    (tmp_path / "m.csv").write_text("video,label,frames,events\na,fire,4,1-3\nb,normal,4,\n")
    np.savez(tmp_path / "s.npz", a=[0, 1, 1, 0], b=np.zeros(4))
    command = [sys.executable, "-X", "importtime", "-m", "lasvad.pipeline", "evaluate", "m.csv"]
    command += ["--scores", "s.npz", "--threshold", "0.5", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["incident_recall"] == 1
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert "torch" not in imported


def test_detects_summary_gives_other_likely_classes_and_keeps_names_on_one_line():
    event = Event("fire", 1, 2, 1, 2, 0.5, 0.9, {"fire": 0.6, "smo\x1bke": 0.3})
    found = Detection("a\nb", Timeline.strided(np.arange(3.0), 1), np.r_[0, 0.9], None, [event])
    result = Detections({found.id: found}, CLASSES, 0.5, True, {}, {}, {})
    lines = summaries.detections(result, "out").splitlines()
    assert lines[:2] == ["a b: score 0.90", "  0:01.0-0:02.0  fire, peak 0.90 (or smo ke 30%)"]
