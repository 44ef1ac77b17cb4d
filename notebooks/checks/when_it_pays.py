"""Checks for the exercises of the notebook on when training through the optimiser pays."""

from typing import Any

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function, Goal, Outcome
from e2e_lib.course.grader.answers import UnreadableError


def _by_tangency(N: int, sigma: float, sigma_z: float) -> float:
    """Solve for the best portfolio under the full covariance, and read off its coefficients."""
    X = np.column_stack([np.resize([1, -1], N), np.resize([1, 1, -1, -1], N)])
    covariance = sigma**2 * np.eye(N) + sigma_z**2 * np.outer(X[:, 0], X[:, 0])
    b = np.linalg.lstsq(X, np.linalg.solve(covariance, X.sum(axis=1)))[0]
    return float(b[0] / b[1])


def _by_summing(beta: float, phi: float, delta: float) -> float:
    ahead = np.arange(2000)
    return float(np.average(beta * phi**ahead, weights=delta**ahead))


def _designed(design: Any) -> tuple[Floats, Floats, Floats]:
    """The characteristics that a design is given, and its coefficients and loadings."""
    X = 10 * np.linalg.qr(np.random.default_rng(1).standard_normal((100, 2))).Q
    if not callable(design):
        raise UnreadableError("Pass the function itself, without calling it.")
    world = design(X.copy())
    if not isinstance(world, tuple | list) or len(world) != 2:
        raise UnreadableError("The function should return two things: beta and h.")
    beta, h = (np.asarray(part, float) for part in world)
    if (beta.shape, h.shape) != ((2,), (100,)):
        raise UnreadableError(f"The shapes are {beta.shape} and {h.shape}, not (2,) and (100,).")
    return X, beta, h


def _evenness(design: Any) -> float:
    beta = _designed(design)[1]
    return beta.min() / (abs(beta).max() or 1)


def _moments(design: Any) -> tuple[Floats, Floats, Floats]:
    """The true coefficients, and the mean and covariance of the characteristics' portfolios."""
    X, beta, h = _designed(design)
    return beta, X.T @ X @ beta, 0.03**2 * X.T @ X + np.outer(h @ X, h @ X)


def _least_entry(design: Any) -> float:
    _, mean, covariance = _moments(design)
    best = np.linalg.solve(covariance, mean)
    return best.min() / np.linalg.norm(best)


def _share_earned(design: Any) -> float:
    beta, mean, covariance = _moments(design)
    best_squared = mean @ np.linalg.solve(covariance, mean)
    return float(beta @ mean / np.sqrt(beta @ covariance @ beta * best_squared))


EXERCISES = {
    "design": Outcome(
        [
            Goal(
                "the smaller true coefficient over the larger",
                _evenness,
                at_least=0.1,
                hint="Both characteristics must really predict higher returns.",
                missed_by=lambda: lambda X: ([-1, 1], 0.01 * X[:, 0]),
            ),
            Goal(
                "the root mean square of h",
                lambda design: np.sqrt(np.mean(_designed(design)[2] ** 2)).round(12),
                at_most=0.02,
                hint="Loadings are weekly volatilities, as decimals.",
                missed_by=lambda: lambda X: ([0.3, 1], X.sum(axis=1)),
            ),
            Goal(
                "the least entry of the best direction",
                _least_entry,
                at_most=-0.1,
                hint="A bet is a hedge only if it shares a risk with another that earns more.",
                missed_by=lambda: lambda X: ([0.3, 1], 0.01 * X[:, 0]),
            ),
            Goal(
                "the share of the best Sharpe ratio that the truth earns",
                _share_earned,
                at_most=0.6,
                hint="The hedge is there, but the risk that it removes is too small to matter.",
                missed_by=lambda: lambda X: ([0.2, 1], 0.003 * X.sum(axis=1)),
            ),
        ]
    ),
    "shrink": Function(
        cases=lambda: [(100, 0.03, 0.01), (500, 0.02, 0.002), (20, 0.04, 0.02), (8, 0.03, 0.0)],
        expected=_by_tangency,
        mistakes={
            "The number of names matters: own noise diversifies, and factor risk does not.": (
                lambda N, sigma, sigma_z: sigma**2 / (sigma**2 + sigma_z**2)
            ),
            "Bets are sized by their variance, not by their volatility.": (
                lambda N, sigma, sigma_z: _by_tangency(N, sigma, sigma_z) ** 0.5
            ),
            "This raises the coefficient of the riskier bet. Is the ratio upside down?": (
                lambda N, sigma, sigma_z: 1 / _by_tangency(N, sigma, sigma_z)
            ),
        },
    ),
    "horizon": Function(
        cases=lambda: [(2.0, 0.0, 0.6), (0.8, 0.98, 0.6), (1.0, 0.5, 0.8), (0.6, 0.9, 0.0)],
        expected=_by_summing,
        mistakes={
            "The target is an average of returns, so its weights must add up to one.": (
                lambda beta, phi, delta: beta / (1 - delta * phi)
            ),
            "The first return in the target is predicted at full strength, with no decay.": (
                lambda beta, phi, delta: _by_summing(beta * phi, phi, delta)
            ),
        },
    ),
    "diagnose": Choice(
        correct="d",
        mistakes={
            "a": "In world A even the true coefficients lose. Would more data change that?",
            "b": "A longer horizon helps with costs. Is the symptom about costs?",
            "c": "Realised risk far above the predicted is a fault, and not luck. Whose is it?",
        },
    ),
}
