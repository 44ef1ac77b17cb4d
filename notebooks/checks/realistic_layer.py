"""Checks for the exercises of the notebook on a realistic layer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _tax_cases() -> Iterator[tuple[float, ...]]:
    """(alpha, held, h, buy_cost, sell_cost, limit): buying, idle, selling, and past the limit."""
    for alpha in (-40e-4, -9e-4, -2e-4, 7e-4, 15e-4, 60e-4):
        for held in (0.02, -0.03, 0.15):
            yield alpha, held, 0.018, 8e-4, 3e-4, 0.1


def _by_search(
    alpha: float, held: float, h: float, buy_cost: float, sell_cost: float, limit: float
) -> float:
    def loss(w: float) -> float:
        return h * w**2 / 2 - alpha * w + max(buy_cost * (w - held), sell_cost * (held - w))

    return float(minimize_scalar(loss, bounds=(-limit, limit), options={"xatol": 1e-12}).x)


def _swapped(alpha: float, held: float, h: float, buy: float, sell: float, limit: float) -> float:
    return _by_search(alpha, held, h, sell, buy, limit)


def _no_limit(alpha: float, held: float, h: float, buy: float, sell: float, limit: float) -> float:
    return _by_search(alpha, held, h, buy, sell, 1.0)


def _on_holdings(alpha: float, held: float, *rest: float) -> float:
    return _by_search(alpha, 0.0, *rest)


def _backward_cases() -> Iterator[tuple[Any, ...]]:
    M, q = np.array([[1.0, 2.0, 1.0]]), np.array([1.0, 2.0, 4.0])
    yield np.array([3.0, 1.0, 2.0]), M, np.eye(1), q, np.array([True, True, False])
    rng = np.random.default_rng(0)
    for N, factors, equalities in ((6, 1, 1), (9, 3, 1), (12, 2, 3)):
        M = rng.normal(size=(factors + equalities, N))
        E = np.diag(np.r_[np.ones(factors), np.zeros(equalities)])
        yield rng.normal(size=N), M, E, rng.uniform(0.5, 2, N), np.arange(N) % 3 > 0


def _by_dense_kkt(v: Floats, M: Floats, E: Floats, h: Floats, free: Any) -> Floats:
    """The N by N route, with each name that is not free pinned by an equality of its own."""
    is_factor = E.diagonal() > 0
    Q = np.diag(h) + M[is_factor].T @ M[is_factor]
    A = np.vstack([M[~is_factor], np.eye(len(v))[~free]])
    kkt = np.block([[Q, A.T], [A, np.zeros((len(A), len(A)))]])
    return np.linalg.solve(kkt, np.r_[v, np.zeros(len(A))])[: len(v)]


EXERCISES = {
    "stamp_duty": Function(
        cases=_tax_cases,
        expected=_by_search,
        mistakes={
            "The two costs have changed places: which one does a buyer pay?": _swapped,
            "Some of these weights lie outside the position limit.": _no_limit,
            "The cost is charged on the holding. It should be charged on the trade.": _on_holdings,
        },
        tolerance=1e-5,
    ),
    "backward": Function(
        cases=_backward_cases,
        expected=_by_dense_kkt,
        mistakes={
            "The dual variables are held fixed here, but they respond to the forecast too.": (
                lambda v, M, E, h, free: free * v / h
            ),
            "Every name responds here, even those at a limit or in the no-trade zone.": (
                lambda v, M, E, h, free: _by_dense_kkt(v, M, E, h, np.ones_like(free))
            ),
            "Check the sign of the dual variables' term: they offset a change in the forecast.": (
                lambda v, M, E, h, free: 2 * free * v / h - _by_dense_kkt(v, M, E, h, free)
            ),
        },
    ),
    "idle": Choice(
        correct="c",
        mistakes={
            "a": "That is a free name without a quadratic cost. Does this one follow its forecast?",
            "b": "That is a name at a limit. If this one had held a little more, what would it do?",
            "d": "Inside the zone, a small change in the forecast is not worth paying for.",
        },
    ),
}
