"""Any strictly convex quadratic programme as a differentiable torch operation."""

from math import prod
from typing import Any

import daqp
import numpy as np
import torch
from scipy.linalg import lapack
from tqdm.auto import tqdm

from e2e_lib._inputs import Floats, as_floats
from e2e_lib.optimise.minimum_variance import EQUALITY

MAX_CELLS = 100_000_000
TOLERANCES = 10.0 ** np.arange(-14, -4)
AXES = {"Q": 2, "mu": 1, "A": 2, "b": 1, "G": 2, "h": 1}  # those that are not batch axes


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
    given = {"Q": Q, "mu": mu, "A": A, "b": b, "G": G, "h": h}
    inputs, batch = _checked_tensors(given)
    floats = [x for x in given.values() if torch.is_tensor(x) and x.is_floating_point()]
    w = _Implicit.apply(batch, *inputs)
    return w.to(max(floats, key=torch.Tensor.element_size)) if floats else w


class _Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch: tuple[int, ...], *inputs: torch.Tensor) -> torch.Tensor:
        def rows(array: Floats, axes: int) -> Floats:
            core = array.shape[array.ndim - axes :]
            return np.broadcast_to(array, batch + core).reshape(prod(batch), *core)

        # Rescale so that Q has a unit diagonal and each constraint has unit length.
        Q, *others = (x.detach().double().numpy() for x in inputs)
        Q, unit = _unit_diagonal(Q, max(1e-13, torch.finfo(inputs[0].dtype).eps))
        Q, unit, mu, A, b, G, h = map(rows, (Q, unit, *others), (2, 1, 1, 2, 1, 2, 1))
        C, d = np.concatenate([A, G], axis=1) * unit[:, None], np.concatenate([b, h], axis=1)
        length = np.sqrt(np.einsum("kij,kij->ki", C, C))
        # An all-zero row is either always true or never: it has no scale to be rounded in.
        d[(length == 0) & (d != 0)] *= np.inf
        length[length == 0] = 1
        Q, C, d, mu = Q.copy(), C / length[..., None], d / length, mu * unit

        noise = max(1e-12, *(4 * torch.finfo(x.dtype).eps for x in inputs[2:]))
        w, y, m, systems = np.empty_like(mu), np.zeros_like(d), b.shape[1], []
        todo = range(len(w))
        for k in tqdm(todo, "qp_layer", delay=3, leave=False) if C.size > 1e7 else todo:
            w[k], active, duals, factors = _solve(Q[k], mu[k], C[k], d[k], m, noise)
            if factors is None:
                names = ", ".join(f"A[{r}]" if r < m else f"G[{r - m}]" for r in active[:8])
                raise ValueError(
                    f"infeasible{_batch_row(np.unravel_index(k, batch))}: no w satisfies {names}"
                    f"{' ...' * (len(active) > 8)}; or else Q is lost in the round-off of mu"
                )
            y[k, active] = duals
            systems += [(active, factors)] * any(ctx.needs_input_grad)
        w = _onto_bounds(w * unit, G, h, y[:, m:] > 0)
        ctx.saved = w, y / length, systems, unit, length, batch, m
        return torch.tensor(w.reshape(*batch, w.shape[1]))

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("qp_layer has no second derivatives: drop create_graph=True")
        w, y, systems, unit, length, batch, m = ctx.saved
        # The KKT matrix is symmetric, so (u, v) solves it with the gradient in place of mu.
        u, v, size = grad.numpy().reshape(w.shape) * unit, np.zeros_like(y), w.shape[1]
        for k, (active, factors) in enumerate(systems):
            both = lapack.dgetrs(*factors, np.concatenate([u[k], v[k, active]]))[0]
            u[k], v[k, active] = both[:size], both[size:]
        u, v = u * unit, v / length

        def minus_outer(beside_u: Floats, beside_w: Floats) -> Floats:
            return -np.stack([beside_u, beside_w], axis=2) @ np.stack([u, w], axis=1)

        _, in_Q, _, in_A, _, in_G, _ = ctx.needs_input_grad
        dQ = minus_outer(w / 2, u / 2) if in_Q else None
        dA = minus_outer(y[:, :m], v[:, :m]) if in_A else None
        dG = minus_outer(y[:, m:], v[:, m:]) if in_G else None
        found = None, dQ, u, dA, v[:, :m], dG, v[:, m:]  # autograd sums over broadcast axes
        return tuple(
            x if x is None else torch.from_numpy(x.reshape(batch + x.shape[1:])) for x in found
        )


def _solve(Q: Floats, mu: Floats, C: Floats, d: Floats, m: int, noise: float) -> tuple[Any, ...]:
    """Return w, the active rows, their dual variables and the factors of their KKT matrix.

    The first `m` rows of Cw <= d are equalities, and `noise` is the rounding in C and d.
    If there is no solution, the factors are None and the rows contradict each other.
    """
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


