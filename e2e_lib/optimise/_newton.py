"""Compiled kernels of the portfolio layer: Newton's method on the dual, and its adjoint.

Stack the scaled factor loadings and the constraints as the rows of M, and give each row a
multiplier y. Every name then solves a problem of its own, and y is right when

    M w(y) = target(y) = b + slack * y,

where a factor has b = 0, and a constraint has no slack. The residual M w - target is the gradient
of the concave, piecewise quadratic dual function. A row's `room` is how far its multiplier may
fall: y itself for an inequality, and inf for any other. A row with no room may stay below target.

A name's `reach` is 1 / curvature. Its `give`, the weight that it gains per unit of forecast, is
its reach if it is free, and zero if it is at a limit or in its no-trade zone.
Everything is written as loops over names, which numba compiles quickly and vectorises.
The kernels take a `Problem` and a `Solution` as plain tuples.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from e2e_lib._inputs import Floats

TOLERANCE = 1e-13  # on the residual, relative to the sum of absolute weights
TINY_PIVOT = 1e-13
FARTHEST = 1e8  # beyond this, a long step's round-off could pass for a solution
MOST_STEPS = 2000  # ordinary problems take 2 to 6; nearly linear ones can take hundreds
STUCK = "the constraints leave almost no room, or the forecast is far too large for the variances"

# Reordering sums lets them vectorise. Full fastmath would also assume that limits are finite.
# The kernels allocate nothing, so they can do without reference counts (`_nrt`), which are slow.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_compile = numba.njit(cache=True, nogil=True, _nrt=False, **_OPTIONS)  # type: ignore[call-overload]
_inline = numba.njit(inline="always", **_OPTIONS)  # at 100 names, passing arrays is a real cost


class Problem(NamedTuple):
    """The fixed part of a portfolio problem: one for every period, or one for each."""

    M: Floats  # (rows, N and padding): B', A and G, each row scaled; period after period
    by_row: Floats  # (4, rows): b, slack, the scale of a pivot when no name is free, first room
    width: int  # the most rows of any period
    spans: np.ndarray  # (periods, 2): where a period's rows start and stop
    by_name: Floats  # (periods, 5, N): 1 / (gamma D + 2 kappa), kappa, cost, lower, upper
    returns: Floats  # (periods, N), with which holdings drift; one row means no drift


class Solution(NamedTuple):
    """What the forward pass fills in and the backward one reads, and scratch space for both."""

    weights: Floats  # (paths, T, N)
    holdings: Floats  # (paths, len(returns), N): the first period's, which are given, then drifted
    rooms: Floats  # (paths, T, width): positive where a row binds
    wide: Floats  # (4, N)
    square: Floats  # (3 + width, width)
    rows: np.ndarray  # (width,): the rows that a step moves


def solve(problem: Problem, mu: Floats, held: Any, steps: int = MOST_STEPS) -> tuple[Solution, int]:
    """Solve for mu (paths, T, N) from holdings (paths, 1, N); also return the first failure."""
    (paths, T, N), width, new = mu.shape, problem.width, np.empty
    scratch = new((4, N)), new((3 + width, width)), new(width, np.uint64)
    holdings = new((paths, len(problem.returns), N))
    holdings[:, :1] = held
    solution = Solution(new(mu.shape), holdings, new((paths, T, width)), *scratch)
    # numba finds the types of plain tuples faster, and would compile again for another layout.
    return solution, _solve(problem[:], solution[:], mu if mu.flags.carray else mu.copy(), steps)


@_compile
def _clip(x: float, low: float, high: float) -> float:
    x = x if x > low else low
    return x if x < high else high


@_compile
def _next_two(j: int, n_rows: int) -> tuple[int, int]:
    """Rows are taken three at a time, to share reads from memory; the last one pads its group."""
    return min(j + 1, n_rows - 1), min(j + 2, n_rows - 1)


@_inline
def _period(problem: tuple, t: int) -> tuple[Floats, ...]:
    M, row, _, spans, by_name, _ = problem
    t = min(t, len(spans) - 1)
    span, name = slice(spans[t, 0], spans[t, 1]), by_name[t]
    by_row = M[span], row[0, span], row[1, span], row[2, span], row[3, span]
    return *by_row, name[0], name[1], name[2], name[3], name[4]


@_inline
def _dot(x: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@_inline
def _residual(
    M: Floats, w: Floats, target: Floats, room: Floats, noise: float, out: Floats
) -> bool:
    """Write M w - target to `out`, and say whether it is down to round-off."""
    small = noise < np.inf
    for j in range(0, len(M), 3):
        j2, j3 = _next_two(j, len(M))
        one = two = three = 0.0
        for i in range(len(w)):
            one, two, three = one + M[j, i] * w[i], two + M[j2, i] * w[i], three + M[j3, i] * w[i]
        out[j], out[j2], out[j3] = one - target[j], two - target[j2], three - target[j3]
    for j in range(len(M)):
        small &= (abs(out[j]) if room[j] else out[j]) <= noise
    return small


@_inline
def _factorise(
    M: Floats, rows: np.ndarray, n: int, give: Floats, slack: Floats, floor: Floats, L: Floats
) -> None:
    """Factorise M diag(give) M' + diag(slack), on the first n of `rows`, as L D L'.

    The array holds L below its diagonal, 1 / D on it, and D L' above. A constraint with too few
    free names has a pivot of zero. A tiny one stands in for it, marked by a minus sign.
    """
    # Entries are summed in blocks of three by three, which share their reads from memory.
    for j in range(0, n, 3):
        j2, j3 = _next_two(j, n)
        for k in range(0, j + 1, 3):
            k2, k3 = _next_two(k, n)
            p1, p2, p3, q1, q2, q3 = rows[j], rows[j2], rows[j3], rows[k], rows[k2], rows[k3]
            s11 = s12 = s13 = s21 = s22 = s23 = s31 = s32 = s33 = 0.0
            for i in range(len(give)):
                a1, a2, a3 = M[p1, i] * give[i], M[p2, i] * give[i], M[p3, i] * give[i]
                b1, b2, b3 = M[q1, i], M[q2, i], M[q3, i]
                s11, s12, s13 = s11 + a1 * b1, s12 + a1 * b2, s13 + a1 * b3
                s21, s22, s23 = s21 + a2 * b1, s22 + a2 * b2, s23 + a2 * b3
                s31, s32, s33 = s31 + a3 * b1, s32 + a3 * b2, s33 + a3 * b3
            L[j, k], L[j, k2], L[j, k3] = s11, s12, s13
            L[j2, k], L[j2, k2], L[j2, k3] = s21, s22, s23
            L[j3, k], L[j3, k2], L[j3, k3] = s31, s32, s33

    for j in range(n):
        L[j, j] += slack[rows[j]]
        for k in range(j + 1):
            rest = L[j, k]
            for m in range(k):
                rest -= L[j, m] * L[m, k]
            if k < j:  # the column under a zero pivot is round-off, and would grow without bound
                L[j, k], L[k, j] = rest * max(L[k, k], 0.0), rest
            else:
                least = TINY_PIVOT * (L[j, j] + floor[rows[j]])
                L[j, j] = 1 / (rest if rest > least else -least)


@_inline
def _newton_step(
    L: Floats, rows: np.ndarray, n: int, residual: Floats, noise: float, far: float, step: Floats
) -> bool:
    """Solve L D L' step = residual, and say whether that needed regular pivots only.

    Any other makes a step `far` times longer still, which the line search cuts back.
    """
    for j in range(n):
        rest = residual[rows[j]]
        for k in range(j):
            rest -= L[j, k] * step[k]
        # A tiny pivot would blow round-off up into a long step to nowhere.
        if abs(rest) < noise / 2:
            residual[rows[j]], rest = residual[rows[j]] - rest, 0.0
        step[j] = rest
    regular = True
    for j in range(n - 1, -1, -1):
        regular &= (L[j, j] > 0) | (step[j] == 0)
        rest = step[j] * (L[j, j] if L[j, j] > 0 else -far * L[j, j])
        for k in range(j + 1, n):
            rest -= L[k, j] * step[k]
        step[j] = rest
    return regular


@_inline
def _push(M: Floats, rows: np.ndarray, n: int, step: Floats, push: Floats) -> None:
    """Write M' step, what the step takes off each forecast, to `push`."""
    for i in range(len(push)):
        push[i] = 0.0
    for j in range(0, n, 3):
        j2, j3 = _next_two(j, n)
        p1, p2, p3 = rows[j], rows[j2], rows[j3]
        one, two, three = step[j], step[j2] * (j2 > j), step[j3] * (j3 > j2)
        for i in range(len(push)):
            push[i] += one * M[p1, i] + two * M[p2, i] + three * M[p3, i]


