"""`areas.json`: the watched area behind exported features, which the arrays themselves cannot hold."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..datasets.area import WHOLE_BOX, WHOLE_FRAME, Area
from ..datasets.boxes import parse_ignore, parse_region
from ..errors import InputError

AREAS_FILE = "areas.json"


def areas_content(areas: Mapping[Path, Area], folder: Path) -> bytes | None:
    """Write down the areas of the files below `folder`, unless each is the whole frame."""
    partial = {path: area for path, area in areas.items() if area != WHOLE_FRAME}
    records = {path.relative_to(folder).as_posix(): area.to_json() for path, area in partial.items()}
    return json.dumps(records, indent=1).encode() if records else None


def read_areas(folder: Path) -> dict[Path, Area]:
    """Return the area of each file below `folder` that an export has written one down for."""
    path = folder / AREAS_FILE
    if not path.is_file():
        return {}
    try:
        return {
            folder / name: Area(
                parse_region(record["region"]) or WHOLE_BOX, parse_ignore(record["ignore"] or None)
            )
            for name, record in json.loads(path.read_bytes()).items()
        }
    except (ValueError, TypeError, LookupError, AttributeError, InputError) as error:
        raise InputError(f"{path}: not a record of watched areas; export again, or move it away") from error