def _unit_diagonal(Q: Floats, noise: float) -> tuple[Floats, Floats]:
    """Return Q's symmetric part with a unit diagonal, and the scale of each variable."""
    diagonal = np.diagonal(Q, axis1=-2, axis2=-1)
    unit = np.where(diagonal > 0, diagonal, 1) ** -0.5
    Q = (Q + Q.mT) * (unit[..., None] * unit[..., None, :] / 2)
    try:  # this exists only if every eigenvalue stands clear of the input's rounding
        np.linalg.cholesky(Q - noise * np.eye(Q.shape[-1]))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(Q)
        row = np.unravel_index(np.argmin(values[..., 0]), Q.shape[:-2])
        raise ValueError(
            f"Q has no curvature in some direction{_batch_row(row)}, mainly variable "
            f"{np.abs(vectors[row][:, 0]).argmax()}: scaled to a unit diagonal, its least "
            f"eigenvalue is {values.min():.2g}, and must exceed {noise:.0e} at this precision"
        ) from None
    return Q, unit


def _onto_bounds(w: Floats, G: Floats, h: Floats, active: np.ndarray) -> Floats:
    """Remove the round-off from variables that a row of G bounds on its own."""
    k, row = np.nonzero(np.count_nonzero(G, axis=2) == 1)
    i = np.argmax(G[k, row] != 0, axis=1)
    slope = G[k, row, i]
    bound, held = h[k, row] / slope + 0.0, active[k, row]
    w[k[held], i[held]] = bound[held]
    for tighten, side in ((np.minimum, slope > 0), (np.maximum, slope < 0)):
        tighten.at(w, (k[side], i[side]), bound[side])
    return w


def _batch_row(index: Any) -> str:
    return f" in batch row {', '.join(map(str, index))}" if len(index) else ""


def _checked_tensors(given: dict[str, Any]) -> tuple[list[torch.Tensor], tuple[int, ...]]:
    """Return the six inputs as tensors that fit each other, and the batch's shape."""
    inputs = {name: _tensor(name, value) for name, value in given.items() if value is not None}
    described = ", ".join(f"{name} {tuple(x.shape)}" for name, x in inputs.items())
    size = (inputs["mu"].shape or [0])[-1]
    for matrix, side in (("A", "b"), ("G", "h")):
        if (matrix in inputs) != (side in inputs):
            raise ValueError(f"{matrix} and {side} must be given together")
        if matrix not in inputs:
            inputs[matrix], inputs[side] = map(torch.from_numpy, (np.zeros((0, size)), np.zeros(0)))
        elif inputs[matrix].ndim < 2 or not inputs[side].ndim:  # one row, or one number for all
            inputs[matrix] = torch.atleast_2d(inputs[matrix])
            inputs[side] = inputs[side] + inputs[side].new_zeros(inputs[matrix].shape[-2])
    shapes = {name: tuple(inputs[name].shape) for name in AXES}
    rows = {"Q": size, "A": shapes["b"][-1], "G": shapes["h"][-1]}
    if not size or any(shapes[name][-2:] != (count, size) for name, count in rows.items()):
        raise ValueError(
            "the shapes must end in Q (N, N), mu (N,), A (m, N), b (m,), G (p, N), h (p,), "
            f"with N at least 1, but are {described}"
        )
    try:
        batch = np.broadcast_shapes(*(shapes[name][:-axes] for name, axes in AXES.items()))
    except ValueError:
        raise ValueError(f"the leading (batch) axes do not broadcast: {described}") from None
    if prod(batch) * size * sum(rows.values()) > MAX_CELLS:
        raise ValueError(f"too large: {described} pass the limit of {MAX_CELLS:,} matrix entries")
    for name, axes in AXES.items():
        array = inputs[name].detach().double().numpy()
        if not (good := array > -np.inf if name == "h" else np.isfinite(array)).all():
            index = np.argwhere(~good)[0].tolist()
            raise ValueError(
                f"{name}{index[-axes:]} is {array[tuple(index)]}{_batch_row(index[:-axes])}: "
                f"{name} must be finite{' or +inf' * (name == 'h')}, with no NaN"
            )
    return [inputs[name] for name in AXES], batch


def _tensor(name: str, value: Any) -> torch.Tensor:
    if hasattr(value, "iloc"):
        raise ValueError(f"{name} has labels, but qp_layer matches by position: pass .to_numpy()")
    if not torch.is_tensor(value):
        single = getattr(value, "dtype", None) == np.float32  # its rounding must stay known
        value = torch.from_numpy(np.array(value if single else as_floats(name, value)))
    if value.is_complex():
        raise ValueError(f"{name} must be real")
    return value.cpu() if value.is_floating_point() else value.cpu().double()
