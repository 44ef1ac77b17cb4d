"""What a portfolio earns, and what it pays, when it is left to drift between trades."""

from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._calendar import Calendar
from e2e_lib._dates import align_dates, date_text
from e2e_lib._inputs import Floats, as_floats, checked_cost, finite_array, in_order, labels_of
from e2e_lib._market import clean_returns, first_cell
from e2e_lib.evaluate.ledger import Backtest, ledger


class Account:
    """A portfolio that is traded on some rows of a calendar and left alone on the others."""

    def __init__(self, calendar: Calendar) -> None:
        self.calendar, self.returns = calendar, np.where(calendar.seen, calendar.values, 0)
        # Each row's weights after any trade, and before it.
        self.weights, self.held = np.zeros((2, len(self.returns) + 1, self.returns.shape[1]))
        self.targets: dict[int, Floats] = {}

    def hold(self, target: Floats, row: int, stop: int) -> None:
        """Trade to `target` just before `row`, and let it drift until `stop`."""
        self.targets[row] = target
        # A suspended asset cannot be sold. Should it ever trade again, its loss is still ours.
        weights = np.where(self.calendar.suspended(row) & (target == 0), self.held[row], target)
        path = _drifting(weights, self.returns[row:stop], self.calendar.table.index[row])
        self.weights[row : stop + 1], self.held[row + 1 : stop + 1] = path, path[1:]

    def record(self, cost: float) -> Backtest:
        table, rows = self.calendar.table, list(self.targets)
        _, *series = ledger(self.weights[:-1], self.held[:-1], self.returns, cost)
        gross, net, turnover = (pd.Series(each, table.index) for each in series)
        weights = pd.DataFrame(
            np.array(list(self.targets.values())), table.index[rows], table.columns
        )
        return Backtest(weights, gross.iloc[rows[0] :], net.iloc[rows[0] :], turnover.iloc[rows])


def drift(weights: Any, returns: Any) -> tuple[Floats, Any]:
    """Hold `weights` through `returns` (periods, assets) without trading.

    Gives each period's portfolio return, and the weights at the end. Wealth that is not
    invested earns nothing, and a position with no return keeps its last value. A Series of
    weights is matched to a DataFrame by label, and gives a Series.

    Examples
    --------
    >>> earned, weights = drift(np.array([0.5, 0.5]), np.array([[0.1, -0.1]]))
    >>> weights.round(2).tolist()
    [0.55, 0.45]
    """
    assets = labels_of(weights)
    weights, returns = _checked_holding(weights, returns)
    path = _drifting(weights, returns, first=0)
    earned = np.einsum("tn,tn->t", path[:-1], returns)
    return earned, path[-1] if assets is None else pd.Series(path[-1], assets)


def rebalance(returns: Any, weights: pd.DataFrame, cost: float = 5e-4) -> Backtest:
    r"""Trade to given weights on given dates, and let them drift in between.

    Turnover is :math:`\sum_i |w_i - w_i^-|`, purchases plus sales, where :math:`w^-` is
    what the last weights have drifted to. The first trade starts from cash.

    Parameters
    ----------
    returns : DataFrame of shape (periods, assets)
        Decimal simple returns. A position whose return is missing keeps its last value,
        so a loss on delisting counts only if the data records it. An asset that has been
        closed for over two weeks cannot be sold off until it trades again.
    weights : DataFrame of shape (rebalancings, assets)
        Each row is bought just before the return of its date. Assets are matched by label.
    cost : float
        Paid on each unit of turnover; the default is the book's 5 basis points.

    Returns
    -------
    Backtest
        Dated, from the first rebalancing on.

    Examples
    --------
    Half and half drifts to 0.55 and 0.45, so restoring it turns over 0.10.

    >>> returns = pd.DataFrame({"up": [0.1, 0.0], "down": [-0.1, 0.0]})
    >>> weights = pd.DataFrame({"up": [0.5, 0.5], "down": [0.5, 0.5]})
    >>> rebalance(returns, weights).turnover.round(2).tolist()
    [1.0, 0.1]
    """
    table, weights = _checked_schedule(returns, weights)
    account, rows = Account(Calendar(table)), table.index.get_indexer(weights.index)
    stops = [*rows[1:], len(table)]
    for target, row, stop in zip(as_floats("weights", weights), rows, stops, strict=True):
        account.hold(target, row, stop)
    return account.record(checked_cost(cost))


def _drifting(weights: Floats, returns: Floats, first: Any) -> Floats:
    """The weights before each period of `returns`, from the date `first`, and after the last."""
    value = np.vstack([weights, returns])
    value[1:] += 1
    np.cumprod(value, axis=0, out=value)
    wealth = 1 - weights.sum() + value.sum(axis=1, keepdims=True)
    if wealth.min() <= 0:
        date = date_text(first)
        raise ValueError(f"after {date}, the portfolio loses all its wealth: limit its positions")
    return np.divide(value, wealth, out=value)


def _checked_holding(weights: Any, returns: Any) -> tuple[Floats, Floats]:
    if labels_of(returns) is not None:
        table = clean_returns(returns)
        returns = in_order("returns", table, labels_of(weights), spare=True)
    weights, returns = finite_array("weights", weights, ndim=1), as_floats("returns", returns)
    if returns.shape[1:] != weights.shape or not returns.size:
        raise ValueError(f"returns must have shape (periods, {len(weights)}), not {returns.shape}")
    if (wrong := (returns < -1) | np.isinf(returns)).any():
        raise ValueError(f"returns holds {returns[wrong][0]:g}, which is not a decimal return")
    return weights, np.nan_to_num(returns) if np.isnan(returns).any() else returns


def _checked_schedule(returns: Any, weights: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = clean_returns(returns)
    if isinstance(weights, pd.Series):
        raise ValueError("weights must have a row for each date: use pd.DataFrame({date: w}).T")
    weights = pd.DataFrame(weights)
    table = in_order("returns", table, weights.columns, spare=True)
    weights = weights.set_axis(align_dates(weights.index, table.index)).sort_index()
    if weights.empty or weights.index.has_duplicates or weights.columns.has_duplicates:
        raise ValueError("weights must have one row for each date and one column for each asset")
    if len(unknown := weights.index.difference(table.index)):
        raise ValueError(f"weights has {date_text(unknown[0])}, which is not in returns")
    finite_array("weights", weights, advice="write 0 to hold none")
    listed = table.notna().cummax().loc[weights.index]
    if (early := (weights != 0) & ~listed).any(axis=None):
        raise ValueError(f"weights holds {first_cell(weights, early)[0]}, before its first return")
    return table, weights
