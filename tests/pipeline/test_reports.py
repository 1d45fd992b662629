"""What `detect` and `evaluate` write for people: pages in Chromium, previews, clips, captions, plots."""

import csv
import io
import os
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers.reports import (
    ODD_CLASS,
    ODD_NAME,
    choose,
    click_timeline,
    frame_on_screen,
    page_data,
    playhead_seconds,
    slide_to,
    subject,
    write_page,
)
from helpers.stores import labelled_store
from helpers.videos import numbered_frame, plain_decode, shown_numbers, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect

from lasvad.data import InputError, Video, read_dataset
from lasvad.data.datasets.video import Interval
from lasvad.data.files.ownership import claim_folder, remove_stale
from lasvad.extract import extract
from lasvad.extract.threads import Stages
from lasvad.extract.video.isolation.process import DecoderProcess
from lasvad.extract.video.timing import frame_times
from lasvad.pipeline import Event, detect, evaluate
from lasvad.pipeline.detection.scorers.base import Scorer
from lasvad.pipeline.evaluation import wording
from lasvad.pipeline.reports import detections, previews
from lasvad.pipeline.reports.captions import webvtt
from lasvad.pipeline.reports.clips import write_clips
from lasvad.pipeline.reports.mp4 import read_frames
from lasvad.pipeline.reports.plots import CurvePlotter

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
    tab.click("[data-tab=videos]")
    assert tab.locator("#list bdi").all_text_contents() == list(result.videos)
    assert tab.locator("#list img").count() == 3
    expect(tab.locator(".notice")).to_contain_text("often name the wrong class")
    assert tab.locator("#problems b").all_text_contents() == ["<b>broken.mp4", "cut.avi"]
    assert videos[0].path.parent.name not in tab.inner_text("body")
    assert str(tmp_path.parent) not in (tmp_path / "report.html").read_text()

    choose(tab, ODD_NAME)
    assert tab.text_content("#name") == ODD_NAME
    bars = set(tab.locator(".lane.event span, .lane.truth span").all_text_contents())
    assert bars == {ODD_CLASS, f"{ODD_CLASS}, ground truth"}
    assert tab.get_attribute(".lane.truth span", "style") == "left:25%;width:25%"
    click_timeline(tab, 0.755)
    assert frame_on_screen(tab) == (75, pytest.approx(3.02, abs=0.02))
    tab.keyboard.press("ArrowLeft")
    assert frame_on_screen(tab)[0] == 50
    tab.click(".lane.truth span")
    tab.wait_for_function("() => state.now > 1.9 && player.paused")
    assert playhead_seconds(tab) == pytest.approx(2, abs=0.01)
    tab.fill("#filter", "B.AVI")
    expect(tab.locator("#list .row:visible")).to_have_count(1)
    assert tab.text_content("#name") == "../up/b.avi"

    rows = list(csv.DictReader((tmp_path / "events.csv").read_text().splitlines()))
    assert (f"'{ODD_NAME}", ODD_CLASS) in {(row["video"], row["label"]) for row in rows}


def test_the_player_shows_every_format_on_the_clock_of_its_events(formats, tmp_path, visit):
    write_page(tmp_path, [subject(path, times, (32, 64)) for path, times in formats.items()])
    tab = visit(tmp_path, "#list=videos")
    for path, times in formats.items():
        choose(tab, path.name)
        click_timeline(tab, 0.7)
        number, seconds = frame_on_screen(tab)
        assert seconds == pytest.approx(0.7 * times[-1], abs=0.02), path.name
        assert 0 <= seconds - times[number] < 0.23, path.name
        assert tab.evaluate("player.duration") == pytest.approx(times[-1], abs=0.11), path.name


