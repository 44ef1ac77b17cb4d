"""One model behind four: a few paths through time stretch a constant covariance.

In block k, returns divided by their root mean square have the covariance

    D_k B E_k Ω E_k B' D_k.

The columns of B are portfolios and Ω is their constant covariance. The diagonal matrices D_k and
E_k scale assets and portfolios; their logarithms are sums of paths through time. A `Layout`
says which. Ω has an inverse-Wishart prior, so it is integrated out before sampling and drawn
exactly afterwards: the sampler sees only the paths and a handful of scalars.

Plugged in: B, the shape of Ω's prior, and the `shares`. Estimated: Ω, the strength and level of
its prior, the paths, their step sizes and, for a Gaussian process, its length and jitter.
"""

from functools import partial
from math import lgamma
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from e2e_lib._inputs import Floats
from e2e_lib.risk.sampled import paths
from e2e_lib.risk.sampled.layouts import Layout
from e2e_lib.risk.sampled.nuts import Draw, Model, kernel

# The first path is common to all assets, the second is the market's, and the rest share a step.
PATHS = ["common", "market", "own"]
SCALARS = ["strength", "level", "length", "jitter"]  # these follow the three steps in a point
# Log-normal priors of the three steps, the strength for each asset, the level and the length.
MEDIANS = (0.15, 0.15, 0.1, 1.0, 1.0, 4.0)
SPREADS = (0.7, 0.7, 0.7, 1.0, 1.0, 0.7)
_WILDEST_DAY = 25  # as a multiple of the forecast variance: one day must not set the calibration


class Data(NamedTuple):
    """All that the density needs."""

    roots: Floats  # (block, row, asset), with roots' roots the block's scatter matrix
    days: int  # in a block
    layout: Layout
    log_det_target: float
    guide: paths.Guide  # without the constant wave: Ω holds the levels
    walk_stiffness: Floats
    lag_weights: Floats  # empty for a random walk


def structured(rows: Floats, days: int, layout: Layout, process: bool) -> Model:
    """Build the model from `ordinary_moves`, of shape (block, row, asset)."""
    count, unit = len(rows), np.sqrt((rows**2).sum(axis=1).mean(axis=0) / days)
    rows = rows / unit
    roots = np.linalg.qr(rows, mode="r")
    roots = np.ascontiguousarray(roots[:, roots.any(axis=(0, 2))])  # rows of zeros only cost time
    layout, information = _separate_paths(layout, (roots.mT @ roots).mean(axis=0) / days)
    waves, stiffness = (part[1:] for part in paths.cosine_waves(count))
    guess, link = np.zeros((len(information), count - 1)), np.r_[0, information[0, 1:]]
    guide = paths.Guide(waves, days * np.diag(information), guess, days * link)
    weights = paths.lag_weights(waves) if process else np.empty((0, 0))
    data = Data(roots, days, layout, np.linalg.slogdet(layout.target)[1], guide, stiffness, weights)

    def describe(point: Floats, rng: np.random.Generator) -> Draw:
        """Complete a point with Ω and the paths' next values, in the user's units."""
        scalars, past, (_, steps, *_), _ = _unpack(point, data)
        mean, spread = past[-1], 1.0
        if process:
            mean, spread = paths.next_value(past, paths.matern_variogram(count, *scalars[5:])[0])
        log_d, log_e, _ = _log_scales(np.vstack([past, rng.normal(mean, spread * steps)]), layout)
        before, scale, _, _ = _update(log_d, log_e, scalars, data)
        root = _inverse_wishart_root(before + count * days, scale, rng)
        root = (unit * np.exp(log_d))[..., None] * (layout.basis * np.exp(log_e)[:, None] @ root)
        covariance = root @ root.mT.copy()
        return {
            "covariance": (("block", "asset", "other_asset"), covariance[:-1]),
            "next_covariance": (("asset", "other_asset"), covariance[-1]),
            "step": (("path",), scalars[:3]),
            **{name: ((), value) for name, value in zip(SCALARS, scalars[3:], strict=False)},
        }

    def risk_multiple(point: Floats) -> float:
        """Hold in each block the portfolio of the block before, with its own days left out of Ω."""
        scalars, past, _, _ = _unpack(point, data)
        log_d, log_e, _ = _log_scales(past, layout)
        _, scale, _, undone = _update(log_d, log_e, scalars, data)
        undone = undone.reshape(roots.shape)[1:]
        omega = (scale - undone.mT @ undone) / (scalars[3] + (count - 1) * days)
        maps = np.exp(log_d[:-1, :, None] + log_e[:-1, None]) * layout.basis
        forecast = maps @ omega @ maps.mT
        weights = np.linalg.solve(forecast, 1 / unit[:, None])
        surprise = (rows[1:] @ weights) ** 2 / (weights.mT @ forecast @ weights)
        return surprise.clip(max=_WILDEST_DAY).sum() / ((count - 1) * days)

    size = guess.size + (7 if process else 5)
    return Model(size, partial(_density, data), describe, {"path": PATHS}, risk_multiple)


