"""`detect` and `evaluate` read stored features once, and still replace those that are damaged."""

from collections import Counter

import numpy as np
import pytest
from helpers.stores import labelled_store
from helpers.videos import write_video

from lasvad.data.store.shard import Shard
from lasvad.extract import extract
from lasvad.models.encoders.clip import OpenClip
from lasvad.pipeline import Detector, detect, evaluate, train


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    videos, store = labelled_store(folder / "store", tiny, count=16)
    train(videos, folder / "run", store=store.path, weights=tiny["weights"], epochs=1)
    return videos, store, {"model": folder / "run", "weights": tiny["weights"]}


def test_each_video_is_read_once(trained, tmp_path, monkeypatch):
    videos, store, options = trained
    counts, read = Counter(), Shard.read
    monkeypatch.setattr(Shard, "read", lambda shard, entry: counts.update([entry.id]) or read(shard, entry))
    detect(videos, tmp_path / "events", store=store.path, report=False, **options)
    assert counts == Counter(video.id for video in videos)
    counts.clear()
    evaluate(videos, store=store.path, resamples=0, **options)
    assert counts == Counter(video.id for video in videos if video.split == "test")


def test_damaged_features_are_extracted_again(trained, tiny, tmp_path):
    video = write_video(tmp_path / "a.mp4")
    store = extract(video, tmp_path / "store", **tiny).store
    options = {**trained[2], "store": store.path, "report": False}
    expected = detect(video, tmp_path / "before", **options).videos["a.mp4"].scores
    with store.shards[0].path.open("r+b") as file:
        file.seek(store.shards[0].offsets["features"])
        file.write(b"spoilt")
    assert np.array_equal(detect(video, tmp_path / "after", **options).videos["a.mp4"].scores, expected)


def test_a_trained_run_does_not_load_the_text_tower(trained, tmp_path, monkeypatch):
    video = write_video(tmp_path / "a.mp4")
    expected = Detector(**trained[2])(video).scores
    monkeypatch.setattr(OpenClip, "load", lambda *_: pytest.fail("the whole encoder was loaded"))
    assert np.array_equal(Detector(**trained[2])(video).scores, expected)
