"""The one training loop: Adam, a window at a time, whatever the forecast and the policy."""

from typing import Any, NamedTuple

import numba
import numpy as np
from tqdm.auto import tqdm

from e2e_lib._inputs import Floats
from e2e_lib.evaluate.market import Market, is_module
from e2e_lib.learn.coefficients import Coefficients


class Descent(NamedTuple):
    """The checked settings of `train_decision`, ready to train on a market's first periods."""

    market: Market
    init: Any
    toward: Any
    window: int
    lr: float
    ridge: float
    seed: int

    def path(self, periods: int, checkpoints: set[int]) -> dict[int, Any]:
        """Train up to the last checkpoint, and return the fit at each."""
        start = self._fit("init", self.init, periods)
        toward = start if self.toward is None else self._fit("toward", self.toward, periods)
        if _shapes(toward) != _shapes(start):
            raise ValueError("toward must be a fit of the same architecture as init")
        if is_module(start):
            from e2e_lib.learn.module import Module

            model: Any = Module(start, self.market, self.seed)
        else:
            model = Coefficients(start, self.market, periods, self.window)
        theta, anchor = model.theta(start), model.theta(toward)
        moments, step = np.zeros((2, len(theta))), 0
        path = {0: model.fit(theta)} if 0 in checkpoints else {}

        # The bar appears only if training is slow enough to need one.
        for epoch in tqdm(range(max(checkpoints)), "Training", unit="epoch", delay=3, leave=False):
            for stop in range(self.window, periods + 1, self.window):
                # Under linear costs a sound forecast may sit out a window, which teaches nothing.
                if (gradient := model.gradient(theta, slice(stop - self.window, stop))) is None:
                    continue
                step += 1
                if self.ridge:
                    gradient += 2 * self.ridge * (theta - anchor)
                if not _adam(theta, gradient, moments, step, self.lr):
                    raise ValueError(
                        f"the gradient is not finite in window {stop // self.window} of epoch "
                        f"{epoch + 1}: check init and the scale of X, or lower lr"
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
                path[epoch + 1] = model.fit(theta)
        return path

    def _fit(self, name: str, fit: Any, periods: int) -> Any:
        """Coefficients or a module, from either of them or a function that fits one."""
        panel = self.market.panel
        if callable(fit) and not is_module(fit):
            mask = panel.mask[:periods] if panel.mask.ndim == 2 else panel.mask
            fit = fit(panel.X[:periods], panel.R[:periods], mask)
        return fit if is_module(fit) else panel.coefficients(name, fit)


def _shapes(fit: Any) -> Any:
    return [parameter.shape for parameter in fit.parameters()] if is_module(fit) else fit.shape


@numba.njit(cache=True)
def _adam(theta: Floats, gradient: Floats, moments: Floats, step: int, lr: float) -> bool:
    """Take the step of `torch.optim.Adam` in place, and say whether it was finite.

    torch's own costs several times as much as a whole window's gradient.
    """
    first_bias, second_bias = 1 - 0.9**step, 1 - 0.999**step
    for k, slope in enumerate(gradient):
        moments[0, k] = mean = 0.9 * moments[0, k] + 0.1 * slope
        moments[1, k] = square = 0.999 * moments[1, k] + 0.001 * slope**2
        theta[k] -= lr * mean / first_bias / (np.sqrt(square / second_bias) + 1e-8)
    return bool(np.isfinite(theta).all())
