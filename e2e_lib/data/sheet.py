"""A text file or a workbook as a grid of text cells."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import pandas as pd
from openpyxl import load_workbook

from e2e_lib.data.layout import dates_by_column

MAX_BYTES = 100_000_000
MAX_CELLS = 20_000_000
Sheets = tuple[dict[str, pd.DataFrame], str]


def read_sheets(path: Path, wanted: list[str], encoding: str) -> Sheets:
    """Give each wanted sheet's non-empty rows as text, by line number, and the separator."""
    _check_size(path.stat().st_size, MAX_BYTES, "bytes")
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return _read_text(path, encoding)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        _check_size(unpacked, MAX_BYTES, "bytes once unpacked")
        book = load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise ValueError("this is not an xlsx workbook: save it again as xlsx or CSV") from None
    grids = {}
    with closing(book):
        for sheet in (each for each in book if each.title in wanted or not wanted):
            sheet.reset_dimensions()  # or every row is padded to the farthest cell
            grid = _grid(["" if c is None else str(c) for c in row] for row in sheet.values)
            is_dated = not grid.empty and dates_by_column(grid).max() > 1
            if wanted or is_dated or len(book.sheetnames) == 1:
                grids[sheet.title] = grid
    if len(grids) != (len(wanted) or 1):
        raise ValueError(f"pass sheet= with one of the sheets {book.sheetnames}, or a list of them")
    return grids if len(grids) > 1 else {path.stem: grids.popitem()[1]}, ","


def _grid(rows: Iterable[list[str]]) -> pd.DataFrame:
    lines, width = {}, 0
    for number, row in enumerate(rows, 1):
        if any(cells := list(map(str.strip, row))):
            lines[number], width = cells, max(width, len(cells))
            _check_size(number * width, MAX_CELLS, f"cells up to line {number}, column {width}")
    padded = [row + [""] * (width - len(row)) for row in lines.values()]
    return pd.DataFrame(padded, list(lines), dtype=object)


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"the file has {size:,} {unit}; the limit is {limit:,}")


def _read_text(path: Path, encoding: str) -> Sheets:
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
    separator = next(
        (s for s in ";\t|" if sum(s in x.strip() for x in lines) > len(lines) / 2), ","
    )
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return {path.stem: _grid(reader)}, separator
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV: {error}") from None
