"""Discounted averages, from which every stage of the filter is made.

Half-lives count rows, not calendar time, so that nothing has to be inferred from dates that lie
in the future.
"""

import numpy as np

from e2e_lib._inputs import Floats

QUICK, FAST, SLOW = 6, 50, 500  # half-lives of what the filter learns of the market
RECORD = 125  # and of what it learns of its own errors
MISS_CAP = 25.0  # the most that one period can say a forecast was too low
FADE = 20  # of the weight of the shorter memories, in periods ahead
FIRST_ROWS = 10  # the rows that set the starting values, and the weight that those get
BLOCK = 256  # rows averaged at once: few enough that their growing weights cannot overflow


def average(
    values: Floats, half_life: float, start: Floats | float, weights: np.ndarray | None = None
) -> Floats:
    """The discounted mean before each row of `values`, and after the last."""
    weights = np.ones((len(values), 1)) if weights is None else weights
    growth = 2 ** (np.arange(1, BLOCK + 1)[:, None] / half_life)
    means = np.empty((len(values) + 1, values.shape[1]))
    means[0], past = start, FIRST_ROWS
    for first in range(0, len(values), BLOCK):
        rows = slice(first, first + BLOCK)
        weight = weights[rows] * growth[: len(values) - first]
        total = past + weight.cumsum(axis=0)
        means[1:][rows] = (past * means[first] + (weight * values[rows]).cumsum(axis=0)) / total
        past = total[-1] / growth[-1]
    return means


def persistence(horizon: int) -> float:
    """The part of tomorrow's weight that a short memory keeps, on average over the horizon."""
    decay = 0.5 ** (1 / FADE)
    return (1 - decay**horizon) / (1 - decay) / horizon


def blend(short: Floats, long: Floats | float, share: float) -> Floats:
    """Give `share` of the weight to the shorter of two memories."""
    return share * short + (1 - share) * long
