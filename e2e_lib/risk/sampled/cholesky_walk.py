"""The talk's model: the Cholesky factor of the covariance matrix takes a random walk.

The log of the factor's diagonal and the entries below it each walk from a flat start. With the
steps given, this is exactly the talk's posterior. Without them the same walk is applied to returns
whitened by their pooled covariance, which removes their units, and its two steps are learned.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from e2e_lib._inputs import Floats, finite_array
from e2e_lib.risk.sampled.nuts import Draw, Model, kernel
from e2e_lib.risk.sampled.paths import Guide, cosine_waves, path_prior, to_paths
from e2e_lib.risk.sampled.triangular import pack, packed_order, positions, solve, solve_backward

_TYPICAL_STEP = 0.1  # the prior's median for a learned step, give or take a factor of e
_SINGULAR = 1e-6  # a Cholesky diagonal this small, beside the asset's volatility, counts as zero


def given_steps(blocks: Floats, assets: pd.Index, step: Any) -> Model:
    """Bartlett's coordinates, L = C A⁻¹: the best when the data say more than the prior."""
    count, days, size = blocks.shape
    steps = finite_array("step", step)
    if steps.shape not in [(), (2,)] or (steps <= 0).any():
        raise ValueError(f"step must be a positive number or a pair of them, not {step!r}")
    if size > days:
        raise ValueError(
            f"returns has {size} assets but a block has only {days} days: pass block={size} or "
            "more, keep fewer assets, or leave step at its default"
        )
    root = pack(_scatter_root(blocks))
    for asset, k in np.argwhere(root[:size] <= _SINGULAR * np.linalg.norm(blocks, axis=1).T)[:1]:
        raise ValueError(
            f"in block {k + 1} of {count}, asset {assets[asset]!r} is flat or a combination of "
            "the assets before it: drop it, lengthen the block, or leave step at its default"
        )
    # Alone, each squared diagonal entry of A would be chi-squared.
    freedom, steps = days - size + 1, steps * np.ones(2)
    guess = np.log(root[:size]) - (special.digamma(freedom / 2) + np.log(2)) / 2
    waves, stiffness = cosine_waves(count)
    guide = Guide(waves, np.full(size, 2.0 * freedom), guess @ waves.T, np.zeros(size))
    data = (root, positions(size, "right"), stiffness, guide, freedom, steps)

    def describe(point: Floats, rng: np.random.Generator) -> Draw:
        log_diagonal, _, L, _ = _given_factors(data, point)
        return _describe(np.vstack([log_diagonal, L[size:]]), steps, np.eye(size), rng)

    return Model(root.size, partial(_given_density, data), describe, _pairs(assets))


@kernel
def _given_factors(data: Any, point: Floats) -> tuple[Floats, Floats, Floats, Any]:
    """Return L's log diagonal, A, L and the paths' record. Below the diagonal, the point is A."""
    root, at, stiffness, guide, _, steps = data
    z, A = point.reshape(root.shape)[: len(at)], point.reshape(root.shape).copy()
    log_diagonal, record = to_paths(z, np.full(len(z), steps[0]), stiffness, guide)
    for i, k in np.ndindex(z.shape):
        A[i, k] = root[i, k] * np.exp(-log_diagonal[i, k])
    return log_diagonal, A, solve(A, root, at), record


@kernel
def _given_density(data: Any, point: Floats) -> tuple[float, Floats]:
    _, at, _, _, freedom, steps = data
    log_diagonal, A, L, record = _given_factors(data, point)
    (size, count), d_L, weight = log_diagonal.shape, np.zeros(L.shape), 1 / steps[1] ** 2
    for i in range(size, len(L)):
        for k in range(count - 1):
            d_L[i, k] = weight * (L[i, k + 1] - L[i, k])
        for k in range(count - 1):
            d_L[i, k + 1] -= weight * (L[i, k + 1] - L[i, k])
    total = (L.ravel() @ d_L.ravel() - A.ravel() @ A.ravel()) / 2 - freedom * log_diagonal.sum()
    gradient = solve_backward(A, L, d_L, at) - A
    total += path_prior(record, -gradient[:size] * A[:size] - freedom, gradient[:size])[0]
    return total, gradient.ravel()


