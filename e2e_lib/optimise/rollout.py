"""Portfolio layers run period after period, with a changing universe and drifting holdings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from e2e_lib._inputs import Floats, finite_array
from e2e_lib.optimise._newton import Problem
from e2e_lib.optimise._problem import aligned, refuse_infeasible
from e2e_lib.optimise._solution import STUCK, Attach, solve, values_of
from e2e_lib.optimise.portfolio import PortfolioLayer


class Rollout:
    """Packs T periods' problems once, to solve any window of them differentiably in the forecast.

    Parameters
    ----------
    layers : PortfolioLayer, or a sequence of T
        All over the same N names, in the same order. Their settings count as constants.
    mask : bool array of shape (T, N)
        Where it is false the weight is exactly zero, whatever the limits and the forecast.
    returns : array of shape (T, N), or None for no drift
        Period t then trades from ``w * (1 + r) / (1 + w @ r)`` of period t - 1.
    """

    def __init__(
        self, layers: PortfolioLayer | Sequence[PortfolioLayer], mask: Any, returns: Floats | None
    ) -> None:
        self._mask = np.array(mask, dtype=bool)
        T, N = self._mask.shape
        self._layers = [layers] * T if isinstance(layers, PortfolioLayer) else list(layers)
        if len(self._layers) != T or any(layer.n_names != N for layer in self._layers):
            raise ValueError(f"give one layer, or one for each of {T} periods, over {N} names")
        drift = np.zeros((T, N)) if returns is None else finite_array("returns", returns).copy()
        if drift.shape != (T, N):
            raise ValueError(f"returns has shape {drift.shape}, but mask has {(T, N)}")

        # Periods that share a layer share its rows.
        packed = {layer: layer._packed() for layer in dict.fromkeys(self._layers)}
        stops = dict(zip(packed, np.cumsum([len(p.M) for p in packed.values()]), strict=True))
        spans = np.array([[stops[k] - len(packed[k].M), stops[k]] for k in self._layers])
        by_name = np.concatenate([packed[layer].by_name for layer in self._layers])
        by_name[:, 3:] = np.where(self._mask[:, None], by_name[:, 3:], 0)
        M, by_row, widths, *_ = zip(*packed.values(), strict=True)
        self._problem = Problem(aligned(M), np.hstack(by_row), max(widths), spans, by_name, drift)

    def __call__(self, mu: Any, first: int = 0) -> Any:
        """Weights (n, N) for forecasts (n, N) of the periods from `first`, from no holdings."""
        forecast = values_of("mu", mu)
        window = slice(first, first + len(forecast))
        if first < 0 or not forecast.size or forecast.shape != self._mask[window].shape:
            raise ValueError(f"mu {forecast.shape} from row {first} leaves {self._mask.shape}")
        forecast = np.where(self._mask[window], forecast, 0)
        problem = Problem(*self._problem[:3], *(x[window] for x in self._problem[3:]))
        solution, t = solve(problem, forecast[None], 0)
        if t > 0 and solution.weights[0, t - 1] @ problem.returns[t - 1] <= -1:
            raise ValueError(f"the portfolio's wealth fell to zero in period {first + t - 1}")
        if t >= 0:
            finite_array(f"period {first + t}'s mu", forecast[t])
            lower, upper = problem.by_name[t, 3:]
            settings = self._layers[first + t]._settings._replace(lower=lower, upper=upper)
            refuse_infeasible(settings, f" in period {first + t}")
            raise ValueError(f"no solution found in period {first + t}: {STUCK}")
        if isinstance(mu, torch.Tensor):
            return Attach.apply((problem, solution, forecast.shape), mu)
        return solution.weights[0]
