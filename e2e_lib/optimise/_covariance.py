"""Read covariance matrices, labelled or not, and say what is wrong with one that is none."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._inputs import (
    Floats,
    as_floats,
    check_size,
    entry,
    in_order,
    is_data_array,
    precision,
    unit_diagonal,
)
from e2e_lib._market import MAX_ASSETS

ADVICE = (
    "Drop an asset that is a copy or a mix of others, and estimate all pairs over the same dates. "
    "Use more periods than assets, or else forecast_covariance, which needs fewer."
)


class Covariances:
    """A `stack` (count, N, N) of matrices for the `assets`, which came in the shape `batch`."""

    def __init__(self, cov: Any) -> None:
        if is_data_array(cov):
            # Stacking chains and draws moves the assets away from the last two dimensions.
            for first, second in combinations(reversed(cov.dims), 2):
                if set(cov.get_index(first)) == set(cov.get_index(second)):
                    cov = cov.transpose(..., second, first)
                    break
        values = as_floats("cov", cov)
        if values.ndim < 2 or values.shape[-1] != values.shape[-2] or not values.shape[-1]:
            raise ValueError(
                f"cov must have shape (..., assets, assets), not {values.shape}. "
                "If these are returns, pass their covariance."
            )
        check_size("assets in cov", size := values.shape[-1], MAX_ASSETS)
        self.given, self.batch, self.stack = cov, values.shape[:-2], values.reshape(-1, size, size)
        self.noise = max(1e-10, 10 * precision(cov))  # a smaller eigenvalue may be zero
        self.assets = other = pd.RangeIndex(size)
        if isinstance(cov, pd.DataFrame):
            other, self.assets = cov.axes
        elif is_data_array(cov):
            self.assets, other = (cov.get_index(dim) for dim in cov.dims[-2:])
            self.stack = self.stack.mT
        if self.assets.has_duplicates or not other.equals(self.assets):
            unnamed = isinstance(other, pd.RangeIndex) and not other.isin(self.assets).all()
            order = pd.Series(range(size), self.assets if unnamed else other)
            self.stack = self.stack[:, in_order("cov", order, self.assets).to_numpy()]

    def labelled(self, weights: Floats) -> Any:
        """Weights (count, N) in the shape of the given matrices, and with their labels."""
        cov, weights = self.given, weights.reshape(*self.batch, len(self.assets))
        if is_data_array(cov):
            return cov.isel({cov.dims[-1]: 0}, drop=True).rename("weight").copy(data=weights)
        return pd.Series(weights, self.assets, name="weight") if hasattr(cov, "iloc") else weights

    def name(self, row: int) -> str:
        return entry("cov", np.unravel_index(row, self.batch))

    def split(self, rows: np.ndarray, definite: bool = True) -> tuple[Floats, Floats]:
        """Some matrices' correlations and volatilities, or why they are no covariances."""
        cov, assets = np.ascontiguousarray(self.stack[rows]), self.assets.tolist()
        if not (finite := np.isfinite(cov)).all():
            k, i = np.unravel_index(finite.sum(axis=1).argmin(), cov.shape[:2])
            raise ValueError(f"{self.name(rows[k])} is NaN or infinite for asset {assets[i]!r}")
        variance = np.diagonal(cov, axis1=1, axis2=2)
        if (flat := variance <= 1e-16 * np.abs(variance).max(axis=1, keepdims=True)).any():
            k, i = np.argwhere(flat)[0]
            raise ValueError(
                f"{self.name(rows[k])} gives asset {assets[i]!r} a variance of "
                f"{variance[k, i]:.3g}, which must be positive. A flat or back-filled price looks "
                "riskless and would take the whole portfolio: drop the asset or those dates."
            )
        least = self.noise if definite else -self.noise * len(assets)
        correlation, volatility = unit_diagonal(
            lambda k: self.name(rows[k]), cov, assets, noun="asset", advice=ADVICE, noise=least
        )
        if (skew := correlation - correlation.mT).max() > 10 * self.noise:
            k, i, j = np.unravel_index(skew.argmax(), skew.shape)
            raise ValueError(
                f"{self.name(rows[k])} is not symmetric: it has {cov[k, i, j]:.9g} for assets "
                f"{assets[i]!r} and {assets[j]!r}, but {cov[k, j, i]:.9g} the other way round"
            )
        return correlation, volatility
