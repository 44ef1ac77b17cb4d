"""Checks for the notebook on a neural forecast through the layer."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize

from e2e_lib import PortfolioLayer, char_panel, run
from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function, Goal, Outcome
from e2e_lib.course.grader.answers import UnreadableError


def _panels() -> Iterator[tuple[Any, ...]]:
    X, R = np.array([[[1.0], [2.0]], [[1.0], [0.0]]]), np.array([[0.1, 0.2], [0.3, -0.1]])
    yield X, R, np.diag([1.0, 2.0]), np.diag([1.0, 4.0]), 2.0
    rng = np.random.default_rng(0)
    for T, N, K, gamma in ((30, 4, 2, 20.0), (50, 6, 3, 5.0), (20, 5, 2, 50.0)):
        Sigma, V = (np.cov(rng.normal(0, 0.03, (N, 4 * N))) for _ in range(2))
        yield rng.normal(size=(T, N, K)), rng.normal(0, 0.03, (T, N)), Sigma, V, gamma


def _by_search(X: Floats, R: Floats, Sigma: Floats, V: Floats, gamma: float) -> Floats:
    def loss(coefficients: Floats) -> float:
        w = np.linalg.solve(gamma * Sigma, (X @ coefficients).T).T
        return gamma / 2 * np.sum(w @ V * w) - np.sum(w * R)

    return minimize(loss, np.zeros(X.shape[2]), jac="3-point").x


def _picks() -> Iterator[tuple[Floats, Floats, int]]:
    yield np.array([0.02, 0.03, -0.01]), np.array([0.0, 0.04, 0.05]), 1
    rng = np.random.default_rng(0)
    for size, k in ((5, 2), (8, 3), (9, 4), (7, 1)):
        yield rng.normal(0, 0.02, size), rng.normal(0, 0.03, size), k


def _every_portfolio(size: int, k: int) -> Floats:
    return np.array([np.isin(range(size), names) / k for names in combinations(range(size), k)])


def _best(scores: Floats, k: int) -> Floats:
    return max(_every_portfolio(len(scores), k), key=lambda w: w @ scores)


def _by_differences(mu: Floats, r: Floats, k: int) -> Floats:
    swaps = _every_portfolio(len(r), k) - _best(r, k)
    up, down = ((2 * (mu + s * np.eye(len(r))) - r) @ swaps.T for s in (1e-8, -1e-8))
    return (up.max(axis=1) - down.max(axis=1)) / 2e-8


class _Formula(torch.nn.Module):
    """The fourth world's expected return, with any multiple of its interaction."""

    def __init__(self, interaction: float = 3) -> None:
        super().__init__()
        self.interaction = interaction

    def forward(self, X: Any) -> Any:
        return 1e-3 * (2 * X[..., 0] + self.interaction * X[..., 1] * X[..., 2])


def _fresh_weeks() -> tuple[Floats, Floats]:
    X, rng = char_panel(2, 3000, 40)["X"], np.random.default_rng([2, 1])
    noise = rng.normal(0, 0.03, (3000, 40)) + X[..., 0] * rng.normal(0, 0.03, (3000, 1))
    return X, _Formula()(X) + noise


def _traded(model: Any, X: Floats, R: Floats) -> dict[str, float]:
    if not isinstance(model, torch.nn.Module):
        raise UnreadableError(
            f"Pass one torch module, not an object of type {type(model).__name__}."
        )
    loadings = np.random.default_rng(1000).normal(0, 0.01, (40, 2))
    desk = PortfolioLayer(loadings, 0.03**2, 20, 0, 5e-4, -0.2, 0.2, np.ones(40), 0)
    return run(model, X, R, np.ones(40, bool), policy=desk)


def _without_the_slope(model: Any) -> float:
    """What the model earns when the first characteristic, with its return and risk, is zero."""
    X, R = _fresh_weeks()
    noise = np.random.default_rng(3).normal(0, 0.03, R.shape)
    X[..., 0] = 0
    return _traded(model, X, _Formula()(X) + noise)["net"]


EXERCISES = {
    "train": Outcome(
        [
            Goal(
                "the net Sharpe ratio from the part of the signal that is not a straight line",
                _without_the_slope,
                at_least=1.2,
                hint="Can your model combine two characteristics? Has it trained for long enough?",
                missed_by=lambda: _Formula(-3),
            ),
            Goal(
                "the net Sharpe ratio on fresh weeks",
                lambda model: _traded(model, *_fresh_weeks())["net"],
                at_least=1.8,
                hint="Has it trained? Even the true expected returns fall short here, so does "
                "your loss see risk?",
                missed_by=_Formula,
            ),
        ]
    ),
    "integrated": Function(
        cases=_panels,
        expected=_by_search,
        mistakes={
            "That is generalised least squares. The weights are judged with V, not Sigma.": (
                lambda X, R, Sigma, V, gamma: _by_search(X, R, Sigma, Sigma, gamma)
            ),
            "Sigma and V have changed places.": (
                lambda X, R, Sigma, V, gamma: _by_search(X, R, V, Sigma, gamma)
            ),
            "A factor of gamma is lost: it is in the weights, and in the objective too.": (
                lambda X, R, Sigma, V, gamma: gamma * _by_search(X, R, Sigma, V, gamma)
            ),
            "Differentiating the quadratic term cancels its factor of one half.": (
                lambda X, R, Sigma, V, gamma: 2 * _by_search(X, R, Sigma, V, gamma)
            ),
        },
        tolerance=1e-4,
    ),
    "spo": Function(
        cases=_picks,
        expected=_by_differences,
        mistakes={
            "Check the sign: we want the gradient, not the step against it.": (
                lambda mu, r, k: -_by_differences(mu, r, k)
            ),
            "A factor of 2 is lost.": lambda mu, r, k: _by_differences(mu, r, k) / 2,
            "Each pick has a weight of 1/k, not 1.": lambda mu, r, k: k * _by_differences(mu, r, k),
            "SPO+ does not pick on the forecast itself. Look at what it maximises.": (
                lambda mu, r, k: 2 * (_best(mu, k) - _best(r, k))
            ),
        },
    ),
    "fair": Choice(
        correct="a",
        mistakes={
            "b": "That changes the model and the loss at once. Which would deserve the credit?",
            "c": "Choosing the epoch on the test panels is tuning on them: it flatters both.",
            "d": "A worse forecast can make a better portfolio, and the portfolio is what we want.",
        },
    ),
}
