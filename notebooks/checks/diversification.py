"""Checks for the notebook on risk, diversification and minimum variance."""

from collections.abc import Iterator

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function, Number
from e2e_lib.optimise.minimum_variance import min_variance

DAYS, ASSETS = 30, 17
# Expected variances of the estimated portfolio over the true minimum, for normal returns.
PROMISED, TRUE = (DAYS - ASSETS) / (DAYS - 1), (DAYS - 2) / (DAYS - ASSETS - 1)


def _portfolios() -> Iterator[tuple[Floats, Floats]]:
    yield np.array([0.25, 0.75]), np.array([[4.0, 1.0], [1.0, 2.0]])
    rng = np.random.default_rng(0)
    for size in (2, 4, 9):
        returns = 0.01 * (rng.normal(size=(40, size)) + rng.normal(size=(40, 1)))
        yield 2 * rng.dirichlet(np.ones(size)) - 1 / size, np.cov(returns.T)


def _elasticities(w: Floats, Sigma: Floats) -> Floats:
    """A share is also the relative change in volatility per relative change in one holding."""
    up, down = (w + step * np.diag(w) for step in (1e-5, -1e-5))
    return np.log((up @ Sigma * up).sum(axis=1) / (down @ Sigma * down).sum(axis=1)) / 4e-5


def _by_solver(sigma1: float, sigma2: float, rho: float) -> float:
    cov = np.outer([sigma1, sigma2], [sigma1, sigma2]) * [[1, rho], [rho, 1]]
    return min_variance(cov, -np.inf, np.inf)[0]


EXERCISES = {
    "shares": Function(
        cases=_portfolios,
        expected=_elasticities,
        mistakes={
            "These add up to the variance. Shares add up to one.": lambda w, S: w * (S @ w),
            "These add up to the volatility. Check what you divide by.": (
                lambda w, S: w * (S @ w) / np.sqrt(w @ S @ w)
            ),
            "That is the covariance of the asset's return, not of our holding in it.": (
                lambda w, S: S @ w / (w @ S @ w)
            ),
            "You count each asset's own variance, but not its covariances with the others.": (
                lambda w, S: w**2 * S.diagonal() / (w @ S @ w)
            ),
        },
    ),
    "two": Function(
        cases=lambda: [(0.1, 0.2, 0.0), (0.15, 0.14, 0.97), (0.3, 0.2, -0.5), (0.12, 0.25, 0.6)],
        expected=_by_solver,
        mistakes={
            "That is the second asset's weight.": lambda one, two, rho: _by_solver(two, one, rho),
            "The correlation is missing.": lambda one, two, rho: _by_solver(one, two, 0),
            "A factor of 2 is lost: the covariance appears twice in the variance.": (
                lambda one, two, rho: _by_solver(one, two, rho / 2)
            ),
            "Short sales are allowed, so the weight may lie outside 0 to 1.": (
                lambda one, two, rho: np.clip(_by_solver(one, two, rho), 0, 1)
            ),
        },
    ),
    "promise": Number(
        expected=lambda: TRUE / PROMISED,
        numpy_suffices=True,
        mistakes={
            "That is about the average of the ratios. Average each variance, and then divide.": (
                lambda: TRUE / PROMISED * (DAYS - ASSETS) / (DAYS - ASSETS - 2)
            ),
            "The ratio is upside down.": lambda: PROMISED / TRUE,
            "That is too small by about a square root. Compare variances, not volatilities, and "
            "take both at the estimated weights.": lambda: np.sqrt(TRUE / PROMISED),
        },
        tolerance=0.05,
        steps="A block's promise is w'Sw, and its true variance is w'w. Average each over a "
        "thousand blocks or more, and then divide.",
    ),
}
