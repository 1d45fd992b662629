"""decord gives PyAV's frames or stands aside, and a decoder that hangs or crashes costs at most one video."""

import importlib.util
import logging
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers.videos import (
    PixelEncoder,
    numbered_frame,
    pixels_of,
    remux,
    run,
    shown_numbers,
    tagged,
    turned,
    write_video,
)

from lasvad.data import InputError
from lasvad.extract.engine import decoding
from lasvad.extract.engine.decoder_choice import choose_decoders
from lasvad.extract.engine.decoding import DecodeStage
from lasvad.extract.engine.messages import Failure
from lasvad.extract.threads import Stages
from lasvad.extract.video import spans
from lasvad.extract.video.backends.pyav import read_span
from lasvad.extract.video.frame_batch import DeclinedError
from lasvad.extract.video.indexing.index import index_video
from lasvad.extract.video.isolation import process, watchdog
from lasvad.extract.video.probe import probe_decoders

needs_decord = pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="decord is not installed")


@needs_decord
def test_decord_gives_pyavs_frames_or_hands_the_video_over(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(spans, "_MIN_SPAN_PIXELS", 1)  # so that it has to seek
    taken = {
        "b-frames.mp4": {"options": {"g": "20"}},
        "hevc.mkv": {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=20:open-gop=0"}},
        "variable-rate.mkv": {
            "pts": [number**2 + 40 * number for number in range(70)],
            "options": {"g": "20"},
        },
        "bt709.mp4": {"tag": tagged(colorspace=1, color_range=2)},
        "wide-pixels.mp4": {"tag": tagged(sample_aspect_ratio=Fraction(2))},
        **{f"turned-{turns}.mp4": {"tag": turned(turns)} for turns in (1, 2, 3)},
    }
    declined = {
        "open-groups.mp4": {"options": {"x264-params": "keyint=20:open-gop=1:b-adapt=0:scenecut=0"}},
        "mirrored.mp4": {"tag": turned(0, mirrored=True)},
        "ten-bit.mp4": {"pix_fmt": "yuv420p10le"},
        "interlaced.mp4": {"options": {"flags": "+ildct+ilme"}},
        "stream.ts": {},
    }
    frames = [numbered_frame(number) for number in range(70)]
    paths = [write_video(tmp_path / name, frames, **how) for name, how in (taken | declined).items()]
    paths.append(remux(paths[0], tmp_path / "edit-list.mp4", shift_frames=-7))
    encoder = PixelEncoder(stride_frames=3)
    with caplog.at_level(logging.INFO, "lasvad"):
        results = run(paths, encoder, "decord")
    for path, result, expected in zip(paths, results, run(paths, encoder, "pyav"), strict=True):
        assert result.decoder == ("decord" if path.name in taken else "pyav"), path.name
        assert (f"{path}: not decoded by decord" in caplog.text) == (path.name not in taken)
        np.testing.assert_array_equal(result.features, expected.features, err_msg=path.name)
        np.testing.assert_array_equal(result.timeline.seconds, expected.timeline.seconds)


@needs_decord
@pytest.mark.shared
def test_decord_agrees_with_pyav_on_real_formats(shared):
    paths = sorted((shared / "data/formats").glob("*/*"))
    results = run(paths, decoder="decord")
    assert sum(result.decoder == "decord" for result in results) >= 8
    for path, result, expected in zip(paths, results, run(paths), strict=True):
        np.testing.assert_array_equal(result.features, expected.features, err_msg=path.name)


BLACK_DECORD = """
import numpy
from unittest.mock import Mock
VideoReader = Mock()
VideoReader().get_batch().asnumpy.return_value = numpy.zeros((3, 64, 64, 3), "uint8")
"""


@pytest.mark.parametrize("fault", ["import os; os._exit(139)", BLACK_DECORD], ids=["crash", "wrong pixels"])
def test_pyav_takes_over_from_a_faulty_decord(tmp_path, monkeypatch, fault):
    (tmp_path / "decord.py").write_text(fault)
    monkeypatch.syspath_prepend(tmp_path)
    (result,) = run([write_video(tmp_path / "v.mp4")], decoder="decord")
    assert (result.decoder, shown_numbers(pixels_of(result))) == ("pyav", [0, 16, 32])


def test_a_missing_decord_is_an_error_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "decord", None)
    with pytest.raises(InputError, match="pip install decord"):
        run([], decoder="decord")


def test_auto_gives_nvdec_only_long_videos_of_large_frames(tmp_path):
    small = index_video(write_video(tmp_path / "v.mp4", 32))
    large = replace(small, frame_pixels=1280 * 720)
    short, mpeg4 = replace(large, edge_seconds=large.edge_seconds[:-1]), replace(large, codec="mpeg4")
    assert choose_decoders(large, "auto", nvdec_runs=True) == ("nvdec", "pyav")
    assert choose_decoders(small, "nvdec", nvdec_runs=True) == ("nvdec",)
    for index, asked_for in [(small, "auto"), (short, "auto"), (mpeg4, "nvdec")]:
        assert choose_decoders(index, asked_for, nvdec_runs=True) == ("pyav",)
    assert choose_decoders(large, "nvdec", nvdec_runs=False) == ("pyav",)


def test_the_probe_really_decodes(tmp_path, monkeypatch):
    (tmp_path / "decord.py").write_text("raise OSError('libdecord.so is broken')")
    monkeypatch.syspath_prepend(tmp_path)
    assert probe_decoders(torch.device("cpu")) == {
        "pyav": None,
        "decord": "failed: libdecord.so is broken",
        "nvdec": "needs a CUDA device, not cpu",
    }


def test_a_decoder_that_hangs_costs_one_video(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 1.5)
    os.mkfifo(tmp_path / "never")  # opening it blocks for ever
    read = process.DecoderProcess.read

    def misdirected(self, span, decoder):
        return read(
            self, replace(span, path=tmp_path / "never") if span.path.stem == "hangs" else span, decoder
        )

    monkeypatch.setattr(process.DecoderProcess, "read", misdirected)
    hung, good = run([write_video(tmp_path / "hangs.mp4"), write_video(tmp_path / "good.mp4")])
    assert "hung" in hung.reason
    assert good.timeline.frame_count == 40


def test_a_decoder_that_crashes_costs_one_video(tmp_path, monkeypatch):
    start = process.DecoderProcess._start
    first = threading.Lock()

    def crashing_once(self):
        child = start(self)
        if first.acquire(blocking=False):
            child.send_signal(signal.SIGSEGV)
            time.sleep(0.05)
        return child

    monkeypatch.setattr(process.DecoderProcess, "_start", crashing_once)
    results = run([write_video(tmp_path / f"{number}.mp4") for number in range(3)])
    assert ["crashed" in result.reason for result in results if isinstance(result, Failure)] == [True]


@pytest.mark.parametrize("name", ["v.mp4", "v.ts"])
def test_a_decoder_gives_signs_of_life_between_wanted_frames(tmp_path, name):
    ((_, span),) = spans.plan_spans(index_video(write_video(tmp_path / name)), np.array([[39]]), share=1)
    pulses = []
    next(read_span(span, list, pulse=lambda: pulses.append(None)))
    assert len(pulses) > 30


def test_the_watchdog_waits_for_a_slow_reader_but_not_a_silent_one(monkeypatch):
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "_WIND_DOWN_SECONDS", 0)

    def read(pulse):
        for _ in range(35):
            time.sleep(0.02)
            pulse()
        yield "slow"
        time.sleep(2)
        yield "silent"

    items = watchdog.Watchdog(Stages()).watch(read)
    assert next(items) == "slow"
    with pytest.raises(DeclinedError, match="hung"):
        next(items)


def test_a_hang_in_nvdec_sends_this_video_and_the_rest_to_the_cpu(tmp_path, monkeypatch):
    released, calls = threading.Event(), []

    def hanging(span, device, pulse):
        calls.append(span)
        released.wait(30)
        yield

    def with_nvdec(self, stages, *args):
        start(self, stages, *args)
        self._decoder, self._has_nvdec = "nvdec", True
        stages.start("nvdec", self._decode_on_nvdec, 1)

    start = DecodeStage.__init__
    monkeypatch.setattr(DecodeStage, "__init__", with_nvdec)
    monkeypatch.setattr(decoding, "read_on_nvdec", hanging)
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 1.5)
    monkeypatch.setattr(watchdog, "_WIND_DOWN_SECONDS", 0)
    results = run([write_video(tmp_path / f"{number}.mp4") for number in range(3)])
    released.set()
    assert len(calls) == 1
    assert [(r.decoder, shown_numbers(pixels_of(r))) for r in results] == [("pyav", [0, 16, 32])] * 3
