"""HTTP and HLS for FFmpeg, held to the server that the user named.

FFmpeg's own client follows a redirect or a playlist to any server, and checks no certificate.
"""

import urllib.request
from collections.abc import Mapping
from email.message import Message
from http.client import HTTPResponse
from typing import Any
from urllib.parse import urlsplit

from ....data.errors import InputError
from .sources import Address

_PORTS = {"http": 80, "https": 443}


class Body:
    """A response as FFmpeg reads it: forwards only, and each piece as soon as it has come."""

    def __init__(self, response: HTTPResponse) -> None:
        self.url: str = response.url
        self.read, self.close = response.read1, response.close


class Server(urllib.request.HTTPRedirectHandler):
    """Fetches from one scheme, host and port, with its password if it asks for one."""

    def __init__(self, address: Address, timeout_seconds: float) -> None:
        self._origin, self._timeout_seconds = _origin(str(address)), timeout_seconds
        passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
        if address.user or address.password:
            passwords.add_password(None, str(address), address.user, address.password)
        self._opener = urllib.request.build_opener(
            self,
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPCookieProcessor(),
            urllib.request.HTTPDigestAuthHandler(passwords),
            urllib.request.HTTPBasicAuthHandler(passwords),
        )

    def get(self, url: str, options: Mapping[str, str]) -> Body:
        """Fetch `url`, or the range of its bytes that FFmpeg's `options` name."""
        self._require_own(url, "its playlist leads")
        headers = {}
        if "end_offset" in options:
            headers["Range"] = f"bytes={options.get('offset', 0)}-{int(options['end_offset']) - 1}"
        request = urllib.request.Request(url, headers=headers)
        return Body(self._opener.open(request, timeout=self._timeout_seconds))

    def redirect_request(
        self, request: urllib.request.Request, file: Any, code: int, reason: str, headers: Message, url: str
    ) -> urllib.request.Request | None:
        self._require_own(url, "it redirects")
        return super().redirect_request(request, file, code, reason, headers, url)  # type: ignore[arg-type]

    def _require_own(self, url: str, subject: str) -> None:
        if _origin(url) != self._origin:
            raise InputError(f"{subject} away from this server, and is not followed; give the final address")


def _origin(url: str) -> tuple[str, str, int | None]:
    parts = urlsplit(url)
    # With its user part, so that none can pass for the host.
    host = parts.netloc.lower() if "@" in parts.netloc else parts.hostname
    return parts.scheme, host or "", parts.port or _PORTS.get(parts.scheme)
