"""Any strictly convex quadratic programme as a differentiable torch operation."""

from math import prod
from typing import Any

import daqp
import numpy as np
import torch
from scipy.linalg import lapack
from tqdm.auto import tqdm

from e2e_lib._inputs import (
    Floats,
    as_floats,
    check_size,
    entry,
    finite_array,
    precision,
    unit_diagonal,
)
from e2e_lib.optimise._autograd import Attach
from e2e_lib.optimise._limits import EQUALITY, checked_rows

MAX_CELLS = 100_000_000
TOLERANCES = 10.0 ** np.arange(-14, -4)
AXES = {"Q": 2, "mu": 1, "A": 2, "b": 1, "G": 2, "h": 1}  # those that are not batch axes
CURVATURE = "The objective has no curvature in that direction, at the precision of Q."


def qp_layer(
    Q: Any, mu: Any, A: Any = None, b: Any = None, G: Any = None, h: Any = None
) -> torch.Tensor:
    r"""Solve a batch of quadratic programmes, differentiably in every input.

    .. math:: \min_w\; \tfrac12 w^\top Q w - \mu^\top w \quad\text{subject to}\quad
              Aw = b,\quad Gw \le h

    DAQP finds the active constraints, and their KKT system is solved to round-off, in
    float64 and in any units. A row of `G` with one non-zero entry is a bound, and holds
    exactly. The backward pass solves the same system once more.

    At a kink, where a constraint is about to enter or leave the active set, the gradient
    is that of one side. Of repeated constraints, one receives the whole gradient. Second
    derivatives (``create_graph=True``) raise an error.

    The limit is 100 million matrix entries in a batch. For many names and a factor model,
    `PortfolioLayer` is far quicker.

    Parameters
    ----------
    Q : tensor or array of shape (..., N, N)
        Positive definite. As in the formula, only its symmetric part matters.
    mu : tensor or array of shape (..., N)
    A, b : tensors or arrays of shapes (..., m, N) and (..., m), optional
        Equalities, which may repeat each other. ``A=np.ones(N), b=1`` is a budget.
    G, h : tensors or arrays of shapes (..., p, N) and (..., p), optional
        Inequalities. An entry ``inf`` in `h` switches its row off.

    Returns
    -------
    Tensor of shape (..., N)
        The solutions. The inputs' leading axes broadcast against each other. The dtype is
        the widest among the floating-point tensors given, and otherwise float64.

    Raises
    ------
    ValueError
        For NaN, mismatched shapes, no curvature or contradictory constraints, naming the
        cause and the batch row.

    Examples
    --------
    Three names, fully invested, each capped at a half. The first is at its cap, so its
    forecast no longer matters.

    >>> import torch
    >>> mu = torch.tensor([2.0, 0.3, 0.1], requires_grad=True)
    >>> w = qp_layer(torch.eye(3), mu, A=[[1, 1, 1]], b=[1], G=torch.eye(3), h=[0.5] * 3)
    >>> w.detach()
    tensor([0.5000, 0.3500, 0.1500])
    >>> w[1].backward()
    >>> mu.grad.round(decimals=6) + 0
    tensor([ 0.0000,  0.5000, -0.5000])
    """
    given = Q, mu, A, b, G, h
    Q, mu, C, d, m = _stacked(dict(zip(AXES, given, strict=True)))
    flat, noise = max(1e-13, precision(given[0])), max(1e-12, 4 * max(map(precision, given[2:])))
    # Rescale so that Q has a unit diagonal and each constraint has unit length.
    Q, root = unit_diagonal("Q", (Q + Q.mT) / 2, noun="variable", advice=CURVATURE, noise=flat)
    Q, rows = np.broadcast_to(Q, (*mu.shape, mu.shape[-1])), C / root[..., None, :]
    length = np.sqrt(np.einsum("...ij,...ij->...i", rows, rows))
    # An all-zero row is either always true or never: it has no scale to be rounded in.
    d[(length == 0) & (d != 0)] *= np.inf
    length[length == 0] = 1
    mu, rows, sides = mu / root, rows / length[..., None], d / length

    w, y, systems = np.empty(mu.shape), np.zeros(d.shape), []
    todo = list(np.ndindex(mu.shape[:-1]))
    for k in tqdm(todo, "qp_layer", delay=3, leave=False) if C.size > 1e7 else todo:
        w[k], active, duals, factors = _solve(Q[k], mu[k], rows[k], sides[k], m, noise)
        if factors is None:
            names = ", ".join(f"A[{r}]" if r < m else f"G[{r - m}]" for r in active[:8])
            raise ValueError(
                f"{entry('problem', k)} is infeasible: no w satisfies {names}"
                f"{' ...' * (len(active) > 8)}; or else Q is lost in the round-off of mu"
            )
        y[k][active] = duals
        systems.append((k, active, factors))
    w, y = _onto_bounds(w / root, C[..., m:, :], d[..., m:], y[..., m:] > 0), y / length

    def pull_back(grad: Floats) -> tuple[Floats, ...]:
        # The KKT matrix is symmetric, so (u, v) solves it with the gradient in place of mu.
        u, v = grad / root, np.zeros(y.shape)
        for k, active, factors in systems:
            both = lapack.dgetrs(*factors, np.concatenate([u[k], v[k][active]]))[0]
            u[k], v[k][active] = both[: w.shape[-1]], both[w.shape[-1] :]
        u, v = u / root, v / length
        pair = -np.stack([u, w], axis=-2)
        dQ, dC = np.stack([w, u], axis=-1) / 2 @ pair, np.stack([y, v], axis=-1) @ pair
        return dQ, u, dC[..., :m, :], v[..., :m], dC[..., m:, :], v[..., m:]

    result = Attach.apply(pull_back, w, *given)
    floats = [x for x in given if torch.is_tensor(x) and x.is_floating_point()]
    return result.to(max(floats, key=torch.Tensor.element_size)) if floats else result


