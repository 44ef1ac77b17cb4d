"""The Bayesian filter beside linear and nonlinear shrinkage, CM-IEWMA and skfolio.

Usage: python -m benchmarks.covariance [PRICE_FILE ...]
"""

import sys
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import best_time
from e2e_lib import (
    block_bootstrap,
    forecast_covariance,
    load_etfs,
    load_portfolios,
    load_stocks,
    min_variance,
    read_returns,
    rebalance,
    shared_dates,
    walk_forward,
)
from e2e_lib._dates import periods_per_year
from e2e_lib._inputs import Floats
from tests.risk.factor_market import factor_market

FILTER, LEDOIT_WOLF, CM_IEWMA = "Bayesian filter", "Ledoit-Wolf", "CM-IEWMA"
HALF_LIFE_PAIRS = [(10, 21), (21, 63), (63, 125), (125, 250), (250, 500)]
LOOK_BACK = 10  # rows on which CM-IEWMA chooses its weights
BURN_IN = 1000
LIMITS = {"Long-short": (-np.inf, np.inf), "Long-only": (0, 1)}
CRASH = pd.Timestamp("2020-02-20"), pd.Timestamp("2020-03-23")  # from the peak to the trough


def cm_iewma(returns: pd.DataFrame, at: pd.Index) -> list[pd.DataFrame]:
    """The `cvxcovariance` forecast, solving its convex problem only on the dates asked for."""
    from cvx.covariance.combination import from_sigmas
    from cvx.covariance.ewma import iterated_ewma

    experts = [
        iterated_ewma(returns, *pair, min_periods_cov=2 * returns.shape[1], clip_at=4.2)
        for pair in HALF_LIFE_PAIRS
    ]
    eves = returns.index[returns.index.searchsorted(at) - 1]
    dense = len(at) * LOOK_BACK > len(returns.loc[eves[0] :])
    recent: deque = deque(maxlen=None if dense else LOOK_BACK + 1)
    solved = {}
    for day in zip(*experts, strict=True):
        recent.append(day)
        # When the dates are close together, one problem for all of them is quicker.
        if day[0].time in (eves[-1:] if dense else eves):
            rows = [row for row in recent if row[0].time >= eves[0]] if dense else [day]
            rows = list(recent)[-len(rows) - LOOK_BACK :]
            sigmas = {
                k: {row[k].time: row[k].covariance for row in rows} for k in range(len(experts))
            }
            for result in from_sigmas(sigmas, returns).solve(window=LOOK_BACK):
                # Where the solver fails, the previous forecast stands.
                if result is not None:
                    solved[result.time] = result.covariance
    return [solved[max(day for day in solved if day <= eve)] for eve in eves]


def skfolio_regime(returns: pd.DataFrame, at: pd.Index) -> list[Floats]:
    """Feed skfolio's regime-adjusted estimator the whole history, not just a window."""
    from skfolio.moments import RegimeAdjustedEWCovariance

    model = RegimeAdjustedEWCovariance(40, 125)
    pieces = np.split(returns.to_numpy(), returns.index.searchsorted(at))[:-1]
    return [model.partial_fit(piece).covariance_.copy() for piece in pieces]


def ledoit_wolf(rows: Floats) -> Floats:
    """Linear shrinkage, by scikit-learn."""
    from sklearn.covariance import LedoitWolf

    return LedoitWolf(store_precision=False).fit(rows).covariance_


def qis(rows: Floats) -> Floats:
    """Quadratic-inverse shrinkage, as the walk-forward notebook explains it."""
    periods, assets = rows.shape
    values, vectors = np.linalg.eigh(np.cov(rows.T))
    q = assets / (periods - 1)
    m = np.mean(1 / (1 - values / values[:, None] - 1j * (q**2 / assets) ** 0.35), axis=1)
    shrunk = values / np.abs(1 - q + q * m) ** 2
    return (vectors * shrunk * values.sum() / shrunk.sum()) @ vectors.T


def scaled_qis(rows: Floats) -> Floats:
    """QIS for the correlation of returns that are divided by their EWMA volatilities."""
    squares = pd.DataFrame(np.vstack([np.mean(rows**2, axis=0), rows**2]))
    volatility = np.sqrt(squares.ewm(halflife=63, adjust=False).mean().to_numpy())
    shocks = qis(rows / volatility[:-1])
    scale = volatility[-1] / np.sqrt(shocks.diagonal())
    return scale[:, None] * shocks * scale


