"""The parts of `watch` that need no camera: addresses, the cameras' file, sampling, the ledger and alerts."""

import time
import traceback
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import parse_qs, quote

import numpy as np
import pytest
from helpers.cameras import Webhook, logged, wait_until, web_server
from hypothesis import given
from hypothesis import strategies as st

from lasvad.data import InputError
from lasvad.data.files.ownership import claim_folder
from lasvad.extract import load_recipe
from lasvad.extract.transforms.sampling import sample
from lasvad.extract.video.live.clock import Timestamps
from lasvad.extract.video.live.messages import Opening, Reading, Recording
from lasvad.extract.video.live.sampling import Sampler
from lasvad.extract.video.live.sources import Device, parse_source
from lasvad.pipeline import LiveEvent
from lasvad.pipeline.live import alerts, disk, status
from lasvad.pipeline.live.bookmarks import Bookmarks
from lasvad.pipeline.live.cameras import read_cameras
from lasvad.pipeline.live.ledger import Ledger
from lasvad.pipeline.live.outputs import FILE_NAMES, Outputs
from lasvad.pipeline.live.window import Window

EVENT = LiveEvent(
    id="a", camera="café", state="start", label="fire", start_time="2026-03-01T12:00:00.000+01:00"
)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1))
def test_any_password_passes_through_a_variable_or_percent_encoding(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORD", password)
        for typed in ("${WORD}", quote(password, safe="")):
            address = parse_source(f"rtsp://me:{typed}@camera.example:554/live?x=1")
            assert (address.user, address.password, address.path) == ("me", password, "/live?x=1")
            assert (str(address), address.name) == ("rtsp://camera.example:554", "camera.example-live")


@pytest.mark.parametrize("password", ["p@ss.example", "p#ss", "p&ss", "p+ss", "p%41ss"])
def test_a_variable_may_hold_a_password_in_the_query(monkeypatch, password):
    monkeypatch.setenv("WORD", password)
    address = parse_source("http://me:${WORD}@camera/video.cgi?pwd=${WORD}&size=2")
    assert (address.host, address.password) == ("camera", password)
    assert parse_qs(address.path.partition("?")[2]) == {"pwd": [password], "size": ["2"]}


@pytest.mark.parametrize("password", ["p@ss", "p#ss", "p/ss", "p?ss", "100%", "p ss", "p:ss"])
def test_a_password_may_be_pasted_as_it_is(password):
    address = parse_source(f"RTSP://me:{password}@camera.example/live")
    assert (address.password, address.host) == (password, "camera.example")


def test_a_number_is_a_local_camera():
    assert [type(parse_source(given)) for given in (0, "2", "/dev/video1")] == [Device] * 3


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a: {source: rtsp://me:hunter2${X}@host/}", "line 1 cannot be read"),
        ("a: rtsp://me:hunter2@host/\na: rtsp://host/", "line 2 cannot be read"),
        ("a: ftp://me:hunter2@host/", "begins with none"),
        ("a: me:hunter2@host/live", "begin an address with"),
        ("a: rtsp://me:hunter2", "no valid host"),
        ("a: rtsp://me:hunter2${UNSET_WORD}@host", "UNSET_WORD is not set"),
        ("rtsp://me:hunter2@host/:\n  region: 0,0,1,1", "as its name"),
        ("a:\n  rtsp://me:hunter2@host/:", "unknown setting; the settings are"),
        ("a:\n  source: rtsp://me:hunter2@host/\n  treshold: 1", "did you mean 'threshold'"),
        ("a:\n  source: rtsp://me:hunter2@host/\n  threshold: 60", "from 0 to 1"),
        ("a:\n  source: [rtsp://me:hunter2@host/]", "needs one source"),
        ("source: rtsp://me:hunter2@host/", "names no camera"),
        ("a: rtsp://me:hunter2@host/\nmodel: .", "'model' is a setting; indent it"),
        ("threshold: 1\ncameras:\n  a: rtsp://me:hunter2@host/", "give it as --threshold"),
        ("a: rtsp://host/\nnotify: json://me:hunter2@host/", "give it as --notify"),
        ("a: rtsp://me:$PATH@host/", "write a variable with braces"),
    ],
)
def test_a_mistake_is_named_without_the_password(tmp_path, text, problem):
    (tmp_path / "cameras.yaml").write_text(text)
    with pytest.raises(InputError, match=problem) as caught:
        read_cameras([], tmp_path / "cameras.yaml")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_cameras_are_read_by_name_or_from_a_list(tmp_path):
    (tmp_path / "recorder").mkdir()
    settings = "source: recorder\n    region: [0.5, 0, 1, 1]\n    classes: [fire, fall]\n    threshold: 0.7\n"
    (tmp_path / "named.yaml").write_text(f"01:\n    {settings}", encoding="utf-16")
    (tmp_path / "listed.yaml").write_text(f"cameras:\n  - name: 01\n    {settings}")
    (camera,) = read_cameras([], tmp_path / "named.yaml")
    assert (camera.name, camera.source, camera.region) == ("01", tmp_path / "recorder", (0.5, 0, 1, 1))
    assert (camera.classes, camera.threshold) == (("fire", "fall"), 0.7)
    listed = read_cameras(["rtsp://host/live?a", "rtsp://host/live?b"], tmp_path / "listed.yaml")
    assert (listed[0], listed[1].name, listed[2].name) == (camera, "host-live", "host-live-2")


