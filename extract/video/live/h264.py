"""Footage as H.264 packets, from which a clip can be saved at any time without encoding it then."""

import re
from fractions import Fraction

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from ..frame_batch import Geometry
from .messages import Packet

_HEADER = re.compile(rb"\x00\x00\x01[\x27\x47\x67]")  # a sequence parameter set
_LONG_SIDE_PIXELS = 1280
_TICKS_PER_SECOND = 1000
_KEYFRAME_SECONDS = 2.0
_BT601, _LIMITED_RANGE = 6, 1


class Copier:
    """Passes on the packets of a stream that browsers can play as it is."""

    def __init__(self, stream: VideoStream) -> None:
        self._codec = stream.codec_context
        self._filter = BitStreamFilterContext("h264_mp4toannexb", stream)
        extradata = stream.codec_context.extradata or b""
        self._headers = extradata if _HEADER.search(extradata) else b""

    @staticmethod
    def accepts(stream: VideoStream) -> bool:
        """Say whether the stream is 8-bit H.264. Its pixels are unknown before its first keyframe."""
        codec = stream.codec_context
        return codec.name == "h264" and codec.pix_fmt in (None, "yuv420p", "yuvj420p")

    def packets(self, packet: av.Packet, seconds: float, reorder_seconds: float) -> list[Packet]:
        """Convert a packet, which is used up by that."""
        is_keyframe = packet.is_keyframe
        try:
            data = b"".join(map(bytes, self._filter.filter(packet)))
        except av.FFmpegError:
            return []
        if is_keyframe and not _HEADER.search(data):  # RTSP may send them only once, as it connects
            data = self._headers + data
        return [Packet(data, seconds, reorder_seconds, is_keyframe, (self._codec.width, self._codec.height))]


class Transcoder:
    """Encodes the frames of any other stream, upright and at up to 1280 pixels."""

    def __init__(self) -> None:
        self._codec: VideoCodecContext | None = None
        self._reformatter = VideoReformatter()
        self._keyframe_seconds = 0.0

    def packets(self, frame: av.VideoFrame, seconds: float, geometry: Geometry) -> list[Packet]:
        """Encode a frame, with no delay."""
        if geometry.is_turned:
            frame = _upright(frame, geometry)
        down, across = geometry.upright_stretch
        sides = frame.width * across, frame.height * down
        scale = min(_LONG_SIDE_PIXELS / max(sides), 1)
        width, height = (max(2 * round(side * scale / 2), 2) for side in sides)
        if self._codec is None or (self._codec.width, self._codec.height) != (width, height):
            self._codec = _encoder(width, height)
        picture = self._reformatter.reformat(
            frame, width, height, "yuv420p", dst_colorspace="ITU601", dst_color_range="MPEG", threads=1
        )
        picture.pts, picture.time_base = round(seconds * _TICKS_PER_SECOND), self._codec.time_base
        picture.pict_type = av.video.frame.PictureType.NONE
        if seconds - self._keyframe_seconds >= _KEYFRAME_SECONDS:
            picture.pict_type, self._keyframe_seconds = av.video.frame.PictureType.I, seconds
        encoded = self._codec.encode(picture)
        return [Packet(bytes(each), seconds, 0.0, each.is_keyframe, (width, height)) for each in encoded]


def _upright(frame: av.VideoFrame, geometry: Geometry) -> av.VideoFrame:
    pixels = frame.to_ndarray(format="rgb24")
    pixels = pixels.swapaxes(0, 1) if geometry.transpose else pixels
    pixels = pixels[:: -1 if geometry.flip_vertical else 1, :: -1 if geometry.flip_horizontal else 1]
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), format="rgb24")


def _encoder(width: int, height: int) -> VideoCodecContext:
    codec = av.CodecContext.create("libx264", "w")
    assert isinstance(codec, VideoCodecContext)
    codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
    codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
    codec.time_base, codec.framerate, codec.thread_count = Fraction(1, _TICKS_PER_SECOND), Fraction(25), 1
    codec.options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "25", "forced-idr": "1"}
    return codec
