import json
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers.stores import make_frame_folder, make_manifest, make_store, noise
from hypothesis import given
from hypothesis import strategies as st

from lasvad import pipeline
from lasvad.data import InputError, Store, Video, import_features
from lasvad.data.interchange.sampling import Sampling

LENGTHS = {"x/a.mp4": 70, "x/b.mp4": 200, "y/c.mp4": 330}


@pytest.fixture
def run(tmp_path):
    """Saves `files`, then imports everything saved so far."""

    def run(files, lengths=LENGTHS, store="store", **options):
        for name, values in files.items():
            path = tmp_path / "features" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(values, bytes):
                path.write_bytes(values)
            else:
                np.save(path, values)
        dataset = make_manifest(tmp_path, lengths)
        return import_features(
            dataset, tmp_path / store, features=tmp_path / "features", progress=False, **options
        )

    return run


def plain():
    return {"a.npy": noise(4, 8), "b.npy": noise(12, 8), "c.npy": noise(20, 8)}


def per_crop(dim, crops):
    rows = {"x/a": 4, "x/b": 12, "y/c": 20}
    return {f"{name}__{k}.npy": noise(count, dim, seed=k) for name, count in rows.items() for k in crops}


def test_plain_files_among_strays(run):
    result = run({**plain(), "README.txt": b"hello", "a.txt": b"notes", "._a.npy": b"", "z.npy": b"junk"})
    assert (result.imported, result.failed, result.layout) == (list(LENGTHS), {}, "npy")
    video = result.store["x/a.mp4"]
    assert np.array_equal(video.features[:, 0], noise(4, 8))
    assert video.timeline.frames.tolist() == [[0, 16], [16, 32], [32, 48], [48, 70]]
    assert video.timeline.seconds[-1, 1] == pytest.approx(70 / 30)
    recipe = {"encoder": "unknown", "imported": {"dim": 8, "stride_frames": 16, "segments": None}}
    assert json.loads(json.dumps(result.to_json()))["recipe"] == result.store.recipe == recipe


def test_vadclip_is_clip_and_one_crop_keeps_the_recipe(run):
    every = run(per_crop(512, range(10)))
    one = run({}, store="one", only_crops=[5])
    assert (every.layout, every.store.crops, one.store.crops) == ("vadclip", 10, 1)
    assert one.recipe == every.recipe
    assert one.recipe["encoder"] == "ViT-B-16-quickgelu"
    assert np.array_equal(one.store["x/b.mp4"].features[:, 0], every.store["x/b.mp4"].features[:, 5])
    assert run({}, store="other", encoder="unknown").recipe["encoder"] == "unknown"
    with pytest.raises(InputError, match="crops 5, not an import of crops 0"):
        run({}, store="one", only_crops=[0])


def test_xd_with_an_unnumbered_centre_crop(run):
    result = run({name.replace("__0", ""): values for name, values in per_crop(8, range(5)).items()})
    assert (result.layout, result.crops, result.recipe["encoder"]) == ("xd", [0, 1, 2, 3, 4], "unknown")
    assert np.array_equal(result.store["x/a.mp4"].features[:, 0], noise(4, 8))


def test_a_lost_or_short_crop_file_fails_its_video(run):
    files = per_crop(8, range(3)) | {"x/b__2.npy": noise(11, 8)}
    del files["x/a__1.npy"]
    result = run(files)
    assert result.imported == ["y/c.mp4"]
    assert "crop 1" in result.failed["x/a.mp4"]
    assert "b__2.npy" in result.failed["x/b.mp4"]


def test_a_video_whose_name_ends_like_a_crop(run):
    result = run({"cam.npy": noise(2, 8), "cam__1.npy": noise(3, 8)}, {"cam.mp4": 32, "cam__1.mp4": 48})
    assert (result.layout, len(result.imported)) == ("npy", 2)


@pytest.mark.parametrize("rows", [(5, 13, 21), (10, 10, 3), (3,), (32, 32, 32)])
@pytest.mark.parametrize("crops_first", [False, True])
@pytest.mark.parametrize("known", [False, True])
def test_rtfm_in_either_axis_order(run, rows, crops_first, known):
    values = {f"v{index}": noise(count, 10, 8) for index, count in enumerate(rows)}
    files = {f"{name}_i3d.npy": each.swapaxes(0, 1) if crops_first else each for name, each in values.items()}
    lengths = {name: 16 * len(each) if known else None for name, each in values.items()}
    result = run(files, lengths, stride_frames=16)
    assert all(np.array_equal(result.store[name].features, each) for name, each in values.items())


def test_pooling_is_decided_for_the_whole_set(run):
    files = {"a.npy": noise(32, 8), "b.npy": noise(32, 8)}
    with pytest.raises(InputError, match="--segments 32"):
        run(files, {"a": 505})
    result = run(files, {"a": 505, "b": 20})
    assert result.recipe["imported"]["segments"] == 32
    assert result.store["a"].timeline.frames[-1].tolist() == [490, 505]
    assert run({"c.npy": noise(32, 8)}, {"c": 512}).imported == ["c"]


