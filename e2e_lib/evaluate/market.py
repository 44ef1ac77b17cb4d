"""A panel with the policy that trades it and the costs that it pays."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from e2e_lib._inputs import Floats, checked_cost, finite_array, labels_of
from e2e_lib.evaluate.ledger import Backtest, ledger
from e2e_lib.evaluate.panel import Panel
from e2e_lib.optimise.rule import COST, GAMMA, SIGMA, Rule


class Market:
    """Turns forecasts into a record, in the same way for training and for testing.

    Attributes
    ----------
    held : boolean array of shape (N,)
        The names that the weights cover: those of a fixed universe, or else all.
    rule : Rule or None
        The closed-form rule, if that is the policy.
    is_linear : bool
        Whether the weights are a linear filter of the forecast, with no optimiser to call.
    """

    def __init__(
        self, panel: Panel, policy: Any, cost: Any, gamma: Any, sigma: Any, drift: bool
    ) -> None:
        # A regression may be in any units, but costs and risk aversion assume decimals.
        if panel.R.min() < -1 and (lowest := panel.cells(panel.R).min()) < -1:
            raise ValueError(
                f"R holds {lowest:g}, a loss of more than everything: it looks like percentages, "
                "so divide it by 100"
            )
        self.panel, self.drift = panel, bool(drift)
        by_period = not isinstance(policy, str) and not hasattr(policy, "rollout")
        fixed = panel.mask.ndim == 1 and not by_period
        self.held = panel.mask if fixed else np.ones(panel.R.shape[1], dtype=bool)
        self.names: Any = None if panel.names is None else panel.names[self.held]
        self.is_linear = isinstance(policy, str) and fixed and not drift
        self.cost: Any = checked_cost(COST if cost is None else cost)
        self.rule: Any = None
        if isinstance(policy, str):
            risk = GAMMA if gamma is None else gamma, SIGMA if sigma is None else sigma
            self.rule = Rule.named(policy, self.cost, *risk)
            return
        if gamma is not None or sigma is not None:
            raise ValueError(
                f"{'sigma' if gamma is None else 'gamma'} cannot be given with a PortfolioLayer, "
                "which has its own risk aversion and risk model: set it when you build the layer"
            )
        self.layers = _by_period(policy, panel) if by_period else [policy]
        self.columns = [self._columns(t) for t in range(len(self.layers))]
        if cost is None:
            self.cost = self._layers_costs()

    def backtest(self, b: Any, periods: slice = slice(0, None)) -> Backtest:
        """Trade checked coefficients or a module through `periods`, from no holdings."""
        X = self.panel.X[periods]
        if is_module(b):
            import torch

            with torch.no_grad():
                mu = module_forecast(copy.deepcopy(b).eval(), X.compress(self.held, axis=1)).numpy()
        else:
            # One matrix product, and not one a period.
            mu = (X.reshape(-1, len(b)) @ b).reshape(X.shape[:2]).compress(self.held, axis=1)
        return self.trade(finite_array("the forecast", mu), periods.start)

    def trade(self, mu: Any, first: int) -> Backtest:
        """The record of forecasts (n, held names), array or tensor, from period `first` on."""
        periods = slice(first, first + len(mu))
        returns: Any = self._returns[periods]
        cost = self.cost[:, periods] if np.ndim(self.cost) == 3 else self.cost
        if not isinstance(mu, np.ndarray):
            from torch import from_numpy

            returns = from_numpy(returns)
            cost = cost if isinstance(cost, float) else from_numpy(cost)
        elif self.is_linear:
            return ledger(self.rule.rollout(mu), returns, cost, drift=False)
        return ledger(self._rollout(mu, first), returns, cost, self.drift)

    @cached_property
    def _returns(self) -> Floats:
        return self.panel.R.compress(self.held, axis=1)

    @cached_property
    def _mask(self) -> Any:
        return np.broadcast_to(self.panel.mask, self.panel.R.shape).compress(self.held, axis=1)

    @cached_property
    def _rollout(self) -> Any:
        from e2e_lib.optimise.rollout import Rollout

        returns = self._returns if self.drift else None
        if self.rule:
            return Rollout(self.rule.as_layer(int(self.held.sum())), self._mask, returns)
        repeats = len(self._mask) // len(self.layers)
        return Rollout(self.layers * repeats, self._mask, returns, columns=self.columns * repeats)

    def _columns(self, t: int) -> Any:
        """The positions, among the names held, of those of period `t`'s layer."""
        layer, count = self.layers[t], self._mask.shape[1]
        names = self.layers[0].names if self.names is None else self.names
        if layer.names is None or names is None or names.equals(layer.names):
            if layer.n_names != count:
                raise ValueError(
                    f"policy has a layer for {layer.n_names} names, but {count} are wanted: the "
                    "tradeable ones, or all of them if the mask or the layer changes by period"
                )
            return np.arange(count)
        found = names.get_indexer(layer.names)
        wanted = self._mask[t] if len(self.layers) > 1 else self._mask.any(axis=0)
        if (found < 0).any():
            strays = layer.names[found < 0].tolist()
            raise ValueError(f"policy has {strays[:5]}, which are not tradeable names of R")
        if np.delete(wanted, found).any():
            lacking = names[wanted].difference(layer.names).tolist()
            raise ValueError(f"policy's layer in period {t} lacks tradeable {lacking[:5]}")
        return found

    def _layers_costs(self) -> Any:
        """The ledger's `cost`. A name that has left is sold at the last cost that it had."""
        costs = np.zeros((2, len(self.layers), self._mask.shape[1]))
        for t, (layer, at) in enumerate(zip(self.layers, self.columns, strict=True)):
            costs[:, t] = costs[:, t - 1]
            costs[0, t][at], costs[1, t][at] = layer.cost, layer.kappa
        if not costs[1].any() and not np.ptp(costs[0]):
            return float(costs.flat[0])
        return costs if len(self.layers) > 1 else costs[:, 0]


def is_module(value: Any) -> bool:
    """Whether `value` is a torch module, found without importing torch."""
    return hasattr(value, "state_dict")


def module_forecast(module: Any, X: Floats) -> Any:
    """A torch module's forecasts, as a float64 tensor (T, N)."""
    import torch

    dtype = next((parameter.dtype for parameter in module.parameters()), torch.float64)
    try:
        mu = module(torch.tensor(X, dtype=dtype))
    except RuntimeError as error:
        raise ValueError(f"the forecast module failed on X of shape {X.shape}: {error}") from error
    if tuple(mu.shape) not in (X.shape[:2], (*X.shape[:2], 1)):
        raise ValueError(
            f"the forecast module must map (..., K) to (...) or (..., 1), "
            f"but it mapped {X.shape} to {tuple(mu.shape)}"
        )
    return mu.reshape(X.shape[:2]).double()


def _by_period(layers: Any, panel: Panel) -> list[Any]:
    """One layer a period, oldest first, from a sequence of them or a mapping from dates."""
    import pandas as pd

    by_date = labels_of(layers) is not None
    series = pd.Series(layers if by_date or not np.iterable(layers) else list(layers), dtype=object)
    if by_date and panel.dates is not None:
        series = panel.by_date("policy", series)
    elif len(series) == len(panel.R):
        series = series.sort_index().iloc[panel.order]
    if len(series) != len(panel.R) or not all(hasattr(each, "rollout") for each in series):
        raise ValueError(
            f'policy must be "mv", "ppp", a PortfolioLayer, or one for each of {len(panel.R)} '
            f"periods, but has {len(series)} item(s) like {series.tolist()[:1]}"
        )
    return series.tolist()
