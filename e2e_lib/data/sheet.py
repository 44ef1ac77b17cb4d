"""A text file or a workbook as a grid of text cells."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from openpyxl import load_workbook

from e2e_lib._inputs import check_size

MAX_BYTES = 100_000_000
MAX_CELLS = 20_000_000


def read_cells(path: Path, sheet: str | None, encoding: str) -> tuple[pd.DataFrame, str]:
    """Give the file's non-empty rows as text, indexed by line number, and its separator."""
    check_size("bytes", path.stat().st_size, MAX_BYTES)
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return _read_text(path, encoding)
    try:
        with zipfile.ZipFile(path) as archive:
            check_size("bytes unpacked", sum(x.file_size for x in archive.infolist()), MAX_BYTES)
        book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise ValueError("this is not an xlsx workbook: save it again as xlsx or CSV") from None
    grids = []
    for page in (each for each in book if sheet in (None, each.title)):
        page.reset_dimensions()  # or every row is padded to the farthest cell
        grids.append(_grid(["" if c is None else str(c) for c in row] for row in page.values))
    # The least table has two dates and two numbers; a sheet with less holds notes.
    tables = [grid for grid in grids if sum(cell[-1:].isdigit() for cell in grid.values.flat) > 3]
    if len(tables) > 1 or not grids:
        raise ValueError(f"pass sheet= with one of the sheets {book.sheetnames}")
    return (tables or grids)[0], ","


def _grid(rows: Iterable[list[str]]) -> pd.DataFrame:
    lines, width = {}, 0
    for number, row in enumerate(rows, 1):
        if any(cells := list(map(str.strip, row))):
            lines[number], width = cells, max(width, len(cells))
            check_size(f"cells up to line {number}, column {width}", number * width, MAX_CELLS)
    padded = [row + [""] * (width - len(row)) for row in lines.values()]
    return pd.DataFrame(padded, list(lines), dtype=object)


def _read_text(path: Path, encoding: str) -> tuple[pd.DataFrame, str]:
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise ValueError(
            f"this is not {encoding.removesuffix('-sig')} text. Unpack it if it is an archive, "
            "save it as 'CSV UTF-8' or xlsx, or name its encoding, such as encoding='cp1252' "
            "or 'utf-16'."
        ) from None
    # Commas come last, because they also occur inside numbers and dates.
    lines = [line for line in text[:200_000].split("\n") if re.search(r"\d", line)]
    usual = (mark for mark in ";\t|" if sum(mark in x.strip() for x in lines) > len(lines) / 2)
    separator = next(usual, ",")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return _grid(reader), separator
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV: {error}") from None