def learned_steps(rows: Floats, days: int, assets: pd.Index) -> Model:
    """Slow and fast waves of L itself: the best when neighbouring blocks share their evidence."""
    count, _, size = rows.shape
    pooled = _scatter_root(rows.reshape(-1, size)) / np.sqrt(count * days)
    root = _scatter_root(rows @ np.linalg.inv(pooled).T)
    moments = pack(root @ root.mT) / days
    row, column = (index[size:] for index in packed_order(size))
    scale = np.sqrt(moments[:size])
    guess = np.concatenate([np.log(scale), moments[size:] / scale[column]])
    curvature = np.r_[np.full(size, 2.0), (scale[row] ** -2).mean(axis=1)] * days
    waves, stiffness = cosine_waves(count)
    guide = Guide(waves, curvature, guess @ waves.T, np.zeros(len(guess)))
    data = (pack(root), positions(size), stiffness, guide, days)

    def describe(point: Floats, rng: np.random.Generator) -> Draw:
        walk, steps = _learned_walk(data, point)[0], _TYPICAL_STEP * np.exp(point[:2])
        return _describe(walk, steps, pooled, rng) | {"step": (("part",), steps)}

    coords = _pairs(assets) | {"part": ["log_diagonal", "below_diagonal"]}
    return Model(2 + guess.size, partial(_learned_density, data), describe, coords)


@kernel
def _learned_walk(data: Any, point: Floats) -> tuple[Floats, Any]:
    """Return the packed walk and its record. The point starts with the two log steps."""
    root, at, stiffness, guide, _ = data
    steps = _TYPICAL_STEP * np.exp(np.array([point[int(i >= len(at))] for i in range(len(root))]))
    return to_paths(point[2:].reshape(root.shape), steps, stiffness, guide)


@kernel
def _learned_density(data: Any, point: Floats) -> tuple[float, Floats]:
    (root, at, _, _, days), (walk, record) = data, _learned_walk(data, point)
    size, count, gradient = len(at), walk.shape[1], np.empty(len(point))
    L = walk.copy()
    for i, k in np.ndindex(size, count):
        L[i, k] = np.exp(walk[i, k])
    A = solve(L, root, at)
    d_walk = solve_backward(L, A, -A, at)
    for i, k in np.ndindex(size, count):
        d_walk[i, k] = d_walk[i, k] * L[i, k] - days
    total, d_steps, _ = path_prior(record, d_walk, gradient[2:].reshape(root.shape))
    gradient[0], gradient[1] = d_steps[:size].sum() - point[0], d_steps[size:].sum() - point[1]
    total -= days * walk[:size].sum() + (A.ravel() @ A.ravel() + point[:2] @ point[:2]) / 2
    return total, gradient


def _describe(walk: Floats, steps: Floats, unit: Floats, rng: np.random.Generator) -> Draw:
    """Return the posterior's variables, from a packed walk of returns whitened by `unit`."""
    size, (row, column) = len(unit), packed_order(len(unit))
    entries = np.vstack([walk.T, rng.normal(walk[:, -1], np.where(row == column, *steps))])
    entries[:, :size] = np.exp(entries[:, :size])
    L = np.zeros((len(entries), size, size))
    L[:, row, column] = entries
    L = unit @ L
    covariance = L @ L.mT.copy()  # without the copy NumPy picks a slower routine
    return {
        "covariance": (("block", "asset", "other_asset"), covariance[:-1]),
        "next_covariance": (("asset", "other_asset"), covariance[-1]),
        "log_diagonal": (("block", "asset"), walk[:size].T),
        "below_diagonal": (("block", "pair"), walk[size:].T),
    }


def _scatter_root(returns: Floats) -> Floats:
    """Lower-triangular C with C C' = R'R, which QR finds even when R'R is singular."""
    root = np.linalg.qr(returns, mode="r").mT
    return root * np.where(np.diagonal(root, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]


def _pairs(assets: pd.Index) -> dict[str, list[str]]:
    rows, columns = np.tril_indices(len(assets), -1)
    return {"pair": [f"{assets[i]}, {assets[j]}" for i, j in zip(rows, columns, strict=True)]}