def _solve(Q: Floats, mu: Floats, C: Floats, d: Floats, m: int, noise: float) -> tuple[Any, ...]:
    """Return w, the active rows, their dual variables and the factors of their KKT matrix.

    The first `m` rows of Cw <= d are equalities, and `noise` is the rounding in C and d.
    If there is no solution, the factors are None and the rows contradict each other.
    """
    Q, C = Q.copy(), C.copy()  # DAQP refuses read-only arrays, such as broadcast ones
    kept, size = _independent(C[:m], noise), len(Q)
    # DAQP's tolerances are absolute, so the solution should be of order one.
    scale = max(np.abs(mu).max(), np.abs(d[kept]).max(initial=0), -d.min(initial=0)) or 1.0
    if scale == np.inf or np.isinf(d[:m]).any():
        return 0, np.flatnonzero(np.isinf(d) & ~C.any(axis=1)), None, None
    upper, lower, kinds = d / scale, np.full(len(d), -np.inf), np.zeros(len(d), np.intc)
    upper[:m] = np.inf
    upper[kept] = lower[kept] = d[kept] / scale
    kinds[kept] = EQUALITY
    # Rounding can make constraints that meet in a point seem to miss: then try less strictly.
    for tolerance in TOLERANCES:
        *_, status, info = daqp.solve(
            Q, -mu / scale, C, upper, lower, kinds, primal_tol=tolerance, eps_prox=0
        )
        active = np.concatenate([kept, m + np.flatnonzero(info["lam"][m:])])
        if status < 0:
            continue
        kkt = np.zeros((size + len(active),) * 2)
        kkt[:size, :size], kkt[size:, :size], kkt[:size, size:] = Q, C[active], C[active].T
        factors, side = lapack.dgetrf(kkt)[:2], np.concatenate([mu, d[active]])
        both = lapack.dgetrs(*factors, side)[0]
        both += lapack.dgetrs(*factors, side - kkt @ both)[0]  # Q may be tiny beside mu
        excess = C @ both[:size] - d
        excess[:m] = np.abs(excess[:m])
        if (met := excess <= 100 * noise * np.abs(both[:size]).max()).all():
            return both[:size], active, both[size:], factors
        active = np.union1d(active, np.flatnonzero(~met))
    return 0, active, None, None


def _independent(A: Floats, noise: float) -> np.ndarray:
    """Choose rows of `A` that span all of them, whatever the variables' units."""
    if len(A) <= 1:
        return np.flatnonzero(A.any(axis=1))
    packed, order, *_ = lapack.dgeqp3((A / (np.abs(A).max(axis=0) + 1e-300)).T)
    pivots = np.abs(packed.diagonal())
    return order[: np.count_nonzero(pivots > noise * pivots[0])] - 1


def _onto_bounds(w: Floats, G: Floats, h: Floats, active: np.ndarray) -> Floats:
    """Remove the round-off from variables that a row of G bounds on its own."""
    rows = np.nonzero(np.count_nonzero(G, axis=-1) == 1)
    slope, at = G[rows].sum(axis=1), np.array([*rows[:-1], np.abs(G[rows]).argmax(axis=1)])
    bound = h[rows] / slope + 0.0
    w[*at[:, active[rows]]] = bound[active[rows]]
    for tighten, side in ((np.minimum, slope > 0), (np.maximum, slope < 0)):
        tighten.at(w, tuple(at[:, side]), bound[side])
    return w


def _stacked(given: dict[str, Any]) -> tuple[Any, ...]:
    """Checked arrays Q, mu, [A; G] and [b; h], all but Q at the batch's shape, and A's height."""
    shapes = {}
    for name, x in given.items():
        if hasattr(x, "keys"):
            raise ValueError(f"{name} has labels, but qp_layer matches by position: pass an array")
        if "complex" in str(getattr(x, "dtype", "")):
            raise ValueError(f"{name} must be real")
        shapes[name] = tuple((x if torch.is_tensor(x) else as_floats(name, x)).shape)
    size = shapes["mu"][-1] if shapes["mu"] else 0
    if not size or shapes["Q"][-2:] != (size, size):
        raise ValueError(f"the shapes must end in Q (N, N) and mu (N,), but are {shapes}")
    try:
        batch = np.broadcast_shapes(*(shapes[name][:-axes] for name, axes in AXES.items()))
    except ValueError:
        raise ValueError(f"the leading (batch) axes do not broadcast: {shapes}") from None
    entries = prod(batch) * sum(prod(shapes[name][-2:]) for name in "QAG")
    check_size(f"matrix entries in {shapes}", entries, MAX_CELLS)
    Q, mu = finite_array("Q", given["Q"]), finite_array("mu", given["mu"])
    A, b = checked_rows("Ab", given["A"], given["b"], size)
    G, h = checked_rows("Gh", given["G"], given["h"], size)
    mu, b, h = (np.broadcast_to(x, batch + x.shape[-1:]) for x in (mu, b, h))
    A, G = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (A, G))
    return Q, mu, np.concatenate([A, G], axis=-2), np.concatenate([b, h], axis=-1), b.shape[-1]
