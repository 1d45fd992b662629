"""Reviewing in the report, as a user does it in a real browser."""

import csv
import io
import os
import shutil
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from helpers.reports import (
    CLASSES,
    ODD_CLASS,
    ODD_NAME,
    click_timeline,
    drag_timeline,
    frame_on_screen,
    installed,
    number_in,
    page_data,
    playhead_seconds,
    save_reviews,
    slide_to,
    subject,
    write_page,
)
from helpers.videos import numbered_frame, write_video
from PIL import Image
from playwright.sync_api import expect

from lasvad.pipeline.reports import previews
from lasvad.pipeline.reports.outputs import write_csv
from lasvad.pipeline.reports.watched import LoggedEvent, write_watch_page

SECONDS = np.arange(257) / 8  # 32 seconds, in snippets of 2
HEADER = ["video", "path", "start_seconds", "end_seconds", "verdict", "label"]
QUEUE = [("a.mp4", 20), (ODD_NAME, 8), ("a.mp4", 4), (ODD_NAME, 24)]
"""The events' videos and starts, the strongest first."""


def film(path, first_number=0):
    return write_video(path, [numbered_frame(first_number + number, 64, 64) for number in range(256)], fps=8)


def detections(videos):
    return [
        subject(videos / "a.mp4", SECONDS, (32, 48), (160, 192), peaks=[0.7, 0.97]),
        subject(videos / ODD_NAME, SECONDS, (64, 80), (192, 208), peaks=[0.87, 0.6], label="road_accident"),
        subject(videos / "Café quiet.mp4", SECONDS),
    ]


@pytest.fixture(scope="module")
def original_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for number, shown in enumerate(detections(folder / "videos")):
        film(shown.video.path, 1000 * number)
    write_page(folder / "out", detections(folder / "videos"))
    return folder


@pytest.fixture
def site(original_site, tmp_path):
    """A folder with `videos` and their report, `out`, which the test may change."""
    return shutil.copytree(original_site, tmp_path / "site")


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def chosen(tab):
    return tab.evaluate("[state.video.id, state.item.start]")


def marks(tab):
    return tab.evaluate(
        "allMarks().map((mark) => [mark.video.id, mark.start, mark.end, mark.verdict, mark.label])"
    )


def test_a_copied_report_plays_its_own_footage_and_no_other_of_the_same_name(site, original_site, visit):
    film(site / "videos/a.mp4", 3000)
    tab = visit(site / "out")
    assert frame_on_screen(tab)[0] == 160
    tab.set_input_files("#original-files", site / "videos/a.mp4")
    expect(tab.locator("#status")).to_contain_text("Not footage of this report: a.mp4")
    assert frame_on_screen(tab)[0] == 160

    tab.set_input_files("#original-files", shutil.copy(original_site / "videos/a.mp4", site / "renamed.mp4"))
    expect(tab.locator("#readout")).to_contain_text("original")
    click_timeline(tab, 0.502)
    assert frame_on_screen(tab)[0] == 128


def test_an_original_that_a_browser_would_play_late_is_not_used(tmp_path, visit):
    path = write_video(tmp_path / "late.mp4", 100, pts=list(range(3000, 7000, 40)))
    write_page(tmp_path / "out", [subject(path, np.arange(101) / 25, (0, 16))])
    tab = visit(tmp_path / "out")
    tab.set_input_files("#original-files", path)
    expect(tab.locator("#status")).to_contain_text("cannot play in step with the scores: late.mp4")
    click_timeline(tab, 0.505)
    assert frame_on_screen(tab)[0] == 50


