"""A fault of ours in a decoder process shows its traceback, and is not blamed on the video."""

import sys
import tempfile
from pathlib import Path

import pytest
from helpers.videos import numbered_frame, run, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lasvad.data import InputError
from lasvad.extract.video.isolation import worker
from lasvad.extract.video.isolation.messages import IndexRequest
from lasvad.extract.video.isolation.process import DecoderStartError
from lasvad.extract.video.timing import frame_times


@pytest.fixture
def in_decoders(tmp_path, monkeypatch):
    """Has every decoder process run some code first."""
    monkeypatch.syspath_prepend(tmp_path)
    return (tmp_path / "sitecustomize.py").write_text


FAULTY_OPEN = """
import av, os, signal
real_open = av.open
def faulty_open(name, **options):
    if "odd" in name.rpartition("/")[2]:
        {fault}
    return real_open(name, **options)
av.open = faulty_open
print("a library that prints", end="", flush=True)
"""


@pytest.mark.parametrize("fault", ["{}['typo']", "int('x')", "import no_such_module"])
def test_an_unexpected_exception_is_shown_and_costs_one_video(tmp_path, in_decoders, caplog, fault):
    in_decoders(FAULTY_OPEN.format(fault=fault))
    odd, good = run([write_video(tmp_path / "odd.mp4", 3), write_video(tmp_path / "good.mp4", 3)])
    assert odd.reason.startswith("a fault in lasvad")
    assert "\n" not in odd.reason
    assert "Traceback" in caplog.text
    assert "in faulty_open" in caplog.text
    assert good.timeline.frame_count == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise MemoryError", "ran out of memory"),
        ("raise OSError(28, 'No space left on device', '/scratch')", "No space left on device: '/scratch'"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "was killed"),
    ],
)
def test_the_machines_troubles_are_not_blamed_on_the_video(tmp_path, in_decoders, fault, cause):
    in_decoders(FAULTY_OPEN.format(fault=fault))
    (error,) = frame_times([write_video(tmp_path / "odd.mp4", 3)], progress=False).values()
    assert cause in str(error)
    assert "the video" not in str(error)


def test_an_exception_that_ends_the_decoder_is_shown(tmp_path, in_decoders, caplog):
    in_decoders("import pickle; pickle.dump = None")
    (failure,) = run([write_video(tmp_path / "v.mp4", 3)])
    assert failure.reason.startswith("a fault in lasvad")
    assert "in send" in caplog.text


def test_a_decoder_that_cannot_start_stops_the_job_with_its_traceback(tmp_path, monkeypatch):
    paths = [write_video(tmp_path / "v.mp4", 3)]
    (tmp_path / "av.py").write_text("raise ImportError('libavcodec is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    for job in (run, frame_times):
        with pytest.raises(DecoderStartError, match=r"(?s)Traceback.*libavcodec is missing"):
            job(paths)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    with pytest.raises(DecoderStartError, match="no-python"):
        run(paths)


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    for suffix in ("jpg", "png", "bmp", "tif", "webp"):
        Image.fromarray(numbered_frame(0, 16, 16)).save(folder / f"1.{suffix}")
    Image.fromarray(numbered_frame(0, 16, 16)[..., 0].astype("uint16")).save(folder / "2.tif")
    for suffix in ("mp4", "mkv", "avi", "ts"):
        write_video(folder / f"v.{suffix}", 3)
    return sorted(folder.iterdir())


@pytest.mark.filterwarnings("ignore:::PIL.Image", "ignore:::PIL.TiffImagePlugin")
@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 9), st.dictionaries(st.integers(-200, 200), st.integers(0, 255), max_size=6))
def test_a_garbled_file_is_never_taken_for_a_fault_of_ours(sound_files, number, changes):
    source = sound_files[number]
    content = bytearray(source.read_bytes())
    for at, byte in changes.items():
        content[at % len(content)] = byte
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, source.name)
        path.write_bytes(content)
        request = IndexRequest(path if source.stem == "v" else path.parent, None, True)
        *_, last = worker._answer(request, lambda: None)
    assert isinstance(last, InputError | StopIteration), last
