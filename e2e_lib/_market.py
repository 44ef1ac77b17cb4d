"""The one boundary that all market data crosses on its way into the library."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from e2e_lib._calendar import Calendar
from e2e_lib._dates import date_text, dates_down, periods_per_year, row_labels
from e2e_lib._inputs import check_size, looks_like_prices

MAX_ASSETS = 5_000
MAX_CELLS = 50_000_000
WILDEST = 50  # no price truly multiplies by this much in one period
RUIN = -0.999  # and none goes on trading after such a return


def shared_dates(returns: Any) -> pd.DataFrame:
    """Turn returns with gaps into the complete table that every estimator works from.

    It has the dates on which all assets have a return. A move made while some market was closed
    is compounded into the next such date, never dropped, so one period runs from one shared
    date to the next. The table starts once every asset has listed, and after the last time that
    any price stood still for a third of a year.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns. NaN is a closed market, and the next return covers the gap.

    Returns
    -------
    DataFrame of shape (shared dates, assets)

    Raises
    ------
    ValueError
        If an asset has stopped trading, or leaves the others too few dates.

    Examples
    --------
    >>> returns = pd.DataFrame({"Oak": [0.01, np.nan, 0.02], "Elm": [0.03, -0.1, 0.1]})
    >>> shared_dates(returns).round(2).to_dict("list")
    {'Oak': [0.01, 0.02], 'Elm': [0.03, -0.01]}
    """
    table = clean_returns(returns)
    return Calendar(table, window=len(table)).history(len(table))


def clean_returns(returns: Any) -> pd.DataFrame:
    """Return decimal simple returns as a float table, oldest row first, or say what is wrong.

    Takes a DataFrame, a Series or an array of shape (periods, assets); an array's rows and
    columns are labelled by position. Rows with no value at all, and exact repeats of a
    row, are dropped. Gaps stay NaN.
    """
    table = clean_table(returns, "returns")
    refuse_other_units(table)
    _refuse_copies(table)
    return table


def clean_table(data: Any, name: str) -> pd.DataFrame:
    """Apply the checks that prices and returns share: labels, numbers, order and repeats."""
    try:
        table = pd.DataFrame(dates_down(data))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be a table of periods by assets: {error}") from None
    check_size(f"assets (columns) in {name}", table.shape[1], MAX_ASSETS)
    check_size(f"values in {name}", table.size, MAX_CELLS)
    if table.columns.has_duplicates:
        ticker = table.columns[table.columns.duplicated()][0]
        first, second = np.flatnonzero(table.columns.isin([ticker]))[:2] + 1
        raise ValueError(f"{name} has {ticker!r} twice, in columns {first} and {second}")

    table = _as_floats(table.set_axis(row_labels(table.index, name)), name)
    table = table.dropna(how="all").sort_index(kind="stable")
    if table.empty:
        raise ValueError(f"{name} is empty: it holds no numbers")
    if table.index.has_duplicates:
        by_date = table.groupby(level=0)
        if (clash := by_date.max() > by_date.min()).any(axis=None):
            raise ValueError(
                f"{name} has two different rows for one date: see {first_cell(clash, clash)[0]}"
            )
        table = by_date.first()
    return table


def first_cell(table: pd.DataFrame, mask: Any) -> tuple[str, Any]:
    """Describe the earliest cell where `mask` holds, and give its value."""
    row, column = divmod(int(np.argmax(np.asarray(mask))), table.shape[1])
    place = f"asset {table.columns.tolist()[column]!r} on {date_text(table.index[row])}"
    return place, table.iat[row, column]


def _as_floats(table: pd.DataFrame, name: str) -> pd.DataFrame:
    numbers = table
    if dated := [column for column, dtype in table.dtypes.items() if dtype.kind == "M"]:
        raise ValueError(f"{name} has its dates in a column: use .set_index({dated[0]!r})")
    if not all(dtype.kind in "fiu" for dtype in table.dtypes):
        numbers = table.astype(str).apply(pd.to_numeric, errors="coerce")
    values = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
    if (bad := ~np.isfinite(values) & table.notna().to_numpy(bool)).any():
        place, value = first_cell(table, bad)
        cause = " (was the price before it zero?)" if name == "returns" and value == np.inf else ""
        raise ValueError(f"{name}: {place} is '{value}', which is not a finite number{cause}")
    return pd.DataFrame(values, table.index, table.columns)


def refuse_other_units(table: pd.DataFrame) -> None:
    """The one test that numbers are decimal returns: not prices, percentages or codes."""
    values = table.to_numpy()
    seen = ~np.isnan(values)
    count = seen.sum(axis=0)

    def mostly_above(size: float) -> NDArray[np.bool_]:
        return (np.abs(values) > size).sum(axis=0) > count / 2

    prices, large = looks_like_prices(values), mostly_above(0.5) & (count >= 3)
    daily = isinstance(table.index, pd.DatetimeIndex) and periods_per_year(table.index) > 200
    percent = large | ((values < -1).sum(axis=0) > 1) | (mostly_above(0.12) & (count >= 60) & daily)
    if (wrong := prices | percent).any():
        column = int(np.argmax(wrong))
        advice = (
            "prices, not returns: it is never negative. Use prices.pct_change(), or kind='prices'"
            if prices[column]
            else "percentages, not decimal returns. Divide by 100, or use kind='percent'"
        )
        raise ValueError(
            f"asset {table.columns.tolist()[column]!r}, with a typical value of "
            f"{np.nanmedian(np.abs(values[:, column])):.3g}, looks like {advice} in read_returns."
        )
    if not ((values > WILDEST) | (values < -0.98)).any():
        return
    # Only an asset's last return can lose everything, and only a delisting 99% of it.
    goes_on, hundredth = seen.cumsum(axis=0) < count, (values > -0.993) & (values < -0.986)
    hundredth[:-1] &= goes_on[:-1]
    if (wild := (values > WILDEST) | hundredth).any():
        place, value = first_cell(table, wild)
        raise ValueError(
            f"the price of {place} is {1 + value:.3g} times the one before it. One of the two is "
            "probably in other units, such as pence among pounds: mend it."
        )
    if (ruined := (values < -1) | (values <= RUIN) & goes_on).any():
        place, value = first_cell(table, ruined)
        raise ValueError(
            f"{place} returns {value:g}, which means a price of zero or below. If that is a code "
            "for a missing value, make it NaN. If these are percentages, divide by 100, or use "
            "kind='percent' in read_returns."
        )


def _refuse_copies(table: pd.DataFrame) -> None:
    """Compare every two assets over the periods they share, through matrix products."""
    values = table.to_numpy()
    seen = ~np.isnan(values)
    values = np.where(seen, values, 0.0)
    squares = values**2
    size = squares.sum(axis=0)[:, None] if seen.all() else squares.T @ seen.astype(float)
    size = size + size.T
    alike = (size - 2 * values.T @ values <= 1e-10 * size) & (size > 0)
    for first, second in np.argwhere(np.triu(alike, 1)):
        # A few equal moves can be chance.
        if np.count_nonzero(values[:, first] * values[:, second]) >= 5:
            names = table.columns[[first, second]].tolist()
            raise ValueError(
                f"assets {names[0]!r} and {names[1]!r} have the same returns: "
                "one is a copy of the other, so drop it"
            )
