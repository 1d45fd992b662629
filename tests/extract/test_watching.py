"""Zooming in on a region and blanking boxes out, down to the pixel."""

from fractions import Fraction

import numpy as np
import torch
from helpers.videos import PixelEncoder, turned, write_video
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import Video, VideoFeatures
from lasvad.data.datasets.area import Area
from lasvad.data.store import store as store_module
from lasvad.extract import VideoReader
from lasvad.extract.engine.runner import encode_videos
from lasvad.extract.engine.unfinished import Unfinished
from lasvad.extract.sequential import encode_frames
from lasvad.extract.transforms.watching import BLANK_LEVEL, watched
from lasvad.extract.video.frame_batch import Geometry
from lasvad.extract.video.memory import FramesInMemory

EDGES = st.lists(st.integers(0, 10), min_size=2, max_size=2, unique=True).map(sorted)
TENTHS = st.builds(lambda across, down: (across[0], down[0], across[1], down[1]), EDGES, EDGES)
GEOMETRIES = st.builds(Geometry, st.sampled_from([1.0, 1.5]), st.booleans(), st.booleans(), st.booleans())


def noise(*shape, seed=0):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)


def staged(video, encoder, unfinished=None):
    with encode_videos([video], encoder, unfinished=unfinished) as events:
        (features,) = (event for event in events if isinstance(event, VideoFeatures))
    return features


@given(TENTHS, st.lists(TENTHS, max_size=2), GEOMETRIES)
def test_an_area_is_in_the_upright_frames_coordinates(region, ignore, geometry):
    frames = noise(2, 3, 20, 60)
    expected = geometry.upright(frames).clone()
    down, across = (side // 10 for side in expected.shape[2:])

    def part(left, top, right, bottom):
        return expected[:, :, top * down : bottom * down, left * across : right * across]

    for box in ignore:
        part(*box).fill_(BLANK_LEVEL)
    fractions = [tuple(edge / 10 for edge in box) for box in (region, *ignore)]
    result = watched(frames, geometry, Area(fractions[0], tuple(fractions[1:])))
    assert torch.equal(geometry.upright(result), part(*region))
    assert torch.equal(frames, noise(2, 3, 20, 60))


@given(TENTHS, st.sampled_from(["bicubic-antialias", "bilinear", "opencv-bilinear"]))
def test_what_happens_in_an_ignored_box_changes_no_feature(tenths, kernel):
    left, top, right, bottom = box = tuple(edge / 10 for edge in tenths)
    quiet, busy = noise(1, 3, 47, 83), noise(1, 3, 47, 83)
    rows = slice(int(top * 47), int(np.ceil(bottom * 47)))
    columns = slice(int(left * 83), int(np.ceil(right * 83)))
    busy[:, :, rows, columns] ^= 255

    def same(area):
        encoder = PixelEncoder(16, crops=3, resize=kernel)
        results = [encode_frames(FramesInMemory(each, fps=1), encoder, "v", area) for each in (quiet, busy)]
        return np.array_equal(results[0].features, results[1].features)

    assert same(Area((0.05, 0, 1, 1), (box,)))
    assert not same(Area())


def test_a_turned_video_with_wide_pixels_is_watched_as_a_player_shows_it(tmp_path):
    def turned_and_wide(stream):
        turned(1, mirrored=True)(stream)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_video(tmp_path / "turned.mp4", 4, size=(96, 64), tag=turned_and_wide)
    video, encoder = Video("v", path, region="0.5,0,1,0.5", ignore="0,0,0.75,0.25"), PixelEncoder(16, crops=3)
    features = staged(video, encoder)
    with VideoReader(path) as reader:
        plain = encode_frames(reader, encoder, "v", video.area)
        shown = encode_frames(FramesInMemory(reader[:]), encoder, "v", video.area)
    assert features.area == plain.area == video.area
    np.testing.assert_array_equal(features.features, plain.features)
    assert np.abs(features.features - shown.features).mean() < 3  # the shown frames were resized twice


def test_the_unfinished_pieces_of_another_area_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "SHARD_SECONDS", 0)
    path, unfinished = write_video(tmp_path / "v.mp4", 20), Unfinished(tmp_path, {})

    def encoded_count(region):
        encoder = PixelEncoder(16, stride_frames=1)
        staged(Video("v", path, region=region), encoder, unfinished)
        return sum(encoder.batches)

    assert [encoded_count(region) for region in (None, "0,0,0.5,1", "0.5,0,1,1")] == [20, 20, 20]
    assert encoded_count("0,0,0.5,1") < 20
