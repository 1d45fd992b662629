"""The cameras to watch, from arguments and from a file. No message repeats what may be a password."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...data.datasets.area import Box
from ...data.datasets.boxes import parse_ignore, parse_region
from ...data.errors import InputError, closest
from ...data.files.atomic import PathLike, read_text
from ...data.files.settings import parse_text
from ...extract.video.live.sources import Address, Device, Source, parse_source

SourceLike = PathLike | int
CamerasLike = PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A YAML or JSON file, or what it would hold."""

TRANSPORTS = ("tcp", "udp")
_SETTINGS = ("source", "region", "ignore", "classes", "model", "threshold", "transport")
_FORM = "write each camera as `NAME:` with an indented `source: ADDRESS` below it"


@dataclass(frozen=True)
class Camera:
    """A source with its own settings. Those that are unset are the command's."""

    name: str
    source: Source
    region: Box | None = None
    ignore: tuple[Box, ...] = ()
    classes: Path | str | tuple[str, ...] | None = None
    model: Path | None = None
    threshold: float | None = None
    transport: str | None = None


def read_cameras(sources: SourceLike | Sequence[SourceLike], described: CamerasLike | None) -> list[Camera]:
    """List the `described` cameras, and then the `sources`, each under a name that is made from it."""
    cameras = [] if described is None else _described(described)
    given = [sources] if isinstance(sources, str | int | os.PathLike) else sources
    for number, text in enumerate(given, 1):
        try:
            source = parse_source(text)
        except InputError as error:
            raise InputError(f"source {number}: {error}") from None
        if any(source == camera.source for camera in cameras):
            raise InputError(f"source {number}: is given twice; leave one out")
        cameras.append(Camera(_free_name(_name_of(source), cameras), source))
    if not cameras:
        raise InputError("there is nothing to watch; give an address, a folder, or --cameras")
    return cameras


def _name_of(source: Source) -> str:
    if isinstance(source, Address):
        return source.name
    return source.path.name if isinstance(source, Device) else source.resolve().name or "camera"


def _free_name(name: str, cameras: list[Camera]) -> str:
    taken = {camera.name for camera in cameras}
    names = [name, *(f"{name}-{number}" for number in range(2, len(taken) + 2))]
    return next(each for each in names if each not in taken)


def _described(given: CamerasLike) -> list[Camera]:
    origin, folder, content = "cameras", Path(), given
    if isinstance(given, str | os.PathLike):
        if "://" in str(given):
            raise InputError("--cameras takes a YAML file; give an address without it")
        origin, folder, content = str(given), Path(given).parent, _read_file(Path(given))
    cameras: list[Camera] = []
    for number, (name, settings) in enumerate(_entries(content, origin), 1):
        if name is not None and (not name.isprintable() or "://" in name):
            raise InputError(
                f"{origin}: camera {number} has an address or several lines as its name; {_FORM}"
            )
        if any(name == camera.name for camera in cameras):
            raise InputError(f"{origin}: two cameras are named '{name}'; rename one")
        try:
            camera = _camera(settings, folder)
        except InputError as error:
            raise InputError(f"{origin}: camera {repr(name) if name else number}: {error}") from None
        cameras.append(replace(camera, name=name or _free_name(camera.name, cameras)))
    return cameras


def _read_file(path: Path) -> Any:
    text = read_text(path)
    try:
        return parse_text(text, path, as_text=True)
    except InputError as error:
        line = re.findall(r"line (\d+)", str(error.__cause__))[:1]  # the parser's own words quote that line
    place = f"line {line[0]}" if line else "it"
    raise InputError(
        f"{path}: {place} cannot be read as YAML; indent with spaces, give no name twice, "
        "and put each address in single quotes"
    )


def _entries(content: Any, origin: str) -> list[tuple[str | None, Any]]:
    """Read cameras by name or in a list, either of which may stand under `cameras`."""
    if isinstance(content, Mapping) and list(content) == ["cameras"]:
        content = content["cameras"]
    entries: list[tuple[Any, Any]] = []
    if isinstance(content, Mapping) and "source" not in content:
        entries = list(content.items())
        for name, value in entries:  # or `model: runs/yard` would be watched as a recorder's folder
            if name in (*_SETTINGS, "notify") and not isinstance(value, Mapping):
                indent = "indent it below a camera's name, or " if name in _SETTINGS else ""
                raise InputError(f"{origin}: '{name}' is a setting; {indent}give it as --{name}")
    elif isinstance(content, list | tuple):
        for item in content:
            settings = dict(item) if isinstance(item, Mapping) else {"source": item}
            entries.append((settings.pop("name", None), settings))
    if not entries:
        raise InputError(f"{origin}: names no camera; {_FORM}")
    return [(None if name is None else str(name).strip(), settings) for name, settings in entries]


def _camera(given: Any, folder: Path) -> Camera:
    """Check one camera's settings. Paths lead from `folder`."""
    settings = dict(given) if isinstance(given, Mapping) else {"source": given}
    for key in map(str, settings.keys() - set(_SETTINGS)):
        shown = f" '{key}'" if re.fullmatch(r"[\w -]{1,20}", key) else ""
        meant = closest(key, _SETTINGS)
        remedy = f"did you mean '{meant}'?" if meant else f"the settings are {', '.join(_SETTINGS)}"
        raise InputError(f"unknown setting{shown}; {remedy}")
    settings = {key: value for key, value in settings.items() if value is not None}
    if not isinstance(settings.get("source"), str | int | os.PathLike):
        raise InputError(f"needs one source; {_FORM}")
    if "model" in settings and "classes" in settings:
        raise InputError("a run has its own classes; give model or classes, not both")
    source = parse_source(settings["source"], folder, may_be_away=True)
    return Camera(
        _name_of(source),
        source,
        parse_region(settings.get("region")),
        parse_ignore(settings.get("ignore")),
        _classes(settings["classes"], folder) if "classes" in settings else None,
        folder / Path(str(settings["model"])).expanduser() if "model" in settings else None,
        _threshold(settings["threshold"]) if "threshold" in settings else None,
        checked_transport(settings["transport"]) if "transport" in settings else None,
    )


def _classes(value: Any, folder: Path) -> Path | str | tuple[str, ...]:
    if isinstance(value, list | tuple) and not any(isinstance(name, Mapping | list) for name in value):
        return tuple(map(str, value))
    if not isinstance(value, str | os.PathLike):
        raise InputError("classes holds more than names; put descriptions into a file, and give its path")
    path = folder / Path(value).expanduser()
    return path if os.path.isfile(path) else str(value)  # noqa: PTH113 (Path's raises for a long name)


def _threshold(value: Any) -> float:
    try:
        if 0 <= (threshold := float(str(value).replace(",", "."))) <= 1:
            return threshold
    except ValueError:
        pass
    raise InputError(f"the threshold is {value!r:.20}; use a score from 0 to 1")


def checked_transport(value: Any) -> str:
    """Read the name of an RTSP transport, in any case."""
    if (transport := str(value).lower()) not in TRANSPORTS:
        raise InputError(f"the transport is {value!r:.20}; use {' or '.join(TRANSPORTS)}")
    return transport
