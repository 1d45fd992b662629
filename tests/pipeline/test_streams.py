"""Training, evaluating and detecting on several stores."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers.stores import labelled_store, noise, write_store

from lasvad.data import InputError, Timeline
from lasvad.data.store.joined import JoinedStore
from lasvad.pipeline import Detector, detect, evaluate, inspect, train
from lasvad.pipeline.cli.commands import main

QUIET = {"device": "cpu", "progress": False}
IMPORTED = {"encoder": "unknown", "imported": {"dim": 6, "stride_frames": 32}}


def coarser_store(path, store, seed, without=()):
    """An imported stream of the same videos, at twice the stride and of large values."""
    videos = []
    for number, video in enumerate(store.values()):
        timeline = Timeline.strided(np.arange(video.timeline.frame_count + 1) / 25, 32)
        features = 100 * noise(len(timeline), 1, 6, seed=1000 * seed + number)
        if video.id not in without:
            videos.append(replace(video, features=features, timeline=timeline))
    return write_store(path, videos, IMPORTED)


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("streams")
    videos, clip = labelled_store(folder / "clip", tiny)
    flow = coarser_store(folder / "flow", clip, 1)
    audio = coarser_store(folder / "audio", clip, 2, without={"v03.mp4", "v47.mp4"})
    options = {"weights": tiny["weights"], **QUIET}
    result = train(videos, folder / "run", store=[flow, clip, audio], epochs=2, **options)
    return videos, {"flow": flow, "clip": clip, "audio": audio}, result, options


def scores_of(made, stores, output):
    videos, _, result, options = made
    found = detect(videos[36:], output, model=result.run, store=stores, report=False, **options)
    return np.concatenate([found.videos[name].scores for name in sorted(found.videos)])


def test_a_run_records_its_streams_and_a_video_that_lacks_one_fails_alone(made, tmp_path):
    videos, stores, result, options = made
    assert list(result.failed) == ["v03.mp4"] and "'audio' lacks v03.mp4" in result.failed["v03.mp4"]
    dims = {name: stream["dim"] for name, stream in inspect(result.run)["streams"].items()}
    assert list(dims.items()) == [("flow", 6), ("clip", 32), ("audio", 6)]
    assert json.loads((result.run / "run.json").read_text())["recipe"]["text_stream"] == 1
    measured = evaluate(
        videos, tmp_path, model=result.run, store=list(stores.values()), resamples=0, report=False, **options
    )
    assert measured.videos == 11 and "'audio' lacks v47.mp4" in measured.failed["v47.mp4"]
    assert measured.evaluated.store == [str(store) for store in stores.values()]
    assert not measured.shared_with_training


def test_stores_are_matched_in_any_order_even_under_each_others_names(made, tmp_path):
    flow, clip, audio = made[1].values()
    expected = scores_of(made, [flow, clip, audio], tmp_path / "out")
    assert np.array_equal(scores_of(made, [audio, flow, clip], tmp_path / "out"), expected)
    shutil.copytree(flow, tmp_path / "audio")
    shutil.copytree(audio, tmp_path / "flow")
    assert np.array_equal(
        scores_of(made, [tmp_path / "flow", clip, tmp_path / "audio"], tmp_path / "out"), expected
    )


def test_like_stores_of_other_videos_are_matched_by_name_or_refused(made, tmp_path):
    flow, clip, audio = made[1].values()
    for name, store in {"flow": flow, "audio": audio, "one": flow, "two": audio}.items():
        write_store(tmp_path / name, [store[video_id] for video_id in store if video_id >= "v36"], IMPORTED)
    expected = scores_of(made, [flow, clip, audio], tmp_path / "out")
    assert np.array_equal(
        scores_of(made, [tmp_path / "audio", clip, tmp_path / "flow"], tmp_path / "out"), expected
    )
    with pytest.raises(InputError, match="could be any of the streams 'flow', 'audio'"):
        scores_of(made, [tmp_path / "two", clip, tmp_path / "one"], tmp_path / "out")


def test_a_detector_takes_a_list_of_stores_and_never_swaps_streams(made):
    _, stores, result, options = made
    flow, clip, audio = stores.values()
    detector = Detector(result.run, **options)
    expected = next(detector.detect(JoinedStore([flow, clip, audio]).values())).scores
    assert np.array_equal(next(detector.detect([audio, clip, flow])).scores, expected)
    with pytest.raises(InputError, match="stream 1: 'audio', not 'flow'"):
        next(detector.detect(JoinedStore([audio, clip, flow]).values()))
    with pytest.raises(InputError, match="also needs its stream 'flow'"):
        next(detector.detect([audio, clip]))
    with pytest.raises(InputError, match="one stream, not 3"):
        next(detector.detect(clip.values()))
    with pytest.raises(InputError, match="its stream 'flow' was imported"):
        detector(np.zeros((4, 32, 32, 3), np.uint8), fps=25)


def test_what_cannot_be_done_with_several_stores_is_refused(made, tmp_path):
    videos, stores, result, options = made
    flow, clip, audio = stores.values()
    refusals = {
        "one backbone": {"store": [clip, flow], "finetune": True},
        "its own recipe": {"store": [clip, flow], "crops": 5},
        "no features to join": {"store": [clip, tmp_path / "mistyped"]},
        "given twice": {"store": [clip, clip]},
    }
    for complaint, asked in refusals.items():
        with pytest.raises(InputError, match=complaint):
            train(videos, tmp_path / "run", **asked, **options)
    with pytest.raises(InputError, match=r"holds another run .*stream 1"):
        train(videos, result.run, store=[audio, clip, flow], epochs=2, **options)
    assert train(videos, result.run, store=[flow, clip, audio], epochs=2, **options) == result
    with pytest.raises(InputError, match="descriptions score one stream"):
        Detector(store=[clip, flow], **options)
    with pytest.raises(InputError, match="its stream 'audio' was imported"):
        scores_of(made, [flow, clip], tmp_path / "out")


def test_the_command_line_repeats_store(made, tmp_path, capsys):
    videos, stores, _, _ = made
    rows = [f"{video.id},{(video.labels or ['normal'])[0]}" for video in videos]
    (tmp_path / "videos.csv").write_text("\n".join(["video,label", *rows]))
    arguments = ["train", tmp_path / "videos.csv", "-o", tmp_path / "run", "--head", "mil", "--epochs", 1]
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, [*arguments, "--store", stores["clip"], "--store", stores["flow"]])))
    assert stopped.value.code == 0, capsys.readouterr().err
    assert list(inspect(tmp_path / "run")["streams"]) == ["clip", "flow"]
