"""The filter's last stage: the risk that an optimiser would otherwise find missing.

Adding a constant to every entry of a covariance adds it to the variance of every fully invested
portfolio, so it changes no choice among them. The constant is set by how far the filter's own
minimum-variance portfolios have exceeded their forecasts, each held for the horizon.
"""

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.correlation import Misses, Shocks
from e2e_lib.risk.filter.scales import SLOW

LONGEST_HOLD = 250  # rows for which a portfolio is followed, however long the horizon


class Calibration:
    """Follows one minimum-variance portfolio from each row."""

    def __init__(self, assets: int, horizon: int) -> None:
        self.hold, self.held = min(horizon, LONGEST_HOLD), np.empty((0, assets))
        self.misses = Misses((), 1 - SLOW)

    def covariance(self, shocks: Shocks, exposure: Floats, own: Floats) -> Floats:
        """The calibrated covariance of an average period's returns over the horizon."""
        market, others = np.split(shocks.scale[:, None] * shocks.vectors * shocks.sizes, [1])
        root = exposure[:, None] * market + own[:, None] * others
        least_variance = 1 / _solve_for_ones(shocks, exposure[None], own[None]).sum()
        return root @ root.T + np.maximum(self.misses.mean - 1, 0) * least_variance

    def update(self, returns: Floats, shocks: Shocks, exposure: Floats, own: Floats) -> None:
        """Buy a portfolio before each row of `returns`, and score all that are still held."""
        weights = _solve_for_ones(shocks, exposure, own)
        weights /= np.sqrt(weights.sum(axis=1, keepdims=True))  # to a forecast variance of 1
        held = np.concatenate([self.held, weights])
        age = np.arange(len(self.held), len(held))[:, None] - np.arange(len(held))
        alive = (age >= 0) & (age < self.hold)
        self.misses.update(((returns @ held.T) ** 2 * alive).sum(axis=1) / alive.sum(axis=1))
        self.held = held[-self.hold :]


def _solve_for_ones(shocks: Shocks, exposure: Floats, own: Floats) -> Floats:
    """The inverse covariance times a vector of ones, for each row of scales, in N^2 steps."""
    exposure, own = shocks.scale[0] * exposure, shocks.scale[1:] * own
    whiten = shocks.vectors / shocks.sizes
    # The smallest shocks that give every asset a return of 1 have no part in the blind direction.
    ones, blind = (1 / own) @ whiten[1:], whiten[0] - (exposure / own) @ whiten[1:]
    ones -= blind * ((blind * ones).sum(axis=1) / (blind**2).sum(axis=1))[:, None]
    return ones @ whiten[1:].T / own
