"""Opening a network camera or a local one, and saying why that failed without repeating its address."""

import logging
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote

import av
import av.logging
from av.container import InputContainer
from av.video.stream import VideoStream

from ....data.errors import InputError
from ..container import DEMUXERS, LENIENT_TAGS, PIXEL_LIMIT, main_stream
from .http import Body, Server
from .messages import Order
from .sources import Address, Device

# Without a limit, FFmpeg would study the stream for five seconds before it gave the first frame.
_QUICK_START = PIXEL_LIMIT | {"analyzeduration": "1000000"}
_HLS_PATIENCE = 3  # its footage comes a segment at a time


@contextmanager
def open_camera(order: Order) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Connect to the order's camera, and choose its video stream."""
    source, timeout_seconds = order.source, order.timeout_seconds
    if isinstance(source, Device):
        opened = _open(str(source.path), timeout_seconds, {}, format="v4l2")
    elif isinstance(source, Address) and source.scheme.startswith("rtsp"):
        opened = _open_rtsp(source, order.transport, timeout_seconds)
    else:
        assert isinstance(source, Address)
        opened = _open_http(source, timeout_seconds)
    with opened as container:
        yield container, main_stream(container)


def _open(url: str, timeout_seconds: float, options: dict[str, str], **settings: Any) -> InputContainer:
    return av.open(
        url, "r", options=_QUICK_START | options, timeout=timeout_seconds, **settings, **LENIENT_TAGS
    )


def _open_rtsp(address: Address, transport: str, timeout_seconds: float) -> InputContainer:
    user_part = ""
    if address.user or address.password:
        parts = (quote(part, safe="", errors="surrogateescape") for part in (address.user, address.password))
        user_part = f"{':'.join(parts)}@"
    options = {
        "rtsp_transport": transport,
        "allowed_media_types": "video",
        "protocol_whitelist": "tcp,tls,udp,rtp",
        "tls_verify": "1",
    }
    if trusted_file := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = trusted_file
    url = f"{address.scheme}://{user_part}{address.host}{address.path}"
    av.logging.set_level(av.logging.INFO)  # for `on_redirect`
    try:
        return _open(url, timeout_seconds, options, format="rtsp")
    finally:
        av.logging.set_level(None)


def on_redirect(leave: Callable[[str], None]) -> None:
    """Have `leave(reason)` called, which must end the process, before FFmpeg follows an RTSP redirect.

    It would give the password to the other server. Newer releases refuse by `protocol_whitelist`, and
    older ones have no option against it, but log first.
    """

    def check(record: logging.LogRecord) -> bool:
        if re.search("Redirecting to|Protocol 'rtsps?' not on whitelist", str(record.msg)):
            leave("it redirects to another address, which is not followed; give the final address")
        return False

    handler, log = logging.Handler(), logging.getLogger("libav")
    handler.addFilter(check)
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def _open_http(address: Address, timeout_seconds: float) -> InputContainer:
    server = Server(address, timeout_seconds)
    first = [server.get(f"{address}{address.path}", {})]

    def fetch(url: str, _flags: int, options: dict[str, str]) -> Body:
        return first.pop() if first else server.get(url, options)

    options = {
        "format_whitelist": f"{DEMUXERS},hls,aac,ac3,eac3,mp3,webvtt",
        "protocol_whitelist": "none",  # whatever FFmpeg opens, it must ask `fetch` for
        "pattern_type": "none",
        "http_persistent": "0",
        "http_multiple": "0",
        "live_start_index": "-1",
    }
    patience = _HLS_PATIENCE if ".m3u8" in first[0].url else 1
    return _open(first[0].url, patience * timeout_seconds, options, io_open=fetch)


def reason_for(error: Exception) -> str | None:
    """Say in a few words why a camera failed, or return None if the fault is ours.

    An exception's own text is not used: FFmpeg's holds the address, and a server's may echo it.
    """
    if isinstance(error, InputError):
        return str(error)
    status = error.code if isinstance(error, HTTPError) else None
    if status == HTTPStatus.UNAUTHORIZED or isinstance(error, av.HTTPUnauthorizedError):
        return "it refuses the user name or password"
    if status:
        return f"it answers with HTTP status {status}"
    if isinstance(error, URLError) and isinstance(error.reason, Exception):
        return reason_for(error.reason)
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted; name the file of its authority in SSL_CERT_FILE"
    if isinstance(error, TimeoutError | av.ExitError):
        return "it does not answer in time"
    if isinstance(error, av.InvalidDataError):
        return "it sends no video that can be decoded"
    if isinstance(error, av.FFmpegError | OSError):
        return f"it cannot be read ({error.strerror or 'the connection failed'})"
    if isinstance(error, HTTPException | ValueError):
        return "its answer is broken off or garbled"
    return None
