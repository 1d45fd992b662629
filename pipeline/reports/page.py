"""`report.html`: one file that holds its own style, script, scores and thumbnails."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ...data.files.atomic import write_bytes
from . import previews, privacy

PAGE_FILE, MEDIA_FOLDER = PAGE_NAMES = "report.html", "report-media"
PAGE_VIDEOS = 10_000
_WEB_FOLDER = Path(__file__).parent / "web"


def write_page(folder: Path, command: str, data: dict[str, Any], /, **context: Any) -> None:
    """Fill the template named after `command` with `context`, around a viewer of `data`."""
    templates = Environment(
        loader=FileSystemLoader(_WEB_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = templates.get_template(f"{command}.html").render(
        data=data | {"command": command}, previews=previews, privacy=privacy, source=_source, **context
    )
    write_bytes(folder / PAGE_FILE, page.encode(errors="backslashreplace"))


def _source(name: str) -> Markup:
    """Read a style sheet or a script of ours, whose braces are not the template's."""
    return Markup((_WEB_FOLDER / name).read_text(encoding="utf-8"))
