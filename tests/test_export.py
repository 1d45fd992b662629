import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stores import make_manifest, make_store, noise

from lasvad.data import InputError, export, import_features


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
    monkeypatch.setattr("lasvad.data.layouts.exporting.log.warning", lambda text, *a: lines.append(text % a))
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