@kernel
def _density(data: Data, point: Floats) -> tuple[float, Floats]:
    scalars, values, record, table = _unpack(point, data)
    log_d, log_e, stretch = _log_scales(values, data.layout)
    gradient = np.zeros(len(point))
    if point[3] > 12:  # the prior ends here: a larger strength drowns the data in rounding error
        return -np.inf, gradient
    total, d_log_d, d_log_e = _likelihood(log_d, log_e, scalars, data, gradient)

    d_log_e = d_log_e - (d_log_d / stretch) @ data.layout.shares.T * np.exp(2 * log_e)
    d_paths = data.layout.on_assets @ d_log_d.T + data.layout.on_basis @ d_log_e.T
    d_z = gradient[len(scalars) :].reshape(data.guide.guess.shape)
    prior, d_steps, d_stiffness = paths.path_prior(record, d_paths, d_z)
    gradient[0], gradient[1], gradient[2] = d_steps[0], d_steps[1], d_steps[2:].sum()
    for j in range(table.shape[1]):  # a process's stiffness is 1 / table[0]
        prior -= len(d_z) / 2 * np.log(table[0, j])
        d_variance = -(d_stiffness[j] / table[0, j] + len(d_z) / 2) / table[0, j]
        gradient[5] += d_variance * table[1, j]
        gradient[6] += d_variance * table[2, j]
    for i in range(len(scalars)):
        if i < len(SPREADS):
            prior -= point[i] ** 2 / 2
            gradient[i] = SPREADS[i] * gradient[i] - point[i]
        else:  # the jitter is Beta(2, 2)
            prior += 2 * np.log(scalars[i] * (1 - scalars[i]))
            gradient[i] += 2 - 4 * scalars[i]
    return total + prior, gradient


@kernel
def _likelihood(
    log_d: Floats, log_e: Floats, scalars: Floats, data: Data, d_log_scalars: Floats
) -> tuple[float, Floats, Floats]:
    """Return the log likelihood with Ω integrated out, and its gradients in log D and log E."""
    (count, _, size), strength, level = data.roots.shape, scalars[3], scalars[4]
    before, scale, without_d, undone = _update(log_d, log_e, scalars, data)
    after = before + count * data.days
    log_det_before = size * np.log(before * level) + data.log_det_target
    log_det_after = _invert(scale)
    total = (before * log_det_before - after * log_det_after) / 2
    d_log_scalars[4] = before * (size - after * level * (scale * data.layout.target).sum()) / 2
    d_before = (log_det_before - log_det_after) / 2 + d_log_scalars[4] / before
    for i in range(size):
        for sign, x in ((1, (after - i) / 2), (-1, (before - i) / 2)):
            total += sign * lgamma(x)
            d_before += sign * (lgamma(x + 5e-4) - lgamma(x - 5e-4)) / 2e-3  # Numba has no digamma
    total, d_log_scalars[3] = total - data.days * (log_d + log_e).sum(), strength * d_before
    pull = undone @ (after * scale)
    d_log_e = _block_sums(pull, undone, count) - data.days
    pull = _shrink(pull, log_e, count) @ data.layout.basis.T
    return total, _block_sums(pull, without_d, count) - data.days, d_log_e


@kernel
def _unpack(point: Floats, data: Data) -> tuple[Floats, Floats, Any, Floats]:
    """Return the scalars, the paths (block, path), their record, and a process's wave variances."""
    scalars = np.empty(len(point) - data.guide.guess.size)
    for i in range(len(scalars)):
        logistic = 1 / (1 + np.exp(-point[i]))
        scalars[i] = MEDIANS[i] * np.exp(SPREADS[i] * point[i]) if i < len(MEDIANS) else logistic
    scalars[3] *= data.roots.shape[2]
    table, stiffness = data.lag_weights, data.walk_stiffness
    if table.size:
        table = paths.matern_variogram(len(table), scalars[5], scalars[6]) @ table
        stiffness = 1 / table[0]
    z = point[len(scalars) :].reshape(data.guide.guess.shape)
    steps = np.array([scalars[min(p, 2)] for p in range(len(z))])
    values, record = paths.to_paths(z, steps, stiffness, data.guide)
    return scalars, values.T.copy(), record, table


