import hashlib
import pickle
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from lasvad.models.checkpoints import WeightsError
from lasvad.models.downloads import PUBLISHED, PublishedFile, cache_folder

BODY = pickle.dumps({"blobs": {"weight": np.arange(50_000, dtype=np.float32)}}, 4)
SHA256 = hashlib.sha256(BODY).hexdigest()
GIT_BLOB = hashlib.sha1(b"blob %d\0" % len(BODY) + BODY).hexdigest()
PAGE = b"<!DOCTYPE html><html><body>Please sign in</body></html>"
REPLIES = {  # status, headers, body
    "whole": (200, {"Content-Length": len(BODY)}, BODY),
    "unsized": (200, {}, BODY),
    "moved": (302, {"Location": "/whole/net.pkl"}, b""),
    "missing": (404, {}, PAGE),
    "page": (200, {"Content-Length": len(PAGE)}, PAGE),
    "cut": (200, {"Content-Length": len(BODY)}, BODY[:1000]),
    "cut-unsized": (200, {}, BODY[:1000]),
    "cut-chunked": (200, {"Transfer-Encoding": "chunked"}, b"ffff\r\n" + BODY[:1000]),
    "stalled": (200, {"Content-Length": len(BODY)}, BODY[:1000]),
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server with `address(reply)` and the list of `requests` that it got."""
    monkeypatch.setenv("LASVAD_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(reply := self.path.split("/")[1])
            status, headers, body = REPLIES[reply]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
            if reply == "stalled":
                finished.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.address = lambda reply: f"http://127.0.0.1:{server.server_port}/{reply}/net.pkl"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        finished.set()
        server.shutdown()


@pytest.mark.parametrize("reply", ["whole", "unsized", "moved"])
@pytest.mark.parametrize("checksum", [{}, {"sha256": SHA256}, {"git_blob": GIT_BLOB}])
def test_a_file_is_downloaded_once(reply, checksum, server, tmp_path, capsys):
    file = PublishedFile(server.address(reply), **checksum)
    path = file.fetch()
    assert path.is_relative_to(tmp_path) and path.read_bytes() == BODY
    assert list(path.parent.iterdir()) == [path]
    output = capsys.readouterr()
    assert output.out == "" and "net.pkl" in output.err
    server.requests.clear()
    assert file.fetch() == path and not server.requests


@pytest.mark.parametrize(
    ("reply", "checksum", "reason"),
    [
        ("missing", {}, "404"),
        ("page", {}, "not a whole checkpoint"),
        ("page", {"sha256": SHA256}, "wrong checksum"),
        ("whole", {"git_blob": "0" * 40}, "wrong checksum"),
        ("cut", {}, "ended after 1,000 of"),
        ("cut-unsized", {}, "not a whole checkpoint"),
        ("cut-chunked", {}, "IncompleteRead"),
        ("stalled", {}, "timed out"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(reply, checksum, reason, server):
    file = PublishedFile(server.address(reply), **checksum)
    with pytest.raises(WeightsError) as caught:
        file.fetch(timeout=0.2 if reply == "stalled" else 30)
    message = str(caught.value)
    assert all(part in message for part in (file.url, reason, str(file.path), "--weights"))
    assert "\n" not in message
    assert not list(file.path.parent.iterdir())


def test_a_file_put_in_the_cache_is_checked(server):
    file = PublishedFile(server.address("missing"), sha256=SHA256)
    file.path.parent.mkdir()
    file.path.write_bytes(PAGE)
    with pytest.raises(WeightsError, match="wrong checksum; delete it"):
        file.fetch()
    file.path.write_bytes(BODY)
    assert file.fetch() == file.path and not server.requests


def test_a_cache_that_cannot_be_written_is_reported(server, tmp_path):
    (tmp_path / "weights").touch()
    with pytest.raises(WeightsError, match=r"File exists.*--weights"):
        PublishedFile(server.address("whole")).fetch()


def test_the_cache_defaults_to_the_users(monkeypatch):
    monkeypatch.delenv("LASVAD_CACHE", raising=False)
    assert cache_folder().is_absolute() and "lasvad" in cache_folder().parts


def test_published_files_have_their_own_places_and_well_formed_checksums():
    assert len({file.path for file in PUBLISHED.values()}) == len(PUBLISHED)
    for file in PUBLISHED.values():
        assert file.sha256 is None or re.fullmatch("[0-9a-f]{64}", file.sha256)
        assert file.git_blob is None or re.fullmatch("[0-9a-f]{40}", file.git_blob)
