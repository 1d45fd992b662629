"""A manifest's `region` and `ignore` columns, told from unrelated columns of those names by their cells."""

import re
from collections.abc import Sequence

from ..errors import InputError, closest
from ..files.tables import Row
from .boxes import looks_like_box, parse_ignore
from .labels import flag_value, is_missing

AREA_COLUMNS = ("region", "ignore")


def find_area_columns(header: Sequence[str], rows: Sequence[Row]) -> dict[str, list[int]]:
    """Return the positions of the columns that hold boxes, by name. A `region` of `north` is not one."""
    found: dict[str, list[int]] = {name: [] for name in AREA_COLUMNS}
    for index, name in enumerate(header):
        meant = closest(name, AREA_COLUMNS)
        if meant is None or not any(map(looks_like_box, {row[index] for _, row in rows})):
            continue
        if name != meant:
            raise InputError(f"column '{name}' holds boxes; did you mean '{meant}'?")
        found[name].append(index)
    if len(found["region"]) > 1:
        raise InputError("two columns are named 'region'; remove one")
    return found


def area_cells(row: Sequence[str], columns: dict[str, list[int]]) -> dict[str, list[str]]:
    """Return a row's filled cells in those columns, by name. `N/A` and `no` are empty."""
    cells: dict[str, list[str]] = {name: [] for name in columns}
    for name, indices in columns.items():
        for index in indices:
            if not is_missing(row[index]) and flag_value(row[index]) is not False:
                cells[name].append(row[index])
    return cells


def require_quoted_boxes(header: Sequence[str], row: Sequence[str]) -> None:
    """Refuse a box that was typed without quotes, and so has spread over the next three columns."""
    for index, name in enumerate(header):
        cells = row[index : index + 4]
        if name in AREA_COLUMNS and _spell_one_box(cells):
            raise InputError(
                f"the {name} {','.join(cells)} has spread over four cells; put quotes around it, "
                "or write it with spaces"
            )


def _spell_one_box(cells: Sequence[str]) -> bool:
    joined = " ".join(cells)
    # Whole numbers are more likely to be four columns of flags.
    if len(cells) < 4 or not all(cells) or not re.search(r"[.,]\d*[1-9]|%", joined):
        return False
    try:
        return len(parse_ignore(joined)) == 1
    except InputError:
        return False
