"""The commands as users run them, from raw video."""

import ast
import csv
import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import yaml
from helpers.checkpoint_files import write_random_checkpoint
from helpers.videos import numbered_frame, write_video

from lasvad.data import read_dataset
from lasvad.data.interchange.formats import LAYOUTS
from lasvad.extract.recipe import Recipe, shipped_recipes
from lasvad.extract.video.probe import DECODERS
from lasvad.models.heads.registry import HEADS
from lasvad.models.weights.downloads import PUBLISHED
from lasvad.pipeline import Detector
from lasvad.pipeline.cli import commands as cli
from lasvad.pipeline.cli import options
from lasvad.pipeline.evaluation.protocols import PROTOCOLS

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lasvad(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            cli.main([str(argument) for argument in arguments])
        output, errors = capsys.readouterr()
        assert stop.value.code == status, errors
        return json.loads(output) if "--json" in arguments else output + errors

    return call


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """In a `=red` video, frames 32 to 64 turn red."""
    folder = tmp_path_factory.mktemp("videos")
    for number in range(20):
        frames = [numbered_frame(frame + 100 * number, 64, 64) // 4 + 96 for frame in range(96)]
        if number % 2:
            frames[32:64] = [frame * np.uint8([1, 0, 0]) for frame in frames[32:64]]
        write_video(
            folder / ("=red" if number % 2 else "Normal") / f"{number}.mp4",
            frames,
            options={"preset": "ultrafast"},
        )
    return folder


def test_from_raw_video_to_events(lasvad, videos, tiny):
    weights = ["--weights", tiny["weights"]]
    before = sorted(videos.rglob("*"))
    Path("config.yaml").write_text("learning_rate: 1e-3\npatience: 40")
    assert "validation videos" in lasvad(
        "train", videos, "-o", "run", "--recipe", tiny["recipe"], "--config", "config.yaml", *weights
    )
    assert lasvad("inspect", "run", "--json")["finished"]
    assert "snippets: 120" in lasvad("inspect", "run/features")

    figures = lasvad("evaluate", videos, "--model", "run", "--store", "run/features", "--json")
    assert (figures["video_auc"], figures["auc"], figures["map"]) == (1, None, None)
    assert len(figures["shared_with_training"]) == 20

    red, normal = videos / "=red/1.mp4", videos / "Normal/0.mp4"
    assert "=red, peak" in lasvad("detect", red, normal, "-o", "out", "--model", "run", *weights)
    (event,) = csv.DictReader(Path("out/events.csv").read_text().splitlines())
    assert (event["video"], event["label"]) == ("1.mp4", "'=red")
    assert int(event["start_frame"]) <= 32 < 64 <= int(event["end_frame"])
    assert float(event["end_seconds"]) == pytest.approx(int(event["end_frame"]) / 25)
    with np.load("out/scores.npz") as scores:
        in_python = Detector("run", weights=tiny["weights"])(red)
        np.testing.assert_allclose(scores["1.mp4"], in_python.timeline.per_frame(in_python.scores), atol=1e-5)
    quiet = lasvad("detect", red, "-o", "out", "--model", "run", "--threshold", 1, "--json")
    assert quiet["videos"][0]["events"] == []
    assert sorted(videos.rglob("*")) == before
    assert (
        lasvad("evaluate", videos, "--model", "run", "--store", "run/features", "--split", "val", "--json")[
            "videos"
        ]
        == 4
    )

    # Another video under a stored id neither replaces the run's features nor gets their scores.
    shards = sorted(Path("run/features").iterdir())
    write_video(Path("other/Normal/0.mp4"))
    other = lasvad("detect", "other", "--model", "run", "--store", "run/features", "--json", *weights)
    assert [video["frames"] for video in other["videos"]] == [40]
    assert sorted(Path("run/features").iterdir()) == shards
    Path("gone.csv").write_text("video\n1.mp4\n")
    assert "no such file" in lasvad("detect", "gone.csv", "-o", "out", "--model", "run", *weights, status=2)


def test_extract_export_import_compare(lasvad, videos, tiny):
    lasvad(
        "extract",
        videos,
        "-o",
        "store",
        "--recipe",
        tiny["recipe"],
        "--weights",
        tiny["weights"],
        "--crops",
        5,
    )
    lasvad("export", "store", "-o", "npy")
    assert np.load("npy/Normal/0.mp4.npy").shape == (6, 5, 32)
    assert "20 imported" in lasvad("import", videos, "--features", "npy", "-o", "again")
    assert "20 same" in lasvad("compare", "store", "again")
    lasvad("train", videos, "-o", "run", "--store", "again", "--head", "mil", "--epochs", 2)
    assert "features were imported" in lasvad("detect", videos, "--model", "run", status=2)


def test_manifest_counts_the_frames_of_the_videos(lasvad):
    names = {"Train": "Fighting/a.mp4", "Test": "Normal/b.mp4"}
    for split, name in names.items():
        write_video(Path("videos") / name, 20)
        Path(f"Anomaly_{split}.txt").write_text(name)
    Path("Temporal_Anomaly_Annotation.txt").write_text("b.mp4 Normal -1 -1 -1 -1")
    result = lasvad(
        "manifest", "ucf-crime", "--annotations", ".", "--videos", "videos", "-o", "m.csv", "--json"
    )
    assert result["frames"] == {"train": 20, "test": 20}


def test_one_unreadable_video_does_not_stop_the_others(lasvad, tiny):
    write_video(Path("in/good.mp4"))
    Path("in/bad.mp4").write_text("<html>")
    text = lasvad(
        "extract", "in", "-o", "store", "--recipe", tiny["recipe"], "--weights", tiny["weights"], status=1
    )
    assert "1 extracted" in text
    assert "failed: in/bad.mp4: not a video" in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("extract nowhere -o s", "nowhere: no such file or folder"),
        ("extract v.mp4", "Missing option '-o'"),
        ("extract v.mp4 -o v.mp4", "v.mp4: is a file"),
        ("extract v.mp4 -o s --crops 4", "'--crops': '4' is not one of"),
        ("extract v.mp4 -o s --device cuda:99", "'cuda:99' is not available"),
        ("extract v.mp4 -o s --device cpu --decoder nvdec", "needs a CUDA device"),
        ("extract v.mp4 -o s --weights w.pt", "w.pt: no such file"),
        ("extract v.mp4 -o s --weights v.mp4", "v.mp4: "),
        ("train v.mp4 -o r", "no label for v.mp4"),
        ("train v.mp4 -o r --epochs 0", "'--epochs': 0 is not in the range"),
        ("detect v.mp4 --model .", ".: no run here"),
        ("detect v.mp4 --model . --recipe clip", "a run has its own recipe"),
        ("detect v.mp4 --model . --model ..", "--model is given 2 times"),
        ("detect v.mp4 --store .", "no feature store here, but v.mp4"),
        ("extract v.mp4 -o s --recipe tacnet --crops 3", "3 crops would repeat one another"),
        ("train v.mp4 -o r --blocks 3", "add --finetune"),
        ("extract v.mp4 -o s --recipe i3d --weights random --fast", "has no fast form"),
        ("evaluate v.mp4 --protocol mine", "'mine' is not one of"),
        ("inspect .", "neither a store nor a run"),
        ("export . -o e", "no feature store here"),
    ],
)
def test_bad_input_gets_one_line(lasvad, command, message):
    write_video(Path("v.mp4"), 2)
    (line,) = lasvad(*command.split(), status=2).splitlines()
    assert line.startswith("error: ")
    assert message in line


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "train --help",
        "extract nowhere -o s",
        *(
            f"extract . -o s {option}"
            for option in ("--recipe clpi", "--device gpu", "--part 3/2", "--weights w")
        ),
        *(
            f"train . -o r {option}"
            for option in ("--head mine", "--config c.yaml", "--epochs 0", "--seed 1 --seed 2")
        ),
        *(f"detect . {option}" for option in ("--model r", "--threshold 2", "--decoder cv2")),
    ],
)
def test_help_and_mistaken_arguments_import_nothing_heavy(command, tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "lasvad.pipeline", *command.split()]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == (0 if "--help" in command else 2)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert imported & {"click", "torch", "numpy", "av", "pydantic"} == {"click"}


