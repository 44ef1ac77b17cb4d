"""The one ledger: what weights earn, and what it costs to get from each to the next."""

from typing import Any, NamedTuple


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
    gross = (weights * returns).sum(-1)
    left = weights * (1 + returns) / (1 + gross[:, None]) if drift else weights
    trades = 1 * weights
    trades[1:] -= left[:-1]
    size = abs(trades)
    turnover = size.sum(-1)
    if isinstance(cost, float):
        return Backtest(weights, gross, gross - cost * turnover, turnover)
    return Backtest(weights, gross, gross - (size * (cost[0] + cost[1] * size)).sum(-1), turnover)
