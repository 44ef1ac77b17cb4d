"""Checks for the notebook on a risk model trained through the optimiser."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from e2e_lib import load_stocks
from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function, Goal, Outcome


def _covariances() -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    yield np.diag([1.0, 4.0])
    for assets in (3, 5):
        mix = rng.normal(0.3, 1, (assets, 2 * assets))
        yield mix @ mix.T / (2 * assets)


def _least_risky(cov: Floats) -> Floats:
    row_sums = np.linalg.inv(cov).sum(axis=1)
    return row_sums / row_sums.sum()


def _gradient_cases() -> Iterator[tuple[Floats, Floats]]:
    rng = np.random.default_rng(1)
    for cov in _covariances():
        yield cov, np.eye(2) if len(cov) == 2 else rng.normal(size=(7, len(cov)))


def _slopes(loss: Callable[[Floats], float], cov: Floats) -> Floats:
    """Central differences in each entry alone."""
    nudges = 1e-6 * np.eye(cov.size).reshape(-1, *cov.shape)
    return np.reshape([loss(cov + h) - loss(cov - h) for h in nudges], cov.shape) / 2e-6


def _one_sided(cov: Floats, future: Floats) -> Floats:
    return _slopes(lambda c: np.log(np.mean((future @ _least_risky(c)) ** 2)), cov)


def _gradient(cov: Floats, future: Floats) -> Floats:
    slopes = _one_sided(cov, future)
    return (slopes + slopes.T) / 2


def _without_logarithm(cov: Floats, future: Floats) -> Floats:
    return _gradient(cov, future) * np.mean((future @ _least_risky(cov)) ** 2)


def _without_budget(cov: Floats, future: Floats) -> Floats:
    slopes = _slopes(lambda c: np.log(np.mean((future @ np.linalg.inv(c).sum(1)) ** 2)), cov)
    return (slopes + slopes.T) / 2


def _calibration_cases() -> Iterator[tuple[Floats, float, float]]:
    yield from zip(_covariances(), (2.0, 0.5, 0.3), (2.9, 0.8, 1.1), strict=True)


def _calibrated(cov: Floats, least: float, equal: float, added: Any = 1.0) -> Floats:
    portfolios = _least_risky(cov), np.full(len(cov), 1 / len(cov))
    terms = cov, added * np.ones_like(cov)
    a, b = np.linalg.solve([[w @ term @ w for term in terms] for w in portfolios], [least, equal])
    return a * terms[0] + b * terms[1]


def _only_scaled(cov: Floats, least: float, equal: float) -> Floats:
    return cov * least * np.linalg.inv(cov).sum()


@cache
def _months() -> tuple[Floats, Floats]:
    rows = load_stocks().loc[:"1999"].to_numpy()
    spans = np.array([rows[t : t + 521] for t in range(0, len(rows) - 520, 21)])
    return spans[:, :500], spans[:, 500:]


def _hedging_loss(half_life: float, shrinkage: float) -> float:
    """Each hedge as a regression of one stock on the others."""
    pasts, futures = _months()
    cov = (pasts.mT * 0.5 ** (np.arange(500)[::-1] / half_life)) @ pasts
    cov *= np.where(np.eye(20), 1, 1 - shrinkage)
    losses = []
    for stock in range(20):
        rest = np.delete(np.arange(20), stock)
        slopes = np.linalg.solve(cov[:, rest][:, :, rest], cov[:, rest, stock, None])
        left = futures[..., stock] - (futures[..., rest] @ slopes)[..., 0]
        losses.append(np.log(np.mean(left**2, axis=1)))
    return float(np.mean(losses))


@cache
def _least_hedging_loss() -> float:
    bounds = [(2, 8), (0, 1)]
    return minimize(lambda x: _hedging_loss(np.exp(x[0]), x[1]), [5, 0.3], bounds=bounds).fun


EXERCISES = {
    "gradient": Function(
        cases=_gradient_cases,
        expected=_gradient,
        mistakes={
            "Right for symmetric changes, but G must be symmetric too: average it with its "
            "transpose.": _one_sided,
            "That is the gradient of the variance. The loss is its logarithm.": _without_logarithm,
            "The weights must still sum to one after the change: keep the factor "
            "(I − w1ᵀ).": _without_budget,
        },
        tolerance=1e-5,
    ),
    "calibrate": Function(
        cases=_calibration_cases,
        expected=_calibrated,
        mistakes={
            "Scaling alone gets only one of the two variances right. Find b too.": _only_scaled,
            "Add b to every entry. Adding it to the diagonal alone changes the portfolio.": (
                lambda cov, least, equal: _calibrated(cov, least, equal, np.eye(len(cov)))
            ),
        },
    ),
    "hedge": Outcome(
        [
            Goal(
                "the half-life",
                lambda answer: answer[0],
                at_least=1,
                hint="Give the half-life in days, and then the shrinkage.",
                missed_by=lambda: (0.3, 200),
            ),
            Goal(
                "the shrinkage",
                lambda answer: answer[1],
                at_least=0,
                at_most=1,
                hint="Give the shrinkage itself, not the free number behind it.",
                missed_by=lambda: (200, -0.8),
            ),
            Goal(
                "the loss above the least possible",
                lambda answer: _hedging_loss(*map(float, answer)) - _least_hedging_loss(),
                at_most=0.001,
                hint="Has training converged? Is the newest day weighted most, and is the "
                "logarithm taken for each stock and month before averaging? Does a shrinkage of "
                "zero leave your EWMA as it is?",
                missed_by=lambda: (55, 0.5),
            ),
        ]
    ),
}
