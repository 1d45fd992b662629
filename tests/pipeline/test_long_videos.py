"""Videos of more snippets than a head sees at once."""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.stores import video_features, write_store
from helpers.videos import write_video
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from lasvad.data import InputError, Store, Video
from lasvad.data.datasets.video import Interval
from lasvad.extract import load_recipe
from lasvad.extract.extractor import FeatureExtractor
from lasvad.models.heads.motion import Motion, neighbour_change
from lasvad.pipeline import evaluate, inspect, train
from lasvad.pipeline.detection.scorers.trained import padded
from lasvad.pipeline.run.config import load_config
from lasvad.pipeline.training.frozen import FrozenStage
from lasvad.pipeline.training.windows import WindowSearch, start_near_peak, window_starts

QUIET = {"device": "cpu", "progress": False}


@given(snippet_count=st.integers(1, 300), steps=st.integers(2, 40))
def test_windows_cover_the_video_and_stay_inside_it(snippet_count, steps):
    covered = {start + step for start in window_starts(snippet_count, steps) for step in range(steps)}
    assert covered == set(range(max(snippet_count, steps)))


@given(snippet_count=st.integers(1, 10**5), limit=st.integers(2, 6), seed=st.integers(0, 99))
def test_a_search_is_bounded_and_keeps_the_best_window_so_far(snippet_count, limit, seed):
    search, every_start = WindowSearch(16, limit), window_starts(snippet_count, 16)
    search.best_starts["this_epoch"]["v"] = every_start[-1]
    search.begin_epoch()
    starts = search.starts("v", snippet_count, seed)
    assert len(set(starts)) == min(limit, len(every_start))
    assert every_start[-1] in starts


@given(snippet_count=st.integers(1, 200), steps=st.integers(1, 40), seed=st.integers(0, 99))
def test_a_finetuning_window_holds_a_high_score(snippet_count, steps, seed):
    random = np.random.default_rng(seed)
    scores = random.random(snippet_count)
    start = start_near_peak(scores, steps, random)
    assert 0 <= start <= max(snippet_count - steps, 0)
    assert (scores > scores[start : start + steps].max()).sum() <= snippet_count // 16


