"""A decoded frame as a player shows it. No result depends on other frames, so sampling cannot change it."""

import struct
import tempfile
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from ....data.errors import InputError
from ..frame_batch import Geometry
from .tonemap import needs_mapping, to_sdr

# Encoders tag near-square pixels such as 267:268 to keep a round display size; nobody sees it.
_SQUARE_PIXEL_TOLERANCE = 0.02
_TABLE_STEPS = 49
_UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "BT.2020 constant luminance", 14: "ICtCp"}


def is_plain(frame: av.VideoFrame) -> bool:
    """Return whether a colour matrix is all that the frame needs."""
    return not (frame.interlaced_frame or needs_mapping(frame.color_trc, frame.color_primaries))


def to_rgb(frames: list[av.VideoFrame], reformatter: VideoReformatter) -> np.ndarray:
    """Convert frames of one size to uint8 RGB (frames, height, width, 3)."""
    return np.stack([_rgb(frame, reformatter) for frame in frames])


def _rgb(frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
    if matrix := _UNSUPPORTED_MATRICES.get(frame.colorspace):
        raise InputError(f"its colours are coded as {matrix}, which is not supported; re-encode it as BT.709")
    height, transfer, primaries = frame.height, frame.color_trc, frame.color_primaries
    if frame.interlaced_frame:
        # One field, stretched below to the full height, shows one moment and so has no comb.
        frame = _filtered(frame, _graph(frame.width, height, frame.format.name, "field", type="top"))
    if not needs_mapping(transfer, primaries):
        return reformatter.reformat(frame, height=height, format="rgb24", threads=1).to_ndarray()
    deep = reformatter.reformat(frame, height=height, format="rgb48le", threads=1)
    mapped = _filtered(deep, _tone_graph(deep.width, height, transfer, primaries))
    return np.right_shift(mapped.to_ndarray(), 8).astype(np.uint8)


def _filtered(frame: av.VideoFrame, graph: Graph) -> av.VideoFrame:
    graph.vpush(frame)
    return graph.vpull()


def _graph(width: int, height: int, pixel_format: str, name: str, **options: str) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = graph.add("buffer", video_size=f"{width}x{height}", pix_fmt=pixel_format, time_base="1")
    graph.link_nodes(source, graph.add(name, **options), graph.add("buffersink")).configure()
    return graph


@lru_cache(maxsize=4)
def _tone_graph(width: int, height: int, transfer: int, primaries: int) -> Graph:
    blue, green, red = np.indices([_TABLE_STEPS] * 3).reshape(3, -1) / (_TABLE_STEPS - 1)
    table = to_sdr(np.stack([red, green, blue], axis=1), transfer, primaries)
    with tempfile.TemporaryDirectory() as folder:  # the filter takes its table only from a file
        path = Path(folder, "tones.cube")
        np.savetxt(path, table, fmt="%.4f", header=f"LUT_3D_SIZE {_TABLE_STEPS}", comments="")
        return _graph(width, height, "rgb48le", "lut3d", file=str(path))


def geometry_of(frame: av.VideoFrame, stream: VideoStream) -> Geometry:
    """Read from a frame's tags how a player would stretch and turn it."""
    aspect = float(stream.sample_aspect_ratio or 1)
    aspect = 1.0 if abs(aspect - 1) <= _SQUARE_PIXEL_TOLERANCE else aspect
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Geometry(aspect)
    # The matrix shows pixel (x, y) at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        return Geometry(aspect, transpose=True, flip_horizontal=c < 0, flip_vertical=b < 0)
    return Geometry(aspect, flip_horizontal=a < 0, flip_vertical=d < 0)
