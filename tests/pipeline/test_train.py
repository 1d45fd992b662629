import json
import re
import shutil
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from helpers.stores import labelled_store, video_features, write_store
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lasvad.data import InputError, Store, Timeline
from lasvad.pipeline import Detector, evaluate, inspect, train
from lasvad.pipeline.cli import summaries
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.thresholds import alarm_threshold
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.features import FeatureSource
from lasvad.pipeline.run.config import SelectionConfig, load_config
from lasvad.pipeline.training.frozen import FrozenStage
from lasvad.pipeline.training.samples import pool
from lasvad.pipeline.training.selection import chosen_epoch
from lasvad.pipeline.training.validation import Validation

CONFIG = {
    "learning_rate": 3e-3,
    "batch_size": 16,
    "epochs": 14,
    "lasvad": {"width": 16, "text_temperature": 0.1},
}


@pytest.fixture(scope="module")
def setup(tmp_path_factory, tiny):
    """Videos, options for `train`, and a run made with them."""
    folder = tmp_path_factory.mktemp("train")
    videos, store = labelled_store(folder / "store", tiny, crops=3)
    options = {
        "store": store.path,
        "weights": tiny["weights"],
        "config": CONFIG,
        "device": "cpu",
        "progress": False,
    }
    return videos, options, train(videos, folder / "run", **options)


def assert_same_run(left, right):
    torch.testing.assert_close(
        *(load_file(run / "weights.safetensors") for run in (left, right)), atol=0, rtol=0
    )
    assert (left / "metrics.jsonl").read_text() == (right / "metrics.jsonl").read_text()


def test_training_learns_where_and_what_from_video_labels(setup):
    videos, options, training = setup
    result = evaluate(videos, model=training.run, store=options["store"], resamples=0)
    assert training.outcome.untrained_validation["auc"] < training.outcome.validation["auc"] - 0.05
    assert min(result.auc, result.within_video_auc, result.video_auc) > 0.9
    assert result.map["0.3"] > 0.7
    assert not result.shared_with_training


@pytest.mark.parametrize("head", ["mil", "tacnet", "rtfm"])
def test_the_other_heads_learn_too(setup, tmp_path, head):
    videos, options, _ = setup
    train(videos, tmp_path, **options | {"config": CONFIG | {"site_model": head == "mil"}}, head=head)
    result = evaluate(videos, model=tmp_path, store=options["store"], resamples=0)
    assert result.auc > 0.9
    assert result.map is None


def test_a_seed_fixes_the_run_whether_or_not_features_stream(setup, tmp_path):
    videos, options, training = setup
    state = torch.get_rng_state()
    train(videos[::-1], tmp_path / "streamed", **options, cache_gb=2e-5)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_run(training.run, tmp_path / "streamed")
    assert train(videos, tmp_path / "other", **options, seed=1).outcome != training.outcome


def test_test_rows_play_no_part(setup, tmp_path):
    videos, options, training = setup
    train([video for video in videos if video.split != "test"], tmp_path, **options)
    assert_same_run(training.run, tmp_path)


def test_a_head_never_learns_from_events(setup, tmp_path):
    videos, options, _ = setup
    options = options | {"config": CONFIG | {"epochs": 3, "site_model": False}}
    train(videos, tmp_path / "annotated", **options)
    trained_on = json.loads((tmp_path / "annotated/run.json").read_text())["train"]
    train([replace(v, events=()) if v.id in trained_on else v for v in videos], tmp_path / "blind", **options)
    assert_same_run(tmp_path / "annotated", tmp_path / "blind")