@pytest.mark.parametrize("name", ["long.avi", "long.mkv"])
def test_a_long_videos_preview_holds_its_events_at_their_own_times(name, tmp_path, visit):
    path = write_video(tmp_path / name, 1000, fps=1, codec="mpeg4" if name == "long.avi" else "libx264")
    write_page(tmp_path, [subject(path, np.arange(1001.0), (160, 176), (800, 816))])
    numbers = [n for each in tmp_path.glob("report-media/*.mp4") for n in shown_numbers(plain_decode(each))]
    assert {*range(158, 176), *range(798, 816)} <= set(numbers)
    assert len(numbers) <= 2 * previews.EVENT_SECONDS + previews.CONTEXT_SECONDS
    tab = visit(tmp_path)
    click_timeline(tab, 0.8055)
    assert frame_on_screen(tab) == (805, pytest.approx(805.5, abs=0.5))
    click_timeline(tab, 0.5)
    expect(tab.locator("#message")).to_contain_text("no footage of this moment")
    expect(tab.locator("#player")).to_be_hidden()
    tab.keyboard.press("Space")
    tab.wait_for_function("() => state.now > 790 && player.currentTime > 0.05")
    tab.keyboard.press("Space")
    tab.keyboard.press("+")
    click_timeline(tab, 0.2)
    assert playhead_seconds(tab) == pytest.approx(600, abs=2)
    for _ in range(4):
        tab.keyboard.press("+")
    # Zoomed far from any thumbnail, the nearest are shown, and say that they are of another moment.
    assert tab.locator(".strip img").count() == tab.locator(".strip div").count() > 5
    assert tab.locator(".strip .far").count() > 0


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
    assert list(tmp_path.glob("report-media/*.mp4")) == [tmp_path / after[0]["pieces"][0][2]]

    opened.clear()
    write_page(tmp_path / "with-clips", subjects[:1], clips=True)
    assert opened == ["a.avi"]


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
    monkeypatch.setattr(detections, "PAGE_VIDEOS", 60)
    monkeypatch.setattr(detections, "PLOTTED_VIDEOS", 2)
    long = subject(tmp_path / "long.mp4", np.arange(1_000_001) / 30, (500_016, 500_032))
    rest = [subject(tmp_path / f"{number}.mp4", np.arange(41) / 25) for number in range(70)]
    write_page(tmp_path, [*rest, long])
    detections.write_curves([long, *rest], tmp_path / "curves", 0.5)
    assert len(list(tmp_path.glob("curves/*.png"))) == 2
    assert (tmp_path / "report.html").stat().st_size < 350_000
    assert max(page_data(tmp_path)["videos"][-1]["scores"]) == 900
    tab = visit(tmp_path)
    expect(tab.locator("footer")).to_contain_text("lists the first 60")
    expect(tab.locator("#name")).to_have_text("long.mp4")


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
    assert tab.inner_text("#auc dd").split("\n") == [f"{result.auc:.2f}", f"likely {low:.2f} to {high:.2f}"]
    assert all(map(str.strip, tab.locator(".figures .meaning").all_text_contents()))
    assert tmp_path.name not in tab.inner_text("body")
    expect(tab.locator("#ladder")).to_be_hidden()
    expect(tab.locator("#too-few")).to_contain_text("Too few videos")
    assert tab.locator("figcaption").all_text_contents() == [
        "ROC, over frames",
        "Precision-recall, over frames",
    ]
    assert tab.text_content("#class-table tbody th") == ODD_CLASS
    listed = ["Lowest anomalous videos", "missed.mp4", "found", "Highest normal videos", "noisy", "quiet"]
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


def test_evaluates_slider_says_what_evaluate_would_and_keeps_right_answers_from_the_misses(tmp_path, visit):
    def scores(*parts):
        values = np.full(900, 0.01)
        for start, end, score in parts:
            values[start:end] = score
        return values

    # The incident in "held" raises no alarm at 0.5, but the event before it reaches into it.
    table = {
        "held": scores((80, 100, 0.9), (100, 150, 0.3)),
        "weak": scores((100, 150, 0.42)),
        "noisy": scores((100, 110, 0.47), (600, 610, 0.72)),
        "quiet": scores(),
    }
    np.savez(tmp_path / "s.npz", **table)
    videos = [Video(name, tmp_path / name, (), frame_count=900, fps=30) for name in table]
    videos[:2] = [replace(video, labels=("fire",), events=(Interval(100, 150),)) for video in videos[:2]]
    evaluate(videos, tmp_path, scores=tmp_path / "s.npz", resamples=0)
    tab = visit(tmp_path)
    expect(tab.locator("#raised")).to_contain_text("Move the slider")
    misses, alarms, right = "Worst misses", "Worst false alarms", "Closest calls"
    for threshold, listed in {
        0.4: [alarms, "noisy", right, "held", "weak", "quiet"],
        0.5: [misses, "weak", alarms, "noisy", right, "held", "quiet"],
        0.95: [misses, "held", "weak", right, "noisy", "quiet"],
    }.items():
        slide_to(tab, threshold)
        assert tab.locator("#list h3, #list bdi").all_text_contents() == listed
        result = evaluate(videos, scores=tmp_path / "s.npz", threshold=threshold, resamples=0)
        found = result.counts["incident_recall"].count
        expect(tab.locator("#raised")).to_contain_text(
            f"{found} of 2 incidents found; {result.false_alarms} false"
        )

    evaluate(videos, tmp_path, scores=tmp_path / "s.npz", threshold=0.5, resamples=0)
    assert [video["id"] for video in page_data(tmp_path)["videos"]][:2] == ["weak", "held"]


def test_a_few_normal_frames_above_a_half_are_not_printed_as_none(tmp_path):
    np.savez(tmp_path / "s.npz", quiet=np.append(np.zeros(9999), 0.9))
    result = evaluate(
        [Video("quiet", tmp_path / "quiet", (), fps=30)], scores=tmp_path / "s.npz", resamples=0
    )
    (figure,) = wording.figures(result)
    assert (figure.title, figure.value) == ("normal frames above 0.5", "<0.01")
