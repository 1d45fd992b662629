"""`watch` on files and recorders' folders, which need no server and no real time."""

import json
import os
import subprocess
import sys
from datetime import datetime, timedelta

import av
import numpy as np
import pytest
from helpers.cameras import FPS, PLUGIN, RECIPE, Webhook, logged, wait_until, web_server, write_scene
from helpers.plugins import temporary_encoders
from helpers.reports import page_data
from helpers.videos import plain_decode, shown_numbers, turned, write_video
from PIL import Image

from lasvad.data import InputError, read_dataset
from lasvad.extract import VideoReader, extract
from lasvad.models import load_plugin
from lasvad.pipeline import Detector, train, watch
from lasvad.pipeline.live.causal import Replay
from lasvad.pipeline.live.watched_camera import WatchedCamera

CRIMSON = {"recipe": RECIPE, "classes": "crimson", "device": "cpu", "progress": False}
NOON = datetime(2026, 3, 1, 12).astimezone()


@pytest.fixture(scope="module", autouse=True)
def crimson():
    with temporary_encoders():
        load_plugin(PLUGIN)
        yield


@pytest.fixture
def seen(monkeypatch):
    """By camera: the features and the motion of each snippet that is scored."""
    found, score = {}, WatchedCamera.score

    def noting(camera, snippet):
        own = found.setdefault(camera.health.status.camera, [])
        own.append((camera.features.features(snippet), camera.features.motion))
        return score(camera, snippet)

    monkeypatch.setattr(WatchedCamera, "score", noting)
    return found


def recording(folder, start_seconds, seconds, *red_spans, suffix=".mp4", **settings):
    name = f"{NOON + timedelta(seconds=start_seconds):%Y-%m-%d_%H-%M-%S}{suffix}"
    return write_scene(folder / name, seconds, *red_spans, **settings)


def after_noon(text):
    return (datetime.fromisoformat(text) - NOON).total_seconds()


def is_red(pixels):
    """For each of (frames, 3, H, W)."""
    return (pixels[:, 0].float().mean(dim=(1, 2)) > 200).numpy()


def test_an_event_spans_two_files_and_nothing_is_scored_twice(tmp_path):
    folder, out = tmp_path / "porch", tmp_path / "porch/out"
    first = recording(folder, 0, 20, (18, 20))
    recording(folder, 20, 20, (0, 2))
    start, end = watch(folder, out, once=True, **CRIMSON)

    assert (start.state, end.state, start.id, end.camera, end.label) == (
        "start",
        "end",
        end.id,
        "porch",
        "crimson",
    )
    assert 17 <= after_noon(end.start_time) <= 18 and 22 <= after_noon(end.end_time) <= 25
    assert (start.recording, start.recording_seconds) == (first.name, after_noon(start.start_time))
    assert logged(out) == [json.loads(start.to_line()), json.loads(end.to_line())]
    red, _, _ = Image.open(out / start.snapshot).getpixel((5, 5))
    assert red > 200
    red_seconds = after_noon(end.clip_start_time) + np.flatnonzero(is_red(plain_decode(out / end.clip))) / FPS
    np.testing.assert_allclose(red_seconds, np.arange(18, 22, 1 / FPS))
    assert 4 <= after_noon(end.start_time) - after_noon(end.clip_start_time) <= 5
    (shown,) = page_data(out)["videos"]
    assert (shown["name"], shown["pieces"][0][2]) == ("porch", end.clip)

    first.rename(folder / "renamed.mp4")
    recording(folder, 100, 6, (3, 6))
    (folder / "2026-03-01_12-01-00.mp4").write_bytes(b"not a video")
    with watch(folder, out, once=True, **CRIMSON) as again:
        _, end = again
    assert again.status[0].scored_seconds == 6
    assert "12-01-00.mp4" in again.failed["porch"]
    assert end.reason == "the footage broke off"
    assert len(logged(out)) == 4


def test_a_drive_that_is_away_at_the_start_stops_no_other_camera(tmp_path):
    cameras = {"yard": tmp_path / "drive/yard", "gate": recording(tmp_path, 0, 2)}
    with watch(output=tmp_path / "out", cameras=cameras, once=True, **CRIMSON) as watching:
        list(watching)
    assert watching.failed == {"yard": "its folder is missing or cannot be read"}
    assert watching.status[1].scored_seconds == 2