def test_each_fold_is_scored_by_a_head_that_never_sees_it(setup, tmp_path, monkeypatch):
    videos, options, _ = setup
    batches, score, seen, scored = FrozenStage.batches, FrozenStage.held_out_scores, defaultdict(set), []

    def noting_batches(*arguments):
        for batch in batches(*arguments):
            seen[batch.head_number].update(batch.video_ids)
            yield batch

    def noting_scores(*arguments):
        scored[:] = score(*arguments)
        return list(scored)

    monkeypatch.setattr(FrozenStage, "batches", noting_batches)
    monkeypatch.setattr(FrozenStage, "held_out_scores", noting_scores)
    training = train(videos, tmp_path, **options, epochs=3, head="mil")
    assert seen[1] | seen[2] == seen[0]
    assert not seen[1] & seen[2]
    assert {each.id for each in scored[training.val_videos :][: len(seen[2])]} == seen[2]
    normal = [
        Store(options["store"])[video.id] for video in videos if video.split != "test" and not video.labels
    ]
    assert training.outcome.normal_hours == pytest.approx(
        sum(v.timeline.seconds[-1, 1] for v in normal) / 3600
    )


def test_training_stops_when_no_epoch_gains(setup, tmp_path):
    videos, options, _ = setup
    options, epochs = options | {"config": {"head": "mil", "learning_rate": 1e-12, "patience": 4}}, []
    training = train(videos, tmp_path, **options, on_epoch=epochs.append)
    assert training.outcome.epoch <= 4
    assert len(epochs) <= training.outcome.epoch + 4 < inspect(tmp_path)["config"]["epochs"]


@pytest.mark.parametrize("last_epoch", [0, 11])
def test_an_interrupted_run_resumes_to_the_same_result(setup, tmp_path, monkeypatch, last_epoch):
    videos, options, training = setup
    options = options | {"config": CONFIG | {"checkpoint_seconds": 0}}
    batches, trained = FrozenStage.batches, []

    def interrupted_once(*arguments):
        trained.append(None)
        yield from batches(*arguments)
        if len(trained) == last_epoch + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(FrozenStage, "batches", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path, **options)
    with pytest.raises(InputError, match="has not finished"):
        Detector(tmp_path)
    train(videos, tmp_path, **options)
    assert len(trained) == CONFIG["epochs"] + 1
    assert_same_run(training.run, tmp_path)


def test_the_callback_gets_each_epoch_once_across_an_interruption(setup, tmp_path):
    videos, options, _ = setup
    options, epochs = options | {"config": CONFIG | {"epochs": 3, "checkpoint_seconds": 0}}, []

    def note(epoch):
        epochs.append(epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path, **options, on_epoch=note)
    train(videos, tmp_path, **options, on_epoch=note)
    assert [(epoch.stage, epoch.number) for epoch in epochs] == [("train", 1), ("train", 2), ("train", 3)]
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert epochs[-1].losses == last["train"]
    assert epochs[-1].metrics["train-validation/auc"] == last["val"]["figures"]["auc"]


def test_the_manuals_mlflow_example_logs_every_epoch(setup, tmp_path, monkeypatch):
    videos, options, _ = setup
    manual = (Path(__file__).parents[2] / "docs/train.md").read_text()
    (example,) = re.findall(r"```text\n(import mlflow.*?)```", manual, re.DOTALL)
    mlflow = MagicMock(spec=["start_run", "log_metrics"])
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    monkeypatch.setattr(
        "lasvad.pipeline.train", lambda *_, **given: train(videos, tmp_path, **options, **given, epochs=2)
    )
    exec(example, {})
    calls = mlflow.log_metrics.call_args_list
    assert [call.kwargs["step"] for call in calls] == [1, 2]
    assert all(type(value) is float for call in calls for value in call.args[0].values())


