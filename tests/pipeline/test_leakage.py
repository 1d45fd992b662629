"""Knowing a training video again under another name."""

import math

from hypothesis import given
from hypothesis import strategies as st

from lasvad.pipeline.run.leakage import SeenVideo, seen_in_training

VIDEOS = st.dictionaries(
    st.text("abc", max_size=3),
    st.builds(
        SeenVideo,
        labels=st.just([]),
        frame_count=st.sampled_from([990, 1000, 1010, 1011]),
        sha256=st.text("01", min_size=5, max_size=5),
        sketch=st.lists(st.sampled_from([0, 0.01, 0.02]), min_size=3, max_size=3),
    ),
    max_size=20,
)


@given(VIDEOS, VIDEOS)
def test_the_search_finds_what_comparing_every_pair_does(seen, candidates):
    expected = {}
    for video_id, video in candidates.items():
        same = [seen_id for seen_id, other in seen.items() if other.sha256 == video.sha256]
        near = [
            seen_id
            for seen_id, other in seen.items()
            if math.dist(other.sketch, video.sketch) < 0.015
            and abs(other.frame_count - video.frame_count) <= 0.01 * other.frame_count
        ]
        if same or near:
            expected[video_id] = same[-1] if same else near[0]
    assert seen_in_training(seen, candidates) == expected
