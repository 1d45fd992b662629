"""What `detect` and `evaluate` write for people: pages in Chromium, previews, clips, captions, plots."""

import csv
import io
import json
import os
import re
import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers.stores import labelled_store
from helpers.videos import numbered_frame, plain_decode, shown_numbers, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from lasvad.data import InputError, Timeline, Video, read_dataset
from lasvad.data.datasets.video import Interval
from lasvad.data.files.ownership import claim_folder, remove_stale
from lasvad.extract import extract
from lasvad.extract.threads import Stages
from lasvad.extract.video.isolation.process import DecoderProcess
from lasvad.extract.video.timing import frame_times
from lasvad.pipeline import Event, detect, evaluate
from lasvad.pipeline.detection.scorers.base import Scorer
from lasvad.pipeline.detection.video_scores import VideoScores
from lasvad.pipeline.reports import detections, media, page
from lasvad.pipeline.reports.captions import webvtt
from lasvad.pipeline.reports.clips import write_clips
from lasvad.pipeline.reports.mp4 import read_frames
from lasvad.pipeline.reports.plots import CurvePlotter
from lasvad.pipeline.reports.reported_video import ReportedVideo

ODD_NAME = "=<script>alert(1) \"q' #1 50%20 a?b --> $x^$ {{7}} 火事 пожар.mp4"
ODD_CLASS = "</script><img src=x onerror=alert(1)> --> $\\bad$ & 火"
VARIABLE_MILLISECONDS = np.cumsum([0, *[20] * 50, *[100] * 49]).tolist()
UNPLAYABLE = {
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg4.mp4": {"codec": "mpeg4"},
    "hevc.mp4": {"codec": "libx265"},
    "ten-bit.mp4": {"pix_fmt": "yuv420p10le"},
    "stream.ts": {},
    "raw.h264": {},
    "variable.mkv": {"pts": VARIABLE_MILLISECONDS},
    "late-start.mp4": {"pts": list(range(3000, 7000, 40))},
}


@pytest.fixture(scope="module")
def browser():
    executable = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not executable:
        if os.environ.get("LASVAD_REQUIRE_BROWSER"):
            pytest.fail("LASVAD_REQUIRE_BROWSER is set, but no chromium is on PATH")
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser):
    """Opens a folder's report. Any error, dialog or request beyond the disk fails the test."""
    tab, trouble = browser.new_page(), []
    tab.set_default_timeout(15_000)
    tab.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    tab.on("pageerror", lambda error: trouble.append(error))
    tab.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    tab.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url)
    )

    def open_report(folder):
        tab.goto((folder / "report.html").as_uri())
        return tab

    yield open_report
    tab.close()
    assert not trouble


def choose(tab, video_id):
    tab.locator("#list").get_by_title(video_id, exact=True).click()


def click_timeline(tab, fraction):
    width = tab.locator("#timeline").bounding_box()["width"]
    tab.click("#timeline", position={"x": fraction * width, "y": 90})


def playhead_seconds(tab):
    return float(tab.get_attribute("#timeline", "aria-valuenow"))


def frame_on_screen(tab):
    """The number that the player shows, and its time."""
    tab.wait_for_function("() => player.readyState >= 2 && !player.seeking")
    shot = tab.locator("#player").screenshot(
        style="video { width: 96px !important; height: 64px !important; "
        "object-fit: fill; margin: 20px } video::-webkit-media-controls { display: none !important }"
    )
    pixels = np.array(Image.open(io.BytesIO(shot)).convert("RGB"))
    return shown_numbers(pixels.transpose(2, 0, 1)[None])[0], tab.evaluate("player.currentTime")


def page_data(folder):
    return json.loads(
        re.search(r'type="application/json">(.*?)</script>', (folder / "report.html").read_text())[1]
    )