@kernel
def _log_scales(values: Floats, layout: Layout) -> tuple[Floats, Floats, Floats]:
    """Return log D, log E and the stretch of variances that D offsets, a row for each block."""
    log_e = values @ layout.on_basis
    stretch = 1 + (np.exp(2 * log_e) - 1) @ layout.shares
    return values @ layout.on_assets - np.log(stretch) / 2, log_e, stretch


@kernel
def _update(
    log_d: Floats, log_e: Floats, scalars: Floats, data: Data
) -> tuple[float, Floats, Floats, Floats]:
    """Return Ω's prior freedom and posterior scale, and the roots with D, then all, undone."""
    count, _, size = data.roots.shape
    without_d = _shrink(data.roots.reshape(-1, size), log_d, count)
    undone = _shrink(without_d @ data.layout.basis, log_e, count)
    before = size + 1 + scalars[3]
    return before, before * scalars[4] * data.layout.target + undone.T @ undone, without_d, undone


@kernel
def _shrink(rows: Floats, log_scale: Floats, count: int) -> Floats:
    """Divide the rows of each of `count` blocks by that block's scales."""
    result, factor, each = np.empty(rows.shape), np.exp(-log_scale), len(rows) // count
    for t in range(len(rows)):
        for i in range(rows.shape[1]):
            result[t, i] = rows[t, i] * factor[t // each, i]
    return result


@kernel
def _block_sums(first: Floats, second: Floats, count: int) -> Floats:
    """Add up the products of two arrays over the rows of each of `count` blocks."""
    sums, each = np.zeros((count, first.shape[1])), len(first) // count
    for t in range(len(first)):
        for i in range(first.shape[1]):
            sums[t // each, i] += first[t, i] * second[t, i]
    return sums


@kernel
def _invert(matrix: Floats) -> float:
    """Invert in place by Gauss-Jordan, and return the log determinant.

    Where LAPACK would raise, this gives NaN, which the sampler takes for a divergence.
    """
    log_det = 0.0
    for k in range(len(matrix)):
        pivot, matrix[k, k] = matrix[k, k], 1.0
        log_det += np.log(pivot)
        row = matrix[k] / pivot
        for i in range(len(matrix)):
            factor, matrix[i, k] = matrix[i, k], 0.0
            for j in range(len(matrix)):
                matrix[i, j] = row[j] if i == k else matrix[i, j] - factor * row[j]
    return log_det


def _separate_paths(layout: Layout, covariance: Floats) -> tuple[Layout, Floats]:
    """Rotate the paths that share a step onto axes that the data see separately.

    Also return one day's Fisher information about the paths, where all of them are zero.
    """
    root = np.linalg.cholesky(covariance)
    moved = (layout.on_assets - layout.on_basis @ layout.shares)[:, :, None] * root
    moved += (layout.basis * layout.on_basis[:, None]) @ (layout.basis.T @ root)
    change = np.linalg.inv(root) @ moved
    change = (change + change.mT).reshape(len(change), -1)
    information = change @ change.T / 2
    rest = information - np.outer(information[0], information[0]) / information[0, 0]
    axes = block_diag(np.eye(2), np.linalg.eigh(rest[2:, 2:])[1].T)
    layout = layout._replace(on_assets=axes @ layout.on_assets, on_basis=axes @ layout.on_basis)
    # One memory order for every layout, so that one compilation serves them all.
    return Layout(*map(np.ascontiguousarray, layout)), axes @ information @ axes.T


def _inverse_wishart_root(freedom: float, scale: Floats, rng: np.random.Generator) -> Floats:
    """Return R with R R' inverse-Wishart, by Bartlett's construction (SciPy's gives only R R')."""
    bartlett = np.tril(rng.normal(size=scale.shape), -1)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(freedom - np.arange(len(scale)))))
    return np.linalg.solve(bartlett, np.linalg.cholesky(scale).T).T
