"""Decoding a span's wanted frames with decord, held to the frames that PyAV gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from av.video.reformatter import VideoReformatter

from ..colour.display import to_rgb
from ..frame_batch import DeclinedError, DecodedFrames
from ..spans import Span
from .pyav import frames_per_chunk, read_span

# decord turns frames upright itself. They are turned back, as a training window is cut before the turn.
# The keys are a geometry's transpose, horizontal flip and vertical flip. The other four are mirror images.
_QUARTER_TURNS = {
    (False, False, False): 0,
    (True, True, False): 1,
    (False, True, True): 2,
    (True, False, True): 3,
}


def read_with_decord(span: Span) -> Iterator[DecodedFrames[np.ndarray]]:
    """Yield a span's frames as uint8 RGB (frames, height, width, 3). Its index must name no obstacle."""
    # PyAV's first frame tells the geometry, and shows whether decord's older FFmpeg seeks and converts alike.
    first = next(read_span(replace(span, chunk_frames=1), partial(to_rgb, reformatter=VideoReformatter())))
    assert isinstance(first, DecodedFrames)
    geometry = first.geometry
    turns = _QUARTER_TURNS.get((geometry.transpose, geometry.flip_horizontal, geometry.flip_vertical))
    if turns is None:
        raise DeclinedError("it is mirrored, which decord takes for a rotation")
    step = frames_per_chunk(span, first.pixels[0, ..., 0].size)
    try:
        # Only here, in the decoder process: it can crash one that goes on to start CUDA.
        import decord

        # Otherwise it would quietly repeat a frame in place of one that it cannot decode.
        reader = decord.VideoReader(str(span.path.absolute()), num_threads=1, fault_tol=1e-9)
        for start in range(0, len(span.frame_numbers), step):
            batch = reader.get_batch(span.frame_numbers[start : start + step]).asnumpy()
            pixels = np.rot90(batch, turns, axes=(1, 2))
            if start == 0 and not np.array_equal(pixels[:1], first.pixels):
                raise DeclinedError("its pixels differ from PyAV's")
            yield DecodedFrames(pixels, geometry)
    except Exception as error:  # decord's errors share no narrower base
        raise DeclinedError(str(error).strip().partition("\n")[0]) from error
