"""The training gradient for a linear forecast under the closed-form rule, without autograd.

Both steps are linear, so the weights are ``Z[t] @ b``, where ``Z`` is the rule applied to each
characteristic alone and does not change in training. Once the signs of the trades are known, net
returns are linear in ``b`` too, and one pass over a window gives them and their Jacobian.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from e2e_lib._inputs import Floats
from e2e_lib.evaluate.market import Market
from e2e_lib.evaluate.metrics import FLAT


class LinearGradient:
    """Parameters `theta`, the loss's gradient in them on a window, and the fit they stand for."""

    def __init__(
        self, start: Floats, unit: Floats, market: Market, periods: int, window: int
    ) -> None:
        if len(start) == 1:
            raise ValueError(
                "X has one characteristic, and under this policy the Sharpe ratio does not "
                "depend on the size of its coefficient: there is nothing to train"
            )
        self.unit, self.theta, self.cost = unit, start / unit, market.cost
        names = np.flatnonzero(market.held)
        shape = (periods // window, window, len(start))
        self.gross = np.empty(shape)
        # Reading this array is most of a step's time, so it is kept in single precision.
        self.trades = np.empty((*shape, len(names)), dtype=np.float32)
        X, R = np.ascontiguousarray(market.panel.X), np.ascontiguousarray(market.panel.R)
        gain, carry = market.rule.response()
        _trade_each_alone(X, R, names, unit * gain, carry, self.gross, self.trades)

    def gradient(self, window: int) -> Floats | None:
        """The gradient on the window of that number, or None if its returns do not vary."""
        return _gradient(self.theta, self.gross[window], self.trades[window], self.cost)

    def fit(self) -> Floats:
        return self.unit * self.theta

    def parameters_of(self, other: Floats) -> Floats:
        return other / self.unit


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _trade_each_alone(
    X: Floats,
    R: Floats,
    names: NDArray[np.intp],
    gain: Floats,
    carry: float,
    gross: Floats,
    trades: NDArray[np.float32],
) -> None:
    """Fill in the gross returns and trades that one unit of each coefficient would make."""
    windows, length, K, N = trades.shape
    held, x, r = np.empty((K, N)), np.empty((K, N)), np.empty(N)
    for window in range(windows):
        held[:] = 0.0
        for step in range(length):
            t = window * length + step
            for i, name in enumerate(names):
                r[i] = R[t, name]
                for k in range(K):
                    x[k, i] = X[t, name, k]
            for k in range(K):
                earned, own_gain = 0.0, gain[k]
                for i in range(N):
                    weight = own_gain * x[k, i] + carry * held[k, i]
                    trades[window, step, k, i] = weight - held[k, i]
                    held[k, i] = weight
                    earned += weight * r[i]
                gross[window, step, k] = earned


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _gradient(
    theta: Floats, gross: Floats, trades: NDArray[np.float32], cost: float
) -> Floats | None:
    T, K, N = trades.shape
    jacobian, net, side = np.empty((T, K)), np.zeros(T), np.empty(N)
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
            jacobian[t, k] = gross[t, k] - cost * traded
            net[t] += jacobian[t, k] * theta[k]

    mean, spread = net.mean(), net.std() * np.sqrt(T / (T - 1))
    if spread <= FLAT * abs(mean):
        return None
    gradient = np.zeros(K)
    for t in range(T):
        # The derivative of -mean / spread in this period's net return.
        slope = mean * (net[t] - mean) / ((T - 1) * spread**3) - 1 / (T * spread)
        for k in range(K):
            gradient[k] += slope * jacobian[t, k]
    return gradient
