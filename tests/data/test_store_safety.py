"""Stored features and results are never lost, mixed or scored by the wrong detector."""

import errno
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers.stores import labelled_store, noise, video_features, write_store
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lasvad.data import InputError, Store, Video, export, prune
from lasvad.data.files.ownership import locked
from lasvad.data.store.shard import write_shard
from lasvad.data.store.spec import read_spec
from lasvad.data.store.store import StoreWriter
from lasvad.extract import extract, load_recipe
from lasvad.pipeline import Detector, detect, evaluate, inspect, train

QUIET = {"device": "cpu", "progress": False}


def made_up(video_id, seed=0):
    return video_features(video_id, noise(3, 1, 4, seed=seed))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("trained")
    videos, store = labelled_store(folder / "store", tiny, count=24)
    options = {"store": store, "weights": tiny["weights"], "head": "mil", "epochs": 1, **QUIET}
    return videos, options, train(videos, folder / "run", **options).run


@pytest.fixture
def scorer(trained, tiny):
    return {"model": trained[2], "weights": tiny["weights"], "report": False, **QUIET}


def test_a_shard_that_the_caller_has_open_is_not_damaged(tmp_path, tiny):
    video = write_video(tmp_path / "v.mp4")
    (shard,) = extract(video, tmp_path / "store", **tiny).store.path.iterdir()
    for mode in ("r", "r+"):
        with h5py.File(shard, mode):
            assert extract(video, tmp_path / "store", **tiny).reused == ["v.mp4"]
    assert list((tmp_path / "store").iterdir()) == [shard]


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENOMEM])
def test_a_passing_failure_to_read_is_not_damage(tmp_path, tiny, monkeypatch, number):
    video = write_video(tmp_path / "v.mp4")
    (shard,) = extract(video, tmp_path / "store", **tiny).store.path.iterdir()

    def failing(*_, **__):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(h5py, "File", failing)
        with pytest.raises(OSError, match=shard.name):
            extract(video, tmp_path / "store", **tiny)
    assert list((tmp_path / "store").iterdir()) == [shard]


def test_a_shard_that_has_become_whole_is_not_set_aside(tmp_path):
    (shard,) = write_store(tmp_path, [made_up("a")]).path.iterdir()
    content = shard.read_bytes()
    shard.write_bytes(content[:500])
    store = Store(tmp_path)
    shard.write_bytes(content)
    store.set_damaged_shards_aside()
    assert list(store) == list(Store(tmp_path)) == ["a"]


@given(st.integers(0, 2**32))
def test_any_damage_to_a_shard_is_reported_as_such_or_harmless(seed):
    with tempfile.TemporaryDirectory() as folder:
        (shard,) = write_store(Path(folder), [made_up("a")]).path.iterdir()
        content, random = bytearray(shard.read_bytes()), np.random.default_rng(seed)
        start = random.integers(len(content))
        content[start : start + 8] = random.bytes(len(content[start : start + 8]))
        shard.write_bytes(content)
        store = Store(folder)
        try:
            assert store.damaged_shards or np.array_equal(store["a"].features, made_up("a").features)
        except InputError as error:
            assert "damaged shard" in str(error)


def test_of_two_jobs_that_start_a_store_with_other_recipes_one_is_refused(tmp_path):
    for attempt in range(10):
        folder, together, refused = tmp_path / str(attempt), threading.Barrier(2), []

        def job(crops, folder=folder, together=together, refused=refused):
            writer = StoreWriter(Store(folder, missing_ok=True), {"crops": crops})
            writer.add(video_features(f"{crops}.mp4", noise(3, crops, 4)))
            together.wait()
            try:
                writer.save()
            except InputError:
                refused.append(crops)

        jobs = [threading.Thread(target=job, args=[crops]) for crops in (1, 3)]
        for action in ("start", "join"):
            for thread in jobs:
                getattr(thread, action)()
        assert sorted([*refused, Store(folder).crops]) == [1, 3]


def test_two_commands_do_not_write_results_to_one_folder_at_once(trained, scorer, tmp_path):
    videos, options, _ = trained
    holder = "from lasvad.data.files.ownership import *\n"
    holder += f"with locked(Path({str(tmp_path)!r})): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        for command in (detect, evaluate):
            with pytest.raises(InputError, match="another lasvad command is writing here"):
                command(videos, tmp_path, store=options["store"], **scorer)
        other.communicate(b"\n")
    with locked(tmp_path):
        assert not list(tmp_path.glob("*.json"))