def subject(path, edge_seconds, *ranges, label="fire", **fields):
    """Scores that are high in `ranges` of frames, with an event for each."""
    timeline = Timeline.strided(edge_seconds, 16)
    scores = np.full(len(timeline), 0.1, np.float32)
    for start, end in ranges:
        scores[start // 16 : -(-end // 16)] = 0.9
    events = [Event(label, *edge_seconds[[start, end]], start, end, 0.8, 0.9) for start, end in ranges]
    return ReportedVideo(
        Video(path.name, path), VideoScores(path.name, timeline, scores, None, **fields), events
    )


def write_page(folder, subjects):
    detections.write_detection_page(subjects, folder, 0.5, "run", {}, progress=False)


@pytest.fixture(scope="module")
def formats(tmp_path_factory):
    """Each path's frame times. All have 100 frames, which show their numbers when upright."""
    folder = tmp_path_factory.mktemp("formats")
    paths = [write_video(folder / name, 100, **options) for name, options in UNPLAYABLE.items()]

    def turn_and_squeeze(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    # x265 corrupts the heap when it encodes frames narrower than this.
    turned = [np.rot90(numbered_frame(number, 64, 64), -1) for number in range(100)]
    paths.append(write_video(folder / "turned.mov", turned, codec="libx265", tag=turn_and_squeeze))
    (folder / "images").mkdir()
    for number in range(100):
        Image.fromarray(numbered_frame(number, 65, 63)).save(folder / f"images/{number}.png")
    paths += [folder / "images", write_video(folder / "plain.mp4", 100, pts=VARIABLE_MILLISECONDS)]
    return frame_times(paths, progress=False)


@pytest.fixture(scope="module")
def footage(tmp_path_factory, tiny):
    """Videos, one of them broken and one cut short, and the options that score them."""
    folder = tmp_path_factory.mktemp("footage")
    videos = [
        Video(ODD_NAME, write_video(folder / ODD_NAME, 100), (ODD_CLASS,), events=(Interval(25, 50),)),
        Video("../up/b.avi", write_video(folder / "b.avi", 60, codec="mpeg4"), ()),
        Video("cut.avi", write_video(folder / "cut.avi", 250, codec="mpeg4"), ()),
        Video("<b>broken.mp4", folder / "broken.mp4", ()),
    ]
    os.truncate(folder / "cut.avi", (folder / "cut.avi").stat().st_size // 4)
    (folder / "broken.mp4").write_text("not a video")
    store = extract(videos, tmp_path_factory.mktemp("store"), **tiny, progress=False).store
    return videos, {"store": store.path, "weights": tiny["weights"], "classes": [ODD_CLASS], "threshold": 0}


def test_detects_page_plays_seeks_and_keeps_names_as_text(footage, tmp_path, visit):
    videos, options = footage
    result = detect(videos, tmp_path, **options)
    tab = visit(tmp_path)
    assert tab.locator("#list bdi").all_text_contents() == list(result.videos)
    assert tab.locator("#list img").count() == 3
    expect(tab.locator(".notice")).to_contain_text("weaker than a trained model")
    assert tab.locator("#problems b").all_text_contents() == ["<b>broken.mp4", "cut.avi"]

    choose(tab, ODD_NAME)
    assert tab.text_content("#name") == ODD_NAME
    assert set(tab.locator(".lane.event span, .lane.truth span").all_text_contents()) == {ODD_CLASS}
    assert tab.get_attribute(".lane.truth span", "style") == "left:25%;width:25%"
    click_timeline(tab, 0.755)
    assert frame_on_screen(tab) == (75, pytest.approx(3.02, abs=0.02))
    assert "report-media" not in tab.evaluate("player.currentSrc")
    tab.keyboard.press("ArrowLeft")
    assert frame_on_screen(tab)[0] == 50
    tab.locator("#events button").first.click()
    assert frame_on_screen(tab)[0] == 25
    tab.keyboard.press("Space")
    tab.wait_for_function("() => parseFloat(playhead.style.left) > 30")
    tab.fill("#filter", "B.AVI")
    expect(tab.locator("#list .row:visible")).to_have_count(1)
    tab.locator("#list .row:visible").click()
    assert tab.text_content("#name") == "../up/b.avi"

    rows = list(csv.DictReader((tmp_path / "events.csv").read_text().splitlines()))
    assert (f"'{ODD_NAME}", ODD_CLASS) in {(row["video"], row["label"]) for row in rows}


def test_the_player_shows_every_format_on_the_clock_of_its_events(formats, tmp_path, visit):
    write_page(tmp_path, [subject(path, times, (32, 64)) for path, times in formats.items()])
    tab = visit(tmp_path)
    for path, times in formats.items():
        choose(tab, path.name)
        click_timeline(tab, 0.7)
        number, seconds = frame_on_screen(tab)
        assert seconds == pytest.approx(0.7 * times[-1], abs=0.02), path.name
        assert 0 <= seconds - times[number] < 0.23, path.name
        assert tab.evaluate("player.duration") == pytest.approx(times[-1], abs=0.11), path.name
        assert ("report-media" in tab.evaluate("player.currentSrc")) == (path.name != "plain.mp4"), path.name


@pytest.mark.parametrize("name", ["long.avi", "long.mkv"])
def test_a_long_videos_preview_holds_its_events_at_their_own_times(name, tmp_path, visit):
    path = write_video(tmp_path / name, 1000, fps=1, codec="mpeg4" if name == "long.avi" else "libx264")
    write_page(tmp_path, [subject(path, np.arange(1001.0), (160, 176), (800, 816))])
    (preview,) = tmp_path.glob("report-media/*.mp4")
    numbers = shown_numbers(plain_decode(preview))
    assert {*range(160, 176), *range(800, 816)} <= set(numbers)
    assert len(numbers) <= media.PREVIEW_SECONDS + 1
    tab = visit(tmp_path)
    tab.keyboard.press("n")
    assert frame_on_screen(tab) == (800, pytest.approx(800, abs=0.01))
    click_timeline(tab, 0.5)
    expect(tab.locator("#message")).to_contain_text("only the stretches")
    tab.keyboard.press("Space")
    tab.wait_for_function("() => player.currentTime > 790")
    tab.keyboard.press("Space")
    tab.keyboard.press("+")
    click_timeline(tab, 0.2)
    assert playhead_seconds(tab) == pytest.approx(600, abs=2)


def test_clips_hold_exactly_their_events_frames_upright(formats, tmp_path):
    ranges = [(16, 48), (37, 100), (99, 100)]
    subjects = [subject(path, times, *ranges) for path, times in formats.items()]
    write_clips(
        [*subjects, subject(tmp_path / "gone.mp4", np.arange(101.0), *ranges)], tmp_path, progress=False
    )
    for path, times in formats.items():
        for start, end in ranges:
            clip = tmp_path / f"{path.name}.{start}-{end}.mp4"
            assert shown_numbers(plain_decode(clip)) == list(range(start, end)), clip.name
            with av.open(clip) as container:
                assert container.duration / 1e6 == pytest.approx(times[end] - times[start], abs=0.002)
    assert plain_decode(tmp_path / "turned.mov.16-48.mp4").shape[2:] == (128, 64)
    assert len(list(tmp_path.glob("*.mp4"))) == 3 * len(formats)


def test_frames_survive_a_wrong_plan(tmp_path):
    path = write_video(tmp_path / "v.mp4", 100, options={"g": "10"})
    with Stages() as stages, DecoderProcess(stages) as process:
        index = process.index(path)
        index.packets.pts[60] += 1
        for wanted in ([*range(40), 65, 70], [3, 99]):
            numbers, pixels = zip(*read_frames(process, index, np.array(wanted)), strict=True)
            assert list(numbers) == wanted
            assert np.array_equal(np.stack(pixels), plain_decode(path)[wanted].permute(0, 2, 3, 1))


def test_a_clip_keeps_its_colours(tmp_path):
    path = write_video(tmp_path / "v.mp4", [np.full((720, 1280, 3), (200, 40, 90), np.uint8)])
    write_clips([subject(path, np.arange(2) / 25, (0, 1))], tmp_path, progress=False)
    assert plain_decode(tmp_path / "v.mp4.0-1.mp4")[0, :, 9, 9].tolist() == pytest.approx(
        [200, 40, 90], abs=5
    )


def test_media_is_made_again_only_for_a_changed_video(tmp_path, monkeypatch):
    opened, index = [], DecoderProcess.index
    monkeypatch.setattr(
        DecoderProcess, "index", lambda self, path: opened.append(path.name) or index(self, path)
    )
    paths = [write_video(tmp_path / name, 40, codec="mpeg4") for name in ("a.avi", "b.avi")]
    subjects = [subject(path, np.arange(41) / 25, (0, 16)) for path in paths]
    write_page(tmp_path, subjects)
    before = page_data(tmp_path)["videos"]
    paths[1].write_text("no longer a video")
    write_page(tmp_path, subjects)
    after = page_data(tmp_path)["videos"]
    assert sorted(opened) == ["a.avi", "b.avi", "b.avi"]
    assert after[0] == before[0]
    assert "No preview could be made" in after[1]["problem"]
    assert list(tmp_path.glob("report-media/*.mp4")) == [tmp_path / after[0]["sources"][0]]


def test_a_second_detect_removes_its_own_stale_files_and_no_others(footage, tmp_path):
    videos, options = footage
    out = tmp_path / "out"

    def files():
        return {path.relative_to(out).as_posix() for path in tmp_path.rglob("[!.]*") if path.is_file()}

    detect(videos[:2], out, clips=True, **options)
    assert {"curves/__/up/b.avi.png", f"captions/{ODD_NAME}.vtt"} < files()
    assert list(out.glob("clips/__/up/b.avi.*.mp4"))
    with pytest.raises(InputError, match="holds no videos"):
        read_dataset(out)
    for name in ("clips/mine.mp4", "captions/cut.avi.vtt"):
        (out / name).write_text("mine")
    detect(videos[:1], out, report=False, **options)
    tables = {"events.json", "events.csv", "snippets.csv", "scores.npz"}
    assert files() == tables | {f"captions/{ODD_NAME}.vtt", "clips/mine.mp4", "captions/cut.avi.vtt"}
    with pytest.raises(InputError, match=r"cut\.avi\.vtt: exists and is not from `detect`"):
        detect(videos[2:3], out, report=False, **options)
    (out / "report.html").write_text("mine")
    with pytest.raises(InputError, match=r"report\.html: exists"):
        detect(videos[:1], out, **options)


def test_a_marker_or_a_link_cannot_make_a_command_delete_outside_its_folder(tmp_path):
    out, outside = tmp_path / "out", tmp_path / "kept"
    claim_folder(out, "detect", ["../kept", str(outside), "link/kept", "link", ".."])
    outside.write_text("mine")
    (out / "link").symlink_to(tmp_path)
    remove_stale(out, "detect", [])
    assert outside.exists()


def test_attention_and_clusters_reach_the_table_and_the_timeline(tiny, tmp_path, monkeypatch, visit):
    videos, store = labelled_store(tmp_path / "store", tiny, count=1, snippets=(8, 9))
    extras = {"attention": np.arange(8) / 28, "clusters": np.float32([0, 0, 1, 1, 1, 1, 0, 0])}
    score = Scorer.score_videos
    monkeypatch.setattr(Scorer, "score_videos", lambda *args: (replace(v, **extras) for v in score(*args)))
    detect(videos, tmp_path, store=store.path, weights=tiny["weights"], classes="fire")
    table = np.genfromtxt(tmp_path / "snippets.csv", delimiter=",", names=True)
    for name, values in extras.items():
        np.testing.assert_allclose(table[name], values, rtol=1e-6)
    tab = visit(tmp_path)
    expect(tab.locator("#message")).to_contain_text("only its scores")
    expect(tab.locator(".curve.attention")).to_have_count(1)
    assert tab.get_attribute(".lane.cluster span", "style") == "left:25%;width:50%"
    click_timeline(tab, 0.5)
    assert playhead_seconds(tab) == pytest.approx(8 * 16 / 25 / 2, abs=0.02)


def test_large_inputs_are_bounded_and_keep_their_peaks(tmp_path, monkeypatch, visit):
    monkeypatch.setattr(page, "PAGE_VIDEOS", 60)
    monkeypatch.setattr(detections, "PLOTTED_VIDEOS", 2)
    long = subject(tmp_path / "long.mp4", np.arange(1_000_001) / 30, (500_016, 500_032))
    rest = [subject(tmp_path / f"{number}.mp4", np.arange(41) / 25) for number in range(70)]
    write_video(rest[55].video.path)
    write_page(tmp_path, [long, *rest])
    detections.write_curves([long, *rest], tmp_path / "curves", 0.5)
    assert len(list(tmp_path.glob("curves/*.png"))) == 2
    assert (tmp_path / "report.html").stat().st_size < 200_000
    assert max(page_data(tmp_path)["videos"][0]["scores"]) == 900
    tab = visit(tmp_path)
    expect(tab.locator("footer")).to_contain_text("lists the first 60")
    choose(tab, "55.mp4")  # past those that are decoded, the browser is left to try
    click_timeline(tab, 0.51)
    assert frame_on_screen(tab)[0] == 20


def test_a_plot_shows_one_snippets_peak_and_nothing_of_the_plot_before():
    plotter, path = CurvePlotter(0.5), Path(ODD_NAME + "\udcff")
    quiet, loud = (
        subject(path, np.arange(10**6 + 1) / 30, *r, label=ODD_CLASS) for r in ([], [(750_000, 750_016)])
    )
    first, peaked, again = (plotter.png(each) for each in (quiet, loud, quiet))
    assert first == again
    red, _, blue = np.array(Image.open(io.BytesIO(peaked)), int)[90:130].transpose(2, 0, 1)
    columns = np.nonzero(blue - red > 100)[1]
    assert (columns.min(), columns.max()) == pytest.approx((45 + 0.75 * 925,) * 2, abs=3)


@given(label=st.text() | st.just("a\n\n00:01.000 --> 00:02.000\n<b>"), seconds=st.floats(0, 400_000))
def test_a_caption_is_one_cue_whatever_its_class(label, seconds):
    header, cue = webvtt([Event(label, seconds, seconds + 1, 0, 1, 0.5, 0.75)]).split("\n\n")
    timing, text, _ = cue.split("\n")
    assert header == "WEBVTT"
    assert not set(text) & set("<>\r\0")
    parts = re.fullmatch(r"(\d\d+):([0-5]\d):([0-5]\d\.\d{3}) --> \S+", timing).groups()
    assert np.array(parts, float) @ [3600, 60, 1] == pytest.approx(seconds, abs=0.00051)


@given(frame_count=st.integers(1, 200_000), seed=st.integers(0, 99))
def test_a_preview_is_bounded_and_holds_the_highest_score(frame_count, seed):
    own = subject(Path("v"), np.arange(frame_count + 1) / 25)
    own.scores.scores[:] = np.random.default_rng(seed).random(len(own.scores.scores))
    stretches = np.array(media.preview_stretches(own))
    assert np.diff(stretches).sum() == pytest.approx(min(frame_count / 25, media.PREVIEW_SECONDS), abs=5)
    assert any(start <= own.scores.scores.argmax() * 16 / 25 < end for start, end in stretches)


def test_evaluates_page_for_a_file_of_scores(tmp_path, visit):
    # With a `frames` column, the figures never learn this video's true rate and length.
    missed = write_video(tmp_path / "missed.mp4", 90, fps=10)
    events = (Interval(10, 20), Interval(60, 70))
    videos = [
        Video(path.name, path, (ODD_CLASS,), None, events, None, 100) for path in (tmp_path / "found", missed)
    ]
    videos += [Video(name, tmp_path / name, (), frame_count=100) for name in ("quiet", "noisy")]
    scores = {video.id: np.full(100, -3.0) for video in videos}
    scores["found"][:] = scores["missed.mp4"][10:20] = 7
    scores["noisy"][30] = 5
    np.savez(tmp_path / "s.npz", **scores)
    result = evaluate(videos, tmp_path, scores=tmp_path / "s.npz")
    tab = visit(tmp_path)
    low, high = result.intervals["auc"]
    assert tab.inner_text("#auc dd").split("\n") == [f"{result.auc:.2f}", f"{low:.2f} to {high:.2f}"]
    expect(tab.locator("#too-few")).to_contain_text("Too few videos")
    assert tab.locator("figcaption").all_text_contents() == [
        "ROC, over frames",
        "Precision-recall, over frames",
    ]
    assert tab.text_content("#class-table tbody th") == ODD_CLASS
    listed = ["Worst misses", "missed.mp4", "found", "Worst false alarms", "noisy", "quiet"]
    assert tab.locator("#list h3, #list bdi").all_text_contents() == listed
    assert frame_on_screen(tab) == (60, pytest.approx(6, abs=0.01))
    click_timeline(tab, 0.155)
    assert frame_on_screen(tab)[0] == 15
    expect(tab.locator("#readout")).to_contain_text("score 7.00")
    tab.keyboard.press("j")
    assert tab.text_content("#name") == "found"
    evaluate(videos, tmp_path, scores=tmp_path / "s.npz", report=False)
    assert not list(tmp_path.glob("report*"))


def test_evaluates_page_for_features_without_videos_or_events(tiny, tmp_path, visit):
    videos, store = labelled_store(tmp_path / "store", tiny, count=16)
    videos = [replace(video, events=()) for video in videos]
    result = evaluate(videos, tmp_path, store=store.path, weights=tiny["weights"], threshold=0)
    tab = visit(tmp_path)
    expect(tab.locator("figcaption").nth(1)).to_have_text("ROC, over videos")
    expect(tab.locator("figcaption").first).to_have_text("Recall against false alarms")
    expect(tab.locator("#recall-table tbody tr")).to_have_count(4)
    expect(tab.locator("#incident_recall b")).to_have_text("1.00")
    expect(tab.locator("#auc")).to_have_count(0)
    expect(tab.locator("#false_alarms_per_hour b")).to_have_text(f"{result.false_alarms_per_hour:,.0f}")
    expect(tab.locator(".notice").first).to_contain_text("No model was used")
    expect(tab.locator(".lane.event").first).to_be_visible()


def test_a_video_on_another_drive_is_found_by_its_whole_path(tmp_path, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    path = write_video(tmp_path / "a.mp4", 40)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        write_page(tmp_path / "out", [subject(path, np.arange(41) / 25)])
    assert page_data(tmp_path / "out")["videos"][0]["sources"] == [path.resolve().as_uri()]
