"""Put weights that were found outside torch on the autograd graph."""

from collections.abc import Callable
from typing import Any

import torch

from e2e_lib._inputs import Floats, as_floats


class Attach(torch.autograd.Function):
    """``Attach.apply(pull_back, weights, *inputs)`` is `weights`, depending on the `inputs`.

    `pull_back` takes the weights' gradient and returns each input's. Autograd itself sums over
    the axes that an input was broadcast to.
    """

    @staticmethod
    def forward(ctx: Any, pull_back: Callable, weights: Floats, *inputs: Any) -> torch.Tensor:
        ctx.pull_back, ctx.inputs = pull_back, inputs
        # A copy, so that editing the result in place cannot spoil the backward pass.
        return torch.from_numpy(weights.copy())

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # torch's own guard, once_differentiable, lets a Hessian come out as silent zeros.
        if torch.is_grad_enabled():
            raise NotImplementedError("optimisers have no second derivatives: drop create_graph")
        grads = ctx.pull_back(as_floats("the gradient", upstream))
        found = zip(grads, ctx.inputs, ctx.needs_input_grad[2:], strict=True)
        return None, None, *(torch.from_numpy(g).to(x.device) if f else None for g, x, f in found)
