import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.stores import make_store, noise, video_features, write_store
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import Video, export, read_dataset
from lasvad.data.datasets.video import Interval
from lasvad.data.interchange.formats import LAYOUTS
from lasvad.data.interchange.lists import Exported, list_files
from lasvad.data.interchange.sampling import Sampling
from lasvad.pipeline import manifest


def video(name, labels, split, *events):
    return Video(name, Path("absent") / name, labels, split, events)


UCF = [
    video("Normal/n1.mp4", (), "train"),
    video("Normal/n2.mp4", (), "test"),
    video("Arson/a1.mp4", ("Arson",), "val"),
    video("Arson/a2.mp4", ("Arson",), "test", Interval(5, 20), Interval(1.0, 9.0, "seconds")),
    video("unlabelled.mp4", None, "test"),
]


def lists_of(tmp_path, videos, layout, crops, **options):
    """Every video has two rows, for 32 frames at 30 a second."""
    features = {each.id: noise(2, crops, 4, seed=index) for index, each in enumerate(videos)}
    store = make_store(tmp_path / "store", features)
    result = export(store, tmp_path / "out", dataset=videos, layout=layout, progress=False, **options)
    assert sorted(result.lists) == sorted((tmp_path / "out/list").iterdir())
    return {path.name: path for path in result.lists}


def rows(path):
    table = list(csv.DictReader(path.read_text().splitlines()))
    assert all(np.load(row["path"]).shape == (2, 4) for row in table)
    return [(Path(row["path"]).name, row["label"]) for row in table]


def names(path):
    return [Path(line).name for line in path.read_text().splitlines()]


def test_vadclip_for_ucf_crime(tmp_path):
    files = lists_of(tmp_path, UCF, "vadclip", 10)
    expected = [
        (f"{name}__{k}.npy", label) for name, label in [("a1", "Arson"), ("n1", "Normal")] for k in range(10)
    ]
    assert rows(files["train.csv"]) == expected
    assert rows(files["test.csv"]) == [("a2__5.npy", "Arson"), ("n2__5.npy", "Normal")]
    assert np.load(files["gt.npy"]).tolist() == [0] * 5 + [1] * 15 + [0] * 10 + [1] * 2 + [0] * 32
    assert np.load(files["gt_segment.npy"], allow_pickle=True) == [[[5, 20], [30, 32]], [[0, 32]]]
    assert np.load(files["gt_label.npy"], allow_pickle=True) == [["Arson", "Arson"], ["A"]]


def test_vadclip_for_xd_violence(tmp_path):
    events = Interval(1, 9, label="Shooting"), Interval(9, 20, label="CarAccident")
    videos = [
        video("v/a,b_label_A.mp4", (), "test"),
        video("v/c_label_B2-B6-0.mp4", ("Shooting", "CarAccident"), "test", *events),
    ]
    files = lists_of(tmp_path, videos, "vadclip", 10)
    assert rows(files["test.csv"]) == [("c_label_B2-B6-0__0.npy", "B2-B6"), ("a,b_label_A__0.npy", "A")]
    assert np.load(files["gt_label.npy"], allow_pickle=True) == [["B2", "B6"], ["A"]]


def test_rtfm_and_xd_have_the_anomalous_videos_first(tmp_path):
    files = lists_of(tmp_path / "rtfm", UCF, "rtfm", 10)
    assert names(files["train.list"]) == ["a1_i3d.npy", "n1_i3d.npy"]
    assert names(files["test.list"]) == ["a2_i3d.npy", "n2_i3d.npy"]
    files = lists_of(tmp_path / "xd", UCF, "xd", 5)
    assert names(files["test.list"]) == [f"{name}__{k}.npy" for name in ("a2", "n2") for k in range(5)]
    assert np.load(files["gt.npy"]).shape == (64,)


def test_lists_follow_a_change_of_label(tmp_path):
    lists_of(tmp_path, UCF, "vadclip", 1)
    files = lists_of(tmp_path, [replace(each, events=()) for each in UCF], "vadclip", 1, normal="Arson")
    assert {label for _, label in rows(files["train.csv"])} == {"Normal"}
    assert not np.load(files["gt.npy"]).any()


def test_no_frame_labels_without_events(tmp_path):
    lists_of(tmp_path, UCF, "rtfm", 1)
    files = lists_of(tmp_path, [replace(each, events=()) for each in UCF], "rtfm", 1)
    assert sorted(files) == ["test.list", "train.list"]


def frame_labels(timeline, *events):
    content = list_files(
        [Exported(video("a", ("x",), "test", *events), [Path("a")], timeline)], LAYOUTS["rtfm"]
    )
    return np.frombuffer(content["gt.npy"][-64 * len(timeline) :], np.float32)


@given(frame_count=st.integers(33, 400), extra_rows=st.integers(-1, 2), data=st.data())
def test_frame_labels_are_the_mask_cut_or_extended(frame_count, extra_rows, data):
    start = data.draw(st.integers(0, frame_count - 1))
    end = data.draw(st.integers(start + 1, frame_count + 9))
    row_count = (frame_count - 1) // 16 + extra_rows
    timeline = Sampling(stride_frames=16).timeline(row_count, np.arange(frame_count + 1) / 30)
    mask = np.pad([start <= frame < end for frame in range(frame_count)], (0, 48), "edge")
    assert np.array_equal(frame_labels(timeline, Interval(start, end)), mask[: 16 * row_count])


def test_longer_rows_get_sixteen_labels_each():
    timeline = Sampling(stride_frames=64).timeline(3, np.arange(193) / 30)
    assert np.flatnonzero(frame_labels(timeline, Interval(64, 160))).tolist() == list(range(16, 40))


@pytest.mark.shared
@pytest.mark.parametrize(
    ("benchmark", "table", "layout", "extra_frames", "frames", "positive"),
    [
        ("shanghaitech", "frames.csv", "rtfm", 15, 143_680, 8028),
        ("ucf-crime", "manifest.csv", "vadclip", 0, 1_109_824, 84_160),
        ("xd-violence", "frames.csv", "xd", -1, 2_330_384, None),
    ],
)
def test_published_counts(shared, tmp_path, benchmark, table, layout, extra_frames, frames, positive):
    folder = shared / "data" / benchmark
    listed = manifest(benchmark, tmp_path / "m.csv", annotations=folder / "official", frames=folder / table)
    videos, stored = [each for each in read_dataset(listed.path) if each.split == "test"], []
    for each in videos:
        row_count = (each.frame_count + extra_frames) // 16
        timeline = Sampling(stride_frames=16).timeline(row_count, np.arange(each.frame_count + 1) / 30)
        stored.append(replace(video_features(each.id, np.ones((row_count, 1, 1))), timeline=timeline))
    export(write_store(tmp_path / "store", stored).path, tmp_path / "out", dataset=videos, layout=layout)
    labels = np.load(tmp_path / "out/list/gt.npy")
    assert len(labels) == frames
    assert positive in (None, labels.sum())
