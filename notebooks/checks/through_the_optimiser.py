"""Checks for the notebook on training through the portfolio rule."""

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function


def _by_differences(p: Floats, gamma: float, ddof: int = 1) -> Floats:
    """Central differences are exact for a quadratic, whatever the step."""

    def loss(rows: Floats) -> Floats:
        return np.asarray(gamma / 2 * rows.var(axis=1, ddof=ddof) - rows.mean(axis=1))

    steps = np.eye(len(p))
    return (loss(p + steps) - loss(p - steps)) / 2


def _jacobian(T: int, g: float, kappa: float) -> Floats:
    """The derivative of each weight (a row) in each forecast (a column)."""
    return g * np.linalg.inv(np.eye(T) - 2 * kappa * g * np.eye(T, k=-1))


EXERCISES = {
    "utility_gradient": Function(
        cases=lambda: [
            (np.array([0.3, -0.1]), 4.0),
            (np.array([0.02, -0.01, 0.005, 0.04]), 20.0),
            (np.array([-0.03, 0.01, 0.0, 0.025, -0.015, 0.05]), 8.0),
        ],
        expected=_by_differences,
        mistakes={
            "The variance divides by T - 1.": lambda p, gamma: _by_differences(p, gamma, ddof=0),
            "Differentiating the square cancels the factor of one half.": (
                lambda p, gamma: _by_differences(p, gamma / 2)
            ),
            "The variance is measured about the mean, which must be taken off each return.": (
                lambda p, gamma: gamma * p / (len(p) - 1) - 1 / len(p)
            ),
        },
    ),
    "backward": Function(
        cases=lambda: [
            (np.array([1.0, 3.0]), 2.0, 0.125),
            (np.array([0.5, -1.0, 2.0, 0.25]), 25.0, 0.011),
            (np.array([-0.02, 0.01, 0.0, 0.03, -0.01, 0.015]), 10.0, 0.04),
        ],
        expected=lambda direct, g, kappa: direct @ _jacobian(len(direct), g, kappa),
        mistakes={
            "A forecast also moves every later weight, through what is held.": (
                lambda direct, g, kappa: g * direct
            ),
            "That runs forwards in time. A forecast affects later weights, not earlier ones.": (
                lambda direct, g, kappa: _jacobian(len(direct), g, kappa) @ direct
            ),
            "Those are the derivatives in the weights. One more link leads to the forecast.": (
                lambda direct, g, kappa: direct @ _jacobian(len(direct), g, kappa) / g
            ),
            "The held weight is multiplied by g as well as by 2 kappa.": (
                lambda direct, g, kappa: direct @ _jacobian(len(direct), g, kappa / g)
            ),
        },
    ),
}
