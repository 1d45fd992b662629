"""What the report costs: the CPU time that it adds to `detect`, and how quickly a large page answers.

python benchmarks/report.py DATASET STORE     # a store that holds the dataset's features
python benchmarks/report.py --videos 5000     # made-up scores; needs Chromium and playwright
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from lasvad.data import Timeline, Video
from lasvad.pipeline import detect
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.reports.detections import write_detection_page
from lasvad.pipeline.reports.reported_video import ReportedVideo

CLASSES = ["normal", "fire"]
ACTIONS = {
    "next event": "KEYS.n()",
    "a verdict": "KEYS.x({})",
    "the slider": "setThreshold(data.thresholds[data.thresholds.indexOf(data.threshold) + 1])",
    "the filter": "filter.value = '12 fire'; filter.oninput()",
}


def cpu_seconds() -> float:
    """Return the CPU time of this process and of the decoders that have ended."""
    return sum(os.times()[:4])


def megabytes(*paths: Path) -> float:
    return sum(path.stat().st_size for path in paths) / 1e6


def added_to_detect(dataset: str, store: str, folder: Path) -> None:
    for name, report in [
        ("warming up", False),
        ("no report", False),
        ("report", True),
        ("report again", True),
    ]:
        began = cpu_seconds()
        result = detect(dataset, folder, store=store, report=report, progress=False)
        print(f"{name:<14}{cpu_seconds() - began:6.1f} CPU-seconds")
    minutes = sum(video.timeline.seconds[-1, 1] for video in result.videos.values()) / 60
    page, media = megabytes(folder / "report.html"), megabytes(*folder.glob("report-media/*"))
    print(f"{result!r}, {minutes:.1f} minutes; page {page:.1f} MB, report-media {media:.1f} MB")


def made_up(number: int, minutes: float) -> ReportedVideo:
    """Make a video whose score wanders, and passes 0.5 every ten minutes or so."""
    timeline = Timeline.strided(np.arange(int(minutes * 120) + 1) / 2, 1)
    noise = np.random.default_rng(number).normal(size=len(timeline) + 8)
    log_odds = np.convolve(noise, np.ones(9), "valid") / 2 - 4.2
    scores = VideoScores(f"{number}.mp4", timeline, (1 / (1 + np.exp(-log_odds))).astype(np.float32), None)
    return ReportedVideo(
        Video(scores.id, Path(scores.id)), scores, scores.find_events(CLASSES, EventConfig(), 0.5)
    )


def large_page(video_count: int, minutes: float, folder: Path) -> None:
    from playwright.sync_api import sync_playwright

    videos = [made_up(number, minutes) for number in range(video_count)]
    began = cpu_seconds()
    write_detection_page(
        videos, folder, CLASSES, EventConfig(), 0.5, model=None, failed={}, clips={}, progress=False
    )
    page = folder / "report.html"
    event_count = sum(len(video.events) for video in videos)
    print(f"{event_count:,} events; {megabytes(page):.1f} MB in {cpu_seconds() - began:.1f} CPU-seconds")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def page_cpu_seconds() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

        for name, script in {"opening": None, **ACTIONS}.items():
            began = page_cpu_seconds() if script else 0  # a new page counts from zero
            if script:
                tab.evaluate(f"() => {{ {script}; }}")
            else:
                tab.goto(page.as_uri())
            tab.evaluate("new Promise(requestAnimationFrame)")
            print(f"{name:<14}{1000 * (page_cpu_seconds() - began):6.0f} ms of the page's thread")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("store", nargs="?")
    parser.add_argument("--videos", type=int, default=5000)
    parser.add_argument("--minutes", type=float, default=2, help="the length of each made-up video")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.dataset:
            added_to_detect(options.dataset, options.store, Path(folder))
        else:
            large_page(options.videos, options.minutes, Path(folder))


if __name__ == "__main__":
    main()