def test_with_clips_every_event_plays_whatever_the_budget(site, visit, monkeypatch):
    monkeypatch.setattr(previews, "BUDGET_SECONDS", 8)
    write_page(site / "out", detections(site / "videos"))
    tab = visit(site / "out")
    assert frame_on_screen(tab)[0] == 160
    press(tab, "n")
    expect(tab.locator("#message")).to_contain_text("run detect with --clips")

    write_page(site / "out", detections(site / "videos"), clips=True)
    shutil.rmtree(site / "videos")
    tab = visit(site / "out", "#video=a.mp4&t=19.8")
    press(tab, "Space")  # from the preview into the clip
    expect(tab.locator("#readout")).to_contain_text("clip")
    for number, first_number in enumerate((1064, 32, 1192), start=1):
        tab.locator(".row").nth(number).click()
        press(tab, "Space")
        assert first_number <= frame_on_screen(tab)[0] < first_number + 16


def test_n_and_p_visit_every_event_once_and_play_it(original_site, visit):
    tab = visit(original_site / "out")
    tab.set_viewport_size({"width": 1366, "height": 650})  # a small laptop's window
    for part in ("#keys", "#save", ".lane.marks"):
        expect(tab.locator(part)).to_be_in_viewport(ratio=1)
    for number, (video_id, start) in enumerate(QUEUE, start=1):
        assert (chosen(tab), tab.inner_text("#position")) == ([video_id, start], f"{number} of 4")
        press(tab, "n")
    expect(tab.locator("#status")).to_contain_text("nothing after")
    press(tab, "p")
    assert chosen(tab) == ["a.mp4", 4]
    tab.select_option("#speed", "4")
    tab.locator(".row").nth(1).click()
    tab.wait_for_function("() => state.now > 9.9 && player.paused")
    assert frame_on_screen(tab)[0] == 1079  # it stops on the event's last frame

    tab = visit(original_site / "out", "#list=videos")
    for video_id, start in [("a.mp4", 4), ("a.mp4", 20), (ODD_NAME, 8), (ODD_NAME, 24)]:
        assert chosen(tab) == [video_id, start]
        press(tab, "n")
    press(tab, "j")
    expect(tab.locator("#chosen")).to_have_text("This video has no events.")
    press(tab, "p")
    assert chosen(tab) == [ODD_NAME, 24]


def test_keys_work_on_other_layouts(original_site, visit):
    tab = visit(original_site / "out")
    keyboard = tab.context.new_cdp_session(tab)
    for key, code, position in [
        ("т", "KeyN", 2),  # Russian
        ("ν", "KeyN", 3),  # noqa: RUF001 (Greek)
        ("n", "KeyL", 4),  # Dvorak has N here
        ("b", "KeyN", 4),  # and B where N was
        ("l", "KeyP", 4),
        ("پ", "KeyP", 3),
        ("P", "KeyP", 2),  # Caps Lock
    ]:
        keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": key, "code": code})
        assert tab.inner_text("#position") == f"{position} of 4", key
    keyboard.send(
        "Input.dispatchKeyEvent", {"type": "keyDown", "key": "x", "code": "KeyX", "autoRepeat": True}
    )
    press(tab, "Control+c")
    assert not marks(tab)


def test_the_address_brings_back_the_video_the_moment_and_the_threshold(original_site, visit):
    tab = visit(original_site / "out")
    slide_to(tab, 0.65)
    tab.locator(".row").nth(1).click()
    press(tab, "Space")
    click_timeline(tab, 0.502)
    tab.wait_for_url("**t=16.*")
    tab.reload()
    assert (chosen(tab), tab.inner_text("#position")) == ([ODD_NAME, 8], "2 of 3")
    assert frame_on_screen(tab)[0] == 1128
    tab.evaluate("location.hash = 'video=a.mp4&t=5'")
    expect(tab.locator("#position")).to_have_text("3 of 4")
    assert playhead_seconds(tab) == 5
    tab = visit(original_site / "out", "#video=gone.mp4&t=%&threshold=x&list=__proto__")
    expect(tab.locator("#status")).to_contain_text("no video “gone.mp4”")
    assert chosen(tab) == ["a.mp4", 20]


