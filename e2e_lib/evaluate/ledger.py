"""The one ledger: what weights earn, and what it costs to get from each to the next."""

import sys
from typing import Any, NamedTuple

import numpy as np


class Backtest(NamedTuple):
    """One strategy's record: arrays, or pandas objects if the returns had labels.

    Attributes
    ----------
    weights : shape (trades, names)
        What was held after each trade.
    gross, net : shape (periods,)
        Returns before and after costs.
    turnover : shape (trades,)
        Purchases plus sales. The first trade buys from cash.

    Examples
    --------
    >>> from e2e_lib import backtest, char_panel
    >>> record = backtest([0, 0.0008, 0, 0], **char_panel(T=30, N=10))
    >>> bool(np.allclose(record.gross - record.net, 5e-4 * record.turnover))
    True
    """

    weights: Any
    gross: Any
    net: Any
    turnover: Any


def ledger(weights: Any, returns: Any, cost: Any, drift: bool) -> Backtest:
    """Account for holding ``weights[t]`` through ``returns[t]``, as arrays or as tensors.

    `cost` is a float, paid on each unit traded, or a pair of linear and quadratic costs by name.
    With `drift`, each trade starts from where returns have carried the last weights.
    """
    arrays = np if isinstance(weights, np.ndarray) else sys.modules["torch"]
    dot = arrays.linalg.vecdot
    gross = dot(weights, returns)
    left = weights * (1 + returns) * (1 / (1 + gross[:, None])) if drift else weights
    # Worked in place where it can be: on a large panel, fresh memory is much of the time.
    size = arrays.concatenate([arrays.zeros_like(left[:1]), left[:-1]])
    size -= weights
    size = np.abs(size, out=size) if arrays is np else size.abs()
    turnover = size.sum(-1)
    paid = cost * turnover if isinstance(cost, float) else dot(size, cost[0] + cost[1] * size)
    return Backtest(weights, gross, gross - paid, turnover)
