"""Checks for the notebook on portfolios from posterior draws."""

from functools import partial

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function

_TWO_DRAWS = np.array([np.diag([1.0, 1.0]), np.diag([1.0, 9.0])])


def _draws(size: int) -> Floats:
    rng = np.random.default_rng(size)
    days = 0.01 * rng.normal(size=(400, 12, size)) @ (np.eye(size) + rng.random((size, size)))
    return days.mT @ days / 12


def _interval(
    w: Floats, covariances: Floats, tail: float = 5, days: int = 252, power: float = 1
) -> Floats:
    """A portfolio's volatility is the length of its exposures to independent shocks."""
    lengths = [np.linalg.norm(np.linalg.cholesky(days * c).T @ w) for c in covariances]
    return np.percentile(np.power(lengths, power), [tail, 100 - tail])


def _by_kkt(covariance: Floats) -> Floats:
    size = len(covariance)
    system = np.ones((size + 1, size + 1))
    system[:size, :size], system[size, size] = covariance, 0
    return np.linalg.solve(system, np.eye(size + 1)[size])[:size]


def _excess(covariances: Floats, clairvoyant: bool = False, power: float = 1) -> float:
    each = [_by_kkt(c) for c in covariances]
    averaged, best = np.mean(each, axis=0), _by_kkt(covariances.mean(axis=0))
    rivals = each if clairvoyant else [best] * len(each)
    least = np.mean([w @ c @ w for w, c in zip(rivals, covariances, strict=True)])
    return float((np.mean([averaged @ c @ averaged for c in covariances]) / least) ** power - 1)


EXERCISES = {
    "interval": Function(
        cases=lambda: [(np.arange(1, n + 1) / (n * (n + 1) / 2), _draws(n)) for n in (2, 3, 5)],
        expected=_interval,
        mistakes={
            "That interval holds 80% of the draws: count both tails.": partial(_interval, tail=10),
            "That interval holds 95% of the draws.": partial(_interval, tail=2.5),
            "Those are daily volatilities.": partial(_interval, days=1),
            "Those are variances.": partial(_interval, power=2),
            "Variance grows with time, so volatility grows more slowly.": (
                partial(_interval, days=252**2)
            ),
        },
        tolerance=0.015,  # admits any rule for a percentile of 400 draws
    ),
    "regret": Function(
        numpy_suffices=True,
        cases=lambda: [(_TWO_DRAWS,), *((_draws(n)[:5],) for n in (3, 4, 6))],
        expected=_excess,
        mistakes={
            "Your yardstick changes portfolio with each draw, which no investor can do.": (
                partial(_excess, clairvoyant=True)
            ),
            "Compare variances, not volatilities.": partial(_excess, power=0.5),
            "That is the ratio; we want the excess over one.": lambda c: _excess(c) + 1,
        },
        tolerance=1e-4,
    ),
    "scale": Choice(
        correct="a",
        mistakes={
            "b": "Does doubling every portfolio's variance change which has the least?",
            "c": "In one of the two formulas the factor appears above and below the line.",
            "d": "One of the two problems weighs variance against a term that has not doubled.",
        },
    ),
}
