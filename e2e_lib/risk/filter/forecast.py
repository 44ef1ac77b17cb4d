"""A Bayesian covariance forecast that needs no sampler and no tuning."""

from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from e2e_lib._calendar import Calendar
from e2e_lib._dates import align_dates, date_text
from e2e_lib._inputs import Floats, whole_number
from e2e_lib._market import RUIN, clean_returns, first_cell
from e2e_lib.risk.filter.averages import FIRST_ROWS, persistence
from e2e_lib.risk.filter.calibration import missing_variance, solve_for_ones
from e2e_lib.risk.filter.correlation import CorrelationFilter
from e2e_lib.risk.filter.scales import split_returns

MAX_ASSETS = 2_000
MAX_VALUES = 200_000_000  # 1.6 GB of forecasts


def forecast_covariance(returns: Any, at: Any = None, *, horizon: int = 1) -> Any:
    r"""Forecast the covariance of the coming returns with a Bayesian filter.

    Each return is split into a market part and the asset's own,
    :math:`r_i = \beta_i s_0 x_0 + s_i x_i`, where the market is the average asset, each scaled to
    the same volatility. The betas and the volatilities :math:`s` are discounted averages. The
    :math:`N + 1` shocks :math:`x` have a discounted inverse-Wishart posterior, whose mean is

    .. math:: C = \frac{\nu_0 C_0 + n \hat C}{\nu_0 + n},

    for :math:`n` effective rows with correlation :math:`\hat C`, and a prior worth
    :math:`\nu_0` rows, whose target :math:`C_0` keeps the largest principal components. Four
    values of :math:`\nu_0` are averaged by their recent likelihood. Last, a constant is added to
    every entry, so that the filter's own past minimum-variance portfolios, held for `horizon`
    periods, would have been as risky as forecast. It changes no fully invested portfolio.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns, at any frequency, for at most 2,000 assets. There may be more
        assets than periods. Gaps are closed as by `shared_dates`, and a row of zeros counts as
        a closed market. An asset with a return of zero is taken not to have traded, and to have
        followed the market meanwhile, so the forecast is of its value, not its stale price.
    at : date or sequence of dates, optional
        Dates to forecast, in any order; row numbers if `returns` has no dates. Each forecast
        uses only rows strictly before its date, and needs two of them. A date may lie a month
        or two periods past the last row, whichever is longer. All come from one pass over the
        data, and together may hold 200 million numbers.
    horizon : int
        The number of periods whose total return is forecast: 21 for a month of days. Risk is
        expected to move back towards its usual level meanwhile. Periods are taken to be
        uncorrelated, and compounding is ignored.

    Returns
    -------
    DataFrame of shape (assets, assets), or array of shape (len(at), assets, assets)
        Positive definite covariances about a mean of zero, roughly `horizon` times one
        period's. A sequence of dates gives the array.

    Raises
    ------
    ValueError
        If by some date an asset has stopped trading or lost everything.

    Notes
    -----
    Exact: the conjugate update, given the shocks, the discount and the prior. Approximate:
    betas and volatilities are plugged in as if known; outliers are clipped and down-weighted;
    the scatter is rescaled to a correlation; the principal-component target and the levels are
    estimated from past rows; and the likelihoods that weight the priors are discounted.

    There are no settings. The constants were tuned on US and UK stocks, ETFs, monthly portfolios
    and simulated markets. They were chosen on early years, but the later years of those markets
    prompted changes. Time and memory are linear in the periods.

    Examples
    --------
    >>> from e2e_lib import load_etfs
    >>> returns = load_etfs().loc["2008"]
    >>> forecast_covariance(returns, horizon=21).shape
    (17, 17)
    >>> calm, crash = forecast_covariance(returns, at=["2008-06-02", "2008-10-15"])
    >>> bool(crash.trace() > 10 * calm.trace())
    True
    """
    # A window from walk_forward carries the rows before it, which a filter has a use for.
    table = clean_returns(getattr(returns, "whole_history", returns))
    horizon, rows = whole_number("horizon", horizon, 1), _rows_before(at, table)
    forecasts = np.empty((len(rows), table.shape[1], table.shape[1]))
    calendar = Calendar(table)
    starts = np.array([calendar.start(max(row, 1)) for row in rows])
    for start in np.unique(starts):
        slots = np.flatnonzero(starts == start)
        history = calendar.history(rows[slots].max(initial=1))
        history = history[history.to_numpy().any(axis=1)]
        stops = table.index.get_indexer(history.index).searchsorted(rows[slots])
        if stops.min() < 2:
            date = "its end" if at is None else date_text(align_dates(at, table.index)[slots].min())
            raise ValueError(
                f"the filter needs 2 rows in which prices move before {date}, and returns has "
                f"{stops.min()}"
            )
        history = np.ascontiguousarray(history)
        # A date within the first rows gets a pass of its own, lest the start see past it.
        lengths = np.minimum(stops, FIRST_ROWS)
        for length in np.unique(lengths):
            together = lengths == length
            values = history[: stops[together].max()]
            _one_pass(values, horizon, stops[together], slots[together], forecasts)
    if pd.api.types.is_list_like(at):
        return forecasts
    return pd.DataFrame(forecasts[0], table.columns, table.columns)


