import errno
import hashlib
import pickle
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import trustme

from lasvad.models.weights.checkpoints import WeightsError
from lasvad.models.weights.downloads import PUBLISHED, PublishedFile, cache_folder

BODY = pickle.dumps({"blobs": {"weight": np.arange(50_000, dtype=np.float32)}}, 4)
SHA256 = hashlib.sha256(BODY).hexdigest()
GIT_BLOB = hashlib.sha1(b"blob %d\0" % len(BODY) + BODY).hexdigest()
OTHER_BODY = pickle.dumps({"blobs": {"weight": np.ones(50_000, dtype=np.float32)}}, 4)
PAGE = b"<!DOCTYPE html><html><body>Please sign in</body></html>"
REPLIES = {  # status, headers, body
    "whole": (200, {"Content-Length": len(BODY)}, BODY),
    "changed": (200, {}, OTHER_BODY),
    "unsized": (200, {}, BODY),
    "moved": (302, {"Location": "/whole/net.pkl"}, b""),
    "missing": (404, {}, PAGE),
    "page": (200, {"Content-Length": len(PAGE)}, PAGE),
    "cut": (200, {"Content-Length": len(BODY)}, BODY[:1000]),
    "cut-unsized": (200, {}, BODY[:1000]),
    "cut-chunked": (200, {"Transfer-Encoding": "chunked"}, b"ffff\r\n" + BODY[:1000]),
    "stalled": (200, {"Content-Length": len(BODY)}, BODY[:1000]),
}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """The file of an authority to trust, and a server's context that it has signed."""
    authority, path = trustme.CA(), tmp_path_factory.mktemp("tls") / "authority.pem"
    authority.cert_pem.write_to_path(path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return path, context


@pytest.fixture
def server(tmp_path, monkeypatch, certificates):
    """A loopback HTTPS server with `address(reply)` and the list of `requests` that it got."""
    monkeypatch.setenv("LASVAD_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates[0]))
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(reply := self.path.split("/")[1])
            if reply.startswith("to-"):
                elsewhere = server.address("whole").replace("https", reply.removeprefix("to-"))
                status, headers, body = 302, {"Location": elsewhere}, b""
            else:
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
        server.socket = certificates[1].wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.address = lambda reply: f"https://127.0.0.1:{server.server_port}/{reply}/net.pkl"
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
    assert set(path.parent.iterdir()) == ({path} if checksum else {path, file.pin_path})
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
        ("to-http", {}, "not an HTTPS address"),
        ("to-ftp", {"sha256": SHA256}, "not an HTTPS address"),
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


def test_only_https_with_a_trusted_certificate_is_used(server, monkeypatch):
    with pytest.raises(WeightsError, match="not an HTTPS address"):
        PublishedFile(server.address("whole").replace("https", "http")).fetch()
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(WeightsError, match="CERTIFICATE_VERIFY_FAILED"):
        PublishedFile(server.address("whole")).fetch()
    assert not server.requests


@pytest.mark.parametrize("first_use", ["downloaded", "put in the cache"])
def test_a_file_without_a_checksum_is_pinned_on_first_use(first_use, server):
    file, changed = PublishedFile(server.address("whole")), PublishedFile(server.address("changed"))
    if first_use == "put in the cache":
        file.path.parent.mkdir()
        file.path.write_bytes(BODY)
    file.fetch()
    assert file.pin_path.read_text().strip() == SHA256
    refusal = f"not the file that was first used.*delete {re.escape(str(file.pin_path))}"
    file.path.write_bytes(OTHER_BODY)
    with pytest.raises(WeightsError, match=refusal):
        file.fetch()
    file.path.unlink()
    with pytest.raises(WeightsError, match=refusal):
        changed.fetch()
    assert file.fetch().read_bytes() == BODY
    file.path.unlink()
    file.pin_path.unlink()
    assert changed.fetch().read_bytes() == OTHER_BODY


def test_an_error_page_put_in_the_cache_is_not_pinned(server):
    file = PublishedFile(server.address("whole"))
    file.path.parent.mkdir()
    file.path.write_bytes(PAGE)
    with pytest.raises(WeightsError, match="not a whole checkpoint; delete it"):
        file.fetch()
    file.path.unlink()
    assert file.fetch().read_bytes() == BODY


def test_a_read_only_cache_is_still_used(server, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    file = PublishedFile(server.address("missing"))
    file.path.parent.mkdir()
    file.path.write_bytes(BODY)
    monkeypatch.setattr("pathlib.Path.write_text", refuse)
    assert file.fetch() == file.path
    assert "cannot record the checksum" in caplog.text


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
        assert file.url.startswith("https://") and "/HEAD/" not in file.url
        assert file.sha256 is None or re.fullmatch("[0-9a-f]{64}", file.sha256)
        assert file.git_blob is None or re.fullmatch("[0-9a-f]{40}", file.git_blob)