def test_the_filter_takes_words_as_people_type_them(original_site, visit):
    tab = visit(original_site / "out")
    press(tab, "x", "f")
    typed = {
        "fire ": 2,
        " Road  ACCIDENT": 2,
        "mp4 fire a.": 2,
        "ПОЖАР": 2,
        "false alarm": 1,
        "unreviewed fire": 1,
    }
    for text, row_count in {**typed, "fire road": 0}.items():
        tab.fill("#filter", text)
        assert tab.locator(".row").count() == row_count, text
    expect(tab.locator("#nothing")).to_have_text("Nothing here matches “fire road”.")
    tab.fill("#filter", "fire")
    press(tab, "Enter", "n")
    assert (chosen(tab), tab.inner_text("#position")) == (["a.mp4", 4], "2 of 2")
    tab.click("[data-tab=videos]")
    tab.fill("#filter", "quiet cafe")
    expect(tab.locator("#name")).to_have_text("Café quiet.mp4")


def test_marks_are_made_kept_saved_and_loaded(site, visit):
    tab = visit(site / "out")
    press(tab, "c", "x", "r")
    tab.keyboard.type(' =new, "jump" ')
    press(tab, "Enter", "r")
    tab.keyboard.type("FI")
    press(tab, "Enter")
    expect(tab.locator("#status")).to_contain_text("All in the list are reviewed")
    press(tab, "j")
    drag_timeline(tab, 0.5, 0.25)
    press(tab, "Escape")
    drag_timeline(tab, 0.5, 0.25)
    press(tab, "Enter", "m", "Shift+ArrowRight", "m")
    tab.locator("#class-choices").get_by_text("road_accident").click()
    assert marks(tab)[-1] == ["Café quiet.mp4", 8, 18, "missed", "road_accident"]
    press(tab, "z")
    tab.reload()
    expect(tab.locator("#progress")).to_have_text("4 of 4 reviewed")
    expect(tab.locator("#next-step")).to_contain_text("--init RUN --reviews out/reviews.csv")
    rows = [
        ["a.mp4", "../videos/a.mp4", 4, 6, "confirmed", '=new, "jump"'],
        ["a.mp4", "../videos/a.mp4", 20, 24, "confirmed", "fire"],
        [ODD_NAME, f"../videos/{ODD_NAME}", 8, 10, "false_alarm", ""],
        [ODD_NAME, f"../videos/{ODD_NAME}", 24, 26, "confirmed", "fire"],
        ["Café quiet.mp4", "../videos/Café quiet.mp4", 8, 16, "missed", ""],
    ]
    save_reviews(tab, site / "reviews.csv")
    write_csv(site / "expected.csv", HEADER, rows)
    saved = (site / "reviews.csv").read_bytes()
    assert saved == (site / "expected.csv").read_bytes()

    # The same file as spreadsheets save it again.
    made = marks(tab)
    table = list(csv.reader(io.StringIO(saved.decode())))
    european = [[f"{cell},0" if cell.isdigit() else cell for cell in row[::-1]] for row in table]
    for cells, separator, encoding in [
        (table, ",", "utf-8"),
        (european, ";", "utf-8-sig"),
        (table, "\t", "utf-16"),
    ]:
        with (site / "again.csv").open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator).writerows([*cells, [""] * 6])
        tab.evaluate("localStorage.clear()")
        tab.reload()
        tab.set_input_files("#reviews-file", site / "again.csv")
        expect(tab.locator("#status")).to_have_text("Loaded 5 marks.")
        assert marks(tab) == made


def test_a_known_class_is_completed_unless_that_is_declined(original_site, visit):
    tab = visit(original_site / "out")
    press(tab, "r", "r", "o", "Enter", "r", "r", "o", "Backspace", "Enter", "r", "r", "o", "b", "Enter")
    assert sorted(label for *_, label in marks(tab)) == ["ro", "road_accident", "rob"]


