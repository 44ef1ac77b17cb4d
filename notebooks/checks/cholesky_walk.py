"""Checks for the notebook on the random-walk Cholesky model."""

from functools import partial

import numpy as np
from scipy import stats

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _walk_cases() -> list[tuple[Floats, Floats]]:
    rng = np.random.default_rng(0)
    drawn = [(rng.normal(size=n) / 2, rng.normal(size=n * (n - 1) // 2)) for n in (4, 5)]
    return [(np.array([0.0, 1.0]), np.array([2.0])), (np.zeros(4), np.arange(1.0, 7)), *drawn]


def _factor(diagonal: Floats, below: Floats) -> Floats:
    size, entries = len(diagonal), iter(below)
    return np.array(
        [
            [next(entries) for _ in range(i)] + [diagonal[i]] + [0] * (size - i - 1)
            for i in range(size)
        ]
    )


def _sum_of_shocks(factor: Floats) -> Floats:
    """Each column is one independent shock, so their covariances add."""
    return np.sum([np.outer(column, column) for column in factor.T], axis=0)


def _likelihood_cases() -> list[tuple[Floats, Floats, int]]:
    rng = np.random.default_rng(1)
    cases = [(np.array([[2.0, 0.0], [1.0, 1.0]]), np.array([[8.0, 2.0], [2.0, 3.0]]), 3)]
    for (log_diagonal, below), n in zip(_walk_cases()[-2:], (30, 12), strict=True):
        days = rng.normal(size=(n, len(log_diagonal)))
        cases.append((_factor(np.exp(log_diagonal), below), days.T @ days, n))
    return cases


def _by_scipy(L: Floats, S: Floats, n: int, scale: float = 1) -> float:
    """Sum SciPy's density over n days that have this scatter matrix."""
    days = np.zeros((n, len(S)))
    days[: len(S)] = np.linalg.cholesky(scale * S).T
    return float(stats.multivariate_normal(cov=L @ L.T).logpdf(days).sum())


EXERCISES = {
    "matrix": Function(
        cases=_walk_cases,
        expected=lambda d, b: _sum_of_shocks(_factor(np.exp(d), b)),
        mistakes={
            "The diagonal walks in logarithms: undo that first.": (
                lambda d, b: _sum_of_shocks(_factor(d, b))
            ),
            "Only the diagonal is in logarithms; the other entries may be negative.": (
                lambda d, b: _sum_of_shocks(_factor(np.exp(d), np.exp(b)))
            ),
            "The transpose is on the wrong factor.": (
                lambda d, b: _sum_of_shocks(_factor(np.exp(d), b).T)
            ),
            "That is the Cholesky factor. One step remains.": lambda d, b: _factor(np.exp(d), b),
        },
    ),
    "likelihood": Function(
        cases=_likelihood_cases,
        expected=_by_scipy,
        mistakes={
            "The constant with 2π is missing: every day and asset has one.": (
                lambda L, S, n: _by_scipy(L, S, n) + n * len(L) / 2 * np.log(2 * np.pi)
            ),
            "A factor of 2 is lost: the determinant of L is not that of the covariance.": (
                lambda L, S, n: _by_scipy(L, S, n) + n / 2 * np.log(np.diag(L)).sum()
            ),
            "The quadratic term has lost its half.": partial(_by_scipy, scale=2),
            "S is already a sum over the days: do not multiply it by n.": (
                lambda L, S, n: _by_scipy(L, S, n, scale=n)
            ),
        },
    ),
    "jacobian": Choice(
        correct="c",
        mistakes={
            "a": "R-hat asks whether the chains agree, not whether their density is the right one.",
            "b": "The missing term depends on the unknowns, so it changes the density itself.",
            "d": "Check the direction: A is in the denominator of L.",
        },
    ),
}
