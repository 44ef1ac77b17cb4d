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

    The shapes are not checked again here: `Market` has matched them to each other.

    Parameters
    ----------
    layers : PortfolioLayer, or a sequence of T
        Their settings count as constants.
    mask : bool array of shape (T, N)
        Where it is false the weight is exactly zero, whatever the limits and the forecast.
    returns : array of shape (T, N), or None for no drift
        Period t then trades from ``w * (1 + r) / (1 + w @ r)`` of period t - 1.
    columns : sequence of T integer arrays, optional
        Where each layer's names stand among the N, if it lacks some or has another order.
        A name that it lacks is held at zero.
    """

    def __init__(
        self,
        layers: PortfolioLayer | Sequence[PortfolioLayer],
        mask: Any,
        returns: Floats | None,
        *,
        columns: Sequence[Any] | None = None,
    ) -> None:
        self._mask = mask = np.array(mask, dtype=bool)
        T, N = mask.shape
        self._layers = [layers] * T if isinstance(layers, PortfolioLayer) else list(layers)
        self._columns = [np.arange(N)] * T if columns is None else list(columns)
        drift = np.zeros((1, N)) if returns is None else np.array(returns, order="C")

        # Pack a layer once for each run of periods that use it.
        keys = np.array([list(map(id, self._layers)), list(map(id, self._columns))])
        new = np.diff(keys, prepend=0).any(axis=0)
        blocks, by_row, by_name = [], [], np.zeros((new.sum(), 5, N))
        for t, names in zip(np.flatnonzero(new), by_name, strict=True):
            layer, at = self._layers[t], self._columns[t]
            own = layer._packed()
            blocks.append(np.zeros((own.width, N)))
            blocks[-1][:, at], names[:, at] = own.M[:, : len(at)], own.by_name[0]
            by_row.append(own.by_row)
        widths = np.array([len(block) for block in blocks])
        spans = np.column_stack([widths.cumsum() - widths, widths.cumsum()])
        if len(spans) > 1 or (mask != mask[0]).any():
            spans, by_name = spans[new.cumsum() - 1], by_name[new.cumsum() - 1]
        by_name[:, 3:] = np.where(mask[: len(spans), None], by_name[:, 3:], 0)
        rows = aligned(blocks), np.hstack(by_row), int(widths.max())
        self._problem = Problem(*rows, spans, by_name, drift)

    def __call__(self, mu: Any, first: int = 0) -> Any:
        """Weights (n, N) for forecasts (n, N) of the periods from `first`, from no holdings."""
        forecast = values_of("mu", mu)
        window = slice(first, first + len(forecast))
        if first < 0 or not forecast.size or forecast.shape != self._mask[window].shape:
            raise ValueError(f"mu {forecast.shape} from row {first} leaves {self._mask.shape}")
        forecast = np.where(self._mask[window], forecast, 0)
        by_period = (x[window] if len(x) > 1 else x for x in self._problem[3:])
        problem = Problem(*self._problem[:3], *by_period)
        solution, t = solve(problem, forecast[None], 0)
        if (
            0 < t < len(problem.returns)
            and solution.weights[0, t - 1] @ problem.returns[t - 1] <= -1
        ):
            raise ValueError(f"the portfolio's wealth fell to zero in period {first + t - 1}")
        if t >= 0:
            finite_array(f"period {first + t}'s mu", forecast[t])
            lower, upper = problem.by_name[t % len(problem.spans)][3:, self._columns[first + t]]
            settings = self._layers[first + t]._settings._replace(lower=lower, upper=upper)
            refuse_infeasible(settings, f" in period {first + t}")
            raise ValueError(f"no solution found in period {first + t}: {STUCK}")
        if isinstance(mu, torch.Tensor):
            return Attach.apply((problem, solution, forecast.shape), mu)
        return solution.weights[0]
