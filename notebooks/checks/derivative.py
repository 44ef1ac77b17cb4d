"""Checks for the notebook on the derivative of an optimiser."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function
from e2e_lib.optimise.qp import qp_layer


def _covariance(rng: np.random.Generator, size: int) -> Floats:
    returns = 0.02 * (rng.normal(size=(3 * size, size)) + rng.normal(size=(3 * size, 1)))
    return np.cov(returns.T)


def _gamma_cases() -> Iterator[tuple[Any, ...]]:
    yield np.diag([1.0, 3.0]), np.array([0.5, 0.1]), np.ones((1, 2)), np.ones(1), 2.0
    rng = np.random.default_rng(0)
    for size, equalities, gamma in ((3, 1, 20.0), (5, 2, 5.0), (8, 3, 50.0)):
        A = np.vstack([np.ones(size), rng.normal(size=(equalities - 1, size))])
        yield _covariance(rng, size), rng.normal(0, 0.003, size), A, np.eye(equalities)[0], gamma


def _by_differences(Sigma: Floats, mu: Floats, A: Floats, b: Floats, gamma: float) -> Floats:
    up, down = (qp_layer((gamma + step) * Sigma, mu, A, b).numpy() for step in (1e-4, -1e-4))
    return (up - down) / 2e-4


def _unconstrained(Sigma: Floats, mu: Floats, A: Floats, b: Floats, gamma: float) -> Floats:
    return -qp_layer(gamma * Sigma, mu, A, b).numpy() / gamma


def _without_A(Sigma: Floats, mu: Floats, A: Floats, b: Floats, gamma: float) -> Floats:
    return -np.linalg.solve(Sigma, mu) / gamma**2


def _keeping_b(Sigma: Floats, mu: Floats, A: Floats, b: Floats, gamma: float) -> Floats:
    w = qp_layer(gamma * Sigma, mu, A, b).numpy()
    return qp_layer(gamma * Sigma, -Sigma @ w, A, b).numpy()


def _capped(Q: Floats, mu: Floats, cap: float) -> Floats:
    return qp_layer(Q, mu, G=np.eye(len(mu)), h=np.full(len(mu), cap)).numpy()


def _kink_cases() -> Iterator[tuple[Any, ...]]:
    yield np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([0.5, 0.75]), 0.3, np.array([0.1, 0.3])
    rng = np.random.default_rng(1)
    for size in (3, 4, 5, 6, 6, 8):
        Q, cap = 20 * _covariance(rng, size), 0.3
        capped = np.arange(size) % 2 == 1
        w = np.where(capped, cap, rng.uniform(-0.3, 0.25, size))
        yield Q, Q @ w + capped * rng.uniform(1e-4, 3e-3, size), cap, w


def _by_bisection(Q: Floats, mu: Floats, cap: float, w: Floats) -> float:
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        moved = _capped(Q, mu + middle * np.eye(len(w))[0], cap)
        low, high = (middle, high) if np.array_equal(moved == cap, w == cap) else (low, middle)
    return low


def _first_cap_reached(Q: Floats, mu: Floats, cap: float, w: Floats, all_move: bool) -> float:
    free = w < cap
    slope = np.linalg.inv(Q)[free, 0] if all_move else np.linalg.inv(Q[np.ix_(free, free)])[0]
    return float(((cap - w[free]) / slope)[slope > 0].min())


def _function_cases() -> Iterator[tuple[Any, ...]]:
    for Sigma, mu, A, b, gamma in _gamma_cases():
        yield tuple(map(torch.tensor, (mu, b, gamma * Sigma, A)))


def _optimum(mu: Any, b: Any, Q: Any, A: Any) -> torch.Tensor:
    return qp_layer(Q, mu, A, b)


def _with_slopes_of(other: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """The right weights, with the gradients of `other`."""
    return lambda *case: (_optimum(*case) - other(*case)).detach() + other(*case)


EXERCISES = {
    "gamma": Function(
        cases=_gamma_cases,
        expected=_by_differences,
        mistakes={
            "Check the sign: a term changes sign when it moves to the right-hand side.": (
                lambda *case: -_by_differences(*case)
            ),
            "There is a factor of gamma too many. What is the derivative of Q in gamma?": (
                lambda *case: case[-1] * _by_differences(*case)
            ),
            "That is the answer without constraints: your trade breaks Aw = b.": _unconstrained,
            "A and b play no part in your answer. The weights must keep to Aw = b.": _without_A,
            "b does not change with gamma, so it has no place in the second solve.": _keeping_b,
        },
        tolerance=1e-5,
    ),
    "kink": Function(
        cases=_kink_cases,
        expected=_by_bisection,
        mistakes={
            "You watch for names that reach a cap. A name can also leave one.": partial(
                _first_cap_reached, all_move=False
            ),
            "Your slopes let the capped names move, but they stay where they are.": partial(
                _first_cap_reached, all_move=True
            ),
            "That is the forecast at the kink. We want the distance to it.": (
                lambda Q, mu, cap, w: mu[0] + _by_bisection(Q, mu, cap, w)
            ),
        },
        tolerance=1e-5,
    ),
    "function": Function(
        cases=_function_cases,
        expected=_optimum,
        mistakes={
            "The backward pass ignores the constraints: solve with the whole KKT matrix.": (
                _with_slopes_of(lambda mu, b, Q, A: Q.inverse() @ mu + _optimum(0 * mu, b, Q, A))
            ),
            "The weights move with b too. Its gradient is the lower part of the same solve.": (
                _with_slopes_of(lambda mu, b, Q, A: _optimum(mu, b.detach() + 0 * b, Q, A))
            ),
        },
        gradients=[0, 1],
    ),
    "intercept": Choice(
        correct="c",
        mistakes={
            "a": "Kinks are rare, and would not single out one parameter in every period.",
            "b": "Then the gradient in beta would vanish too, and beta learns well.",
            "d": "An intercept shifts the forecasts; it does not scale them.",
        },
    ),
}
