"""Characteristics, returns and a universe, matched by label and checked once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from e2e_lib._inputs import (
    Floats,
    as_floats,
    finite_array,
    in_order,
    is_data_array,
    labels_of,
    looks_like_prices,
)

Mask = NDArray[np.bool_]


class Panel(NamedTuple):
    """Finite arrays, oldest period first, and the labels that came with them, if any."""

    X: Floats  # (T, N, K)
    R: Floats  # (T, N)
    mask: Mask  # (N,) or (T, N)
    dates: Any
    names: Any
    signals: Any
    order: Any  # of the periods, among the rows as they were given

    def by_cell(self, name: str, value: Any) -> Any:
        """Line up a value by name (N,), by period (T, 1) or by both with the panel."""
        value = value.to_pandas() if is_data_array(value) else value
        if np.shape(value)[1:] != (1,):
            value = in_order(name, value, self.names, spare=True)
        if np.ndim(value) == 2 and labels_of(value) is not None and self.dates is not None:
            return np.asarray(in_order(name, dated(name, value), self.dates, axis=0, spare=True))
        value = np.asarray(value)
        return value[self.order] if value.ndim == 2 and len(value) == len(self.R) else value

    def cells(self, array: Floats) -> Floats:
        """The entries of `array`, (T, N, ...), that the mask selects, end to end."""
        if self.mask.ndim == 2:
            return array[self.mask]
        return array.compress(self.mask, axis=1).reshape(-1, *array.shape[2:])

    def coefficients(self, name: str, b: Any) -> Floats:
        """One finite coefficient a characteristic."""
        b = in_order(name, b, self.signals)
        b, K = finite_array(name, b.detach() if hasattr(b, "detach") else b), self.X.shape[2]
        if b.shape != (K,):
            raise ValueError(f"{name} must have shape ({K},), one a characteristic, not {b.shape}")
        return b

    def labelled(self, fit: Any) -> Any:
        """Coefficients under the names of their characteristics, if those have names."""
        if self.signals is None or not isinstance(fit, np.ndarray):
            return fit
        import pandas as pd

        return pd.Series(fit, self.signals)


def checked_panel(X: Any, R: Any, mask: Any, mask_name: str = "tradeable") -> Panel:
    """Match `X` and the mask to the labels of `R`, and say where anything is missing."""
    dates = names = signals = None
    order: Any = slice(None)
    if labels_of(R) is not None or is_data_array(R):
        from e2e_lib._market import refuse_other_units

        table = dated("R", R.to_pandas() if is_data_array(R) else R)
        order = table.index.argsort()
        R = table.iloc[order]
        dates, names = R.index, labels_of(R)
    R = as_floats("R", table := R)
    if dates is not None and (labels_of(X) is not None or is_data_array(X)):
        X, signals = _by_label(X, dates, names)
    else:
        X = as_floats("X", X)
        X = X[order] if X.shape[:1] == R.shape[:1] else X
    if X.ndim != 3 or X.shape[:2] != R.shape or X.size == 0:
        raise ValueError(
            f"X must have shape (T, N, K) and R shape (T, N), with no size zero, "
            f"but they have shapes {X.shape} and {R.shape}"
        )
    if dates is not None:
        refuse_other_units(table.astype(float))
    elif looks_like_prices(R[:, :1]).any() and looks_like_prices(R).all():
        raise ValueError("R is never negative: it looks like prices")

    panel = Panel(X, R, np.ones(R.shape[1], dtype=bool), dates, names, signals, order)
    if mask is not None:
        panel = panel._replace(mask=_checked_mask(mask_name, panel.by_cell(mask_name, mask), R))
    return panel._replace(X=_filled("X", X, panel, mask_name), R=_filled("R", R, panel, mask_name))


def dated(name: str, table: Any) -> Any:
    """A pandas object with its rows labelled by dates wherever they spell dates."""
    from e2e_lib._dates import date_text, row_labels

    index = row_labels(table.index, name)
    if index.has_duplicates:
        raise ValueError(f"{name} has {date_text(index[index.duplicated()][0])} twice")
    return table.set_axis(index)


def _by_label(X: Any, dates: Any, names: Any) -> tuple[Floats, Any]:
    """Labelled characteristics as an array, NaN where they lack a date or a name."""
    from e2e_lib._dates import row_labels

    if is_data_array(X) and X.ndim == 3:
        # A dimension without labels is taken to be in its usual place, and in the order of R's.
        usual = zip(X.dims, (dates, names), strict=False)
        X = X.assign_coords({dim: to.rename(dim) for dim, to in usual if dim not in X.indexes})
        cells = {
            dim for dim, at in X.indexes.items() if at.dtype.kind == "M" or at.isin(names).any()
        }
        signal = next(iter(set(X.dims) - cells)) if len(cells) == 2 else X.dims[2]
        X = X.to_series().unstack(signal).reindex(columns=X.get_index(signal))
    if labels_of(X) is None or X.index.nlevels != 2 or X.ndim != 2 or X.index.has_duplicates:
        raise ValueError("X needs one row for each (date, name), and a column a characteristic")
    matches = [level.isin(names).sum() for level in X.index.levels]
    index = X.index.swaplevel() if matches[0] > matches[1] else X.index
    t = dates.get_indexer(row_labels(index.levels[0], "X"))[index.codes[0]]
    i = names.get_indexer(index.levels[1])[index.codes[1]]
    array, known = np.full((len(dates), len(names), X.shape[1]), np.nan), (t >= 0) & (i >= 0)
    array[t[known], i[known]] = as_floats("X", X)[known]
    return array, X.columns


def _checked_mask(name: str, mask: Any, R: Floats) -> Mask:
    if mask.dtype != bool:
        raise ValueError(
            f"{name} must be a boolean mask, not of type {mask.dtype}: use .astype(bool) "
            "on zeros and ones, or np.isin(np.arange(N), positions) on positions"
        )
    if mask.shape not in (R.shape[1:], R.shape):
        raise ValueError(
            f"{name} must have one entry a name, {R.shape[1:]}, or one a period and name, "
            f"{R.shape}, not shape {mask.shape}"
        )
    if not mask.any():
        raise ValueError(f"{name} is empty: it selects no name")
    return mask


def _filled(name: str, array: Floats, panel: Panel, mask_name: str) -> Floats:
    """`array` with zeros for what is missing outside the mask. Inside it, nothing may be."""
    if (finite := np.isfinite(array)).all():
        return array
    if (wrong := ~finite.reshape(*panel.R.shape, -1).all(axis=2) & panel.mask).any():
        t, i = np.argwhere(wrong)[0]
        place = f"{name}[{t}, {i}]"
        if panel.dates is not None:
            from e2e_lib._dates import date_text

            place = f"{name} of {panel.names.tolist()[i]!r} on {date_text(panel.dates[t])}"
        raise ValueError(f"{place} is missing or not finite, which needs {mask_name} false there")
    return np.where(finite, array, 0.0)
