"""Checks for the notebook on forecasts of real stocks."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from e2e_lib import load_stocks
from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function, Goal, Outcome

LAGS, WEEKS, COST = 8, 600, 20e-4


def _series() -> Iterator[tuple[Floats, int]]:
    yield np.array([1.0, 2.0, 4.0, 5.0]), 1
    sums = np.convolve(np.random.default_rng(0).normal(0.5, 1, 40), np.ones(4), "valid")
    for lags in (0, 3, 6):
        yield sums, lags


def _falling(apart: Floats, lags: int) -> Floats:
    return np.maximum(0, 1 - apart / (lags + 1))


def _standard_error(
    z: Floats, lags: int, weight: Callable[..., Any] = _falling, centre: bool = True
) -> float:
    """One quadratic form over all pairs of periods."""
    times, z = np.arange(len(z)), z - centre * z.mean()
    return float(np.sqrt(z @ weight(abs(times[:, None] - times), lags) @ z) / len(z))


def _draws() -> Iterator[tuple[Floats, float]]:
    yield np.array([[-3.0, 0], [-1, -4], [0, 2], [1, 2], [3, 0]]), 0.5
    rng = np.random.default_rng(1)
    for settings, level in ((3, 0.9), (5, 0.95)):
        yield rng.normal(0.3, 1, (60, settings)) @ rng.uniform(size=(settings, settings)), level


def _half_widths(draws: Floats, level: float, score: Callable[..., Any] = abs) -> Floats:
    columns = [score((column - column.mean()) / column.std(ddof=1)) for column in draws.T]
    worst = np.sort([max(row) for row in zip(*columns, strict=True)])
    return np.interp(level, np.linspace(0, 1, len(worst)), worst) * draws.std(axis=0, ddof=1)


def _one_at_a_time(draws: Floats, level: float) -> Floats:
    return np.quantile(abs(draws - draws.mean(axis=0)), level, axis=0)


@cache
def _early() -> tuple[Floats, Floats]:
    weekly = (1 + load_stocks(count=74)).resample("W-FRI").prod() - 1
    excess = weekly.sub(weekly.mean(axis=1), axis=0)
    lagged = np.stack([excess.shift(lag + 1) for lag in range(LAGS)], axis=-1)
    return lagged[LAGS : LAGS + WEEKS], weekly.to_numpy()[LAGS : LAGS + WEEKS]


def _net_sharpe(b: Any) -> float:
    X, R = _early()
    weights = X @ np.ravel(b.detach() if hasattr(b, "detach") else b)
    net = (weights * R - COST * abs(np.diff(weights, axis=0, prepend=0))).sum(axis=1)
    return float(net.mean() / net.std() * 52**0.5)


@cache
def _best_net_sharpe() -> float:
    return -minimize(lambda b: -_net_sharpe(b), -np.ones(LAGS)).fun


def _regression() -> Floats:
    X, R = _early()
    return np.linalg.lstsq(X.reshape(-1, LAGS), R.ravel())[0]


EXERCISES = {
    "overlap": Function(
        cases=_series,
        expected=_standard_error,
        mistakes={
            "That is the variance. Return its square root.": (
                lambda z, lags: _standard_error(z, lags) ** 2
            ),
            "Subtract the series' mean before taking products.": (
                lambda z, lags: _standard_error(z, lags, centre=False)
            ),
            "Weight lag j by 1 − j/(q + 1).": (
                lambda z, lags: _standard_error(z, lags, np.less_equal)
            ),
            "Count each lag twice: a week has neighbours on both sides.": (
                lambda z, lags: _standard_error(z, lags, lambda *args: np.tril(_falling(*args)))
            ),
        },
    ),
    "tries": Function(
        cases=_draws,
        expected=_half_widths,
        mistakes={
            "Those intervals hold one at a time. Take each row's largest distance before the "
            "quantile.": _one_at_a_time,
            "An interval can miss on either side: take absolute values.": (
                lambda draws, level: _half_widths(draws, level, np.positive)
            ),
        },
    ),
    "lags": Outcome(
        [
            Goal(
                "the number of coefficients",
                lambda b: len(b),
                at_least=LAGS,
                at_most=LAGS,
                hint="Give one coefficient for each lag, the latest week's first.",
                missed_by=lambda: [-1.0],
            ),
            Goal(
                "the net Sharpe ratio",
                _net_sharpe,
                at_least=0,
                hint="These coefficients lose money. Is the loss minus the Sharpe ratio?",
                missed_by=lambda: -_regression(),
            ),
            Goal(
                "the net Sharpe ratio's shortfall from the best",
                lambda b: _best_net_sharpe() - _net_sharpe(b),
                at_most=0.005,
                hint="Is the loss taken after a cost of 20 bp, over all the early weeks at once? "
                "Has training converged?",
                missed_by=_regression,
            ),
        ]
    ),
}