def test_the_command_lines_choices_are_those_of_the_functions():
    def choices(command, name):
        return {
            *next(
                option for option in cli.lasvad.commands[command].params if option.name == name
            ).type.choices
        }

    built_in = {name for name, head in HEADS.classes().items() if head.__module__.startswith("lasvad.")}
    assert {*options.HEADS} == built_in
    assert choices("train", "crops") == {*get_args(Recipe.model_fields["crops"].annotation)}
    assert choices("train", "preset") == {*yaml.safe_load((ROOT / "pipeline/run/presets.yaml").read_text())}
    assert (choices("extract", "decoder"), choices("evaluate", "protocol")) == ({*DECODERS}, {*PROTOCOLS})
    assert (choices("import", "layout"), {*options.RECIPES}) == ({*LAYOUTS}, {*shipped_recipes()})


def test_doctor_says_what_works_and_why_not(lasvad, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setenv("LASVAD_CACHE", str(tmp_path))
    (tmp_path / "weights").mkdir()
    write_random_checkpoint("i3d-r50", PUBLISHED["i3d-r50"].path)
    PUBLISHED["c3d-davidea"].path.write_text("<html>")
    found = lasvad("doctor", "--device", "cpu", "--json")
    assert [found[kind][name]["works"] for kind, name in (("devices", "cpu"), ("decoders", "pyav"))] == [
        True
    ] * 2
    assert found["decoders"]["nvdec"] == {"works": False, "detail": "needs a CUDA device, not cpu"}
    weights = {name.partition(",")[0]: check for name, check in found["weights"].items()}
    assert [name for name, check in weights.items() if check["works"]] == ["i3d"]
    assert "not downloaded yet" in weights["clip"]["detail"]
    assert "c3d.pickle: " in weights["c3d-snippets"]["detail"]
    assert "yes  pyav" in lasvad("doctor")


@pytest.mark.parametrize(
    ("package", "allowed"), [("data", []), ("models", []), ("extract", ["data", "models"])]
)
def test_imports_run_one_way(package, allowed):
    for path in (ROOT / package).rglob("*.py"):
        depth = len(path.relative_to(ROOT).parts)
        assert not re.search(r"^\s*(from|import) lasvad", path.read_text(), re.MULTILINE)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level >= depth:
                assert (node.module or "").partition(".")[0] in allowed, path


@pytest.mark.hub
def test_the_demo_with_real_clip(lasvad):
    result = lasvad("demo", "--json")
    assert result["evaluation"]["auc"] > 0.85
    for video in result["detections"]["videos"]:
        label = video["id"].partition("/")[0]
        assert {event["label"] for event in video["events"]} == {label} - {"normal"}
    assert "Results:" in lasvad("demo")


@pytest.mark.parametrize("head", ["mil", pytest.param("lasvad", marks=pytest.mark.hub)])
def test_a_video_network_feeds_each_head(lasvad, videos, head):
    weights = ["--weights", write_random_checkpoint("i3d-inception", Path("i3d.pt"))]
    Path("small.yaml").write_text("base: xd\ncrops: 1\nshort_side: 32\ncrop_size: 32\n")
    lasvad("train", videos, "-o", "run", "--recipe", "small.yaml", "--head", head, "--epochs", 40, *weights)
    found = lasvad(
        "detect", videos / "Normal/0.mp4", videos / "=red/1.mp4", "--model", "run", "--json", *weights
    )
    assert [(video["id"], bool(video["events"])) for video in found["videos"]] == [
        ("1.mp4", True),
        ("0.mp4", False),
    ]


def test_detect_spares_the_users_files_and_its_own_inputs(lasvad, tiny):
    write_video(Path("site/fire/v.mp4"))
    recipe = ["--recipe", tiny["recipe"], "--weights", "random"]
    detect = ["detect", "-o", "site/fire", *recipe, "--threshold", 0, "--classes", "fire"]
    Path("bad.mp4").write_text("<html>")
    lasvad(*detect, "bad.mp4", status=2)
    Path("site/fire/events.csv").write_text("mine")
    assert "is not from `detect`" in lasvad(*detect, "site", status=2)
    Path("site/fire/events.csv").unlink()

    lasvad("extract", write_video(Path("v.mp4"), 20), "-o", "site/fire/features", *recipe)
    shards = list(Path("site/fire/features").iterdir())
    lasvad(*detect, "site/fire/v.mp4", "--fast")
    lasvad(*detect, "site/fire/v.mp4", "--clips")
    assert list(Path("site/fire/features").iterdir()) == shards
    assert [video.id for video in read_dataset("site")] == ["fire/v.mp4"]
    clip = next(Path("site/fire/clips").glob("*.mp4"))
    assert "an earlier result" in lasvad(*detect, clip, status=2)
    assert clip.exists()
