"""Made-up detections for a report, and a user's actions on its page."""

import csv
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from lasvad.data import Timeline, Video
from lasvad.pipeline import Event
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.reports.clips import write_clips
from lasvad.pipeline.reports.detections import write_detection_page
from lasvad.pipeline.reports.indexes import Indexes
from lasvad.pipeline.reports.reported_video import ReportedVideo

from .videos import shown_numbers

ODD_NAME = "=<script>alert(1) \"q' #1 50%20 a?b --> $x^$ {{7}} 火事 пожар.mp4"
ODD_CLASS = "</script><img src=x onerror=alert(1)> --> $\\bad$ & 火"
CLASSES = ["normal", "fire", "road_accident"]


def installed(*names, required_by="LASVAD_REQUIRE_BROWSER"):
    """The first of these programs that is on the path."""
    executable = next(filter(None, map(shutil.which, names)), None)
    if not executable:
        if os.environ.get(required_by):
            pytest.fail(f"{required_by} is set, but no {names[0]} is on PATH")
        pytest.skip(f"needs {names[0]}")
    return executable


def subject(path, edge_seconds, *ranges, label="fire", peaks=None, **fields):
    """Scores that are high in `ranges` of frames, with an event for each."""
    timeline = Timeline.strided(edge_seconds, 16)
    scores = np.full(len(timeline), 0.1, np.float32)
    events = []
    for (start, end), peak in zip(ranges, peaks or [0.9] * len(ranges), strict=True):
        scores[start // 16 : -(-end // 16)] = peak
        events.append(Event(label, *edge_seconds[[start, end]], start, end, 0.8, peak))
    return ReportedVideo(
        Video(path.name, path), VideoScores(path.name, timeline, scores, None, **fields), events
    )


def write_page(folder, subjects, clips=False, failed=None):
    folder.mkdir(parents=True, exist_ok=True)
    indexes = Indexes()
    cut = write_clips(subjects, folder / "clips", False, indexes) if clips else {}
    options = {
        "model": folder / "run",
        "failed": failed or {},
        "clips": cut,
        "indexes": indexes,
        "progress": False,
    }
    write_detection_page(subjects, folder, CLASSES, EventConfig(), 0.5, **options)


def page_data(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def choose(tab, video_id):
    tab.locator("#list").get_by_title(video_id, exact=True).click()


def click_timeline(tab, fraction):
    width = tab.locator("#timeline").bounding_box()["width"]
    tab.click(".plot", position={"x": fraction * width, "y": 40})


def drag_timeline(tab, start_fraction, end_fraction):
    tab.locator(".plot").scroll_into_view_if_needed()
    box = tab.locator(".plot").bounding_box()
    tab.mouse.move(box["x"] + start_fraction * box["width"], box["y"] + 40)
    tab.mouse.down()
    tab.mouse.move(box["x"] + end_fraction * box["width"], box["y"] + 40, steps=2)
    tab.mouse.up()


def slide_to(tab, threshold):
    tab.fill("#threshold", str(tab.evaluate("data.thresholds").index(threshold)))


def playhead_seconds(tab):
    return float(tab.get_attribute("#timeline", "aria-valuenow"))


def number_in(screenshot):
    pixels = np.array(Image.open(io.BytesIO(screenshot)).convert("RGB"))
    return shown_numbers(pixels.transpose(2, 0, 1)[None])[0]


def frame_on_screen(tab):
    """The number that the player shows, and its time on the video's clock."""
    tab.wait_for_function("() => player.readyState >= 2 && !player.seeking")
    style = (
        "video { width: 96px !important; height: 64px !important; object-fit: fill !important; margin: 20px }"
    )
    return number_in(tab.locator("#player").screenshot(style=style)), tab.evaluate(
        "loaded.start + player.currentTime"
    )


def save_reviews(tab, path):
    """Saves the marks as a user does, and returns the file's rows."""
    with tab.expect_download() as download:
        tab.click("#save")
    assert download.value.suggested_filename == "reviews.csv"
    download.value.save_as(path)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))
