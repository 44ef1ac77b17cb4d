"""Check a layer's settings once, and put them in the form that the kernels read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from e2e_lib._inputs import (
    Floats,
    as_floats,
    checked_cost,
    finite_array,
    in_order,
    labelled,
    labels_of,
)
from e2e_lib.optimise._limits import check_reach, checked_limits
from e2e_lib.optimise._newton import Problem

MAX_ROWS = 2_000  # factors plus constraints; the kernels hold a square matrix of them
LEAST_CURVATURE = 1e-12  # of any name's own, relative to the largest total


class Settings(NamedTuple):
    """The layer's arguments, as arrays of their full shapes."""

    loadings: Floats
    specific_var: Floats
    gamma: Floats
    kappa: Floats
    cost: Floats
    lower: Floats
    upper: Floats
    A: Floats
    b: Floats
    G: Floats
    h: Floats


def checked_settings(given: dict[str, Any]) -> tuple[Settings, pd.Index | None]:
    """The settings that PortfolioLayer's arguments describe, and the names' labels if any."""
    given = {key: labelled(value) for key, value in given.items() if key != "gamma"} | {
        "gamma": finite_array("gamma", given["gamma"], ndim=0).copy()
    }
    axes = {key: -(key != "loadings") for key in given if key not in ("gamma", "b", "h")}
    labels = (labels_of(given[key], axis) for key, axis in axes.items())
    names = next((found for found in labels if found is not None), None)
    shapes = ((np.shape(given[key]), axis) for key, axis in axes.items())
    N = next((shape[axis] for shape, axis in shapes if shape), 0)
    if N == 0:
        raise ValueError("loadings or specific_var must have an entry for each name, at least one")
    assets = pd.RangeIndex(N) if names is None else names
    lower, upper = checked_limits(given["lower"], given["upper"], assets)
    absent = (lower == 0) & (upper == 0)
    B, D, kappa, cost, A, G = (
        _by_name(key, in_order(key, given[key], names, axes[key]), assets, absent)
        for key in ("loadings", "specific_var", "kappa", "cost", "A", "G")
    )
    b, h = _right_side("A", "b", given, len(A)), _right_side("G", "h", given, len(G))
    checked_cost(cost.max())
    if given["gamma"] < 0:
        raise ValueError(f"gamma must not be negative, but is {given['gamma']:g}")
    if len(B) + len(A) + len(G) > MAX_ROWS:
        raise ValueError(
            f"{len(B)} factors and {len(A) + len(G)} constraints pass the limit of {MAX_ROWS:,}"
        )
    curvature = given["gamma"] * D + 2 * kappa
    largest = (curvature + given["gamma"] * (B**2).sum(0)).max()
    if (flat := (curvature <= LEAST_CURVATURE * largest) & ~absent).any():
        raise ValueError(
            f"no curvature for name {assets[flat].tolist()[0]!r}: gamma * specific_var + 2 * kappa "
            f"is {curvature[flat][0]:g}, and must exceed {LEAST_CURVATURE:g} of gamma times the "
            "largest variance. Give it some specific variance or a quadratic cost"
        )
    return Settings(B.T, D, given["gamma"], kappa, cost, lower, upper, A, b, G, h), names


def _by_name(key: str, value: Any, assets: pd.Index, absent: np.ndarray) -> Floats:
    """A checked (N,) vector, from a scalar if need be, or a checked (rows, N) matrix."""
    N, matrix = len(assets), key in ("loadings", "A", "G")
    if matrix and value is None:
        return np.empty((0, N))
    given = as_floats(key, value)
    array = given.T if key == "loadings" else given
    if array.ndim > 1 + matrix or (array.shape[-1:] != (N,) and (matrix or array.ndim)):
        raise ValueError(f"{key} has shape {given.shape}, which does not fit {N} names")
    array = np.array(array, ndmin=2, order="C") if matrix else np.full(N, array)
    if key in ("loadings", "specific_var"):
        array[..., absent] = 0
    if not (good := np.isfinite(array) & (matrix or array >= 0)).all():
        raise ValueError(
            f"{key} is {array[~good][0]:g} for name {assets.tolist()[np.argwhere(~good)[0, -1]]!r}"
            f", but must be finite{'' if matrix else ' and not negative'}"
        )
    return array