@given(
    st.lists(st.sampled_from([0.04, 0.04, 0.1, 0.7]), min_size=1, max_size=120),
    st.sampled_from(["clip", "clip-whole", "i3d-8x8", {"base": "i3d", "stride_seconds": 1, "motion": True}]),
)
def test_frames_are_chosen_as_in_a_file(steps, name):
    recipe, edge_seconds = load_recipe(name), np.cumsum([0, *steps])
    sampler = Sampler([recipe], 0.04)
    snippets = [
        each for number, seconds in enumerate(edge_seconds[:-1]) for each in sampler.add(number, seconds)
    ]
    snippets += sampler.finish()
    expected = sample(recipe, edge_seconds)
    assert len(expected.clips) - len(snippets) <= (recipe.clip_frames > 1)
    for number, snippet in enumerate(snippets):
        assert snippet.spans[0][0][0].frames == expected.clips[number].tolist()
        if recipe.motion:
            assert [snippet.first, snippet.later[0]] == expected.pairs.frames[number].tolist()


@given(st.lists(st.one_of(st.none(), st.floats(-1e6, 1e6)), min_size=1, max_size=30))
def test_a_cameras_clock_never_jumps(stamps):
    timestamps, latest_seconds = Timestamps(100, 0.04), 100
    for stamp in stamps:
        assert abs(timestamps.place(stamp, 0.04, 0.04) - latest_seconds) <= 1.05
        latest_seconds = timestamps.latest_seconds


@given(st.integers(1, 200), st.integers(1, 60))
def test_a_window_holds_the_latest_rows(count, span_seconds):
    window = Window(span_seconds)
    for number in range(count):
        window.append({"rows": np.full((1, 2), number)}, number, number + 1)
    assert window.arrays["rows"][:, 0].tolist() == window.seconds[:, 0].tolist()
    assert len(window) == min(count, span_seconds + 1)


def test_a_file_is_done_once_its_scores_have_settled_or_it_has_crashed_twice():
    bookmarks, begun = Bookmarks(), Recording("a.mp4", "1", 0, 0)
    done = replace(begun, done_seconds=10, done_state="whole")
    bookmarks.note(Reading(begun, 50))
    bookmarks.note(Reading(done, 50))
    bookmarks.settle(59)
    assert bookmarks.take_changes() == [replace(begun, done_seconds=9)]
    bookmarks.settle(60)
    assert bookmarks.take_changes() == [done]
    for blamed in (None, "a.mp4"):
        bookmarks.note(Opening(done))
        assert bookmarks.blame_crash() == blamed
    assert bookmarks.take_changes() == [done]


@pytest.mark.parametrize("written_share", [0, 0.5, 1])
def test_a_line_that_a_crash_cut_off_is_logged_once(tmp_path, monkeypatch, written_share):
    ledger = Ledger(tmp_path, [])
    ledger.commit("café", replace(EVENT, id="earlier"))
    monkeypatch.setattr(ledger, "_write_log", lambda: None)
    ledger.commit("café", EVENT)
    ledger.close()
    line = EVENT.to_line() + "\n"
    with (tmp_path / "events.jsonl").open("a") as file:
        file.write(line[: round(written_share * len(line))])
    Ledger(tmp_path, []).close()
    assert [each["id"] for each in logged(tmp_path)] == ["earlier", "a"]


