"""Footage that turns red, and real servers on loopback that play it or take alerts."""

import json
import queue
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from .videos import write_video

PLUGIN = Path(__file__).parent / "crimson_encoder.py"
RECIPE = {"encoder": "crimson", "stride_seconds": 0.5, "motion": True}
FPS = 10


def write_scene(path, seconds, *red_spans, size=(64, 48), **settings):
    """Grey footage that is red between each pair of seconds, with a keyframe every second."""
    frames = np.full((round(seconds * FPS), size[1], size[0], 3), 90, np.uint8)
    for start, end in red_spans:
        frames[round(start * FPS) : round(end * FPS)] = (250, 10, 10)
    return write_video(path, list(frames), fps=FPS, **{"options": {"g": str(FPS)}} | settings)


def logged(folder):
    return [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]


def wait_until(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, port=None, cwd=None):
    """Runs a program, and waits until it listens on any `port`."""
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(list(map(str, command)), cwd=cwd, **quiet) as process:
        try:
            if port:
                wait_until(lambda: is_listening(port))
            yield process
        finally:
            process.kill()


@contextmanager
def mediamtx(program, folder, password):
    """Yields the RTSP and HLS ports of a server that anyone may publish to, and `guard` may read."""
    rtsp, hls = free_port(), free_port()
    users = [
        {"user": "any", "permissions": [{"action": "publish"}]},
        {"user": "guard", "pass": password, "permissions": [{"action": "read"}]},
    ]
    config = dict.fromkeys(["rtmp", "webrtc", "srt"], False) | {
        "authInternalUsers": users,
        "rtspAddress": f"127.0.0.1:{rtsp}",
        "rtspTransports": ["tcp"],
        "hlsAddress": f"127.0.0.1:{hls}",
        "hlsVariant": "mpegts",
        "hlsAlwaysRemux": True,
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(config))
    with running(program, "mediamtx.yml", port=rtsp, cwd=folder):
        yield rtsp, hls


def publishing(ffmpeg, path, port, name):
    """Plays a file to MediaMTX in real time, over and over."""
    play = ["-re", "-stream_loop", "-1", "-i", path, "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp"]
    return running(ffmpeg, *play, f"rtsp://127.0.0.1:{port}/{name}")


@contextmanager
def web_server(answer):
    """Yields the port of a server that calls `answer(handler)` for each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer(self)

        do_POST = do_GET

        def reply(self, status, content=b"", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client may leave at any time
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


class Webhook:
    """For `web_server`: keeps what Apprise's `json://` posts, while `status` is 200."""

    def __init__(self, status=200):
        self.status, self.try_count, self.posts = status, 0, []

    def __call__(self, request):
        post = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        if (status := self.status) == 200:
            self.posts.append(post)
        self.try_count += 1
        request.reply(status)

    @property
    def alerts(self):
        return [json.loads(post["message"]) for post in self.posts]


@contextmanager
def subscription(port, topic):
    """Yields a queue of the JSON that is published to an MQTT topic."""
    from paho.mqtt import client as mqtt

    messages, is_subscribed = queue.Queue(), threading.Event()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: messages.put(json.loads(message.payload))
    client.on_subscribe = lambda *_: is_subscribed.set()
    client.connect("127.0.0.1", port)
    client.subscribe(topic, qos=1)
    client.loop_start()
    try:
        assert is_subscribed.wait(10)
        yield messages
    finally:
        client.disconnect()