def test_segments_need_a_length(run):
    files = {"a.npy": noise(32, 8), "b.npy": noise(32, 8)}
    with pytest.raises(InputError, match="segments or snippets"):
        run(files, {"a": None, "b": None})
    assert "frames column" in run({}, {"a": None, "b": 99}).failed["a"]


def test_another_stride_has_to_be_given(run):
    files = {"a.npy": noise(20, 8), "b.npy": noise(40, 8)}
    with pytest.raises(InputError, match="--stride-frames"):
        run(files, {"a": 160, "b": 320})
    assert run({}, {"a": 160, "b": 320}, stride_frames=8).store["a"].timeline.frames[1].tolist() == [8, 16]


def test_lengths_come_from_the_rows_until_the_videos_are_there(run, tmp_path):
    result = run({"a.npy": noise(4, 8)}, {"a.mp4": None})
    assert (result.estimated, result.store["a.mp4"].timeline.frame_count) == (["a.mp4"], 64)
    (tmp_path / "a.mp4").touch()
    result = run({}, {"a.mp4": None}, frame_times=lambda paths: dict.fromkeys(paths, np.arange(71) / 10))
    assert result.store["a.mp4"].timeline.seconds[-1].tolist() == [4.8, 7.0]
    assert run({}, {"a.mp4": None}, frame_times=pytest.fail).reused == ["a.mp4"]


def test_the_pipeline_reads_the_videos(tmp_path):
    make_frame_folder(tmp_path / "videos/fire/a", 20)
    np.save(tmp_path / "a.npy", noise(32, 8))
    result = pipeline.import_features(tmp_path / "videos", tmp_path / "store", features=tmp_path)
    assert result.store["fire/a"].timeline.frame_count == 20


def test_running_again_does_what_changed(run, tmp_path):
    run(per_crop(8, range(2)))
    os.utime(tmp_path / "features/x/a__0.npy", ns=(1, 1))
    assert run({}).reused == list(LENGTHS)
    np.save(tmp_path / "features/x/b__1.npy", noise(12, 8, seed=7))
    os.utime(tmp_path / "features/x/b__1.npy", ns=(1, 1))
    assert run({}).imported == ["x/b.mp4"]
    assert run({}, LENGTHS | {"x/a.mp4": 71}).imported == ["x/a.mp4"]
    assert run({}, fps=24).imported == list(LENGTHS)
    for path in (tmp_path / "features/y").iterdir():
        path.unlink()
    assert run({}, fps=24).reused == list(LENGTHS)


def corrupt(store, values):
    """Flips a bit of the video that holds `values`."""
    (shard,) = store.path.glob("*.h5")
    content = bytearray(shard.read_bytes())
    content[content.index(values.tobytes())] ^= 1
    shard.write_bytes(content)


def test_importing_again_repairs_a_wrong_checksum(run):
    corrupt(run(plain()).store, noise(12, 8))
    result = run({})
    assert (result.imported, result.reused) == (["x/b.mp4"], ["x/a.mp4", "y/c.mp4"])
    assert np.array_equal(Store(result.store.path)["x/b.mp4"].features[:, 0], noise(12, 8))


def test_a_corrupt_video_without_files_fails(run, tmp_path):
    corrupt(run(plain()).store, noise(12, 8))
    (tmp_path / "features/b.npy").unlink()
    result = run({})
    assert "is damaged" in result.failed["x/b.mp4"]
    assert result.reused == ["x/a.mp4", "y/c.mp4"]


def test_a_repair_keeps_the_rate_of_a_video_that_has_gone(run, tmp_path):
    (tmp_path / "a.mp4").touch()
    times = {"frame_times": lambda paths: dict.fromkeys(paths, np.arange(71) / 10)}
    corrupt(run({"a.npy": noise(4, 8)}, {"a.mp4": None}, **times).store, noise(4, 8))
    (tmp_path / "a.mp4").unlink()
    assert run({}, {"a.mp4": None}).store["a.mp4"].timeline.seconds[-1, 1] == pytest.approx(7)


def test_importing_again_replaces_a_shard_that_does_not_open(run):
    (shard,) = run(plain()).store.path.glob("*.h5")
    shard.write_bytes(shard.read_bytes()[:500])
    result = run({})
    assert result.imported == list(LENGTHS)
    assert not Store(result.store.path).damaged_shards
    assert shard.with_suffix(".h5.damaged").exists()


def test_a_videos_own_rate_comes_before_the_option(tmp_path):
    make_frame_folder(tmp_path / "c", 64)
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", noise(4, 8))

    def durations(fps):
        videos = [
            Video("a", tmp_path / "a", frame_count=64, fps=fps),
            Video("b", tmp_path / "b", frame_count=64),
            Video("c", tmp_path / "c", fps=fps),
        ]
        store = pipeline.import_features(videos, tmp_path / "store", features=tmp_path, fps=32).store
        return [video.timeline.seconds[-1, 1] for video in store.values()]

    assert durations(8) == [8, 2, 8]
    assert durations(16) == [4, 2, 4]


