"""Which formats reach NVDEC, as far as that shows without a GPU."""

from functools import partial
from types import SimpleNamespace

import av
import numpy as np
import pytest
from av.codec.hwaccel import HWAccel, HWDeviceType
from av.video.reformatter import VideoReformatter
from helpers.videos import tagged, turned, write_video

from lasvad.extract.video.backends import av1
from lasvad.extract.video.backends.pyav import read_span
from lasvad.extract.video.colour.display import to_rgb
from lasvad.extract.video.frame_batch import DeclinedError
from lasvad.extract.video.indexing.index import index_video
from lasvad.extract.video.spans import plan_spans


def read(path, hwaccel=None):
    ((_, span),) = plan_spans(index_video(path), np.array([[0], [3], [7]]), share=1)
    return list(read_span(span, partial(to_rgb, reformatter=VideoReformatter()), hwaccel))


@pytest.fixture
def asked(monkeypatch):
    """The decoders asked for, each of which is replaced by one on the CPU."""
    decoders = []

    def create(name, mode, hwaccel):
        decoders.append((av.Codec(name, mode), hwaccel))
        return av.CodecContext.create("libdav1d", mode)

    stand_in = SimpleNamespace(CodecContext=SimpleNamespace(create=create), VideoFrame=av.VideoFrame)
    monkeypatch.setattr(av1, "av", stand_in)
    return decoders


def test_only_formats_whose_decoders_are_exact_suit_nvdec(tmp_path):
    codecs = ["libx264", "libx265", "libvpx", "libvpx-vp9", "libsvtav1", "mpeg2video", "mpeg4"]
    indexes = [index_video(write_video(tmp_path / f"{codec}.mkv", 3, codec=codec)) for codec in codecs]
    assert [index.codec for index in indexes if index.suits_nvdec] == ["h264", "hevc", "vp8", "vp9", "av1"]


@pytest.mark.parametrize(
    ("name", "tag"), [("v.mp4", turned(1)), ("v.mkv", tagged(colorspace=1, color_range=2))]
)
def test_av1_goes_to_a_decoder_that_takes_a_gpu_and_loses_nothing_on_the_way(tmp_path, asked, name, tag):
    path, hwaccel = write_video(tmp_path / name, 8, codec="libsvtav1", tag=tag), HWAccel(HWDeviceType.cuda)
    (pictures, summary), (expected, expected_tally) = read(path, hwaccel), read(path)
    ((codec, given),) = asked
    assert (codec.name, given) == ("av1", hwaccel)
    assert pictures.geometry == expected.geometry
    np.testing.assert_array_equal(pictures.pixels, expected.pixels)
    np.testing.assert_array_equal(summary.edge_seconds, expected_tally.edge_seconds)


def test_av1_with_film_grain_is_left_to_the_cpu(tmp_path, asked):
    frames = list(np.random.default_rng(0).integers(110, 130, (8, 128, 128, 3), np.uint8))
    path = write_video(
        tmp_path / "v.mp4", frames, codec="libsvtav1", options={"svtav1-params": "film-grain=20"}
    )
    with pytest.raises(DeclinedError, match="film grain"):
        read(path, HWAccel(HWDeviceType.cuda))
