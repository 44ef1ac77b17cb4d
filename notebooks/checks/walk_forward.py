"""Checks for the notebook on the walk-forward comparison."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import brentq

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _holding_cases() -> Iterator[tuple[Floats, Floats, Floats]]:
    rng = np.random.default_rng(0)
    yield np.full(2, 0.5), np.array([[0.1, -0.1]]), np.full(2, 0.5)
    for periods, assets in [(5, 3), (21, 6)]:
        old, new = 1.5 * rng.dirichlet(np.ones(assets), 2) - 0.5 / assets
        yield old, rng.normal(0.01, 0.05, (periods, assets)), new


def _period_by_period(old: Floats, returns: Floats, new: Floats) -> float:
    for row in returns:
        old = old * (1 + row) / (1 + old @ row)
    return float(np.abs(new - old).sum())


def _without_drift(old: Floats, returns: Floats, new: Floats) -> float:
    return float(np.abs(new - old).sum())


def _unscaled(old: Floats, returns: Floats, new: Floats) -> float:
    return float(np.abs(new - old * (1 + returns).prod(axis=0)).sum())


def _added(old: Floats, returns: Floats, new: Floats) -> float:
    return _period_by_period(old, returns.sum(axis=0, keepdims=True), new)


def _cost_cases() -> list[tuple[float, Floats, Floats]]:
    return [
        (0.08, np.array([0.16, 0.15]), np.array([0.3, 0.5])),
        (0.05, np.array([0.12, 0.11]), np.array([0.5, 1.5])),
        (0.10, np.array([0.20, 0.14]), np.array([0.1, 0.9])),
    ]


def _by_root_finding(mean: float, vol: Floats, traded: Floats, months: int = 12) -> float:
    def sharpe_gap(cost: float) -> float:
        return np.diff((mean - months * cost * traded) / vol).item()

    return brentq(sharpe_gap, 0, 1, xtol=1e-14)


EXERCISES = {
    "turnover": Function(
        cases=_holding_cases,
        expected=_period_by_period,
        mistakes={
            "The weights drift before the trade: use the returns.": _without_drift,
            "The drifted weights must sum to one: the total has changed too.": _unscaled,
            "Returns compound; they do not add.": _added,
            "That is one side of the trade. Count purchases and sales.": lambda *case: (
                _period_by_period(*case) / 2
            ),
        },
    ),
    "break_even": Function(
        cases=_cost_cases,
        expected=_by_root_finding,
        mistakes={
            "The mean is annual, but the turnover is monthly.": partial(_by_root_finding, months=1),
            "The first portfolio pays for its trades too.": lambda mean, vol, traded: (
                _by_root_finding(mean, vol, traded * [0, 1])
            ),
        },
    ),
    "leak": Choice(
        correct="d",
        mistakes={
            "a": "The shock starts on a rebalancing day, so that day's weights would move.",
            "b": "A shock to later returns changes those volatilities, and so every weight.",
            "c": "The earlier blocks' posteriors depend on the later ones, so they would move.",
        },
    ),
}
