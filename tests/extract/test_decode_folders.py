"""Folders of frames as people keep them: several series, thermal images, a bad image, their own rate."""

import hashlib
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, numbered_frame, pixels_of, run, shown_numbers, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lasvad.data import InputError, Video
from lasvad.data.datasets.frame_folders import frame_images, numbered_images
from lasvad.data.store.fingerprint import Fingerprint
from lasvad.extract import VideoReader
from lasvad.extract.engine.runner import Progress, encode_videos
from lasvad.extract.sequential import encode_frames
from lasvad.extract.video.backends.images import index_images
from lasvad.extract.video.colour.stretch import LevelMeter
from lasvad.extract.video.timing import frame_times


def named(pattern, numbers=range(1, 13)):
    return [pattern.format(number) for number in numbers]


def touched(folder, names):
    for name in names:
        (folder / name).write_text(name)
    return folder


def saved(folder, frames, suffix=".png"):
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number:03d}{suffix}")
    return folder


@pytest.mark.parametrize(
    ("picture", "others"),
    [
        ("img_{:05d}.jpg", named("flow_x_{:05d}.jpg") + named("flow_y_{:05d}.jpg")),
        ("img_{:05d}.jpg", named("x_{:05d}.jpg") + named("y_{:05d}.jpg")),
        ("{:04d}.jpg", named("{:04d}_mask.png") + named("{:04d}.depth.png") + named("thumb{}.jpg")),
        ("Frame{}.png", named("FrameGT{}.png") + named("flowX{}.png")),
        ("mask_shop_{}.jpg", named("mask_shop_{}_depth.png")),
        ("depth_{}.png", ["logo2.png"]),
        ("{:03d}.jpg", ["cover1.jpg", "2024-05-01.jpg", "007 (1).jpg", "003 - Copy.jpg", "001.png"]),
    ],
)
def test_only_the_picture_is_the_video(tmp_path, picture, others):
    clean = Fingerprint.of(touched(tmp_path, named(picture)))
    assert [image.name for image in frame_images(touched(tmp_path, others))] == named(picture)
    assert clean.matches(tmp_path)


