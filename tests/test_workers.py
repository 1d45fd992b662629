"""Several processes, parts or machines give the store that one process gives."""

import contextlib
import importlib.util
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import write_video

from lasvad.data import InputError, Store, Video
from lasvad.extract import extract, hardware, workers
from lasvad.extract.parts import balanced_parts, part_of

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
OPTIONS = {
    "recipe": {"base": "xd", "crops": 1, "short_side": 32, "crop_size": 32},
    "weights": "random",
    "progress": False,
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A folder of videos, one of them unreadable, and what one process makes of it."""
    folder = tmp_path_factory.mktemp("alone")
    for number in range(6):
        write_video(folder / f"videos/{number}.mp4", 20 + 30 * number)
    (folder / "videos/bad.mp4").write_text("<html>")
    return folder / "videos", extract(folder / "videos", folder / "store", **OPTIONS, device="cpu")


def assert_same_store(found, expected):
    assert (found.recipe, list(found)) == (expected.recipe, list(expected))
    for video_id, video in expected.items():
        np.testing.assert_array_equal(found[video_id].features, video.features)
        np.testing.assert_array_equal(found[video_id].timeline.seconds, video.timeline.seconds)


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=40), st.integers(1, 8))
def test_parts_are_balanced_by_length_and_cover_the_dataset_once(lengths, count):
    videos = [Video(str(number), Path("none"), frame_count=length) for number, length in enumerate(lengths)]
    loads = [sum(video.frame_count for video in part) for part in balanced_parts(videos, count)]
    assert max(loads) - min(loads) <= max(lengths)
    for first in (0, 1):
        # Each job may list the videos in an order of its own.
        parts = [
            part_of(videos[:: (-1) ** number], f"{number}/{count}") for number in range(first, count + first)
        ]
        assert sorted(video.id for part in parts for video in part) == sorted(video.id for video in videos)


def test_the_parts_of_an_array_fill_one_store(alone, tmp_path):
    results = [
        extract(alone[0], tmp_path, **OPTIONS, device="cpu", part=f"{number}/3") for number in (1, 2, 3)
    ]
    assert [len(result.extracted) for result in results] == [2, 2, 2]
    assert_same_store(Store(tmp_path), alone[1].store)


def test_a_process_for_each_device(alone, tmp_path):
    result = extract(alone[0], tmp_path, **OPTIONS, device="cpu,cpu")
    assert (result.extracted, result.failed) == (alone[1].extracted, alone[1].failed)
    assert result.store.summary()["shards"] > 1
    assert_same_store(result.store, alone[1].store)


@pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="needs decord")
def test_workers_end_with_a_killed_parent_and_their_log_is_shown(tmp_path):
    write_video(tmp_path / "videos/a.avi", 3000, codec="mpeg4")
    (tmp_path / "videos/b.avi").hardlink_to(tmp_path / "videos/a.avi")
    (tmp_path / "recipe.json").write_text(json.dumps(OPTIONS["recipe"] | {"stride_frames": 1}))
    command = "-m lasvad.pipeline extract videos -o s --recipe recipe.json --weights random --device cpu,cpu"
    decoder = ["--decoder", "decord"]
    with subprocess.Popen(
        [sys.executable, *command.split(), *decoder], cwd=tmp_path, stderr=subprocess.PIPE
    ) as job:
        assert any(b"not decoded by decord" in line for line in job.stderr)
        children = psutil.Process(job.pid).children()
        job.kill()
    left = psutil.wait_procs(children, timeout=20)[1]
    assert [child for child in left if child.status() != psutil.STATUS_ZOMBIE] == []


def test_every_gpu_is_used_by_default_once_the_work_repays_it(alone, monkeypatch):
    for name, value in (("is_available", True), ("device_count", 4), ("current_device", 1)):
        monkeypatch.setattr(f"torch.cuda.{name}", lambda value=value: value)
    videos = [Video(path.name, path) for path in alone[0].iterdir()]
    assert str(hardware.resolve_device("auto")) == "cuda:1"
    assert workers.local_workers("auto", videos) is None
    assert workers.local_workers("cuda:0,cuda:3", videos).name == "cuda:0, cuda:3"
    monkeypatch.setattr(workers, "_LEAST_BYTES_EACH", 100)
    assert workers.local_workers("auto", videos).name == "cuda:1, cuda:2, cuda:3, cuda:0"
    assert workers.local_workers("cuda:2", videos) is None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    """The address of a real Ray cluster on loopback, and its first process."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too, this keeps Ray on loopback
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths are too long for Ray's sockets
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", f"--temp-dir={folder}"]
        command += ["--num-cpus=2", "--num-gpus=0", "--object-store-memory=100000000"]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as head:
            try:
                assert any("runtime started" in line for line in head.stdout)
                yield f"127.0.0.1:{port}", psutil.Process(head.pid)
            finally:
                processes = psutil.Process(head.pid).children(recursive=True)
                head.terminate()
                for process in psutil.wait_procs(processes, timeout=10)[1]:
                    process.kill()


@needs_ray
def test_ray_survives_a_killed_worker(alone, tmp_path, cluster, monkeypatch):
    monkeypatch.setattr("lasvad.extract.cluster._MOST_CORES_EACH", 1)
    address, head = cluster
    killed, done = [], threading.Event()

    def kill_a_worker_that_is_decoding():
        while not killed and not done.wait(0.01):
            with contextlib.suppress(psutil.Error):
                for process in head.children(recursive=True) if any(tmp_path.glob("shard-*")) else ():
                    if "lasvad.extract.decode.worker" in process.cmdline():
                        killed.append(process.parent())
                        killed[0].kill()
                        break

    killer = threading.Thread(target=kill_a_worker_that_is_decoding)
    killer.start()
    try:
        result = extract(alone[0], tmp_path, **OPTIONS, ray=address)
    finally:
        done.set()
        killer.join()
    assert killed
    assert (result.extracted, result.failed) == (alone[1].extracted, alone[1].failed)
    assert_same_store(result.store, alone[1].store)


@needs_ray
def test_a_cluster_that_is_not_there_is_refused(alone, tmp_path):
    with pytest.raises(InputError, match="no Ray cluster answers"):
        extract(alone[0], tmp_path, **OPTIONS, ray=f"127.0.0.1:{free_port()}")