def _on_last(count: int, estimate: Callable[[Floats], Floats]) -> Callable[..., list[Floats]]:
    def forecast(returns: pd.DataFrame, at: pd.Index) -> list[Floats]:
        values, stops = returns.to_numpy(), returns.index.searchsorted(at)
        return [estimate(values[max(0, stop - count) : stop]) for stop in stops]

    return forecast


class Market:
    """A table of returns, the dates to test on, and the estimators sized for it."""

    def __init__(self, name: str, returns: pd.DataFrame, start: Any) -> None:
        first = returns.index.searchsorted(start)
        self.name, self.test = name, returns.iloc[first:]
        self.returns = returns.iloc[max(0, first - BURN_IN) :]
        year = periods_per_year(returns.index)
        self.month, window = max(1, round(year / 12)), max(60, round(year))
        longer = max(window, 2 * returns.shape[1])  # this form of QIS needs more rows than assets
        self.estimators: dict[str, Callable[..., Any]] = {
            FILTER: lambda returns, at: (
                forecast_covariance(returns, at, horizon=self.month) / self.month
            ),
            LEDOIT_WOLF: _on_last(window, ledoit_wolf),
            "QIS": _on_last(longer, qis),
            "Scaled QIS": _on_last(max(2 * window, longer), scaled_qis),
        }
        # Schedules start every third day, but a forecast for hundreds of assets costs too much.
        self.step = 3 if self.month % 3 == 0 and returns.shape[1] <= 200 else self.month
        self.forecasts: dict[str, Floats] = {}

    def forecast(self, name: str) -> Floats:
        """One period's covariance, for a month's holding from every `step`-th test date."""
        if name not in self.forecasts:
            dates = self.test.index[:: self.step]
            self.forecasts[name] = np.array(self.estimators[name](self.returns, at=dates))
        return self.forecasts[name]

    def calm(self) -> np.ndarray:
        """Whether the month before each test date was calmer than the median month until then."""
        risk = (self.returns.mean(axis=1) ** 2).rolling(max(self.month, 3)).mean().shift()
        return (risk < risk.expanding().median()).loc[self.test.index].to_numpy()


