"""The manual's `sh` and `python` blocks run, a page at a time, and its `text` blocks name real options."""

import copy
import re
import shlex
import shutil
import signal
from functools import partial
from pathlib import Path

import click
import numpy as np
import pytest
import yaml
from helpers.plugins import temporary_encoders
from helpers.videos import write_video

from lasvad.data import Store
from lasvad.data.datasets.description_files import read_descriptions
from lasvad.extract import extract, load_recipe, recipe
from lasvad.models import load_plugin
from lasvad.pipeline import TrainConfig, manifest
from lasvad.pipeline.cli import commands as cli
from lasvad.pipeline.training import job

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    assert all(language for language, _ in found), f"{page} has a block without a language"
    return [(language, text) for language, text in found if language in languages]


@pytest.fixture(scope="module")
def small_networks(tiny):
    """The recipes that the manual names, on networks and schedules small enough for a test."""
    shipped = copy.deepcopy(recipe.shipped_recipes())
    small = {"pretrained": "random", "short_side": 32, "crop_size": 32}
    shipped["clip"] = small | {"encoder": "tiny-clip"}
    shipped["vadclip"] |= small | {"short_side": 36}
    shipped["c3d"] = small | {"base": "xd", "crops": 1, "segments": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "shipped_recipes", lambda: shipped)
        short = {"min": 2, "max": 2, "finetuning": 1}
        patch.setattr(job, "load_config", partial(job.load_config, auto_epochs=short))
        yield


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_video(folder / "new.mp4")
    for number in range(3):
        for kind, (label, ucf_label) in enumerate({"normal": "Normal", "fire": "Arson"}.items()):
            write_video(folder / f"videos/{label}/{number}.mp4", 40 + 2 * number + kind)
            write_video(folder / f"other-videos/{label}/{number}.mp4", 50 + 2 * number + kind)
            name = f"{ucf_label}/{ucf_label}{number}"
            write_video(folder / f"ucf-videos/{name}.mp4", 64, size=(64, 64 + 4 * number + 2 * kind))
            (folder / "UCFClipFeatures" / ucf_label).mkdir(parents=True, exist_ok=True)
            for crop in range(10):
                values = np.random.default_rng([number, kind, crop]).random((4, 32)).astype(np.float16)
                np.save(folder / f"UCFClipFeatures/{name}__{crop}.npy", values)
    (folder / "annotations").mkdir()
    lists = {
        "Anomaly_Train": "Normal/Normal0.mp4\nNormal/Normal1.mp4\nArson/Arson0.mp4\nArson/Arson1.mp4",
        "Anomaly_Test": "Normal/Normal2.mp4\nArson/Arson2.mp4",
        "Temporal_Anomaly_Annotation": "Normal2.mp4 Normal -1 -1 -1 -1\nArson2.mp4 Arson 10 30 -1 -1",
    }
    for name, text in lists.items():
        (folder / f"annotations/{name}.txt").write_text(text)
    return folder


@pytest.fixture
def own_encoders():
    load_plugin(ROOT / "tests/helpers/example_head.py")  # a head stays registered, so it must stay loaded
    with temporary_encoders():
        yield


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "sh", "python")])
def test_the_examples_run(page, small_networks, own_encoders, users_files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "home"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    names = {}
    if page == "store.md":
        extract("videos", "store")
    if page == "tutorial.md":
        shutil.copytree("other-videos/fire", "footage")
        Path("out").mkdir()
        Path("out/reviews.csv").write_text(
            "video,path,start_seconds,end_seconds,verdict,label\n0.mp4,../footage/0.mp4,0,1,false_alarm,\n"
        )
    if page == "recipes.md":
        manifest("ucf-crime", "ucf.csv", annotations="annotations", videos="ucf-videos")
    for (_, text), name in zip(blocks(page, "py"), ["example_encoder.py", "example_head.py"], strict=False):
        # Other tests load the same plugins, and a name can be registered from only one file.
        Path(name).symlink_to(ROOT / "tests/helpers" / name)
        assert Path(name).read_text() == text
    for language, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(text, names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
            assert program == "lasvad"
            with pytest.raises(SystemExit) as stop:
                cli.main(arguments)
            assert stop.value.code == 0, capsys.readouterr().err
    if page == "store.md":
        np.testing.assert_array_equal(names["features"], Store("store")[names["video"]["id"]].features)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_options_and_links_exist(page):
    for _, text in blocks(page, "text"):
        for command, rest in re.findall(r"lasvad(?:\.pipeline)? (\w+)(.*(?:\n +\[.*)*)", text):
            parameters = cli.lasvad.commands[command].get_params(click.Context(cli.lasvad))
            known = {
                name for parameter in parameters for name in (*parameter.opts, *parameter.secondary_opts)
            }
            assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", rest)) <= known
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manuals_files_are_read_as_it_says(tmp_path):
    ((_, defaults),), ((_, own_recipe),), ((_, descriptions),) = (
        blocks(page, "yaml") for page in ("train.md", "recipes.md", "datasets.md")
    )
    assert yaml.safe_load(defaults) == TrainConfig(tacnet={}, rtfm={}, mil={}).model_dump()
    assert load_recipe(yaml.safe_load(own_recipe)).stride_seconds == 0.5
    (tmp_path / "classes.yaml").write_text(descriptions)
    assert list(read_descriptions(tmp_path / "classes.yaml")) == ["open gate", "normal"]
