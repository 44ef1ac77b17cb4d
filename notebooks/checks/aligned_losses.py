"""Checks for the notebook on losses that match the portfolio."""

from collections.abc import Iterator

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function


def _panels() -> Iterator[tuple[Floats, Floats, Floats]]:
    yield np.ones((1, 2, 1)), np.array([[0.01, 0.06]]), np.array([0.02, 0.04])
    rng = np.random.default_rng(0)
    for T, N, K in [(4, 3, 2), (7, 5, 3)]:
        yield rng.normal(size=(T, N, K)), rng.normal(0, 0.03, (T, N)), rng.uniform(0.01, 0.06, N)


def _by_rescaling(X: Floats, R: Floats, sigma: Floats) -> Floats:
    """Divided by its volatility, every name is alike, and ordinary least squares applies."""
    rows = (X / sigma[:, None]).reshape(-1, X.shape[2])
    return np.linalg.lstsq(rows, (R / sigma).ravel(), rcond=None)[0]


def _forecasts() -> Iterator[tuple[Floats, Floats, float, float, float]]:
    yield np.array([0.1, 0.3, 0.1]), np.array([0.0, 0.5, 0.4]), 4.0, 0.5, 0.2
    mu, forecast = np.array([[1.0, -3.0, 4.0, 2.5, -0.5], [-0.5, -2.0, 1.0, -6.0, 3.0]]) / 1000
    yield mu, forecast, 20.0, 0.03, 0.1
    yield forecast, mu, 10.0, 0.04, 0.15


def _by_distances(
    mu: Floats,
    forecast: Floats,
    gamma: float,
    sigma: float,
    limit: float,
    best_limit: float | None = None,
) -> Floats:
    """Utility falls with the squared distance from the unconstrained best weight."""
    curvature = gamma * sigma**2
    ideal = mu / curvature
    chosen = np.clip(forecast / curvature, -limit, limit)
    excess = np.maximum(abs(ideal) - (best_limit or limit), 0)
    return curvature / 2 * ((chosen - ideal) ** 2 - excess**2)


def _between_clipped(
    mu: Floats, forecast: Floats, gamma: float, sigma: float, limit: float
) -> Floats:
    bound = limit * gamma * sigma**2
    return _by_distances(np.clip(mu, -bound, bound), forecast, gamma, sigma, limit)


EXERCISES = {
    "volatilities": Function(
        cases=_panels,
        expected=_by_rescaling,
        mistakes={
            "That counts every name alike. Which names get the larger positions?": (
                lambda X, R, sigma: _by_rescaling(X, R, np.ones_like(sigma))
            ),
            "A position is inversely proportional to the variance, not to the volatility.": (
                lambda X, R, sigma: _by_rescaling(X, R, np.sqrt(sigma))
            ),
            "Multiplying the rows by a weight puts its square on the squared errors.": (
                lambda X, R, sigma: _by_rescaling(X, R, sigma**2)
            ),
            "A volatile name gets a small position, so its errors should count for less.": (
                lambda X, R, sigma: _by_rescaling(X, R, 1 / sigma)
            ),
        },
    ),
    "regret": Function(
        cases=_forecasts,
        expected=_by_distances,
        mistakes={
            "That is the regret with no limit. Clip the weights.": (
                lambda mu, forecast, gamma, sigma, limit: _by_distances(
                    mu, forecast, gamma, sigma, np.inf
                )
            ),
            "The limit also binds someone who knows the true expected return.": (
                lambda mu, forecast, gamma, sigma, limit: _by_distances(
                    mu, forecast, gamma, sigma, limit, best_limit=np.inf
                )
            ),
            "At a limit the utility still has a slope, so the regret is more than a squared "
            "distance between weights. Evaluate U at both.": _between_clipped,
        },
    ),
}
