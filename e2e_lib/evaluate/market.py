"""A panel with the policy that trades it and the costs that it pays."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from e2e_lib._inputs import Floats, checked_cost, finite_array, in_order, labels_of
from e2e_lib.evaluate.ledger import Backtest, ledger
from e2e_lib.evaluate.panel import Panel, dated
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
        if (lowest := panel.R.min()) < -1:
            raise ValueError(
                f"R holds {lowest:g}, a loss of more than everything: it looks like percentages, "
                "so divide it by 100"
            )
        self.panel, self.drift, self.policy = panel, bool(drift), policy
        by_period = not isinstance(policy, str) and not hasattr(policy, "rollout")
        fixed = panel.mask.ndim == 1 and not by_period
        self.held = panel.mask if fixed else np.ones(panel.R.shape[1], dtype=bool)
        self.names: Any = None if panel.names is None else panel.names[self.held]
        self.is_linear = isinstance(policy, str) and fixed and not drift
        self.cost: Any = checked_cost(COST if cost is None else cost)
        self.rule: Any = None
        self.columns: Any = None
        if isinstance(policy, str):
            risk = GAMMA if gamma is None else gamma, SIGMA if sigma is None else sigma
            self.rule = Rule.named(policy, self.cost, *risk)
            return
        if gamma is not None or sigma is not None:
            raise ValueError(
                f"{'sigma' if gamma is None else 'gamma'} cannot be given with a PortfolioLayer, "
                "which has its own risk aversion and risk model: set it when you build the layer"
            )
        self.policy = _by_period(policy, panel) if by_period else [policy] * len(panel.R)
        self.columns = self._columns()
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
        returns = self._returns[periods]
        cost = self.cost if isinstance(self.cost, float) else self.cost[:, periods]
        if not isinstance(mu, np.ndarray):
            returns = mu.new_tensor(returns)
            cost = cost if isinstance(cost, float) else mu.new_tensor(cost)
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

        layers = self.rule.as_layer(int(self.held.sum())) if self.rule else self.policy
        returns = self._returns if self.drift else None
        return Rollout(layers, self._mask, returns, columns=self.columns)

    def _columns(self) -> Any:
        """For each period, the positions of its layer's names among those held."""
        count, found = int(self.held.sum()), {}
        for layer in dict.fromkeys(self.policy):
            if layer.names is not None and self.names is not None:
                found[layer] = self.names.get_indexer(layer.names)
                if len(strays := layer.names[found[layer] < 0]):
                    raise ValueError(f"policy has {strays.tolist()[:5]}, not tradeable names of R")
            elif layer.n_names == count:
                found[layer] = np.arange(count)
            else:
                raise ValueError(
                    f"policy has a layer for {layer.n_names} names, but {count} are wanted: the "
                    "tradeable ones, or all of them if the mask or the layer changes by period"
                )
        for t, layer in enumerate(self.policy):
            if layer.n_names < count and np.delete(self._mask[t], found[layer]).any():
                lacking = self.names[self._mask[t]].difference(layer.names).tolist()
                raise ValueError(f"policy's layer in period {t} lacks tradeable {lacking[:5]}")
        return [found[layer] for layer in self.policy]

    def _layers_costs(self) -> Floats:
        """Linear and quadratic costs (2, T, names). A name is sold at the last cost that it had."""
        costs, latest = np.empty((2, *self._mask.shape)), np.zeros((2, self._mask.shape[1]))
        changes = [
            t for t, layer in enumerate(self.policy) if not t or layer is not self.policy[t - 1]
        ]
        for t, stop in zip(changes, [*changes[1:], None], strict=True):
            latest[:, self.columns[t]] = self.policy[t].cost, self.policy[t].kappa
            costs[:, t:stop] = latest[:, None]
        return costs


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

    by_date = isinstance(layers, Mapping) or labels_of(layers) is not None
    series = pd.Series(layers if by_date or not np.iterable(layers) else list(layers), dtype=object)
    if by_date and panel.dates is not None:
        series = in_order("policy", dated("policy", series), panel.dates, spare=True)
    elif len(series) == len(panel.R):
        series = series.iloc[panel.order]
    if len(series) != len(panel.R) or not all(hasattr(each, "rollout") for each in series):
        raise ValueError(
            f'policy must be "mv", "ppp", a PortfolioLayer, or one for each of {len(panel.R)} '
            f"periods, but has {len(series)} item(s) like {series.tolist()[:1]}"
        )
    return series.tolist()
