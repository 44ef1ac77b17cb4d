"""A compiled short cut for minimum-variance problems that are many or large.

A general solver is slow to set up, and finds active limits one at a time. Here we guess
which weights sit at a limit, solve for the rest, and swap every guess that the KKT
conditions contradict. This may cycle, so it reports only answers that pass those
conditions, and leaves the rest, and every doubtful matrix, to `min_variance`.
"""

import numpy as np
from numba import njit

from e2e_lib._inputs import Floats

ROUNDS = 20
compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@compiled
def pivot_stack(stack: Floats, floor: Floats, cap: Floats, noise: float) -> Floats:
    """Return the weights for each matrix, or a row of NaN where they are in doubt."""
    count, size, _ = stack.shape
    weights, factor, everyone = np.empty((count, size)), np.empty((size, size)), np.arange(size)
    for row in range(count):
        cov, w = stack[row], weights[row]
        sound = _looks_sound(cov) and _cholesky(cov, everyone, 1 - noise, factor)
        if not (sound and _pivot(cov, floor, cap, w, factor)):
            w[:] = np.nan
    return weights


@compiled
def _looks_sound(cov: Floats) -> bool:
    """Whether `cov` is finite and symmetric, with variances of comparable size."""
    sound = True
    for i in range(len(cov)):
        sound &= 1e-6 * cov[0, 0] < cov[i, i] < 1e6 * cov[0, 0]
        for j in range(i):
            sound &= abs(cov[i, j] - cov[j, i]) <= 1e-9 * min(cov[i, i], cov[j, j])
    return sound


@compiled
def _cholesky(cov: Floats, names: np.ndarray, shrink: float, factor: Floats) -> bool:
    """Factor the block of `names`, diagonal times `shrink`; the diagonal is stored inverted."""
    for j in range(len(names)):
        pivot = shrink * cov[names[j], names[j]]
        for k in range(j):
            pivot -= factor[j, k] ** 2
        if not pivot > 0:
            return False
        factor[j, j] = 1 / np.sqrt(pivot)
        for i in range(j + 1, len(names)):
            total = cov[names[i], names[j]]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = total * factor[j, j]
    return True


@compiled
def _pivot(cov: Floats, floor: Floats, cap: Floats, w: Floats, factor: Floats) -> bool:
    """Fill `w`, and say whether it is optimal. `factor` is scratch space."""
    size = len(w)
    held = np.zeros(size, np.int64)  # -1 at the floor, +1 at the cap, 0 free
    free, sides = np.empty(size, np.int64), np.empty((2, size))
    for _ in range(ROUNDS + size // 20):
        count, budget = 0, 1.0
        for i in range(size):
            w[i] = 0.0 if held[i] == 0 else floor[i] if held[i] < 0 else cap[i]
            budget -= w[i]
            free[count] = i
            count += held[i] == 0
        if count == 0 or not _cholesky(cov, free[:count], 1.0, factor):
            return False

        # Every free asset adds the same marginal variance, `level`; the budget fixes it.
        norm = 0.0
        for i in range(count):
            one, pull = 1.0, _marginal(cov, free[i], w)
            for k in range(i):
                one -= factor[i, k] * sides[0, k]
                pull -= factor[i, k] * sides[1, k]
            sides[0, i], sides[1, i] = one * factor[i, i], pull * factor[i, i]
            norm += sides[0, i] ** 2
            budget += sides[0, i] * sides[1, i]
        level = budget / norm
        for i in range(count - 1, -1, -1):
            total = level * sides[0, i] - sides[1, i]
            for k in range(i + 1, count):
                total -= factor[k, i] * w[free[k]]
            w[free[i]] = total * factor[i, i]

        # Holding weights only on the side that is overshot more keeps the budget within reach.
        under = over = 0.0
        for i in range(size):
            under, over = under + max(floor[i] - w[i], 0.0), over + max(w[i] - cap[i], 0.0)
        settled = under == over == 0
        for i in range(size):
            if w[i] < floor[i] if under > over else w[i] > cap[i]:
                held[i] = -1 if under > over else 1
            elif held[i] and floor[i] < cap[i] and held[i] * (_marginal(cov, i, w) - level) > 0:
                held[i], settled = 0, False
        if settled:
            return True
    return False


@compiled
def _marginal(cov: Floats, i: int, w: Floats) -> float:
    total = 0.0
    for j in range(len(w)):
        total += cov[i, j] * w[j]
    return total
