"""A damaged video gives what it can, unshifted and flagged. An unreadable one fails alone."""

import av
import numpy as np
import pytest
from helpers.videos import add_silence, pixels_of, remux, run, shown_numbers, write_video

from lasvad.data import InputError
from lasvad.extract.video import container as containers
from lasvad.extract.video.indexing.index import index_video

H264 = {"options": {"x264-params": "keyint=20:scenecut=0:b-adapt=0:bframes=2"}}
# At its usual quality, x265 may smear a cell of a frame's number.
X265 = "log-level=none:keyint=20:open-gop=0:qp=10:pools=none:frame-threads=1"


def overwrite(path, first_packet, last_packet, byte):
    """From the start of one packet to the start of another, with the container's bytes between them."""
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux(video=0) if packet.size]
    start, end = positions[first_packet], positions[last_packet]
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes([byte]) * (end - start) + content[end:])
    return path


def test_a_truncated_video_gives_what_it_holds(tmp_path):
    paths = [write_video(tmp_path / name, 300, options={"g": "20", "bf": "0"}) for name in ("v.mkv", "v.avi")]
    source = write_video(tmp_path / "source.mp4", 300, **H264)
    paths.append(remux(source, tmp_path / "v.mp4", options={"movflags": "faststart"}))
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for result in run(paths):
        assert "cut short" in result.damage
        assert shown_numbers(pixels_of(result)) == list(range(0, result.timeline.frame_count, 16))
        assert 100 < result.timeline.frame_count < 200


@pytest.mark.parametrize("byte", [0, 255])
def test_lost_frames_do_not_shift_later_ones(tmp_path, byte):
    encodings = {
        "h264.mp4": H264,
        "hevc.mp4": {"codec": "libx265", "options": {"x265-params": X265}},
        "h264.mkv": H264,
        "h264.ts": H264,
        "interlaced.ts": {"options": H264["options"] | {"flags": "+ildct+ilme"}},
        "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    }
    if byte == 0:  # FFmpeg takes a tag of 255s for one that runs past the end of the file
        encodings["h264.flv"] = H264
    paths = [overwrite(write_video(tmp_path / n, 200, **how), 32, 43, byte) for n, how in encodings.items()]
    for path, result in zip(paths, run(paths), strict=True):
        assert result.damage, path.name
        assert result.timeline.frame_count == 200, path.name
        assert shown_numbers(pixels_of(result))[-3:] == [160, 176, 192], path.name
        np.testing.assert_allclose(result.timeline.seconds, result.timeline.frames / 25, atol=0.002)


def test_damage_that_no_sampled_frame_depends_on_is_flagged(tmp_path):
    def skipped(name):  # frames 33 to 39 come after their group's last sampled frame
        return write_video(
            tmp_path / name, 60, options={"x264-params": "keyint=20:scenecut=0:bframes=0:qp=5"}
        )

    holed = skipped("holed.mp4")
    with av.open(holed) as container:
        middle = [packet.pos + packet.size // 2 for packet in container.demux(video=0) if packet.size][36]
    content = holed.read_bytes()
    holed.write_bytes(content[:middle] + bytes(40) + content[middle + 40 :])
    for result in run([holed, overwrite(skipped("garbled.mp4"), 36, 37, 255)]):
        assert result.damage
        assert shown_numbers(pixels_of(result)) == [0, 16, 32, 48]


def test_a_fragmented_mp4_that_breaks_off_is_flagged(tmp_path):
    source = write_video(tmp_path / "source.mp4", 100, **H264)
    options = {"movflags": "frag_keyframe+empty_moov"}
    paths = [remux(source, tmp_path / name, options=options) for name in ("whole.mp4", "broken.mp4")]
    whole, broken = run([paths[0], overwrite(paths[1], 39, 40, 0)])
    assert whole.damage is None
    assert broken.damage
    assert shown_numbers(pixels_of(broken)) == [0, 16, 32]


def test_unreadable_files_fail_alone_and_say_why(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 100)
    with av.open(tmp_path / "audio.mp4", "w") as container:
        add_silence(container)()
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


def test_oversized_frames_are_refused_before_any_packet_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_PIXELS", 40 * 40)
    with pytest.raises(InputError, match="frames of 64x64 exceed"):
        index_video(write_video(tmp_path / "v.mp4", 3), pulse=pytest.fail)


@pytest.mark.parametrize(
    ("name", "codec", "kept"), [("v.wmv", "wmv2", 1), ("v.mxf", "mpeg2video", 1), ("v.mxf", "mpeg2video", 0)]
)
def test_losses_in_asf_and_mxf_are_flagged(tmp_path, name, codec, kept):
    path = write_video(tmp_path / name, 300, codec=codec)
    assert run([path])[0].damage is None
    content = path.read_bytes()
    middle, length = len(content) * 2 // 5, len(content) // 10
    path.write_bytes(content[:middle] + kept * (b"\xff" * length + content[middle + length :]))
    assert run([path])[0].damage
