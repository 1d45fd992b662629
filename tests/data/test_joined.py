"""Joining stores on their timelines."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers.stores import noise, video_features, write_store
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, StoreDataset, Timeline, Video, export
from lasvad.data.datasets.area import Area
from lasvad.data.store.joined import JoinedStore
from lasvad.data.store.joining import joined_features
from lasvad.data.store.spec import JoinedSpec, Stream
from lasvad.data.timeline import segment_starts


def imported(dim):
    return {"encoder": "unknown", "imported": {"dim": dim}}


def spec_of(*recipes):
    return JoinedSpec(streams=[Stream(name=f"s{n}", dim=2, recipe=own) for n, own in enumerate(recipes)])


SPEC = spec_of(imported(2), imported(2))


def stream(frames, stride=None, segments=None, crops=1, fps=25, name="v", seed=0):
    starts = np.arange(0, frames, stride) if stride else segment_starts(frames, segments)
    timeline = Timeline.from_starts(starts, np.arange(frames + 1) / fps)
    return replace(video_features(name, noise(len(starts), crops, 2, seed=seed)), timeline=timeline)


samplings = st.one_of(
    st.fixed_dictionaries({"stride": st.integers(1, 40)}),
    st.fixed_dictionaries({"segments": st.integers(1, 40)}),
)


@given(st.integers(17, 300), st.integers(-16, 16), samplings, samplings)
def test_each_snippet_is_the_mean_of_its_frames_in_every_stream(frames, extra, first, second):
    parts = [stream(frames, **first), stream(frames + extra, **second, seed=1)]
    joined = joined_features(parts, SPEC)
    assert len(joined.timeline) == len(joined.features) == max(len(part.features) for part in parts)
    assert joined.timeline.frame_count == frames
    np.testing.assert_allclose(joined.timeline.seconds, joined.timeline.frames / 25)
    for part, columns in zip(parts, np.split(joined.features, 2, axis=2), strict=True):
        by_frame = part.timeline.per_frame(part.features)
        by_frame = np.concatenate([by_frame, part.features[[-1] * 16]])
        for (start, end), values in zip(joined.timeline.frames, columns, strict=True):
            if end > start:
                np.testing.assert_allclose(values, by_frame[start:end].mean(axis=0), atol=1e-5)


def test_equal_crops_pair_up_and_fewer_give_their_mean():
    ten, other_ten, three = (stream(64, 16, crops=count, seed=n) for n, count in enumerate([10, 10, 3]))
    joined = joined_features([three, ten, other_ten], spec_of(*[imported(2)] * 3)).features
    assert np.array_equal(joined[..., 2:], np.concatenate([ten.features, other_ten.features], axis=2))
    assert np.array_equal(joined[:, 7, :2], three.features.mean(axis=1))


def test_another_frame_rate_joins_by_seconds_and_extracted_times_count():
    slow, measured = stream(100, 2, fps=10), stream(250, 25, seed=1)
    joined = joined_features([slow, measured], spec_of(imported(2), {}))
    assert joined.timeline.frames[[0, -1]].tolist() == [[0, 5], [245, 250]]
    assert np.array_equal(joined.features[..., :2], slow.features)
    assert np.array_equal(joined.features[..., 2:], measured.features.repeat(5, axis=0))


@pytest.fixture
def stores(tmp_path):
    rgb = [stream(640, 16, name=name) for name in ("both", "cut", "alone", "zoomed")]
    audio = [stream(650, 24, name="both"), stream(400, 24, name="cut")]
    audio.append(replace(stream(640, 24, name="zoomed"), area=Area((0, 0, 0.5, 1))))
    return [
        write_store(tmp_path / "rgb", rgb, imported(2)),
        write_store(tmp_path / "audio", audio, imported(2)),
    ]


def test_a_video_that_cannot_be_joined_is_named_and_left_out_alone(stores, caplog):
    dataset = StoreDataset([store.path for store in stores])
    assert dataset.ids == ["both"] and dataset[0]["features"].shape == (40, 1, 4)
    assert dataset.store.entries["both"].snippet_count == 40
    assert f"alone: not in {stores[1]}" in caplog.text
    assert (
        "cut: has 640 frames (25.6 s) in the stream 'rgb', but 400 frames (16.0 s) in 'audio'" in caplog.text
    )
    assert "same --region" in dataset.store.left_out["zoomed"]
    with pytest.raises(InputError, match=r"alone: not in .*audio"):
        StoreDataset(stores, [Video("alone", stores[0].path / "alone", ())])


def test_one_store_is_never_two_streams(stores, tmp_path):
    (tmp_path / "link").symlink_to(stores[0].path)
    shutil.copytree(stores[0].path, tmp_path / "copy")
    for name, complaint in {"rgb": "twice", "link": "twice", "copy": "the same stream"}.items():
        with pytest.raises(InputError, match=complaint):
            StoreDataset([*stores, tmp_path / name])


def test_what_needs_one_store_refuses_joined_ones(stores, tmp_path):
    with pytest.raises(InputError, match="one at a time"):
        export(JoinedStore(stores), tmp_path / "files")
