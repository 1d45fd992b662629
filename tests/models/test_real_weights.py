"""Opt-in checks of the published C3D and I3D weights: set LASVAD_REAL_WEIGHTS=1.

They use the files in the weights cache, and download any that are missing.
"""

import os

import numpy as np
import pytest
from helpers.videos import write_video

from lasvad.data import Video, compare, import_features
from lasvad.extract import extract

pytestmark = pytest.mark.skipif(
    not os.environ.get("LASVAD_REAL_WEIGHTS"), reason="LASVAD_REAL_WEIGHTS is not set"
)


@pytest.mark.parametrize(
    ("recipe", "dim"), [("c3d-snippets", 4096), ("i3d", 2048), ("rtfm", 2048), ("xd", 1024)]
)
def test_the_published_file_loads_and_tells_clips_apart(tmp_path, recipe, dim):
    path = write_video(tmp_path / "v.mp4", 40, size=(320, 240))
    features = extract(path, tmp_path / "store", recipe=recipe, crops=1).store["v.mp4"].features[:, 0]
    assert features.shape[1] == dim
    assert features.min() >= 0  # each ends in a ReLU
    assert np.linalg.norm(features[0] - features[1]) > 0.01 * np.linalg.norm(features[0])


@pytest.mark.shared
def test_the_sultani_recipe_gives_his_released_features(shared, tmp_path):
    """The bar is a guess at what the missing mean volume costs; this has not been run with the real file."""
    lengths = {"Normal_Videos_006_x264.mp4": 450, "RoadAccidents002_x264.mp4": 347}
    videos = [Video(name, shared / "data/cctv" / name, frame_count=count) for name, count in lengths.items()]
    extract(videos, tmp_path / "ours", recipe="sultani")
    import_features(videos, tmp_path / "his", features=shared / "data/layouts/sultani")
    comparison = compare(tmp_path / "ours", tmp_path / "his")
    assert len(comparison.videos) == 2
    assert min(video.cosine for video in comparison.videos.values()) > 0.95, comparison