def _right_side(matrix: str, key: str, given: dict[str, Any], rows: int) -> Floats:
    """b or h, matched to the rows of A or G. An h of inf switches its row off."""
    if (given[matrix] is None) != (given[key] is None):
        raise ValueError(f"{matrix} and {key} describe constraints together: give both or neither")
    labels = labels_of(given[matrix], 0) if isinstance(given[matrix], pd.DataFrame) else None
    side = as_floats(key, [] if given[key] is None else in_order(key, given[key], labels))
    if side.shape not in ((), (rows,)):
        raise ValueError(f"{key} has shape {side.shape}, but {matrix} has {rows} row(s)")
    finite_array(key, np.minimum(side, 0) if key == "h" else side)
    return np.full(rows, side)


def pack(s: Settings) -> Problem:
    """Scale each row to a largest entry of one, so that units do not matter."""
    curvature = s.gamma * s.specific_var + 2 * s.kappa
    curvature[curvature == 0] = curvature.max() or 1.0  # these names are held at zero
    size = np.abs(s.loadings).max(0)
    matters = s.gamma * size**2 > 1e-30 * curvature.min()
    M = np.concatenate([s.loadings.T[matters], s.A, s.G])
    scale, factors = np.abs(M).max(1), np.count_nonzero(matters)
    scale[scale == 0] = 1
    M /= scale[:, None]
    b, slack, floor, room = by_row = np.zeros((4, len(M)))
    b[factors:] = np.concatenate([s.b, s.h]) / scale[factors:]
    slack[:factors] = 1 / (s.gamma * size[matters] ** 2)
    floor[:] = np.maximum((M**2).sum(1), 1) / curvature.max()
    room[: factors + len(s.A)] = np.inf
    by_name = np.array([[1 / curvature, s.kappa, s.cost, s.lower, s.upper]])
    return Problem(aligned([M]), by_row, len(M), np.array([[0, len(M)]]), by_name, 0 * s.cost[None])


def aligned(blocks: Sequence[Floats]) -> Floats:
    """Stack rows, padded with zeros so that each starts on a 64-byte line, which is read faster."""
    rows, N = sum(map(len, blocks)), blocks[0].shape[1]
    width = -(-N // 8) * 8
    memory = np.zeros(rows * width + 8)
    padded = memory[-memory.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)
    np.concatenate(blocks, out=padded[:, :N])
    return padded


def refuse_infeasible(s: Settings, where: str = "") -> None:
    """If no portfolio meets the constraints, say why."""
    for row, (a, b) in enumerate(zip(s.A, s.b, strict=True)):
        check_reach(f"row {row} of A w{where}", a, b, b, s.lower, s.upper)
    for row, (g, h) in enumerate(zip(s.G, s.h, strict=True)):
        check_reach(f"row {row} of G w{where}", g, -np.inf, h, s.lower, s.upper)
    # The solver's tolerances are absolute, so rows and weights go to it in units of order one.
    M, high = np.concatenate([s.A, s.G]), np.concatenate([s.b, s.h])
    scale = np.abs(M).max(1) + 1e-300
    sizes = np.abs(np.concatenate([high / scale, np.clip(0, s.lower, s.upper)]))
    unit = sizes[sizes < 1e100].max() or 1.0
    high = high / scale / unit
    rows = M / scale[:, None], np.where(np.arange(len(M)) < len(s.A), high, -np.inf), high
    limits = s.lower / unit, s.upper / unit
    if len(M) and scipy.optimize.milp(0 * s.cost, bounds=limits, constraints=rows).status == 2:
        raise ValueError(
            f"infeasible constraints{where}: each row can be met between lower and upper, "
            "but no portfolio meets them all at once"
        )
