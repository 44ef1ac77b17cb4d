"""Portfolio layers run period after period, with a changing universe and drifting holdings."""

from itertools import pairwise
from typing import Any

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.optimise._newton import STUCK, Problem, adjoint, solve
from e2e_lib.optimise._problem import aligned
from e2e_lib.optimise.portfolio import PortfolioLayer
from e2e_lib.optimise.rule import Trades


class Rollout:
    """Packs one layer a period, to trade any window of forecasts from no holdings.

    Where `mask` (T, N) is false, the weight is zero whatever the limits. Holdings drift with
    `returns` (T, N). Labelled layers are matched to `names`, or else to the first layer's.
    """

    def __init__(
        self, layers: list[PortfolioLayer], mask: Any, returns: Floats, names: Any
    ) -> None:
        names, (T, N) = layers[0].names if names is None else names, mask.shape
        # A layer is packed once for each run of periods that use it.
        starts = np.flatnonzero(np.diff(list(map(id, layers)), prepend=0)).tolist()
        periods = 1 if len(starts) == 1 and mask.all() else T
        spans, by_name = np.zeros((periods, 2), dtype=int), np.zeros((periods, 5, N))
        self._layers, blocks, by_row = [], [], []
        for start, stop in pairwise([*starts, T]):
            layer, last = layers[start], spans[start - 1, 1]
            own, at = layer._packed(), _positions(layer, names, mask[start:stop], start)
            self._layers += [(layer, at)] * (stop - start)
            blocks.append(np.zeros((own.width, N)))
            by_row.append(own.by_row)
            spans[start:stop] = last, last + own.width
            by_name[start:stop] = by_name[start - 1]  # a name that left is sold at its last cost
            blocks[-1][:, at], by_name[start:stop, :, at] = own.M[:, : layer.n_names], own.by_name
        np.copyto(by_name[:, 3:], 0, where=~mask[:periods, None])
        rows = aligned(blocks), np.hstack(by_row), max(map(len, blocks))
        self._problem = Problem(*rows, spans, by_name, returns)
        self.costs = [np.broadcast_to(by_name[:, k], (T, N)) for k in (2, 1)]

    def __call__(self, mu: Floats, first: int) -> Trades:
        by_period = (x[first : first + len(mu)] if len(x) > 1 else x for x in self._problem[3:])
        problem = Problem(*self._problem[:3], *by_period)
        solution, t = solve(problem, mu[None], 0)
        weights, held = solution.weights[0], solution.holdings[0]
        if t > 0 and weights[t - 1] @ problem.returns[t - 1] <= -1:
            raise ValueError(f"the portfolio's wealth fell to zero in period {first + t - 1}")
        if t >= 0:
            layer, at = self._layers[first + t]
            lower, upper = problem.by_name[t % len(problem.spans)][3:, at]
            layer._settings.refuse_infeasible(lower, upper, f" in period {first + t}")
            raise ValueError(f"no solution found in period {first + t}: {STUCK}")

        def pull_back(by_weights: Floats, by_held: Floats) -> Floats:
            by_mu = np.empty(mu.shape)
            adjoint(problem[:], solution[:], by_weights[None], by_mu[None], by_held[None])
            return by_mu

        return weights, held, pull_back


def _positions(layer: PortfolioLayer, names: Any, mask: Any, period: int) -> Any:
    """Where a layer's names stand among all of them. It must cover those that `mask` has."""
    wanted = mask.any(axis=0)
    if layer.names is None or names is None:
        if layer.n_names != len(wanted):
            raise ValueError(
                f"policy has a layer for {layer.n_names} names, but {len(wanted)} are wanted: the "
                "tradeable ones, or all of them if the mask or the layer changes by period"
            )
        return slice(None)
    found = names.get_indexer(layer.names)
    if (found < 0).any():
        strays = layer.names[found < 0].tolist()
        raise ValueError(f"policy has {strays[:5]}, which are not tradeable names of R")
    if np.delete(wanted, found).any():
        lacking = names[wanted].difference(layer.names).tolist()
        raise ValueError(f"policy's layer from period {period} lacks tradeable {lacking[:5]}")
    return found
