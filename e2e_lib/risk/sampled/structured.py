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
from scipy import linalg, stats

from e2e_lib._inputs import Floats
from e2e_lib.risk.sampled import paths
from e2e_lib.risk.sampled.layouts import Layout
from e2e_lib.risk.sampled.nuts import Draw, Model, covariances, kernel

# The first path is common to all assets, the second is the market's, and the rest share a step.
PATHS = ["common", "market", "own"]
# Log-normal priors of the scalars: the three steps, the strength for each asset, the level and,
# for a process, its length and the odds of its jitter.
MEDIANS = np.array([0.15, 0.15, 0.1, 1.0, 1.0, 4.0, 1.0])
SPREADS = np.array([0.7, 0.7, 0.7, 1.0, 1.0, 0.7, 1.1])
_WILDEST_DAY = 50  # as a multiple of the forecast variance: one day must not set the calibration


class Data(NamedTuple):
    """All that the density needs."""

    roots: Floats  # square roots of the blocks' scatter matrices, side by side
    days: int  # in a block
    layout: Layout
    guide: paths.Guide  # without the constant wave: Ω holds the levels
    lag_weights: Floats


def structured(rows: Floats, days: int, layout: Layout, process: bool) -> Model:
    """Build the model from `ordinary_moves`, of shape (block, row, asset)."""
    count, unit = len(rows), np.sqrt((rows**2).sum(axis=1).mean(axis=0) / days)
    roots = np.hstack(list(np.linalg.qr(rows / unit, mode="r")))
    roots = np.ascontiguousarray(roots[roots.any(axis=1)])  # rows of zeros only cost time
    layout, information = _separate_paths(layout, roots, days)
    waves = paths.cosine_waves(count)[0][1:]
    guess, link = np.zeros((len(information), count - 1)), np.r_[0, information[0, 1:]]
    guide = paths.Guide(waves, information.diagonal().copy(), guess, link)
    data = Data(roots, days, layout, guide, paths.lag_weights(waves))

    def stretches(values: Floats) -> Floats:
        """Return D B E, in the user's units, for each row of the paths' values."""
        log_d, log_e, _ = _log_scales(values, layout)
        return (unit * np.exp(log_d))[..., None] * layout.basis * np.exp(log_e)[:, None]

    def describe(state: Any, rng: np.random.Generator) -> Draw:
        """Complete a draw with Ω and the paths' next values."""
        scalars, steps, past, freedom, scale = state
        mean, spread, shape = past[-1], 1.0, {}
        if process:
            mean, spread = paths.next_value(past, paths.variogram(count, scalars[5:]))
            shape = {"length": ((), scalars[5]), "jitter": ((), scalars[6] / (1 + scalars[6]))}
        omega = stats.invwishart.rvs(freedom, scale, random_state=rng)
        root = stretches(np.vstack([past, rng.normal(mean, spread * steps)]))
        return covariances(root @ np.linalg.cholesky(omega)) | {
            "step": (("path",), scalars[:3]),
            "strength": ((), scalars[3]),
            "level": ((), scalars[4]),
            **shape,
        }

    def risk_multiple(state: Any) -> float:
        """Hold in each block a portfolio whose paths and Ω have not seen that block's days."""
        scalars, steps, past, _, scale = state
        undone = rows[1:] @ np.linalg.inv(stretches(past[1:])).mT
        omega = (scale - undone.mT @ undone) / (scalars[3] + (count - 1) * days)
        known = stretches(paths.without_hindsight(past, steps, information))
        weights = np.linalg.solve(known @ omega @ known.mT, np.ones((len(unit), 1)))
        surprise = (rows[1:] @ weights) ** 2 / weights.sum(axis=1, keepdims=True)
        return surprise.clip(max=_WILDEST_DAY).sum() / ((count - 1) * days)

    size = guide.guess.size + (7 if process else 5)
    return Model(size, partial(_evaluate, data), describe, {"path": PATHS}, risk_multiple)


