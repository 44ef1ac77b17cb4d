"""Checks for the notebook on Bayes' rule and MCMC."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import special, stats

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _grid_cases() -> Iterator[tuple[Floats, Floats, float]]:
    yield np.array([-5.0, -4.0, -3.0]), np.array([0.01, -0.03]), 3.0
    rng = np.random.default_rng(0)
    for points, days, nu, scale in [(41, 5, 3.0, 0.02), (80, 20, 6.0, 0.005), (61, 12, 4.0, 0.015)]:
        yield np.linspace(-6.5, -2.5, points), scale * rng.standard_t(nu, size=days), nu


def _posterior(
    grid: Floats, returns: Floats, nu: float, prior: float = 1, stretch: float = 1
) -> Floats:
    """From the density's formula; `prior` and `stretch` switch two of its terms off."""
    tails = np.log1p(np.outer(np.exp(-grid), returns) ** 2 / nu).sum(axis=1)
    log_prior = -2 * (grid - np.log(0.01)) ** 2
    return special.softmax(prior * log_prior - stretch * len(returns) * grid - (nu + 1) / 2 * tails)


def _normal_posterior(grid: Floats, returns: Floats, nu: float) -> Floats:
    return _posterior(grid, returns, 1e12)


def _chain_cases() -> Iterator[tuple[Floats]]:
    yield (np.array([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0]]),)
    rng = np.random.default_rng(1)
    for chains, draws, gap in [(4, 50, 0.0), (3, 20, 2.0), (2, 200, 0.5)]:
        yield (3 * rng.normal(size=(chains, draws)) + gap * np.arange(chains)[:, None],)


def _r_hat(chains: Floats) -> float:
    """Through the F statistic of an analysis of variance, which is n V / W."""
    return float(np.sqrt(1 + (stats.f_oneway(*chains).statistic - 1) / chains.shape[1]))


def _r_hat_by_population_variances(chains: Floats) -> float:
    ratio = chains.mean(axis=1).var() / chains.var(axis=1).mean()
    return float(np.sqrt(1 - 1 / chains.shape[1] + ratio))


EXERCISES = {
    "grid": Function(
        numpy_suffices=True,
        cases=_grid_cases,
        expected=_posterior,
        mistakes={
            "This is the likelihood alone. Bayes' rule has a second factor.": partial(
                _posterior, prior=0
            ),
            "Stretching a density also lowers it: dividing the returns by the scale is only half "
            "of the change.": partial(_posterior, stretch=0),
            "This is still the normal likelihood: nu has no effect.": _normal_posterior,
            "The shape is right, but probabilities must add up to one.": lambda *case: (
                _posterior(*case) / _posterior(*case).max()
            ),
        },
    ),
    "rhat": Function(
        cases=_chain_cases,
        expected=_r_hat,
        mistakes={
            "This is a ratio of variances, and R-hat compares standard deviations.": lambda c: (
                _r_hat(c) ** 2
            ),
            "Chains and draws are swapped: each row is one chain.": lambda c: _r_hat(c.T),
            "NumPy's variance divides by the count unless told otherwise.": (
                _r_hat_by_population_variances
            ),
        },
    ),
    "converged": Choice(
        correct="c",
        mistakes={
            "a": "The diagnostics never compare the model's returns with the real ones.",
            "b": "That needs the model to be right, and a wrong model can be sampled perfectly.",
            "d": "A prior that overwhelms the data is, if anything, easier to sample.",
        },
    ),
}
