"""A Bayesian covariance forecast that needs no sampler and no tuning."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from e2e_lib._dates import align_dates, date_text
from e2e_lib._inputs import Floats, whole_number
from e2e_lib._market import clean_returns
from e2e_lib.risk.filter.correlation import CorrelationFilter
from e2e_lib.risk.filter.scales import Row, ScaleFilter

MAX_ASSETS = 2_000
MAX_VALUES = 200_000_000  # 1.6 GB of forecasts
FIRST_ROWS = 20  # the rows that set the starting values


def forecast_covariance(returns: Any, at: Any = None, *, horizon: int = 1) -> Any:
    r"""Forecast the covariance of the next period's returns with a Bayesian filter.

    Each return is split into a market part and the asset's own,
    :math:`r_i = \beta_i s_0 x_0 + s_i x_i`, where the market is the average asset. The betas
    and the volatilities :math:`s` are discounted averages. The :math:`N + 1` shocks :math:`x`
    have a discounted inverse-Wishart posterior, whose mean is

    .. math:: C = \frac{\nu_0 C_0 + n \hat C}{\nu_0 + n},

    for :math:`n` effective rows with correlation :math:`\hat C`, and a prior worth
    :math:`\nu_0` rows. Twenty-four such filters, which differ in memory, in :math:`\nu_0` and in
    the target :math:`C_0`, are averaged by their recent predictive likelihood.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns with no gaps, at any frequency, for at most 2,000 assets.
        There may be more assets than periods. A row of zeros counts as a closed market.
        An asset with a run of zeros is taken not to have traded, and to have followed the
        market meanwhile, so the forecast is of its value rather than its stale price.
    at : date or sequence of dates, optional
        Dates to forecast, in any order; row numbers if `returns` has no dates. Each forecast
        uses only rows strictly before its date, and needs two of them. All come from one pass
        over the data, and together may hold 200 million numbers.
    horizon : int
        The number of periods whose total return is forecast.

    Returns
    -------
    DataFrame of shape (assets, assets), or array of shape (len(at), assets, assets)
        Positive definite covariances of one period's returns, about a mean of zero. A
        sequence of dates gives the array.

    Notes
    -----
    Exact: the conjugate update, given the shocks, the discount and the prior. Approximate:
    betas and volatilities are plugged in as if known; outliers are clipped and down-weighted;
    the scatter is rescaled to a correlation; the principal-component target and the overall
    level are estimated from past rows; and the averaging weights are tempered.

    There are no settings. The constants were chosen on stocks before 2008, ETFs before
    2012, monthly portfolios before 1995 and simulated markets. Time is linear in the periods.

    Examples
    --------
    >>> from e2e_lib import load_etfs
    >>> returns = load_etfs().loc["2008"]
    >>> forecast_covariance(returns).shape
    (17, 17)
    >>> calm, crash = forecast_covariance(returns, at=["2008-06-02", "2008-10-15"])
    >>> bool(crash.trace() > 10 * calm.trace())
    True
    """
    horizon = whole_number("horizon", horizon, 1)
    table = clean_returns(returns)
    assets = table.shape[1]
    if assets > MAX_ASSETS:
        raise ValueError(f"returns has {assets:,} assets; the filter's limit is {MAX_ASSETS:,}")
    moving = table[table.to_numpy().any(axis=1)]
    stops = _rows_before(at, moving.index)
    if len(stops) * assets**2 > MAX_VALUES:
        raise ValueError(
            f"at asks for {len(stops):,} forecasts of {assets:,} assets; the limit is "
            f"{MAX_VALUES // assets**2:,} at this size. Ask for rebalancing dates only."
        )

    values = np.ascontiguousarray(moving)
    forecasts = np.empty((len(stops), assets, assets))
    order = np.argsort(stops)
    # A date within the first rows gets a pass of its own, lest the starting values see past it.
    lengths = np.minimum(stops[order], FIRST_ROWS)
    for length in np.unique(lengths):
        slots = order[lengths == length]
        for slot, forecast in zip(slots, _one_pass(values, length, stops[slots]), strict=True):
            forecasts[slot] = horizon * forecast
    if pd.api.types.is_list_like(at):
        return forecasts
    return pd.DataFrame(forecasts[0], table.columns, table.columns)


def _rows_before(at: Any, index: pd.Index) -> np.ndarray:
    if at is None:
        if len(index) < 2:
            raise ValueError("returns has only one row in which prices move; the filter needs 2")
        return np.array([len(index)])
    dates = align_dates(at, index)
    if dates.hasnans:
        raise ValueError("at holds a missing date")
    # searchsorted refuses dates that are finer than the index's own resolution.
    if isinstance(index, pd.DatetimeIndex):
        index, dates = index.as_unit("us"), dates.as_unit("us")
    stops = np.asarray(index.searchsorted(dates))
    if (stops < 2).any():
        raise ValueError(
            f"at: the filter needs 2 rows in which prices move before "
            f"{date_text(dates[np.argmin(stops)])}, and returns has {stops.min()}"
        )
    return stops


def _one_pass(values: Floats, first_rows: int, stops: np.ndarray) -> Iterator[Floats]:
    """Yield the forecast from ``values[:stop]`` for each of the ascending `stops`."""
    assets = values.shape[1]
    scales, correlations = ScaleFilter(values[:first_rows]), CorrelationFilter(assets)
    # Scoring the priors costs N^3, so it is done once a block, in short blocks at first. They
    # are counted from the first row, so that no forecast depends on which others are asked for.
    longest = max(20, assets // 25)
    pending: list[Row] = []
    with tqdm(total=int(stops[-1]), desc="Filtering", unit="row", delay=3, leave=False) as bar:
        for start, stop in zip([0, *stops[:-1]], stops, strict=True):
            for row in values[start:stop]:
                pending.append(scales.update(row))
                if len(pending) >= min(longest, 2 + correlations.count // 10):
                    correlations.update(pending)
                    pending = []
                bar.update()
            correlation, level = correlations.forecast(pending)
            exposure, own = scales.forecast()
            loadings = np.column_stack([exposure, np.diag(own * np.sqrt(level))])
            covariance = loadings @ correlation @ loadings.T
            # Scales taken from few rows are uncertain, which widens the predictive distribution.
            yield (1 + 2 / stop) * (covariance + covariance.T) / 2
