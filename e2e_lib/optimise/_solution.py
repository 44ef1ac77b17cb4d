"""Run the kernels on a packed problem, and put their answer on the autograd graph."""

from typing import Any, NamedTuple

import numpy as np
import torch

from e2e_lib._inputs import Floats, as_floats
from e2e_lib.optimise import _newton

MOST_STEPS = 2000  # ordinary problems take 2 to 6; nearly linear ones can take hundreds
STUCK = "the constraints leave almost no room, or the forecast is far too large for the variances"


class Solution(NamedTuple):
    """What the forward pass leaves for the backward one."""

    problem: _newton.Problem
    weights: Floats  # (paths, T, N)
    holdings: Floats  # (paths, T, N): what each period traded from
    rooms: Floats  # (paths, T, rows): positive where a row binds
    failed: int  # path * T + t of the first unsolved problem, or -1


def solve(problem: _newton.Problem, mu: Floats, start: Any, steps: int = MOST_STEPS) -> Solution:
    """Solve for forecasts (paths, T, N), from holdings that broadcast to (paths, N)."""
    weights, holdings = np.empty(mu.shape), np.empty(mu.shape)
    holdings.swapaxes(0, 1)[:1] = start
    spans = problem.spans
    rooms = np.empty((*mu.shape[:2], (spans[:, 1] - spans[:, 0]).max(initial=0)))
    failed = _newton.solve(problem, mu, steps, weights, holdings, rooms)
    return Solution(problem, weights, holdings, rooms, failed)


def values_of(name: str, value: Any) -> Floats:
    """The numbers of an array or a tensor, in the writable C order that the kernels want."""
    if isinstance(value, torch.Tensor):
        return value.double().contiguous().numpy(force=True)
    return as_floats(name, value).copy()


class Attach(torch.autograd.Function):
    """Makes solved weights depend on `mu`, on `w_prev`, and on a `shift` that acts like `mu`."""

    @staticmethod
    def forward(
        ctx: Any, mu: Any, w_prev: Any, shift: Any, solution: Solution, shape: tuple[int, ...]
    ) -> torch.Tensor:
        ctx.solution, inputs = solution, (mu, w_prev, shift)
        ctx.devices = [getattr(x, "device", None) for x in inputs]
        like = next(x for x in inputs if isinstance(x, torch.Tensor))
        # A copy, so that editing the result in place cannot spoil the backward pass.
        result = torch.from_numpy(solution.weights.reshape(shape).copy())
        if like.is_floating_point() and like.dtype != torch.float64:
            # Rounding to nearest could cross a limit, so those weights round inward.
            lower, upper = torch.from_numpy(solution.problem.by_name[:, 3:]).unbind(1)
            result = result.to(like.dtype)
            inward = torch.where(result > upper, -np.inf, np.inf).to(like.dtype)
            outside = ((result > upper) | (result < lower)) & (lower < upper)
            result = torch.where(outside, result.nextafter(inward), result).reshape(shape).clone()
        return result.to(like.device)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # torch's own guard, once_differentiable, lets a Hessian come out as silent zeros.
        if torch.is_grad_enabled():
            raise RuntimeError("PortfolioLayer has first derivatives only: use create_graph=False")
        problem, weights, holdings, rooms, _ = ctx.solution
        grad = values_of("the gradient", upstream).reshape(weights.shape)
        grad_mu, grad_start = np.empty(weights.shape), np.zeros(weights.shape[::2])
        _newton.adjoint(problem, weights, holdings, rooms, grad, grad_mu, grad_start)
        grad_mu = grad_mu.reshape(upstream.shape)
        # Autograd itself sums over the paths that share one w_prev.
        wanted = zip(
            (grad_mu, grad_start, grad_mu), ctx.needs_input_grad, ctx.devices, strict=False
        )
        found = [torch.from_numpy(g).to(device) if need else None for g, need, device in wanted]
        return *found, None, None
