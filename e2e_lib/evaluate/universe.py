"""Which assets could have been chosen on each date, judged from earlier rows alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from e2e_lib._calendar import LEAST_SHARE, Calendar
from e2e_lib._dates import align_dates, date_text, periods_per_year
from e2e_lib._inputs import positive, whole_number
from e2e_lib._market import RUIN

BACK_FILLED = "flat for too long, as if back-filled"


class Choice(NamedTuple):
    """The assets admitted at one row, and why each of the others is not."""

    row: int
    assets: NDArray[np.intp]
    reasons: NDArray[np.object_]
    frozen: NDArray[np.bool_]  # suspended, but not yet given up: a holding stays as it is
    since: int  # the first row of the history that the admitted assets share
    horizon: int  # how many dates they can be expected to share before the next rebalancing


class Window(pd.DataFrame):
    """Recent returns, which lead an estimator that needs no window to all that came before."""

    _extend: Callable[[pd.DataFrame], pd.DataFrame] | None = None

    @property
    def whole_history(self) -> pd.DataFrame:
        return self._extend(self) if self._extend else self


class Universe(Calendar):
    """Admits an asset once it has a full window of history, for as long as it trades."""

    def __init__(self, table: pd.DataFrame, window: Any, every: Any, year: Any) -> None:
        self.year = periods_per_year(table.index) if year is None else year
        month = max(1, round(positive("periods_per_year", self.year) / 12))
        self.every = whole_number("every", month if every is None else every, 1)
        self.window = whole_number(
            "window", max(60, round(self.year)) if window is None else window, 1
        )
        super().__init__(table, self.window)
        self.listed = np.where(self.seen.any(axis=0), self.seen.argmax(axis=0), len(table))
        self.ruined = np.logical_or.accumulate(self.values <= RUIN)

    def schedule(self, start: object) -> list[Choice]:
        """Choose the assets at each rebalancing, from the first at which there are any."""
        # A market that was only closed when the table begins must not miss the first rebalancing.
        index = self.table.index
        first = self.window + int(self.listed[self.listed <= self.holiday].max())
        if start is not None:
            first = max(first, int(index.searchsorted(align_dates(start, index)[0])))
        while first < len(index) and not len(self._choose(first).assets):
            first += 1
        if first > len(index) - 2:
            raise ValueError(
                f"fewer than two periods are left to test on: returns has {len(index)}, ending "
                f"{date_text(index[-1])}, and an asset needs window={self.window} of history "
                f"first. Shorten the window{'' if start is None else ', or start earlier'}."
            )
        return [self._choose(row) for row in range(first, len(index), self.every)]

    def recent(self, choice: Choice) -> Window:
        """The window before a choice, for the assets it admits."""
        rows = self.shared(choice.row - self.window, choice.row, choice.assets)
        window = Window(rows, copy=True)
        window._extend = lambda now: self.history_of(choice) if rows.equals(now) else now
        return window

    def history_of(self, choice: Choice) -> pd.DataFrame:
        """All the history that the admitted assets share before a choice."""
        return self.shared(choice.since, choice.row, choice.assets)

    def left_out(self, choices: list[Choice]) -> pd.DataFrame:
        """Each asset that was not admitted, why, and the first and last such rebalancing."""
        reasons = np.array([choice.reasons for choice in choices])
        when, who = np.nonzero(reasons != "")
        dates = self.table.index[[choice.row for choice in choices]]
        cases = {"Asset": self.table.columns[who], "Reason": reasons[when, who], "On": dates[when]}
        by_asset = pd.DataFrame(cases).groupby(["Asset", "Reason"], sort=False)["On"]
        return by_asset.agg(From="first", To="last").reset_index()

    def _choose(self, row: int) -> Choice:
        first, since, suspended = row - self.window, self.since[row - 1], self.suspended(row)
        reasons = np.full(len(since), "", dtype=object)
        reasons[since > first] = "not trading"
        reasons[(since > first) & self.seen[since - 2, np.arange(len(since))]] = BACK_FILLED
        reasons[suspended | self.ruined[row - 1]] = "not trading"
        # A few zeros before the first move are only a late start.
        begun = np.where(since - self.listed < self.periods_per_year / 3, since, self.listed)
        reasons[begun > first] = "too little history"

        # Estimators see only shared dates. No asset may halve those, nor all together quarter them.
        candidates = np.flatnonzero(reasons == "")
        seen, share = self.seen[first:row, candidates], 1.0
        if not seen.all():
            order = np.argsort(-seen.sum(axis=0), kind="stable")
            shares = np.logical_and.accumulate(seen[:, order], axis=1).mean(axis=0)
            own, least = seen[:, order].mean(axis=0), LEAST_SHARE * shares[0]
            shares = shares[(own > least) & (shares > LEAST_SHARE * least)]
            reasons[candidates[order[len(shares) :]]], share = "too many gaps", shares[-1]
        assets, horizon = np.flatnonzero(reasons == ""), max(1, round(share * self.every))
        frozen = suspended & (since < row)
        return Choice(row, assets, reasons, frozen, since[assets].max(initial=0), horizon)
