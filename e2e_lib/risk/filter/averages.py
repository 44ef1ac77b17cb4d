"""Discounted averages, from which every stage of the filter is made.

Half-lives count rows, not calendar time, so that nothing has to be inferred from dates that lie
in the future.
"""

import numpy as np

from e2e_lib._inputs import Floats

QUICK, FAST, SLOW = 6, 50, 500  # half-lives of what the filter learns of the market
RECORD = 125  # and of what it learns of its own errors
MISS_CAP = 25.0  # the most that one period can say a forecast was too low
FADE = 20  # of a starting value's weight, and of a short memory's in the periods ahead
FIRST_ROWS = 10  # the rows that set the starting values, and the weight that those get
BLOCK = 256  # rows averaged at once: few enough that their growing weights cannot overflow


def average(
    values: Floats, half_life: float, start: Floats | float, weights: np.ndarray | None = None
) -> Floats:
    """The discounted mean before each row of `values`, and after the last."""
    weights = np.ones((len(values), 1)) if weights is None else weights
    growth = 2 ** (np.arange(1, BLOCK + 1)[:, None] / half_life)
    # The starting value is soon forgotten, since the truth may be a thousandth of it.
    guess = FIRST_ROWS * 0.5 ** (np.arange(1, len(values) + 1)[:, None] / min(half_life, FADE))
    means = np.full((len(values) + 1, values.shape[1]), start, dtype=float)
    total = count = np.zeros((1, 1))
    for first in range(0, len(values), BLOCK):
        rows, recency = slice(first, first + BLOCK), growth[: len(values) - first]
        weight, imagined = recency * weights[rows], recency * guess[rows]
        total = total[-1] / growth[-1] + (weight * values[rows]).cumsum(axis=0)
        count = count[-1] / growth[-1] + weight.cumsum(axis=0)
        means[1:][rows] = (total + imagined * start) / (count + imagined)
    return means


def persistence(horizon: int) -> float:
    """The part of tomorrow's weight that a quick memory keeps, on average over the horizon.

    A fast memory describes months rather than days, so it keeps the square root of this.
    """
    decay = 0.5 ** (1 / FADE)
    return (1 - decay**horizon) / (1 - decay) / horizon


def blend(short: Floats, long: Floats | float, share: float) -> Floats:
    """Give `share` of the weight to the shorter of two memories."""
    return share * short + (1 - share) * long