@_compile
def _solve(problem: tuple, solution: tuple, mu: Floats, most_steps: int) -> int:
    """Fill `solution`; return -1, or path * T + t of the first unsolved problem."""
    weights, holdings, rooms, wide, square, rows = solution
    (paths, T, N), returns = mu.shape, problem[-1]
    buy, sell, give, push = wide[0], wide[1], wide[2], wide[3]
    target, residual, step, L = square[0], square[1], square[2], square[3:]

    for index in range(paths * T):
        path, t = index // T, index % T
        M, b, slack, floor, first_room, reach, kappa, cost, lower, upper = _period(problem, t)
        w, forecast, room = weights[path, t], mu[path, t], rooms[path, t]
        held = holdings[path, t] if t < len(returns) else weights[path, t - 1]
        if 0 < t < len(returns):
            last, r = weights[path, t - 1], returns[t - 1]
            wealth = 1 + _dot(last, r)
            if not wealth > 0:
                return index
            for i in range(N):
                held[i] = last[i] * (1 + r[i]) / wealth
        # A name buys up to `buy`, sells down to `sell`, and between them does not trade.
        zero_if_finite = 0.0
        for i in range(N):
            pull, push[i] = forecast[i] + 2 * kappa[i] * held[i], 0.0
            buy[i], sell[i] = (pull - cost[i]) * reach[i], (pull + cost[i]) * reach[i]
            zero_if_finite += 0 * pull
        if zero_if_finite != 0:  # clipping would hide a NaN
            return index
        for j in range(len(M)):
            target[j], room[j] = b[j], first_room[j]

        length, largest, far = 0.0, 0.0, 1.0
        for n_steps in range(most_steps + 1):
            # Updating buy and sell, not recomputing them from y, makes each step also a round
            # of iterative refinement, so a tiny specific variance costs no accuracy.
            for i in range(N):
                move = length * push[i] * reach[i]
                buy[i] -= move
                sell[i] -= move
            size = 0.0
            for i in range(N):
                w[i] = weight = _clip(_clip(held[i], buy[i], sell[i]), lower[i], upper[i])
                size += abs(weight)
            # The extra terms let a solution of zero converge, and then holdings that are
            # themselves round-off beside the no-trade zones.
            largest = size if size > largest else largest
            for i in range(N * (n_steps > 50)):
                size += 1e-3 * _clip(cost[i] * reach[i], 0.0, upper[i] - lower[i])
            # Round-off builds up, and must not trap us in a cycle.
            noise = TOLERANCE * (size + 1e-10 * largest) * (1 + n_steps / 10)
            if _residual(M, w, target, room, noise, residual):
                break
            if n_steps == most_steps:
                return index

            for i in range(N):
                trades = (w[i] != held[i]) | (cost[i] == 0)
                give[i] = reach[i] * ((lower[i] < w[i]) & (w[i] < upper[i]) & trades)
            # Step in the rows that bind or are broken, less those that would fall with no room.
            n, kept = -1, 0
            for j in range(len(M)):
                rows[kept] = j
                kept += (room[j] > 0) | (residual[j] > noise)
            while kept != n:
                n, kept = kept, 0
                _factorise(M, rows, n, give, slack, floor, L)
                regular = _newton_step(L, rows, n, residual, noise, far, step)
                for j in range(n):
                    rows[kept] = rows[j]
                    kept += (room[rows[j]] > 0) | (step[j] >= 0)
            _push(M, rows, n, step, push)

            # Line search on the dual's slope, which falls monotonically along the step from 1.
            first_slope, bend, length = 0.0, 0.0, 1.0
            for j in range(n):
                first_slope += step[j] * residual[rows[j]]
                bend += slack[rows[j]] * step[j] ** 2
                if length * step[j] < -room[rows[j]]:
                    length = -room[rows[j]] / step[j]
            if not abs(first_slope) < np.inf:
                return index
            # A regular step may overshoot a little. Any other stops just short of the top:
            # beyond it the dual can be flat for ever, and huge multipliers cost precision.
            overshoot = (-0.3 if n_steps < 6 else -1e-9) if regular else 1e-3
            short, long, at_short, at_long = 0.0, length, 1.0, 0.0
            for trial in range(200):
                change = 0.0
                for i in range(N):
                    move = length * push[i] * reach[i]
                    wanted = _clip(held[i], buy[i] - move, sell[i] - move)
                    change += push[i] * (_clip(wanted, lower[i], upper[i]) - w[i])
                slope = 1 + (change - length * bend) / first_slope
                if not slope < overshoot and (trial == 0 or slope <= 0.01):
                    break
                if slope > 0.01:
                    short, at_short = length, slope
                else:
                    long, at_long = length, slope
                # Interpolation is exact on one linear piece; bisection guarantees progress.
                share = 0.5 if trial % 2 else (at_short - 0.005) / (at_short - at_long)
                length = short + share * (long - short)
            # If the whole step freed no name, reach ten times as far with the next.
            far = min(10 * far, FARTHEST) if length == 1 and slope > 0.999 else 1.0
            for j in range(n):
                row, rise = rows[j], length * step[j]
                target[row] += slack[row] * rise
                room[row] = room[row] + rise if room[row] > -rise * (1 + 1e-12) else 0.0
    return -1