def _one_pass(returns: Floats, horizon: int, stops: Any, slots: Any, forecasts: Floats) -> None:
    """Write the forecast from ``returns[:stop]`` into its slot of `forecasts`, for each stop."""
    exposure, own, _, _ = scales = split_returns(returns, persistence(horizon))
    correlations, portfolios, end = CorrelationFilter(scales), [], 0
    with tqdm(total=len(returns), desc="Filtering", unit="row", delay=3, leave=False) as bar:
        while end <= len(returns):
            # Scoring costs N^3, so it is done once a block, in short blocks at first. They are
            # counted from the first row, and the last is padded, so that not even a forecast's
            # round-off depends on which others are wanted.
            start, end = end, end + min(max(20, own.shape[1] // 25), 2 + end // 10)
            for k in np.flatnonzero((start <= stops) & (stops < end)):
                market, others = np.split(correlations.forecast(stops[k]), [1])
                root = exposure[stops[k], :, None] * market + own[stops[k], :, None] * others
                forecasts[slots[k]] = horizon * (root @ root.T)
            whiten = correlations.update(min(end, len(returns)))
            rows = np.minimum(np.arange(start, end), len(returns))
            portfolios.append(solve_for_ones(whiten, exposure[rows], own[rows]))
            bar.update(len(rows))
    missing = missing_variance(returns, np.vstack(portfolios)[: len(own)], horizon)
    for stop, slot in zip(stops, slots, strict=True):
        forecasts[slot] += horizon * missing[stop]


def _rows_before(at: Any, table: pd.DataFrame) -> np.ndarray:
    """Count the rows before each date, refusing what the filter cannot answer."""
    index, assets = table.index, table.shape[1]
    rows = np.array([len(index)])
    if at is not None:
        dates = align_dates(at, index)
        if dates.hasnans:
            raise ValueError("at holds a missing date")
        if isinstance(index, pd.DatetimeIndex):  # searchsorted refuses a finer resolution
            index, dates = index.as_unit("us"), dates.as_unit("us")
        rows = np.asarray(index.searchsorted(dates))
        step = (index[-1] - index[0]) / max(len(index) - 1, 1)
        month = pd.Timedelta(days=31) if isinstance(index, pd.DatetimeIndex) else 21 * step
        if dates.max() > index[-1] + max(month, 2 * step):
            raise ValueError(
                f"at asks for {date_text(dates.max())}, but returns ends on {date_text(index[-1])}"
                ". Add the later returns, or leave at out and use horizon= to look further ahead."
            )
    if assets > MAX_ASSETS:
        raise ValueError(f"returns has {assets:,} assets; the filter's limit is {MAX_ASSETS:,}")
    if len(rows) * assets**2 > MAX_VALUES:
        raise ValueError(
            f"at asks for {len(rows):,} forecasts of {assets:,} assets; the limit is "
            f"{MAX_VALUES // assets**2:,} at this size. Ask for rebalancing dates only."
        )
    if (ruined := table.to_numpy()[: rows.max(initial=0)] <= RUIN).any():
        raise ValueError(
            f"{first_cell(table, ruined)[0]} lost everything, so it has no next return. Drop it."
        )
    return rows
