"""What a portfolio earns, and what it pays, when it is left to drift between trades."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from e2e_lib._dates import align_dates, date_text
from e2e_lib._inputs import Floats, as_floats, checked_cost, finite_array, in_order, labels_of
from e2e_lib._market import clean_returns, first_cell


class Ledger(NamedTuple):
    """Returns for every period, and the turnover of every rebalancing."""

    gross: pd.Series
    net: pd.Series
    turnover: pd.Series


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
    if isinstance(returns, pd.DataFrame):
        returns = in_order(
            "returns", clean_returns(returns, allow_missing=True), assets, spare=True
        )
    weights, returns = finite_array("weights", weights, ndim=1), as_floats("returns", returns)
    if returns.shape[1:] != weights.shape or not returns.size:
        raise ValueError(f"returns must have shape (periods, {len(weights)}), not {returns.shape}")
    if (wrong := (returns < -1) | np.isinf(returns)).any():
        raise ValueError(f"returns holds {returns[wrong][0]:g}, which is not a decimal return")
    growth = np.cumprod(1 + np.nan_to_num(returns), axis=0)
    wealth = np.concatenate([[1.0], 1 + (growth - 1) @ weights])
    if wealth.min() <= 0:
        raise ValueError("the portfolio loses all its wealth: limit its positions")
    earned, held = wealth[1:] / wealth[:-1] - 1, weights * growth[-1] / wealth[-1]
    return earned, held if assets is None else pd.Series(held, assets)


def rebalance(returns: Any, weights: pd.DataFrame, cost: float = 5e-4) -> Ledger:
    r"""Trade to given weights on given dates, and let them drift in between.

    Turnover is :math:`\sum_i |w_i - w_i^-|`, purchases plus sales, where :math:`w^-` is
    what the last weights have drifted to. The first trade starts from cash.

    Parameters
    ----------
    returns : DataFrame of shape (periods, assets)
        Decimal simple returns. A position whose return is missing keeps its last value,
        so a loss on delisting counts only if the data records it.
    weights : DataFrame of shape (rebalancings, assets)
        Each row is bought just before the return of its date. Assets are matched by label.
    cost : float
        Paid on each unit of turnover; the default is the book's 5 basis points.

    Returns
    -------
    Ledger
        Series ``gross`` and ``net`` from the first rebalancing on, and ``turnover``.

    Examples
    --------
    Half and half drifts to 0.55 and 0.45, so restoring it turns over 0.10.

    >>> returns = pd.DataFrame({"up": [0.1, 0.0], "down": [-0.1, 0.0]})
    >>> weights = pd.DataFrame({"up": [0.5, 0.5], "down": [0.5, 0.5]})
    >>> rebalance(returns, weights).turnover.round(2).tolist()
    [1.0, 0.1]
    """
    table = clean_returns(returns, allow_missing=True)
    if isinstance(weights, pd.Series):
        raise ValueError("weights must have a row for each date: use pd.DataFrame({date: w}).T")
    weights = pd.DataFrame(weights)
    if len(unknown := weights.columns.difference(table.columns)):
        raise ValueError(f"weights has asset {unknown[0]!r}, which is not in returns")
    weights = weights.set_axis(align_dates(weights.index, table.index)).sort_index()
    if weights.empty or weights.index.has_duplicates or weights.columns.has_duplicates:
        raise ValueError("weights must have one row for each date and one column for each asset")
    if len(unknown := weights.index.difference(table.index)):
        raise ValueError(f"weights has {date_text(unknown[0])}, which is not in returns")
    table = table[weights.columns]
    if (unknown := weights.isna()).any(axis=None):
        raise ValueError(f"weights is NaN for {first_cell(weights, unknown)[0]}; 0 holds none")
    listed = table.notna().cummax().loc[weights.index]
    if (early := (weights != 0) & ~listed).any(axis=None):
        raise ValueError(f"weights holds {first_cell(weights, early)[0]}, before its first return")
    return keep_ledger(table, weights, checked_cost(cost))


def keep_ledger(table: pd.DataFrame, weights: pd.DataFrame, cost: float) -> Ledger:
    """Do the accounting of `rebalance` for tables that are clean and have the same columns."""
    values, rows = table.to_numpy(), table.index.get_indexer(weights.index)
    gross, traded = np.zeros((2, len(table)))
    held = np.zeros(table.shape[1])
    stops = [*rows[1:], len(table)]
    for target, row, stop in zip(finite_array("weights", weights), rows, stops, strict=True):
        traded[row] = np.abs(target - held).sum()
        try:
            gross[row:stop], held = drift(target, values[row:stop])
        except ValueError as error:
            raise ValueError(f"after {date_text(table.index[row])}, {error}") from None
    return Ledger(
        gross=pd.Series(gross, table.index).iloc[rows[0] :],
        net=pd.Series(gross - cost * traded, table.index).iloc[rows[0] :],
        turnover=pd.Series(traded[rows], weights.index),
    )
