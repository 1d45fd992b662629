"""What goes into a report: previews within a budget, a ladder of thresholds, and no sender's folder."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.reports import CLASSES, page_data, subject, write_page
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.data import Timeline, Video
from lasvad.pipeline.detection.events import EventConfig
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.reports import ladder, previews
from lasvad.pipeline.reports.privacy import last_name, shown_names, without_folders
from lasvad.pipeline.reports.reported_video import ReportedVideo
from lasvad.pipeline.reports.signature import signatures_of


def wandering(name, snippet_count, seed, threshold=0.5, named=True):
    """A video whose scores rise and fall, with the events that `detect` gives it."""
    random = np.random.default_rng(seed)
    log_odds = np.convolve(random.normal(size=snippet_count + 4), np.ones(5), "valid") - 2
    scores = (1 / (1 + np.exp(-log_odds))).astype(np.float32)
    class_scores = np.column_stack([1 - scores, scores[:, None] * random.dirichlet([1, 1], snippet_count)])
    timeline = Timeline.strided(np.arange(16 * snippet_count - 2) / 10, 16)
    own = VideoScores(name, timeline, scores, class_scores if named else None)
    return ReportedVideo(Video(name, Path(name)), own, own.find_events(CLASSES, EventConfig(), threshold))


def covered(stretches, seconds):
    return any(start <= seconds < end for start, end in stretches)


@settings(max_examples=20)
@given(st.integers(1, 400), st.integers(0, 99), st.floats(0, 1), st.booleans())
def test_every_step_of_the_ladder_has_the_events_that_detect_raises(
    snippet_count, seed, own_threshold, named
):
    video = wandering("v", snippet_count, seed, own_threshold, named)
    built = ladder.build_ladder([video], CLASSES, EventConfig(), own_threshold)
    assert own_threshold in built.thresholds

    def facts(events):
        return sorted((e.start_seconds, e.end_seconds, e.label, e.peak_score) for e in events)

    for threshold in built.thresholds:
        shown = [event for event in built.events[video] if event.lowest <= threshold <= event.highest]
        assert facts(shown) == facts(video.scores.find_events(CLASSES, EventConfig(), threshold))


def test_a_crowded_ladder_loses_its_lowest_steps_and_never_the_reported_events(monkeypatch):
    monkeypatch.setattr(ladder, "MOST_EVENTS", 3)
    video = wandering("v", 400, 0)
    built = ladder.build_ladder([video], CLASSES, EventConfig(), 0.5)
    assert built.thresholds[0] == 0.5
    assert {event.reported for event in built.events[video]} - {None} == set(video.events)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 1500), min_size=1, max_size=5), st.integers(0, 99))
def test_previews_keep_to_the_budget_and_go_to_the_strongest_events(snippet_counts, seed):
    videos = [wandering(str(n), length, seed + n) for n, length in enumerate(snippet_counts)]
    chosen = previews.choose_stretches(videos)
    assert sum(np.diff(stretches).sum() for stretches in chosen.values()) <= previews.BUDGET_SECONDS
    for video, stretches in chosen.items():
        assert np.all(np.diff(np.ravel(stretches)) > 0)
        assert stretches[0][0] >= 0
        assert stretches[-1][1] <= video.edge_seconds[-1]
    events = sorted(((v, e) for v in videos for e in v.events), key=lambda pair: -pair[1].peak_score)
    for video, event in events[: previews.BUDGET_SECONDS // previews.EVENT_SECONDS]:
        assert covered(chosen[video], event.start_seconds)
        assert covered(chosen[video], video.peak_seconds(event))


def test_one_long_event_leaves_previews_for_the_others_and_for_a_video_without_any():
    seconds = np.arange(16 * 8000 + 1) / 16
    long = subject(Path("a"), seconds, (0, 16 * 7000), (16 * 7500, 16 * 7504), peaks=[0.99, 0.6])
    quiet = subject(Path("b"), seconds)
    quiet.scores.scores[4000] = 0.4
    chosen = previews.choose_stretches([long, quiet])
    assert (7498, 7506) in chosen[long]
    assert covered(chosen[quiet], 4000)


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("/home/Jane Doe/a: b/v.mp4: the file is empty; replace it", "the file is empty; replace it"),
        ("v.mp4: not in /home/Jane Doe/store; import its features", "not in store; import its features"),
        ("../../home/jane/s.npz: v.mp4 is missing", "s.npz: v.mp4 is missing"),
        (r"C:\Users\jane\s.npz: v.mp4 is missing", "s.npz: v.mp4 is missing"),
        ("[Errno 13] Permission denied: '/srv/jane/v.mp4'", "[Errno 13] Permission denied: 'v.mp4'"),
        ("3/4 of fire/v.mp4 is lost", "3/4 of fire/v.mp4 is lost"),
    ],
)
def test_a_failure_is_told_without_the_senders_folders(reason, shown):
    assert without_folders(reason, "fire/v.mp4") == shown


def test_names_are_shown_without_the_senders_folders(tmp_path):
    names = shown_names(["/home/jane/a/v.mp4", "/home/jane/ab/v.mp4", "fire/v.mp4"])
    assert list(names.values()) == ["a/v.mp4", "ab/v.mp4", "fire/v.mp4"]
    assert last_name(tmp_path / "run/part/..") == "run"


def test_a_signature_follows_the_content_and_not_the_name_or_the_time(tmp_path):
    content = np.random.default_rng(0).bytes(100_000)
    contents = [content, content, content[:-1] + b"?", content[::-1]]
    for number, own in enumerate(contents):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/1.png").write_bytes(own)
    for name in ("", "1.png"):  # a folder of images, then a file
        videos = [subject(tmp_path / str(number) / name, np.arange(2.0)) for number in range(5)]
        first, copy, *others = signatures_of(videos).values()
        assert first == copy
        assert len({first, *others}) == 3


def test_a_video_on_another_drive_has_no_path_in_the_page(tmp_path, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    shown = subject(tmp_path / "a.mp4", np.arange(41) / 25)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        write_page(tmp_path / "out", [replace(shown, damage=f"{tmp_path}/a.mp4: cut short")])
    (video,) = page_data(tmp_path / "out")["videos"]
    assert (video["path"], video["damage"]) == ("", "cut short")
