"""What a walk forward recorded, and how its estimators compare."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._dates import date_text
from e2e_lib._inputs import Floats
from e2e_lib.evaluate.bootstrap import block_bootstrap
from e2e_lib.evaluate.metrics import sharpe

MEASURES = ["Volatility", "Log-likelihood", "Net Sharpe", "Turnover"]


@dataclass(frozen=True, repr=False)
class WalkForward:
    """The out-of-sample record of each estimator, as `walk_forward` returns it.

    Attributes
    ----------
    weights : dict of DataFrames of shape (rebalancings, assets)
        What each estimator bought just before the return of each date.
    gross, net : DataFrame of shape (periods, estimators)
        Portfolio returns before and after costs.
    log_likelihood : DataFrame of shape (periods, estimators)
        The log density of each period's returns under a zero-mean Gaussian with the
        forecast covariance; NaN for a rule that forecasts none.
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
    left_out: pd.DataFrame
    periods_per_year: float
    cost: float

    def summary(self) -> pd.DataFrame:
        """One row an estimator, and one column a measure.

        "Volatility" (before costs) and "Net Sharpe" (with no interest rate deducted) are
        annualised. "Log-likelihood" is per period. "Turnover" is per rebalancing, leaving
        out the first purchase.
        """
        return self._table(self._measure(self._series())).rename_axis(
            columns=f"{self.periods_per_year:.4g} periods a year"
        )

    def differences(self, baseline: Any = None, **options: Any) -> pd.DataFrame:
        """Each estimator's measures minus the baseline's, with block-bootstrap intervals.

        The baseline is the first estimator unless named. `options` go to `block_bootstrap`;
        by default the intervals are 95%. Rows are (measure, estimator), and the columns are
        "Difference", "Low" and "High".
        """
        names = self.net.columns
        baseline = names[0] if baseline is None else baseline
        if baseline not in names:
            raise ValueError(f"baseline must be one of {names.tolist()}, not {baseline!r}")
        column = [names.get_loc(baseline)]

        def gaps(series: Floats) -> Floats:
            measures = self._measure(series)
            return measures - measures[:, column]

        interval = block_bootstrap(self._series(), gaps, **options)
        ends = zip(["Difference", "Low", "High"], interval, strict=True)
        table = pd.DataFrame(
            {end: self._table(values).drop(index=[baseline]).unstack() for end, values in ends}
        )
        if self.log_likelihood[baseline].isna().all():
            table.loc["Log-likelihood"] = np.nan
        return table.dropna()

    def __repr__(self) -> str:
        first, last = (date_text(date) for date in self.net.index[[0, -1]])
        text = (
            f"{len(self.net):,} periods from {first} to {last}, {len(self.turnover):,} "
            f"rebalancings at {1e4 * self.cost:g} bp\n{self.summary().round(4).to_string()}"
        )
        return text if self.left_out.empty else f"{text}\nLeft out at times:\n{self.left_out}"

    def _series(self) -> Floats:
        """Lay all the records side by side, so that a resample keeps each period whole."""
        trades = self.turnover.iloc[1:].reindex(self.net.index)
        scores = self.log_likelihood
        parts = [self.gross, self.net, scores, scores.notna(), trades, trades.notna()]
        return np.nan_to_num(np.hstack([part.to_numpy(dtype=float) for part in parts]))

    def _measure(self, series: Floats) -> Floats:
        by_column = np.ascontiguousarray(series.T).reshape(6, -1, len(series))
        gross, net = by_column[:2]
        score, scored, traded, trades = by_column[2:].sum(axis=-1)
        return np.array(
            [
                gross.std(axis=1) * self.periods_per_year**0.5,
                score / np.maximum(scored, 1),
                [sharpe(returns, self.periods_per_year) for returns in net],
                traded / np.maximum(trades, 1),
            ]
        )

    def _table(self, measures: Floats) -> pd.DataFrame:
        table = pd.DataFrame(measures.T, self.net.columns, MEASURES, copy=True)
        table.loc[self.log_likelihood.isna().all(), "Log-likelihood"] = np.nan
        return table