def _markets(paths: Sequence[str]) -> Iterator[Market]:
    tables = {
        "17 ETFs": (load_etfs(), "2012"),
        "20 stocks": (load_stocks(), "2008"),
        "74 stocks": (load_stocks(count=74), "2008"),
        "30 portfolios, monthly": (load_portfolios(), "1995"),
    }
    for path in paths:
        returns = shared_dates(read_returns(path, "prices"))
        # A forward-filled holiday would count against the peers, which take it for a calm day.
        returns = returns[returns.any(axis="columns")]
        tables[Path(path).name] = returns, returns.index[len(returns) // 2]
    for name, (returns, start) in tables.items():
        yield Market(f"{name}, from {pd.Timestamp(start).year}", returns, start)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _one_schedule(market: Market) -> list[list[str]]:
    """Walk every estimator forward long-short, and time it."""
    seconds = {}

    def timed(name: str, estimator: Callable[..., Any]) -> Callable[..., Any]:
        def forecast(returns: pd.DataFrame, at: pd.Index) -> Any:
            began = time.process_time()
            forecasts = estimator(returns, at)
            seconds[name] = time.process_time() - began
            return forecasts

        return forecast

    everyone = market.estimators | {CM_IEWMA: cm_iewma, "skfolio": skfolio_regime}
    everyone = {name: timed(name, estimator) for name, estimator in everyone.items()}
    start = market.test.index[0]
    table = walk_forward(
        market.returns, everyone, start=start, lower=-np.inf, upper=np.inf
    ).summary()
    table["Log-likelihood"] -= table.at[LEDOIT_WOLF, "Log-likelihood"]
    return [
        [
            market.name if name == FILTER else "",
            str(name),
            f"{row['Volatility']:.2%}",
            f"{row['Log-likelihood']:+.2f}",
            f"{row['Turnover']:.2f}",
            f"{seconds[str(name)]:.2f} s",
        ]
        for name, row in table.iterrows()
    ]


def _all_schedules(market: Market) -> list[list[str]]:
    """Savings over Ledoit-Wolf, with a schedule from every third day of the month."""
    dates, count = market.test.index[:: market.step], market.month // market.step
    squares: dict[str, dict[str, pd.Series]] = {kind: {} for kind in LIMITS}
    for name in market.estimators:
        stack = market.forecast(name)
        for kind, limits in LIMITS.items():
            weights = pd.DataFrame(min_variance(stack, *limits), dates, market.test.columns)
            earned = [rebalance(market.test, weights[k::count]).gross for k in range(count)]
            days = pd.concat(earned, axis=1, join="inner")
            squares[kind][name] = ((days - days.mean()) ** 2).mean(axis=1)
    rows: list[list[str]] = []
    for kind, by_name in squares.items():
        table = pd.DataFrame(by_name)
        spans = table.mean(), table.loc["2020-02":"2020-04"].mean()
        whole, crash = (1 - np.sqrt(variance / variance[LEDOIT_WOLF]) for variance in spans)
        savings = [*whole.drop(LEDOIT_WOLF), crash[FILTER]]
        cells = ["" if np.isnan(saving) else f"{saving:.1%}" for saving in savings]
        rows.append(["" if rows else market.name, kind, *cells])
    return rows


def _portfolios(stack: Floats) -> dict[str, tuple[Floats, Floats]]:
    """Two portfolios' weights and forecast variances, for each forecast."""
    least = np.linalg.solve(stack, np.ones(stack.shape[1]))
    portfolios = {
        "Minimum variance": least / least.sum(axis=1, keepdims=True),
        "Equal weights": np.full(stack.shape[:2], 1 / stack.shape[1]),
    }
    return {name: (w, np.einsum("ti,tij,tj->t", w, stack, w)) for name, w in portfolios.items()}


def _misses(test: pd.DataFrame, stack: Floats, step: int, hold: int) -> dict[str, Floats]:
    """Realised over forecast variance, for the forecast at every `step`-th row that can be held."""
    rows = np.arange(0, len(test) - hold + 1, step)
    ahead = test.to_numpy()[rows[:, None] + np.arange(hold)]
    return {
        name: np.mean(np.einsum("thi,ti->th", ahead, weights) ** 2, axis=1) / variance
        for name, (weights, variance) in _portfolios(stack[: len(rows)]).items()
    }


def _mean_and_interval(misses: Floats, chosen: Floats, block: int | None = None) -> str:
    """The mean of the `chosen` misses. Runs are drawn from all dates, so spells stay whole."""
    pairs = np.column_stack([misses * chosen, chosen])
    ends = block_bootstrap(
        pairs, lambda x: x[:, 0].sum() / max(x[:, 1].sum(), 1), block=block, draws=500
    )
    return "{:.2f} ({:.2f} to {:.2f})".format(*ends)


def _calibration(market: Market) -> list[str]:
    assets = market.test.shape[1]
    step = 1 + assets // 250  # a forecast costs N^3
    stack = forecast_covariance(market.returns, market.test.index[::step])
    cells = [market.name, str(assets)]
    for misses in _misses(market.test, stack, step, 1).values():
        cells.append(_mean_and_interval(misses, np.ones(len(misses))))
    for name in market.estimators:
        month = _misses(market.test, market.forecast(name), market.step, market.month)
        cells.append(f"{month['Minimum variance'].mean():.2f}")
    return cells


def _calm_and_stormy(market: Market) -> list[list[str]]:
    """The filter's ratios for a month, and the part of each that the crash of 2020 adds."""
    test, settings = market.test, (market.forecast(FILTER), market.step, market.month)
    during = pd.to_datetime(test.index).to_series().between(*CRASH).to_numpy()
    crash, portfolios = _misses(test * during[:, None], *settings), _portfolios(settings[0])
    rows: list[list[str]] = []
    for name, misses in _misses(test, *settings).items():
        calm = market.calm()[:: market.step][: len(misses)]
        said = portfolios[name][1][: len(misses)]
        low, high = np.quantile(said, [0.2, 0.8])
        groups = 1.0 * np.array([said > 0, calm, ~calm, said <= low, said >= high])
        # Holding periods overlap, so a run must span several of them.
        block = max(3 * market.month // market.step, round(len(misses) ** 0.5))
        cells = [_mean_and_interval(misses, group, block) for group in groups]
        parts = [f"{np.average(crash[name], weights=group):.2f}" for group in groups]
        rows.append(
            ["" if rows else market.name, name, *cells, ", ".join(parts) if during.any() else ""]
        )
    return rows


def _scale(assets: int = 500, days: int = 2520) -> str:
    returns = factor_market(4 * days, assets)
    usual = returns[:days]
    short = best_time(lambda: forecast_covariance(usual))
    monthly = best_time(lambda: forecast_covariance(usual, range(252, days, 21), horizon=21))
    long = best_time(lambda: forecast_covariance(returns))
    tracemalloc.start()
    forecast_covariance(usual)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = [
        [f"{days:,} days, one forecast", f"{short:.1f} s"],
        ["Peak memory allocated in that call", f"{peak / 1e6:.0f} MB"],
        [f"{days:,} days, a forecast every month", f"{monthly:.1f} s"],
        [f"{4 * days:,} days, one forecast", f"{long:.1f} s, {long / short:.1f} times as long"],
    ]
    return _table([f"{assets} simulated assets", "Measured"], rows)


def report(paths: Sequence[str] = ()) -> str:
    """Compare on the bundled markets, and on the second half of each price file in `paths`."""
    for warm_up in forecast_covariance, ledoit_wolf:  # to import
        warm_up(factor_market(50, 3))
    markets = list(_markets(paths))
    simulated = [
        Market("Simulated", pd.DataFrame(factor_market(2250, assets, seed=assets)), BURN_IN)
        for assets in (20, 100, 500)
    ]
    accuracy = _table(
        ["Market", "Estimator", "Volatility", "Log-likelihood gain", "Turnover", "CPU time"],
        [row for market in markets for row in _one_schedule(market)],
    )
    savings = _table(
        ["Market", "Limits", "Filter", "QIS", "Scaled QIS", "Filter, February to April 2020"],
        [row for market in markets for row in _all_schedules(market)],
    )
    everywhere = sorted(markets + simulated, key=lambda market: market.test.shape[1])
    header = ["Market", "Assets", "Filter, one period", "Its equal weights", "Filter, a month"]
    calibration = _table(
        [*header, LEDOIT_WOLF, "QIS", "Scaled QIS"], list(map(_calibration, everywhere))
    )
    groups = ["All months", "Calm", "Stormy", "Lowest fifth", "Highest fifth"]
    spells = _table(
        ["Market", "Portfolio", *groups, "The crash's part of each"],
        [row for market in everywhere for row in _calm_and_stormy(market)],
    )
    return f"""## Covariance forecasts

Each estimator's minimum-variance portfolio is rebalanced monthly, on years later than those on
which the filter's constants were tuned. Results on these years did prompt changes to the filter,
so they are not an untouched test. Ledoit-Wolf and QIS see a year of days or 60 months, and scaled
QIS twice that; both forms of QIS get at least twice as many rows as assets.
[The walk-forward notebook](../notebooks/walk_forward.md) explains them. The others start up to
{BURN_IN:,} rows before the test. CM-IEWMA is `cvxcovariance` with the half-life pairs
{HALF_LIFE_PAIRS}. It solves its convex problem on rebalancing dates only, which is several times
quicker than its default of every row. skfolio is its regime-adjusted estimator with half-lives 40
and 125, the least volatile of four that we tried.

The first table is long-short, on one schedule. Volatility is annualised, the Gaussian
log-likelihood is the gain over Ledoit-Wolf in each period, and turnover is purchases plus sales
per rebalancing.

{accuracy}

The share of Ledoit-Wolf's volatility that each saves, averaged over seven rebalancing schedules
(one, for monthly data):

{savings}

Realised over forecast variance, averaged over the forecasts; 1 is calibrated. The portfolio is
the estimator's own long-short one, or equal weights where marked. The rivals' are held a month,
and months start on the same seven schedules. In brackets are 95% block-bootstrap intervals.

{calibration}

The filter's ratio for a month, by what was known at the forecast. A date is calm if equal weights
moved less in the month before it (three rows, for monthly data) than in the median month until
then. The fifths rank all test dates by the portfolio's own forecast variance. Every ratio includes
the crash of 2020; the last column is the part of each that comes from the returns of 20 February
to 23 March.

{spells}

{_scale()}
"""


if __name__ == "__main__":
    # cvxcovariance prints its solver's failures, which are no part of the report.
    with redirect_stdout(sys.stderr):
        section = report(sys.argv[1:])
    print(section)
