"""The one calendar step: when each asset was there, and which dates several of them share.

A missing return is a closed market, and the next return covers the gap. Nothing here looks at
a later row to judge an earlier one.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from e2e_lib._dates import TRADING_DAYS, date_text, days, periods_per_year, steady_frequency
from e2e_lib._inputs import Floats

HOLIDAY = 10  # trading days; a longer closure is a suspension, in which nothing can be traded
ABSENCE = 120  # days; a price that stands still for longer is delisted or filled in
FEWEST_ROWS = 6  # and that is not judged on fewer rows than this
LEAST_SHARE = 0.5  # of their dates, which assets must share to be estimated together
PERIODS: dict[float, str] = {52: "W", 12: "M", 4: "Q", 1: "Y"}


class Calendar:
    """What was known of each asset of a clean table, at each of its rows.

    An asset is absent before it lists or first moves, and once its price has stood still for a
    third of a year, or been flat for most of the `window` of rows that an estimator sees.

    Attributes
    ----------
    seen : array of shape (periods, assets)
        Whether there is a return.
    since : array of shape (periods, assets)
        The row at which the asset's present history begins: its first return, or the first
        after an absence. It is past the row itself for as long as the asset is absent.
    """

    def __init__(self, table: pd.DataFrame, window: float = np.inf) -> None:
        self.table, self.values = table, table.to_numpy()
        self.periods_per_year = steady_frequency(table.index)
        self.seen = ~np.isnan(self.values)
        self.holiday = min(HOLIDAY, round(HOLIDAY * self.periods_per_year / TRADING_DAYS))  # rows
        if self.periods_per_year > 400 and table.count().max() < days(table.index)[-1] + 2:
            raise ValueError(
                "the assets' daily returns are stamped at different times of day, so they share "
                "no rows. Give each its own date, with .tz_localize(None).normalize() on its "
                "index, before joining them."
            )
        self.since = np.zeros(table.shape, dtype=np.int32)
        moved = np.abs(self.values) > 0
        if not (restless := moved.all(axis=0)).all():
            absent = _absent(self.values[:, ~restless], days(table.index), window)
            self.since[:, ~restless] = _latest(absent) + 1

    def suspended(self, stop: int) -> NDArray[np.bool_]:
        """The assets that have been closed for longer than a holiday just before row `stop`."""
        return ~self.seen[max(0, stop - self.holiday - 1) : stop].any(axis=0)

    def shared(self, first: int, stop: int, assets: Any = slice(None)) -> pd.DataFrame:
        """The dates on which all `assets` have a return, each move compounded into the next."""
        values, index = self.values[first:stop, assets], self.table.index[first:stop]
        complete = self.seen[first:stop, assets].all(axis=1)
        if not complete.all():
            ends = np.flatnonzero(complete)
            growth = 1 + np.nan_to_num(values[: ends.max(initial=-1) + 1])
            values = np.multiply.reduceat(growth, np.r_[0, ends + 1][:-1]) - 1
            index = index[ends]
        # After a closure, the first row would span more days for some assets than for others.
        begun = first > self.since[first, assets].max()
        skip = int(begun and not self.seen[first - 1, assets].all())
        return pd.DataFrame(values[skip:], index[skip:], self.table.columns[assets])

    def start(self, stop: int) -> int:
        """The row since which all assets can be estimated together, to forecast row `stop`."""
        since, index = self.since[stop - 1], self.table.index
        if (gone := (since >= stop) | self.suspended(stop)).any():
            asset = int(np.argmax(gone))
            moves = np.flatnonzero(np.abs(self.values[: stop - 1, asset]) > 0)
            first = int(moves.max(initial=-1)) + 1
            state = "flat" if self.seen[stop - 1, asset] else "missing"
            raise ValueError(
                f"asset {self.table.columns.tolist()[asset]!r} is {state} for {stop - first} "
                f"periods, from {date_text(index[first])} to "
                f"{date_text(index[stop - 1])}, so its risk is unknown. Drop it, or use "
                "walk_forward, which leaves an asset out while it is not trading."
            )
        first = int(since.max())
        if stop - first < min(60, stop / 2):
            raise ValueError(
                f"asset {self.table.columns.tolist()[since.argmax()]!r} is missing or flat before "
                f"{date_text(index[first])}, which leaves {stop - first} of {stop} periods. Drop "
                "it, or drop the earlier dates to use those periods alone."
            )
        return first

    def history(self, stop: int) -> pd.DataFrame:
        """What one fit to all the assets may see before row `stop`."""
        first = self.start(stop)
        history, counts = self.shared(first, stop), self.seen[first:stop].sum(axis=0)
        if len(history) < LEAST_SHARE * counts.min():
            raise ValueError(
                f"the assets share only {len(history)} of {stop - first} dates. Drop those with "
                f"the most gaps, such as {self.table.columns.tolist()[counts.argmin()]!r}."
            )
        return history


def flat_run(values: Floats) -> NDArray[np.int32]:
    """Count, at each cell, the zero returns since the asset last moved."""
    zeros = np.cumsum(values == 0, axis=0, dtype=np.int32)
    return zeros - np.maximum.accumulate(np.where(np.abs(values) > 0, zeros, 0))


def join_by_period(tables: list[pd.DataFrame], compound: bool) -> pd.DataFrame:
    """Join clean tables on their dates, or by the week, month, quarter or year that they share.

    A last row in the same period as the one before it updates that period: it replaces a
    price, and with `compound` adds to a decimal return. A period takes its latest label.
    """
    counts = {periods_per_year(table.index): table.columns[0] for table in tables}
    if (most := max(counts)) > 2 * (fewest := min(counts)):
        raise ValueError(
            f"{counts[most]} has {most:.0f} periods a year and {counts[fewest]} has {fewest:.0f}: "
            "files read together must have the same frequency"
        )
    period = PERIODS.get(most) if most == fewest else None
    keys = [table.index.to_period(period) for table in tables] if period else []
    if not keys or any(key[:-1].has_duplicates for key in keys):
        return pd.concat(tables, axis=1, sort=True)
    folded, labels = [], []
    for table, key in zip(tables, keys, strict=True):
        grown = compound and key.has_duplicates
        folded.append(
            (1 + table).groupby(key).prod(min_count=1) - 1 if grown else table.groupby(key).last()
        )
        labels.append(table.index.to_series().groupby(key).first())
    dates = pd.concat(labels).groupby(level=0).max()
    joined = pd.concat(folded, axis=1, sort=True)
    return joined.set_axis(pd.DatetimeIndex(dates, name=tables[0].index.name))


def _absent(values: Floats, time: Floats, window: float) -> NDArray[np.bool_]:
    """Mark the cells before a listing, and those of a price that has stood still for too long."""
    rows = np.arange(len(values))[:, None]
    last_move = _latest(np.abs(values) > 0)
    absent = rows - last_move >= FEWEST_ROWS
    if absent.any():
        # Zeros that fill half of what an estimator sees would make the asset look riskless.
        flat = flat_run(values) > window / 2
        absent &= flat | (last_move < 0) | (time[:, None] - time[last_move] > ABSENCE)
        # An interest rate can sit at zero for years; unlike a price, it hardly ever falls.
        is_rate = (values > 0).cumsum(axis=0) >= 20 * ((values < 0).cumsum(axis=0) + 1)
        absent &= ~(is_rate & (values == 0))
        # The move that ends an absence spans all of it, so it is no period's return.
        absent[1:] |= (absent & (last_move >= 0))[:-1]
    return absent | ~np.logical_or.accumulate(~np.isnan(values))


def _latest(mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The latest row so far at which each column of `mask` held, or -1."""
    rows = np.arange(len(mask), dtype=np.int32)[:, None]
    return np.maximum.accumulate(np.where(mask, rows, np.int32(-1)))
