"""Check a layer's settings once, and put them in the form that the kernels read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from e2e_lib._inputs import Floats, as_floats, checked_cost, finite_array, in_order, labels_of
from e2e_lib.optimise._limits import check_reach, checked_limits, checked_rows, per_asset
from e2e_lib.optimise._newton import Problem

MAX_ROWS = 2_000  # factors plus constraints; the kernels hold a square matrix of them
LEAST_CURVATURE = 1e-12  # of any name's own, relative to the largest total


class Settings:
    """PortfolioLayer's arguments, under their own names, as checked arrays of their full shapes."""

    def __init__(self, given: dict[str, Any], assets: pd.Index) -> None:
        self.assets, N = assets, len(assets)
        self.lower, self.upper = checked_limits(given["lower"], given["upper"], assets)
        present = (self.lower != 0) | (self.upper != 0)  # the others need no risk model
        B = np.empty((N, 0)) if given["loadings"] is None else given["loadings"]
        B = as_floats("loadings", in_order("loadings", B, assets, axis=0))
        if B.shape[:1] != (N,) or B.ndim > 2:
            raise ValueError(f"loadings has shape {B.shape}, which does not fit {N} names")
        B = np.where(present, B.reshape(N, -1).T.copy(), 0).T  # by column, as it is read
        self.loadings = finite_array("loadings", B, axes=[assets])
        self.specific_var = per_asset("specific_var", given["specific_var"], assets, present)
        self.kappa, self.cost = (per_asset(key, given[key], assets) for key in ("kappa", "cost"))
        checked_cost(self.cost.max())
        self.gamma = float(finite_array("gamma", given["gamma"], ndim=0))
        if self.gamma < 0:
            raise ValueError(f"gamma must not be negative, but is {self.gamma:g}")
        (self.A, self.b), (self.G, self.h) = self._rows("Ab", given), self._rows("Gh", given)
        if (rows := B.shape[1] + len(self.A) + len(self.G)) > MAX_ROWS:
            raise ValueError(f"{rows:,} factors and constraints pass the limit of {MAX_ROWS:,}")
        own = self.gamma * self.specific_var + 2 * self.kappa
        largest = (own + self.gamma * (B**2).sum(1)).max()
        if (flat := present & (own <= LEAST_CURVATURE * largest)).any():
            raise ValueError(
                f"no curvature for name {assets[flat].tolist()[0]!r}: gamma * specific_var + 2 * "
                f"kappa is {own[flat][0]:g}, and must exceed {LEAST_CURVATURE:g} of gamma times "
                "the largest variance. Give it some specific variance or a quadratic cost"
            )
        self.curvature = np.where(present, own, own.max() or 1.0)

    def _rows(self, pair: str, given: dict[str, Any]) -> tuple[Floats, Floats]:
        """The `pair` "Ab" or "Gh", with columns matched to the names and sides to the rows."""
        matrix = in_order(pair[0], given[pair[0]], self.assets)
        labels = matrix.index if isinstance(matrix, pd.DataFrame) else None
        side = in_order(pair[1], given[pair[1]], labels)
        matrix, side = checked_rows(pair, matrix, side, len(self.assets))
        if matrix.ndim > 2 or side.ndim > 1:
            raise ValueError(f"{pair[0]} and {pair[1]} have batch axes, which only qp_layer takes")
        return matrix.copy(), side

    def packed(self) -> Problem:
        """Scale each row to a largest entry of one, so that units do not matter."""
        size = np.abs(self.loadings).max(0)
        matters = self.gamma * size**2 > 1e-30 * self.curvature.min()
        M = np.concatenate([self.loadings.T[matters], self.A, self.G])
        scale, factors = np.abs(M).max(1), np.count_nonzero(matters)
        scale[scale == 0] = 1
        M /= scale[:, None]
        b, slack, floor, room = by_row = np.zeros((4, len(M)))
        b[factors:] = np.concatenate([self.b, self.h]) / scale[factors:]
        slack[:factors] = 1 / (self.gamma * size[matters] ** 2)
        floor[:] = np.maximum((M**2).sum(1), 1) / self.curvature.max()
        room[: factors + len(self.A)] = np.inf
        by_name = np.array([[1 / self.curvature, self.kappa, self.cost, self.lower, self.upper]])
        spans, no_drift = np.array([[0, len(M)]]), np.zeros((1, len(self.assets)))
        return Problem(aligned([M]), by_row, len(M), spans, by_name, no_drift)

    def refuse_infeasible(self, lower: Floats, upper: Floats, where: str = "") -> None:
        """If no portfolio between these limits meets the constraints, say why."""
        M, high, m = np.vstack([self.A, self.G]), np.append(self.b, self.h), len(self.A)
        low = np.append(self.b, np.full(len(self.G), -np.inf))
        for row in range(len(M)):
            what = f"row {row} of A w" if row < m else f"row {row - m} of G w"
            check_reach(what + where, M[row], low[row], high[row], lower, upper)
        # The solver's tolerances are absolute, so rows and weights go to it in units of order one.
        scale = np.abs(M).max(1) + 1e-300
        sizes = np.abs(np.concatenate([high / scale, np.clip(0, lower, upper)]))
        unit = sizes[sizes < 1e100].max() or 1.0
        rows = M / scale[:, None], low / scale / unit, high / scale / unit
        limits = lower / unit, upper / unit
        if (
            len(M)
            and scipy.optimize.milp(0 * self.cost, bounds=limits, constraints=rows).status == 2
        ):
            raise ValueError(
                f"infeasible constraints{where}: each row can be met between lower and upper, "
                "but no portfolio meets them all at once"
            )


def find_names(given: dict[str, Any]) -> tuple[pd.Index | None, int]:
    """The first labels among the layer's arguments, if any, and the number of names."""
    axes = {key: 0 if key == "loadings" else -1 for key in given if key not in ("gamma", "b", "h")}
    for key, axis in axes.items():
        if (names := labels_of(given[key], axis)) is not None and len(names):
            return names, len(names)
    for key, axis in axes.items():
        if (shape := np.shape(given[key])) and shape[axis]:
            return None, shape[axis]
    raise ValueError("loadings or specific_var must have an entry for each name, at least one")


def aligned(blocks: Sequence[Floats]) -> Floats:
    """Stack rows, padded with zeros so that each starts on a 64-byte line, which is read faster."""
    rows, N = sum(map(len, blocks)), blocks[0].shape[1]
    width = -(-N // 8) * 8
    memory = np.zeros(rows * width + 8)
    padded = memory[-memory.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)
    np.concatenate(blocks, out=padded[:, :N])
    return padded
