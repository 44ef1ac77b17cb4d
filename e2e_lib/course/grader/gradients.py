"""The gradient of an answer by autograd, and of the right answer by differences."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from e2e_lib.course.grader.answers import Case, Floats, UnreadableError

_STEP = 1e-5  # relative to the argument's largest entry


def _mixed(result: Any) -> torch.Tensor:
    """One number that depends on every entry of a result, each with its own weight."""

    def flat(value: Any) -> torch.Tensor:
        if isinstance(value, tuple | list):
            return torch.cat([flat(item) for item in value])
        return torch.as_tensor(value, dtype=torch.float64).flatten()

    entries = flat(result)
    return entries @ torch.arange(len(entries), dtype=torch.float64).cos()


def by_autograd(
    function: Callable[..., Any], case: Case, positions: Sequence[int]
) -> tuple[Floats, ...]:
    """The gradient in each of the arguments at `positions`."""

    def backward(incoming: float) -> list[torch.Tensor]:
        arguments = list(copy.deepcopy(case))
        leaves = [arguments[position].requires_grad_() for position in positions]
        total = _mixed(function(*arguments))
        if not total.requires_grad:
            raise UnreadableError(
                "No gradient flows back through it, so nothing could be trained on it. Stay in "
                "PyTorch throughout: NumPy, float(), .item(), .detach() and torch.tensor() each "
                "cut the record. torch.stack joins tensors and keeps it."
            )
        slopes = torch.autograd.grad(incoming * total, leaves, materialize_grads=True)
        return [slope / incoming for slope in slopes]

    plain, doubled = backward(1), backward(2)
    if not all(a.allclose(b, equal_nan=True) for a, b in zip(plain, doubled, strict=True)):
        raise UnreadableError("The backward pass must be linear in the gradient that it receives.")
    return tuple(slope.numpy() for slope in plain)


def by_differences(
    function: Callable[..., Any], case: Case, positions: Sequence[int]
) -> tuple[Floats, ...]:
    """The same gradients by central differences, for a function that may leave PyTorch."""

    def slope(position: int, entry: tuple[int, ...]) -> float:
        step, ends = _STEP * (float(case[position].abs().max()) or 1), []
        for move in step, -step:
            arguments = copy.deepcopy(case)
            arguments[position][entry] += move
            ends.append(float(_mixed(function(*arguments))))
        return (ends[0] - ends[1]) / (2 * step)

    shapes = {position: tuple(case[position].shape) for position in positions}
    return tuple(
        np.reshape([slope(position, entry) for entry in np.ndindex(shape)], shape)
        for position, shape in shapes.items()
    )
