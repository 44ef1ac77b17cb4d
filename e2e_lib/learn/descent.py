"""The one training loop: Adam, a window at a time, whatever the forecast and the policy."""

from typing import Any

import numba
import numpy as np
from tqdm.auto import tqdm

from e2e_lib._inputs import Floats, finite_array, positive, whole_number
from e2e_lib.evaluate.market import Market, is_module
from e2e_lib.learn.linear_gradient import LinearGradient

UNIT = 1e-3  # coefficients are trained in units of 0.1%, the scale the learning rate suits


class Descent:
    """The checked settings of `train_decision`, ready to train on a market's first periods."""

    def __init__(
        self,
        market: Market,
        init: Any,
        lr: float,
        window: int,
        seed: int,
        ridge: float,
        toward: Any,
    ) -> None:
        if finite_array("ridge", ridge, ndim=0) < 0:
            raise ValueError(f"ridge must not be negative, not {ridge}")
        self.market, self.init, self.toward, self.window = market, init, toward, window
        self.lr, self.ridge = positive("lr", lr), float(ridge)
        self.seed = whole_number("seed", seed, 0)

    def path(self, periods: int, checkpoints: set[int]) -> dict[int, Any]:
        """Train up to the last checkpoint, and return the fit at each."""
        start = self._fit("init", self.init, periods)
        toward = start if self.toward is None else self._fit("toward", self.toward, periods)
        if _shapes(toward) != _shapes(start):
            raise ValueError("toward must be a fit of the same architecture as init")
        model = self._model(start, periods)
        anchor = model.parameters_of(toward)
        moments, step = np.zeros((2, len(model.theta))), 0
        windows, epochs = periods // self.window, max(checkpoints)
        path = {0: model.fit()} if 0 in checkpoints else {}

        # The bar appears only if training is slow enough to need one.
        for epoch in tqdm(range(epochs), "Training", unit="epoch", delay=3, leave=False):
            for window in range(windows):
                # Under linear costs a sound forecast may sit out a window, which teaches nothing.
                if (gradient := model.gradient(window)) is None:
                    continue
                step += 1
                if not _adam(model.theta, gradient, moments, step, self.lr, self.ridge, anchor):
                    raise ValueError(
                        f"the gradient is not finite in window {window + 1} of epoch {epoch + 1}: "
                        "check init and the scale of X, or lower lr"
                    )
            if step == 0:
                raise ValueError(
                    "the portfolio has zero variance in every window, so there is no Sharpe ratio "
                    "to train on: start from a forecast (init) that is large enough to trade"
                )
            if epoch == 0 and not moments.any():
                raise ValueError(
                    "the gradient is zero in every window, so training cannot leave init: "
                    "the weights do not respond to it, as when every name is at a limit"
                )
            if epoch + 1 in checkpoints:
                path[epoch + 1] = model.fit()
        return path

    def _fit(self, name: str, fit: Any, periods: int) -> Any:
        """Coefficients or a module, from either of them or a function that fits one."""
        X, R, mask = (panel := self.market.panel)[:3]
        if callable(fit) and not is_module(fit):
            fit = fit(X[:periods], R[:periods], mask[:periods] if mask.ndim == 2 else mask)
        return fit if is_module(fit) else panel.coefficients(name, fit)

    def _model(self, start: Any, periods: int) -> Any:
        unit = None if is_module(start) else self._units(start, periods)
        if unit is not None and self.market.is_linear:
            return LinearGradient(start, unit, self.market, periods, self.window)

        from e2e_lib.learn.autograd_gradient import AutogradGradient

        return AutogradGradient(start, unit, self.market, self.window, self.seed)

    def _units(self, start: Floats, periods: int) -> Floats:
        """Each coefficient's unit. Adam's steps are of one size, so parameters must be too."""
        panel, some = self.market.panel, slice(0, periods, max(1, periods // 20))
        cells = panel.X[some][np.broadcast_to(panel.mask, panel.R.shape)[some]]
        size = np.sqrt(np.einsum("nk,nk->k", cells, cells) / max(1, len(cells)))
        unit = UNIT / 10 ** np.round(np.log10(np.where(size > 0, size, 1)))
        largest = np.abs(start / unit).max()
        # Under a layer's limits and costs, a tiny forecast may well need to grow.
        return unit * largest if largest > 10 or (self.market.rule and 0 < largest < 0.01) else unit


def _shapes(fit: Any) -> Any:
    return [parameter.shape for parameter in fit.parameters()] if is_module(fit) else fit.shape


@numba.njit(cache=True)
def _adam(
    theta: Floats,
    gradient: Floats,
    moments: Floats,
    step: int,
    lr: float,
    ridge: float,
    anchor: Floats,
) -> bool:
    """Take the step of `torch.optim.Adam` in place, and say whether it was finite.

    torch's own costs several times as much as a whole window's gradient.
    """
    first_bias, second_bias = 1 - 0.9**step, 1 - 0.999**step
    for k in range(len(theta)):
        slope = gradient[k] + 2 * ridge * (theta[k] - anchor[k])
        moments[0, k] = 0.9 * moments[0, k] + 0.1 * slope
        moments[1, k] = 0.999 * moments[1, k] + 0.001 * slope**2
        theta[k] -= lr * moments[0, k] / first_bias / (np.sqrt(moments[1, k] / second_bias) + 1e-8)
    return bool(np.isfinite(theta).all())
