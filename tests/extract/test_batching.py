"""Resizing several videos' frames in one call, as a GPU's decoder threads do."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers.videos import PixelEncoder, run, turned, write_video

from lasvad.extract.engine.batching import Batched


def queued_behind_one(function, calls):
    """Make the calls while a first one is under way. Return their futures, and the size of each batch."""
    sizes, has_begun = [], threading.Event()

    def noting(frames, *settings):
        sizes.append(len(frames))
        if not has_begun.is_set():
            has_begun.set()
            while len(batched._waiting) < len(calls):
                time.sleep(0.001)
        return function(frames, *settings)

    batched = Batched(noting)
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(batched, torch.ones(1, 1), 1)
        has_begun.wait()
        return [pool.submit(batched, *call) for call in calls], sizes


def test_like_calls_share_a_batch_and_each_gets_its_own_frames():
    calls = [(torch.rand(count, width), factor) for count, width, factor in [(2, 3, 2), (5, 3, 2), (4, 3, 7)]]
    calls += [(torch.rand(3, 9), 2), (torch.rand(1, 3), 2)]
    futures, sizes = queued_behind_one(torch.mul, calls)
    assert sorted(sizes[1:]) == [3, 4, 8]
    for future, (frames, factor) in zip(futures, calls, strict=True):
        assert torch.equal(future.result(), frames * factor)


def test_a_batch_is_bounded(monkeypatch):
    monkeypatch.setattr("lasvad.extract.engine.batching._MOST_VALUES", 10)
    _, sizes = queued_behind_one(torch.mul, [(torch.rand(count, 1), 2) for count in (4, 4, 4, 20)])
    assert sorted(sizes[1:]) == [4, 8, 20]


def test_an_error_reaches_every_caller_of_the_batch():
    def short_of_memory(frames, _):
        raise torch.OutOfMemoryError

    futures, sizes = queued_behind_one(short_of_memory, [(torch.rand(2, 3), 1)] * 3)
    assert sizes == [1, 6]
    for future in futures:
        with pytest.raises(torch.OutOfMemoryError):
            future.result()


def test_the_engine_gives_the_same_features_with_batches(tmp_path, monkeypatch):
    kinds = [{}, {}, {"size": (96, 64)}, {"tag": turned(1)}, {}, {}]
    paths = [write_video(tmp_path / f"{n}.mp4", 20 + n, **kind) for n, kind in enumerate(kinds)]
    expected = run(paths, PixelEncoder(16, stride_frames=4, motion=True))
    monkeypatch.setattr("lasvad.extract.engine.decoding._BATCHING_DEVICES", ("cpu",))
    for own, plain in zip(run(paths, PixelEncoder(16, stride_frames=4, motion=True)), expected, strict=True):
        assert np.array_equal(own.features, plain.features) and np.array_equal(own.motion, plain.motion)