def test_alerts_are_retried_in_order_and_follow_a_corrected_address(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(alerts, "FIRST_RETRY_SECONDS", 0.01)
    hook, working = Webhook(status=500), Webhook()
    with web_server(hook) as port, web_server(working) as other:
        kept = f"json://127.0.0.1:{other}/"
        with ExitStack() as exits:
            outputs = Outputs(
                tmp_path, 0, alerts.read_targets([f"json://127.0.0.1:{port}/hunter2", kept]), exits
            )
            for name in "abc":
                outputs.announce(replace(EVENT, id=name))
            wait_until(lambda: hook.try_count >= 3 and len(working.posts) == 3)
        assert "undelivered alerts: 3" in caplog.text and "hunter2" not in caplog.text
        hook.status = 200
        with ExitStack() as exits:
            Outputs(tmp_path, 0, alerts.read_targets(f"json://127.0.0.1:{port}/right"), exits)
    assert [each["id"] for each in hook.alerts] == [each["id"] for each in working.alerts] == ["a", "b", "c"]


def test_an_address_that_is_dropped_leaves_no_copies_to_one_that_has_had_them(tmp_path, caplog):
    ledger = Ledger(tmp_path, ["dead", "working"])
    ledger.post(EVENT)
    ledger.mark_delivered(ledger.waiting_alerts("working", 1))
    ledger.close()
    Ledger(tmp_path, []).close()
    ledger = Ledger(tmp_path, ["working"])
    assert ledger.waiting_count() == 0 and "no longer given" in caplog.text
    ledger.close()


def test_an_outage_is_announced_once_and_ends_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "OFFLINE_ALERT_SECONDS", 0)
    for is_back in (False, False, True, True):
        ledger = Ledger(tmp_path, ["hook"])
        health = status.Health(status.CameraStatus("café", ""), ledger.post, ledger.outage("café"))
        if is_back:
            health.scored(0.5, 0, 0)
        else:
            health.offline("it is unplugged")
            health.check_outage()
        sent = list(ledger.waiting_alerts("hook", 10).values())
        ledger.close()
    assert [(each.id, each.state) for each in sent] == [(sent[0].id, "offline"), (sent[0].id, "online")]


def test_on_a_disk_smaller_than_the_budget_the_oldest_files_make_room(tmp_path, monkeypatch):
    def usage(_):
        return SimpleNamespace(free=200e6 + spare_bytes - sum(path.exists() * 100 for path in paths))

    spare_bytes, paths = 450, [tmp_path / f"{number}.jpg" for number in range(8)]
    monkeypatch.setattr(disk.shutil, "disk_usage", usage)
    budget = disk.DiskBudget(tmp_path, 10e9)
    for path in paths:
        assert budget.allow(path, 100)
        path.touch()
    spare_bytes = -1000  # another program has filled the disk, and deleting would not help
    assert not budget.allow(tmp_path / "next.jpg", 100)
    assert [path.exists() for path in paths] == 4 * [False] + 4 * [True]


def test_a_flood_reaches_a_person_as_a_few_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(alerts, "_FOR_PEOPLE", alerts._Rate(1, 0.2, 10))
    hook = Webhook()
    with web_server(hook) as port:
        targets = alerts.read_targets(f"gotify://127.0.0.1:{port}/token")
        claim_folder(tmp_path, "watch", FILE_NAMES)
        ledger = Ledger(tmp_path, [targets[0].key])
        for number in range(25):
            ledger.post(replace(EVENT, id=str(number)))
        ledger.close()
        began = time.monotonic()
        with ExitStack() as exits:
            Outputs(tmp_path, 0, targets, exits)
    assert time.monotonic() - began >= 0.4
    assert [len(post["message"].splitlines()) for post in hook.posts] == [10, 10, 5]
    assert hook.posts[2]["title"] == "café: fire started, and 4 more"


def test_an_address_that_apprise_lacks_is_refused_without_being_repeated(caplog):
    with pytest.raises(InputError, match="--notify 1: is no address") as caught:
        alerts.read_targets("nosuch://me:hunter2@host")
    assert "hunter2" not in str(caught.value) + caplog.text