@pytest.mark.parametrize(
    "patterns",
    [
        ("cam1_{:04d}.jpg", "cam2_{:04d}.jpg"),
        ("{:04d}.jpg", "{:04d}.png"),
        ("{:04d}.jpg", "{}.jpg"),
        ("left{}.jpg", "right{}.jpg"),
        ("{:04d}_rgb.jpg", "{:04d}_ir.jpg"),
        ("{:04d}_0.jpg", "{:04d}_1.jpg"),
        ("01_{:04d}.jpg", "02_{:04d}.jpg"),
        ("flow_x_{}.jpg", "flow_y_{}.jpg"),
        ("cam1_12-00-{:02d}.jpg", "cam2_12-00-{:02d}.jpg"),
        ("1_2024-01-31_12-00-{:02d}.jpg", "2_2024-01-31_12-00-{:02d}.jpg"),
        ("20240131_1200{:02d}.100_cam1.jpg", "20240131_1200{:02d}.105_cam2.jpg"),
        ("17000000{:02d}100_left.jpg", "17000000{:02d}105_right.jpg"),
    ],
)
def test_several_series_are_named_but_do_not_stop_a_walk_or_a_fingerprint(tmp_path, patterns):
    touched(tmp_path, [name for pattern in patterns for name in named(pattern)])
    with pytest.raises(InputError, match="2 series") as refusal:
        frame_images(tmp_path)
    assert all(pattern.format(1) in str(refusal.value) for pattern in patterns)
    assert numbered_images(tmp_path)
    assert Fingerprint.of(tmp_path).matches(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        named("{}.jpg", range(6)) + named("{}.png", range(6, 12)),
        named("{}_normal.jpg", range(9)) + named("{}_fire.jpg", [9]) + named("{}_normal.jpg", range(10, 20)),
        named("part1_{}.jpg", range(6)) + named("part2_{}.jpg", range(6, 12)),
        named("cam_{:02d}.jpg"),
        named("cam1_01_{}.jpg", range(120)),
        [f"f{number}_jpg.rf.{hashlib.md5(bytes(number)).hexdigest()}.jpg" for number in range(40)],
        [f"t{number / 4:.2f}.jpg" for number in range(12)],
    ],
)
def test_one_series_keeps_its_frames_and_the_released_fingerprint(tmp_path, names):
    assert [image.name for image in frame_images(touched(tmp_path, names))] == names
    hashes = "".join(hashlib.sha256(name.encode()).hexdigest() for name in names)
    assert Fingerprint.of(tmp_path).sha256 == hashlib.sha256(hashes.encode()).hexdigest()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            "{:%Y-%m-%d_%H-%M-%S}",
            "cam1_{:%Y%m%d_%H%M%S_%f}",
            "{:%d.%m.%Y %H.%M.%S}",
            "{:%y%m%d-%H%M%S}",
            "{:%a %b %d %Y %I.%M.%S %p}",
            "{:%d%b%Y_%Hh%Mm%Ss}",
            "Shot {:%Y-%m-%d at %H.%M.%S}",
            "10.0.0.7_01_{:%Y%m%d%H%M%S}_TIMING",
            "{:%Y_%m_%d_%H_%M_%S}_ch2",
            "{:%H-%M-%S}",
        ]
    ),
    st.sampled_from([datetime(2023, 12, 31, 23, 59, 50), datetime(2024, 5, 9, 11, 59, 59)]),
    st.sampled_from([1, 20, 60, 1800]),
    st.integers(1, 40),
)
def test_frames_named_by_date_and_time_are_one_series(pattern, start, step_seconds, count):
    names = [pattern.format(start + timedelta(seconds=n * step_seconds)) + ".jpg" for n in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        assert len(frame_images(touched(Path(folder), names))) == count


def test_an_ambiguous_folder_fails_alone(tmp_path):
    good = saved(tmp_path / "good", [numbered_frame(0)])
    twice = saved(saved(tmp_path / "twice", [numbered_frame(0)] * 3), [numbered_frame(0)] * 3, ".jpg")
    failure, result = run([twice, good])
    assert "000.jpg, 000.png" in failure.reason
    assert result.timeline.frame_count == 1
    assert "2 series" in str(frame_times([twice], progress=False)[twice])


def test_a_folder_takes_the_given_rate_and_a_file_keeps_its_own(tmp_path):
    folder = saved(tmp_path / "frames", [numbered_frame(number, 64, 64) for number in range(20)])
    file = write_video(tmp_path / "v.mp4", 20)
    times = frame_times([folder, file], progress=False, fps={folder: 5, file: 5})
    assert [times[folder][-1], times[file][-1]] == [4, 0.8]
    assert frame_times([folder], False)[folder][-1] == 20 / 30
    encoder = PixelEncoder(stride_frames=None, stride_seconds=1)
    with encode_videos([Video("folder", folder, fps=5), Video("file", file, fps=5)], encoder) as events:
        results = {event.id: event for event in events if not isinstance(event, Progress)}
    assert shown_numbers(pixels_of(results["folder"])) == [0, 5, 10, 15]
    assert [results[name].timeline.seconds.max() for name in ("folder", "file")] == pytest.approx([4, 0.8])


def test_a_bad_image_keeps_its_place_and_is_flagged_even_if_not_sampled(tmp_path):
    frames = [numbered_frame(number, 64, 64) for number in range(9)]
    folders = [saved(tmp_path / kind, frames, f".{kind}") for kind in ("jpg", "png", "bmp", "tif", "webp")]
    for folder in folders:
        paths = sorted(folder.iterdir())
        for cut in (paths[1], paths[4]):
            cut.write_bytes(cut.read_bytes()[:-60])
        paths[8].write_bytes(b"")
        paths[2].write_bytes(paths[2].read_bytes() + b"a camera's own trailer")
    for folder, result in zip(folders, run(folders, PixelEncoder(stride_frames=4)), strict=True):
        assert (shown_numbers(pixels_of(result)), result.timeline.frame_count) == ([0, 5, 7], 9)
        assert result.damage == f"corrupt frames: 3 (001.{folder.name}, 004.{folder.name}, 008.{folder.name})"


def test_damage_inside_an_image_is_found_when_it_is_decoded(tmp_path):
    folder = saved(tmp_path / "some", [numbered_frame(number, 64, 64) for number in range(3)])
    content = (folder / "000.png").read_bytes()
    (folder / "000.png").write_bytes(content[:60] + bytes(200) + content[260:])
    result, failure = run([folder, touched(tmp_path, ["1.jpg", "2.jpg"])])
    assert (shown_numbers(pixels_of(result)), result.damage) == ([1], "corrupt frames: 1 (000.png)")
    assert "none of its images can be read (1.jpg" in failure.reason


def thermal_frames(seed=0):
    """(8, 64, 64): a scene from 7600 to 8400, with noise."""
    return np.linspace(7600, 8400, 64) + np.random.default_rng(seed).normal(0, 3, (8, 64, 64))


def stretched(frames):
    meter = LevelMeter()
    for frame in frames:
        meter.add(frame)
    return meter.stretch().apply(frames).astype(int)


@pytest.mark.parametrize(
    ("dtype", "suffix", "scale"),
    [("uint16", ".png", 1), ("uint16", ".tif", 1), ("int32", ".tif", 1000), ("float32", ".tif", 1e-4)],
)
def test_deep_frames_are_stretched_over_one_range_or_left_as_released(tmp_path, dtype, suffix, scale):
    levels = thermal_frames()
    levels[4:] += 800
    frames = (levels * scale).astype(dtype)
    folder = saved(tmp_path, frames, suffix)
    (result,) = run([folder], PixelEncoder(stride_frames=1, sixteen_bit="stretch"))
    assert np.abs(pixels_of(result)[:, 0].numpy() - (levels - 7600) / 1600 * 255).max() < 3
    with VideoReader(folder) as reader:
        assert torch.equal(reader[5].pixels[0], pixels_of(result)[5])
        with pytest.raises(InputError, match="sixteen_bit='top-byte'"):
            encode_frames(reader, PixelEncoder(sixteen_bit="top-byte"), "v")
    (result,) = run([folder], PixelEncoder(stride_frames=1, sixteen_bit="top-byte"))
    released = frames >> 8 if dtype == "uint16" else frames.clip(0, 255).astype(np.uint8)
    np.testing.assert_array_equal(pixels_of(result)[:, 0], released)


def test_ordinary_images_are_not_stretched(tmp_path):
    index = index_images(saved(tmp_path, [np.full((8, 8), 90, np.uint8)]), None, True, lambda: None)
    assert (index.sixteen_bit, index.images.stretch) == (False, None)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000))
