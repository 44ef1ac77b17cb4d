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
    link: Floats  # (path,): how far the first path can stand in for each other one


def cosine_waves(blocks: int) -> tuple[Floats, Floats]:
    """Return orthonormal cosines (rows), and their stiffness under a random walk of unit step.

    The first wave is constant, and its stiffness of zero is the walk's flat start.
    """
    stiffness = 4 * np.sin(np.pi * np.arange(blocks) / (2 * blocks)) ** 2
    return np.ascontiguousarray(fft.dct(np.eye(blocks), axis=0, norm="ortho")), stiffness


@kernel
def to_paths(z: Floats, steps: Floats, stiffness: Floats, guide: Guide) -> tuple[Floats, Any]:
    """Return the paths, (path, block), and a record for `path_prior`."""
    spread, amplitude = np.empty(z.shape), np.empty(z.shape)
    for p in range(len(z)):
        curvature, weight = guide.curvature[p], 1 / steps[p] ** 2
        for j in range(len(stiffness)):
            s = spread[p, j] = 1 / np.sqrt(curvature + weight * stiffness[j])
            amplitude[p, j] = s * (guide.guess[p, j] * curvature * s + z[p, j])
    for j, shift in enumerate(guide.link @ amplitude):
        amplitude[0, j] -= shift
    return amplitude @ guide.waves, (z, steps, stiffness, guide, amplitude, spread)


@kernel
def path_prior(record: Any, d_paths: Floats, d_z: Floats) -> tuple[float, Floats, Floats]:
    """Return the log prior of z, less its term in the stiffness alone, and pull back a gradient.

    From the likelihood's gradient in the paths, find the log posterior's in z, which is written
    to `d_z`, in each path's log step and in each wave's stiffness.
    """
    z, steps, stiffness, guide, amplitude, spread = record
    d_amplitude, d_precision, weights = d_paths @ guide.waves.T, np.empty(z.shape), 1 / steps**2
    d_shift = d_amplitude[0] - weights[0] * stiffness * amplitude[0]
    total, changes = 0.0, guide.waves.shape[1] - 1
    for p in range(len(z)):
        curvature, weight, link = guide.curvature[p], weights[p], guide.link[p]
        for j in range(len(stiffness)):
            a, s, precision = amplitude[p, j], spread[p, j], weight * stiffness[j]
            d = d_z[p, j] = s * (d_amplitude[p, j] - precision * a - link * d_shift[j])
            d_log_spread = d * (2 * guide.guess[p, j] * curvature * s + z[p, j]) + 1
            d_precision[p, j] = -(a**2 + s**2 * d_log_spread) / 2
            total -= precision * a**2 / 2
        total -= changes * np.log(steps[p])
    for start in range(0, z.size, 16):  # a logarithm for each would take most of the time
        total += np.log(spread.ravel()[start : start + 16].prod())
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
