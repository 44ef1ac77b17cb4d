"""One entry of a walk forward: from its estimate or rule to weights, and its forecasts' scores."""

from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats
from e2e_lib.evaluate.holding import Account
from e2e_lib.evaluate.strategy import Strategy, check_estimator, checked_result
from e2e_lib.evaluate.universe import Choice, Universe
from e2e_lib.optimise._limits import per_asset
from e2e_lib.optimise.minimum_variance import min_variance


class Player(Account):
    """An account that trades by a `Strategy`, by a rule's weights or to minimum variance."""

    def __init__(self, name: Any, entry: Any, universe: Universe, lower: Any, upper: Any) -> None:
        super().__init__(universe)
        self.name, self.universe, self.scores = name, universe, np.full(len(universe.table), np.nan)
        self.trade: Any
        self.trade, self.risk = entry if isinstance(entry, Strategy) else (None, entry)
        if self.trade is None or self.risk is not None:
            check_estimator(name, self.risk)
        # Limits that were not given are those of long-only minimum variance, and bind no rule.
        self.limits, self.rule_limits = (
            np.array(
                [
                    per_asset(side, default if limit is None else limit, universe.table.columns)
                    for side, limit, default in (("lower", lower, floor), ("upper", upper, cap))
                ]
            )
            for floor, cap in ((0, 1), (-np.inf, np.inf))
        )

    def rebalance(self, choice: Choice, estimate: Any) -> None:
        """Trade on one date, given the estimator's covariance or weights, and hold to the next."""
        target, stop = np.where(choice.frozen, self.held, 0), choice.row + self.universe.every
        if len(choice.assets):
            if np.ndim(estimate) == 2:
                ahead = self.universe.shared(choice.row, stop, choice.assets)
                rows = self.universe.table.index.searchsorted(ahead.index)
                self.scores[rows] = _log_density(ahead.to_numpy(), estimate)
            free = max(1 - target.sum(), 1e-12)
            target[choice.assets] = free * self._weights(choice, estimate, free)
        self.hold(target, choice.row, stop)

    def _weights(self, choice: Choice, estimate: Any, free: float) -> Floats:
        """The admitted assets' shares of the `free` part of wealth."""
        if self.trade is None and estimate.ndim == 2:
            return min_variance(estimate, *self.limits[:, choice.assets] / free)
        if self.trade is not None:
            history = self.universe.history_of(choice)
            names, date = history.columns, self.universe.table.index[choice.row]
            arguments = [history, pd.Series(self.held[choice.assets] / free, names, name=date)]
            if estimate is not None:
                if estimate.ndim != 2:
                    raise ValueError("its risk estimator gave weights, not a covariance matrix")
                arguments.append(pd.DataFrame(choice.horizon * estimate, names, names))
            estimate = checked_result(self.trade(*arguments), names)
            if estimate.ndim != 1:
                raise ValueError("it gave a matrix, but a Strategy gives weights")
        return _within(estimate, *self.rule_limits[:, choice.assets] / free)


def _within(weights: Floats, lower: Floats, upper: Floats) -> Floats:
    """The nearest weights within the limits that have the same sum."""
    total = weights.sum()
    if ((lower <= weights) & (weights <= upper)).all():
        return weights
    if not lower.sum() - 1e-9 <= total <= upper.sum() + 1e-9:
        raise ValueError(f"its weights sum to {total:.6g}, which lower and upper do not allow")
    # They are all shifted by one amount and then clipped, so search for the amount.
    low, high = np.array([-1, 1]) * (1 + 2 * np.abs(np.clip(weights, lower, upper) - weights).sum())
    for _ in range(60):
        shift = (low + high) / 2
        moved = np.clip(weights + shift, lower, upper)
        low, high = (shift, high) if moved.sum() < total else (low, shift)
    return moved


def _log_density(returns: Floats, covariance: Floats) -> Floats:
    """Score each row under a zero-mean Gaussian."""
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise ValueError(
            "its covariance is not positive definite. Lengthen the window, or use an "
            "estimator with shrinkage."
        ) from None
    # Not SciPy's triangular solver: its threads and NumPy's get in each other's way.
    shocks = np.linalg.solve(factor, returns.T)
    return -0.5 * (shocks**2).sum(axis=0) - np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum()
