"""A Bayesian covariance forecast that needs no sampler and no tuning."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from e2e_lib._calendar import Calendar
from e2e_lib._dates import align_dates, date_text
from e2e_lib._inputs import Floats, whole_number
from e2e_lib._market import RUIN, clean_returns, first_cell
from e2e_lib.risk.filter.calibration import Calibration
from e2e_lib.risk.filter.correlation import CorrelationFilter
from e2e_lib.risk.filter.scales import Rows, ScaleFilter

MAX_ASSETS = 2_000
MAX_VALUES = 200_000_000  # 1.6 GB of forecasts
FIRST_ROWS = 20  # the rows that set the starting values


def forecast_covariance(returns: Any, at: Any = None, *, horizon: int = 1) -> Any:
    r"""Forecast the covariance of the coming returns with a Bayesian filter.

    Each return is split into a market part and the asset's own,
    :math:`r_i = \beta_i s_0 x_0 + s_i x_i`, where the market is the average asset. The betas
    and the volatilities :math:`s` are discounted averages. The :math:`N + 1` shocks :math:`x`
    have a discounted inverse-Wishart posterior, whose mean is

    .. math:: C = \frac{\nu_0 C_0 + n \hat C}{\nu_0 + n},

    for :math:`n` effective rows with correlation :math:`\hat C`, and a prior worth
    :math:`\nu_0` rows. Twelve such filters, which differ in :math:`\nu_0` and in the target
    :math:`C_0`, are averaged by their recent predictive likelihood. Last, a constant is added to
    every entry, so that the filter's own past minimum-variance portfolios, held for `horizon`
    periods, would have been as risky as forecast. It changes no fully invested portfolio.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns, at any frequency, for at most 2,000 assets. There may be more
        assets than periods. Gaps are closed as by `shared_dates`, and a row of zeros counts as
        a closed market. An asset with a run of zeros is taken not to have traded, and to have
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
    estimated from past rows; and the averaging weights are tempered.

    There are no settings. The constants were tuned on US stocks before 2008, ETFs before 2012,
    monthly portfolios before 1995 and simulated markets, but results on the later years of
    those markets prompted the tuning and the calibration. Time is linear in the periods.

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
    starts = np.array([calendar.start(row) for row in rows])
    for start in np.unique(starts):
        slots = np.flatnonzero(starts == start)
        slots = slots[np.argsort(rows[slots])]
        history = calendar.history(rows[slots[-1]])
        moving = history.to_numpy().any(axis=1)
        stops = history.index[moving].searchsorted(table.index[rows[slots] - 1], side="right")
        _require_two(stops[0], table.index[rows[slots[0]] - 1])
        values = np.ascontiguousarray(history.to_numpy()[moving])
        # A date within the first rows gets a pass of its own, lest the start see past it.
        lengths = np.minimum(stops, FIRST_ROWS)
        for length in np.unique(lengths):
            passed = _one_pass(values, length, stops[lengths == length], horizon)
            for slot, forecast in zip(slots[lengths == length], passed, strict=True):
                forecasts[slot] = horizon * forecast
    if pd.api.types.is_list_like(at):
        return forecasts
    return pd.DataFrame(forecasts[0], table.columns, table.columns)


def _one_pass(values: Floats, first_rows: int, stops: Any, horizon: int) -> Iterator[Floats]:
    """Yield the forecast from ``values[:stop]`` for each of the ascending `stops`."""
    assets, start = values.shape[1], 0
    scales, correlations = ScaleFilter(values[:first_rows], horizon), CorrelationFilter(assets)
    calibration = Calibration(assets, horizon)
    with tqdm(total=int(stops[-1]), desc="Filtering", unit="row", delay=3, leave=False) as bar:
        while True:
            # Scoring costs N^3, so it is done once a block, in short blocks at first. They are
            # counted from the first row, so that no forecast depends on which others are wanted.
            end = start + min(max(20, assets // 25), 2 + (start + 1) // 10)
            block = values[start : min(end, stops[-1])]
            rows, ahead = scales.update(block)
            for seen in stops[slice(*stops.searchsorted([start, end]))] - start:
                shocks = correlations.forecast(Rows._make(part[:seen] for part in rows))
                yield calibration.covariance(shocks, *ahead[:, seen])
            if end > stops[-1]:
                return
            calibration.update(block, correlations.update(rows), *ahead[:, :-1])
            bar.update(end - start)
            start = end


def _rows_before(at: Any, table: pd.DataFrame) -> np.ndarray:
    """Count the rows before each date, refusing what the filter cannot answer."""
    index, assets = table.index, table.shape[1]
    rows = np.array([len(index)])
    if at is not None:
        dates = align_dates(at, index)
        if dates.hasnans:
            raise ValueError("at holds a missing date")
        # searchsorted refuses dates that are finer than the index's own resolution.
        if isinstance(index, pd.DatetimeIndex):
            index, dates = index.as_unit("us"), dates.as_unit("us")
        rows = np.asarray(index.searchsorted(dates))
        if not len(rows):
            return rows
        _require_two(rows.min(), dates.min(), "before")
        step = (index[-1] - index[0]) / (len(index) - 1)
        month = pd.Timedelta(days=31) if isinstance(index, pd.DatetimeIndex) else 21 * step
        if dates.max() > index[-1] + max(month, 2 * step):
            raise ValueError(
                f"at asks for {date_text(dates.max())}, but returns ends on "
                f"{date_text(index[-1])}. Add the later returns, or leave at out and use "
                "horizon= to look further ahead."
            )
    if assets > MAX_ASSETS:
        raise ValueError(f"returns has {assets:,} assets; the filter's limit is {MAX_ASSETS:,}")
    if len(rows) * assets**2 > MAX_VALUES:
        raise ValueError(
            f"at asks for {len(rows):,} forecasts of {assets:,} assets; the limit is "
            f"{MAX_VALUES // assets**2:,} at this size. Ask for rebalancing dates only."
        )
    if (ruined := table.to_numpy()[: rows.max()] <= RUIN).any():
        raise ValueError(
            f"{first_cell(table, ruined)[0]} lost everything, so it has no next return. Drop it."
        )
    return rows


def _require_two(count: int, date: Any, when: str = "up to") -> None:
    if count < 2:
        raise ValueError(
            f"the filter needs 2 rows in which prices move {when} {date_text(date)}, and returns "
            f"has {count}"
        )
