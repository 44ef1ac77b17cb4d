"""Which assets could have been chosen on each date, judged from earlier rows alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from e2e_lib._calendar import flat_run
from e2e_lib._dates import periods_per_year

Positions = NDArray[np.intp]

BACK_FILLED = "flat for too long, as if back-filled"
# Estimators see only rows on which every admitted asset has a return. Assets with gaps
# are admitted while that leaves this share of the window.
LEAST_SHARE = 0.8


class Choice(NamedTuple):
    """The assets admitted at one row, and why each of the others is not."""

    row: int
    assets: Positions
    reasons: NDArray[np.object_]


class Universe:
    """Admits an asset once it has a full window of history, for as long as it trades."""

    def __init__(self, table: pd.DataFrame, window: int) -> None:
        self.table, self.window = table, window
        self.values = table.to_numpy()
        self.missing = np.isnan(self.values)
        rows = np.arange(len(table), dtype=np.int32)[:, None]
        self.listed = np.where(self.missing.all(axis=0), len(table), self.missing.argmin(axis=0))
        self.flat_run = flat_run(self.values)
        too_long = self.flat_run >= max(6, periods_per_year(table.index) / 3)
        self.last_flat = np.maximum.accumulate(np.where(too_long, rows, -1))

    def choose(self, row: int) -> Choice:
        """Decide who may be held from `row` on."""
        recent = slice(row - self.window, row)
        reasons = np.full(self.table.shape[1], "", dtype=object)
        # Such a window would make the asset look almost riskless.
        flat = np.minimum(self.flat_run[recent], np.arange(1, self.window + 1)[:, None])
        reasons[flat.max(axis=0) > self.window / 2] = "flat for most of the window"
        reasons[~(self.values[row - 1] > -1)] = "not trading"
        reasons[self.listed > recent.start] = "too little history"
        reasons[self.last_flat[row - 1] >= recent.start] = BACK_FILLED

        candidates = np.flatnonzero(reasons == "")
        gaps = self.missing[recent, candidates]
        if gaps.any():
            order = np.argsort(gaps.sum(axis=0), kind="stable")
            complete = 1 - np.logical_or.accumulate(gaps[:, order], axis=1).mean(axis=0)
            reasons[candidates[order[complete < LEAST_SHARE]]] = "too many gaps"
        return Choice(row, np.flatnonzero(reasons == ""), reasons)

    def recent(self, choice: Choice) -> pd.DataFrame:
        """The window before a choice, for the assets it admits."""
        return self._complete_rows(choice.row - self.window, choice)

    def first_shared_row(self, choice: Choice) -> int:
        """The row since which all admitted assets have been listed and not back-filled."""
        since = np.maximum(self.listed, self.last_flat[choice.row - 1] + 1)
        return int(since[choice.assets].max())

    def history(self, choice: Choice) -> pd.DataFrame:
        """All the history that the admitted assets share before a choice."""
        return self._complete_rows(self.first_shared_row(choice), choice)

    def _complete_rows(self, first: int, choice: Choice) -> pd.DataFrame:
        span = slice(first, choice.row)
        values = self.values[span, choice.assets]
        complete = ~np.isnan(values).any(axis=1)
        return pd.DataFrame(
            values[complete], self.table.index[span][complete], self.table.columns[choice.assets]
        )
