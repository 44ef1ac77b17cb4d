"""The fully invested portfolio of least variance, for one covariance matrix or a stack."""

from typing import Any

import daqp
import numpy as np
from tqdm.auto import tqdm

from e2e_lib._inputs import Floats, as_floats, is_tensor
from e2e_lib.optimise._covariance import Covariances
from e2e_lib.optimise._limits import EQUALITY, SLACK, check_reach, checked_limits

CHUNK_CELLS = 100_000  # a stack is checked and solved in pieces that stay in the cache
LONG_STACK, MANY_ASSETS = 1_000, 300  # where the compiled short cut is worth loading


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
        The weights, with the labels of `cov`. A tensor has first derivatives in `cov`; a weight
        at a limit counts as staying there.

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
    matrices = Covariances(cov)
    floor, cap = checked_limits(lower, upper, matrices.assets)
    count, size, _ = matrices.stack.shape
    check_reach("the sum of the weights", np.ones(size), 1, 1, floor, cap)
    weights = np.full((count, size), np.nan)
    starts = range(0, count, max(1, CHUNK_CELLS // size**2))
    for start in tqdm(starts, "min_variance", delay=3, leave=False) if len(starts) > 1 else starts:
        chunk = slice(start, start + starts.step)
        if count >= LONG_STACK or size >= MANY_ASSETS:
            from e2e_lib.optimise._pivoting import pivot_stack

            weights[chunk] = pivot_stack(matrices.stack[chunk].copy(), floor, cap, matrices.noise)
        if len(rest := start + np.flatnonzero(np.isnan(weights[chunk, 0]))):
            weights[rest] = _solve(matrices, rest, floor, cap)
    result = matrices.labelled(weights)
    return _on_graph(cov, result, (floor < result) & (result < cap)) if is_tensor(cov) else result


def _on_graph(cov: Any, w: Floats, free: np.ndarray) -> Any:
    """The weights as a tensor. A change in `cov` moves the `free` ones, and keeps their sum."""
    from e2e_lib.optimise._autograd import Attach

    both = free[..., None] & free[..., None, :]
    block = np.where(both, as_floats("cov", cov), np.eye(w.shape[-1]))

    def pull_back(grad: Floats) -> list[Floats]:
        x, ones = np.moveaxis(np.linalg.solve(block, np.stack([grad * free, free], -1)), -1, 0)
        level = x.sum(-1, keepdims=True) / (ones.sum(-1, keepdims=True) + 1e-300)
        outer = (level * ones - x)[..., None] * w[..., None, :]
        return [(outer + outer.mT) / 2]

    return Attach.apply(pull_back, w, cov).to(cov if cov.is_floating_point() else cov.device)


def _solve(matrices: Covariances, rows: np.ndarray, floor: Floats, cap: Floats) -> Floats:
    """Solve for weight times relative volatility, a problem that has no units."""
    correlation, volatility = matrices.split(rows)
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
    for k, (C, a, above, below) in enumerate(zip(correlation, budget, high, low, strict=True)):
        scaled[k], _, status, info = daqp.solve(
            C, zero, a, above, below, kinds, primal_tol=1e-12, eps_prox=0, iter_limit=100 * size
        )
        if status != 1:
            raise ValueError(f"{matrices.name(rows[k])} is nearly singular (DAQP code {status})")
        multipliers[k] = info["lam"]
    held = multipliers[:, :-1]
    return np.where(held < 0, floor, np.where(held > 0, cap, np.clip(scaled / scale, floor, cap)))
