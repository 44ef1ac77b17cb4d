"""A linear forecast to train, with a short cut for the Quant Book's rule."""

from typing import Any

import numba
import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.evaluate.market import Market
from e2e_lib.learn.gradient import forecast_gradient, loss_slope
from e2e_lib.optimise.rule import Rule

UNIT = 1e-3  # coefficients are trained in units of 0.1%, the scale the learning rate suits
_compiled = numba.njit(cache=True, fastmath={"reassoc", "contract"})


class Coefficients:
    """Its parameters `theta` are the coefficients in units that suit Adam's steps of one size."""

    def __init__(self, start: Floats, market: Market, periods: int, window: int) -> None:
        self.market, panel, some = market, market.panel, slice(0, periods, max(1, periods // 20))
        cells = panel.X[some][np.broadcast_to(panel.mask, panel.R.shape)[some]]
        size = np.sqrt(np.einsum("nk,nk->k", cells, cells) / max(1, len(cells)))
        self.unit = UNIT / 10 ** np.round(np.log10(np.where(size > 0, size, 1)))
        largest = np.abs(start / self.unit).max()
        # Under a layer's limits and costs, a tiny forecast may well need to grow.
        if largest > 10 or (market.rule and 0 < largest < 0.01):
            self.unit *= largest
        if not isinstance(rule := market.policy, Rule):
            self.X = panel.X.transpose(2, 0, 1).compress(market.held, axis=2)
        elif len(start) == 1:
            raise ValueError(
                "X has one characteristic, and under this policy the Sharpe ratio does not "
                "depend on the size of its coefficient: there is nothing to train"
            )
        else:
            data = np.ascontiguousarray(panel.X), np.flatnonzero(market.held), market.returns
            # Reading the trades is most of a step's time, so they are kept in single precision.
            self.trades = np.empty((periods, len(start), len(data[1])), dtype=np.float32)
            gain = self.unit * rule.gain
            self.gross = _trade_each_alone(*data, gain, rule.carry, window, self.trades)

    def theta(self, fit: Floats) -> Floats:
        return fit / self.unit

    def fit(self, theta: Floats) -> Floats:
        return self.unit * theta

    def gradient(self, theta: Floats, window: slice) -> Floats | None:
        if isinstance(self.market.policy, Rule):
            return _rule_gradient(theta, self.gross[window], self.trades[window], self.market.cost)
        X = self.X[:, window].reshape(len(theta), -1)
        mu = (self.fit(theta) @ X).reshape(-1, self.X.shape[2])
        by_mu = forecast_gradient(self.market, mu, window)
        return None if by_mu is None else self.unit * (X @ by_mu.ravel())


@_compiled
def _trade_each_alone(
    X: Floats, names: Any, returns: Floats, gain: Floats, carry: float, window: int, trades: Any
) -> Floats:
    """Fill in the trades that one unit of each coefficient makes, and give their gross returns.

    Forecast and rule are both linear, so any coefficients' weights are a sum of these.
    """
    T, K, N = trades.shape
    gross, held, x = np.empty((T, K)), np.empty((K, N)), np.empty((K, N))
    for t in range(T):
        if t % window == 0:
            held[:] = 0.0
        for i, name in enumerate(names):
            for k in range(K):
                x[k, i] = X[t, name, k]
        for k in range(K):
            earned, own_gain = 0.0, gain[k]
            for i in range(N):
                weight = own_gain * x[k, i] + carry * held[k, i]
                trades[t, k, i], held[k, i] = weight - held[k, i], weight
                earned += weight * returns[t, i]
            gross[t, k] = earned
    return gross


@_compiled
def _rule_gradient(theta: Floats, gross: Floats, trades: np.ndarray, cost: float) -> Floats | None:
    """Given the signs of the trades, net returns are linear in theta: one pass finds how."""
    T, K, N = trades.shape
    jacobian, net, side = np.empty((K, T)), np.zeros(T), np.empty(N)
    for t in range(T):
        side[:] = 0.0
        for k in range(K):
            coefficient = theta[k]
            for i in range(N):
                side[i] += coefficient * trades[t, k, i]
        for i in range(N):
            side[i] = (1.0 if side[i] > 0 else 0.0) - (1.0 if side[i] < 0 else 0.0)
        for k in range(K):
            traded = 0.0
            for i in range(N):
                traded += side[i] * trades[t, k, i]
            jacobian[k, t] = gross[t, k] - cost * traded
            net[t] += jacobian[k, t] * theta[k]
    slope = loss_slope(net)
    return None if slope is None else np.array([(row * slope).sum() for row in jacobian])
