"""Frames in memory, and the sequential path, which the staged runner has to equal."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, numbered_frame, pixels_of, run, shown_numbers, turned, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lasvad.data import InputError
from lasvad.extract import FrameBatch, VideoReader
from lasvad.extract.sequential import encode_frames
from lasvad.extract.video.memory import FramesInMemory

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


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    """Videos that are turned, have non-square pixels, vary their rate, cannot seek or are very short."""
    folder = tmp_path_factory.mktemp("videos")

    def turned_and_wide(stream):
        turned(1, mirrored=True)(stream)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    uneven_ms = [number**2 + 30 * number for number in range(45)]
    paths = [
        write_video(folder / "turned.mp4", 50, size=(96, 64), options={"g": "12"}, tag=turned_and_wide),
        write_video(folder / "uneven.mkv", 45, pts=uneven_ms),
        write_video(folder / "stream.ts", 37, size=(64, 96)),
        write_video(folder / "short.avi", 3, codec="mpeg4"),
        folder / "images",
    ]
    paths[-1].mkdir()
    for number in range(20):
        Image.fromarray(numbered_frame(number, 65 + number, 63)).save(paths[-1] / f"{number}.png")
    readers = [VideoReader(path) for path in paths]
    yield readers
    for reader in readers:
        reader.close()


@st.composite
def recipes(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    fields = {
        "short_side": 36,
        "crops": one_of(1, 3, 5, 10),
        "resize": one_of("bicubic-antialias", "bilinear", "opencv-bilinear"),
        "colour": one_of("rgb", "bgr"),
    }
    if draw(st.booleans()):
        fields |= {"encoder": "i3d_r50", "clip_frames": one_of(8, 11), "frame_step": one_of(1, 2, 3)}
    sampling = one_of("stride_frames", "stride_seconds", "segments")
    if sampling == "segments":
        fields |= {"segments": one_of(2, 5, 7), "tail": one_of("keep", "black")}
        return fields | {"subtract_mean_clip": draw(st.booleans())}
    fields[sampling] = one_of(3, 8, 21) if sampling == "stride_frames" else one_of(0.1, 0.45, 1.0)
    tail = one_of("keep", "loop", "drop", "drop-unfollowed")
    return fields | {"tail": tail, "pooling": one_of("none", "sultani")}


@settings(max_examples=20)
@given(recipes(), st.integers(1, 9))
def test_the_staged_runner_equals_the_sequential_path(readers, fields, batch_size):
    encoder = PixelEncoder(32, batch_size=batch_size)
    # A stand-in for the network takes clips of any size, so the real one's minimum does not apply.
    encoder.recipe = encoder.recipe.model_copy(update={"stride_frames": None} | fields)
    for reader, staged in zip(readers, run([reader.path for reader in readers], encoder), strict=True):
        plain = encode_frames(reader, encoder, staged.id)
        np.testing.assert_array_equal(staged.features, plain.features, err_msg=reader.path.name)
        np.testing.assert_array_equal(staged.timeline.frames, plain.timeline.frames)
        np.testing.assert_array_equal(staged.timeline.seconds, plain.timeline.seconds)
        assert (staged.spec, staged.damage) == (plain.spec, plain.damage)


def test_frames_that_were_read_into_memory_give_the_features_of_their_file(readers):
    reader, encoder = readers[1], PixelEncoder(stride_seconds=0.3)
    (staged,) = run([reader.path], encoder)
    for frames in (reader[:], iter(reader)):
        plain = encode_frames(FramesInMemory(frames), encoder, "v")
        np.testing.assert_array_equal(staged.features, plain.features)
        np.testing.assert_allclose(staged.timeline.seconds, plain.timeline.seconds, atol=1e-6)
