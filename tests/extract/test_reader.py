"""`VideoReader`: one contract over every backend that needs no GPU."""

import gc
import importlib.util
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.videos import numbered_frame, plain_decode, shown_numbers, tagged, turned, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lasvad.data import InputError
from lasvad.extract import VideoReader
from lasvad.extract.video.isolation.process import DecoderProcess

COUNT = 150
UNEVEN_MS = [number * 40 + number // 3 * 25 for number in range(COUNT)]


@pytest.fixture(scope="module", params=["seekable", "sequential", "decord", "folder"])
def case(request, tmp_path_factory):
    """A reader, with the pixels and times that it should give."""
    folder, kind = tmp_path_factory.mktemp("reader"), request.param
    if kind == "decord" and not importlib.util.find_spec("decord"):
        pytest.skip("decord is not installed")
    if kind == "folder":
        frames = np.stack([numbered_frame(number) for number in range(COUNT)])
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / f"{number}.bmp")
        path, pixels, seconds = folder, torch.from_numpy(frames).permute(0, 3, 1, 2), np.arange(COUNT) / 12
    else:
        path = folder / ("v.ts" if kind == "sequential" else "v.mkv")
        write_video(path, COUNT, size=(96, 64), pts=UNEVEN_MS, options={"g": "20"})
        pixels, seconds = plain_decode(path), np.array(UNEVEN_MS) / 1000
    decoder = "decord" if kind == "decord" else "pyav"
    with VideoReader(path, fps=12, decoder=decoder) as reader:
        yield SimpleNamespace(reader=reader, pixels=pixels, seconds=seconds)
        assert reader.decoder == decoder


def assert_frames(batch, case, numbers):
    assert (len(batch), batch.frame_numbers.tolist()) == (len(numbers), numbers)
    assert torch.equal(batch.pixels, case.pixels[numbers])
    np.testing.assert_allclose(batch.seconds, case.seconds[numbers], atol=1e-6)


@pytest.fixture
def reads(monkeypatch):
    """The process of each request for frames."""
    children, read = [], DecoderProcess.read

    def noted(self, *arguments):
        self.start()
        children.append(self._process)
        return read(self, *arguments)

    monkeypatch.setattr(DecoderProcess, "read", noted)
    return children


def test_a_reader_knows_its_video(case):
    reader = case.reader
    assert (len(reader), reader.height, reader.width, reader.damage) == (COUNT, 64, 96, None)
    assert 0.03 < reader.duration_seconds - case.seconds[-1] < 0.1
    assert reader.fps == pytest.approx(COUNT / reader.duration_seconds)


NUMBERS = st.integers(-COUNT, COUNT - 1)


@settings(max_examples=25)
@given(NUMBERS | st.slices(COUNT + 9) | st.lists(NUMBERS, max_size=6))
def test_frames_by_number(case, key):
    assert_frames(case.reader[key], case, np.atleast_1d(np.arange(COUNT)[key]).tolist())


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, COUNT - 1), st.sampled_from([0, 0.5, 0.99])), max_size=4))
def test_frames_by_second(case, moments):
    edges = np.append(case.seconds, case.reader.duration_seconds)
    times = [edges[number] + share * (edges[number + 1] - edges[number]) for number, share in moments]
    assert_frames(case.reader.at(times), case, [number for number, _ in moments])


def test_iteration_takes_one_read_and_others_may_come_between(case, reads):
    for number, batch in enumerate(case.reader):
        assert_frames(batch, case, [number])
    assert (number, len(reads)) == (COUNT - 1, 1)
    frames = iter(case.reader)
    next(frames).pixels.zero_()
    assert_frames(case.reader[[90, 0]], case, [90, 0])
    assert_frames(next(frames), case, [1])


def test_a_loop_over_numbers_does_not_decode_again_for_each(case, reads):
    for number in [0, 1, 1, *range(2, COUNT, 7)]:
        batch = case.reader[number]
        assert_frames(batch, case, [number])
        batch.pixels.zero_()
    assert len(reads) <= 2


