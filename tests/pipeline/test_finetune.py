"""Training from raw video, on one process and on two."""

import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers.motion_task import motion_videos
from helpers.stores import labelled_store
from safetensors.torch import load_file

from lasvad.data import InputError
from lasvad.extract import extract
from lasvad.models.registry import load_plugin
from lasvad.pipeline import Detector, evaluate, inspect, train
from lasvad.pipeline.cli import summaries
from lasvad.pipeline.training import finetuning, trainer
from lasvad.pipeline.training.frozen import FrozenStage
from lasvad.pipeline.training.ranks import Ranks
from lasvad.pipeline.training.selection import chosen_finetuning_epoch
from lasvad.pipeline.training.validation import Validation

BACKBONE = {"epochs": 2, "batch_size": 6, "learning_rate": 1e-3, "blocks": 1, "always_keep": True}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return motion_videos(tmp_path_factory.mktemp("motion"), {"train": 12, "val": 6, "test": 6})


def settings(tiny, **backbone):
    config = {"epochs": 4, "lasvad": {"width": 16, "text_temperature": 0.1}, "backbone": BACKBONE | backbone}
    return {**tiny, "config": config, "finetune": True, "device": "cpu", "progress": False}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, videos, tiny):
    return train(videos, tmp_path_factory.mktemp("tuned"), **settings(tiny))


def assert_same_run(left, right, atol=0.0):
    for name in ("weights.safetensors", "backbone.safetensors"):
        if (left / name).exists() or (right / name).exists():
            torch.testing.assert_close(load_file(left / name), load_file(right / name), atol=atol, rtol=0)
    losses = (
        [
            json.loads(line)["train"].get("loss", 0)
            for line in (run / "metrics.jsonl").read_text().splitlines()
        ]
        for run in (left, right)
    )
    np.testing.assert_allclose(*losses, atol=atol, rtol=0)


def test_a_finetuned_run_is_complete(tuned, videos, tiny, tmp_path):
    run = shutil.copytree(tuned.run, tmp_path / "moved")
    summary = inspect(run)
    assert (summary["backbone"], summary["backbone_steps"]) == ("finetuned", 4)
    before, after = load_file(tiny["weights"]), load_file(run / "backbone.safetensors")
    changed = {".".join(key.split(".")[:4]) for key in before if not torch.equal(before[key], after[key])}
    assert changed == {
        f"visual.{name}" for name in ("transformer.resblocks.1", "ln_post.weight", "ln_post.bias", "proj")
    }

    store = extract(videos, tmp_path / "store", weights=run, progress=False).store
    assert store.recipe == summary["recipe"] != inspect(run / "features")["recipe"]
    again = evaluate(videos, tmp_path / "out", model=run, split="val", resamples=0)
    assert again.auc == pytest.approx(tuned.outcome.validation["auc"])
    detector = Detector(run)
    np.testing.assert_allclose(
        detector(videos[0].path).scores, next(detector.score([store[videos[0].id]])).scores
    )
    assert train(videos, run, **settings(tiny)).outcome == tuned.outcome

    with pytest.raises(InputError, match=r"another recipe \(weights_sha256"):
        evaluate(videos, model=run, store=run / "features")
    with pytest.raises(InputError, match=r"another recipe \(weights_sha256"):
        extract(videos, run / "features", weights=run)
    with pytest.raises(InputError, match="not the weights behind"):
        Detector(run, weights=tiny["weights"])
    (run / "backbone.safetensors").unlink()
    with pytest.raises(InputError, match=r"backbone\.safetensors: missing or damaged"):
        Detector(run)


def test_a_finetune_that_does_not_win_leaves_the_frozen_model(videos, tiny, tmp_path, monkeypatch):
    validate = finetuning.FinetuneStage.validate
    monkeypatch.setattr(
        finetuning.FinetuneStage,
        "validate",
        lambda self, model, epoch: replace(validate(self, model, epoch), frozen=(1, 0) if epoch else None),
    )
    result = train(videos, tmp_path / "tuned", **settings(tiny, always_keep=False))
    frozen = train(videos, tmp_path / "frozen", **settings(tiny) | {"finetune": False})
    assert "keeps the frozen one" in summaries.training(result)
    kept, plain = inspect(result.run), inspect(frozen.run)
    assert (kept["backbone"], kept["backbone_steps"], plain["backbone_steps"]) == ("frozen", 4, 0)
    assert (kept["recipe"], kept["threshold"]) == (plain["recipe"], plain["threshold"])
    scores = Detector(result.run)(videos[0].path).scores  # the run carries the weights it was given
    np.testing.assert_array_equal(
        scores, Detector(frozen.run, weights=tiny["weights"])(videos[0].path).scores
    )


def test_without_validation_the_last_finetuned_epoch_is_kept(videos, tiny, tmp_path):
    options, epochs = settings(tiny, always_keep=False), []
    options["config"] |= {"val_fraction": 0, "epochs": 1}
    result = train(videos, tmp_path, **options, on_epoch=epochs.append)
    assert [(epoch.stage, epoch.number) for epoch in epochs] == [
        ("train", 1),
        ("finetune", 1),
        ("finetune", 2),
    ]
    assert (result.outcome.backbone, result.outcome.finetuning.finetuned_validation) == ("finetuned", {})
    assert "Kept the last epoch, 2 of finetuning" in summaries.training(result)


