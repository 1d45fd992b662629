"""Regions and ignored boxes through every command: stores, caches, runs and reports."""

import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers.stores import video_features, write_store
from helpers.videos import plain_decode, write_video
from PIL import Image

from lasvad.data import InputError, Store, Video
from lasvad.data.datasets.area import WHOLE_FRAME, Area
from lasvad.extract import VideoReader, extract
from lasvad.extract.runtime import Runtime
from lasvad.pipeline import Detector, detect, evaluate, inspect, train
from lasvad.pipeline.features import FeatureSource

RIGHT, LEFT, CLOCK = (0.5, 0.0, 1.0, 1.0), (0.0, 0.0, 0.5, 1.0), (0.75, 0.0, 1.0, 0.25)
DOOR = Area(RIGHT, (CLOCK,))
QUIET = {"device": "cpu", "progress": False}
CONFIG = {
    "epochs": 2,
    "lasvad": {"width": 16},
    "backbone": {"epochs": 1, "batch_size": 4, "always_keep": True},
}


def footage(folder, distraction=0):
    """Six folders of frames. `distraction` seeds what lies outside `DOOR`."""
    videos = []
    for number in range(6):
        frames = np.random.default_rng([distraction, number]).integers(
            256, size=(3, 32, 64, 3), dtype=np.uint8
        )
        door = np.random.default_rng(number).integers(256, size=frames.shape, dtype=np.uint8)
        frames[:, 8:, 32:], frames[:, :8, 32:48] = door[:, 8:, 32:], door[:, :8, 32:48]
        (folder / str(number)).mkdir(parents=True)
        for place, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / str(number) / f"{place}.png")
        label, split = "fire" if number % 2 else "normal", "train" if number < 4 else "val"
        videos.append(Video(str(number), folder / str(number), label, split))
    return videos


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return footage(tmp_path_factory.mktemp("footage"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, videos, tiny):
    folder = tmp_path_factory.mktemp("run")
    return train(
        videos, folder, region=RIGHT, ignore=CLOCK, config=CONFIG, finetune=True, **tiny, **QUIET
    ).run


def test_extract_keeps_a_stored_area_until_another_is_asked_for(tmp_path, tiny):
    path = write_video(tmp_path / "v.mp4", 3)

    def extracted(**area):
        result = extract(path, tmp_path / "store", **area, **tiny, **QUIET)
        return bool(result.extracted), Store(tmp_path / "store")["v.mp4"].area

    assert extracted(region=RIGHT, ignore=[CLOCK]) == (True, DOOR)
    assert inspect(tmp_path / "store")["areas"] == {"--region 0.5,0,1,1 --ignore 0.75,0,1,0.25": 1}
    assert extracted() == extracted(region="50% 0 100% 100%", ignore="0,75;0;1;0,25") == (False, DOOR)
    write_video(path, 4)
    assert extracted() == (True, DOOR)
    assert extracted(region="0,0,1,1") == (True, WHOLE_FRAME)


def test_a_store_is_left_alone_and_nothing_lingers_in_a_cache(tmp_path, videos, tiny):
    video = replace(videos[0], path=shutil.copytree(videos[0].path, tmp_path / "v"))
    store = extract(video, tmp_path / "store", region=RIGHT, **tiny, **QUIET).store
    source = FeatureSource.of_store(store, Runtime(tiny["weights"], **QUIET))

    def gathered(store, **area):
        result = source.gather([replace(video, **area)], store, tmp_path / "cache")
        return result.failed.get(video.id) or result.store[video.id].area.region

    assert [gathered(store, region=LEFT), gathered(store)] == [LEFT, RIGHT]
    assert Store(store).entries[video.id].area.region == RIGHT
    assert gathered(None) == WHOLE_FRAME.region
    shutil.rmtree(video.path)
    assert gathered(store) == gathered(store, region=RIGHT) == RIGHT
    assert "stored features are of --region 0.5,0,1,1, not" in gathered(store, region=LEFT)


def test_imported_features_do_not_stand_in_for_a_region(tmp_path, tiny):
    recipe = {"encoder": "unknown", "imported": {"dim": 4}}
    store = write_store(
        tmp_path / "store", [video_features(name, np.ones((2, 1, 4))) for name in "ab"], recipe
    )
    source = FeatureSource(recipe, None, "the store", Runtime(**QUIET))
    result = source.gather([Video("a", "a", region=RIGHT), Video("b", "b")], store, tmp_path / "cache")
    assert (result.reused, "imported" in result.failed["a"]) == (["b"], True)


def test_finetuning_sees_only_the_area_even_if_it_comes_from_a_store(run, tiny, tmp_path):
    others = footage(tmp_path / "footage", distraction=1)
    store = extract(others, tmp_path / "store", region=RIGHT, ignore=CLOCK, **tiny, **QUIET).store
    again = train(others, tmp_path / "run", store=store, config=CONFIG, finetune=True, **tiny, **QUIET)
    assert (again.run / "backbone.safetensors").read_bytes() == (run / "backbone.safetensors").read_bytes()
    assert again.outcome.model_dump() == json.loads((run / "run.json").read_text())["outcome"]


@pytest.mark.parametrize("area", [{}, {"region": RIGHT}])
def test_retraining_says_that_the_areas_have_changed(run, videos, tiny, area):
    with pytest.raises(InputError, match=r"6 videos are watched in another area.*--ignore 0\.75"):
        train(videos, run, config=CONFIG, finetune=True, **area, **tiny, **QUIET)


def test_a_runs_area_is_the_default_of_detect_and_evaluate(run, videos, tmp_path, caplog):
    listed = [videos[0], replace(videos[1], region=LEFT), replace(videos[2], ignore="0,0.9,1,1")]
    with caplog.at_level(logging.INFO):
        result = detect(listed, tmp_path / "detect", model=run, report=False, **QUIET)
    assert caplog.text.count(f"watching {DOOR}, as in training") == 1
    expected = {"0": DOOR, "1": Area(LEFT), "2": Area(RIGHT, (CLOCK, (0, 0.9, 1, 1)))}
    assert {name: video.area for name, video in result.videos.items()} == expected
    written = json.loads((tmp_path / "detect/events.json").read_text())["videos"]
    assert {video["id"]: Area.from_json(video) for video in written} == expected

    for options, area in [({}, DOOR), ({"region": "0,0,1,1"}, WHOLE_FRAME)]:
        evaluate(
            videos, tmp_path / "out", model=run, split="val", resamples=0, report=False, **options, **QUIET
        )
        (cache,) = (tmp_path / "out/feature-cache").iterdir()
        assert {entry.area for entry in Store(cache).entries.values()} == {area}


def test_a_detector_watches_files_readers_and_frames_alike(run, tmp_path):
    path = write_video(tmp_path / "v.mp4", 3, size=(96, 64))
    frames = plain_decode(path)
    detector = Detector(run, region=LEFT, **QUIET)
    cut_by_hand = detector(frames[..., :48], fps=25, region="0,0,1,1")
    with VideoReader(path) as reader:
        for found in (detector(path), detector(reader), detector(frames, fps=25)):
            assert found.area == Area(LEFT)
            np.testing.assert_array_equal(found.scores, cut_by_hand.scores)
        with pytest.raises(InputError, match="has its own times"):
            detector(reader, fps=5)
    assert Detector(run, **QUIET)(frames, fps=25).area == DOOR
    store = extract(path, tmp_path / "store", weights=run, **QUIET).store
    with pytest.raises(InputError, match="features are of the whole frame, not --region"):
        next(detector.detect(store))