def test_what_is_not_a_frame_is_refused_by_name(case):
    reader = case.reader
    for key in (COUNT, -COUNT - 1, [0, COUNT], 10**30, 1.5, "1", True, [[1]], (0, 1)):
        with pytest.raises(InputError, match=reader.path.name):
            reader[key]
    for seconds in (-0.1, reader.duration_seconds, np.nan, "0:01"):
        with pytest.raises(InputError, match=reader.path.name):
            reader.at(seconds)
    with pytest.raises(IndexError):
        reader[COUNT]


@pytest.mark.parametrize(("turns", "mirrored"), [(1, False), (2, False), (3, True)])
def test_frames_are_upright(tmp_path, turns, mirrored):
    upright = [numbered_frame(number) for number in range(3)]
    stored = [np.rot90(frame[:, ::-1] if mirrored else frame, -turns) for frame in upright]
    with VideoReader(write_video(tmp_path / "v.mp4", stored, tag=turned(turns, mirrored))) as reader:
        assert (reader.height, reader.width, shown_numbers(reader[:].pixels)) == (64, 96, [0, 1, 2])


def test_pixels_are_square(tmp_path):
    with VideoReader(
        write_video(tmp_path / "v.mp4", 3, tag=tagged(sample_aspect_ratio=Fraction(2)))
    ) as reader:
        assert (reader[:].pixels.shape, shown_numbers(reader[:].pixels)) == ((3, 3, 64, 128), [0, 1, 2])


def test_the_length_is_that_of_a_full_decode_not_of_the_packets(tmp_path):
    path = write_video(tmp_path / "v.ts", 100, options={"g": "25", "sc_threshold": "0"})
    path.write_bytes(path.read_bytes()[188 * 20 :])  # it now starts between two keyframes
    with VideoReader(path) as reader, DecoderProcess() as process:
        assert len(reader) == len(plain_decode(path)) < process.index(path).frame_count
        assert shown_numbers(reader[-1].pixels) == [99]


def test_a_file_that_is_cut_short_says_so(tmp_path):
    path = write_video(tmp_path / "v.avi", 250, codec="mpeg4")
    os.truncate(path, path.stat().st_size // 4)
    with VideoReader(path) as reader:
        assert "cut short" in reader.damage
        assert len(list(reader)) == len(reader) < 100


def test_bad_input_is_refused_by_name(tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "empty").mkdir()
    for name in ("text.mp4", "empty", "missing.mp4"):
        with pytest.raises(InputError, match=name):
            VideoReader(tmp_path / name)
    for options in ({"fps": 0}, {"decoder": "nvdec"}, {"sixteen_bit": "yes"}):
        with pytest.raises(InputError, match=rf"text\.mp4.*{next(iter(options))}"):
            VideoReader(tmp_path / "text.mp4", **options)


def test_processes_end_with_the_reader_whether_or_not_it_is_closed(tmp_path, reads):
    path = write_video(tmp_path / "v.mp4")
    with VideoReader(path) as reader:
        frames = iter(reader)
        next(frames)
    for late in (lambda: reader[0], lambda: next(frames)):
        with pytest.raises(InputError, match="closed"):
            late()
    gc.disable()
    try:
        unclosed = VideoReader(path)
        unclosed[0], unclosed[1]  # this leaves a read open
        del unclosed
        assert all(child.poll() is not None for child in reads)
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_reader_serves_threads_forks_and_copies(tmp_path):
    with VideoReader(write_video(tmp_path / "v.mp4", 12)) as reader:
        with ThreadPoolExecutor(3) as pool:
            batches = list(pool.map(reader.__getitem__, range(12)))
        assert shown_numbers(torch.cat([batch.pixels for batch in batches])) == list(range(12))
        reader[0], reader[1]
        loader = torch.utils.data.DataLoader(
            reader, None, num_workers=1, collate_fn=lambda batch: batch.pixels, multiprocessing_context="fork"
        )
        assert shown_numbers(torch.cat(list(loader))) == list(range(12))
        assert shown_numbers(reader[2:].pixels) == list(range(2, 12))
        assert shown_numbers(pickle.loads(pickle.dumps(reader))[5].pixels) == [5]
