"""PortfolioLayer beside cvxpylayers, and beside PIQP and DAQP with a hand-written gradient."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import cvxpy as cp
import daqp
import numpy as np
import piqp
import torch
from cvxpylayers.torch import CvxpyLayer
from scipy import sparse

from benchmarks.timing import best_time
from e2e_lib import PortfolioLayer
from e2e_lib._inputs import Floats

GAMMA, FACTORS = 20, 5
SECTORS, BAND, WINDOW = 5, 0.05, 48  # a floor and a cap on each sector make ten inequalities
UNIT = 0.1  # the peers solve for weights in this unit, with an objective of order one
DENSE_UP_TO = 100  # beyond this many names the dense formulations are far behind

# From forecasts, holdings and an upstream gradient to the weights and the forecasts' gradient.
Pass = Callable[[Floats, Floats, Floats], tuple[Floats, Floats]]


class Desk(NamedTuple):
    """A dollar-neutral problem with the same limit on every name."""

    B: Floats
    D: Floats
    kappa: float
    cost: float
    limit: float


def through_torch(layer: Callable[..., torch.Tensor]) -> Pass:
    def both_ways(mu: Floats, held: Floats, upstream: Floats) -> tuple[Floats, Floats]:
        forecast = torch.from_numpy(mu).requires_grad_()
        w = layer(forecast, torch.from_numpy(held))
        (grad,) = torch.autograd.grad(w, forecast, torch.from_numpy(upstream))
        return w.detach().numpy(), grad.numpy()

    return both_ways


def ours(desk: Desk) -> Pass:
    B, D, kappa, cost, limit = desk
    layer = PortfolioLayer(B, D, GAMMA, kappa, cost, -limit, limit, np.ones(len(D)), 0)
    return through_torch(layer)


def in_units(desk: Desk) -> tuple[Floats, Floats, float]:
    """Own curvatures and loadings of the scaled problem, and what scales a forecast into it."""
    curvature = GAMMA * desk.D + 2 * desk.kappa
    typical = curvature.mean()
    return curvature / typical, desk.B * np.sqrt(GAMMA / typical), 1 / (typical * UNIT)


def clarabel_weights(desk: Desk, mu: Floats, held: Floats) -> Floats:
    problem, parameters, w = as_cvxpy(desk)
    values = (mu + 2 * desk.kappa * held) * in_units(desk)[2], held / UNIT
    for parameter, value in zip(parameters, values, strict=False):
        parameter.value = value
    tight = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}
    problem.solve(cp.CLARABEL, ignore_dpp=True, **tight)
    return UNIT * w.value


def as_cvxpy(desk: Desk) -> tuple[cp.Problem, list[cp.Parameter], cp.Variable]:
    """Factor form, with the quadratic cost folded into the forecast and the diagonal."""
    h, G, scale = in_units(desk)
    w, pull, held = cp.Variable(len(h)), cp.Parameter(len(h)), cp.Parameter(len(h))
    own = cp.quad_form(w, sparse.diags(h).tocsc(), assume_PSD=True)
    loss = (own + cp.sum_squares(G.T @ w)) / 2 - pull @ w
    limits = [cp.sum(w) == 0, w >= -desk.limit / UNIT, w <= desk.limit / UNIT]
    if desk.cost and len(h) < 100:
        loss += desk.cost * scale * cp.norm1(w - held)
    elif desk.cost:  # |trade| = 2 bought - trade is the faster form on larger problems
        bought = cp.Variable(len(h), nonneg=True)
        loss += desk.cost * scale * cp.sum(2 * bought - w)
        limits.append(bought >= w - held)
    return cp.Problem(cp.Minimize(loss), limits), [pull, held] if desk.cost else [pull], w


def cvxpylayers(desk: Desk) -> Pass:
    problem, parameters, w = as_cvxpy(desk)
    layer, scale = CvxpyLayer(problem, parameters, [w]), in_units(desk)[2]

    def call(mu: torch.Tensor, held: torch.Tensor) -> torch.Tensor:
        values = (mu + 2 * desk.kappa * held) * scale, held / UNIT
        return UNIT * layer(*values[: len(parameters)])[0]

    return through_torch(call)


def by_hand(desk: Desk, solver: str) -> Pass:
    """A QP solver, set up once, on the trades; then the batch's gradients by Woodbury's identity.

    Under a linear cost the trades are split into buys and sells, which leaves only simple bounds.
    """
    h, G, scale = in_units(desk)
    N, limit = len(h), desk.limit / UNIT
    signs = np.array([1, -1] if desk.cost else [1])[:, None]
    M = np.vstack([G.T, np.ones(N)])
    is_factor = np.diag(np.r_[np.ones(FACTORS), 0])
    solve = {"PIQP": with_piqp, "DAQP": with_daqp}[solver](
        np.tile(h, len(signs)), np.hstack([sign * M for sign in signs])
    )

    def both_ways(mu: Floats, held: Floats, upstream: Floats) -> tuple[Floats, Floats]:
        start = held / UNIT
        gain = (mu + 2 * desk.kappa * held) * scale - h * start - start @ G @ G.T
        linear = (desk.cost * scale - signs * gain[:, None]).reshape(len(mu), -1)
        most = (limit - signs * start[:, None]).reshape(len(mu), -1)
        least = 0 * most if desk.cost else -limit - start
        solved = [solve(*row) for row in zip(linear, least, most, -start.sum(1), strict=True)]
        trades = (signs * np.reshape(solved, (len(mu), -1, N))).sum(1)
        w = start + trades
        give = ((np.abs(w) < limit - 1e-6) & ((np.abs(trades) > 1e-6) | (desk.cost == 0))) / h
        small = (M * give[:, None]) @ M.T + is_factor
        multipliers = np.linalg.solve(small, ((give * upstream) @ M.T)[..., None])[..., 0]
        return UNIT * w, UNIT * scale * give * (upstream - multipliers @ M)

    return both_ways


def with_piqp(h: Floats, M: Floats) -> Callable[..., Floats]:
    """Sparse, with the factor exposures as extra variables."""
    solver, zeros, free = piqp.SparseSolver(), np.zeros(FACTORS), np.full(FACTORS, np.inf)
    P = sparse.csc_matrix(sparse.diags(np.r_[h, zeros + 1]))
    A = sparse.csc_matrix(np.hstack([M, -np.eye(FACTORS + 1, FACTORS)]))
    bound = np.r_[np.ones(len(h)), free]
    solver.setup(P, np.zeros(len(bound)), A, np.zeros(FACTORS + 1), x_l=-bound, x_u=bound)

    def solve(linear: Floats, least: Floats, most: Floats, total: float) -> Floats:
        join = np.concatenate
        b, x_l, x_u = join([zeros, [total]]), join([least, -free]), join([most, free])
        solver.update(c=join([linear, zeros]), b=b, x_l=x_l, x_u=x_u)
        solver.solve()
        return solver.result.x[:-FACTORS].copy()

    return solve


def with_daqp(h: Floats, M: Floats) -> Callable[..., Floats]:
    """Dense, with the Hessian factorised once."""
    model: Any = daqp.Model()
    bound = np.r_[np.ones(len(h)), 0]
    sense = np.r_[np.zeros(len(h)), 5].astype(np.intc)  # 5 marks the equality
    model.setup(np.diag(h) + M[:-1].T @ M[:-1], 0 * h, M[-1:].copy(), bound, -bound, sense)

    def solve(linear: Floats, least: Floats, most: Floats, total: float) -> Floats:
        model.update(f=linear, bupper=np.append(most, total), blower=np.append(least, total))
        return np.array(model.solve()[0])

    return solve


def measure(N: int, linear: bool, budget: float) -> list[dict[str, Any]]:
    """Rows of the table for one problem, at batches of 1 and 64."""
    rng = np.random.default_rng(N)
    B, D = rng.normal(0, 0.01, (N, FACTORS)), (0.03 * rng.uniform(0.7, 1.3, N)) ** 2
    desk = Desk(B, D, 0 if linear else 5e-4, 5e-4 if linear else 0, 0.1)
    mu, upstream = rng.normal(0, 1e-3, (64, N)), rng.normal(size=(64, N))
    # Holdings are the answer to a forecast like this one, as they are in a backtest.
    held = ours(desk)(0.9 * mu + rng.normal(0, 4e-4, mu.shape), 0 * mu, upstream)[0]
    exact = clarabel_weights(desk, mu[0], held[0])
    passes = {"ours": ours(desk), "cvxpylayers": cvxpylayers(desk), "PIQP": by_hand(desk, "PIQP")}
    if N <= DENSE_UP_TO:
        passes["DAQP"] = by_hand(desk, "DAQP")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "solver='auto' resolved to ACTIVE_SET")
        first = {name: work(mu[:1], held[:1], upstream[:1]) for name, work in passes.items()}
    errors = {name: np.abs(w[0] - exact).max() for name, (w, _) in first.items()}

    rows = []
    for batch in (1, 64):
        ms = {}
        for name, work in passes.items():
            # DAQP starts from its last answer, so it must not be given one problem over and over.
            starts = cycle(range(0, 64, batch))
            ms[name] = 1e3 * best_time(
                partial(_next, work, starts, batch, mu, held, upstream), budget
            )
        solver = min(ms.keys() & {"PIQP", "DAQP"}, key=ms.__getitem__)
        rows.append(
            {
                "Names": N,
                "Cost": "linear" if linear else "quadratic",
                "Batch": batch,
                "Ours (ms)": f"{ms['ours']:.3f}",
                "cvxpylayers (ms)": f"{ms['cvxpylayers']:.1f}",
                "Ratio": f"{ms['cvxpylayers'] / ms['ours']:.0f}×",
                "By hand (ms)": f"{ms[solver]:.2f} ({solver})",
                "Ratio, by hand": f"{ms[solver] / ms['ours']:.1f}×",
                "Errors": ", ".join(f"{errors[k]:.0e}" for k in ("ours", "cvxpylayers", solver)),
            }
        )
    return rows


def _next(work: Pass, starts: Iterator[int], batch: int, *arrays: Floats) -> None:
    start = next(starts)
    work(*(array[start : start + batch] for array in arrays))


def learned_cvxpylayers(desk: Desk, G: Floats, lifted: bool) -> Callable[..., torch.Tensor]:
    """With the loadings as a parameter; `lifted` gives the factor exposures variables."""
    h, loadings, scale = in_units(desk)
    w, pull, B = cp.Variable(len(h)), cp.Parameter(len(h)), cp.Parameter(loadings.shape)
    exposures = cp.Variable(FACTORS) if lifted else B.T @ w
    own = cp.quad_form(w, sparse.diags(h).tocsc(), assume_PSD=True)
    most = desk.limit / UNIT
    limits = [cp.sum(w) == 0, w >= -most, w <= most, sparse.csr_matrix(G) @ w <= BAND / UNIT]
    limits += [exposures == B.T @ w] if lifted else []
    loss = (own + cp.sum_squares(exposures)) / 2 - pull @ w
    layer = CvxpyLayer(cp.Problem(cp.Minimize(loss), limits), [pull, B], [w])
    return lambda mu, B: UNIT * layer(mu * scale, B * np.sqrt(GAMMA * scale * UNIT))[0]


def measure_learned(N: int, budget: float) -> dict[str, Any]:
    """Sector bands, and gradients in the forecasts and the loadings."""
    rng = np.random.default_rng(N)
    B, D = rng.normal(0, 0.01, (N, FACTORS)), (0.03 * rng.uniform(0.7, 1.3, N)) ** 2
    mu, upstream = rng.normal(0, 1e-3, (WINDOW, N)), torch.tensor(rng.normal(size=(WINDOW, N)))
    sectors = 1.0 * (np.arange(N) % SECTORS == np.arange(SECTORS)[:, None])
    G, desk = np.vstack([sectors, -sectors]), Desk(B, D, 5e-4, 0, 0.1)

    def build_and_call(mu: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
        limits = -desk.limit, desk.limit, np.ones(N), 0
        return PortfolioLayer(B, D, GAMMA, desk.kappa, 0, *limits, G=G, h=BAND)(mu)

    def both_ways(layer: Callable[..., torch.Tensor]) -> tuple[torch.Tensor, ...]:
        inputs = [torch.from_numpy(x).requires_grad_() for x in (mu, B)]
        w = layer(*inputs)
        return w.detach(), *torch.autograd.grad(w, inputs, upstream)

    layers = build_and_call, *(learned_cvxpylayers(desk, G, lifted) for lifted in (False, True))
    found = [both_ways(layer) for layer in layers]
    ms = [1e3 * best_time(partial(both_ways, layer), budget) for layer in layers]
    best = 1 if ms[1] < ms[2] else 2
    (w, _, slope), (their_w, _, their_slope) = found[0], found[best]
    return {
        "Names": N,
        "Bands that bind": f"{np.isclose(w.numpy() @ G.T, BAND).sum(1).mean():.1f}",
        "Ours (ms)": f"{ms[0]:.2f}",
        "cvxpylayers (ms)": f"{ms[best]:.0f}",
        "Ratio": f"{ms[best] / ms[0]:.0f}×",
        "Gap in weights": f"{(w - their_w).abs().max():.0e}",
        "Relative gap in gradient": f"{(slope - their_slope).norm() / slope.norm():.0e}",
    }


def table(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def report(sizes: tuple[int, ...] = (20, 100, 500, 2000), budget: float = 0.3) -> str:
    rows = [row for N in sizes for linear in (False, True) for row in measure(N, linear, budget)]
    return f"""## The portfolio layer

One forward and one backward pass through the public call, for a dollar-neutral portfolio with
{FACTORS} factors, limits of ±10% and either cost; the least time of repeated calls. cvxpylayers
has its default solver (Moreau) and the fastest formulation we found, built once.
"By hand" is the faster of sparse PIQP and, up to {DENSE_UP_TO} names, dense DAQP, each set up once
and followed by a vectorised backward pass in NumPy. "Errors" are the largest distances of a weight
from tightly solved Clarabel's on the first problem: ours, cvxpylayers', and by hand.

{table(rows)}

With a floor and a cap on each of {SECTORS} sectors, and gradients in the loadings as well as the
forecasts, at batch {WINDOW} under a quadratic cost. Our time includes building the layer.
cvxpylayers' does not, and is the lesser of two formulations: with and without variables for the
factor exposures.

{table([measure_learned(N, budget) for N in (200, 500, 1000)])}
"""


if __name__ == "__main__":
    print(report())
