"""Frames in memory, and the sequential path, which the staged runner has to equal."""

import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, numbered_frame, pixels_of, shown_numbers
from PIL import Image

from lasvad.data import InputError
from lasvad.extract import FrameBatch
from lasvad.extract.sequential import FramesInMemory, encode_frames

FRAMES = np.stack([numbered_frame(number, 64, 64) for number in range(9)])
PLANAR = torch.from_numpy(FRAMES).permute(0, 3, 1, 2).contiguous()


def encoded(frames, **times):
    return encode_frames(FramesInMemory(frames, **times), PixelEncoder(stride_frames=4), "v")


def refilled_buffer():
    buffer = np.empty_like(FRAMES[0])
    for frame in FRAMES:
        buffer[:] = frame
        yield buffer


def test_every_form_of_the_same_frames_gives_the_same_features():
    reversed_view = FRAMES[..., ::-1].copy()[..., ::-1]
    images = [Image.fromarray(frame).convert("RGBA") for frame in FRAMES]
    forms = [FRAMES, PLANAR, PLANAR.numpy(), list(PLANAR), reversed_view, images, refilled_buffer()]
    results = [encoded(frames, fps=2) for frames in forms]
    results.append(encoded(FRAMES, seconds=torch.arange(9) / 2))
    results.append(encoded(FrameBatch(PLANAR, np.arange(9), np.arange(9) / 2)))
    for result in results:
        assert torch.equal(pixels_of(result), PLANAR[::4])
        assert result.timeline.seconds.tolist() == [[0, 2], [2, 4], [4, 4.5]]
        assert result.spec == PixelEncoder(stride_frames=4).recipe


def test_grey_frames_fill_all_three_channels():
    grey = FRAMES[..., 0]
    for frames in (grey, grey[..., None], PLANAR[:, :1], [Image.fromarray(frame) for frame in grey]):
        assert torch.equal(pixels_of(encoded(frames, fps=2)), PLANAR[::4, [0, 0, 0]])


def test_frames_may_differ_in_size_and_fill_whole_batches():
    encoder = PixelEncoder(stride_frames=1)
    frames = [numbered_frame(number, 64 + 8 * number, 64 + 8 * number) for number in range(9)]
    result = encode_frames(FramesInMemory(frames, fps=1), encoder, "v")
    assert (shown_numbers(pixels_of(result)), encoder.batches) == (list(range(9)), [4, 4, 1])


@pytest.mark.parametrize(
    ("frames", "times", "message"),
    [
        (FRAMES / 255, {"fps": 1}, "float64"),
        (PLANAR.short(), {"fps": 1}, "int16"),
        ([Image.new("I;16", (8, 8))], {"fps": 1}, "mode I;16"),
        (FRAMES[0], {"fps": 1}, "series of frames"),
        (PLANAR[0], {"fps": 1}, "series of frames"),
        (FRAMES[None], {"fps": 1}, "series of frames"),
        (FRAMES[:, :3], {"fps": 1}, "RGB or grey"),
        (FRAMES[..., [0, 1, 2, 2]], {"fps": 1}, "RGB or grey"),
        (FRAMES[:0], {"fps": 1}, "no frames"),
        ("v.mp4", {"fps": 1}, "series of frames"),
        ([FRAMES[0], None], {"fps": 1}, "NoneType"),
        (FRAMES, {}, "either fps"),
        (FRAMES, {"fps": 1, "seconds": range(9)}, "either fps"),
        (FRAMES, {"fps": 0}, "above zero"),
        (FRAMES, {"seconds": range(8)}, "one time for each"),
        (FRAMES, {"seconds": [0] * 9}, "must rise"),
        (FRAMES, {"seconds": np.full(9, np.nan)}, "finite"),
        (FRAMES, {"seconds": np.arange(9).astype("timedelta64[ms]")}, "finite numbers"),
        (FrameBatch(PLANAR, np.arange(9), np.arange(9.0)), {"fps": 1}, "own times"),
    ],
)
def test_ambiguous_frames_are_refused(frames, times, message):
    with pytest.raises(InputError, match=message) as caught:
        FramesInMemory(frames, **times)
    assert "\n" not in str(caught.value)
