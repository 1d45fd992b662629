"""The whole loop: detect or watch, review in a browser, train by the page's own command, and detect again."""

import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers.cameras import FPS, PLUGIN, RECIPE
from helpers.plugins import temporary_encoders
from helpers.reports import choose, drag_timeline, save_reviews
from helpers.videos import write_video
from playwright.sync_api import expect

from lasvad.models import load_plugin
from lasvad.pipeline import Detector, detect, watch
from lasvad.pipeline.cli import main

# To the encoder, a sunset is as good as a fire, and embers are not.
GREY, FIRE, SUNSET, EMBERS = (90, 90, 90), (250, 10, 10), (250, 85, 60), (150, 40, 20)
SECONDS, START_SECONDS, END_SECONDS = 20, 8, 12
UNTRAINED = {"recipe": RECIPE, "classes": "crimson", "progress": False}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    Path("recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    with temporary_encoders():
        load_plugin(PLUGIN)
        yield


def film(path, colour, day=0):
    """Grey footage that shows a colour in its middle. No two days are quite alike."""
    frames = np.full((SECONDS * FPS, 48, 64, 3), GREY, np.uint8)
    frames[START_SECONDS * FPS : END_SECONDS * FPS] = colour
    flicker = np.random.default_rng([day, *colour]).integers(0, 4, (len(frames), 1, 1, 3), np.uint8)
    return write_video(Path(path), list(frames + flicker), fps=FPS, options={"g": str(FPS)})


def alarms(detector, *colours):
    """The classes of the events in new footage of each colour."""
    found = [detector(film("later.mp4", colour, day=9)) for colour in colours]
    return [[event.label for event in detection.events] for detection in found]


def review(tab, folder):
    """Confirms the fires and rejects the rest, by the keys alone."""
    for _ in range(tab.locator(".row").count()):
        tab.keyboard.press("c" if "fire" in tab.inner_text("#name") else "x")
    expect(tab.locator("#status")).to_contain_text("All in the list are reviewed")
    save_reviews(tab, Path(folder, "reviews.csv"))


def train_as_the_page_says(tab, *options, **names):
    _, *arguments = shlex.split(tab.inner_text("#next-step code"))
    with pytest.raises(SystemExit) as stop:
        main([*(names.get(argument, argument) for argument in arguments), *options, "--no-progress"])
    assert stop.value.code == 0
    return Detector(names["NEW_RUN"])


def test_reviews_of_detect_silence_a_false_alarm_and_then_teach_a_missed_event(tmp_path, visit):
    for day in range(2):
        for name, colour in {"fire": FIRE, "sunset": SUNSET, "quiet": GREY}.items():
            film(f"footage/={name}, day {day}.mp4", colour, day)
    assert alarms(Detector(**UNTRAINED), FIRE, SUNSET, EMBERS) == [["crimson"], ["crimson"], []]
    detect("footage", "first out", **UNTRAINED)
    tab = visit(tmp_path / "first out")
    review(tab, "first out")
    options = "--recipe", "recipe.yaml"
    detector = train_as_the_page_says(tab, *options, DATASET="footage", NEW_RUN="run")
    assert alarms(detector, FIRE, SUNSET, EMBERS, GREY) == [["crimson"], [], [], []]

    film("more/embers.mp4", EMBERS)
    detect("more", "out", model="run", progress=False)
    tab = visit(tmp_path / "out")
    choose(tab, "embers.mp4")
    drag_timeline(tab, START_SECONDS / SECONDS, END_SECONDS / SECONDS)
    tab.keyboard.type("cr\n")
    save_reviews(tab, Path("out/reviews.csv"))
    detector = train_as_the_page_says(tab, DATASET="more", RUN="run", NEW_RUN="next-run")
    assert alarms(detector, FIRE, SUNSET, EMBERS, GREY) == [["crimson"], [], ["crimson"], []]


def test_reviews_of_watch_silence_a_false_alarm(tmp_path, visit):
    def watched(folder, day, **detector):
        cameras = [film(f"{day}/fire.mp4", FIRE, day), film(f"{day}/sunset.mp4", SUNSET, day)]
        return sorted(event.camera for event in watch(cameras, folder, **detector) if event.state == "end")

    assert watched("watched", 0, **UNTRAINED) == ["fire.mp4", "sunset.mp4"]
    tab = visit(tmp_path / "watched")
    review(tab, "watched")
    film("videos/normal/quiet.mp4", GREY)
    train_as_the_page_says(tab, "--recipe", "recipe.yaml", DATASET="videos", NEW_RUN="run")
    assert watched("watched", 1, model="run", progress=False) == ["fire.mp4"]
    expect(visit(tmp_path / "watched").locator("#progress")).to_have_text("2 of 3 reviewed")
