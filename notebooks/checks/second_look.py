"""Checks for the notebook that takes a second look at the talk."""

import numpy as np
from scipy import optimize, stats

from e2e_lib.course.grader import Choice, Function


def _days_by_search(gap: float, rho: float) -> float:
    difference = np.array([1, -1])
    variance = difference @ np.array([[1, rho], [rho, 1]]) @ difference
    return float(optimize.brentq(lambda days: gap - 2 * np.sqrt(variance / days), 1, 1e9))


def _inflation_by_quadrature(n: int, N: int) -> float:
    return float(stats.chi2(n - N + 1).expect(lambda x: n / x))


EXERCISES = {
    "days": Function(
        cases=lambda: [(0.0024, 0.95), (0.02, 0.6), (0.05, -0.2)],
        expected=_days_by_search,
        mistakes={
            "The strategies share their days, so part of their noise cancels.": (
                lambda gap, rho: _days_by_search(gap, 0)
            ),
            "A factor of 2 is lost: both strategies add noise, and the 2 is squared.": (
                lambda gap, rho: _days_by_search(gap, rho) / 2
            ),
            "That makes the gap one standard error.": lambda gap, rho: _days_by_search(
                2 * gap, rho
            ),
            "Check the sign of the covariance in the variance of a difference.": (
                lambda gap, rho: _days_by_search(gap, -rho)
            ),
        },
    ),
    "inflation": Function(
        cases=lambda: [(30, 17), (30, 4), (60, 25), (12, 6)],
        expected=_inflation_by_quadrature,
        mistakes={
            "The mean of 1/x is not one over the mean of x.": lambda n, N: n / (n - N + 1),
            "The flat prior below the diagonal costs degrees of freedom: N must appear.": (
                lambda n, N: _inflation_by_quadrature(n, 1)
            ),
            "The degrees of freedom are one short.": lambda n, N: n / (n - N - 2),
        },
        tolerance=1e-5,
    ),
    "leak": Choice(
        correct="d",
        mistakes={
            "a": "In a single fit the walk links every block to all the later ones.",
            "b": "Which blocks told this researcher how fast the covariance moves?",
            "c": "The scale was measured on later blocks too, and the prior depends on the units.",
        },
    ),
}
