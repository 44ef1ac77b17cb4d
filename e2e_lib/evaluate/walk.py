"""Judge covariance estimators by the portfolios they would have held."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from e2e_lib import _dates, _market
from e2e_lib._inputs import Floats, checked_cost, positive, whole_number
from e2e_lib.evaluate.estimators import check_estimator, estimates
from e2e_lib.evaluate.holding import keep_ledger
from e2e_lib.evaluate.record import WalkForward
from e2e_lib.evaluate.universe import BACK_FILLED, Choice, Universe
from e2e_lib.optimise._limits import per_asset
from e2e_lib.optimise.minimum_variance import min_variance


def walk_forward(
    returns: Any,
    estimators: Mapping[Any, Any],
    *,
    window: int | None = None,
    every: int | None = None,
    start: Any = None,
    lower: Any = 0.0,
    upper: Any = 1.0,
    cost: float = 5e-4,
    periods_per_year: float | None = None,
) -> WalkForward:
    """Hold each estimator's minimum-variance portfolio through history, with no look-ahead.

    At each rebalancing, every estimator sees the same assets and only earlier rows. Its
    portfolio then drifts until the next one, and its forecast is scored on those periods.

    An asset is admitted once it has a full window of history, and sold at its last value
    at the first rebalancing after it stops trading. One that has been flat for a third of
    a year is named in a warning, and waits until that is a window behind it; one that is
    flat for most of a window sits that rebalancing out. Estimators never see a gap: they
    get the rows on which every admitted asset has a return.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns, NaN where there is none. At most 5,000 assets and 50
        million values.
    estimators : dict
        Names, each mapped to one of:

        - ``"equal"``, for equal weights;
        - a function of a window of returns, such as `sample_covariance`, that gives a
          covariance matrix, or else weights that sum to one;
        - an object whose ``fit`` sets ``covariance_`` (or ``weights_``), as
          scikit-learn's and skfolio's estimators do;
        - a function ``f(returns, at=dates)``, such as `forecast_covariance`, that gives
          one matrix for each date. It gets all the history that the admitted assets
          share, and is trusted to use only the rows before each date. It is called again
          whenever the assets change.
    window : int, optional
        Periods that an estimator sees. By default a year, and at least 60 periods.
    every : int, optional
        Periods between rebalancings. By default a month: 21 trading days.
    start : date, optional
        The first rebalancing is on or after it. By default, as soon as an asset is admitted.
    lower, upper : float, array or Series
        Limits on each minimum-variance weight; a Series is matched by label. The default is
        long-only. For long-short, pass ``lower=-np.inf, upper=np.inf``.
    cost : float
        Paid on each unit of turnover; the default is the book's 5 basis points.
    periods_per_year : float, optional
        Inferred from the dates (252, 365, 52, 12, ...); 252 when there are none.

    Returns
    -------
    WalkForward
        Its ``summary()`` gives volatility, log-likelihood, net Sharpe ratio and turnover;
        ``differences(baseline)`` gives the gaps in them, with intervals.

    Examples
    --------
    >>> from e2e_lib import load_etfs, sample_covariance
    >>> estimators = {"Equal weights": "equal", "Sample covariance": sample_covariance}
    >>> result = walk_forward(load_etfs(), estimators, start="2014-01-01")
    >>> result.periods_per_year
    252
    >>> result.summary()["Volatility"].idxmin()
    'Sample covariance'
    >>> result.differences("Equal weights", draws=200).columns.tolist()
    ['Difference', 'Low', 'High']
    """
    table = _market.clean_returns(returns, allow_missing=True)
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError("estimators must map names to estimators, like {'Equal weights': 'equal'}")
    for name, estimator in estimators.items():
        check_estimator(name, estimator)
    cost = checked_cost(cost)
    limits = per_asset("lower", lower, table.columns), per_asset("upper", upper, table.columns)
    if periods_per_year is None:
        periods_per_year = _dates.periods_per_year(table.index)
    positive("periods_per_year", periods_per_year)
    window = whole_number(
        "window", max(60, round(periods_per_year)) if window is None else window, 1
    )
    every = whole_number(
        "every", max(1, round(periods_per_year / 12)) if every is None else every, 1
    )

    universe = Universe(table, window)
    choices = _schedule(universe, every, start)
    left_out = _left_out(table, choices)
    if flat := left_out.loc[left_out["Reason"] == BACK_FILLED, "Asset"].tolist():
        warnings.warn(f"left out while {BACK_FILLED}: {flat}", stacklevel=2)

    weights, scores, ledgers = {}, {}, {}
    for name, estimator in estimators.items():
        weights[name], scores[name] = _walk(name, estimator, universe, choices, every, limits)
        try:
            ledgers[name] = keep_ledger(table, weights[name], cost)
        except ValueError as error:
            raise ValueError(f"estimator {name!r}: {error}") from None
    return WalkForward(
        weights=weights,
        gross=pd.DataFrame({name: ledger.gross for name, ledger in ledgers.items()}),
        net=pd.DataFrame({name: ledger.net for name, ledger in ledgers.items()}),
        log_likelihood=pd.DataFrame(scores),
        turnover=pd.DataFrame({name: ledger.turnover for name, ledger in ledgers.items()}),
        left_out=left_out,
        periods_per_year=periods_per_year,
        cost=cost,
    )


def _schedule(universe: Universe, every: int, start: Any) -> list[Choice]:
    """Choose the assets at each rebalancing, from the first at which there are any."""
    index, first = universe.table.index, universe.window
    if start is not None:
        first = max(first, int(index.searchsorted(_dates.align_dates(start, index)[0])))
    while first < len(index) and not len(universe.choose(first).assets):
        first += 1
    if first > len(index) - 2:
        raise ValueError(
            f"fewer than two periods are left to test on: returns has {len(index)}, ending "
            f"{_dates.date_text(index[-1])}, and an asset needs window={universe.window} of "
            f"history first. Shorten the window{'' if start is None else ', or start earlier'}."
        )
    return [universe.choose(row) for row in range(first, len(index), every)]


def _left_out(table: pd.DataFrame, choices: list[Choice]) -> pd.DataFrame:
    reasons = np.array([choice.reasons for choice in choices])
    when, who = np.nonzero(reasons != "")
    dates = table.index[[choice.row for choice in choices]]
    cases = pd.DataFrame(
        {"Asset": table.columns[who], "Reason": reasons[when, who], "Date": dates[when]}
    )
    by_asset = cases.groupby(["Asset", "Reason"], sort=False)["Date"]
    return by_asset.agg(From="first", To="last").reset_index()


def _walk(
    name: Any,
    estimator: Any,
    universe: Universe,
    choices: list[Choice],
    every: int,
    limits: tuple[Floats, Floats],
) -> tuple[pd.DataFrame, pd.Series]:
    """Give one estimator's weights at each rebalancing and its score in each period."""
    table = universe.table
    weights, scores = np.zeros((len(choices), table.shape[1])), np.full(len(table), np.nan)
    forecasts = estimates(estimator, universe, [c for c in choices if len(c.assets)])
    with tqdm(choices, desc=str(name), delay=2, leave=False) as progress:
        for k, (row, assets, _) in enumerate(progress):
            if not len(assets):
                continue
            try:
                estimate = next(forecasts)
                if estimate.ndim == 2:
                    ahead = slice(row, row + every)
                    scores[ahead] = _log_density(universe.values[ahead, assets], estimate)
                    estimate = min_variance(estimate, limits[0][assets], limits[1][assets])
            except ValueError as error:
                place = f"{_dates.date_text(table.index[row])}, with {len(assets)} assets"
                raise ValueError(f"estimator {name!r} on {place}: {error}") from error
            weights[k, assets] = estimate
    rows = [choice.row for choice in choices]
    return (
        pd.DataFrame(weights, table.index[rows], table.columns),
        pd.Series(scores, table.index).iloc[rows[0] :],
    )


def _log_density(returns: Floats, covariance: Floats) -> Floats:
    """Score each row under a zero-mean Gaussian, on the assets that have a return in it."""
    density = np.full(len(returns), np.nan)
    for rows, seen in _by_pattern(~np.isnan(returns)):
        try:
            factor = np.linalg.cholesky(covariance[np.ix_(seen, seen)])
        except np.linalg.LinAlgError:
            raise ValueError(
                "its covariance is not positive definite. Lengthen the window, or use an "
                "estimator with shrinkage."
            ) from None
        # Not SciPy's triangular solver: its threads and NumPy's get in each other's way.
        shocks = np.linalg.solve(factor, returns[np.ix_(rows, seen)].T)
        constant = np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum()
        density[rows] = -0.5 * (shocks**2).sum(axis=0) - constant
    return density


def _by_pattern(seen: Any) -> Iterator[tuple[Any, Any]]:
    """Group rows by the assets seen in them, so that each group needs one factorisation."""
    for pattern in {row.tobytes(): row for row in seen if row.any()}.values():
        yield (seen == pattern).all(axis=1), pattern
