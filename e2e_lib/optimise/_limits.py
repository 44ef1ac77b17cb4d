"""Floors, caps and linear constraints on weights: the checks that every optimiser makes of them."""

from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats, as_floats, entry, finite_array, in_order

SLACK = 1e-12  # ten caps of 0.1 do not add up to exactly 1
EQUALITY = 5  # DAQP's code for an equality constraint


def per_asset(name: str, value: Any, assets: pd.Index, read: Any = True) -> Floats:
    """A number, a sequence or a labelled value as one number an asset; zero where not `read`."""
    is_limit = name in ("lower", "upper")  # which may be infinite, and may list further assets
    array = as_floats(name, in_order(name, value, assets, spare=is_limit))
    if array.shape not in ((), (1,), (len(assets),)):
        raise ValueError(f"{name} must be a number, or {len(assets)} numbers, not {array.shape}")
    array = np.where(read, array, np.zeros(len(assets)))
    if (wrong := np.isnan(array) if is_limit else ~np.isfinite(array) | (array < 0)).any():
        i = np.argmax(wrong)
        rule = "use -np.inf or np.inf for no limit" if is_limit else "it must be finite, at least 0"
        raise ValueError(f"{entry(name, [i], [assets])} is {array[i]:g}: {rule}")
    return array


def checked_limits(lower: Any, upper: Any, assets: pd.Index) -> tuple[Floats, Floats]:
    """One floor and one cap an asset, with room for a weight between them."""
    floor, cap = per_asset("lower", lower, assets), per_asset("upper", upper, assets)
    if (crossed := (floor > cap) | (floor == np.inf) | (cap == -np.inf)).any():
        i = np.argmax(crossed)
        raise ValueError(
            f"no weight of asset {assets.tolist()[i]!r} lies between "
            f"lower={floor[i]:g} and upper={cap[i]:g}"
        )
    return floor, cap


def checked_rows(pair: str, matrix: Any, side: Any, size: int) -> tuple[Floats, Floats]:
    """The `pair` "Ab" or "Gh" as arrays (..., rows, size) and (..., rows). An h may be inf."""
    left, right = pair[0], pair[1]
    if (matrix is None) != (side is None):
        raise ValueError(f"{left} and {right} describe constraints together: give both or neither")
    if matrix is None:
        return np.empty((0, size)), np.empty(0)
    matrix, side = np.atleast_2d(finite_array(left, matrix)), as_floats(right, side)
    finite_array(right, np.minimum(side, 0) if right == "h" else side)
    if matrix.shape[-1] != size or side.shape[-1:] not in ((), matrix.shape[-2:-1]):
        raise ValueError(
            f"{left} has shape {matrix.shape} and {right} {side.shape}, but they must end in "
            f"(rows, {size}) and (rows,)"
        )
    return matrix, side + np.zeros(matrix.shape[-2])


def check_reach(what: str, a: Floats, low: float, high: float, floor: Floats, cap: Floats) -> None:
    """Show the arithmetic if no weights within the limits put a'w between `low` and `high`."""
    ends = np.sort(a[a != 0] * np.array([floor, cap])[:, a != 0], axis=0)
    (least, most), slack = ends.sum(axis=1), SLACK * np.abs(ends).sum(axis=1)
    if least - high > slack[0] or low - most > slack[1]:
        bound, count = "at most " if low < high else "", np.count_nonzero(a)
        floors, caps = (f" of {x[0]:.12g}" if (x == x[0]).all() else "" for x in (floor, cap))
        raise ValueError(
            f"infeasible limits: {what} must be {bound}{high:.12g}, but {count} floors{floors} and "
            f"caps{caps} (lower and upper) keep it between {least:.12g} and {most:.12g}"
        )
