"""Importing the output of v-iashin/video_features."""

from functools import partial

import numpy as np
import pytest
from helpers.stores import noise
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Video, export, import_features


def save(folder, name, frame_count, fps=25.0, stack=64, step=64, streams=("rgb", "flow")):
    """The frame after each stack is the one that is timed. An image encoder has a stack of 0."""
    timed_frames = np.arange(stack, frame_count, step)
    arrays = {stream: noise(len(timed_frames), 8, seed=len(stream)).astype(float) for stream in streams}
    for key, array in {**arrays, "fps": np.array(fps), "timestamps_ms": timed_frames * 1000 / fps}.items():
        np.save(folder / f"{name}_{key}.npy", array if array.size else np.array([]))


def run(folder, videos, store="store", **options):
    """`videos` gives each name's frames and rate, as a manifest would."""
    dataset = [
        Video(f"{name}.mp4", folder / f"{name}.mp4", frame_count=frames, fps=fps)
        for name, (frames, fps) in videos.items()
    ]
    return import_features(dataset, folder / store, features=folder, progress=False, **options)


def starts(result, name="a"):
    return result.store[f"{name}.mp4"].timeline.frames[:, 0].tolist()


@pytest.mark.parametrize("known", [False, True])
def test_default_output_needs_no_option(tmp_path, known):
    save(tmp_path, "a", 300)
    save(tmp_path, "b_rgb", 100, fps=30.0)
    videos = {"a": (300 if known else None, None), "b_rgb": (100 if known else None, None)}
    result = run(tmp_path, videos)
    assert (result.layout, result.failed) == ("video-features", {})
    assert result.recipe["imported"] == {"dim": 8, "stride_frames": 64, "segments": None, "stream": "rgb"}
    video = result.store["a.mp4"]
    assert np.array_equal(video.features[:, 0], noise(4, 8, seed=3))
    assert video.timeline.seconds[:, 0] == pytest.approx([0, 2.56, 5.12, 7.68])
    assert video.timeline.frame_count == (300 if known else 256)
    assert result.store["b_rgb.mp4"].timeline.seconds[0, 1] == pytest.approx((100 if known else 64) / 30)
    assert len(run(tmp_path, videos).reused) == 2


def test_streams_are_never_mixed(tmp_path):
    save(tmp_path, "a", 300)
    save(tmp_path, "b", 300, streams=["flow"])
    videos = {"a": (300, None), "b": (300, None)}
    assert list(run(tmp_path, videos).failed) == ["b.mp4"]
    with pytest.raises(InputError, match="stream"):
        run(tmp_path, videos, stream="flow")
    flow = run(tmp_path, videos, "flow", stream="flow")
    assert np.array_equal(flow.store["a.mp4"].features[:, 0], noise(4, 8, seed=4))
    assert len(run(tmp_path, videos, "flow").reused) == 2
    with pytest.raises(InputError, match="of the rgb stream"):
        run(tmp_path, {"b": (300, None)})
    assert run(tmp_path, {"b": (300, None)}, "only").recipe["imported"]["stream"] == "flow"


def test_bad_calls_are_refused(tmp_path):
    save(tmp_path, "a", 300, streams=["flow", "s3d"])
    call = partial(run, tmp_path, {"a": (300, None)})
    for options, message in [
        ({}, "flow and s3d; choose one with --stream"),
        ({"stream": "depth"}, "unknown stream"),
        ({"stream": "flow", "layout": "npy"}, "has no streams"),
    ]:
        with pytest.raises(InputError, match=message):
            call(**options)
    with pytest.raises(InputError, match="only be imported"):
        export(call(stream="flow").store.path, tmp_path / "out", layout="video-features")


