"""The sampled frames are the ones that a plain sequential decode gives, at the times a player shows."""

import socket
import struct

import av
import numpy as np
import pytest
import torch
from helpers.videos import (
    PixelEncoder,
    add_silence,
    numbered_frame,
    pixels_of,
    plain_decode,
    remux,
    run,
    shown_numbers,
    write_video,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lasvad.extract.video import spans
from lasvad.extract.video.backends.pyav import read_span
from lasvad.extract.video.frame_batch import DecodedFrames
from lasvad.extract.video.indexing.index import index_video
from lasvad.extract.video.timing import frame_times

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
    "raw.m2v": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "program.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "flash.flv": {},
}


def planned_frames(path, clips):
    """Each row's frames, read span by span in this process."""
    rows = []
    for own, span in spans.plan_spans(index_video(path), clips, share=0):
        items = read_span(span, lambda chunk: [frame.to_ndarray(format="rgb24") for frame in chunk])
        frames = [frame for item in items if isinstance(item, DecodedFrames) for frame in item.pixels]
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
    planned = spans.plan_spans(index_video(path), np.arange(0, 200, 16)[:, None], share=0.1)
    assert len(planned) == 4
    assert sum(span.packets.needed.sum() for _, span in planned) < 170
    assert len(spans.plan_spans(index_video(path), np.arange(0, 200, 16)[:, None], 0.1, videos_after=9)) == 1
    (result,) = run([path])
    assert shown_numbers(pixels_of(result)) == list(range(0, 200, 16))


def test_variable_frame_rate_keeps_the_players_times(tmp_path):
    pts = np.cumsum([0] + [40] * 20 + [200] * 19).tolist()
    (result,) = run([write_video(tmp_path / "v.mp4", 40, pts=pts)])
    np.testing.assert_allclose(result.timeline.seconds[:, 0], np.array(pts[::16]) / 1000)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_time_starts_with_the_earliest_stream(tmp_path, suffix):
    source = write_video(tmp_path / "source.mp4", 40)
    late = remux(source, tmp_path / f"late{suffix}", shift_frames=200)
    after_audio = remux(source, tmp_path / f"audio{suffix}", shift_frames=50, before=add_silence)
    for result, start_seconds in zip(run([late, after_audio]), (0, 2), strict=True):
        assert shown_numbers(pixels_of(result)) == [0, 16, 32]
        # The audio encoder's priming, 21 ms, may come before zero.
        np.testing.assert_allclose(result.timeline.seconds[:, 0] - start_seconds, [0, 0.64, 1.28], atol=0.025)


def test_an_edit_list_hides_its_frames(tmp_path):
    source = write_video(tmp_path / "source.mp4", 60, options={"g": "20"})
    (result,) = run([remux(source, tmp_path / "v.mp4", shift_frames=-7)])
    assert shown_numbers(pixels_of(result)) == [7, 23, 39, 55]
    np.testing.assert_allclose(result.timeline.seconds[:, 0], [0, 0.64, 1.28, 1.92])


def test_cover_art_is_not_the_video(tmp_path):
    def add_cover(container):
        stream = container.add_stream("mjpeg", rate=25, width=256, height=256, pix_fmt="yuvj420p")
        frame = av.VideoFrame.from_ndarray(numbered_frame(999, 256, 256), format="rgb24")
        return lambda: container.mux([*stream.encode(frame), *stream.encode()])

    source = write_video(tmp_path / "source.mp4", options={"bf": "0"})
    for result in run([remux(source, tmp_path / name, before=add_cover) for name in ("v.mkv", "v.mp4")]):
        assert shown_numbers(pixels_of(result)) == [0, 16, 32]


def test_a_missing_or_wrong_frame_count_is_not_believed(tmp_path):
    source = write_video(tmp_path / "source.webm", codec="libvpx")
    paths = [remux(source, tmp_path / "live.webm", options={"live": "1"})]
    paths.append(remux(source, tmp_path / "late.webm", shift_frames=500))  # its duration counts from zero
    for count in (0, 7, 2**30):  # the last is what a writer that cannot seek leaves
        paths.append(write_video(tmp_path / f"{count}.avi", codec="mpeg4"))
        content = bytearray(paths[-1].read_bytes())
        struct.pack_into("<I", content, content.index(b"strh") + 40, count)
        paths[-1].write_bytes(content)
    assert [(result.timeline.frame_count, result.damage) for result in run(paths)] == [(40, None)] * 5


@pytest.mark.parametrize(("sampling", "rows"), [({}, 1), ({"stride_frames": None, "segments": 32}, 32)])
def test_a_video_may_be_shorter_than_a_snippet(tmp_path, sampling, rows):
    paths = [write_video(tmp_path / f"{count}.mp4", count) for count in (1, 5)]
    for count, result in zip(
        (1, 5), run(paths, PixelEncoder(encoder="i3d-r50", clip_frames=16, **sampling)), strict=True
    ):
        assert (len(result.features), result.timeline.frame_count) == (rows, count)
        numbers = shown_numbers(pixels_of(result))
        assert numbers == sorted(numbers)
        assert set(numbers) == set(range(count))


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


@pytest.mark.parametrize("pattern", ["{}.png", "frame_{:05d}.jpg"])
def test_a_folder_of_images_is_a_video(tmp_path, pattern):
    for number in range(35):
        Image.fromarray(numbered_frame(number, 64, 64)).save(tmp_path / pattern.format(number + 1))
    (result,) = run([tmp_path])
    assert shown_numbers(pixels_of(result)) == [0, 16, 32]
    assert result.timeline.frame_count == 35


def test_awkward_names_are_only_names(tmp_path):
    names = ["a b#c=d.mp4", "100%d.MP4", "http:x.mp4", "видео 视频.mp4"]
    paths = [write_video(tmp_path / "v.mp4", 3).rename(tmp_path / name) for name in names]
    for name in ("1.jpg", "2.jpg", "%d.jpg"):  # FFmpeg would take the last for a pattern of the others
        Image.fromarray(numbered_frame(0)).save(tmp_path / name)
    results = run([*paths, tmp_path / "%d.jpg"])
    assert [result.timeline.frame_count for result in results] == [3, 3, 3, 3, 1]


def test_no_file_leads_to_an_address_or_another_file(tmp_path):
    write_video(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        contents = {
            "stream.sdp": f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
        }
        for kind, target in {"near": "other.ts", "far": f"http://127.0.0.1:{port}/other.ts"}.items():
            contents[f"{kind}.m3u8"] = (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n"
            )
            contents[f"{kind}.mp4"] = f"ffconcat version 1.0\nfile {target}\n"
        for name, content in contents.items():
            (tmp_path / name).write_text(content)
        for result in run([tmp_path / name for name in contents]):
            assert "playlist" in result.reason
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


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
        assert len(index_video(path).edge_seconds) == len(frames) + 1, path.name
        assert torch.equal(planned_frames(path, clips), frames[clips]), path.name


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "v.mkv")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"La\xe9f"))
    assert run([path])[0].timeline.frame_count == 40