def test_only_a_gain_over_the_frozen_model_counts():
    def choice(*results, always=False):
        history = [
            Validation(
                {"auc": auc, "within_video_auc": None}, loss, 0.5, 9, frozen=(0.8, 1) if epoch else None
            )
            for epoch, (auc, loss) in enumerate([(0.8, 1), *results])
        ]
        return chosen_finetuning_epoch(history, always)

    assert (choice((0.7, 0.1), (0.8, 1)), choice((0.8, 0.9)), choice((0.9, 2), (0.85, 0.1))) == (0, 1, 1)
    assert (choice(always=True), choice((0.6, 1), (0.7, 1), always=True)) == (0, 2)


@pytest.mark.parametrize(
    ("owner", "name", "stop_at", "total"),
    [
        (FrozenStage, "backward", 2, 13),
        (finetuning.FinetuneStage, "backward", 2, 5),
        (finetuning.FinetuneStage, "backward", 3, 5),
        (finetuning.FinetuneStage, "validate", 2, 4),
        (trainer.Trainer, "fit", 2, 4),
    ],
)
def test_a_run_stopped_anywhere_resumes_to_the_same_result(
    tuned, videos, tiny, tmp_path, monkeypatch, owner, name, stop_at, total
):
    """Three heads take 4 steps each, and then the backbone 2 steps an epoch and 3 validations."""
    method, calls = getattr(owner, name), []

    def stopping(*arguments):
        calls.append(method(*arguments))
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(owner, name, stopping)
    options = settings(tiny)
    options["config"]["checkpoint_seconds"] = 0
    shutil.copytree(tuned.run / "features", tmp_path / "features")
    with pytest.raises(KeyboardInterrupt):
        train(videos, tmp_path, **options)
    assert train(videos, tmp_path, **options).outcome == tuned.outcome
    assert len(calls) == total  # only the lost one is done again
    assert_same_run(tuned.run, tmp_path)


def test_videos_that_become_unreadable_are_reported_and_left_out(tuned, videos, tiny, tmp_path, monkeypatch):
    gone, emptied, swapped = (replace(videos[n], path=tmp_path / videos[n].id) for n in (0, 13, 3))
    for video in (emptied, swapped):
        shutil.copy(videos[0].path.with_name(video.id), video.path)
    plain, batches = finetuning.FinetuneStage.batches, []

    def spoiling(*arguments):
        shutil.copy(videos[5].path, swapped.path)
        emptied.path.write_bytes(b"")
        for batch in plain(*arguments):
            batches.append(batch)
            yield batch

    monkeypatch.setattr(finetuning.FinetuneStage, "batches", spoiling)
    listed = {video.id: video for video in [*videos, gone, emptied, swapped]}.values()
    options = settings(tiny) | {"recipe": None, "store": tuned.run / "features"}
    failed = train(list(listed), tmp_path / "run", **options).failed
    assert failed.keys() == {gone.id, emptied.id, swapped.id}
    assert ("no such file" in failed[gone.id], "has changed" in failed[swapped.id]) == (True, True)
    seen = sorted(video_id for batch in batches for video_id in batch.video_ids)
    assert seen == sorted([video.id for video in videos[:12] if video.id not in failed] * 2)


def test_finetuning_without_the_videos_is_refused_at_once(tuned, videos, tiny, tmp_path):
    moved = [replace(video, path=tmp_path / video.id) for video in videos]
    with pytest.raises(InputError, match="--finetune reads the videos"):
        train(moved, tmp_path / "run", **settings(tiny) | {"recipe": None, "store": tuned.run / "features"})
    assert not (tmp_path / "run").exists()


def test_a_backbone_that_diverges_stops_the_run_and_spares_its_checkpoint(videos, tiny, tmp_path):
    with pytest.raises(
        InputError, match=r"feature_length stopped being finite on train-.*backbone.learning_rate"
    ):
        train(videos, tmp_path, **settings(tiny, learning_rate=1e30))
    assert all(t.isfinite().all() for t in load_file(tmp_path / "checkpoint-finetune.safetensors").values())


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_takes_nearly_the_same_steps(tuned, videos, tiny, tmp_path, precision):
    assert inspect(train(videos, tmp_path, **settings(tiny, precision=precision)).run)["backbone_steps"] == 4
    start = load_file(tiny["weights"])["visual.proj"]
    full, mixed = (
        load_file(run / "backbone.safetensors")["visual.proj"] - start for run in (tuned.run, tmp_path)
    )
    assert 0.8 < torch.cosine_similarity(full.flatten(), mixed.flatten(), dim=0) < 1