def test_a_video_whose_name_is_taken_is_scored_as_it_is_and_the_store_keeps_its_own(scorer, tmp_path):
    store, out = tmp_path / "new-store", tmp_path / "out"
    first = write_video(tmp_path / "gate/0001.mp4", 20)
    assert detect(first, out, store=store, **scorer).videos["0001.mp4"].timeline.frame_count == 20
    for path, frame_count in ((tmp_path / "yard/0001.mp4", 50), (first, 70)):
        found = detect(write_video(path, frame_count), out, store=store, **scorer)
        assert (found.videos["0001.mp4"].timeline.frame_count, found.failed) == (frame_count, {})
        assert json.loads((out / "events.json").read_text())["videos"][0]["frames"] == frame_count
    assert Store(store)["0001.mp4"].timeline.frame_count == 20


def test_training_creates_its_store_resumes_with_it_and_follows_a_changed_video(tmp_path, tiny):
    for number in range(6):
        write_video(tmp_path / "videos" / ("fire" if number % 2 else "normal") / f"{number}.mp4", 20 + number)
    options = {"store": tmp_path / "store", "head": "mil", "epochs": 1, "crops": 3, **tiny, **QUIET}
    first = train(tmp_path / "videos", tmp_path / "run", **options)
    assert train(tmp_path / "videos", tmp_path / "run", **options) == first
    with pytest.raises(InputError, match="crops: 3, not 1"):
        train(tmp_path / "videos", tmp_path / "other", **options | {"crops": 1})
    write_video(tmp_path / "videos/fire/1.mp4", 90)
    assert not train(tmp_path / "videos", tmp_path / "other", **options).failed
    record = json.loads((tmp_path / "other/run.json").read_text())
    assert (record["train"] | record["val"])["fire/1.mp4"]["frame_count"] == 90


@given(
    st.lists(st.lists(st.sampled_from("abcde"), min_size=1, unique=True), min_size=1, max_size=5),
    st.sets(st.sampled_from("abcde")),
)
def test_pruning_keeps_exactly_the_latest_features_of_the_listed_videos(shards, listed):
    with tempfile.TemporaryDirectory() as folder:
        for number, ids in enumerate(shards):
            reader = write_store(Path(folder), [made_up(name, 9 * number + ord(name)) for name in ids])
        listed = listed | {shards[0][0]}
        expected = {name: video.features.tobytes() for name, video in reader.items() if name in listed}
        dataset = [Video(name, Path(name)) for name in listed]
        planned = prune(folder, dataset=dataset, dry_run=True, progress=False)
        assert Store(folder).keys() == reader.keys()
        done = prune(folder, dataset=dataset, progress=False)
        assert (done.departed, done.superseded) == (planned.departed, planned.superseded)
        assert {name: video.features.tobytes() for name, video in Store(folder).items()} == expected
        assert sum(len(shard.entries) for shard in Store(folder).shards) == len(expected)
        assert {name: reader[name].features.tobytes() for name in expected} == expected


def test_pruning_keeps_the_videos_of_a_folder_that_cannot_be_listed(tmp_path, monkeypatch):
    store = write_store(tmp_path / "store", map(made_up, ["fire/a.mp4", "normal/b.mp4", "normal/gone.mp4"]))
    for name in ("fire/a.mp4", "normal/b.mp4"):
        write_video(tmp_path / "videos" / name, 2)
    scandir = os.scandir

    def refusing(folder):
        if Path(folder).name == "fire":
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    assert prune(store, dataset=tmp_path / "videos", progress=False).departed == ["normal/gone.mp4"]


def test_pruning_keeps_the_videos_behind_a_link_to_an_absent_disk(tmp_path):
    store = write_store(tmp_path / "store", map(made_up, ["fire/a.mp4", "normal/b.mp4", "normal/gone.mp4"]))
    write_video(tmp_path / "videos/normal/b.mp4", 2)
    (tmp_path / "videos/fire").symlink_to(tmp_path / "unplugged")
    assert prune(store, dataset=tmp_path / "videos", progress=False).departed == ["normal/gone.mp4"]


def test_a_second_pruning_cannot_delete_the_shard_that_the_first_has_just_written(tmp_path, monkeypatch):
    write_store(tmp_path, [made_up("a"), made_up("b")])
    write_store(tmp_path, [made_up("b", 1)])

    def write_then_prune(*arguments):
        write_shard(*arguments)
        with pytest.raises(InputError, match="being pruned"):
            prune(tmp_path, progress=False)

    monkeypatch.setattr("lasvad.data.store.pruning.write_shard", write_then_prune)
    assert prune(tmp_path, progress=False).superseded == 1
    assert list(Store(tmp_path)) == ["a", "b"]


def test_pruning_to_an_unrelated_dataset_is_refused(tmp_path):
    write_store(tmp_path, [made_up("fire/a.mp4")])
    with pytest.raises(InputError, match="nothing would be left"):
        prune(tmp_path, dataset=[Video("a.mp4", Path("a.mp4"))])


