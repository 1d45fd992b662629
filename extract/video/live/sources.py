"""A camera's source, as a user types it. No message here repeats a text that may hold a password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from ....data.errors import InputError
from ....data.files.atomic import PathLike

SCHEMES = ("rtsp", "rtsps", "http", "https")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_BARE_VARIABLE = re.compile(r":\$(\w+)@")
_USER_PART = re.compile(r"[\w+.-]+://[^/?#]*@")
_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{0,5})?", re.IGNORECASE)
_LIKELY_HOST = re.compile(r"localhost|[\w-]+(\.[\w-]+)+|.+:\d{1,5}")
_PLAIN_WORD = re.compile(r"[A-Za-z_-]{0,15}\d{0,3}")  # unlike a token


@dataclass(frozen=True)
class Address:
    """A network address. Its path may hold a token or a password too, so only its host is ever shown."""

    scheme: str
    host: str
    """With the port, if one was given."""
    name: str
    """For a camera that is given no other."""
    path: str = field(repr=False)
    """With the query."""
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}"


@dataclass(frozen=True)
class Device:
    """A camera that is plugged into this machine."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)


Source = Address | Device | Path
"""A path is that of a recorder's folder, or of one video file."""


def parse_source(given: PathLike | int, folder: Path = Path(), *, may_be_away: bool = False) -> Source:
    """Read an address, a local camera's number or device, or a path, which may be relative to `folder`.

    With `may_be_away`, an absolute path of a folder need not exist, as its drive may be mounted later.
    """
    typed = str(given).strip()
    text = with_variables(typed)
    if "://" in text:
        return _address(text, is_path_typed="${" not in typed.rpartition("@")[2])
    path = folder / Path(text).expanduser()
    if text.isdecimal() and not os.path.exists(path):  # noqa: PTH110
        path = Path(f"/dev/video{text}")
    # A camera may be unplugged just now.
    if re.match(r"/dev/(video\d|v4l/)", str(path)):
        return Device(path)
    if text and os.path.exists(path):  # noqa: PTH110 (Path's raises for a name that is too long)
        return Device(path) if path.is_char_device() else path
    may_be_address = re.search(r"[@:?=]", text) or text != typed
    if may_be_away and Path(text).is_absolute() and not (may_be_address or path.suffix):
        return path
    shown = "it is" if may_be_address else f"'{text}' is"
    raise InputError(f"{shown} no folder, file or local camera; begin an address with rtsp:// or http://")


def with_variables(text: str) -> str:
    """Replace each `${NAME}` with that environment variable. Before `@` or after `=` it may be any text."""
    if (bare := _BARE_VARIABLE.search(text)) and bare[1] in os.environ:
        raise InputError(
            "its password begins with $; write a variable with braces, as ${NAME}, or a $ as %24"
        )
    user_part = _USER_PART.match(text)

    def value(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise InputError(f"the environment variable {found[1]} is not set; set it")
        content = os.environ[found[1]].strip("\r\n")
        if user_part and found.end() < user_part.end():
            return quote(content, safe="")
        before = text[: found.start()]
        # Some cameras decode nothing in a query, so only what would break it is encoded.
        return quote(content, safe="!$'()*,/:;=[]") if "://" in before and before.endswith("=") else content

    return _VARIABLE.sub(value, text)


def _address(text: str, is_path_typed: bool) -> Address:
    scheme, _, rest = text.partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        raise InputError(f"its address begins with none of {', '.join(f'{each}://' for each in SCHEMES)}")
    user_part, place = _split_at_host(rest)
    host = _authority(place)
    try:
        is_valid = bool(_HOST.fullmatch(host)) and urlsplit(f"//{host}").port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"its address has no valid host; write {scheme}://USER:PASSWORD@HOST:PORT/PATH")
    path = quote(place[len(host) :].partition("#")[0], safe="%/?&=:;,@+$!*'()[]")
    user, _, password = user_part.partition(":")
    name = _default_name(host, path if is_path_typed else "")
    return Address(scheme, host.removesuffix(":"), name, path, _decoded(user), _decoded(password))


def _authority(text: str) -> str:
    return re.split(r"[/?#]", text)[0]


def _split_at_host(text: str) -> tuple[str, str]:
    """Split off `user:password`. People paste passwords as they are, so it ends at the last `@`."""
    user_part, _, place = text.rpartition("@")
    authority = _authority(text)
    if len(user_part) < len(authority):
        return user_part, place
    # The last @ comes after a / ? or #, which is then part of either the password or the path.
    first_user_part, _, first_host = authority.rpartition("@")
    if ":" not in authority:
        return first_user_part, text[len(authority) - len(first_host) :]
    if _LIKELY_HOST.fullmatch(first_host):
        raise InputError(
            "its address can be read in two ways; write an @ in the path as %40, "
            "or put the password into an environment variable and write ${NAME} in its place"
        )
    return user_part, place


def _decoded(text: str) -> str:
    """Undo percent-encoding, unless the text shows that it was typed without any."""
    return (
        text if re.search(r"[@/?# ]|%(?![0-9A-Fa-f]{2})", text) else unquote(text, errors="surrogateescape")
    )


def _default_name(host: str, path: str) -> str:
    words = [Path(word).stem for word in path.partition("?")[0].split("/") if word]
    last = [word for word in words if word != "index"][-1:]
    return "-".join([urlsplit(f"//{host}").hostname or "", *filter(_PLAIN_WORD.fullmatch, last)])
