"""The fully invested portfolio of least variance, for one covariance matrix or a stack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import daqp
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from e2e_lib._inputs import Floats
from e2e_lib.optimise._covariance import correlations, round_off, without_labels
from e2e_lib.optimise._limits import SLACK, check_reach, checked_limits

CHUNK_CELLS = 100_000  # a stack is checked and solved in pieces that stay in the cache
LONG_STACK, MANY_ASSETS = 1_000, 300  # where the compiled short cut is worth loading
EQUALITY = 5  # DAQP's code for an equality constraint


def min_variance(cov: Any, lower: Any = 0, upper: Any = 1) -> Any:
    r"""Weights that minimise variance, sum to one and respect a floor and a cap.

    .. math:: \min_w\; w^\top \Sigma w \quad\text{subject to}\quad
              \mathbf 1^\top w = 1,\quad \ell \le w \le u

    The active-set solver DAQP works on the correlation matrix, so the units of `cov` do
    not matter, and a weight at a bound equals that bound exactly. Long stacks and large
    matrices go first through a compiled search, which takes microseconds for 17 assets.

    Parameters
    ----------
    cov : array, tensor, DataFrame or DataArray of shape (..., assets, assets)
        One positive definite covariance matrix, or a stack such as posterior draws, of
        up to 5,000 assets. Labelled rows are matched to the columns by label.
    lower, upper : float, array of shape (assets,), Series or dict
        Limits on each weight; a Series or dict is matched by label. The default is long
        only, which also damps the noise in `cov`. ``-np.inf`` and ``np.inf`` give the
        long-short portfolio :math:`\Sigma^{-1}\mathbf 1 / \mathbf 1^\top\Sigma^{-1}\mathbf 1`.

    Returns
    -------
    array, tensor, Series or DataArray of shape (..., assets)
        The weights, with the labels of `cov`. A tensor is differentiable in `cov`; a weight at
        a limit counts as staying there.

    Raises
    ------
    ValueError
        If no portfolio fits the limits, an asset has no variance or copies another, or a
        matrix is not finite, not symmetric, singular or indefinite.

    Examples
    --------
    Uncorrelated assets are held in inverse proportion to their variances.

    >>> import numpy as np
    >>> min_variance(np.diag([1.0, 4.0])).round(6)
    array([0.8, 0.2])
    >>> min_variance(np.diag([1.0, 4.0]), upper=0.7).round(6)
    array([0.7, 0.3])
    """
    values, assets, relabel = without_labels(cov)
    floor, cap = checked_limits(lower, upper, pd.Index(assets))
    size, noise = len(assets), round_off(values)
    check_reach("the sum of the weights", np.ones(size), 1, 1, floor, cap)
    stack = values.reshape(-1, size, size)
    weights: Floats = np.full((len(stack), size), np.nan)
    step = max(1, CHUNK_CELLS // size**2)
    starts = range(0, len(stack), step)
    for start in tqdm(starts, "min_variance", delay=3, leave=False) if len(starts) > 1 else starts:
        chunk = np.array(stack[start : start + step], dtype=np.float64, order="C")
        found = weights[start : start + step]
        if len(stack) >= LONG_STACK or size >= MANY_ASSETS:
            from e2e_lib.optimise._pivoting import pivot_stack

            found[:] = pivot_stack(chunk, floor, cap, noise)
        if len(rest := np.flatnonzero(np.isnan(found[:, 0]))):
            name = partial(_matrix_name, start + rest, values.shape[:-2])
            found[rest] = _solve(*correlations(chunk[rest], noise, assets, name), floor, cap, name)
    weights = weights.reshape(values.shape[:-1])
    if hasattr(cov, "requires_grad"):
        return _differentiable(cov, weights, (floor < weights) & (weights < cap))
    return relabel(weights)


def _differentiable(cov: Any, weights: Floats, free: np.ndarray) -> Any:
    """Solve again in torch for the weights that are not at a limit, so that autograd sees how."""
    import torch

    w, inside = (torch.tensor(x, device=cov.device).double() for x in (weights, free))
    if cov.requires_grad:
        full, fixed = (cov.double() + cov.double().mT) / 2, w * (1 - inside)
        block = full * inside[..., None] * inside[..., None, :] + torch.diag_embed(1 - inside)
        sides = torch.stack([inside, inside * (full @ fixed[..., None])[..., 0]], dim=-1)
        ones, hedge = torch.cholesky_solve(sides, torch.linalg.cholesky(block)).unbind(-1)
        # The budget sets the marginal variance that all free assets share, if there are any.
        level = (1 - fixed.sum(-1) + hedge.sum(-1)) / (ones.sum(-1) + (inside.sum(-1) == 0))
        again = level[..., None] * ones - hedge
        w = w + (again - again.detach())
    return w.to(cov.dtype) if cov.is_floating_point() else w


def _matrix_name(positions: np.ndarray, shape: tuple[int, ...], row: int) -> str:
    return f"cov{[int(i) for i in np.unravel_index(positions[row], shape)] or ''}"


def _solve(
    correlation: Floats, volatility: Floats, floor: Floats, cap: Floats, name: Callable[[int], str]
) -> Floats:
    """Solve for weight times relative volatility, a problem that has no units."""
    count, size = volatility.shape
    for limit in (floor, cap):
        if abs(limit.sum() - 1) <= SLACK:
            return np.tile(limit, (count, 1))
    scale = volatility / volatility.min(axis=1, keepdims=True)
    # DAQP takes the variables' own bounds first, then the constraints: here the budget.
    budget = 1 / scale[:, None, :]
    low, high = np.ones((2, count, size + 1))
    low[:, :-1], high[:, :-1] = floor * scale, cap * scale
    kinds = np.array([0] * size + [EQUALITY], dtype=np.intc)
    zero = np.zeros(size)
    scaled, multipliers = np.empty((count, size)), np.empty((count, size + 1))
    for row, (C, a, above, below) in enumerate(zip(correlation, budget, high, low, strict=True)):
        scaled[row], _, status, info = daqp.solve(
            C, zero, a, above, below, kinds, primal_tol=1e-12, eps_prox=0, iter_limit=100 * size
        )
        if status != 1:
            raise ValueError(f"{name(row)} is too close to singular to solve (DAQP code {status})")
        multipliers[row] = info["lam"]
    held = multipliers[:, :-1]
    return np.where(held < 0, floor, np.where(held > 0, cap, np.clip(scaled / scale, floor, cap)))
