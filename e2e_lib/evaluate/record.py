"""Several strategies' records side by side: their summary, and the gaps between them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._dates import align_dates, date_text
from e2e_lib._inputs import Floats
from e2e_lib.evaluate.bootstrap import block_bootstrap
from e2e_lib.evaluate.ledger import Backtest
from e2e_lib.evaluate.metrics import frequency, per_unit_of_risk

MEASURES = ["Volatility", "Log-likelihood", "Net Sharpe", "Turnover"]


@dataclass(frozen=True, repr=False)
class WalkForward:
    """The out-of-sample record of each strategy, as `walk_forward` returns it.

    ``result[name]`` is one strategy's `Backtest`, and `of` lays any such records side by side.

    Attributes
    ----------
    weights : dict of DataFrames of shape (rebalancings, assets)
        What each estimator bought just before the return of each date.
    gross, net : DataFrame of shape (periods, estimators)
        Portfolio returns before and after costs.
    log_likelihood : DataFrame of shape (periods, estimators)
        The log density of each shared date's returns under a zero-mean Gaussian with the
        forecast covariance; NaN on other dates, and for a rule that forecasts none.
    turnover : DataFrame of shape (rebalancings, estimators)
        Purchases plus sales, against drifted weights. The first row buys from cash.
    left_out : DataFrame
        Each asset that was not admitted, why, and the first and last such rebalancing.
    periods_per_year : float
        The frequency used to annualise.
    cost : float
        Paid on each unit of turnover.

    Examples
    --------
    >>> from e2e_lib import load_etfs, sample_covariance, walk_forward
    >>> record = walk_forward(load_etfs(), {"Sample": sample_covariance})
    >>> record.summary().columns.tolist()
    ['Volatility', 'Log-likelihood', 'Net Sharpe', 'Turnover']
    """

    weights: dict[Any, pd.DataFrame]
    gross: pd.DataFrame
    net: pd.DataFrame
    log_likelihood: pd.DataFrame
    turnover: pd.DataFrame
    periods_per_year: float
    left_out: pd.DataFrame = field(default_factory=pd.DataFrame)
    cost: float | None = None

    @classmethod
    def of(cls, records: Mapping[Any, Any], periods_per_year: float | None = None) -> "WalkForward":
        """Gather named results of `backtest` or `rebalance` that cover the same periods."""
        _, gross, net, turnover = zip(*records.values(), strict=True)
        tables = [pd.DataFrame(dict(zip(records, x, strict=True))) for x in (gross, net, turnover)]
        if tables[1].isna().any(axis=None):
            raise ValueError("the records must all cover the same periods")
        periods_per_year = frequency(net[0], periods_per_year)
        for table in tables:
            table.attrs["periods_per_year"] = periods_per_year
        weights = {name: record.weights for name, record in records.items()}
        return cls(weights, tables[0], tables[1], tables[1] * np.nan, tables[2], periods_per_year)

    def __getitem__(self, name: Any) -> Backtest:
        return Backtest(self.weights[name], self.gross[name], self.net[name], self.turnover[name])

    def since(self, start: Any) -> "WalkForward":
        """The same record from a date on, to leave out a warm-up or to score later years alone."""
        tables = ("gross", "net", "log_likelihood", "turnover")
        start = align_dates(start, self.net.index)[0]
        if len(self.net.loc[start:]) < 2:
            raise ValueError(f"the record has fewer than two periods from {date_text(start)} on")
        weights = {name: pd.DataFrame(each).loc[start:] for name, each in self.weights.items()}
        return replace(self, weights=weights, **{t: getattr(self, t).loc[start:] for t in tables})

    def summary(self) -> pd.DataFrame:
        """One row an estimator, and one column a measure.

        "Volatility" (before costs) and "Net Sharpe" (with no interest rate deducted) are
        annualised. "Log-likelihood" is per period. "Turnover" is per rebalancing, leaving
        out the first purchase.
        """
        table = pd.DataFrame(self._measure(self._series()).T, self.net.columns, MEASURES, copy=True)
        table.loc[self.log_likelihood.isna().all(), "Log-likelihood"] = np.nan
        return table.rename_axis(columns=f"{self.periods_per_year:.4g} periods a year")

    def differences(self, baseline: Any = None, **options: Any) -> pd.DataFrame:
        """Each estimator's measures minus the baseline's, with block-bootstrap intervals.

        The baseline is the first estimator unless named. `options` go to `block_bootstrap`;
        by default the intervals are 95%. Rows are (measure, estimator), and the columns are
        "Difference", "Low" and "High".
        """
        names = self.net.columns
        baseline = one_of("baseline", baseline, names)
        column = [names.get_loc(baseline)]

        def gaps(series: Floats) -> Floats:
            measures = self._measure(series)
            gap = measures - measures[:, column]
            return np.where(np.isnan(gap), 0, gap)

        undefined = self.summary().isna().to_numpy().T
        ends = np.array(block_bootstrap(self._series(), gaps, **options))
        ends[:, undefined | undefined[:, column]] = np.nan
        return gap_table(ends, MEASURES, names, baseline)

    def __repr__(self) -> str:
        first, last = (date_text(date) for date in self.net.index[[0, -1]])
        cost = "" if self.cost is None else f" at {1e4 * self.cost:g} bp"
        text = (
            f"{len(self.net):,} periods from {first} to {last}, {len(self.turnover):,} "
            f"rebalancings{cost}\n{self.summary().round(4).to_string()}"
        )
        return text if self.left_out.empty else f"{text}\nLeft out at times:\n{self.left_out}"

    def _series(self) -> Floats:
        """Lay all the records side by side, so that a resample keeps each period whole."""
        trades, scores = self.turnover.iloc[1:].reindex(self.net.index), self.log_likelihood
        returns = [self.gross, self.net, self.gross**2, self.net**2]
        parts = [*returns, scores, trades, scores.notna(), trades.notna()]
        rows = np.hstack([part.to_numpy(dtype=float) for part in parts])
        return np.nan_to_num(np.ascontiguousarray(rows))

    def _measure(self, series: Floats) -> Floats:
        """Every measure follows from the columns' sums, so a resample is read only once."""
        sums = (np.ones(len(series)) @ series).reshape(4, 2, -1)
        mean, square = sums[:2] / len(series)
        spread, year = np.sqrt(np.maximum(square - mean**2, 0)), self.periods_per_year**0.5
        score, traded = sums[2] / np.maximum(sums[3], 1)
        ratio = per_unit_of_risk(mean[1], spread[1])
        return np.array([year * spread[0], score, year * ratio, traded])


def gap_table(ends: Any, measures: list[str], names: pd.Index, baseline: Any) -> pd.DataFrame:
    """The one layout of gaps, from estimates and their two ends, each (measures, names)."""
    rows = pd.MultiIndex.from_product([measures, names.to_flat_index()])
    table = pd.DataFrame(np.reshape(ends, (3, -1)).T, rows, ["Difference", "Low", "High"])
    return table[np.tile([name != baseline for name in names], len(measures))].dropna()


def one_of(argument: str, label: Any, labels: Iterable[Any]) -> Any:
    """`label` if it is among `labels`, or the first of them if it is None."""
    labels = list(labels)
    if label is not None and label not in labels:
        raise ValueError(f"{argument} must be one of the methods {labels}, not {label!r}")
    return labels[0] if label is None else label