@pytest.fixture(scope="module")
def needles(tmp_path_factory, tiny):
    """Videos of 20 windows, in which an anomaly lasts a quarter of one, and options for `train`."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("needles")
    direction, videos, stored = random.normal(size=32), [], []
    for number in range(32):
        features = 1 + 0.4 * random.normal(size=(320, 1, 32))
        video = Video(f"{number:02d}", folder / f"{number:02d}.mp4", (), "train" if number < 24 else "test")
        if number % 2:
            start = int(random.integers(316))
            features[start : start + 4] += direction
            video = replace(video, labels=("fire",), events=(Interval(16 * start, 16 * start + 64),))
        videos.append(video)
        stored.append(video_features(video.id, features))
    recipe = FeatureExtractor(load_recipe(tiny["recipe"]), tiny["weights"], "cpu").recipe
    store = write_store(folder, stored, recipe.to_json())
    return videos, {"store": store.path, "weights": tiny["weights"], "head": "mil", **QUIET}


def test_training_finds_a_short_anomaly_in_a_long_video(needles, tmp_path, monkeypatch):
    videos, options = needles
    batches, shares = FrozenStage.batches, []
    stored = Store(options["store"])

    def noting_anomalies(*arguments):
        for batch in batches(*arguments):
            shares.append(np.mean(list(holds_anomaly(batch))))
            yield batch

    def holds_anomaly(batch):
        for video_id, window in zip(batch.video_ids, batch.inputs[0].numpy(), strict=True):
            for event in videos[int(video_id)].events:
                anomaly = stored[video_id].features[event.start // 16 : event.end // 16, 0]
                yield np.isin(anomaly[:, 0], window[:, 0]).any()

    monkeypatch.setattr(FrozenStage, "batches", noting_anomalies)
    train(videos, tmp_path, **options, config={"max_steps": 16, "epochs": 40, "val_fraction": 0})
    assert shares[0] < 0.5 < 0.9 < shares[-1]
    assert evaluate(videos, model=tmp_path, store=options["store"], resamples=0).ap > 0.9


def test_the_search_gives_the_same_run_when_streamed_and_resumed(needles, tmp_path, monkeypatch):
    videos, options = needles
    config = {"max_steps": 16, "epochs": 4, "batch_size": 4, "checkpoint_seconds": 0}
    train(videos, tmp_path / "whole", **options, config=config | {"checkpoint_seconds": None})
    backward, calls = FrozenStage.backward, []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 13:
            raise KeyboardInterrupt
        return backward(*arguments)

    monkeypatch.setattr(FrozenStage, "backward", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path / "parts", **options, config=config, cache_gb=0)
    train(videos, tmp_path / "parts", **options, config=config, cache_gb=1e-4)
    assert len({(tmp_path / name / "metrics.jsonl").read_text() for name in ("whole", "parts")}) == 1


def test_a_run_that_records_no_choice_goes_on_pooling(needles, tmp_path):
    videos, options = needles
    config = {"max_steps": 16, "epochs": 2, "checkpoint_seconds": 0}
    pooled = config | {"long_videos": "pooled"}
    assert (
        inspect(train(videos, tmp_path / "new", **options, config=config).run)["config"]["long_videos"]
        == "windows"
    )
    train(videos, tmp_path / "pooled", **options, config=pooled)

    def stop(epoch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path / "old", **options, config=pooled, on_epoch=stop)
    record = json.loads((tmp_path / "old/run.json").read_text())
    del record["config"]["long_videos"]
    (tmp_path / "old/run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"long_videos: .?pooled"):
        train(videos, tmp_path / "old", **options, config=config | {"long_videos": "windows"})
    train(videos, tmp_path / "old", **options, config=config)
    weights = (load_file(tmp_path / name / "weights.safetensors") for name in ("old", "pooled"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("preset", ["ucf-crime", "xd-violence", "shanghaitech", "tacnet"])
def test_the_papers_presets_pool(preset):
    assert load_config(preset=preset).long_videos == "pooled"


def turning_colours(folder):
    """Videos of 48 frames whose colour turns steadily, so that frames differ by how far apart they are."""
    videos = []
    for number in range(6):
        angles = number + np.arange(48)[:, None] * 2 * np.pi / 48 + np.array([0, 2, 4])
        frames = [np.full((32, 32, 3), colour, np.uint8) for colour in 128 + 100 * np.sin(angles)]
        path = write_video(folder / f"{number}.mp4", frames)
        videos.append(
            Video(path.name, path, ("fire",) if number % 2 else (), "train" if number < 4 else "val")
        )
    return videos


@pytest.mark.parametrize(("long_videos", "least", "most"), [(None, 0.85, 1.15), ("pooled", 1.8, 10)])
def test_motion_has_the_scale_of_scoring_in_training_and_finetuning(tiny, tmp_path, long_videos, least, most):
    videos, changes, finished = turning_colours(tmp_path), defaultdict(list), []

    def note_change(module, inputs):
        if isinstance(module, Motion) and module.training:
            stage = "finetune" if len(finished) >= 3 else "train"
            changes[stage].append(neighbour_change(*inputs)[inputs[1]].mean().item())

    backbone = {"segments": 8, "epochs": 2, "min_zoom": 1, "lighting": 0}
    config = {"max_steps": 8, "long_videos": long_videos, "epochs": 3, "backbone": backbone}
    options = {**tiny, "recipe": load_recipe(tiny["recipe"]).model_copy(update={"stride_frames": 1}), **QUIET}
    with torch.nn.modules.module.register_module_forward_pre_hook(note_change):
        run = train(
            videos,
            tmp_path / "run",
            **options,
            head="tacnet",
            finetune=True,
            config=config,
            on_epoch=finished.append,
        ).run

    scored = []
    for video in Store(run / "features").values():
        features = torch.nn.functional.normalize(torch.from_numpy(video.features[:, 0]), dim=1)
        scored.append(neighbour_change(*padded([features], torch.device("cpu"))).mean().item())
    for stage in ("train", "finetune"):
        assert least < np.mean(changes[stage]) / np.mean(scored) < most
