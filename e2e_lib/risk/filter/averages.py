"""Discounted averages, from which every stage of the filter is made.

Half-lives count rows, not calendar time, so that nothing has to be inferred from dates that lie
in the future.
"""

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats

QUICK, FAST, SLOW = 6, 50, 500  # half-lives of what the filter learns of the market
RECORD = 125  # and of what it learns of its own errors
MISS_CAP = 25.0  # the most that one period can say a forecast was too low
FADE = 20  # of the weight of the shorter memories, in periods ahead
FIRST_ROWS = 10  # the rows that set the starting values, and the weight that those get


def average(
    values: Floats, half_life: float, start: Floats | float, weights: np.ndarray | None = None
) -> Floats:
    """The discounted mean before each row of `values`, and after the last."""
    weights = np.ones((len(values), 1)) if weights is None else weights
    total = _discounted_sums(weights * values, half_life, FIRST_ROWS * start)
    return total / _discounted_sums(weights, half_life, FIRST_ROWS)


def persistence(horizon: int) -> float:
    """The part of tomorrow's weight that a short memory keeps, on average over the horizon."""
    decay = 0.5 ** (1 / FADE)
    return (1 - decay**horizon) / (1 - decay) / horizon


def blend(short: Floats, long: Floats | float, share: float) -> Floats:
    """Give `share` of the weight to the shorter of two memories."""
    return share * short + (1 - share) * long


def _discounted_sums(values: Floats, half_life: float, start: Floats | float) -> Floats:
    gain = 1 - 0.5 ** (1 / half_life)
    rows = pd.DataFrame(np.insert(values.astype(float), 0, gain * start, axis=0), copy=False)
    return np.ascontiguousarray(rows.ewm(alpha=gain, adjust=False).mean()) / gain
