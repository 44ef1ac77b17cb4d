"""Returns from a reader's own files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._calendar import join_by_period
from e2e_lib._dates import periods_per_year
from e2e_lib._market import clean_returns, clean_table, first_cell
from e2e_lib.data.cells import decimal_mark, parse_dates, parse_number
from e2e_lib.data.columns import by_asset, one_column_an_asset
from e2e_lib.data.layout import find_table
from e2e_lib.data.sheet import read_sheets

# Ken French's and CRSP's codes for a missing return; a loss of 66% is possible, but not 6,600%.
CODES = [-99.99, -999.0, *"ABCDE"]
MISSING = {"prices": [], "percent": CODES, "returns": [*CODES, -44, -55, -66, -77, -88, -99]}
QUIETEST = 0.4  # the median move, annualised and in per cent, of a fund of the shortest bonds


def read_returns(
    path: str | os.PathLike | Iterable[str | os.PathLike],
    kind: str,
    *,
    column: str | list[str] | None = None,
    sheet: str | list[str] | None = None,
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
    column, sheet : str or list of str, optional
        The field that holds the numbers, or the assets to keep; and a workbook's sheets.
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
    tables = []
    for file in (Path(each).expanduser() for each in _listed(path)):
        if not file.is_file():
            raise ValueError(f"path: there is no file {file.absolute()}")
        try:
            sheets, separator = read_sheets(file, _listed(sheet), encoding)
            for stem, grid in sheets.items():
                above, dates, values = find_table(grid)
                cells = by_asset(above, values, parse_dates(dates, dayfirst), stem)
                mark = decimal or decimal_mark(cells, usual="." if separator == "," else None)
                tables.append((stem, _read_table(cells, kind, _listed(column), mark)))
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from None
    table = join_by_period(_named(tables), compound=kind != "prices")
    if kind == "prices":
        table = table / table.ffill().shift() - 1
        if table.isna().all(axis=None):
            raise ValueError(f"{tables[0][0]}: a return needs prices on at least two dates")
    return clean_returns(table.dropna(axis=1, how="all"))


def _listed(names: Any) -> list:
    return [names] if isinstance(names, str | os.PathLike | int) else list(names or [])


def _read_table(cells: pd.DataFrame, kind: str, columns: list[str], mark: str) -> pd.DataFrame:
    """Prices or decimal returns, one column an asset, from cells indexed by asset and date."""
    per_cent = 1 if kind == "percent" else 0.01
    numbers = cells.map(lambda cell: parse_number(cell, mark, per_cent))
    numbers = numbers.mask(numbers.isin(MISSING[kind]))
    if len(crsp := {c: c.upper() for c in numbers if c in ("prc", "ret", "retx", "dlret")}) > 1:
        numbers, columns = numbers.rename(columns=crsp), [crsp.get(c, c) for c in columns]
    if "PRC" in numbers:  # CRSP's price is negative where it is the middle of bid and ask
        numbers["PRC"] = pd.to_numeric(numbers["PRC"]).abs().replace(0, np.nan)
    if kind == "returns" and {"RET", "DLRET"} <= set(numbers):  # and its return omits a delisting
        last = pd.to_numeric(numbers.pop("DLRET"), errors="coerce")
        numbers["RET"] = (1 + pd.to_numeric(numbers["RET"])).mul(1 + last, fill_value=1) - 1
    table = clean_table(one_column_an_asset(numbers, kind == "prices", columns), "the table")
    if kind == "prices":
        _refuse_bad_prices(table)
    if kind == "percent":
        _refuse_decimals(table)
    return table / 100 if kind == "percent" else table


def _refuse_decimals(percent: pd.DataFrame) -> None:
    """Refuse returns that go up and down, but far too little to be percentages."""
    # An interest rate is as small, but seldom negative.
    risky = percent.loc[:, (percent < 0).sum() >= np.maximum(5, 0.3 * percent.count())]
    typical = risky.abs().median().max()
    if typical * periods_per_year(percent.index) ** 0.5 < QUIETEST:
        raise ValueError(
            f"no asset typically moves by more than {typical:.2g}, which looks like decimal "
            "returns, not percentages: use kind='returns'. A spreadsheet cell that shows 1.2% "
            "holds 0.012. If they are percentages, divide them by 100 first."
        )


def _refuse_bad_prices(prices: pd.DataFrame) -> None:
    if (bad := prices <= 0).any(axis=None):
        place, value = first_cell(prices, bad)
        message = f"the price of {place} is {value:g}, but prices must be above zero. "
        if (prices < 0).sum().sum() > 0.1 * prices.count().sum():
            raise ValueError(f"{message}These look like returns: use kind='returns' or 'percent'.")
        raise ValueError(f"{message}Leave the cell empty if there was no price, or pass column=.")


def _named(tables: list[tuple[str, pd.DataFrame]]) -> list[pd.DataFrame]:
    if not tables:
        raise ValueError("path is an empty list")
    # One heading over every file's only column names a field, not an asset.
    if len(tables) > 1 and len({asset for _, table in tables for asset in table}) == 1:
        return [table.set_axis([stem], axis=1) for stem, table in tables]
    return [table for _, table in tables]
