"""Checks for the exercises of the notebook on when training through the optimiser pays."""

import numpy as np

from e2e_lib.course.grader import Choice, Function


def _by_tangency(N: int, sigma: float, sigma_f: float) -> float:
    """Solve for the best portfolio under the full covariance, and read off its coefficients."""
    X = np.column_stack([np.resize([1, -1], N), np.resize([1, 1, -1, -1], N)])
    covariance = sigma**2 * np.eye(N) + sigma_f**2 * np.outer(X[:, 0], X[:, 0])
    b = np.linalg.lstsq(X, np.linalg.solve(covariance, X.sum(axis=1)))[0]
    return float(b[0] / b[1])


def _by_summing(beta: float, phi: float, delta: float) -> float:
    ahead = np.arange(2000)
    return float(np.average(beta * phi**ahead, weights=delta**ahead))


EXERCISES = {
    "shrink": Function(
        cases=lambda: [(100, 0.03, 0.01), (500, 0.02, 0.002), (20, 0.04, 0.02), (8, 0.03, 0.0)],
        expected=_by_tangency,
        mistakes={
            "The number of names matters: own noise diversifies, and factor risk does not.": (
                lambda N, sigma, sigma_f: sigma**2 / (sigma**2 + sigma_f**2)
            ),
            "Bets are sized by their variance, not by their volatility.": (
                lambda N, sigma, sigma_f: _by_tangency(N, sigma, sigma_f) ** 0.5
            ),
            "This raises the coefficient of the riskier bet. Is the ratio upside down?": (
                lambda N, sigma, sigma_f: 1 / _by_tangency(N, sigma, sigma_f)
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
