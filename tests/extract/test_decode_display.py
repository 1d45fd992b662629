"""Frames look as a player shows them: upright, in the right colours, and without a comb."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from helpers.videos import (
    PixelEncoder,
    numbered_frame,
    pixels_of,
    run,
    shown_numbers,
    tagged,
    turned,
    write_video,
)
from hypothesis import given
from hypothesis import strategies as st

from lasvad.extract.video.colour.tonemap import BT2020, HLG, PQ, to_sdr
from lasvad.extract.video.indexing.index import index_video

INTERLACED = {"flags": "+ildct+ilme"}
# BT.709 colours below the tone curve's knee, from 0 to 255.
COLOURS = np.array([[170, 60, 50], [60, 150, 80], [50, 70, 180], [118, 118, 118]])


def test_rotated_and_mirrored_video_comes_out_upright(tmp_path):
    upright = numbered_frame(0b0110_0011_0101, 64, 64)
    paths = []
    for turns in range(4):
        for mirrored in (False, True):
            stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)
            paths.append(
                write_video(tmp_path / f"{turns}{mirrored}.mp4", [stored], tag=turned(turns, mirrored))
            )
    assert [shown_numbers(pixels_of(result)) for result in run(paths)] == [[0b0110_0011_0101]] * 8


def test_non_square_pixels_are_stretched(tmp_path):
    tag = tagged(sample_aspect_ratio=Fraction(2))
    (result,) = run([write_video(tmp_path / "v.mp4", [numbered_frame(0b1001_0110_1010, 32, 64)], tag=tag)])
    assert shown_numbers(pixels_of(result)) == [0b1001_0110_1010]


def stripes(signal, colour_space, full_range=False, depth=8):
    """A stripe for each of four R'G'B' colours (0 to 1), by the standards' equations."""
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[colour_space]
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = np.stack([(signal[:, 2] - luma) / (2 - 2 * blue), (signal[:, 0] - luma) / (2 - 2 * red)])
    levels = [255 * luma, *(128 + 255 * chroma)] if full_range else [16 + 219 * luma, *(128 + 224 * chroma)]
    planes = (np.array(levels) * 2 ** (depth - 8)).round().repeat(16, axis=1)[:, None].repeat(64, axis=1)
    dtype, name = (np.uint8, "yuv444p") if depth == 8 else (np.uint16, "yuv444p10le")
    frame = av.VideoFrame(64, 64, name)
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(values.astype(dtype).tobytes())
    frame.colorspace, frame.color_range = colour_space, 1 + full_range
    return frame


def write_stripes(path, frame, options=None, **tags):
    tag = tagged(colorspace=frame.colorspace, color_range=frame.color_range, **tags)
    pix_fmt = frame.format.name.replace("444", "420")
    return write_video(path, [frame], pix_fmt=pix_fmt, options={"qp": "1", **(options or {})}, tag=tag)


def stripe_colours(result):
    return pixels_of(result)[0, :, 32, 8::16].T.numpy()


def as_bt2020(signal, transfer):
    """BT.709 colours as they are put into HDR video, with white at 203 nits (ITU-R BT.2087 and BT.2408)."""
    mix = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    light = signal**2.4 @ mix.T
    if transfer == PQ:
        power = (light * 0.0203) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    if transfer == HLG:
        scene = light * 0.203 * (light * 0.203 @ [0.2627, 0.6780, 0.0593])[:, None] ** (-1 / 6)
        bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    return light ** (1 / 2.4)


def test_matrix_and_range_tags_are_honoured(tmp_path):
    paths = [
        write_stripes(
            tmp_path / f"{space}{full}{depth}{bool(options)}.mp4",
            stripes(COLOURS / 255, space, full, depth),
            options,
        )
        for space in (1, 6)
        for full, depth, options in [(False, 8, {}), (True, 8, {}), (False, 10, {}), (True, 8, INTERLACED)]
    ]
    for path, result in zip(paths, run(paths), strict=True):
        np.testing.assert_allclose(stripe_colours(result), COLOURS, atol=4, err_msg=path.name)


def test_hdr_and_wide_gamut_video_shows_the_colours_that_went_into_it(tmp_path):
    paths = [
        write_stripes(
            tmp_path / f"{transfer}.mp4",
            stripes(as_bt2020(COLOURS / 255, transfer), 9, depth=10),
            color_trc=transfer,
            color_primaries=BT2020,
        )
        for transfer in (PQ, HLG, 14)
    ]
    for path, result in zip(paths, run(paths), strict=True):
        np.testing.assert_allclose(stripe_colours(result), COLOURS, atol=4, err_msg=path.name)


@pytest.mark.parametrize("transfer", [PQ, HLG])
@given(colour=st.tuples(*[st.floats(0.05, 0.74)] * 3))
def test_tone_mapping_leaves_shadows_and_midtones_alone(transfer, colour):
    signal = np.array([colour])
    np.testing.assert_allclose(to_sdr(as_bt2020(signal, transfer), transfer, BT2020), signal, atol=0.01)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_highlights_are_compressed_but_not_clipped(transfer):
    greys = to_sdr(np.linspace(0, 1, 50)[:, None].repeat(3, axis=1), transfer, BT2020)[:, 1]
    assert np.all(np.diff(greys) > 0)
    assert greys[0] == 0
    assert 0.97 < greys[-1] < 1


def test_an_unsupported_colour_matrix_is_named(tmp_path):
    (result,) = run([write_video(tmp_path / "v.mp4", 1, options={"x264-params": "colormatrix=YCgCo"})])
    assert "YCgCo" in result.reason


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "libx264"), ("v.ts", "mpeg2video")])
def test_interlaced_video_shows_one_field_however_it_is_sampled(tmp_path, name, codec):
    frames = [numbered_frame(number, 64, 64) for number in range(40)]
    for frame in frames:
        frame[1:32:2] ^= 255  # the other field shows the opposite bits
    path = write_video(tmp_path / name, frames, codec=codec, options=INTERLACED | {"qmax": "4"})
    (dense,), (sparse,) = run([path], PixelEncoder(stride_frames=1)), run([path])
    assert shown_numbers(pixels_of(dense)) == list(range(40))
    assert pixels_of(dense)[:, :, 4:7, 4:12].float().diff(dim=2).abs().max() < 20
    assert torch.equal(pixels_of(sparse), pixels_of(dense)[::16])
    np.testing.assert_allclose(dense.timeline.seconds[:, 0], np.arange(40) / 25)


def test_interlaced_and_hdr_video_is_kept_from_nvdec(tmp_path):
    kinds = [
        {},
        {"options": INTERLACED},
        {"tag": tagged(color_trc=HLG)},
        {"tag": tagged(color_primaries=BT2020)},
    ]
    suited = [index_video(write_video(tmp_path / "v.mp4", 3, **kind)).suits_nvdec for kind in kinds]
    assert suited == [True, False, False, False]
