"""A user's own head, through every command that takes one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers.motion_task import motion_videos
from helpers.stores import labelled_store
from safetensors.torch import load_file

from lasvad.data import InputError, Store
from lasvad.models import Head, Scores, register_head
from lasvad.models.heads.registry import HEADS
from lasvad.models.registry import PluginError, load_plugin
from lasvad.pipeline import Detector, TrainConfig, detect, evaluate, inspect, train
from lasvad.pipeline.run.config import load_config

for plugin in ("example_head.py", "untidy_head.py"):
    load_plugin(Path(__file__).parents[1] / "helpers" / plugin)
TopK = HEADS.find("topk")
CONFIG = {"head": "topk", "topk": {"width": 32}, "epochs": 25, "batch_size": 8, "checkpoint_seconds": 0}


@pytest.fixture(scope="module")
def setup(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("plugin")
    videos, store = labelled_store(folder / "store", tiny)
    options = {"store": store.path, "weights": tiny["weights"], "device": "cpu", "progress": False}
    return videos, options, train(videos, folder / "run", config=CONFIG, **options).run


def test_the_example_head_learns_and_records_only_its_own_settings(setup):
    videos, options, run = setup
    assert evaluate(videos, model=run, store=options["store"], resamples=0).auc > 0.9
    config = inspect(run)["config"]
    assert (config["topk"], config["learning_rate"]) == ({"width": 32, "k": 3}, 1e-3)
    assert not config.keys() & {"lasvad", "tacnet", "mil", "untidy-head"}


def test_the_example_head_resumes_to_the_same_weights(setup, tmp_path, monkeypatch):
    videos, options, run = setup
    training_step, steps = TopK.training_step, []

    def stopping(*arguments):
        steps.append(None)
        if len(steps) == 12:
            raise KeyboardInterrupt
        return training_step(*arguments)

    monkeypatch.setattr(TopK, "training_step", stopping)
    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path, config=CONFIG, **options)
    with pytest.raises(InputError, match=r"topk\.k: 3, not 4"):
        train(videos, tmp_path, config=CONFIG | {"topk": {"width": 32, "k": 4}}, **options)
    train(videos, tmp_path, config=CONFIG | {"checkpoint_seconds": None, "mil": {"dropout": 0}}, **options)
    torch.testing.assert_close(
        *(load_file(f / "weights.safetensors") for f in (run, tmp_path)), atol=0, rtol=0
    )
    assert (run / "metrics.jsonl").read_text() == (tmp_path / "metrics.jsonl").read_text()


def test_the_example_head_finetunes_and_detects(tiny, tmp_path):
    videos = motion_videos(tmp_path, {"train": 4, "val": 2, "test": 2})
    config = {"head": "topk", "epochs": 1, "backbone": {"blocks": 1, "always_keep": True}}
    run = train(videos, tmp_path / "run", **tiny, config=config, finetune=True, progress=False).run
    assert inspect(run)["backbone"] == "finetuned"
    assert not detect(videos[-1].path, tmp_path / "found", model=run, progress=False).failed


def test_without_its_plugin_a_run_can_be_inspected_but_not_used(setup, tmp_path, caplog):
    videos, options, run = setup
    run = shutil.copytree(run, tmp_path / "run")
    (run / "run.json").write_text((run / "run.json").read_text().replace('"topk"', '"os.path"'))
    assert inspect(run)["config"]["os.path"] == {"width": 32, "k": 3}
    assert not caplog.records
    with pytest.raises(InputError, match=r"'os\.path'.* --plugin"):
        Detector(run)
    with pytest.raises(InputError, match=r"'os\.path'.* --plugin"):
        train(videos, run, head="os.path", config={"os.path": {"width": 32}}, **options)


def test_a_head_with_tensors_outside_its_state_dict_scores_as_it_validated(setup, tmp_path):
    videos, options, _ = setup
    outcome = train(
        videos, tmp_path, head="untidy-head", epochs=2, config={"site_model": False}, **options
    ).outcome
    held_out = json.loads((tmp_path / "run.json").read_text())["val"]
    rows = [replace(video, split="test") for video in videos if video.id in held_out]
    again = evaluate(rows, model=tmp_path, store=options["store"], resamples=0)
    assert again.auc == pytest.approx(outcome.validation["auc"])
    (found,) = Detector(tmp_path).detect([Store(options["store"])[videos[0].id]])
    assert found.class_scores.shape[1] == 3


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("forward", lambda self, features, mask: mask.float(), r"forward returns a tensor .* not Scores"),
        (
            "forward",
            lambda self, features, mask: Scores(mask[..., None]),
            r"anomaly .* not \(videos, steps\)",
        ),
        ("forward", lambda self, features, mask: Scores(mask * 3.0), "not within 0 to 1"),
        ("forward", lambda self, features, mask: Scores(mask * 1.0, features), "classes with normal"),
        ("training_step", lambda *_: {"cost": torch.ones(())}, "not a dict with a 'loss'"),
        ("training_step", lambda *_: {"loss": torch.ones(4)}, "not a scalar tensor"),
        ("training_step", lambda *_: {"loss": torch.ones(())}, "no gradient"),
        ("training_step", Head.training_step, "has no training_step"),
    ],
)
def test_a_breach_of_the_contract_is_named(setup, tmp_path, monkeypatch, method, wrong, message):
    videos, options, _ = setup
    monkeypatch.setattr(TopK, method, wrong)
    with pytest.raises(InputError, match=f"the head 'topk': .*{message}"):
        train(videos, tmp_path, head="topk", **options)
    assert not (tmp_path / "run.json").exists()


def test_a_plugins_settings_are_checked_like_ours():
    assert TrainConfig(topk={"k": 5}).topk.k == load_config(TrainConfig(topk={"k": 5})).topk.k == 5
    assert (TrainConfig().topk.k, TrainConfig(lasvad={"width": 8}).lasvad.width) == (3, 8)
    for config, message in [
        ({"topk": {"widht": 1}}, "did you mean 'topk.width'"),
        ({"k": 1}, "did you mean 'topk.k'"),
        ({"topk": {"k": "many"}}, "topk.k is 'many'"),
        ({"head": "mine", "mine": {}}, "unknown head 'mine'.* --plugin"),
    ]:
        with pytest.raises(InputError, match=message):
            load_config(config)
        with pytest.raises(ValueError, match="validation error"):
            TrainConfig(**config)


@pytest.mark.parametrize("name", ["seed", "events", "copy"])
def test_a_head_cannot_take_the_name_of_a_setting(name):
    register_head(name)(TopK)
    assert load_config({"seed": 3}).seed == 3
    with pytest.raises(InputError, match="rename it"):
        load_config(head=name)


def test_a_heads_config_must_be_a_head_config():
    with pytest.raises(PluginError, match="subclass of HeadConfig"):
        register_head("plain")(type("Plain", (Head,), {"Config": dict}))
