"""A panel with the policy that trades it and the costs that it pays."""

import copy
from typing import Any

import numpy as np

from e2e_lib._inputs import Floats, checked_cost, finite_array, has_labels
from e2e_lib.evaluate.ledger import Backtest, ledger
from e2e_lib.evaluate.panel import Panel
from e2e_lib.optimise.rule import COST, Rule


class Market:
    """Turns forecasts into a record, in the same way for training and for testing.

    Weights cover the names in `held`: those of a fixed universe, or else all. `policy` is a
    `Rule` where the weights are a linear filter of the forecast, and otherwise a `Rollout`.
    """

    def __init__(
        self, panel: Panel, policy: Any, cost: Any, gamma: Any, sigma: Any, drift: bool
    ) -> None:
        self.panel, self.cost = panel, checked_cost(COST if cost is None else cost)
        self.rule = Rule(policy, self.cost, gamma, sigma) if isinstance(policy, str) else None
        by_period = not (self.rule or hasattr(policy, "rollout"))
        fixed = panel.mask.ndim == 1 and not by_period
        self.held = panel.mask if fixed else np.ones(panel.R.shape[1], dtype=bool)
        self.names = None if panel.names is None else panel.names[self.held]
        self.returns = panel.R.compress(self.held, axis=1)
        # A regression may be in any units, but costs and risk aversion assume decimals.
        if self.returns.min() < -1 and (lowest := panel.cells(panel.R).min()) < -1:
            raise ValueError(
                f"R holds {lowest:g}, a loss of more than everything: it looks like percentages, "
                "so divide it by 100"
            )
        if not self.rule and (gamma is not None or sigma is not None):
            raise ValueError(
                f"{'sigma' if gamma is None else 'gamma'} cannot be given with a PortfolioLayer, "
                "which has its own risk aversion and risk model: set it when you build the layer"
            )
        if self.rule and fixed and not drift:
            self.policy: Any = self.rule
            return
        from e2e_lib.optimise.rollout import PortfolioLayer, Rollout

        if rule := self.rule:
            variances = np.full(self.held.sum(), rule.sigma**2)
            policy = PortfolioLayer(None, variances, rule.gamma, rule.kappa)
        layers = _by_period(policy, panel) if by_period else [policy] * len(panel.R)
        mask = np.broadcast_to(panel.mask, panel.R.shape)[:, self.held]
        self.policy = Rollout(layers, mask, self.returns * bool(drift), self.names)
        if cost is None and not self.rule:
            self.cost = self.policy.costs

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
        weights, held, _ = self.policy(finite_array("the forecast", mu), periods.start)
        return ledger(weights, held, *self.terms(periods))

    def terms(self, periods: slice) -> tuple[Floats, Any]:
        """The ledger's returns and cost over some periods."""
        cost = self.cost if isinstance(self.cost, float) else [c[periods] for c in self.cost]
        return self.returns[periods], cost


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

    column = pd.Series(layers, dtype=object).sort_index().to_frame()
    matched = panel.match("policy", column if has_labels(layers) else column.to_numpy())
    found = matched[:, 0].tolist()
    if len(found) != len(panel.R) or not all(hasattr(each, "rollout") for each in found):
        raise ValueError(
            f'policy must be "mv", "ppp", a PortfolioLayer, or one for each of {len(panel.R)} '
            f"periods, but has {len(found)} item(s) like {found[:1]}"
        )
    return found
