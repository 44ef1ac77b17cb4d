"""Priors for paths through time, as sums of cosine waves with independent normal amplitudes.

A wave's *stiffness* is its amplitude's prior precision at unit step. The sampler does not move the
amplitudes themselves, whose spread changes with the step, but coordinates z that a normal
approximation says are independent and of unit spread. That is an exact change of variables: a
poor approximation costs only time.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from e2e_lib._inputs import Floats
from e2e_lib.risk.sampled.nuts import kernel


class Guide(NamedTuple):
    """A normal approximation to the likelihood of the amplitudes, which are (path, wave)."""

    waves: Floats  # (wave, block)
    curvature: Floats  # (path,): the precision that the data give
    guess: Floats  # (path, wave): where the likelihood peaks
    link: Floats  # (path,): the cross-precision with the first path, and zero for that one


def cosine_waves(blocks: int) -> tuple[Floats, Floats]:
    """Return orthonormal cosines (rows), and their stiffness under a random walk of unit step.

    The first wave is constant, and its stiffness of zero is the walk's flat start.
    """
    stiffness = 4 * np.sin(np.pi * np.arange(blocks) / (2 * blocks)) ** 2
    return np.ascontiguousarray(fft.dct(np.eye(blocks), axis=0, norm="ortho")), stiffness


@kernel
def to_paths(z: Floats, steps: Floats, stiffness: Floats, guide: Guide) -> tuple[Floats, Any]:
    """Return the paths, (path, block), and a record for `path_prior`."""
    spread, amplitude, link = np.empty(z.shape), np.empty(z.shape), guide.link
    first = 1 / (guide.curvature[0] + stiffness / steps[0] ** 2)
    for p in range(len(z)):
        curvature, weight, shared = guide.curvature[p], 1 / steps[p] ** 2, link[p] ** 2
        for j in range(len(first)):
            s = spread[p, j] = 1 / np.sqrt(curvature + weight * stiffness[j] - shared * first[j])
            amplitude[p, j] = s * (guide.guess[p, j] * curvature * s + z[p, j])
    # The first path can stand in for others, so it is measured from its regression on them.
    for j, shift in enumerate(link @ amplitude):
        amplitude[0, j] -= first[j] * shift
    return amplitude @ guide.waves, (z, steps, stiffness, guide, amplitude, spread, first)


@kernel
def path_prior(record: Any, d_paths: Floats, d_z: Floats) -> tuple[float, Floats, Floats]:
    """Return the log prior of z, less its term in the stiffness alone, and pull back a gradient.

    From the likelihood's gradient in the paths, find the log posterior's in z, which is written
    to `d_z`, in each path's log step and in each wave's stiffness.
    """
    z, steps, stiffness, guide, amplitude, spread, first = record
    d_amplitude, changes = d_paths @ guide.waves.T, guide.waves.shape[1] - 1
    d_shift = first * (d_amplitude[0] - stiffness / steps[0] ** 2 * amplitude[0])
    d_precision = np.empty(z.shape)
    for p in range(len(z)):
        curvature, weight, link = guide.curvature[p], 1 / steps[p] ** 2, guide.link[p]
        for j in range(len(first)):
            a, s = amplitude[p, j], spread[p, j]
            d = d_z[p, j] = s * (d_amplitude[p, j] - weight * stiffness[j] * a - link * d_shift[j])
            d_precision[p, j] = (
                -s * s * (d * (guide.guess[p, j] * curvature * s + z[p, j] / 2) + 0.5)
            )
    via_links = first * (first * (guide.link**2 @ d_precision) + d_shift * (guide.link @ amplitude))
    for j in range(len(first)):
        d_precision[0, j] += via_links[j]
    energy, weights, flat = amplitude**2 / 2, 1 / steps**2, spread.ravel()
    total = -weights @ energy @ stiffness - changes * np.log(steps).sum()
    for start in range(0, len(flat), 16):  # a logarithm for each would take most of the time
        total += np.log(flat[start : start + 16].prod())
    d_precision = d_precision - energy
    return total, -2 * weights * (d_precision @ stiffness) - changes, weights @ d_precision


@kernel
def variogram(lags: int, shape: Floats) -> Floats:
    """Return the variance of a path's change over 1 to `lags` blocks, at unit step.

    An empty `shape` gives a random walk. Otherwise it holds the length of a Matérn 3/2 process
    and the odds of white noise, the jitter, to that process in the change over one block.
    """
    distance = np.arange(1.0, lags + 1)
    if not len(shape):
        return distance
    u = np.sqrt(3) / shape[0] * distance
    smooth = 1 - (1 + u) * np.exp(-u)
    return (shape[1] + smooth / smooth[0]) / (shape[1] + 1)


def lag_weights(waves: Floats) -> Floats:
    """Return the matrix that takes a variogram to the variances of waves that average zero."""
    return -np.array([(waves[:, :-d] * waves[:, d:]).sum(axis=1) for d in range(1, waves.shape[1])])


def next_value(paths: Floats, variogram: Floats) -> tuple[Floats, float]:
    """Forecast paths of unit step one block ahead: their means, and the standard deviation.

    `paths` is (block, path), and `variogram` covers a lag for each block. Measured from the last
    block, past and future values are jointly normal, so this is a linear regression.
    """
    times, variogram = np.r_[1 - len(paths) : 0, 1], np.r_[0, variogram]
    own = variogram[np.abs(times)]
    covariance = (own + own[:, None] - variogram[np.abs(times - times[:, None])]) / 2
    slopes = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
    spread = np.sqrt(1 - slopes @ covariance[:-1, -1])
    return paths[-1] + slopes @ (paths[:-1] - paths[-1]), spread


def without_hindsight(paths: Floats, steps: Floats, information: Floats) -> Floats:
    """Return the values of all blocks but the last, as they would have been estimated at the time.

    Fitted paths, (block, path), lean toward what came next. This undoes one step of the Kalman
    smoother for random walks, of which each block gives the same Fisher `information`.
    """
    # For a single path, the lean is the estimate's variance over the step's.
    seen, axes = np.linalg.eigh(steps[:, None] * information * steps)
    lean = axes * (np.sqrt(1 / 4 + 1 / seen) - 1 / 2) @ axes.T
    return paths[:-1] - np.diff(paths / steps, axis=0) @ lean * steps
