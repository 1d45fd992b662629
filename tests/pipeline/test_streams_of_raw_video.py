"""A run whose streams were all extracted reads raw video, and decodes it once."""

from collections import Counter

import numpy as np
import pytest
from helpers.videos import plain_decode, write_video
from safetensors.torch import load_file, save_file

from lasvad.data import InputError, Store
from lasvad.extract import extract
from lasvad.extract.video.isolation.process import DecoderProcess
from lasvad.pipeline import Detector, detect, evaluate, train

QUIET = {"device": "cpu", "progress": False}
AREA = {"region": "0.25,0,1,1", "ignore": ["0.5,0.5,0.75,1"]}


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny):
    """A run on two streams of other weights, strides and crops. Their stores lacked some of its videos."""
    folder = tmp_path_factory.mktemp("raw-streams")
    for number, label in enumerate(["normal", "fire"] * 2):
        write_video(folder / f"videos/{label}/{number}.mp4", 40 + 8 * number, size=(96, 64))
    weights = [tiny["weights"], folder / "other.safetensors"]
    save_file({name: 1.1 * values for name, values in load_file(weights[0]).items()}, weights[1])
    video = write_video(folder / "new.mp4", 70, size=(96, 64))
    recipes = [{}, {"crops": 3, "stride_seconds": 0.4}]
    stores = [folder / "coarse", folder / "fine"]
    for store, own, options in zip(stores, weights, recipes, strict=True):
        extract(video, store, recipe=tiny["recipe"], weights=own, **options, **AREA, **QUIET)
    options = {"weights": weights[::-1], **QUIET}
    result = train(folder / "videos", folder / "run", store=stores, head="mil", epochs=1, **options)
    assert not result.failed and [len(Store(store)) for store in stores] == [5, 5]
    (expected,) = (
        found
        for found in Detector(result.run, **options).detect([Store(store) for store in stores])
        if found.id == "new.mp4"
    )
    return folder, {"model": result.run, **options}, expected


@pytest.fixture
def decodes(monkeypatch):
    """How often each file is read by a decoder process."""
    counts, read = Counter(), DecoderProcess.read

    def counting(self, span, *arguments):
        if span.frame_numbers.tolist() != [0]:  # a reader takes the size from the first frame
            counts[span.path.name] += 1
        return read(self, span, *arguments)

    monkeypatch.setattr(DecoderProcess, "read", counting)
    return counts


def test_a_detector_gives_the_scores_of_separate_extractions_from_one_decode(made, decodes):
    folder, options, expected = made
    detector = Detector(**options, **AREA)
    found = detector(folder / "new.mp4")
    assert decodes == {"new.mp4": 1} and found.area == expected.area
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
    assert np.array_equal(found.timeline.seconds, expected.timeline.seconds)
    in_memory = detector(plain_decode(folder / "new.mp4"), fps=25)
    np.testing.assert_allclose(in_memory.scores, expected.scores, atol=1e-5)


def test_detect_decodes_once_and_keeps_the_features(made, decodes, tmp_path):
    folder, options, expected = made
    for _ in range(2):
        found = detect(folder / "new.mp4", tmp_path, report=False, **options, **AREA)
        assert decodes == {"new.mp4": 1}
        np.testing.assert_allclose(found.videos["new.mp4"].scores, expected.scores, atol=1e-5)


def test_a_new_store_takes_the_stream_that_is_left_and_the_others_area(made, decodes, tmp_path):
    folder, options, expected = made
    stores = [tmp_path / "new", folder / "fine"]
    found = detect(folder / "new.mp4", tmp_path / "out", store=stores, report=False, **options)
    assert decodes == {"new.mp4": 1}
    assert Store(stores[0]).recipe == Store(folder / "coarse").recipe
    np.testing.assert_allclose(found.videos["new.mp4"].scores, expected.scores, atol=1e-5)


def test_an_unreadable_video_fails_alone(made, decodes, tmp_path):
    _, options, _ = made
    write_video(tmp_path / "videos/normal/calm.mp4", 33)
    write_video(tmp_path / "videos/fire/hot.mp4", 35)
    (tmp_path / "videos/fire/broken.mp4").write_bytes(b"no video")
    result = evaluate(tmp_path / "videos", tmp_path / "out", resamples=0, report=False, **options)
    assert result.videos == 2 and list(result.failed) == ["fire/broken.mp4"]
    assert decodes == {"calm.mp4": 1, "hot.mp4": 1}


def test_weights_that_made_no_stream_are_refused(made, tmp_path):
    (tmp_path / "third.safetensors").write_bytes(b"other weights")
    with pytest.raises(InputError, match="not the weights behind any stream"):
        Detector(made[1]["model"], weights=tmp_path / "third.safetensors", **QUIET)
