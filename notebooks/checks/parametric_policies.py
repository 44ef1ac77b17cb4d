"""Checks for the notebook on parametric portfolio policies."""

from collections.abc import Iterator

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function


def _tilts() -> Iterator[tuple[Floats, Floats]]:
    yield np.array([2.0, 0.5]), np.array([[[1.0, 1], [1, -1], [-1, 1], [-1, -1]]])
    rng = np.random.default_rng(0)
    for theta, T, N in [([1.5, -0.5], 3, 5), ([0.3, 2.0, -1.0], 4, 6)]:
        x = rng.normal(size=(T, N, len(theta)))
        yield np.array(theta), (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


def _by_period(theta: Floats, x: Floats, benchmark: float = 1.0) -> Floats:
    weights = np.zeros(x.shape[:2])
    for row, names in zip(weights, x, strict=True):
        wanted = (benchmark + names @ theta) / len(names)
        row[wanted > 0] = wanted[wanted > 0] / wanted[wanted > 0].sum()
    return weights


def _by_parabola(mean: float, sd: float, benchmark_sd: float, rho: float, gamma: float) -> float:
    """The objective is a parabola in the multiple, so three points fix its peak."""
    a = np.array([-1.0, 0.0, 1.0])
    variance = (benchmark_sd + a * rho * sd) ** 2 + (1 - rho**2) * (a * sd) ** 2
    square, slope, _ = np.polyfit(a, a * mean - gamma / 2 * variance, 2)
    return float(-slope / (2 * square))


EXERCISES = {
    "long_only": Function(
        cases=_tilts,
        expected=_by_period,
        mistakes={
            "Without the short positions, the weights sum to more than one. Rescale them.": (
                lambda theta, x: np.maximum(1 + x @ theta, 0) / x.shape[1]
            ),
            "Add the benchmark before you set the negative weights to zero.": (
                lambda theta, x: _by_period(theta, x, benchmark=0)
            ),
            "The tilt is divided by N, as the benchmark is.": (
                lambda theta, x: _by_period(theta, x, benchmark=1 / x.shape[1])
            ),
        },
    ),
    "size": Function(
        cases=lambda: [
            (0.1, 0.2, 0.1, 0.5, 2.0),
            (0.002, 0.008, 0.02, -0.3, 20.0),
            (0.001, 0.01, 0.025, 0.6, 10.0),
        ],
        expected=_by_parabola,
        mistakes={
            "That sizes the tilts on their own. They also covary with the benchmark.": (
                lambda mean, sd, benchmark_sd, rho, gamma: mean / (gamma * sd**2)
            ),
            "The variance of a sum holds twice the covariance.": (
                lambda mean, sd, benchmark_sd, rho, gamma: _by_parabola(
                    mean, sd, benchmark_sd, rho / 2, gamma
                )
            ),
            "Tilts that move with the benchmark add to its risk, so you want less of them.": (
                lambda mean, sd, benchmark_sd, rho, gamma: _by_parabola(
                    mean, sd, benchmark_sd, -rho, gamma
                )
            ),
        },
    ),
}
