"""Stores and runs that a release wrote open, extend and score as they did. See `released/write.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from released.write import SMALL_HEADS, TINY

from lasvad.data import Store, export
from lasvad.extract import extract
from lasvad.pipeline import Detector, evaluate, inspect, train

RELEASE = Path(__file__).parent / "released" / "0.1.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
NEEDS_CLIP = {"clip", "clip-fast"}
DETECTORS = [
    pytest.param(name, marks=[pytest.mark.hub] if name in NEEDS_CLIP else [])
    for name in EXPECTED["detectors"]
]
RANDOM_CLIPS = {"weights": "random", "stride_seconds": 5}
EXTRACTIONS = {
    "exact": TINY,
    "fast": TINY | {"fast": True},
    "three-crops": TINY | {"crops": 3, "stride_seconds": 0.5},
    "clip": {"recipe": "clip"},
    "clip-fast": {"recipe": "clip", "fast": True},
    "c3d-snippets": RANDOM_CLIPS | {"recipe": "c3d-snippets"},
    "i3d": RANDOM_CLIPS | {"recipe": "i3d"},
}


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    open_clip.add_model_config(RELEASE / "released-clip.json")
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def assert_contains(found, expected):
    """A later version may say more, but nothing else."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(found[key], value)
    else:
        assert found == expected


def assert_same_detection(found, expected, tolerance):
    for name in expected.keys() - {"events"}:
        np.testing.assert_allclose(getattr(found, name), expected[name], atol=tolerance, err_msg=name)
    # An incident is now one event, where the release gave one for each class, but none is lost or gained.
    peaks = [event["peak_score"] for event in expected["events"]]
    assert max((event.peak_score for event in found.events), default=0) == pytest.approx(
        max(peaks, default=0), abs=tolerance
    )
    for earlier in expected["events"]:
        assert any(
            event.start_frame < earlier["end_frame"] and earlier["start_frame"] < event.end_frame
            for event in found.events
        )


@pytest.mark.parametrize("folder", EXPECTED["inspect"])
def test_every_store_and_run_opens_whole(folder):
    expected = EXPECTED["inspect"][folder]
    assert_contains(json.loads(json.dumps(inspect(folder))), expected)
    if expected["kind"] == "store":
        assert len(export(folder, "exported", progress=False)) == expected["videos"]


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_score_as_they_did(name):
    case = EXPECTED["detectors"][name]
    detector = Detector(**case["options"], device="cpu")
    assert (detector.classes, detector.threshold) == (case["classes"], case["threshold"])
    for video_id, expected in case["stored"].items():
        (found,) = detector.detect([Store(case["store"])[video_id]])
        assert_same_detection(found, expected, 1e-4)
    for path, expected in case["raw"].items():
        if "fast" in name:  # 8-bit kernels round differently on other kinds of CPU
            np.testing.assert_allclose(detector(path).scores, expected["scores"], atol=0.1)
        else:
            assert_same_detection(detector(path), expected, 2e-3)
    if "figures" in case:
        result = evaluate("videos.csv", store=case["store"], resamples=0, progress=False, **case["options"])
        assert {key: getattr(result, key) for key in case["figures"]} == pytest.approx(
            case["figures"], abs=0.01
        )


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.hub] if name in NEEDS_CLIP else []) for name in EXTRACTIONS],
)
def test_the_call_that_made_a_store_reuses_it_and_adds_the_same_features(name):
    shutil.copy("videos/fire/9.mp4", "copy.mp4")
    stored_as = "videos/fire/9.mp4" if name in ("exact", "fast") else "9.mp4"
    Path("both.csv").write_text("video\nvideos/fire/9.mp4\ncopy.mp4\n")
    dataset = "both.csv" if name in ("exact", "fast") else "videos/fire/9.mp4"
    options = EXTRACTIONS[name] | {"device": "cpu", "progress": False}
    assert extract(dataset, f"stores/{name}", **options).reused == [stored_as]
    store = extract("copy.mp4", f"stores/{name}", **options).store
    assert not any(shard.spec.gate for shard in store.shards)
    old, new = (torch.from_numpy(store[video_id].features) for video_id in (stored_as, "copy.mp4"))
    assert (new - old).norm() / old.norm() < (0.1 if "fast" in name else 1e-3)


@pytest.mark.parametrize("run", ["lasvad", "unfinished"])
def test_the_call_that_made_a_run_recognises_or_finishes_it(run):
    options = {"store": "stores/exact", "weights": TINY["weights"], "device": "cpu", "progress": False}
    training = train("videos.csv", f"runs/{run}", epochs=6, config=SMALL_HEADS, **options)
    expected = EXPECTED["detectors"]["lasvad"]
    assert training.outcome.threshold == pytest.approx(expected["threshold"], abs=1e-4)
    video_id, scores = next(iter(expected["stored"].items()))
    (found,) = Detector(f"runs/{run}", device="cpu").detect([Store("stores/exact")[video_id]])
    assert_same_detection(found, scores, 1e-4)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["clip", "clip-fast"])
def test_a_store_keeps_its_recipe_without_being_told(name):
    store = extract("videos/fire/1.mp4", f"stores/{name}", device="cpu", progress=False).store
    assert store["1.mp4"].features.shape == (5, 1, 512)
    assert {(shard.spec.fast, shard.spec.zero_shot) for shard in store.shards} == {(name == "clip-fast", 1)}


def test_a_released_run_scores_a_store_that_is_made_today():
    extract("videos.csv", "today", device="cpu", progress=False, **TINY)
    result = evaluate("videos.csv", model="runs/lasvad", store="today", resamples=0, progress=False)
    assert result.auc == pytest.approx(EXPECTED["detectors"]["lasvad"]["figures"]["auc"], abs=0.01)