def test_play_shows_an_event_from_its_start_though_it_opens_on_its_peak(site, visit):
    shown = subject(site / "videos/a.mp4", SECONDS, (160, 192))
    shown.scores.scores[11] = 0.95
    write_page(site / "out", [shown])
    tab = visit(site / "out")
    assert frame_on_screen(tab)[0] == 176
    tab.evaluate("togglePlay(), pause()")
    assert frame_on_screen(tab)[0] == 160


def test_a_wrong_reviews_file_is_refused_whole_and_other_footage_is_left_out(original_site, tmp_path, visit):
    tab = visit(original_site / "out")
    good = ",".join(HEADER) + "\na.mp4,videos/a.mp4,1,2,False alarm,\n"
    for number, (text, said) in enumerate([
        ("video,label,start_seconds,end_seconds\n", "no column “verdict”"),
        ("", "no column “video”"),
        (f"{good}a.mp4,,3,,missed,", "in row 3, end_seconds is “”"),
        (f"{good}a.mp4,,3,2,missed,", "not after its start"),
        (f"{good}a.mp4,,3,4,maybe,", "verdict is “maybe”"),
        (f"{good}a.mp4,../yard/a.mp4,3,4,missed,\nb.mp4,,3,4,missed,\na.mp4,,40,41,missed,", "Left out 3"),
    ]):  # fmt: skip
        assert not marks(tab)
        (tmp_path / f"{number}.csv").write_text(text)
        tab.set_input_files("#reviews-file", tmp_path / f"{number}.csv")
        expect(tab.locator("#status")).to_contain_text(said)
    assert marks(tab) == [["a.mp4", 1, 2, "false_alarm", ""]]


def test_marks_stay_with_their_footage_and_their_report(site, visit):
    videos = site / "videos"
    write_page(site / "out", detections(videos))
    tab = visit(site / "out")
    press(tab, "c", "x", "x")
    made = marks(tab)
    write_page(site / "other", detections(videos)[:1])
    assert not marks(visit(site / "other"))
    assert marks(visit(shutil.copytree(site / "out", site / "moved"))) == made

    # Another run into the folder: one event has grown, one is new, one is gone, and one video is another.
    film(videos / ODD_NAME, 3000)
    os.utime(videos / "a.mp4")
    rerun = subject(videos / "a.mp4", SECONDS, (96, 112), (160, 208), peaks=[0.6, 0.9])
    write_page(site / "out", [rerun, detections(videos)[1]])
    tab = visit(site / "out")
    assert marks(tab) == made[:2]
    assert tab.locator(".row .pill").all_text_contents() == ["confirmed", "0.87", "0.60", "0.60"]
    press(tab, "x")
    assert marks(tab) == [made[0], ["a.mp4", 20, 26, "false_alarm", ""]]
    tab.click("[data-tab=marks]")
    press(tab, "u")
    assert len(marks(tab)) == 1


def test_a_missed_event_inside_a_false_alarm_splits_it_and_two_tabs_agree(original_site, visit):
    tab = visit(original_site / "out")
    other = tab.context.new_page()
    other.goto(tab.url)
    press(other, "x")
    expect(tab.locator("#progress")).to_have_text("1 of 4 reviewed")
    tab.bring_to_front()
    press(tab, "ArrowRight", "m", "ArrowRight", "m", "Enter")
    spans = [(round(start), round(end), verdict) for _, start, end, verdict, _ in marks(tab)]
    assert spans == [(20, 21, "false_alarm"), (21, 22, "missed"), (22, 24, "false_alarm")]


def test_a_browser_that_keeps_nothing_says_so(original_site, visit):
    tab = visit(original_site / "out")
    tab.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    press(tab, "c")
    expect(tab.locator("#status")).to_contain_text("save them before you leave")
    press(tab, "z")


