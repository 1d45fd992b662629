"""`watch` on live cameras, played by real servers on loopback."""

import base64
import io
import json
import logging
import socketserver
import threading
import time
from contextlib import ExitStack
from datetime import datetime
from functools import partial

import av
import numpy as np
import psutil
import pytest
from helpers import cameras
from helpers.cameras import PLUGIN, RECIPE, free_port, wait_until, web_server, write_scene
from helpers.plugins import temporary_encoders
from helpers.reports import installed
from PIL import Image

from lasvad.extract.extractor import FeatureExtractor
from lasvad.models import load_plugin
from lasvad.pipeline import watch
from lasvad.pipeline.live import status

CRIMSON = {"recipe": RECIPE, "classes": "crimson", "device": "cpu"}
PASSWORD = "s3cr@t#(w0rd)"
program = partial(installed, required_by="LASVAD_REQUIRE_SERVERS")


@pytest.fixture(scope="module", autouse=True)
def crimson():
    with temporary_encoders():
        load_plugin(PLUGIN)
        yield


def status_of(watching, name):
    return next(each for each in watching.status if each.camera == name)


def test_rtsp_and_hls_cameras_alert_by_mqtt_and_come_back(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("CAMERA_PASSWORD", PASSWORD)
    monkeypatch.setattr(status, "OFFLINE_ALERT_SECONDS", 0)
    ffmpeg, out, broker = program("ffmpeg"), tmp_path / "out", free_port()
    red = write_scene(tmp_path / "red.mp4", 2, (0, 2))
    larger = write_scene(tmp_path / "larger.mp4", 2, (0, 2), size=(128, 72))
    with ExitStack() as stack:
        rtsp, hls = stack.enter_context(cameras.mediamtx(program("mediamtx"), tmp_path, PASSWORD))
        stack.enter_context(cameras.running(program("mosquitto"), "-p", broker, port=broker))
        alerts = stack.enter_context(cameras.subscription(broker, "site/alarms"))
        stack.enter_context(cameras.publishing(ffmpeg, red, rtsp, "yard"))
        door = stack.enter_context(cameras.publishing(ffmpeg, red, rtsp, "door"))
        (tmp_path / "cameras.yaml").write_text(
            f"door: rtsp://guard:${{CAMERA_PASSWORD}}@127.0.0.1:{rtsp}/door\n"
            f"yard:\n  source: http://guard:${{CAMERA_PASSWORD}}@127.0.0.1:{hls}/yard/index.m3u8\n"
            f"locked: rtsp://guard:wrong-s3cr@127.0.0.1:{rtsp}/door\n"
        )
        notify = f"mqtt://127.0.0.1:{broker}/site/alarms"
        watching = stack.enter_context(
            watch(output=out, cameras=tmp_path / "cameras.yaml", notify=notify, **CRIMSON)
        )
        first = next(event for event in watching if event.camera == "door")
        assert abs(datetime.fromisoformat(first.start_time).timestamp() - time.time()) < 15
        titles = [" ".join(child.cmdline()) for child in psutil.Process().children()]

        door.kill()
        wait_until(lambda: status_of(watching, "door").state == "offline")
        stack.enter_context(cameras.publishing(ffmpeg, larger, rtsp, "door"))
        wait_until(lambda: status_of(watching, "door").state == "watching")
        wait_until(lambda: status_of(watching, "yard").event_count)
        wait_until(lambda: "user name or password" in (status_of(watching, "locked").reason or ""))
        watching.close()

        lines = cameras.logged(out)
        received = []
        while sum(alert["state"] in ("start", "end") for alert in received) < len(lines):
            received.append(alerts.get(timeout=10))
    assert {(line["id"], line["state"]) for line in lines} <= {
        (each["id"], each["state"]) for each in received
    }
    assert {"offline", "online"} <= {each["state"] for each in received if each["camera"] == "door"}
    for end in (line for line in lines if line["state"] == "end"):
        with av.open(out / end["clip"]) as clip:
            assert all(frame.to_ndarray(format="rgb24")[0, 0, 0] > 200 for frame in clip.decode(video=0))
            assert clip.streams.video[0].frames >= 5
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"s3cr" not in written
    assert "s3cr" not in f"{caplog.text} {titles} {received} {watching.status} {watching}"


def jpeg_stream(request, colour_at, seconds=60):
    """Sends ten JPEG pictures a second, without timestamps."""
    request.reply(200, Content_Type="multipart/x-mixed-replace; boundary=frame")
    for number in range(10 * seconds):
        picture = io.BytesIO()
        Image.new("RGB", (64 + number // 10 % 2 * 16, 48), colour_at(number / 10)).save(picture, "JPEG")
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {picture.tell()}\r\n\r\n"
        request.wfile.write(head.encode() + picture.getvalue() + b"\r\n")
        time.sleep(0.1)


def test_faulty_cameras_are_reported_and_disturb_no_other(tmp_path):
    strays, is_over = [], threading.Event()
    content = write_scene(tmp_path / "jumps.ts", 8, (5, 6)).read_bytes()
    garbage = np.random.default_rng(0).bytes(100_000)

    def answer(request):
        match request.path:
            case "/mjpeg":
                if request.headers["Authorization"] != f"Basic {base64.b64encode(b'me:a/b').decode()}":
                    return request.reply(401, WWW_Authenticate='Basic realm="camera"')
                jpeg_stream(request, lambda seconds: "red" if seconds > 1 else "grey")
            case "/jumps":  # it starts between keyframes, sends garbage, and its clock starts again
                request.reply(200, content[188 * 7 :] + garbage[:5000] + content)
                is_over.wait()
            case "/garbage":
                request.reply(200, garbage)
            case "/stalls":
                is_over.wait()
            case "/redirects":
                request.reply(302, Location=f"http://127.0.0.1:{other}/")
            case "/leads.m3u8":
                lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXTINF:1,", f"http://127.0.0.1:{other}/0.ts"]
                request.reply(
                    200, "\n".join([*lines, "#EXTINF:1,", f"file:{tmp_path}/jumps.ts", ""]).encode()
                )

    class Redirecting(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(
                f"RTSP/1.0 302 Moved\r\nCSeq: 1\r\nLocation: rtsp://127.0.0.1:{other}/\r\n\r\n".encode()
            )

    class Counting(socketserver.BaseRequestHandler):
        def handle(self):
            strays.append(self.client_address)

    with ExitStack() as stack:
        servers = [socketserver.TCPServer(("127.0.0.1", 0), handler) for handler in (Counting, Redirecting)]
        for server in servers:
            threading.Thread(
                target=stack.enter_context(server).serve_forever, args=(0.02,), daemon=True
            ).start()
            stack.callback(server.shutdown)
        other, redirecting = (server.server_address[1] for server in servers)
        port = stack.enter_context(web_server(answer))
        stack.callback(is_over.set)
        reasons = {
            "garbage": "no video",
            "stalls": "does not answer",
            "redirects": "not followed",
            "leads.m3u8": "not followed",
        }
        listed = {name: f"http://127.0.0.1:{port}/{name}" for name in ["jumps", *reasons]}
        listed |= {
            "mjpeg": f"http://me:a%2Fb@127.0.0.1:{port}/mjpeg",
            "moved": f"rtsp://127.0.0.1:{redirecting}/",
        }
        watching = stack.enter_context(
            watch(output=tmp_path / "out", cameras=listed, timeout_seconds=2, **CRIMSON)
        )
        for name, reason in (reasons | {"moved": "not followed"}).items():
            assert reason in wait_until(lambda name=name: status_of(watching, name).reason)
        wait_until(lambda: status_of(watching, "jumps").scored_seconds >= 14)
        wait_until(lambda: status_of(watching, "mjpeg").event_count)
        assert status_of(watching, "mjpeg").outage_count == 0
    assert not strays
    ends = {event.camera: event for event in watching if event.state == "end"}
    assert set(ends) == {"jumps", "mjpeg"}
    assert (tmp_path / "out" / ends["mjpeg"].clip).stat().st_size
    assert "garbage is offline" in (tmp_path / "out/report.html").read_text()
    assert len(json.loads((tmp_path / "out/status.json").read_text())["cameras"]) == len(listed)


def test_a_slow_machine_samples_less_often_and_a_crashed_decoder_is_replaced(tmp_path, monkeypatch, caplog):
    encode = FeatureExtractor.encode
    monkeypatch.setattr(
        FeatureExtractor, "encode", lambda *given, **more: time.sleep(0.5) or encode(*given, **more)
    )
    monkeypatch.setattr(status, "_NOTABLE_SECONDS", 0.5)
    options = CRIMSON | {"recipe": RECIPE | {"stride_seconds": 0.1}}
    with (
        web_server(lambda request: jpeg_stream(request, lambda _: "grey")) as port,
        watch(f"http://127.0.0.1:{port}/gate", tmp_path, **options) as watching,
    ):
        wait_until(lambda: "cannot keep up" in caplog.text)
        (busy,) = watching.status
        assert busy.camera == "127.0.0.1-gate" and "leaving out" in str(busy)
        watching._watcher.cameras[0].feed._process.kill()
        wait_until(lambda: watching.status[0].outage_count and watching.status[0].state == "watching")
    assert "its decoder crashed" in caplog.text
