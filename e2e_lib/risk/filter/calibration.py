"""The filter's last stage: the risk that an optimiser would otherwise find missing.

Adding a constant to every entry of a covariance adds it to the variance of every fully invested
portfolio, so it changes no choice among them. The constant is set by how far the filter's own
minimum-variance portfolios have exceeded their forecasts, each held for the horizon.
"""

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.averages import MISS_CAP, QUICK, RECORD, SLOW, average, blend, persistence

QUICK_SHARE = 0.25  # in a crisis the misses grow within days
FIRST_MISS = 3.0  # realised over forecast variance, for a portfolio chosen from a few rows


def missing_variance(returns: Floats, portfolios: Floats, horizon: int) -> Floats:
    """The constant for one period, from `solve_for_ones` before each row and after the last."""
    least_variance = 1 / portfolios.sum(axis=1, keepdims=True)
    weights = portfolios * np.sqrt(least_variance)  # each has a forecast variance of 1
    hold = min(horizon, RECORD, len(returns))  # longer holds would cost and add little
    squares, row = np.zeros(len(returns)), np.arange(len(returns))[:, None]
    for age in range(hold):
        squares[age:] += np.vecdot(returns[age:], weights[: -1 - age]) ** 2
    misses = np.minimum(squares[:, None] / np.minimum(row + 1, hold), MISS_CAP)
    trust = 1 + np.minimum(row, SLOW) / 10  # a young filter's misses overstate its later ones
    # The record counts whole horizons. A shorter one would add a storm's misses to its aftermath.
    quick, slow = (average(misses, life, FIRST_MISS, trust) for life in (QUICK, RECORD * horizon))
    excess = np.maximum(blend(quick, slow, QUICK_SHARE / horizon) - 1, 0)
    usual = average(least_variance[1:], RECORD, least_variance[0])
    return excess * blend(least_variance, usual, persistence(horizon))


def solve_for_ones(whiten: Floats, exposure: Floats, own: Floats) -> Floats:
    """The inverse covariance times a vector of ones, for each row of scales, in N^2 steps."""
    # The smallest shocks that give every asset a return of 1 have no part in the blind direction.
    ones, blind = (1 / own) @ whiten[1:], whiten[0] - (exposure / own) @ whiten[1:]
    ones -= blind * (np.vecdot(blind, ones) / np.vecdot(blind, blind))[:, None]
    return ones @ whiten[1:].T / own