def test_the_slider_shows_what_a_threshold_would_raise(original_site, visit):
    tab = visit(original_site / "out")
    press(tab, "c", "c", "x")
    slide_to(tab, 0.9)
    expect(tab.locator("#status")).to_be_empty()
    expect(tab.locator("#raised")).to_contain_text("--threshold 0.9 would raise 1 event in 1 video.")
    expect(tab.locator("#raised")).to_contain_text("1 of 2 real events and 0 of 1 false alarm")
    slide_to(tab, 0.99)
    expect(tab.locator("#nothing")).to_contain_text("No events at this threshold")
    slide_to(tab, 0.05)
    assert tab.locator(".row small:last-child").all_text_contents() == ["0:00.0 – 0:32.0"] * 3  # noqa: RUF001
    tab.click("#reset")
    expect(tab.locator("#progress")).to_have_text("3 of 4 reviewed")


def test_an_event_has_its_wall_clock_time_and_its_box(site, visit):
    shown = detections(site / "videos")[0]
    began = datetime(2026, 3, 1, 23, 59, 50, tzinfo=timezone(timedelta(hours=9)))
    events = [shown.events[0], replace(shown.events[1], box=(0.5, 0.25, 1, 0.75))]
    write_page(site / "out", [replace(shown, video=replace(shown.video, start_time=began), events=events)])
    tab = visit(site / "out")
    expect(tab.locator("#about")).to_contain_text("from 2026-03-01 23:59:50 UTC+09:00")
    expect(tab.locator(".row").first).to_contain_text("2026-03-02 00:00:10")
    expect(tab.locator("#overlay .box")).to_have_attribute("d", "M32 16H64V48H32Z")
    press(tab, "ArrowLeft")
    expect(tab.locator("#overlay .box")).to_have_count(0)


def test_the_events_of_watch_are_reviewed_in_their_clips(site, visit):
    folder, noon = site / "watched", datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=-5)))
    write_watch_page(folder, [], classes=CLASSES, model=None, notices=["<i>yard: offline"])
    assert "<i>yard: offline\n\nNo event has been logged yet" in visit(folder).inner_text("body")

    (folder / "clips").mkdir()
    Image.fromarray(numbered_frame(7)).save(folder / "clips/1.jpg")
    first = LoggedEvent(
        id="1",
        camera="yard",
        label=ODD_CLASS,
        peak_score=0.75,
        threshold=0.6,
        start_time=noon + timedelta(seconds=5),
        end_time=noon + timedelta(seconds=9),
        clip=shutil.copy(site / "videos/a.mp4", folder / "clips/1 #.mp4"),
        clip_start_time=noon,
        clip_seconds=32,
        snapshot=folder / "clips/1.jpg",
        scores=[(-0.5, 0.1), (5, 0.7), (6, 0.75), (9, 0.1), (40, 0.2)],
    )
    begun = LoggedEvent(
        id="2", camera="door", label="fire", peak_score=0.55, threshold=0.5, start_time=noon, end_time=noon
    )
    write_watch_page(folder, [begun, first], classes=CLASSES, model=None)
    tab = visit(folder)
    assert frame_on_screen(tab)[0] == 48
    assert tab.locator(".row small").all_text_contents() == [
        "yard",
        "2026-03-01 12:00:05",
        "door",
        "2026-03-01 12:00:00",
    ]
    press(tab, "c")
    assert save_reviews(tab, site / "reviews.csv")[1:] == [
        ["1", "clips/1 #.mp4", "5", "9", "confirmed", ODD_CLASS]
    ]
    slide_to(tab, 0.6)
    expect(tab.locator(".row")).to_have_count(1)

    first.clip.unlink()
    write_watch_page(folder, [begun, first], classes=CLASSES, model=None)
    tab = visit(folder)
    expect(tab.locator("#progress")).to_have_text("1 of 2 reviewed")
    expect(tab.locator("#message")).to_contain_text("no clip")
    tab.wait_for_function("() => !snapshot.hidden && snapshot.naturalWidth === 96")


