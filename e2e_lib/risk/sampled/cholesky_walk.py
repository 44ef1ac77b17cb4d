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
from e2e_lib.risk.sampled.nuts import Draw, Model, covariances, kernel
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
    return _model(root.size, partial(_evaluate_given, data), np.eye(size), assets)


@kernel
def _evaluate_given(data: Any, point: Floats) -> tuple[float, Floats, Any]:
    """The point holds the paths' z for L's log diagonal, and then A below its diagonal."""
    root, at, stiffness, guide, freedom, steps = data
    size, count, A = len(at), root.shape[1], point.reshape(root.shape).copy()
    z = point.reshape(root.shape)[:size]
    log_diagonal, record = to_paths(z, np.full(size, steps[0]), stiffness, guide)
    for i, k in np.ndindex(size, count):
        A[i, k] = root[i, k] * np.exp(-log_diagonal[i, k])
    L, d_L, weight = solve(A, root, at), np.zeros(A.shape), 1 / steps[1] ** 2
    for i in range(size, len(L)):
        for k in range(count - 1):
            d_L[i, k] = weight * (L[i, k + 1] - L[i, k])
        for k in range(count - 1):
            d_L[i, k + 1] -= weight * (L[i, k + 1] - L[i, k])
    total = (L.ravel() @ d_L.ravel() - A.ravel() @ A.ravel()) / 2 - freedom * log_diagonal.sum()
    gradient = solve_backward(A, L, d_L, at) - A
    total += path_prior(record, -gradient[:size] * A[:size] - freedom, gradient[:size])[0]
    return total, gradient.ravel(), (L, steps)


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
    return _model(2 + guess.size, partial(_evaluate_learned, data), pooled, assets)


@kernel
def _evaluate_learned(data: Any, point: Floats) -> tuple[float, Floats, Any]:
    """The point holds the two log steps, and then the paths' z for every entry of L."""
    root, at, stiffness, guide, days = data
    size, count, gradient = len(at), root.shape[1], np.empty(len(point))
    steps = _TYPICAL_STEP * np.exp(point[:2])
    each = np.array([steps[int(i >= size)] for i in range(len(root))])
    L, record = to_paths(point[2:].reshape(root.shape), each, stiffness, guide)
    total = -days * L[:size].sum()
    for i, k in np.ndindex(size, count):  # on the diagonal, it is the logarithm that walks
        L[i, k] = np.exp(L[i, k])
    A = solve(L, root, at)
    d_walk = solve_backward(L, A, -A, at)
    for i, k in np.ndindex(size, count):
        d_walk[i, k] = d_walk[i, k] * L[i, k] - days
    prior, d_steps, _ = path_prior(record, d_walk, gradient[2:].reshape(root.shape))
    gradient[0], gradient[1] = d_steps[:size].sum() - point[0], d_steps[size:].sum() - point[1]
    total += prior - (A.ravel() @ A.ravel() + point[:2] @ point[:2]) / 2
    return total, gradient, (L, steps)


def _model(unknowns: int, evaluate: Any, unit: Floats, assets: pd.Index) -> Model:
    """Finish either model, whose packed factors are those of returns whitened by `unit`."""
    size, (row, column) = len(unit), packed_order(len(unit))

    def describe(state: Any, rng: np.random.Generator) -> Draw:
        packed, steps = state
        last, change = packed[:, -1], rng.normal(size=len(row)) * np.where(row == column, *steps)
        L = np.zeros((packed.shape[1] + 1, size, size))
        L[:-1, row, column] = packed.T
        L[-1, row, column] = np.where(row == column, last * np.exp(change), last + change)
        return covariances(unit @ L) | {
            "log_diagonal": (("block", "asset"), np.log(packed[:size].T)),
            "below_diagonal": (("block", "pair"), packed[size:].T),
            "step": (("part",), steps),
        }

    pairs = [f"{assets[i]}, {assets[j]}" for i, j in zip(row[size:], column[size:], strict=True)]
    coords = {"pair": pairs, "part": ["log_diagonal", "below_diagonal"]}
    return Model(unknowns, evaluate, describe, coords)


def _scatter_root(returns: Floats) -> Floats:
    """Lower-triangular C with C C' = R'R, which QR finds even when R'R is singular."""
    root = np.linalg.qr(returns, mode="r").mT
    return root * np.where(np.diagonal(root, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]
