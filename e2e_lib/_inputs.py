"""Checks on arguments, and their matching by label, shared by the whole library."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
SHORT_FLOATS = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def as_floats(name: str, value: Any) -> Floats:
    """The numbers of an array, tensor, table or dict as float64, which may still hold NaN.

    The result may share its memory with `value`. It is off the autograd graph.
    """
    if is_tensor(value):
        return value.double().numpy(force=True)
    try:
        value = value.astype(float) if hasattr(value, "columns") else value  # pandas' NA to NaN
        return np.asarray(list(value.values()) if isinstance(value, dict) else value, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:  # torch raises the last
        raise ValueError(f"{name} must hold numbers: {error}") from None


def finite_array(
    name: str, value: Any, ndim: int | None = None, *, axes: Any = (), advice: str = ""
) -> Floats:
    """Return `value` as a float64 array, or say where it is not finite.

    The place is given by the value's own labels, or else by `axes` as in `entry`.
    """
    array = as_floats(name, value)
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimension(s), but has shape {array.shape}")
    if not (finite := np.isfinite(array)).all():
        index = tuple(np.argwhere(~finite)[0])
        place = entry(name, index, getattr(labelled(value), "axes", axes))
        advice = advice or f"{name} must be finite, with no NaN"
        raise ValueError(f"{place} is {array[index]}: {advice}")
    return array


def entry(name: str, index: Any, axes: Any = ()) -> str:
    """Write a place as ``mu[2, 1]``, or with the labels of its `axes` as ``mu[2020-01-02, 'SPY']``.

    An axis whose labels are None or left off is given by position.
    """
    parts = []
    for i, labels in zip_longest(index, axes[: len(index)]):
        label = i if labels is None else labels[i]
        parts.append(f"'{label}'" if isinstance(label, str) else str(label))
    return f"{name}[{', '.join(parts)}]".replace(" 00:00:00", "") if parts else name


def precision(value: Any) -> float:
    """The relative rounding in the entries of an array, tensor or table."""
    dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    return SHORT_FLOATS.get(str(dtype).removeprefix("torch."), 2.0**-52)


def unit_diagonal(
    name: Any, matrix: Floats, labels: Any = None, *, noun: str, advice: str, noise: float = 1e-10
) -> tuple[Floats, Floats]:
    """Split finite symmetric matrices (..., N, N) into correlations and their diagonals' roots.

    Unless every eigenvalue of the correlations exceeds `noise`, say which of the `labels` are to
    blame. `noun` is what one of them is, such as "asset", and `advice` ends the message. The
    `name` may be a function of a matrix's position.
    """
    diagonal, size = np.diagonal(matrix, axis1=-2, axis2=-1), matrix.shape[-1]
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    correlation = matrix / np.einsum("...i,...j->...ij", scale, scale)
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(correlation - noise * np.eye(size))
        return correlation, scale

    worst = np.unravel_index(np.linalg.eigvalsh(correlation)[..., 0].argmin(), matrix.shape[:-2])
    values, vectors = np.linalg.eigh(correlation[worst])
    share, rank = np.abs(vectors[:, 0]), np.count_nonzero(values > 2 * noise)
    blamed = sorted(i for i in np.argsort(-share)[:8] if share[i] > 0.01 * share.max())
    involved = noun + "s" * (len(blamed) > 1) + " "
    involved += str(np.asarray(range(size) if labels is None else labels, object)[blamed].tolist())
    if values[0] < min(noise, -noise * size):
        cause = f"indefinite: an eigenvalue is {values[0]:.2g}, for a mix mainly of {involved}"
    elif len(blamed) == 1:
        cause = f"singular: it is zero for {involved}"
    else:
        cause = f"singular: it has {size} {noun}s but rank {rank}, and {involved} are collinear"
    raise ValueError(
        f"{name(*worst) if callable(name) else entry(name, worst)} is {cause}. {advice}"
    )


def whole_number(name: str, value: Any, least: int) -> int:
    """Return `value` as an int, refusing fractions, booleans and values below `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_size(what: str, size: int, limit: int) -> None:
    """Refuse input that could exhaust the memory, before any is spent on it."""
    if size > limit:
        raise ValueError(f"too many {what}: there are {size:,}, and the limit is {limit:,}")


def positive(name: str, value: Any) -> float:
    """Return `value` as a float above zero."""
    if finite_array(name, value, ndim=0) <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return float(value)


def checked_cost(cost: Any) -> float:
    """Refuse a cost that is negative, or was probably given in basis points."""
    if not 0 <= finite_array("cost", cost, ndim=0) < 0.1:
        raise ValueError(f"cost is {cost}, but must be a decimal from 0 to 0.1: 5 bp is 0.0005")
    return float(cost)


def looks_like_prices(values: Floats, rates: bool = True) -> NDArray[np.bool_]:
    """Mark the columns that are never negative, and too large to be returns.

    Unless interest `rates` are expected, so are those of any size that move as slowly as a price.
    """
    suspect = ~(values < 0).any(axis=0)
    if not suspect.any():
        return suspect
    count = (~np.isnan(values)).sum(axis=0)
    large, medium = ((values > size).sum(axis=0) > count / 2 for size in (0.5, 0.02))
    slow = (np.abs(np.diff(values, axis=0)) < 0.1 * values[1:]).sum(axis=0) > max(
        3, len(values) / 2
    )
    # A long history makes a weaker sign convincing.
    return suspect & (large & (count >= 3) | medium & (count >= 100) | slow & (not rates))


def labelled(value: Any) -> Any:
    """A dict or a labelled DataArray of up to two axes in pandas; anything else as it is."""
    if isinstance(value, Mapping):
        import pandas as pd

        return pd.Series(value)
    is_table = is_data_array(value) and value.ndim in (1, 2) and value.dims[-1] in value.indexes
    return value.to_pandas() if is_table else value


def labels_of(value: Any, axis: int = -1) -> Any:
    """The labels of `value` along `axis`, or None if it has none."""
    return value.axes[axis] if hasattr(value := labelled(value), "iloc") else None


def has_labels(value: Any) -> bool:
    """Whether `value` is a pandas object, a dict or a DataArray."""
    return labels_of(value) is not None or is_data_array(value)


def in_order(name: str, value: Any, wanted: Any, axis: int = -1, *, spare: bool = False) -> Any:
    """Put a labelled value in the order of the labels `wanted`, and pass anything else through.

    With `spare`, it may have further labels, which are dropped.
    """
    if wanted is None or (labels := labels_of(value := labelled(value), axis)) is None:
        return value
    if labels.has_duplicates:
        raise ValueError(f"{name} has the label {labels[labels.duplicated()].tolist()[0]!r} twice")
    if labels.equals(wanted):
        return value
    found = labels.get_indexer(wanted)
    rule = "labelled inputs are matched by label"
    if (found < 0).any():
        raise ValueError(f"{name} has no entry for {wanted[found < 0].tolist()[:5]}: {rule}")
    if not spare and len(unknown := labels.delete(found)):
        raise ValueError(f"{name} has labels that the rest lack, {unknown.tolist()[:5]}: {rule}")
    return value.take(found, axis=axis % value.ndim).set_axis(wanted, axis=axis % value.ndim)


def is_data_array(value: Any) -> bool:
    """Whether `value` is an xarray DataArray; whoever holds one has imported xarray."""
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor, found without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