def test_a_growing_file_is_followed(tmp_path):
    content = write_scene(tmp_path / "whole.ts", 30, (17, 18)).read_bytes()
    path = tmp_path / "gate/now.ts"
    path.parent.mkdir()
    path.write_bytes(content[: len(content) // 188 // 2 * 188])
    os.utime(path, (0, 1e9))
    with watch(path.parent, tmp_path / "out", **CRIMSON) as watching:
        wait_until(lambda: watching.status[0].scored_seconds > 10)
        with path.open("ab") as file:
            file.write(content[path.stat().st_size :])
        os.utime(path, (0, 2e9))  # or the reader would wait to see whether it has stopped changing
        start, end = next(watching), next(watching)
        wait_until(lambda: watching.status[0].scored_seconds >= 29.5)
    assert 16 <= start.recording_seconds <= 17 and end.reason is None
    assert watching.status[0].scored_seconds <= 30
    assert list(watching) == []


@pytest.mark.parametrize(
    ("changes", "device"),
    [
        ({}, "cpu"),
        ({"fast": True}, "cpu"),
        pytest.param({}, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_cameras_that_share_an_encoder_get_the_features_of_detect(tmp_path, tiny, seen, changes, device):
    moving = list(
        plain_decode(write_video(tmp_path / "moving.mp4", 30, size=(96, 48))).permute(0, 2, 3, 1).numpy()
    )
    cameras = {
        "wide": {
            "source": write_video(tmp_path / "a.mp4", moving + moving[-1:] * 47),
            "ignore": "0,0,0.2,0.2",
        },
        "turned": {
            "source": write_video(tmp_path / "b.mp4", 60, size=(96, 64), tag=turned(1)),
            "region": "0,0,1,0.8",
        },
    }
    recipe = {"base": "clip-whole", "encoder": "tiny-clip", "short_side": 32, "crop_size": 32}
    options = {"recipe": recipe, "weights": tiny["weights"], "classes": "fire", "device": device, **changes}
    events = list(watch(output=tmp_path / "out", cameras=cameras, threshold=0, report=False, **options))

    detector = Detector(**options)
    for name, camera in cameras.items():
        area = {key: camera.get(key) for key in ("region", "ignore")}
        (video,) = read_dataset(camera["source"], **area)
        expected = detector.source.encode_video(video)
        features, motion = map(np.concatenate, zip(*seen[name], strict=True))
        np.testing.assert_allclose(
            features, expected.features, atol=1e-4 if device == "cpu" and not changes else 0.05
        )
        np.testing.assert_allclose(motion, expected.motion, atol=0 if device == "cpu" else 0.05)
    if changes:
        assert np.array_equal(seen["wide"][-1][0], seen["wide"][-2][0])
    turned_end = next(event for event in events if (event.camera, event.state) == ("turned", "end"))
    with VideoReader(tmp_path / "out" / turned_end.clip) as clip:
        assert shown_numbers(clip[:].pixels.rot90(-1, (2, 3))) == list(range(60))


def test_a_trained_run_gives_the_events_of_its_replay(tmp_path):
    for number in range(4):
        write_scene(tmp_path / f"videos/normal/{number}.mp4", 4 + number)
        write_scene(tmp_path / f"videos/flare/{number}.mp4", 4 + number, (1, 3))
    config = {"learning_rate": 0.03}
    train(
        tmp_path / "videos",
        tmp_path / "run",
        recipe=RECIPE,
        head="mil",
        epochs=20,
        config=config,
        progress=False,
    )
    path = recording(tmp_path, 0, 30, (8, 10), (20, 21))
    ends = [event for event in watch(path, tmp_path / "out", model=tmp_path / "run") if event.state == "end"]

    detector = Detector(tmp_path / "run")
    detector.scorer = Replay(detector.scorer)
    expected = detector(path).events
    assert len(expected) == 2
    for end, event in zip(ends, expected, strict=True):
        assert (after_noon(end.start_time), after_noon(end.end_time)) == (
            event.start_seconds,
            event.end_seconds,
        )
        assert (end.label, end.peak_score) == (event.label, pytest.approx(event.peak_score, abs=1e-4))


def test_a_site_model_boxes_an_intruder_and_names_each_new_camera_after_a_restart(tmp_path, caplog):
    def view(seed, path, seconds, has_intruder=False):
        generator = np.random.default_rng(seed)
        scene = generator.integers(30, 220, (6, 8, 1)).repeat(16, axis=0).repeat(16, axis=1)
        frames = (scene + generator.integers(0, 4, (seconds * FPS, 96, 128, 3))).astype(np.uint8)
        for number in range(2 * FPS if has_intruder else 0):
            frames[2 * FPS + number, 60:90, 4 * number : 4 * number + 20] = (250, 10, 10)
        write_video(path, list(frames), fps=FPS, options={"preset": "ultrafast"})

    for number in range(3):
        view(0, tmp_path / f"videos/normal/{number}.mp4", 10 + number)
    train(tmp_path / "videos", tmp_path / "run", recipe=RECIPE, progress=False)
    cameras, out = {name: tmp_path / name for name in ("known", "gate", "yard")}, tmp_path / "out"
    for minute, options in enumerate([CRIMSON, {"model": tmp_path / "run"}]):
        for seed, folder in enumerate(cameras.values()):
            view(seed, folder / f"2026-03-01_12-0{minute}-00.mp4", 5, has_intruder=minute and not seed)
        events = list(watch(output=out, cameras=cameras, once=True, **options))
    warned = [text.partition(":")[0] for text in caplog.messages if "has not seen this camera" in text]
    assert sorted(warned) == ["gate", "yard"]
    _, end = (event for event in events if event.camera == "known")
    assert end.box[1] > 0.3
    assert len(page_data(out)["videos"]) == len(logged(out)) // 2


def test_what_is_usual_survives_a_restart_and_other_classes(tmp_path):
    folder, out = tmp_path / "yard", tmp_path / "out"
    recording(folder, 0, 20)
    list(watch(folder, out, once=True, **CRIMSON))
    for changes, known_count in [({"classes": "crimson,fall"}, 40), ({"region": "0,0,0.5,1"}, 0)]:
        with watch(folder, out, **CRIMSON | changes) as watching:
            (camera,) = watching._watcher.cameras
            assert len(camera._causal.past) == len(camera._tracker.past) == known_count


def test_clips_stay_within_the_budget_and_reviewed_ones_go_last(tmp_path):
    folder, out = tmp_path / "yard", tmp_path / "out"
    recording(folder, 0, 6, (3, 4), codec="mpeg4")
    _, reviewed = watch(folder, out, once=True, **CRIMSON)
    assert av.open(out / reviewed.clip).streams.video[0].codec_context.name == "h264"
    (out / "reviews.csv").write_text(f"video,path\n{reviewed.id},{reviewed.clip}\n")
    (out / "clips/mine.mp4").write_bytes(b"x")
    recording(folder, 100, 120, *[(start, start + 1) for start in range(5, 120, 15)])
    ends = list(watch(folder, out, once=True, disk_gb=50e-6, **CRIMSON))[1::2]
    assert len(ends) == 8
    assert sum(path.stat().st_size for path in out.glob("*s/2*")) <= 50e3
    assert [(out / event.clip).exists() for event in (reviewed, ends[0], ends[-1])] == [True, False, True]
    assert (out / "clips/mine.mp4").exists()


def test_after_kill_9_nothing_logged_is_lost_and_the_alert_arrives(tmp_path):
    folder, out, hook = tmp_path / "yard", tmp_path / "out", Webhook(status=503)
    recording(folder, 0, 20, (10, 20))
    (tmp_path / "recipe.json").write_text(json.dumps(RECIPE))
    with web_server(hook) as port:
        address = f"json://127.0.0.1:{port}/hook"
        options = ["--plugin", PLUGIN, "--recipe", tmp_path / "recipe.json", "--classes", "crimson", "--json"]
        command = [sys.executable, "-m", "lasvad.pipeline", "watch", folder, "-o", out, "--notify", address]
        with subprocess.Popen(command + options, stdout=subprocess.PIPE) as process:
            try:
                start = json.loads(process.stdout.readline())
                wait_until(lambda: hook.try_count)
                with pytest.raises(InputError, match="another lasvad command"):
                    watch(folder, out, **CRIMSON)
            finally:
                process.kill()
        assert logged(out) == [start]
        assert len(plain_decode(out / start["clip"])) >= 3 * FPS

        hook.status = 200
        with watch(folder, out, once=True, notify=address, **CRIMSON) as again:
            ending = next(again)
            list(again)
    assert (ending.id, ending.state, ending.reason) == (start["id"], "end", "the watch stopped")
    assert hook.alerts[0] == start
    assert [each["id"] for each in hook.alerts] == [each["id"] for each in logged(out)]
    assert [each["mimetype"] for each in hook.posts[0]["attachments"]] == ["image/jpeg"]
    assert again.status[0].scored_seconds <= 11


def test_a_recipe_that_needs_the_whole_video_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs each video whole"):
        watch(tmp_path, tmp_path / "out", **CRIMSON | {"recipe": {"encoder": "crimson", "segments": 4}})
    assert not (tmp_path / "out").exists()


def test_a_run_of_two_streams_gets_the_features_of_detect(tmp_path, seen):
    load_plugin(PLUGIN.with_name("example_encoder.py"))
    for number in range(4):
        write_video(tmp_path / f"videos/{['normal', 'fire'][number % 2]}/{number}.mp4", 20 + number)
    recipes = {"colour": RECIPE, "clips": {"encoder": "motion", "stride_frames": 32}}
    stores = [
        extract(tmp_path / "videos", tmp_path / name, recipe=own).store for name, own in recipes.items()
    ]
    train(tmp_path / "videos", tmp_path / "run", store=stores, head="mil", epochs=1, progress=False)
    path = write_video(tmp_path / "new.mp4", 128)
    list(watch(path, tmp_path / "out", model=tmp_path / "run", report=False))
    expected = Detector(tmp_path / "run").source.encode_video(read_dataset(path)[0])
    features, motion = map(np.concatenate, zip(*seen["new.mp4"], strict=True))
    np.testing.assert_allclose(features, expected.features, atol=1e-5)
    np.testing.assert_array_equal(motion, expected.motion)