@pytest.mark.parametrize("head", ["mil", "tacnet"])
def test_i3d_finetunes_with_its_batch_norms_statistics_frozen(videos, tmp_path, head):
    recipe = {"base": "xd", "crops": 1, "short_side": 32, "crop_size": 32}
    config = {"backbone": BACKBONE | {"epochs": 1, "learning_rate": 1e-5}}
    train(
        videos, tmp_path, recipe=recipe, weights="random", head=head, epochs=2, finetune=True, config=config
    )
    before = load_file(f"{os.environ['LASVAD_CACHE']}/weights/random-i3d-inception.safetensors")
    after = load_file(tmp_path / "backbone.safetensors")
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {key for key in before if key.startswith("Mixed_5c") and "running" not in key}


TORCHRUN_SCRIPT = """
import pickle, sys
import open_clip
from lasvad.models.registry import load_plugin
from lasvad.pipeline import train
from lasvad.pipeline.training import finetuning, frozen

open_clip.add_model_config(sys.argv[1])
load_plugin(sys.argv[3])

def checked(validate):
    def with_equal_weights(stage, *arguments):
        first, second = stage.ranks.gathered(stage.model.state_dict())
        assert all(first[name].equal(second[name]) for name in first)
        return validate(stage, *arguments)
    return with_equal_weights

for stage in (frozen.FrozenStage, finetuning.FinetuneStage):
    stage.validate = checked(stage.validate)
for videos, run, options in pickle.load(open(sys.argv[2], "rb")):
    train(videos, run, **options)
"""


def test_two_processes_match_one(videos, tiny, tmp_path, threads):
    threads(1)  # as torchrun gives each process, so that only the sharing differs
    rows, store = labelled_store(tmp_path / "store", tiny)
    frozen = {
        "store": store.path,
        "weights": tiny["weights"],
        "epochs": 3,
        "device": "cpu",
        "progress": False,
    }
    config = {"batch_size": 10, "lasvad": {"width": 16, "prototype_threshold": 0.3}}
    plugin = Path(__file__).parents[1] / "helpers" / "untidy_head.py"
    load_plugin(plugin)
    heads = ("lasvad", "tacnet", "rtfm", "mil", "untidy-head")
    jobs = {head: (rows, frozen | {"head": head, "config": config}) for head in heads}
    jobs["long"] = rows, frozen | {"head": "mil", "config": config | {"max_steps": 4}}
    jobs["finetuned"] = videos, settings(tiny, chunk_size=5, learning_rate=1e-4)
    # One process then has fewer videos than the other.
    extract(videos, tmp_path / "features", **tiny, progress=False)
    jobs["uneven"] = (
        [replace(videos[0], path=tmp_path / "gone.mp4"), *videos[1:]],
        jobs["finetuned"][1] | {"head": "mil", "recipe": None, "store": tmp_path / "features"},
    )
    (tmp_path / "script.py").write_text(TORCHRUN_SCRIPT)
    (tmp_path / "jobs").write_bytes(
        pickle.dumps([(v, tmp_path / "two" / n, o) for n, (v, o) in jobs.items()])
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    arguments = [tmp_path / "script.py", tiny["weights"].with_name("tiny-clip.json"), tmp_path / "jobs"]
    subprocess.run(
        [*torchrun, f"--master-port={port}", *arguments, plugin],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=300,
    )
    for name, (listed, options) in jobs.items():
        train(listed, tmp_path / "one" / name, **options)
        assert_same_run(tmp_path / "one" / name, tmp_path / "two" / name, atol=2e-4)
    assert load_file(tmp_path / "two/finetuned/weights.safetensors")["intention.prototypes"].any()


def test_c3d_and_tacnet_learn_motion_from_random_weights(tmp_path):
    videos = motion_videos(tmp_path, {"train": 8, "val": 4, "test": 8})
    options = {"recipe": {"base": "c3d", "segments": 4}, "weights": "random", "head": "tacnet"}
    config = {"epochs": 40, "backbone": {"epochs": 1, "batch_size": 4, "always_keep": True}}
    run = train(videos, tmp_path / "run", **options, finetune=True, config=config).run
    assert inspect(run)["backbone_steps"] == 2
    assert evaluate(videos, tmp_path / "out", model=run, resamples=0).video_auc > 0.9


def test_a_video_that_was_left_out_is_still_reported_after_resuming(
    tuned, videos, tiny, tmp_path, monkeypatch
):
    late = replace(videos[0], path=tmp_path / "late.mp4")
    options = settings(tiny) | {"recipe": None, "store": tuned.run / "features"}
    with monkeypatch.context() as patch:
        patch.setattr("lasvad.pipeline.training.fitting.save_weights", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            train([late, *videos[1:]], tmp_path / "run", **options)
    shutil.copy(videos[0].path, late.path)
    (tmp_path / f"run/.{'0' * 16}.partial").touch()
    assert list(train([late, *videos[1:]], tmp_path / "run", **options).failed) == [late.id]
    assert not list(tmp_path.glob("run/*.partial"))


def test_too_many_processes_are_refused_before_any_work(videos, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("lasvad.pipeline.training.job.join", lambda device: (Ranks(0, 7), device))
    with pytest.raises(InputError, match=r"7 processes .* backbone\.batch_size"):
        train(videos, tmp_path / "run", **settings(tiny))
    assert not (tmp_path / "run").exists()
