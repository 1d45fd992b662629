"""Whatever stops a job, the store opens, and running again gives what an undisturbed job gives."""

import contextlib
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, pixels_of, plain_decode, write_video

from lasvad.data import InputError, Store, Video, read_dataset
from lasvad.data.store import store as store_module
from lasvad.extract import load_recipe
from lasvad.extract.engine.preprocessing import preprocess_task
from lasvad.extract.extractor import FeatureExtractor
from lasvad.extract.job import update_store

# No network to load, and a save after every video or batch, so that a kill is likely to land in one.
JOB = """
import sys, time
from helpers.videos import PixelEncoder
from lasvad.data import Store, read_dataset, store
from lasvad.extract.job import update_store

class Slow(PixelEncoder):
    def encode(self, crops):
        time.sleep(0.01)
        return super().encode(crops)

store.SHARD_SECONDS = 0
update_store(Store(sys.argv[2], missing_ok=True), read_dataset(sys.argv[1]), Slow(16, stride_frames=2))
"""


def start_job(videos, store):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # this very code, and its helpers
    return subprocess.Popen([sys.executable, "-c", JOB, videos, store], env=environment)


def contents(store):
    return {video_id: video.features.tobytes() for video_id, video in Store(store, missing_ok=True).items()}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    videos = [
        Video(name, write_video(folder / "videos" / name, frames, options={"g": "20"}))
        for name, frames in {"a.mp4": 30, "b.mp4": 500, "c.avi": 400, "d.mp4": 60, "e.mkv": 200}.items()
    ]
    update_store(Store(folder / "store", missing_ok=True), videos, PixelEncoder(16, stride_frames=2))
    return folder / "videos", contents(folder / "store")


def test_kills_lose_nothing(undisturbed, tmp_path):
    """benchmarks/kills.py does this fifty times, through the command line."""
    videos, expected = undisturbed
    delays, saved = random.Random(0), {}
    for _ in range(3):
        files = len(list(tmp_path.rglob("*")))
        with start_job(videos, tmp_path) as job:
            while job.poll() is None and len(list(tmp_path.rglob("*"))) <= files:
                time.sleep(0.005)
            time.sleep(delays.uniform(0, 0.1))
            job.kill()
        assert saved.items() <= (saved := contents(tmp_path)).items() <= expected.items()
        assert job.returncode == -signal.SIGKILL or saved == expected
    with start_job(videos, tmp_path) as job:
        assert job.wait() == 0
    assert contents(tmp_path) == expected


def test_two_jobs_may_write_to_one_store(undisturbed, tmp_path):
    with start_job(undisturbed[0], tmp_path) as first, start_job(undisturbed[0], tmp_path) as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert contents(tmp_path) == undisturbed[1]


class Stopping(PixelEncoder):
    def __init__(self, after_batches, **recipe):
        super().__init__(stride_frames=4, crops=3, **recipe)
        self.after_batches = after_batches

    def encode(self, crops):
        if len(self.batches) >= self.after_batches:
            raise KeyboardInterrupt
        return super().encode(crops)


@pytest.mark.parametrize("name", ["seekable.mp4", "sequential.avi"])
@pytest.mark.parametrize("meanwhile", ["nothing", "pieces damaged", "video replaced", "other recipe"])
def test_a_long_video_goes_on_from_where_it_was(tmp_path, monkeypatch, name, meanwhile):
    monkeypatch.setattr(store_module, "SHARD_SECONDS", 0)
    video = Video(name, write_video(tmp_path / name, 200, size=(96, 64), options={"g": "20"}))
    store = tmp_path / "store"
    with pytest.raises(KeyboardInterrupt):
        update_store(Store(store, missing_ok=True), [video], Stopping(25))
    if meanwhile == "pieces damaged":
        for piece in store.rglob("*.npz"):
            content = bytearray(piece.read_bytes())
            content[len(content) // 2] ^= 1
            piece.write_bytes(content)
    elif meanwhile == "video replaced":
        write_video(video.path, 200, size=(96, 64), options={"g": "30", "crf": "35"})
    encoder = Stopping(1000, **({"centring": "floor"} if meanwhile == "other recipe" else {}))
    result = update_store(Store(store, missing_ok=True), [video], encoder).store[name]
    frames = plain_decode(video.path)[::4]
    assert np.array_equal(pixels_of(result), frames[..., 16:80])
    assert np.array_equal(result.features[:, 2], frames[..., 32:].flatten(1))
    assert (sum(encoder.batches) < 90) if meanwhile == "nothing" else (sum(encoder.batches) == 150)
    assert (store / ".unfinished").exists() == (meanwhile in ("video replaced", "other recipe"))


def test_a_full_disk_costs_only_what_did_not_fit(undisturbed, tmp_path, monkeypatch):
    videos = [Video(path.name, path) for path in sorted(undisturbed[0].iterdir())]
    write_bytes = Path.write_bytes

    def filling_up(path, content):
        if len(list(tmp_path.glob("shard-*"))) < 2:
            return write_bytes(path, content)
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(store_module, "SHARD_BYTES", 1)
        patch.setattr(Path, "write_bytes", filling_up)
        with pytest.raises(OSError, match="No space"):
            update_store(Store(tmp_path, missing_ok=True), videos, PixelEncoder(16, stride_frames=2))
    assert len(update_store(Store(tmp_path), videos, PixelEncoder(16, stride_frames=2)).reused) == 2
    assert contents(tmp_path) == undisturbed[1]
    assert not list(tmp_path.glob(".*"))


def test_a_killed_jobs_leftovers_go_once_they_are_old(undisturbed, tmp_path):
    old, recent, users = (
        tmp_path / name for name in (f".{'a' * 16}.partial", f".{'b' * 16}.partial", ".my.partial")
    )
    for path in (old, recent, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (0, 0))
    video = shutil.copy(undisturbed[0] / "a.mp4", tmp_path / "a.mp4")
    update_store(Store(tmp_path, missing_ok=True), [Video("a", video)], PixelEncoder())
    assert [path.exists() for path in (old, recent, users)] == [False, True, True]


@pytest.mark.parametrize("failures", [2, 1000])
def test_running_out_of_memory_while_preprocessing_halves_the_batches(
    undisturbed, tmp_path, tiny, monkeypatch, failures
):
    def short_of_memory(*arguments):
        if encoder.batch_size > 16 >> failures:
            raise torch.OutOfMemoryError
        return preprocess_task(*arguments)

    monkeypatch.setattr("lasvad.extract.engine.decoding.preprocess_task", short_of_memory)
    encoder = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cpu")
    encoder.batch_size, store = 16, Store(tmp_path, missing_ok=True)
    with pytest.raises(InputError, match="out of memory") if failures > 4 else contextlib.nullcontext():
        update_store(store, read_dataset(undisturbed[0]), encoder)
    assert (len(store), encoder.batch_size) == ((0, 1) if failures > 4 else (5, 4))