@pytest.mark.parametrize(("train_on_val", "video_count"), [(False, 28), (True, 36)])
def test_without_validation_the_last_epoch_is_kept_and_no_figures(setup, tmp_path, train_on_val, video_count):
    videos, options, _ = setup
    videos = [replace(video, split="val") for video in videos[:8]] + videos[8:]
    # With this rate, the untrained head would be as good as any.
    config = {"epochs": 3, "learning_rate": 1e-12, "val_fraction": 0, "train_on_val": train_on_val}
    options, epochs = options | {"config": config, "head": "mil"}, []
    training = train(videos, tmp_path, **options, on_epoch=epochs.append)
    outcome = training.outcome
    assert (training.train_videos, training.val_videos, outcome.epoch) == (video_count, 0, 3)
    assert outcome.validation == outcome.untrained_validation == epochs[-1].validation == {}
    assert inspect(tmp_path)["threshold_set_on"] == "training"
    summary = summaries.training(training)
    assert "no validation" in summary
    assert "set on the training videos" in summary

    normal = [Store(options["store"])[v.id] for v in videos[36 - video_count : 36] if not v.labels]
    assert outcome.normal_hours == pytest.approx(sum(v.timeline.seconds[-1, 1] for v in normal) / 3600)
    assert not any(video.events for video in Detector(tmp_path).detect(normal))
    assert train(videos, tmp_path, **options) == training


def test_a_finished_run_is_never_overwritten(setup, tmp_path):
    videos, options, training = setup
    assert train(videos, training.run, **options) == training
    with pytest.raises(InputError, match=r"trained with epochs: 14, not 2"):
        train(videos, training.run, **options, epochs=2)
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="already holds thesis"):
        train(videos, tmp_path, **options)


def test_a_moved_run_needs_neither_its_data_nor_the_encoder(setup, tmp_path):
    _, options, training = setup
    moved = shutil.copytree(training.run, tmp_path / "moved")
    features = list(Store(options["store"]).values())
    for here, there in zip(*(Detector(run).detect(features) for run in (training.run, moved)), strict=True):
        np.testing.assert_array_equal(here.scores, there.scores)
    assert inspect(moved)["classes"] == ["normal", "fight", "fire"]
    (moved / "weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="copy the whole run folder"):
        Detector(moved)


def test_evaluation_says_when_a_test_video_was_trained_on(setup, tmp_path):
    videos, options, training = setup
    store = Store(options["store"])
    copy = video_features("copy.mp4", store[videos[1].id].features + 1e-3)
    write_store(tmp_path, [copy, store[videos[-2].id]], store.recipe)
    rows = [replace(videos[1], id="copy.mp4", split="test"), videos[-2]]
    assert evaluate(rows, model=training.run, store=tmp_path, resamples=0).shared_with_training == {
        "copy.mp4": videos[1].id
    }


def test_features_of_another_recipe_are_refused(setup, tmp_path):
    videos, options, training = setup
    store = Store(options["store"])
    write_store(tmp_path, store.values(), store.recipe | {"stride_frames": 8})
    with pytest.raises(InputError, match="stride_frames: 8, not 16"):
        evaluate(videos, model=training.run, store=tmp_path)


def test_divergence_stops_the_run(setup, tmp_path):
    videos, options, _ = setup
    with pytest.raises(InputError, match=r"stopped being finite .*in epoch \d.*learning_rate below"):
        train(videos, tmp_path, **options | {"config": {"learning_rate": 1e30, "epochs": 4}})
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "checkpoint.safetensors").values())


def test_curves_reach_tensorboard(setup):
    run = setup[2].run
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    logged = {event.step: event.value for event in events.Scalars("train/loss")}
    assert logged == pytest.approx({row["epoch"]: row["train"]["loss"] for row in rows[1:]})
    assert len(events.Scalars("train-validation/auc")) == CONFIG["epochs"] + 1