def test_bad_pixels_and_blank_frames_do_not_move_the_range(seed):
    clean = thermal_frames(seed)
    faulty = clean.copy()
    for at, level in enumerate([0, 65535, np.nan, np.inf]):
        faulty[:, 4 * at, seed % 64] = level
    faulty[3, 20, seed % 64] = 60000  # one that blinks
    faulty[:, 30:32, 30:32], faulty[:, 40:42, 30:32], faulty[:, :, 20], faulty[6] = 65535, 0, 0, 0
    assert np.abs(stretched(faulty) - stretched(clean))[faulty == clean].max() <= 2


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(8800, 65535), st.integers(0, 7))
def test_a_small_brief_hot_event_is_neither_clipped_nor_flattens_the_scene(level, number):
    frames = thermal_frames()
    frames[number, 10:12, 10:12] = level
    greys = stretched(frames)
    scene = greys[frames != level]
    assert greys[number, 10, 10] == 255
    assert 120 < scene.max() < 180
    assert scene.min() < 3


@pytest.mark.shared
def test_real_folders(shared):
    folders = [shared / "data/cases" / name for name in ("rawframes", "thermal", "one-bad-image/Test001")]
    raw, thermal, damaged = run(folders, PixelEncoder(sixteen_bit="stretch"))
    assert (raw.timeline.frame_count, raw.damage) == (20, None)
    assert pixels_of(thermal).float().std() > 40
    assert (damaged.timeline.frame_count, damaged.damage) == (20, "corrupt frames: 1 (017.tif)")
