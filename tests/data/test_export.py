import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers.stores import make_manifest, make_store, noise, video_features, write_store
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Store, Video, compare, export, import_features
from lasvad.data.datasets.area import WHOLE_FRAME, Area
from lasvad.data.store.fingerprint import Fingerprint


@pytest.mark.parametrize(
    ("layout", "names", "shape", "dtype"),
    [
        ("npy", ["all/Arson/a.1.mp4.npy"], (3, 2, 8), "float32"),
        ("vadclip", ["Arson/a.1__0.npy", "Arson/a.1__1.npy"], (3, 8), "float16"),
        ("xd", ["a.1__0.npy", "a.1__1.npy"], (3, 8), "float32"),
        ("rtfm", ["a.1_i3d.npy"], (3, 2, 8), "float32"),
    ],
)
def test_names_shapes_and_types(tmp_path, layout, names, shape, dtype):
    store = make_store(tmp_path / "store", {"all/Arson/a.1.mp4": noise(3, 2, 8)})
    paths = export(store, tmp_path / "out", layout=layout)
    assert paths == [tmp_path / "out" / name for name in names]
    assert {(np.load(path).shape, np.load(path).dtype.name) for path in paths} == {(shape, dtype)}


@given(
    layout=st.sampled_from(["npy", "vadclip", "xd", "rtfm", "sultani"]),
    rows=st.lists(st.integers(1, 20), min_size=1, max_size=3),
    crops=st.sampled_from([1, 3, 5, 10]),
    name=st.sampled_from(
        ["a{}.mp4", "x/v=a.b__#{}_label_A.mp4", "../up/a__{}.avi", "/root/0{}", "a{}_C.mp4"]
    ),
)
def test_export_then_import_is_lossless(tmp_path_factory, layout, rows, crops, name):
    folder, pooled = tmp_path_factory.mktemp("trip"), layout == "sultani"
    features = {
        name.format(index): noise(32, 1, 6, seed=index) if pooled else noise(count, crops, 6, seed=index)
        for index, count in enumerate(rows)
    }
    store = make_store(folder / "store", features, 999 if pooled else None)
    export(store, folder / "out", layout=layout, progress=False)
    lengths = {video_id: 999 if pooled else 16 * len(values) for video_id, values in features.items()}
    back = import_features(make_manifest(folder, lengths), folder / "back", features=folder / "out").store
    for video_id, values in features.items():
        expected = values.astype(np.float16) if layout == "vadclip" else values
        np.testing.assert_allclose(back[video_id].features, expected, rtol=0, atol=1e-6 if pooled else 0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("layout", ["npy", "vadclip", "xd", "rtfm"])
def test_awkward_names_get_files_of_their_own(tmp_path, layout):
    ids = ["a/b.mp4", "a\\b.mp4", f"{'é' * 125}1.mp4", f"{'é' * 125}2.mp4", "c", "c.npy/d.mp4"]
    features = {video_id: np.full((2, 1, 4), number) for number, video_id in enumerate(ids)}
    store = make_store(tmp_path / "store", features)
    paths = export(store, tmp_path / "out", layout=layout, progress=False)
    assert [np.load(path).max() for path in paths] == [ids.index(video_id) for video_id in sorted(ids)]
    assert export(store, tmp_path / "out", layout=layout, progress=False) == paths


@pytest.mark.skipif(sys.platform == "win32", reason="a backslash separates folders")
def test_a_backslash_in_a_name_survives_export_and_import(tmp_path):
    features = {"a/b.mp4": noise(2, 1, 4), "a\\b.mp4": noise(2, 1, 4, seed=1)}
    export(make_store(tmp_path / "store", features), tmp_path / "out", progress=False)
    videos = [Video(video_id, tmp_path / video_id, frame_count=32) for video_id in features]
    back = import_features(videos, tmp_path / "back", features=tmp_path / "out").store
    for video_id, values in features.items():
        np.testing.assert_array_equal(back[video_id].features, values)


@pytest.mark.parametrize(
    ("layout", "features", "message"),
    [
        ("sultani", {"a": noise(32, 2, 4)}, "2 crops"),
        ("sultani", {"a": noise(9, 1, 4)}, "9 rows"),
        ("rtfm", {"x/a.mp4": noise(2, 1, 4), "y/a.mp4": noise(2, 1, 4)}, "both be named a"),
        ("vadclip", {"a": noise(2, 1, 4) * 1e6}, "too large"),
        ("mat", {"a": noise(2, 1, 4)}, "unknown layout"),
    ],
)
def test_stores_that_do_not_fit_are_refused(tmp_path, layout, features, message):
    with pytest.raises(InputError, match=message):
        export(make_store(tmp_path / "store", features), tmp_path / "out", layout=layout)
    assert not (tmp_path / "out").exists()


def test_departures_from_the_published_sizes_are_named(tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr(
        "lasvad.data.interchange.exporting.log.warning", lambda text, *a: lines.append(text % a)
    )
    export(make_store(tmp_path / "store", {"a": noise(32, 1, 4)}, 9000), tmp_path / "out", layout="rtfm")
    assert lines[0].endswith("2048 values a row, not 4; 10 crops, not 1; a row for every 16 frames")


def test_other_files_are_replaced_only_when_asked(tmp_path):
    store = make_store(tmp_path / "store", {"a": noise(2, 1, 4)})
    (path,) = export(store, tmp_path / "out")
    export(store, tmp_path / "out")
    path.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        export(store, tmp_path / "out")
    assert path.read_text() == "mine"
    export(store, tmp_path / "out", overwrite=True)
    assert np.load(path).shape == (2, 1, 4)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())


def test_vadclip_keeps_xd_violence_in_one_folder(tmp_path):
    features = {
        "1-1004/v=a__#1_label_B2-G-0.mp4": noise(2, 1, 4),
        "test/b.2001__#1_label_A.mp4": noise(3, 1, 4),
    }
    export(make_store(tmp_path / "store", features), tmp_path / "out", layout="vadclip")
    assert files_in(tmp_path / "out") == ["b.2001__#1_label_A__0.npy", "v=a__#1_label_B2-G-0__0.npy"]


@pytest.fixture
def extracted(tmp_path):
    """Stores the folder of videos as it now is. A video's text is its number of rows."""

    def extracted(new_videos=(), store="store"):
        for name, rows in dict(new_videos).items():
            (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "videos" / name).write_text(str(rows))
        stored = []
        for name in files_in(tmp_path / "videos"):
            path = tmp_path / "videos" / name
            video = video_features(name, noise(int(path.read_text()), 1, 4))
            stored.append(replace(video, fingerprint=Fingerprint.of(path)))
        return write_store(tmp_path / store, stored).path

    return extracted


@pytest.mark.parametrize(("new_name", "store"), [("a", "store"), ("renamed", "store"), ("a", "fresh")])
def test_a_relabelled_video_is_under_its_new_label_only(extracted, tmp_path, new_name, store):
    videos, out = tmp_path / "videos", tmp_path / "out"
    export(extracted({"fire/a.mp4": 2, "normal/b.mp4": 3}), out)
    (videos / "fire/a.mp4").rename(videos / f"normal/{new_name}.mp4")
    export(extracted(store=store), out, dataset=videos)
    assert files_in(out) == sorted([f"normal/{new_name}.mp4.npy", "normal/b.mp4.npy"])
    assert not (out / "fire").exists()


@pytest.mark.parametrize(
    "names", [("fire/a", "normal/a"), ("abnormal/a", "normal/b"), ("a_label_A", "a_label_B1-0-0")]
)
def test_one_video_under_two_labels_needs_a_dataset(extracted, tmp_path, names):
    with pytest.raises(InputError, match="--dataset"):
        export(extracted({f"{name}.mp4": 2 for name in names}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_copies_under_one_label_are_both_written(extracted, tmp_path):
    store = extracted({"Training_Normal_Videos/a.mp4": 2, "Testing_Normal_Videos/b.mp4": 2})
    assert len(export(store, tmp_path / "out")) == 2


def test_deleted_changed_and_new_videos_are_left_out(extracted, tmp_path):
    videos, out = tmp_path / "videos", tmp_path / "out"
    store = extracted({"kept.mp4": 2, "deleted.mp4": 3, "changed.mp4": 4})
    export(store, out)
    (videos / "deleted.mp4").unlink()
    (videos / "changed.mp4").write_text("40")
    (videos / "new.mp4").write_text("5")
    result = export(store, out, dataset=videos)
    assert files_in(out) == ["kept.mp4.npy"]
    assert sorted(result.failed) == ["changed.mp4", "new.mp4"]
    with pytest.raises(InputError, match="none of its videos"):
        export(store, out, dataset=videos / "new.mp4")
    assert files_in(out) == ["kept.mp4.npy"]


def test_only_our_own_untouched_files_are_removed(tmp_path):
    store = make_store(tmp_path / "store", {name: noise(2, 1, 4, seed=ord(name)) for name in "abcd"})
    out = tmp_path / "out"
    out.mkdir()
    np.save(out / "a.npy", noise(2, 1, 4, seed=ord("a")))  # the user's, although we would write the same
    export(make_store(tmp_path / "other", {"e": noise(2, 1, 4)}), out)
    export(store, out)
    (out / "b.npy").write_text("edited")
    export(store, out, dataset=[Video("d", tmp_path / "d")])
    assert files_in(out) == ["a.npy", "b.npy", "d.npy", "e.npy"]


def test_a_record_cannot_lead_outside_its_folder(tmp_path):
    store = make_store(tmp_path / "store", {"x/a": noise(2, 1, 4), "b": noise(3, 1, 4)})
    export(store, tmp_path / "out")
    (tmp_path / "out/x").rename(tmp_path / "kept")
    (tmp_path / "out/x").symlink_to(tmp_path / "kept")
    export(store, tmp_path / "out", dataset=[Video("b", tmp_path / "b")])
    assert (tmp_path / "kept/a.npy").exists()


def test_the_last_copy_of_a_damaged_shards_videos_stays(tmp_path):
    (shard,) = make_store(tmp_path / "store", {"a": noise(2, 1, 4)}).glob("*.h5")
    store = make_store(tmp_path / "store", {"b": noise(3, 1, 4)})
    export(store, tmp_path / "out")
    shard.write_bytes(shard.read_bytes()[:500])
    export(store, tmp_path / "out")
    assert files_in(tmp_path / "out") == ["a.npy", "b.npy"]


@pytest.mark.shared
@pytest.mark.parametrize(
    ("layout", "dataset"),
    [("rtfm", "shanghaitech/frames.csv"), ("xd", "xd-violence/frames.csv"), ("sultani", "cctv/manifest.csv")],
)
def test_published_files_come_back_unchanged(shared, tmp_path, layout, dataset):
    published = shared / "data/layouts" / layout
    import_features(shared / "data" / dataset, tmp_path / "store", features=published)
    paths = export(tmp_path / "store", tmp_path / "out", layout=layout)
    assert len(paths) == len(list(published.iterdir()))
    for path in paths:
        assert path.read_bytes() == (published / path.name.replace("_C.txt", ".txt")).read_bytes()


def test_a_store_serves_for_its_path(tmp_path):
    store = Store(make_store(tmp_path / "store", {"a": noise(2, 1, 4)}))
    back = Store(tmp_path / "back", missing_ok=True)
    export(store, tmp_path / "out")
    import_features(make_manifest(tmp_path, {"a": 32}), back, features=tmp_path / "out")
    assert list(back) == ["a"]
    assert compare(store, back).verdict == "same"


def test_a_video_in_two_splits_of_one_class_is_not_taken_for_a_relabelled_one(tmp_path):
    store = make_store(
        tmp_path / "store", dict.fromkeys(["train/fire/a.mp4", "test/fire/a.mp4"], noise(3, 1, 4))
    )
    assert len(export(store, tmp_path / "out", progress=False)) == 2


@pytest.mark.parametrize("layout", ["npy", "xd"])
def test_the_watched_area_travels_with_an_export(tmp_path, layout):
    areas = {"a.mp4": Area((0.5, 0, 1, 1)), "b.mp4": Area(ignore=((0, 0, 0.2, 0.1),)), "c.mp4": WHOLE_FRAME}
    videos = [
        replace(video_features(name, noise(3, 3, 8, seed=seed)), area=area)
        for seed, (name, area) in enumerate(areas.items())
    ]
    store, out = write_store(tmp_path / "store", videos), tmp_path / "out"
    export(store.path, out, layout=layout)
    back = import_features(make_manifest(tmp_path, dict.fromkeys(areas, 48)), tmp_path / "back", features=out)
    assert {name: back.store[name].area for name in areas} == areas

    asked = [Video("a.mp4", tmp_path / "a.mp4", region=(0, 0, 0.5, 1)), Video("c.mp4", tmp_path / "c.mp4")]
    assert "--region 0.5,0,1,1" in export(store.path, out, dataset=asked, layout=layout).failed["a.mp4"]
    assert not (out / "areas.json").exists()