@pytest.mark.parametrize(
    "change",
    [
        {"auto_epochs": {"updates": 2, "min": 1}},
        {"decay_factor": 0.5},
        {"gradient_norm_limit": 1e-6},
        {"standardise_videos": 2},
        {"calibration": {"updates": 0}},
        {"calibration": {"learning_rate": 0.01}},
        {"threshold": {"silent_fraction": 1.0}},
    ],
)
def test_the_numbers_that_decide_a_run_are_recorded_settings(setup, tmp_path, change):
    videos, options, _ = setup
    usual = {
        "auto_epochs": {"max": 2},
        "decay_epochs": [1],
        "site_model": False,
        "false_alarms_per_hour": 1e6,
        "lasvad": {"width": 8},
    }
    runs = {"usual": usual, "changed": usual | change}
    for name, config in runs.items():
        train(videos, tmp_path / name, **options | {"config": config})
    assert len({(tmp_path / name / "metrics.jsonl").read_text() for name in runs}) == 2
    with pytest.raises(InputError, match="it was trained with"):
        train(videos, tmp_path / "changed", **options | {"config": usual})


def test_a_run_keeps_the_text_temperature_of_its_encoder(setup, tmp_path, monkeypatch):
    videos, options, _ = setup
    options = options | {"config": {"epochs": 2, "lasvad": {"text_temperature": 0.25}}}
    train(videos, tmp_path / "set", **options)
    with monkeypatch.context() as patch:
        patch.setattr(FeatureSource, "text_temperature", 0.25)
        train(videos, tmp_path / "own", **options | {"config": {"epochs": 2}})
    assert_same_run(tmp_path / "set", tmp_path / "own")
    features = [Store(options["store"])[videos[0].id]]
    (given,), (own,) = (Detector(tmp_path / name).detect(features) for name in ("set", "own"))
    np.testing.assert_array_equal(given.scores, own.scores)


def test_rates_fall_after_the_decay_epochs(setup, tmp_path):
    videos, options, _ = setup
    losses = []
    for name, decay in (("level", []), ("falling", [2])):
        train(
            videos,
            tmp_path / name,
            **options | {"config": {"epochs": 3, "decay_epochs": decay, "site_model": False}},
        )
        losses.append((tmp_path / name / "metrics.jsonl").read_text().splitlines())
    assert [level == falling for level, falling in zip(*losses, strict=True)] == [True, True, True, False]


@given(st.integers(0, 1000), st.integers(0, 300))
def test_the_threshold_keeps_normal_video_to_the_rate_of_events(seed, most_per_hour):
    random, timeline = np.random.default_rng(seed), Timeline.strided(np.arange(41.0), 1)
    videos = [
        VideoScores("v", timeline, 1 - classes[:, 0], classes)
        for classes in random.dirichlet([3, 1, 1], (40, 40))
    ]

    def events(video, threshold):
        return video.find_events(["normal", "a", "b"], EventConfig(), threshold)

    threshold, rate = alarm_threshold(
        videos, videos, most_per_hour / 10, events, silent_fraction=0.9, preferred=0.5
    )
    counts = [len(events(video, threshold)) for video in videos]
    assert sum(counts) * 3600 / 1600 == pytest.approx(rate)
    assert rate <= most_per_hour / 10
    assert np.count_nonzero(counts) <= 4
    assert rate > 0 or most_per_hour < 100


def test_a_head_alone_reports_the_false_alarms_that_its_threshold_allows(setup, tmp_path):
    videos, options, _ = setup
    training = train(videos, tmp_path / "usual", **options | {"config": {"epochs": 2, "site_model": False}})
    tmp_path /= "lenient"
    held_out = json.loads((training.run / "run.json").read_text())["val"]
    normal = [
        Store(options["store"])[video.id] for video in videos if video.id in held_out and not video.labels
    ]
    hours = sum(video.timeline.seconds[-1, 1] for video in normal) / 3600
    assert (training.outcome.false_alarms_per_hour, training.outcome.normal_hours) == (
        0,
        pytest.approx(hours),
    )
    assert not any(video.events for video in Detector(training.run).detect(normal))
    lenient = {"epochs": 1, "learning_rate": 1e-9, "false_alarms_per_hour": 1000, "site_model": False}
    outcome = train(videos, tmp_path, **options | {"config": lenient}).outcome
    events = sum(len(video.events) for video in Detector(tmp_path).detect(normal))
    assert outcome.false_alarms_per_hour == pytest.approx(events / hours)
    assert events > 0


