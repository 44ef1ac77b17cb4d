"""Returns from a reader's own files."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from e2e_lib._calendar import join_by_period
from e2e_lib._dates import periods_per_year
from e2e_lib._market import clean_returns, clean_table, first_cell
from e2e_lib.data.cells import decimal_mark, parse_number
from e2e_lib.data.columns import by_asset, one_column_an_asset
from e2e_lib.data.layout import find_table
from e2e_lib.data.sheet import read_cells

# Ken French's and CRSP's codes for a missing return; a loss of 66% is possible, but not 6,600%.
CODES = [-99.99, -999.0, *"ABCDE"]
MISSING = {"prices": [], "percent": CODES, "returns": [*CODES, -44, -55, -66, -77, -88, -99]}
QUIETEST = 0.4  # the median move, annualised and in per cent, of a fund of the shortest bonds


def read_returns(
    path: str | os.PathLike | Iterable[str | os.PathLike],
    kind: str,
    *,
    column: str | list[str] | None = None,
    sheet: str | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read decimal simple returns from a CSV or xlsx file, or from several together.

    A file may have a column for each asset, a row for each date and asset, or one asset's
    fields (open, high, low, close, volume) in any language, of which the adjusted close is
    used, or else the close. Only a sheet's first table is read. Title rows, notes, separators
    and the spellings of dates and numbers are worked out from the file; where it is
    ambiguous, the error names the option to pass.

    Parameters
    ----------
    path : path, or list of paths
        Each at most 100 MB (unpacked, for xlsx) and 20 million cells. Files are joined by
        date, and a download that does not name its asset is named after its file.
    kind : {"prices", "returns", "percent"}
        What the numbers are: a gain of 1.2% is 0.012 in "returns" and 1.2 in "percent".
        There is no default, because a wrong guess would spoil every result.
    column, sheet : str, optional
        The field that holds the numbers, or a list of the assets to keep; and a workbook's sheet.
    dayfirst : bool, optional
        Whether 01/02/2024 is the first of February.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str
        The encoding of a text file; by default UTF-8.

    Returns
    -------
    DataFrame of shape (periods, assets)
        Oldest first, indexed by the calendar dates as written; a month is labelled by its
        first day. Empty rows and columns are dropped; a missing value is NaN, never zero.
        After a gap in an asset's prices, however long, its next return covers the gap.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = Path(folder, "prices.csv")
    ...     _ = file.write_text("Datum;Oak;Elm\\n31.01.2024;102,0;49,5\\n30.01.2024;100,0;50,0")
    ...     read_returns(file, "prices").round(4).to_dict("list")
    {'Oak': [0.02], 'Elm': [-0.01]}
    """
    if kind not in MISSING:
        raise ValueError(f"kind must be 'prices', 'returns' or 'percent', not {kind!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    paths = [path] if isinstance(path, str | os.PathLike) else path
    files, tables = [Path(each).expanduser() for each in paths], []
    if not files:
        raise ValueError("path is an empty list")
    for file in files:
        if not file.is_file():
            raise ValueError(f"path: there is no file {file.absolute()}")
        try:
            grid, separator = read_cells(file, sheet, encoding)
            cells = by_asset(*find_table(grid, dayfirst), file.stem)
            mark = decimal or decimal_mark(cells, usual="." if separator == "," else None)
            tables.append(_read_table(cells, kind, column, mark))
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from None
    # One heading over every file's only column names a field, not an asset.
    if len(tables) > 1 and len({asset for table in tables for asset in table}) == 1:
        tables = [t.set_axis([file.stem], axis=1) for t, file in zip(tables, files, strict=True)]
    table = join_by_period(tables, compound=kind != "prices")
    if kind == "prices":
        table = table / table.ffill().shift() - 1
        if table.isna().all(axis=None):
            raise ValueError(f"{files[0].name}: a return needs prices on at least two dates")
    return clean_returns(table.dropna(axis=1, how="all"))


def _read_table(
    cells: pd.DataFrame, kind: str, column: str | list | None, mark: str
) -> pd.DataFrame:
    """Prices or decimal returns, one column an asset, from cells indexed by asset and date."""
    per_cent = 1 if kind == "percent" else 0.01
    numbers = cells.map(lambda cell: parse_number(cell, mark, per_cent))
    numbers = numbers.mask(numbers.isin(MISSING[kind]))
    wanted = [] if column is None else [str(name) for name in np.atleast_1d(column)]
    table = clean_table(one_column_an_asset(numbers, kind == "prices", wanted), "the table")
    _refuse_other_kinds(table, kind)
    return table / 100 if kind == "percent" else table


def _refuse_other_kinds(table: pd.DataFrame, kind: str) -> None:
    """Refuse the prices and percentages that would pass for returns once converted."""
    if kind == "prices" and (bad := table <= 0).any(axis=None):
        place, value = first_cell(table, bad)
        message = f"the price of {place} is {value:g}, but prices must be above zero. "
        if (table < 0).any().all():
            raise ValueError(f"{message}These look like returns: use kind='returns' or 'percent'.")
        raise ValueError(f"{message}Leave the cell empty if there was no price, or pass column=.")
    # An interest rate is as small as a decimal return, but seldom negative.
    risky = table.loc[:, (table < 0).sum() >= np.maximum(5, 0.3 * table.count())]
    typical = risky.abs().median().max()
    if kind == "percent" and typical * periods_per_year(table.index) ** 0.5 < QUIETEST:
        raise ValueError(
            f"no asset typically moves by more than {typical:.2g}, which looks like decimal "
            "returns, not percentages: use kind='returns'. A spreadsheet cell that shows 1.2% "
            "holds 0.012. If they are percentages, divide them by 100 first."
        )
