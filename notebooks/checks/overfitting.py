"""Checks for the notebook on little data and many characteristics."""

from collections.abc import Iterator

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function


def _by_tangent(length: float, sigma: float, N: int, T: int, share: float) -> float:
    """The stray part of the fit is the side of the triangle opposite the angle."""
    stray = length * np.tan(np.arccos(share))
    return float(1 + (stray / (sigma / np.sqrt(N * T))) ** 2)


def _penalised() -> Iterator[tuple[Floats, float, float]]:
    yield np.array([2.0, -2.0, 0.3]), 0.5, 0.0
    yield np.array([2.0, -1.5, 0.3, -0.4]), 0.5, 1.0
    yield np.array([0.8, -0.1, 0.0, -3.0, 0.25]), 0.2, 0.25


def _by_candidates(m: Floats, lambda1: float, lambda2: float) -> Floats:
    """The minimum is at the kink or at the foot of one of the two parabolas."""
    b = np.array([0 * m, m - lambda1, m + lambda1]) / (1 + lambda2)
    loss = (b - m) ** 2 / 2 + lambda1 * abs(b) + lambda2 * b**2 / 2
    return b[loss.argmin(axis=0), np.arange(len(m))]


EXERCISES = {
    "afford": Function(
        cases=lambda: [
            (0.0008, 0.03, 100, 300, 0.9),
            (0.001, 0.02, 50, 1000, 0.95),
            (0.0005, 0.04, 400, 250, 0.6),
        ],
        expected=_by_tangent,
        mistakes={
            "That counts the stray directions only. The true one is a characteristic too.": (
                lambda length, sigma, N, T, share: _by_tangent(length, sigma, N, T, share) - 1
            ),
            "The share is the cosine itself, so it is squared along with the rest.": (
                lambda length, sigma, N, T, share: _by_tangent(length, sigma, N, T, share**0.5)
            ),
            "Each period gives an observation for every name.": (
                lambda length, sigma, N, T, share: _by_tangent(length, sigma, 1, T, share)
            ),
        },
    ),
    "elastic": Function(
        cases=_penalised,
        expected=_by_candidates,
        mistakes={
            "That is the lasso alone. What does the ridge add to the slope?": (
                lambda m, lambda1, lambda2: _by_candidates(m, lambda1, 0)
            ),
            "The ridge has no slope at zero, so it cannot change which coefficients are zero.": (
                lambda m, lambda1, lambda2: _by_candidates(m / (1 + lambda2), lambda1, 0)
            ),
            "Differentiating the ridge term cancels its factor of one half.": (
                lambda m, lambda1, lambda2: _by_candidates(m, lambda1, 2 * lambda2)
            ),
            "A small coefficient stops at zero, and does not cross it.": (
                lambda m, lambda1, lambda2: (m - lambda1 * np.sign(m)) / (1 + lambda2)
            ),
        },
    ),
}
