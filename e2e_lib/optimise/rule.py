"""The Quant Book's closed-form portfolio rule, for one period and for a whole sample."""

from collections.abc import Callable
from math import prod
from typing import Any

import numba
import numpy as np

from e2e_lib._inputs import Floats, finite_array, in_order, is_tensor, labelled, labels_of, positive

COST, GAMMA, SIGMA = 5e-4, 20.0, 0.03
# Weights (T, N), the holdings that they replace, and the map from gradients in both to that in mu.
Trades = tuple[Floats, Floats, Callable[[Floats, Floats], Floats]]


def mv_layer(mu: Any, w_prev: Any, kappa: Any, gamma: Any = GAMMA, sigma: Any = SIGMA) -> Any:
    r"""Mean-variance weights for independent names, with a quadratic cost of trading.

    Name by name, the maximiser of
    :math:`\mu w - \frac\gamma2 \sigma^2 w^2 - \kappa (w - w^-)^2` is

    .. math:: w = \frac{\mu + 2\kappa w^-}{\gamma\sigma^2 + 2\kappa}.

    Any argument may be a torch tensor, and the result is then differentiable in it. pandas
    arguments are matched by label.

    Parameters
    ----------
    mu, w_prev : float, array or tensor, shape (..., N)
        Forecast returns and the weights now held.
    kappa : float, array or tensor
        Quadratic cost, at least 0. The Quant Book sets it to its linear cost, ``5e-4``.
    gamma, sigma : float, array or tensor
        Risk aversion and volatility per period. The defaults are the Quant Book's.

    Returns
    -------
    float, array or tensor, shape (..., N)
        The new weights.

    Examples
    --------
    Without costs, the weight is :math:`\mu / \gamma\sigma^2` whatever is held:

    >>> round(float(mv_layer(0.0018, w_prev=0.5, kappa=0)), 6)
    0.1
    """
    (mu, w_prev, kappa, gamma, sigma), template = _matched(
        mu=mu, w_prev=w_prev, kappa=kappa, gamma=gamma, sigma=sigma
    )
    weights = (mu + 2 * kappa * w_prev) / (gamma * sigma**2 + 2 * kappa)
    keeps_labels = template is not None and weights.shape == template.shape
    return 0 * template + weights if keeps_labels else weights


def _matched(**given: Any) -> tuple[Any, Any]:
    """The arguments as checked arrays or tensors, and a pandas object to copy labels from."""
    # Labelled arguments follow the first of the largest, and unlabelled ones are in its order.
    tables = {name: labelled(x) for name, x in given.items() if labels_of(x) is not None}
    template: Any = max(tables.values(), key=np.ndim, default=None)
    for name, table in tables.items():
        for axis in range(-table.ndim, 0):
            given[name] = in_order(name, given[name], template.axes[axis], axis)
    values = {name: finite_array(name, value) for name, value in given.items()}
    largest = max((value.shape for value in values.values()), key=lambda s: (prod(s), len(s)))
    for name, value in values.items():
        if any(n not in (1, m) for n, m in zip(value.shape[::-1], largest[::-1], strict=False)):
            raise ValueError(f"the shapes do not match: {name} is {value.shape}, not {largest}")
        if name in ("kappa", "gamma", "sigma") and (value < 0).any():
            raise ValueError(f"{name} must not be negative, but holds {value.min()}")
    if (values["gamma"] * values["sigma"] ** 2 + 2 * values["kappa"] == 0).any():
        raise ValueError("gamma * sigma**2 + 2 * kappa is zero, so nothing limits the weight")
    if not (tensors := list(filter(is_tensor, given.values()))):
        return values.values(), template
    like = tensors[0].detach() * 1.0  # a floating type, even for integers
    mixed = [x if is_tensor(x) else like.new_tensor(values[k].copy()) for k, x in given.items()]
    return mixed, None


class Rule:
    """`mv_layer` period after period, which is ``w[t] = gain * mu[t] + carry * w[t - 1]``."""

    def __init__(self, name: str, cost: float, gamma: Any, sigma: Any) -> None:
        if name not in ("mv", "ppp"):
            raise ValueError(f'policy must be "mv", "ppp" or a PortfolioLayer, not {name!r}')
        self.kappa = cost if name == "mv" else 0.0
        self.gamma = positive("gamma", GAMMA if gamma is None else gamma)
        self.sigma = positive("sigma", SIGMA if sigma is None else sigma)
        self.gain, self.carry = mv_layer([1, 0], [0, 1], self.kappa, self.gamma, self.sigma)

    def __call__(self, mu: Floats, first: int) -> Trades:
        path = _filter(mu, self.gain, self.carry)
        return path[1:], path[:-1], self._pull_back

    def _pull_back(self, by_weights: Floats, by_held: Floats) -> Floats:
        """The transpose of a filter is the same filter run backward in time."""
        by_weights[:-1] += by_held[1:]
        return _filter(by_weights[::-1].copy(), self.gain, self.carry)[:0:-1].copy()


@numba.njit(cache=True)
def _filter(mu: Floats, gain: float, carry: float) -> Floats:
    """A row of no holdings, and then each period's weights."""
    path = np.zeros((len(mu) + 1, mu.shape[1]))
    for t in range(len(mu)):
        for i in range(mu.shape[1]):
            path[t + 1, i] = gain * mu[t, i] + carry * path[t, i]
    return path