def test_a_long_queue_has_rows_only_where_it_is_looked_at(tmp_path, visit):
    ranges = [(start, start + 16) for start in range(0, 128 * 3000, 128)]
    write_page(tmp_path, [subject(tmp_path / "long.mp4", np.arange(128 * 3000 + 1) / 8, *ranges)])
    assert len(page_data(tmp_path)["videos"][0]["events"]) >= 3000
    tab = visit(tmp_path, f"#video=long.mp4&t={16 * 2998 + 1}")
    press(tab, "n")
    expect(tab.locator("#position")).to_have_text("3,000 of 3,000")
    expect(tab.locator(".row[aria-current=true]")).to_be_in_viewport()
    assert tab.locator(".row").count() < 40


LOWEST_CONTRAST = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, at) => sum + value * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  return [...document.body.querySelectorAll("*")].filter((node) => node.checkVisibility() && hasText(node))
    .map((node) => [luminance(getComputedStyle(node).color) / luminance(behind(node)), node.outerHTML])
    .map(([ratio, html]) => [Math.max(ratio, 1 / ratio), html]).sort((a, b) => a[0] - b[0])[0];
}"""


def test_both_themes_are_readable_and_a_phone_needs_no_sideways_scrolling(original_site, visit):
    tab = visit(original_site / "out")
    press(tab, "c", "x", "Space")
    drag_timeline(tab, 0.8, 0.95)
    press(tab, "Enter")
    backgrounds = set()
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        contrast, element = tab.evaluate(LOWEST_CONTRAST)
        assert contrast >= 4.5, element
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_the_page_in_firefox(site):
    from selenium import webdriver
    from selenium.webdriver.support.wait import WebDriverWait

    options = webdriver.FirefoxOptions()
    options.binary_location = installed("firefox-esr", "firefox")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # it would look for updates
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(site))
    write_page(site / "out", detections(site / "videos"), clips=True)
    with webdriver.Firefox(options, webdriver.FirefoxService(installed("geckodriver"))) as driver:

        def value_of(expression):
            return driver.execute_script(f"const now = timeline.ariaValueNow; return {expression}")

        def until(condition):
            WebDriverWait(driver, 15, 0.05).until(lambda _: value_of(condition))

        def number_shown():
            until("player.readyState >= 2 && !player.seeking")
            driver.execute_script("player.style.objectFit = 'fill'")
            return number_in(driver.find_element("id", "player").screenshot_as_png)

        def type_keys(keys):
            webdriver.ActionChains(driver).send_keys(keys).perform()

        driver.set_window_size(1280, 900)
        driver.get((site / "out/report.html").as_uri())
        assert number_shown() == 160
        type_keys("c")
        until("now > 9.9 && player.paused")
        assert number_shown() == 1079
        type_keys(f"rsmoke{webdriver.Keys.ENTER}")
        plot = driver.find_element("css selector", ".plot")
        webdriver.ActionChains(driver, 0).click_and_hold(plot).move_by_offset(50, 0).release().perform()
        type_keys(webdriver.Keys.ENTER)
        until("location.hash.includes('t=' + now)")
        seconds = float(value_of("now"))
        driver.refresh()
        assert number_shown() == int(8 * seconds)
        driver.find_element("id", "original-files").send_keys(str(site / "videos/a.mp4"))
        until("readout.textContent.includes('original')")
        assert number_shown() == int(8 * seconds)
        driver.find_element("id", "save").click()
        saved = site / "reviews.csv"
        WebDriverWait(driver, 15, 0.05).until(lambda _: saved.exists() and saved.stat().st_size)
    rows = list(csv.reader(saved.read_text(encoding="utf-8").splitlines()))
    assert [row[4:] for row in rows[1:]] == [["missed", ""], ["confirmed", "fire"], ["confirmed", "smoke"]]
