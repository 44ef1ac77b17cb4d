"""One entry of a walk forward: from its estimate or rule to weights, and its forecasts' scores."""

from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats, unit_diagonal
from e2e_lib.evaluate.holding import Account
from e2e_lib.evaluate.strategy import checked_result
from e2e_lib.evaluate.universe import Choice, Universe
from e2e_lib.optimise.minimum_variance import min_variance


class Player(Account):
    """An account that trades by a `Strategy`, by a rule's weights or to minimum variance."""

    def __init__(self, universe: Universe, trade: Any, forecast: Any) -> None:
        super().__init__(universe)
        self.universe, self.trade, self.forecast = universe, trade, forecast
        self.scores = np.full(len(universe.table), np.nan)

    def rebalance(self, choice: Choice, limits: dict[str, Floats]) -> None:
        """Trade on one date, and hold to the next. The admitted assets share what is not frozen."""
        held, stop = self.held[choice.row], choice.row + self.universe.every
        target, assets = np.where(choice.frozen, held, 0), choice.assets
        if len(assets):
            free = max(1 - target.sum(), 1e-12)
            limits = {side: limit[assets] / free for side, limit in limits.items()}
            estimate: Any = self.forecast(choice.row) if self.forecast else None
            if np.ndim(estimate) == 2:
                self._score(estimate, self.universe.shared(choice.row, stop, assets))
            if self.trade:
                estimate = self._ask(choice, held[assets] / free, estimate)
            optimiser: Any = min_variance if estimate.ndim == 2 else _within
            target[assets] = free * optimiser(estimate, **limits)
        self.hold(target, choice.row, stop)

    def _ask(self, choice: Choice, held: Floats, covariance: Any) -> Floats:
        """The weights that the strategy wants."""
        history = self.universe.history_of(choice)
        names, date = history.columns, self.universe.table.index[choice.row]
        if np.ndim(covariance) == 1:
            raise ValueError("its risk estimator gave weights, not a covariance matrix")
        risk = [pd.DataFrame(choice.horizon * covariance, names, names)] if self.forecast else []
        wanted = self.trade(history, pd.Series(held, names, name=date), *risk)
        if (weights := checked_result(wanted, names)).ndim != 1:
            raise ValueError("it gave a matrix, but a Strategy gives weights")
        return weights

    def _score(self, covariance: Any, ahead: pd.DataFrame) -> None:
        """Record each row's log density under a zero-mean Gaussian."""
        advice = "Lengthen the window, or use an estimator with shrinkage."
        unit_diagonal("its covariance", covariance, ahead.columns, noun="asset", advice=advice)
        factor = np.linalg.cholesky(covariance)
        # Not SciPy's triangular solver: its threads and NumPy's get in each other's way.
        distance = (np.linalg.solve(factor, ahead.to_numpy().T) ** 2).sum(axis=0)
        rows = self.universe.table.index.searchsorted(ahead.index)
        self.scores[rows] = -distance / 2 - np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum()


def _within(weights: Floats, lower: Any = -np.inf, upper: Any = np.inf) -> Floats:
    """The nearest weights within the limits that have the same sum."""
    total = weights.sum()
    if ((lower <= weights) & (weights <= upper)).all():
        return weights
    if not np.sum(lower) - 1e-9 <= total <= np.sum(upper) + 1e-9:
        raise ValueError(f"its weights sum to {total:.6g}, which lower and upper do not allow")
    # They are all shifted by one amount and then clipped, so search for the amount.
    low, high = np.array([-1, 1]) * (1 + 2 * np.abs(np.clip(weights, lower, upper) - weights).sum())
    for _ in range(60):
        shift = (low + high) / 2
        moved = np.clip(weights + shift, lower, upper)
        low, high = (shift, high) if moved.sum() < total else (low, shift)
    return moved
