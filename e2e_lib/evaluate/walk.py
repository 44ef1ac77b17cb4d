"""Run strategies through history, each decision made from earlier rows alone."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from e2e_lib._dates import date_text
from e2e_lib._inputs import checked_cost
from e2e_lib._market import clean_returns
from e2e_lib.evaluate.player import Player
from e2e_lib.evaluate.record import WalkForward
from e2e_lib.evaluate.strategy import Strategy, forecaster
from e2e_lib.evaluate.universe import BACK_FILLED, Choice, Universe
from e2e_lib.optimise._limits import per_asset


def walk_forward(
    returns: Any,
    estimators: Mapping[Any, Any],
    *,
    window: int | None = None,
    every: int | None = None,
    start: Any = None,
    lower: Any = None,
    upper: Any = None,
    cost: float = 5e-4,
    periods_per_year: float | None = None,
) -> WalkForward:
    """Run strategies through history, net of costs and with no look-ahead.

    At each rebalancing, every strategy sees the same assets and only earlier rows. Its portfolio
    then drifts until the next one. A covariance estimator stands for the strategy of holding its
    minimum-variance portfolio, and its forecast is scored as well.

    An asset is admitted once it has a full window of history, and a closed market keeps its place.
    After two weeks without a price (ten daily rows, or a monthly one) it is suspended: a holding
    stays as it is, and the strategies share out the rest. After a third of a year it is given up
    at its last value, though any later return still counts. One whose price is flat for that long,
    or for most of a window, is named in a warning and waits for a new window. No strategy sees a
    gap: see `shared_dates`.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns, NaN where there is none. At most 5,000 assets and 50
        million values.
    estimators : dict
        Names, each mapped to one of:

        - a `Strategy`, which sees the history and its own holdings;
        - ``"equal"``, for equal weights;
        - a function of a window of returns, such as `sample_covariance`, that gives a
          covariance matrix, or else weights that sum to one;
        - an object whose ``fit`` sets ``covariance_`` (or ``weights_``), as
          scikit-learn's and skfolio's estimators do;
        - a function ``f(returns, at=dates)``, such as `forecast_covariance`, that gives
          one matrix for each date. It gets all the history that the admitted assets
          share, and is trusted to use only the rows before each date. It is called again
          whenever the assets change. If it takes ``horizon``, that is set to the holding period.
          The filter gets that history from inside another function too, unless the window is
          first cut or changed.
    window : int, optional
        Periods that an estimator sees. By default a year, and at least 60 periods.
    every : int, optional
        Periods between rebalancings. By default a month: 21 trading days.
    start : date, optional
        The first rebalancing is on or after it. By default, once the earliest assets are admitted.
    lower, upper : float, array or Series, optional
        Limits on each weight; a Series is matched by label. A rule's weights that break them are
        moved to the nearest that do not, with the same sum. Unless they are given, minimum
        variance is long-only: for long-short, pass ``lower=-np.inf, upper=np.inf``.
    cost : float
        Paid on each unit of turnover; the default is the book's 5 basis points.
    periods_per_year : float, optional
        Counted from the dates (252, 365, 52, 12, ...); 252 when there are none.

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
    table, cost = clean_returns(returns), checked_cost(cost)
    universe = Universe(table, window, every, periods_per_year)
    choices, given = universe.schedule(start), {"lower": lower, "upper": upper}
    limits = {side: per_asset(side, x, table.columns) for side, x in given.items() if x is not None}
    players = _players(estimators, universe, [choice for choice in choices if len(choice.assets)])

    for choice in tqdm(choices, "Rebalancing", delay=2, leave=False):
        for name, player in players.items():
            try:
                player.rebalance(choice, limits)
            except ValueError as error:
                place = f"{date_text(table.index[choice.row])}, with {len(choice.assets)} assets"
                raise ValueError(f"estimator {name!r} on {place}: {error}") from error

    left_out = universe.left_out(choices)
    if flat := left_out.loc[left_out["Reason"] == BACK_FILLED, "Asset"].tolist():
        warnings.warn(f"left out while {BACK_FILLED}: {flat}", stacklevel=2)
    result = WalkForward.of({name: p.record(cost) for name, p in players.items()}, universe.year)
    scores = pd.DataFrame({name: p.scores for name, p in players.items()}, table.index)
    return replace(
        result, log_likelihood=scores.iloc[choices[0].row :], left_out=left_out, cost=cost
    )


def _players(estimators: Any, universe: Universe, choices: list[Choice]) -> dict[Any, Player]:
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError("estimators must map names to estimators, like {'Equal weights': 'equal'}")
    players, shared = {}, {}
    for name, entry in estimators.items():
        trade, risk = entry if isinstance(entry, Strategy) else (None, entry)
        if id(risk) not in shared and (trade is None or risk is not None):
            shared[id(risk)] = forecaster(name, risk, universe, choices)
        players[name] = Player(universe, trade, shared.get(id(risk)))
    return players