def test_specs_are_compared_after_defaults_are_filled_in():
    whole = load_recipe("clip")
    assert not read_spec({"weights_sha256": whole.weights_sha256}, "a store").differences(whole)
    assert read_spec(whole.to_json() | {"later": 1}, "a store").differences(whole) == ["later: 1, not unset"]
    imported = {"encoder": "unknown", "imported": {"dim": 4, "segments": 32}}
    flow = {"encoder": "unknown", "imported": {"dim": 4, "segments": 32, "stream": "flow"}}
    assert read_spec(imported, "a").differences(read_spec(flow, "b")) == ["imported.stream: unset, not flow"]
    assert read_spec(imported, "a").differences(whole) == ["imported, not extracted"]


def test_a_run_opens_with_a_setting_that_has_gone_or_without_a_new_one(trained, tmp_path):
    run = shutil.copytree(trained[2], tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["config"]["gone"] = record["config"]["mil"]["gone"] = 1
    del record["config"]["weight_decay"], record["recipe"]["centring"]
    (run / "run.json").write_text(json.dumps(record))
    store = trained[1]["store"]
    for before, after in zip(*(Detector(each).detect(store) for each in (trained[2], run)), strict=True):
        np.testing.assert_array_equal(before.scores, after.scores)


@pytest.mark.parametrize("change", [{"stride_frames": 8}, {"fast": True}, {"weights_sha256": "0"}])
def test_a_detector_refuses_features_of_another_recipe(trained, tmp_path, change):
    store = trained[1]["store"]
    other = write_store(tmp_path, store.values(), store.recipe | change)
    with pytest.raises(InputError, match=f"another recipe \\({next(iter(change))}"):
        list(Detector(trained[2]).detect(other.values()))


def test_sixteen_bit_folders_are_scored_only_as_the_run_learnt_them(trained, scorer, tiny, tmp_path):
    (tmp_path / "thermal").mkdir()
    for number in range(3):
        levels = 7000 + number * np.indices((32, 32)).sum(axis=0)
        Image.fromarray(levels.astype(np.uint16)).save(tmp_path / f"thermal/{number}.png")
    dropping = load_recipe(tiny["recipe"]).model_copy(update={"sixteen_bit": "top-byte"})
    ordinary = write_video(tmp_path / "v.mp4")
    extract(ordinary, tmp_path / "store", recipe=dropping, weights=tiny["weights"])
    store = extract(tmp_path / "thermal", tmp_path / "store", **tiny).store
    assert {shard.spec.sixteen_bit for shard in store.shards} == {"top-byte"}
    assert detect(ordinary, tmp_path / "out", store=store, **scorer).videos
    with pytest.raises(InputError, match="sixteen_bit: top-byte"):
        detect(tmp_path / "thermal", tmp_path / "out", store=store, **scorer)


def test_a_folder_of_frames_is_extracted_again_for_another_rate(scorer, tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(30):
        Image.new("RGB", (32, 32), number).save(tmp_path / f"frames/{number}.png")
    for fps, seconds in ((10, 3), (5, 6), (None, 1)):
        (found,) = detect(tmp_path / "frames", tmp_path / "out", fps=fps, **scorer).videos.values()
        assert found.timeline.seconds[-1, 1] == pytest.approx(seconds)


def test_retraining_after_a_change_says_what_changed(trained):
    videos, options, run = trained
    rows = [replace(video, split="train") for video in videos]
    relabelled = [replace(videos[0], labels=("fire",)), *videos[1:]]
    for dataset, message in (
        (rows, r"\(6 videos are new: v"),
        (videos[1:], r"\(1 video is no longer listed: v00.mp4\)"),
        (relabelled, r"\(1 video is relabelled: v00.mp4\)"),
    ):
        with pytest.raises(InputError, match=message):
            train(dataset, run, **options)


def test_weights_from_a_run_say_that_the_head_starts_afresh(trained, tmp_path, caplog):
    videos, options, run = trained
    train(videos, tmp_path, **options | {"weights": run})
    assert "the head starts afresh" in caplog.text


def test_a_store_serves_wherever_its_path_does(trained, tmp_path):
    store = trained[1]["store"]
    assert inspect(store)["videos"] == len(export(store, tmp_path, progress=False)) == len(store)
    with pytest.raises(InputError, match="is not a video's features"):
        list(Detector(trained[2]).detect(["v00.mp4"]))


def score_after_a_large_product(detector, video):
    torch.ones(1000, 1000).sin().sum()
    return detector(video).score


def test_a_detector_that_has_been_called_can_be_pickled_and_forked(trained, tiny, tmp_path, threads):
    threads(2)
    detector, video = (
        Detector(trained[2], weights=tiny["weights"], device="cpu"),
        write_video(tmp_path / "v.mp4"),
    )
    expected = score_after_a_large_product(detector, video)
    assert pickle.loads(pickle.dumps(detector))(video).score == pytest.approx(expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(score_after_a_large_product, (detector, video)).get(60) == pytest.approx(
            expected
        )
