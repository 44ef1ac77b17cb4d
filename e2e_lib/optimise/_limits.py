"""Floors and caps on weights: the one check that every optimiser makes of them."""

from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats, in_order

SLACK = 1e-12  # ten caps of 0.1 do not add up to exactly 1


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


def check_reach(what: str, a: Floats, low: float, high: float, floor: Floats, cap: Floats) -> None:
    """Show the arithmetic if no weights within the limits put a'w between `low` and `high`."""
    a, floor, cap = a[a != 0], floor[a != 0], cap[a != 0]
    for sign, wanted, word, side, limits in (
        (1, high, "at least", "floors", np.where(a > 0, floor, cap)),
        (-1, low, "at most", "caps", np.where(a > 0, cap, floor)),
    ):
        total = a @ limits
        if sign * (total - wanted) <= SLACK * np.abs(a * limits).sum():
            continue
        reason = f"within lower and upper it comes to {word} {total:.12g}"
        if len(a) and (a == 1).all():
            each = f" of {limits[0]:.12g}" if (limits == limits[0]).all() else ""
            reason = f"{len(a)} {side}{each} add up to {total:.12g}, and must average "
            reason += f"at {'most' if sign > 0 else 'least'} {wanted:g}/{len(a)}"
        bound = "" if low == high else "at most "
        raise ValueError(f"infeasible limits: {what} must be {bound}{wanted:.12g}, but {reason}")


def per_asset(name: str, limit: Any, assets: pd.Index) -> Floats:
    """A number, a sequence or a labelled limit as one number for each of `assets`."""
    limit, array = in_order(name, limit, assets, spare=True), np.empty(len(assets))
    try:
        array[:] = np.asarray(limit, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, or {len(assets)} numbers") from None
    if np.isnan(array).any():
        raise ValueError(
            f"{name} is NaN or None for asset {assets[np.isnan(array)].tolist()[0]!r}; "
            "use -np.inf or np.inf for no limit"
        )
    return array
