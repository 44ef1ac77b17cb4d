"""Find the table among a file's cells: its header, its dates and its end."""

import re

import pandas as pd

from e2e_lib.data.cells import is_date, parse_number


def find_table(cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """Split the first table into the rows above it, its dates and its other cells."""
    if cells.empty:
        raise ValueError("the file is empty")
    dates = cells[dates_by_column(cells).idxmax()]
    values = cells.drop(columns=dates.name)
    filled = (values != "").any(axis=1)
    dated = is_date(dates)
    if not (dated & filled).any():
        raise ValueError(
            "found no column of dates with values beside it. Give each date a row, write it "
            "like 2020-03-31 (not as a serial number like 43921), and separate the columns by "
            "commas, semicolons or tabs."
        )
    first = (dated & filled).idxmax()
    above = cells.loc[: first - 1][filled.loc[: first - 1]]
    if above.empty or (re.search(r"\d", dates[above.index[-1]]) and _has_number(above.iloc[-1])):
        line = first if above.empty else above.index[-1]
        raise ValueError(
            f"line {line} should be a header naming the assets, or start with a date like "
            "2020-03-31. Dates must run down the rows."
        )

    # Rows with no date are notes, repeated headers, the start of another table, or mistakes.
    last, repeated = dated[::-1].idxmax(), dates.duplicated()
    headers = {tuple(row) for row in above.to_numpy()}
    for line in dates.index[~dated & (dates.index > first)]:
        if tuple(cells.loc[line]) in headers:
            continue
        numeric = _has_number(values.loc[line])
        if line > last and not (numeric and re.search(r"\d|^$", dates[line])):
            break
        if not numeric and repeated[dated.loc[line:].idxmax()]:
            last = line
            break
        if filled[line] and (numeric or (cells.loc[line] != "").sum() > 1):
            raise ValueError(f"line {line}: {dates[line]!r} is not a date")
    body = dates.index[dated & (dates.index >= first) & (dates.index <= last)]
    return above.drop(columns=dates.name), dates[body], values.loc[body]


def dates_by_column(cells: pd.DataFrame) -> pd.Series:
    """Count the dates near the top of each column."""
    return is_date(cells.iloc[:200, :50].stack()).groupby(level=1).sum()


def _has_number(row: pd.Series) -> bool:
    numbers = (parse_number(cell, mark) for cell in row for mark in ".,")
    return any(isinstance(number, float) and pd.notna(number) for number in numbers)