@kernel
def _evaluate(data: Data, point: Floats) -> tuple[float, Floats, Any]:
    """The point holds the scalars' logarithms, standardised, and then the paths' z."""
    layout, guide, first = data.layout, data.guide, len(point) - data.guide.guess.size
    scalars = MEDIANS[:first] * np.exp(SPREADS[:first] * point[:first])
    scalars[3] *= len(layout.basis)
    z, lags = point[first:].reshape(guide.guess.shape), len(guide.waves)
    steps = np.array([scalars[min(p, 2)] for p in range(len(z))])
    stiffness = 1 / (paths.variogram(lags, scalars[5:]) @ data.lag_weights)
    values, record = paths.to_paths(z, steps, stiffness, guide)
    past, gradient = values.T.copy(), np.zeros(len(point))
    log_d, log_e, stretch = _log_scales(past, layout)
    total, d_log_d, d_log_e, freedom, scale = _likelihood(log_d, log_e, scalars, data, gradient)

    d_log_e = d_log_e - (d_log_d / stretch) @ layout.shares.T * np.exp(2 * log_e)
    d_paths = layout.on_assets @ d_log_d.T + layout.on_basis @ d_log_e.T
    d_z = gradient[first:].reshape(z.shape)
    prior, d_steps, d_stiffness = paths.path_prior(record, d_paths, d_z)
    prior += (len(z) * np.log(stiffness).sum() - point[:first] @ point[:first]) / 2
    gradient[0], gradient[1], gradient[2] = d_steps[0], d_steps[1], d_steps[2:].sum()
    d_variance = -stiffness * (stiffness * d_stiffness + len(z) / 2)
    for i in range(first):
        if i >= 5:  # central differences, since an inexact gradient biases no draw
            nudge = np.exp(1e-4 * (np.arange(5, first) == i))
            up, down = scalars[5:] * nudge, scalars[5:] / nudge
            change = paths.variogram(lags, up) - paths.variogram(lags, down)
            gradient[i] = change @ data.lag_weights @ d_variance / 2e-4
        gradient[i] = SPREADS[i] * gradient[i] - point[i]
    if point[3] > 12:  # the prior ends here: a larger strength drowns the data in rounding error
        prior = -np.inf
    return total + prior, gradient, (scalars, steps, past, freedom, scale)


@kernel
def _log_scales(values: Floats, layout: Layout) -> tuple[Floats, Floats, Floats]:
    """Return log D, log E and the stretch of variances that D offsets, a row for each block."""
    log_e = values @ layout.on_basis
    stretch = 1 + (np.exp(2 * log_e) - 1) @ layout.shares
    return values @ layout.on_assets - np.log(stretch) / 2, log_e, stretch


@kernel
def _likelihood(
    log_d: Floats, log_e: Floats, scalars: Floats, data: Data, d_log_scalars: Floats
) -> tuple[float, Floats, Floats, float, Floats]:
    """Integrate Ω out: the log likelihood, its gradients in log D and log E, and Ω's posterior."""
    shape, (count, size), basis = data.roots.shape, log_d.shape, data.layout.basis
    without_d, undo_e = data.roots * np.exp(-log_d).ravel(), np.exp(-log_e).ravel()
    undone = ((without_d.reshape(-1, size) @ basis).reshape(shape) * undo_e).reshape(-1, size)
    before = size + 1 + scalars[3]
    after, prior_scale = before + count * data.days, before * scalars[4] * data.layout.target
    scale = prior_scale + undone.T @ undone
    log_det_before, log_det_after = np.linalg.slogdet(prior_scale)[1], np.linalg.slogdet(scale)[1]
    total = (before * log_det_before - after * log_det_after) / 2
    total -= data.days * (log_d + log_e).sum()

    precision = after * np.linalg.inv(scale)
    d_log_scalars[4] = (before * size - (precision * prior_scale).sum()) / 2
    d_before = (log_det_before - log_det_after) / 2 + d_log_scalars[4] / before
    for i in range(size):
        for sign, x in ((1, (after - i) / 2), (-1, (before - i) / 2)):
            total += sign * lgamma(x)
            d_before += sign * (lgamma(x + 5e-4) - lgamma(x - 5e-4)) / 2e-3  # Numba has no digamma
    d_log_scalars[3] = scalars[3] * d_before
    pull, ones = (undone @ precision.T).reshape(shape), np.ones(shape[0])
    d_log_e = ones @ (pull * undone.reshape(shape)) - data.days
    pull = ((pull * undo_e).reshape(-1, size) @ basis.T).reshape(shape)
    d_log_d = ones @ (pull * without_d) - data.days
    return total, d_log_d.reshape(count, size), d_log_e.reshape(count, size), after, scale


def _separate_paths(layout: Layout, roots: Floats, days: int) -> tuple[Layout, Floats]:
    """Rotate the paths that share a step onto axes that the data see separately.

    Also return one block's Fisher information about the paths, where all of them are zero.
    """
    root = np.linalg.qr(roots.reshape(-1, len(layout.basis)), mode="r").T
    moved = (layout.on_assets - layout.on_basis @ layout.shares)[:, :, None] * root
    moved += (layout.basis * layout.on_basis[:, None]) @ (layout.basis.T @ root)
    change = np.linalg.inv(root) @ moved
    change = (change + change.mT).reshape(len(change), -1)
    information = days * change @ change.T / 2
    rest = information - np.outer(information[0], information[0]) / information[0, 0]
    axes = linalg.block_diag(np.eye(2), np.linalg.eigh(rest[2:, 2:])[1].T)
    layout = layout._replace(on_assets=axes @ layout.on_assets, on_basis=axes @ layout.on_basis)
    # One memory order for every layout, so that one compilation serves them all.
    return Layout(*map(np.ascontiguousarray, layout)), axes @ information @ axes.T