@_compile
def adjoint(
    problem: tuple, solution: tuple, grad: Floats, grad_mu: Floats, grad_held: Floats
) -> None:
    """From gradients in the weights and the drifted holdings, find those in mu and the first."""
    weights, holdings, rooms, wide, square, rows = solution
    (paths, T, N), returns = grad.shape, problem[-1]
    give, push, stays, rest = wide[0], wide[1], wide[2], wide[3]
    target, residual, step, L = square[0], square[1], square[2], square[3:]

    for index in range(paths * T - 1, -1, -1):
        path, t = index // T, index % T
        M, _, slack, floor, _, reach, kappa, cost, lower, upper = _period(problem, t)
        w, room = weights[path, t], rooms[path, t]
        held = holdings[path, t] if t < len(returns) else weights[path, t - 1]
        upstream, out, carried = grad[path, t], grad_mu[path, t], grad_held[path, 0]
        for i in range(N):
            inside = (lower[i] < w[i]) & (w[i] < upper[i])
            idle = (w[i] == held[i]) & (cost[i] > 0)
            give[i], stays[i] = reach[i] * (inside & (not idle)), inside & idle
            rest[i], push[i] = upstream[i] + (carried[i] if t < T - 1 else 0.0), 0.0
        n = 0  # an inequality that binds acts as an equality, and any other plays no part
        for j in range(len(M)):
            rows[n], target[j] = j, 0.0 if room[j] else np.inf
            n += room[j] > 0
        _factorise(M, rows, n, give, slack, floor, L)

        # One step solves this linear system; further ones only refine an ill-conditioned solve.
        for n_steps in range(9):
            size = 0.0
            for i in range(N):
                rest[i] -= push[i]
                out[i] = value = rest[i] * give[i]
                size += abs(value)
            noise = TOLERANCE * size
            if _residual(M, out, target, room, noise, residual) or n_steps == 8:
                break
            _newton_step(L, rows, n, residual, noise, 0.0, step)
            _push(M, rows, n, step, push)
            for j in range(n):
                target[rows[j]] += slack[rows[j]] * step[j]
        for i in range(N):
            carried[i] = 2 * kappa[i] * out[i] + stays[i] * rest[i]
        if 0 < t < len(returns):
            r, direct = returns[t - 1], grad_held[path, t]
            wealth = 1 + _dot(weights[path, t - 1], r)
            whole = _dot(carried, held) + _dot(direct, held)
            for i in range(N):
                carried[i] = ((carried[i] + direct[i]) * (1 + r[i]) - whole * r[i]) / wealth
