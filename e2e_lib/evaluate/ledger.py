"""The one ledger: what weights earn, and what it costs to get from each to the next."""

from typing import Any, NamedTuple

import numpy as np

from e2e_lib._inputs import Floats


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


def ledger(weights: Floats, held: Floats, returns: Floats, cost: Any) -> Backtest:
    """Account for trading from ``held[t]`` to ``weights[t]``, which then earn ``returns[t]``.

    `cost` is a float, paid on each unit traded, or a pair of linear and quadratic costs by name.
    """
    size = weights - held
    gross, turnover = np.vecdot(weights, returns), np.abs(size, out=size).sum(axis=1)
    if isinstance(cost, float):
        return Backtest(weights, gross, gross - cost * turnover, turnover)
    paid = np.vecdot(size, cost[0]) + np.vecdot(np.square(size, out=size), cost[1])
    return Backtest(weights, gross, gross - paid, turnover)
