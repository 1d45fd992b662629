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
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError, Store, Video
from lasvad.extract import devices as hardware
from lasvad.extract import extract
from lasvad.extract.distributed import workers
from lasvad.extract.distributed.cluster import ray_workers
from lasvad.extract.distributed.parts import balanced_parts, part_of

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


@pytest.fixture(scope="module")
def client_port():
    return free_port()


@pytest.fixture(scope="module")
def cluster(request, client_port):
    """The address of a real Ray cluster on loopback, and its first process. Its GPUs are only claimed."""
    monkeypatch = pytest.MonkeyPatch()  # one cluster serves all tests, as a process keeps its first token
    request.addfinalizer(monkeypatch.undo)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too, this keeps Ray on loopback
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths are too long for Ray's sockets
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", f"--temp-dir={folder}"]
        command += ["--num-cpus=2", "--num-gpus=2"]
        command += ["--object-store-memory=100000000", f"--ray-client-server-port={client_port}"]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        environment.pop("CUDA_VISIBLE_DEVICES", None)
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
    monkeypatch.setattr("lasvad.extract.distributed.cluster._MOST_CORES_EACH", 1)
    address, head = cluster
    killed, done = [], threading.Event()

    def kill_a_worker_that_is_decoding():
        while not killed and not done.wait(0.01):
            with contextlib.suppress(psutil.Error):
                for process in head.children(recursive=True) if any(tmp_path.glob("shard-*")) else ():
                    if "lasvad.extract.video.isolation.worker" in process.cmdline():
                        killed.append(process.parent())
                        killed[0].kill()
                        break

    killer = threading.Thread(target=kill_a_worker_that_is_decoding)
    killer.start()
    try:
        result = extract(alone[0], tmp_path, **OPTIONS, device="cpu", ray=address)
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


@needs_ray
def test_each_ray_worker_keeps_one_gpu_and_a_deadly_part_is_tried_four_times(tmp_path, cluster, monkeypatch):
    class Telling:
        """Stands in for the actor's work, which would need a real GPU."""

        def started(self):
            pass

        def extract_part(self, work, videos, device, cores):
            if videos[0].id == "deadly":
                (work / str(os.getpid())).touch()
                os._exit(1)
            return {"process": os.getpid(), "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}

    monkeypatch.setattr("lasvad.extract.distributed.cluster._Actor", Telling)
    parts = [[Video(str(number), Path("v"))] for number in range(12)]
    with ray_workers(cluster[0], "auto") as pool:
        assert pool.name == "2 Ray workers (cuda)"
        jobs = [
            {(told["process"], told["gpu"]) for _, told in pool.run(tmp_path, parts)},
            {(told["process"], told["gpu"]) for _, told in pool.run(tmp_path, parts)},
        ]
        outcomes = {
            part[0].id: told for part, told in pool.run(tmp_path, [[Video("deadly", Path("v"))], *parts])
        }
    for pairs in jobs:
        processes, gpus = map(set, zip(*pairs, strict=True))
        assert len(processes) == len(gpus) == len(pairs)
        assert gpus <= {"0", "1"}
    assert not dict(jobs[0]).keys() & dict(jobs[1]).keys()
    assert "kept dying" in outcomes.pop("deadly")["deadly"]
    assert (len(outcomes), len(list(tmp_path.iterdir()))) == (12, 4)


@needs_ray
def test_a_machine_that_is_no_node_is_told_a_remedy_that_works(
    alone, tmp_path, cluster, client_port, monkeypatch
):
    from ray._private import services

    monkeypatch.setattr(services, "find_node_ids", set)  # as on another machine
    impatient = partial(services.get_node_to_connect_for_driver, timeout_seconds=1)
    monkeypatch.setattr(services, "get_node_to_connect_for_driver", impatient)
    with pytest.raises(InputError, match=r"not one of its nodes; use --ray ray://127\.0\.0\.1:10001"):
        extract(alone[0], tmp_path, **OPTIONS, ray=cluster[0])
    result = extract(alone[0], tmp_path, **OPTIONS, device="cpu", ray=f"ray://127.0.0.1:{client_port}")
    assert_same_store(result.store, alone[1].store)
