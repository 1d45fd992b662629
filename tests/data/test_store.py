import json
import os
import shutil
import threading
import time

import h5py
import numpy as np
import pytest
from helpers.stores import video_features, write_store
from helpers.videos import PixelEncoder, run, write_video
from torch.utils.data import DataLoader

from lasvad.data import InputError, Store, StoreDataset, Video
from lasvad.data.store import store as store_module
from lasvad.extract import extract
from lasvad.extract.engine.runner import encode_videos


def made_up(video_id, snippets=3, seed=0):
    return video_features(video_id, np.random.default_rng(seed).random((snippets, 2, 4)))


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        write_video(tmp_path / "videos" / f"{number}.mp4", 20 + 16 * number)
    return tmp_path / "videos"


def test_a_shard_reads_with_plain_h5py(tmp_path):
    videos = [made_up("a/é.mp4", 3), made_up("b.mp4", 5, seed=1)]
    write_store(tmp_path, videos)
    (path,) = tmp_path.iterdir()
    with h5py.File(path) as file:
        assert (file.attrs["format_version"], json.loads(file.attrs["recipe"])) == (2, {"name": "made up"})
        for entry, video in zip(json.loads(file["videos"][()]), videos, strict=True):
            rows = slice(entry["first_row"], entry["first_row"] + entry["snippet_count"])
            assert entry["id"] == video.id
            np.testing.assert_array_equal(file["features"][rows], video.features)
            np.testing.assert_array_equal(file["seconds"][rows], video.timeline.seconds)


def test_the_latest_shard_counts(tmp_path):
    for seed in range(12):
        store = write_store(tmp_path, [made_up("a", seed=seed)])
    np.testing.assert_array_equal(store["a"].features, made_up("a", seed=11).features)


def test_a_failed_write_leaves_the_store_as_it_was(tmp_path, monkeypatch):
    write_store(tmp_path, [made_up("a")])
    before = sorted(tmp_path.iterdir())

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_store(tmp_path, [made_up("b")])
    assert sorted(tmp_path.iterdir()) == before


def test_a_newer_format_is_refused(tmp_path):
    write_store(tmp_path, [made_up("a")])
    with h5py.File(next(tmp_path.iterdir()), "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade lasvad"):
        Store(tmp_path)


def test_running_again_does_only_what_is_missing_or_changed(folder, tmp_path, tiny):
    assert len(extract(folder, tmp_path / "store", **tiny).extracted) == 3
    assert extract(folder, tmp_path / "store", **tiny).extracted == []
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy)
    write_video(copy / "1.mp4", 90)
    write_video(copy / "new.mp4")
    result = extract(copy, tmp_path / "store", **tiny)
    assert (result.extracted, result.reused) == (["1.mp4", "new.mp4"], ["0.mp4", "2.mp4"])
    assert Store(tmp_path / "store")["1.mp4"].timeline.frame_count == 90


def test_a_videos_features_do_not_depend_on_its_company(folder, tmp_path, tiny):
    together = extract(folder, tmp_path / "all", **tiny, crops=3).store["2.mp4"].features
    alone = extract(folder / "2.mp4", tmp_path / "one", **tiny, crops=3).store["2.mp4"].features
    assert together.shape == (4, 3, 32)
    np.testing.assert_array_equal(together, alone)


def test_another_recipe_is_refused_by_name(folder, tmp_path, tiny):
    extract(folder, tmp_path / "store", **tiny)
    with pytest.raises(InputError, match="crops: 1, not 3"):
        extract(folder, tmp_path / "store", **tiny, crops=3)


@pytest.mark.parametrize("damage", ["truncated", "flipped bit", "wrong count"])
def test_a_damaged_shard_is_noticed_and_rebuilt(folder, tmp_path, tiny, damage):
    expected = extract(folder, tmp_path / "store", **tiny).store["1.mp4"].features
    (path,) = (tmp_path / "store").iterdir()
    content = bytearray(path.read_bytes())
    if damage == "wrong count":
        content = content.replace(b'"snippet_count": 3', b'"snippet_count": 0')
    else:
        content[content.index(expected.tobytes())] ^= 1
    path.write_bytes(content[:900] if damage == "truncated" else content)
    if damage == "flipped bit":
        with pytest.raises(InputError, match="damaged shard"):
            Store(tmp_path / "store")["1.mp4"]
    assert len(extract(folder, tmp_path / "store", **tiny).extracted) == (1 if damage == "flipped bit" else 3)
    repaired = Store(tmp_path / "store")
    np.testing.assert_array_equal(repaired["1.mp4"].features, expected)
    assert not repaired.damaged_shards


def test_an_interruption_keeps_the_finished_videos(folder, tmp_path, tiny, monkeypatch):
    add = store_module.StoreWriter.add

    def add_then_interrupt(self, video):
        add(self, video)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store_module.StoreWriter, "add", add_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            extract(folder, tmp_path / "store", **tiny)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("lasvad")]
    result = extract(folder, tmp_path / "store", **tiny)
    assert (len(result.reused), len(result.extracted)) == (1, 2)


def test_batches_are_filled_across_videos(folder):
    encoder = PixelEncoder(batch_size=5)
    run(sorted(folder.iterdir()) * 2, encoder)
    assert sorted(encoder.batches) == [3, 5, 5, 5]


def test_queues_are_bounded(tmp_path):
    """While the caller is busy, decoding stops a few videos ahead."""
    path = write_video(tmp_path / "v.mp4", 17)
    encoder = PixelEncoder(batch_size=2)
    with encode_videos([Video(str(number), path) for number in range(2000)], encoder) as results:
        next(results)
        time.sleep(1)
        assert len(encoder.batches) <= 2 * os.cpu_count() + 4


def test_an_error_in_a_stage_reaches_the_caller(folder):
    encoder = PixelEncoder()
    encoder.encode = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run(list(folder.iterdir()), encoder)


def test_another_file_of_the_same_size_and_time_is_not_taken_for_it(tmp_path, tiny):
    for shade in (0, 255):
        path = write_video(
            tmp_path / f"{shade}/v.y4m", [np.full((32, 32, 3), shade, np.uint8)], codec="rawvideo"
        )
        os.utime(path, (0, 0))
        result = extract(path, tmp_path / "store", **tiny)
    assert result.replaced == ["v.y4m"]


def test_a_store_is_a_pytorch_dataset(tmp_path):
    store = write_store(tmp_path, [made_up("a", 3), made_up("b", 5, seed=1), made_up("c", 2)])
    rows = [
        Video("b", tmp_path, ("fire",)),
        Video("a", tmp_path, ()),
        Video("c", tmp_path, ("fall",), "test"),
    ]
    dataset = StoreDataset(tmp_path, rows, "train")
    (batch,) = DataLoader(
        dataset, 2, num_workers=1, collate_fn=dataset.collate, multiprocessing_context="spawn"
    )
    assert (batch["id"], dataset.classes) == (["b", "a"], ["normal", "fall", "fire"])
    assert batch["labels"].tolist() == [[0, 0, 1], [1, 0, 0]]
    np.testing.assert_array_equal(batch["features"][1][batch["mask"][1]], store["a"].features)
    assert [item["seconds"].shape for item in StoreDataset(store)] == [(3, 2), (5, 2), (2, 2)]
    with pytest.raises(InputError, match="lacks d"):
        StoreDataset(store, [Video("d", tmp_path, ())])