def test_missing_and_ambiguous_videos_are_listed(run):
    result = run({"a.npy": noise(4, 8), "p/b.npy": noise(12, 8), "q/b.npy": noise(12, 8)})
    assert "p/b, q/b" in result.failed["x/b.mp4"]
    assert "is missing" in result.failed["y/c.mp4"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((4, 8), np.nan), "NaN"),
        (np.full((4, 8), 1e300), "infinite"),
        (np.array([{"a": 1}]), "pickled"),
        (np.full((4, 8), "x"), "real numbers"),
        (noise(8), "shape"),
        (noise(0, 8), "shape"),
        (noise(4, 9), "other files"),
        (noise(4, 2, 8), "other files"),
        (noise(40, 8), "40 rows"),
        (b"", "not a whole"),
        (b"\x93NUMPY\x01\x00\x04\x00{'a'", "not a whole"),
    ],
)
def test_a_bad_file_fails_alone(run, values, message):
    result = run(plain() | {"a.npy": values})
    assert result.imported == ["x/b.mp4", "y/c.mp4"]
    assert message in result.failed["x/a.mp4"]
    assert "a.npy" in result.failed["x/a.mp4"]


def test_sultani_text(run):
    result = run({"a_C.txt": b"1 2 \n" * 32, "b.txt": b"3 4\r\n" * 32, "c_C.txt": b"1 2\n" * 31 + b"1"})
    assert (result.layout, result.imported) == ("sultani", ["x/a.mp4", "x/b.mp4"])
    assert "equally many numbers" in result.failed["y/c.mp4"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "hdf5"}, "unknown layout"),
        ({"layout": "rtfm"}, "no features in the rtfm layout"),
        ({"encoder": "clip"}, "gives 512"),
        ({"encoder": "i3d"}, "unknown encoder"),
        ({"only_crops": [1]}, "no crop 1"),
        ({"only_crops": [0, 0]}, "each crop once"),
        ({"segments": 32, "stride_frames": 16}, "not both"),
        ({"fps": 0}, "above zero"),
    ],
)
def test_bad_options_are_refused(run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(plain(), **options)
    assert not (tmp_path / "store").exists()


def test_two_layouts_and_other_stores_are_refused(run, tmp_path):
    with pytest.raises(InputError, match="--layout"):
        run({"a.npy": noise(4, 8), "a_i3d.npy": noise(4, 10, 6)})
    run({}, layout="npy")
    with pytest.raises(InputError, match="dim: 8, not 6"):
        run({}, layout="rtfm")
    make_store(tmp_path / "extracted", {"a": noise(4, 1, 8)})
    with pytest.raises(InputError, match="extracted features"):
        run({}, layout="npy", store="extracted")


@given(frame_count=st.integers(1, 3000), segments=st.integers(1, 64))
def test_each_frame_is_in_its_segment(frame_count, segments):
    timeline = Sampling(segments=segments).timeline(segments, np.arange(frame_count + 1) / 30)
    expected = np.arange(frame_count) * segments // frame_count
    assert np.array_equal(timeline.per_frame(np.arange(segments)), expected)


@given(frame_count=st.integers(1, 3000), extra_rows=st.integers(-1, 2))
def test_snippets_cover_every_frame_whatever_the_tail(frame_count, extra_rows):
    sampling, row_count = Sampling(stride_frames=16), max((frame_count - 1) // 16 + extra_rows, 1)
    assert sampling.fits(row_count, frame_count)
    timeline = sampling.timeline(row_count, np.arange(frame_count + 1) / 30)
    assert np.array_equal(timeline.frames[1:, 0], timeline.frames[:-1, 1])
    expected = np.minimum(np.arange(frame_count) // 16, row_count - 1)
    assert np.array_equal(timeline.per_frame(np.arange(row_count)), expected)


@pytest.mark.shared
def test_real_ucf_crime_needs_no_option_and_no_torch(shared, tmp_path):
    script = (
        "import sys; from lasvad.pipeline import import_features; "
        "_, data, store = sys.argv; "
        "result = import_features(data + '/manifest.csv', store, features=data + '/i3d-32'); "
        "assert not result.failed and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, shared / "data/ucf-crime", tmp_path], check=True)
    summary = Store(tmp_path).summary()
    assert (summary["videos"], summary["frames"], summary["snippets"]) == (1900, 13_768_423, 1900 * 32)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("layout", "dataset", "shape", "segments"),
    [
        ("rtfm", "shanghaitech/frames.csv", (32, 10, 2048), None),
        ("xd", "xd-violence/frames.csv", (61, 5, 1024), None),
        ("sultani", "cctv/manifest.csv", (32, 1, 4096), 32),
    ],
)
def test_real_layouts(shared, tmp_path, layout, dataset, shape, segments):
    result = import_features(shared / "data" / dataset, tmp_path, features=shared / "data/layouts")
    assert (result.layout, result.recipe["imported"]["segments"]) == (layout, segments)
    assert {video.features.shape for video in result.store.values()} == {shape}
