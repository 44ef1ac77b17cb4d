"""The training loss, differentiated back through the ledger and any policy to the forecasts."""

from typing import Any

import numba
import numpy as np

from e2e_lib._inputs import Floats, finite_array
from e2e_lib.evaluate.ledger import ledger
from e2e_lib.evaluate.market import Market
from e2e_lib.evaluate.metrics import FLAT


def forecast_gradient(market: Market, mu: Floats, window: slice) -> Floats | None:
    """The loss's gradient in a window's forecasts, or None if its returns do not vary."""
    weights, held, pull_back = market.policy(finite_array("the forecast", mu), window.start)
    returns, cost = market.terms(window)
    if (slope := loss_slope(ledger(weights, held, returns, cost).net)) is None:
        return None
    linear, quadratic = (cost, 0.0) if isinstance(cost, float) else cost
    by_held = _marginal_cost(weights, held, linear, quadratic, slope[:, None])
    by_weights = slope[:, None] * returns
    by_weights -= by_held
    return pull_back(by_weights, by_held)


@numba.vectorize(cache=True)
def _marginal_cost(weight: Any, held: Any, linear: Any, quadratic: Any, slope: Any) -> Any:
    return slope * (linear * np.sign(weight - held) + 2 * quadratic * (weight - held))


@numba.njit(cache=True)
def loss_slope(net: Floats) -> Floats | None:
    """The derivative of -mean / s.d. in each period's net return."""
    T = len(net)
    mean, spread = net.mean(), net.std() * np.sqrt(T / (T - 1))
    if spread <= FLAT * abs(mean):
        return None
    return mean * (net - mean) / ((T - 1) * spread**3) - 1 / (T * spread)