@pytest.mark.parametrize("rate_from", ["column", "video", "nowhere"])
def test_another_extraction_rate(tmp_path, rate_from):
    save(tmp_path, "a", 300, fps=10.0)
    if rate_from == "video":
        (tmp_path / "a.mp4").touch()
    videos = {"a": (900, 30 if rate_from == "column" else None)}
    result = run(tmp_path, videos, frame_times=lambda paths: dict.fromkeys(paths, np.arange(901) / 30))
    assert result.recipe["imported"]["stride_seconds"] == 6.4
    assert starts(result) == [0, 192, 384, 576]
    assert run(tmp_path, videos, frame_times=pytest.fail).reused == ["a.mp4"]


def test_a_short_video_is_placed_by_its_own_rate_not_by_its_row_count(tmp_path):
    save(tmp_path, "a", 150)
    save(tmp_path, "b", 150)
    result = run(tmp_path, {"a": (180, 30), "b": (150, 25)})
    assert (starts(result), starts(result, "b")) == ([0, 77], [0, 64])


@given(
    seconds=st.integers(30, 200),
    own_fps=st.sampled_from([10, 24, 25, 29.97, 30, 60]),
    seen_fps=st.sampled_from([None, 5.0, 25.0, 30.0]),
    sizes=st.sampled_from([(64, 64), (16, 16), (24, 24), (64, 16), (0, 1)]),
)
def test_each_row_is_where_its_frames_were(tmp_path_factory, seconds, own_fps, seen_fps, sizes):
    folder, (stack, step), seen_fps = tmp_path_factory.mktemp("rows"), sizes, seen_fps or own_fps
    save(folder, "a", round(seconds * seen_fps), seen_fps, stack, step, ["rgb" if stack else "clip"])
    timeline = run(folder, {"a": (round(seconds * own_fps), own_fps)}).store["a.mp4"].timeline
    expected = (np.arange(1, len(timeline)) * step + max(stack - step, 0) / 2) / seen_fps
    assert timeline.seconds[1:, 0] == pytest.approx(
        expected, abs=max(1, step) / own_fps if own_fps == 29.97 else 1 / own_fps
    )


def test_image_encoders_with_lost_timestamps(tmp_path):
    save(tmp_path, "a", 6, fps=2.0, stack=0, step=1, streams=["resnet"])
    np.save(tmp_path / "a_timestamps_ms.npy", np.array([0, 500, 1000, 0, 0, 0.0]))
    assert starts(run(tmp_path, {"a": (90, None)})) == [0, 15, 30, 45, 60, 75]


@pytest.mark.parametrize(
    ("stream", "rows", "second_start"), [("r21d", 18, 16), ("r21d", 9, 32), ("s3d", 3, 77), ("rgb", 4, 64)]
)
def test_files_without_timestamps(tmp_path, stream, rows, second_start):
    np.save(tmp_path / f"a_{stream}.npy", noise(rows, 8))
    assert starts(run(tmp_path, {"a": (300, None)}))[1] == second_start


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: save(folder, "c", 40), "shorter than one stack"),
        (lambda folder: save(folder, "c", 300, stack=16, step=16), "not one for every 64"),
        (lambda folder: np.save(folder / "c_fps.npy", np.array(0.0)), "one rate above zero"),
        (lambda folder: np.save(folder / "c_timestamps_ms.npy", np.arange(9.0)), "9 times for 4 rows"),
        (lambda folder: np.save(folder / "c_timestamps_ms.npy", np.full(4, np.nan)), "do not rise"),
        (lambda folder: (folder / "c_fps.npy").unlink(), "c_fps.npy"),
        (lambda folder: [path.unlink() for path in folder.glob("c_*s.npy")], "lacks the _fps"),
    ],
)
def test_a_bad_video_fails_alone(tmp_path, spoil, message):
    for name in "abc":
        save(tmp_path, name, 300)
    spoil(tmp_path)
    result = run(tmp_path, dict.fromkeys("abc", (None, None)))
    assert result.imported == ["a.mp4", "b.mp4"]
    assert message in result.failed["c.mp4"]
