"""The cells of a table in a text file or an Excel workbook."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import InputError, some_of
from .atomic import read_text

TEXT_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
WORKBOOK_SUFFIXES = frozenset({".xlsm", ".xlsx"})

Row = tuple[int, list[str]]
"""A line number and the cells on that line."""

_ROW_IN_CELL = re.compile(r"\n.*\w\.\w{2,4}\s*[,;\t|]")  # a later line with a file name and a separator


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """Read the header, which is the first row that names `columns[0]`, and the filled rows below it."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _workbook_table(path, columns[0])
    text = read_text(path)
    tables = [_from_header(_text_rows(path, text, delimiter), columns[0]) for delimiter in ",;\t|"]
    if not any(tables):
        first = next((line for line in text.splitlines() if line.strip()), "")
        raise InputError(
            f"{path}: no '{columns[0]}' column (the first row is {first[:60]!r}); "
            f"add a header such as '{','.join(columns[:2])}'"
        )
    table = max(filter(None, tables), key=lambda table: len(table[0][1]))
    _check_quotes(path, table, columns, has_odd_quotes=text.count('"') % 2 == 1)
    return table


def _from_header(rows: Iterable[Row], first_column: str) -> list[Row]:
    table: list[Row] = []
    for line, raw in rows:
        row = [cell.strip() for cell in raw]
        if any(row) and (table or first_column in map(str.casefold, row)):
            table.append((line, row))
    return table


def _text_rows(path: Path, text: str, delimiter: str) -> Iterable[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote") from error


def _check_quotes(path: Path, table: list[Row], columns: Sequence[str], has_odd_quotes: bool) -> None:
    (_, header), *rows = table
    for line, row in rows:
        # A note may hold line breaks, but after an unclosed quote a cell has swallowed the rows below it.
        for name, cell in zip(header, row, strict=False):
            if "\n" in cell and (name.casefold() in columns or has_odd_quotes or _ROW_IN_CELL.search(cell)):
                first_line = line - cell.count("\n")
                raise InputError(
                    f"{path}, line {first_line}: a quote is not closed on its line; close or remove it"
                )
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} columns; "
                "put quotes around a value that holds the separator"
            )


def _workbook_table(path: Path, first_column: str) -> list[Row]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other features that are not read
            workbook = openpyxl.load_workbook(path, data_only=True)
    except Exception as error:  # a damaged file raises whatever its zip or XML parser does
        raise InputError(
            f"{path}: not a readable workbook ({error}); save it again as .xlsx or CSV"
        ) from error
    tables = {}
    for sheet in workbook.worksheets:
        cells = [["" if value is None else str(value) for value in row] for row in sheet.values]
        # One `test` merged down several rows belongs to them all.
        for merged in sheet.merged_cells.ranges:
            for row in cells[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = cells[merged.min_row - 1][merged.min_col - 1]
        if table := _from_header(enumerate(cells, start=1), first_column):
            tables[sheet.title] = table
    if not tables:
        raise InputError(f"{path}: no '{first_column}' column on any sheet; add a header that names it")
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {some_of(tables)} each have a '{first_column}' column; put all rows on one"
        )
    (table,) = tables.values()
    return table