@pytest.mark.parametrize(
    ("head", "switch"),
    [
        *(
            ("lasvad", switch)
            for switch in ({"acc": "kmeans"}, {"acc": "off"}, {"iam": False}, {"attributes": False})
        ),
        *(("lasvad", switch) for switch in ({"rectification": 0}, {"temporal_convolution": True})),
        *(("tacnet", {"attention": kind}) for kind in ("plain", "none")),
        *(("tacnet", {"clustering": kind}) for kind in ("euclidean", "none")),
        *(("tacnet", {f"{loss}_weight": 0}) for loss in ("segment", "range", "entropy", "sparsity")),
        *(("tacnet", switch) for switch in ({"kernel_steps": 1}, {"motion": False})),
    ],
)
def test_each_ablation_changes_training(setup, tmp_path, head, switch):
    videos, options, _ = setup
    runs = {"whole": {}, "ablated": switch}
    for name, change in runs.items():
        train(
            videos,
            tmp_path / name,
            **options | {"config": {"epochs": 2, "site_model": False, "head": head, head: change}},
        )
    assert len({(tmp_path / name / "metrics.jsonl").read_text() for name in runs}) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "unknown setting 'epoch'; did you mean 'epochs'"),
        ("iam: false", "did you mean 'lasvad.iam'"),
        ("lasvad: {width: wide}", "lasvad.width is 'wide'"),
        ("epochs: [", "correct the syntax"),
    ],
)
def test_bad_configs_are_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.yaml: .*{message}"):
        load_config(tmp_path / "c.yaml")


def test_options_beat_the_config_which_beats_the_preset(tmp_path):
    (tmp_path / "c.yaml").write_text("epochs: 3\nseed: 4\nlearning_rate: 1e-3\nlasvad: {acc: off}")
    config = load_config(tmp_path / "c.yaml", "xd-violence", seed=5)
    assert (config.epochs, config.seed, config.learning_rate) == (3, 5, 1e-3)
    assert (config.lasvad.acc, config.lasvad.window_steps, config.lasvad.acc_quantile) == ("off", 64, None)


@given(snippets=st.integers(1, 200), steps=st.integers(1, 40))
def test_pooling_averages_consecutive_runs(snippets, steps):
    pooled = pool(np.arange(snippets, dtype=float)[:, None], steps)[:, 0]
    edges = [step * snippets // min(steps, snippets) for step in range(min(steps, snippets) + 1)]
    np.testing.assert_allclose(pooled, (np.array(edges[:-1]) + edges[1:] - 1) / 2)


@given(st.lists(st.tuples(st.floats(0.4, 1), st.floats(0, 2)), min_size=1, max_size=8), st.integers(0, 3))
def test_the_kept_epoch_is_never_worse_than_the_untrained_head(results, calibration_epochs):
    history = [Validation({"auc": auc, "within_video_auc": None}, loss, 0.5, 25) for auc, loss in results]
    kept = history[chosen_epoch(history, calibration_epochs, SelectionConfig())]
    assert kept.selection_score >= history[0].selection_score
    assert calibration_epochs or kept.selection_score == max(found.selection_score for found in history)


def test_after_calibration_only_a_clear_gain_counts():
    def choice(*aucs):
        history = [Validation({"auc": auc, "within_video_auc": None}, 1 - auc, 0.5, 25) for auc in aucs]
        return chosen_epoch(history, 1, SelectionConfig())

    assert (choice(0.8, 0.82, 0.85), choice(0.8, 0.82, 0.9, 0.88)) == (1, 2)
    history = [Validation({"auc": 1.0, "within_video_auc": None}, loss, 0.5, 25) for loss in (3, 2, 0.1)]
    assert chosen_epoch(history, 1, SelectionConfig()) == 2  # at the ceiling, the loss decides
