"""The sampled frames are the ones that a plain sequential decode gives, at the times a player shows."""

import os
import signal
import threading
import time
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from videos import PixelEncoder, numbered_frame, pixels_of, plain_decode, run, shown_numbers, write_video

from lasvad.extract.decode import process, spans
from lasvad.extract.decode.index import index_video
from lasvad.extract.decode.pictures import Pictures
from lasvad.extract.decode.reader import read_span
from lasvad.extract.decoding import Failure
from lasvad.extract.timing import frame_times

ENCODINGS = {
    "b-frames.mp4": {"options": {"g": "24", "bf": "3"}},
    "no-b-frames.mp4": {"options": {"g": "24", "bf": "0"}},
    "open-groups.mp4": {"options": {"x264-params": "keyint=20:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}},
    "b-frames.mkv": {"options": {"g": "24"}},
    "hevc.mp4": {"codec": "libx265", "options": {"g": "20"}},
    "hevc-layers.mp4": {"codec": "libx265", "options": {"x265-params": "log-level=none:temporal-layers=3"}},
    "ten-bit.mp4": {"pix_fmt": "yuv420p10le"},
    "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "b-frames.avi": {"options": {"bf": "2"}},
    "mpeg4.avi": {"codec": "mpeg4"},
    "stream.ts": {},
    "raw.h264": {},
}


def index_of(path):
    indexer = index_video(path)
    while True:
        try:
            next(indexer)
        except StopIteration as stop:
            return stop.value


def planned_frames(path, clips):
    """Each row's frames, read span by span in this process."""
    rows = []
    for own, span in spans.plan_spans(index_of(path), clips, share=0):
        items = read_span(span, lambda chunk: [frame.to_ndarray(format="rgb24") for frame in chunk])
        frames = [frame for item in items if isinstance(item, Pictures) for frame in item.pixels]
        rows.append(np.stack(frames)[np.searchsorted(span.frame_numbers, clips[own])])
    return torch.from_numpy(np.concatenate(rows)).movedim(-1, 2)


def test_every_encoding_gives_the_frames_and_times_of_a_plain_decode(tmp_path):
    paths = [write_video(tmp_path / name, 100, **options) for name, options in ENCODINGS.items()]
    for path, result in zip(paths, run(paths), strict=True):
        assert torch.equal(pixels_of(result), plain_decode(path)[::16]), path.name
        assert result.timeline.frames.tolist() == [[n, min(n + 16, 100)] for n in range(0, 100, 16)]
        np.testing.assert_allclose(
            result.timeline.seconds, result.timeline.frames / 25, atol=0.002, err_msg=path.name
        )
        assert result.damage is None, path.name


@settings(max_examples=25)
@given(
    frames=st.integers(1, 90),
    stride=st.integers(1, 40),
    clip_frames=st.sampled_from([1, 1, 16]),
    group=st.integers(1, 30),
    b_frames=st.integers(0, 4),
    open_groups=st.booleans(),
    suffix=st.sampled_from([".mp4", ".mkv"]),
)
def test_spans_skip_packets_but_not_pixels(
    tmp_path_factory, frames, stride, clip_frames, group, b_frames, open_groups, suffix
):
    x264 = f"keyint={group}:bframes={b_frames}:b-adapt=0:open-gop={int(open_groups)}"
    path = write_video(tmp_path_factory.mktemp("v") / f"v{suffix}", frames, options={"x264-params": x264})
    clips = np.minimum(np.arange(0, frames, stride)[:, None] + np.arange(clip_frames), frames - 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spans, "_MIN_SPAN_PIXELS", 1)  # a span at every restart point
        assert torch.equal(planned_frames(path, clips), plain_decode(path)[clips])


def test_a_long_video_is_split_and_partly_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "_MIN_SPAN_PIXELS", 64 * 64 * 50)
    path = write_video(tmp_path / "v.mp4", 200, options={"x264-params": "keyint=25:scenecut=0:b-adapt=0"})
    planned = spans.plan_spans(index_of(path), np.arange(0, 200, 16)[:, None], share=0.1)
    assert len(planned) == 4
    assert sum(span.packets.needed.sum() for _, span in planned) < 170
    assert len(spans.plan_spans(index_of(path), np.arange(0, 200, 16)[:, None], 0.1, videos_after=9)) == 1
    (result,) = run([path])
    assert shown_numbers(pixels_of(result)) == list(range(0, 200, 16))


def test_variable_frame_rate_keeps_the_players_times(tmp_path):
    pts = np.cumsum([0] + [40] * 20 + [200] * 19).tolist()
    (result,) = run([write_video(tmp_path / "v.mp4", 40, pts=pts)])
    np.testing.assert_allclose(result.timeline.seconds[:, 0], np.array(pts[::16]) / 1000)


def test_a_remuxed_raw_stream_is_read_in_display_order(tmp_path):
    raw = write_video(tmp_path / "v.h264", 70, options={"x264-params": "bframes=3:b-adapt=0"})
    with av.open(raw) as source, av.open(tmp_path / "v.mp4", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(p for p in source.demux(video=0) if p.size):
            packet.pts = packet.dts = round(number / 25 / packet.time_base)
            packet.stream = stream
            target.mux(packet)
    (result,) = run([tmp_path / "v.mp4"], PixelEncoder(stride_frames=5))
    assert shown_numbers(pixels_of(result)) == list(range(0, 70, 5))


def test_joined_transport_streams_may_change_clock_and_size(tmp_path):
    first = write_video(tmp_path / "a.ts", 32)
    later = [numbered_frame(number, 96, 96) for number in range(32, 64)]
    second = write_video(tmp_path / "b.ts", later, pts=[600_000 + 40 * number for number in range(32)])
    (tmp_path / "v.ts").write_bytes(first.read_bytes() + second.read_bytes())
    (result,) = run([tmp_path / "v.ts"])
    assert shown_numbers(pixels_of(result)) == [0, 16, 32, 48]
    assert result.timeline.seconds[-1, 1] == pytest.approx(64 / 25, abs=0.05)


def test_rotated_and_mirrored_video_comes_out_upright(tmp_path):
    upright = numbered_frame(0b0110_0011_0101, 64, 64)
    paths = []
    for turns in range(4):
        for mirrored in (False, True):
            stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)
            paths.append(
                write_video(
                    tmp_path / f"{turns}{mirrored}.mp4",
                    [stored],
                    tag=lambda stream, t=turns, m=mirrored: stream.set_display_rotation(90 * t, hflip=m),
                )
            )
    assert [shown_numbers(pixels_of(result)) for result in run(paths)] == [[0b0110_0011_0101]] * 8


def test_non_square_pixels_are_stretched(tmp_path):
    def tag(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    (result,) = run([write_video(tmp_path / "v.mp4", [numbered_frame(0b1001_0110_1010, 32, 64)], tag=tag)])
    assert shown_numbers(pixels_of(result)) == [0b1001_0110_1010]


@pytest.mark.parametrize("pattern", ["{}.png", "frame_{:05d}.jpg"])
def test_a_folder_of_images_is_a_video(tmp_path, pattern):
    for number in range(35):
        Image.fromarray(numbered_frame(number, 64, 64)).save(tmp_path / pattern.format(number + 1))
    (result,) = run([tmp_path])
    assert shown_numbers(pixels_of(result)) == [0, 16, 32]
    assert result.timeline.frame_count == 35


def test_awkward_names_are_only_names(tmp_path):
    names = ["a b#c=d.mp4", "100%d.MP4", "http:x.mp4", "видео 视频.mp4"]
    results = run([write_video(tmp_path / "v.mp4", 3).rename(tmp_path / name) for name in names])
    assert [result.timeline.frame_count for result in results] == [3] * 4


@pytest.mark.parametrize("name", ["v.mkv", "v.avi"])
def test_a_truncated_video_gives_what_it_holds(tmp_path, name):
    path = write_video(tmp_path / name, 300, options={"g": "20", "bf": "0"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (result,) = run([path])
    assert "cut short" in result.damage
    assert shown_numbers(pixels_of(result)) == list(range(0, result.timeline.frame_count, 16))
    assert 100 < result.timeline.frame_count < 200


def test_a_corrupt_frame_does_not_shift_later_ones(tmp_path):
    path = write_video(tmp_path / "v.mp4", 100, options={"g": "10", "bf": "0"})
    with av.open(path) as container:
        lost = [packet for packet in container.demux(video=0) if packet.size][32]
    content = bytearray(path.read_bytes())
    content[lost.pos : lost.pos + lost.size] = b"\xff" * lost.size
    path.write_bytes(content)
    (result,) = run([path])
    assert "corrupt" in result.damage
    assert result.timeline.frame_count == 100
    assert shown_numbers(pixels_of(result))[3:] == [48, 64, 80, 96]


def test_unreadable_files_fail_alone_and_say_why(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 100)
    with av.open(tmp_path / "audio.mp4", "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), format="fltp", layout="mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    write_video(tmp_path / "sliver.mp4", 2, size=(2000, 16))
    reasons = {
        "empty": "empty",
        "text": "not a video",
        "audio": "no video stream",
        "missing": "no such file",
        "sliver": "narrower than",
    }
    *bad, good = run([*(tmp_path / f"{name}.mp4" for name in reasons), write_video(tmp_path / "good.mp4")])
    for result, reason in zip(bad, reasons.values(), strict=True):
        assert reason in result.reason
    assert shown_numbers(pixels_of(good)) == [0, 16, 32]


def test_a_decoder_that_hangs_costs_one_video(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 2.0)
    os.mkfifo(tmp_path / "never.ts")  # opening it blocks for ever
    (tmp_path / "hangs.mp4").write_text("ffconcat version 1.0\nfile never.ts\n")
    hung, good = run([tmp_path / "hangs.mp4", write_video(tmp_path / "good.mp4")])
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


def test_frame_times_need_no_encoder(tmp_path):
    paths = [write_video(tmp_path / "a.mp4", 33), write_video(tmp_path / "b.ts", 21), tmp_path / "gone.mp4"]
    times = frame_times(paths, progress=False)
    np.testing.assert_allclose(times[paths[0]], np.arange(34) / 25)
    np.testing.assert_allclose(times[paths[1]], np.arange(22) / 25)
    assert "gone.mp4: no such file" in str(times[paths[2]])


@pytest.mark.shared
def test_real_formats_have_the_frames_of_a_plain_decode(shared):
    paths = sorted(path for path in (shared / "data/formats").glob("*/*") if path.suffix != ".md")
    assert len(paths) > 20
    for path in paths:
        frames = plain_decode(path)
        clips = np.arange(0, len(frames), 7)[:, None]
        assert len(index_of(path).edge_seconds) == len(frames) + 1, path.name
        assert torch.equal(planned_frames(path, clips), frames[clips]), path.name


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "v.mkv")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"La\xe9f"))
    assert run([path])[0].timeline.frame_count == 40
