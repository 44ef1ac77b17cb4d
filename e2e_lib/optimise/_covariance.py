"""Read covariance matrices, labelled or not, and say what is wrong with one that is none."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats, in_order, is_data_array
from e2e_lib._market import MAX_ASSETS


def without_labels(cov: Any) -> tuple[np.ndarray, list[Any], Callable[[Floats], Any]]:
    """Return the numbers, the assets' names, and a function that labels the weights."""
    if is_data_array(cov):
        # Stacking chains and draws moves the assets away from the last two dimensions.
        for first, second in combinations(reversed(cov.dims), 2):
            if set(cov.get_index(first)) == set(cov.get_index(second)):
                cov = cov.transpose(..., second, first)
                break
    try:
        values = cov.numpy(force=True) if hasattr(cov, "requires_grad") else np.asarray(cov)
        values = values if values.dtype.kind in "fiu" else values.astype(float, casting="unsafe")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"cov must hold numbers: {error}") from None
    if values.ndim < 2 or values.shape[-1] != values.shape[-2] or not values.shape[-1]:
        raise ValueError(
            f"cov must have shape (..., assets, assets), not {values.shape}. "
            "If these are returns, pass their covariance."
        )
    if (size := values.shape[-1]) > MAX_ASSETS:
        raise ValueError(f"cov has {size:,} assets; the limit is {MAX_ASSETS:,}")

    relabel: Callable[[Floats], Any]
    if isinstance(cov, pd.DataFrame):
        rows, columns = cov.index, cov.columns
        relabel = lambda weights: pd.Series(weights, columns, name="weight")  # noqa: E731
    elif is_data_array(cov):
        columns, rows = (cov.get_index(dim) for dim in cov.dims[-2:])
        values, template = values.mT, cov.isel({cov.dims[-1]: 0}, drop=True).rename("weight")
        relabel = lambda weights: template.copy(data=weights)  # noqa: E731
    else:
        return values, list(range(size)), np.asarray
    if columns.has_duplicates:
        raise ValueError(f"cov lists asset {columns[columns.duplicated()].tolist()[0]!r} twice")
    unnamed = isinstance(rows, pd.RangeIndex) and not rows.isin(columns).all()
    if not (unnamed or rows.equals(columns)):
        order = in_order("cov's other axis", pd.Series(range(size), rows), columns)
        values = values[..., order.to_numpy(), :]
    return values, columns.tolist(), relabel


def round_off(cov: np.ndarray) -> float:
    """The size below which an eigenvalue of the correlation matrix cannot be told from zero."""
    return max(1e-10, 10 * float(np.finfo(cov.dtype if cov.dtype.kind == "f" else float).eps))


def correlations(
    cov: Floats, noise: float, assets: list[Any], name: Callable[[int], str], definite: bool = True
) -> tuple[Floats, Floats]:
    """Split a stack into correlations and volatilities, or say why it holds no covariances."""
    if not np.isfinite(cov).all():
        flawed = ~np.isfinite(cov)
        row = int(np.argmax(flawed.any(axis=(1, 2))))
        worst = np.argmax(flawed[row].sum(axis=0))
        raise ValueError(f"{name(row)} is NaN or infinite for asset {assets[worst]!r}")
    variance = np.diagonal(cov, axis1=1, axis2=2)
    if (flat := variance <= 1e-16 * np.abs(variance).max(axis=1, keepdims=True)).any():
        row, i = np.argwhere(flat)[0]
        raise ValueError(
            f"{name(row)} gives asset {assets[i]!r} a variance of {variance[row, i]:.3g}, which "
            "must be positive. A flat or back-filled price looks riskless and would take the "
            "whole portfolio: drop the asset or those dates."
        )
    volatility = np.sqrt(variance)
    correlation = cov / np.einsum("ki,kj->kij", volatility, volatility)
    skew = correlation - correlation.mT
    if skew.max() > 10 * noise:
        row, i, j = np.argwhere(skew == skew.max())[0]
        raise ValueError(
            f"{name(row)} is not symmetric: it has {cov[row, i, j]:.9g} for assets {assets[i]!r} "
            f"and {assets[j]!r}, but {cov[row, j, i]:.9g} the other way round"
        )
    # This factorisation exists only if every eigenvalue stands clear of round-off.
    eye = np.eye(len(assets))
    try:
        np.linalg.cholesky(correlation - (noise if definite else -noise * len(assets)) * eye)
    except np.linalg.LinAlgError:
        row = int(np.argmin(np.linalg.eigvalsh(correlation)[:, 0]))
        raise ValueError(f"{name(row)} {_defect(correlation[row], noise, assets)}") from None
    return correlation, volatility


def _defect(correlation: Floats, noise: float, assets: list[Any]) -> str:
    """Say why a correlation matrix is not positive definite."""
    values, vectors = np.linalg.eigh(correlation)
    loadings = np.abs(vectors[:, 0])
    largest = [i for i in np.argsort(-loadings)[:5] if loadings[i] > 0.1 * loadings.max()]
    culprits = ", ".join(repr(assets[i]) for i in sorted(largest))
    if values[0] < -noise * len(assets):
        return (
            f"is indefinite: a portfolio mainly of {culprits} has negative variance. "
            "This happens when pairs of assets are estimated over different dates."
        )
    rank = np.count_nonzero(values > 2 * noise)
    twins = np.argwhere(np.triu(np.abs(correlation) >= 1 - 2 * noise, 1))
    if len(twins) and (rank > 1 or len(assets) == 2):
        first, second = (assets[i] for i in twins[0])
        return (
            f"is singular: assets {first!r} and {second!r} are perfectly correlated, "
            "as if one were a copy of the other. Drop one."
        )
    return (
        f"is singular: it has {len(assets)} assets but rank {rank}, so a portfolio mainly of "
        f"{culprits} looks riskless. Drop an asset that is a mix of others, use more periods "
        "than assets, or use forecast_covariance, which needs fewer."
    )
