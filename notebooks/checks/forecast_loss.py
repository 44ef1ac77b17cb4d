"""Checks for the notebook on why the more accurate forecast earns less."""

from collections.abc import Iterator

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function


def _histories() -> Iterator[tuple[Floats, Floats]]:
    yield np.array([[0.5, -0.5], [0.25, 0.25]]), np.array([[0.01, -0.01], [0.02, -0.01]])
    rng = np.random.default_rng(0)
    for shape in [(5, 3), (8, 4)]:
        weights = rng.normal(0, 0.2, shape)
        yield weights, 0.02 * weights + rng.normal(0, 0.003, shape)


def _by_ledger(weights: Floats, R: Floats, entry: bool = True, power: int = 1) -> float:
    held = np.zeros(weights.shape[1]) if entry else weights[0]
    earned = traded = 0.0
    for w, r in zip(weights, R, strict=True):
        earned += w @ r
        traded += sum(abs(w - held) ** power)
        held = w
    return 1e4 * earned / traded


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
    "break_even": Function(
        cases=_histories,
        expected=_by_ledger,
        mistakes={
            "Nothing is held at the start, so buying the first portfolio is a trade.": (
                lambda weights, R: _by_ledger(weights, R, entry=False)
            ),
            "That is the cost as a decimal. A basis point is 0.0001.": (
                lambda weights, R: _by_ledger(weights, R) / 1e4
            ),
            "The cost is paid on the absolute size of each trade, not on its square.": (
                lambda weights, R: _by_ledger(weights, R, power=2)
            ),
            "The cost is paid on changes in the weights, not on the weights held.": (
                lambda weights, R: 1e4 * (weights * R).sum() / abs(weights).sum()
            ),
        },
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
    ),
}
