"""Run the kernels on a packed problem, and put their answer on the autograd graph."""

from typing import Any

import numpy as np
import torch

from e2e_lib._inputs import Floats, as_floats
from e2e_lib.optimise import _newton
from e2e_lib.optimise._newton import Problem, Solution

MOST_STEPS = 2000  # ordinary problems take 2 to 6; nearly linear ones can take hundreds
STUCK = "the constraints leave almost no room, or the forecast is far too large for the variances"


def solve(
    problem: Problem, mu: Floats, start: Any, steps: int = MOST_STEPS
) -> tuple[Solution, int]:
    """Solve for mu (paths, T, N) from holdings (paths, 1, N); also return the first failure."""
    (paths, T, N), width, new = mu.shape, problem.width, np.empty
    scratch = new((4, N)), new((3 + width, width)), new(width, np.uint64)
    holdings = new((paths, len(problem.returns), N))
    holdings[:, :1] = start
    solution = Solution(new(mu.shape), holdings, new((paths, T, width)), *scratch)
    # Slices are plain tuples, whose types numba finds faster.
    return solution, _newton.solve(problem[:], solution[:], mu, steps)


def values_of(name: str, value: Any) -> Floats:
    """The numbers of an array or a tensor, in the writable C order that the kernels want."""
    if isinstance(value, torch.Tensor):
        return np.asarray(value.double().numpy(force=True), order="C")
    return as_floats(name, value).copy()


class Attach(torch.autograd.Function):
    """Makes solved weights depend on its inputs: mu, w_prev, and a shift that acts like mu."""

    @staticmethod
    def forward(ctx: Any, solved: tuple[Problem, Solution, Any], *inputs: Any) -> torch.Tensor:
        (problem, solution, shape), like = solved, next(filter(torch.is_tensor, inputs))
        ctx.solved, ctx.inputs = solved, inputs
        # A copy, so that editing the result in place cannot spoil the backward pass.
        result = torch.from_numpy(solution.weights.reshape(shape).copy())
        if like.dtype != torch.float64 and like.is_floating_point():
            # Rounding to nearest could cross a limit, so those weights round inward.
            lower, upper = torch.from_numpy(problem.by_name[:, 3:]).unbind(1)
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
        problem, solution, shape = ctx.solved
        grad = values_of("the gradient", upstream).reshape(solution.weights.shape)
        grad_mu, grad_held = np.empty(grad.shape), np.zeros(solution.holdings.shape)
        _newton.adjoint(problem[:], solution[:], grad, grad_mu, grad_held)
        # Autograd itself sums over the paths that share one w_prev.
        grads = (grad_mu := grad_mu.reshape(shape)), grad_held[:, 0], grad_mu
        found: list[torch.Tensor | None] = [None] * 4
        for k, x in enumerate(ctx.inputs):
            if ctx.needs_input_grad[k + 1]:
                found[k + 1] = torch.from_numpy(grads[k]).to(x.device)
        return tuple(found)
