"""What `walk_forward` runs, and how each kind of estimator becomes one."""

import copy
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats, finite_array, in_order, labelled
from e2e_lib.evaluate.universe import Choice, Universe

# One call of a one-pass estimator returns at most this many numbers (400 MB).
MAX_STACK = 50_000_000


class Strategy(NamedTuple):
    """A trading rule for `walk_forward`, called at each rebalancing in date order.

    Parameters
    ----------
    trade : function
        ``trade(history, held)`` gives the new weights. ``history`` is a table without gaps of
        all the earlier returns that the admitted assets share. ``held`` is a Series of their
        weights now, after drift, and ``held.name`` is the date. The weights need not sum to
        one: the rest is cash, which earns nothing. A Series or dict may leave assets out.
    risk : estimator, optional
        Any covariance estimator that `walk_forward` accepts. Its forecast for the periods up to
        the next rebalancing is then passed as a third argument, and is scored. Strategies that
        are given the same estimator share its work.

    Examples
    --------
    Buy the five funds that did best last year, and keep half in cash:

    >>> from e2e_lib import load_etfs, walk_forward
    >>> def winners(history, held):
    ...     return pd.Series(0.1, history.tail(252).mean().nlargest(5).index)
    >>> result = walk_forward(load_etfs(), {"Winners": Strategy(winners)})
    >>> float(result.weights["Winners"].iloc[-1].sum())
    0.5
    """

    trade: Callable[..., Any]
    risk: Any = None


def forecaster(
    name: Any, estimator: Any, universe: Universe, choices: list[Choice]
) -> Callable[[int], Floats]:
    """A function that gives one period's covariance, or weights, for each choice's row in turn.

    It remembers its last answer, so that strategies can share it.
    """
    if inspect.isclass(estimator):
        raise ValueError(f"estimator {name!r} is a class: pass {estimator.__name__}()")
    if isinstance(estimator, str) and estimator == "equal":
        stream: Iterator[Floats] = (np.full(len(c.assets), 1 / len(c.assets)) for c in choices)
    elif callable(estimator) and "at" in inspect.signature(estimator).parameters:
        stream = _one_pass(estimator, universe, choices)
    elif callable(estimator) or hasattr(estimator, "fit"):
        stream = (_estimate(estimator, universe.recent(choice)) for choice in choices)
    else:
        raise ValueError(
            f"estimator {name!r} must be 'equal', a Strategy, a function of a window of returns, "
            f"or an object with fit() and covariance_, not {estimator!r}"
        )
    return lru_cache(maxsize=1)(lambda row: next(stream))


def checked_result(result: Any, assets: pd.Index) -> Floats:
    """Weights or a matrix as an array in the order of `assets`. A weight left out is zero."""
    result = labelled(result)
    if isinstance(result, pd.DataFrame | pd.Series) and not all(map(assets.equals, result.axes)):
        positions = pd.RangeIndex(len(assets))
        if set(assets) == set(positions) or not all(map(positions.equals, result.axes)):
            if result.ndim == 1:
                result = result[result != 0]
                result = result.reindex(result.index.union(assets, sort=False), fill_value=0)
            for axis in range(result.ndim):
                result = in_order("its result", result, assets, axis)
    array = finite_array("its result", result)
    if array.size == len(assets) == 1 and array.ndim == 0:
        return array.reshape(1, 1)
    if array.shape not in ((len(assets),), (len(assets), len(assets))):
        raise ValueError(f"its result has shape {array.shape}, but there are {len(assets)} assets")
    return array


def _estimate(estimator: Any, window: pd.DataFrame) -> Floats:
    assets = window.columns
    if hasattr(estimator, "fit"):
        # A fresh copy carries nothing from one window to the next, and spares the caller's.
        (fitted := copy.deepcopy(estimator)).fit(window)
        if (result := getattr(fitted, "covariance_", getattr(fitted, "weights_", None))) is None:
            raise ValueError("fit() set neither covariance_ nor weights_")
    else:
        result = estimator(window)
    result = checked_result(result, assets)
    if result.ndim == 1 and abs(result.sum() - 1) > 1e-6:
        raise ValueError(f"its weights sum to {result.sum():.6g}, not 1, as only a Strategy's may")
    return result


def _one_pass(estimator: Any, universe: Universe, choices: list[Choice]) -> Iterator[Floats]:
    """Make one call for each run of dates that share their assets and their history."""
    has_horizon = "horizon" in inspect.signature(estimator).parameters
    for _, same in groupby(choices, lambda c: (c.assets.tobytes(), c.since)):
        run = list(same)
        options = {"horizon": run[0].horizon} if has_horizon else {}
        for batch in batched(run, max(1, MAX_STACK // len(run[0].assets) ** 2)):
            history = universe.history_of(batch[-1])
            assets = history.columns
            stack = estimator(history, at=universe.table.index[[c.row for c in batch]], **options)
            if len(stack) != len(batch):
                raise ValueError(f"it gave {len(stack)} results for {len(batch)} dates")
            for result in stack:
                yield checked_result(result, assets) / options.get("horizon", 1)
