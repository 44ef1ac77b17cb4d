"""Checks for the notebook on why the more accurate forecast earns less."""

from collections.abc import Iterator

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function

_ROUNDED_CONSTANTS = 5e-3  # admits 7.2 for √52 and 0.8 for √(2/π)


def _by_portfolio(cost: float, phi: float, N: int, sigma: float) -> float:
    """A year's costs over a year's volatility, for weights of unit variance."""
    trade_variance = (1 - phi) ** 2 + (1 - phi**2)  # the decay, and the new shock
    turnover = N * np.sqrt(trade_variance * 2 / np.pi)
    return float(52 * cost * turnover / np.sqrt(52 * N * sigma**2))


def _markets() -> Iterator[tuple[Floats, Floats, Floats, int, float]]:
    pair = np.array([[1.0, 0.5], [0.5, 1.0]])
    yield np.array([0.002, 0.0]), np.array([0.0, 0.001]), pair, 100, 0.03
    triple = np.array([[1.5, -0.4, 0.2], [-0.4, 0.8, 0.1], [0.2, 0.1, 1.2]])
    yield np.array([1.5, 0.4, -0.3]) / 1000, np.array([0.2, 0.8, 0.0]) / 1000, triple, 50, 0.02
    yield np.array([-1.0, 2.0, 0.5]) / 1000, np.array([0.5, 0.3, 0.4]) / 1000, triple, 400, 0.04


def _by_whitening(b: Floats, truth: Floats, C: Floats, N: int, sigma: float) -> float:
    """In terms of uncorrelated characteristics, the notebook's own formula holds."""
    root = np.linalg.cholesky(C)
    b, truth = b @ root, truth @ root
    return float(np.sqrt(52 * N) * (b / np.linalg.norm(b)) @ truth / sigma)


EXERCISES = {
    "drag": Function(
        cases=lambda: [(0.001, 0.5, 13, 0.02), (5e-4, 0.9, 100, 0.03), (0.002, 0.2, 400, 0.05)],
        expected=_by_portfolio,
        mistakes={
            "A trade is the new shock and also the decay of last week's value.": (
                lambda cost, phi, N, sigma: _by_portfolio(cost, (1 + phi**2) / 2, N, sigma)
            ),
            "Costs add up over the names, and so do variances, but not standard deviations.": (
                lambda cost, phi, N, sigma: _by_portfolio(cost, phi, 1, sigma)
            ),
            "That is the difference in the weekly ratio. A year has 52 weeks.": (
                lambda cost, phi, N, sigma: _by_portfolio(cost, phi, N, sigma) / np.sqrt(52)
            ),
            "The cost is paid on a trade's mean absolute value, not on its standard deviation.": (
                lambda cost, phi, N, sigma: _by_portfolio(cost, phi, N, sigma) * np.sqrt(np.pi / 2)
            ),
        },
        tolerance=_ROUNDED_CONSTANTS,
    ),
    "correlated": Function(
        cases=_markets,
        expected=_by_whitening,
        mistakes={
            "That is the formula for uncorrelated characteristics. Where does C enter?": (
                lambda b, truth, C, N, sigma: _by_whitening(b, truth, np.eye(len(b)), N, sigma)
            ),
            "C changes the variance of the forecast too, and so the portfolio's risk.": (
                lambda b, truth, C, N, sigma: (
                    np.sqrt(52 * N) * (b @ C @ truth) / (sigma * np.linalg.norm(b))
                )
            ),
            "That is the ratio for one week. A year has 52.": (
                lambda b, truth, C, N, sigma: _by_whitening(b, truth, C, N, sigma) / np.sqrt(52)
            ),
        },
        tolerance=_ROUNDED_CONSTANTS,
    ),
}
