"""Characteristics, returns and a universe, matched by label and checked once."""

from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from e2e_lib._inputs import (
    Floats,
    as_floats,
    finite_array,
    in_order,
    is_data_array,
    labelled,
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
        if _has_labels(value):
            from e2e_lib._dates import dates_down

            value = dates_down(labelled(value))
            if value.shape[1:] != (1,):
                value = in_order(name, value, self.names, spare=True)
            if value.ndim == 2 and self.dates is not None:
                return np.asarray(self.by_date(name, value))
        value = np.asarray(value)
        return value[self.order] if value.ndim == 2 and len(value) == len(self.R) else value

    def by_date(self, name: str, table: Any) -> Any:
        """The rows of a pandas object that bear the panel's dates, in their order."""
        table = table.set_axis(_as_dates(name, table.index, self.dates))
        return in_order(name, table, self.dates, axis=0, spare=True)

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
    if _has_labels(R):
        from e2e_lib._dates import date_text, dates_down, row_labels

        R = dates_down(R)
        dates, names = row_labels(R.index, "R"), labels_of(R)
        if dates.has_duplicates:
            raise ValueError(f"R has {date_text(dates[dates.duplicated()][0])} twice")
        X, signals = _by_label(X, dates, names) if _has_labels(X) else (X, None)
        dates, order = dates.sort_values(return_indexer=True)
    X, R = as_floats("X", X), as_floats("R", R)
    if X.ndim != 3 or X.shape[:2] != R.shape or X.size == 0:
        raise ValueError(
            f"X must have shape (T, N, K) and R shape (T, N), with no size zero, "
            f"but they have shapes {X.shape} and {R.shape}"
        )
    X, R = X[order], R[order]
    panel = Panel(X, R, np.ones(R.shape[1], dtype=bool), dates, names, signals, order)
    if mask is not None:
        panel = panel._replace(mask=_checked_mask(mask_name, panel.by_cell(mask_name, mask), R))
    if dates is not None:
        import pandas as pd

        from e2e_lib._market import refuse_other_units

        refuse_other_units(pd.DataFrame(np.where(panel.mask, R, np.nan), dates, names))
    elif looks_like_prices(R[:, :1]).any() and looks_like_prices(R).all():
        raise ValueError("R is never negative: it looks like prices")
    return panel._replace(X=_filled("X", X, panel, mask_name), R=_filled("R", R, panel, mask_name))


def _has_labels(value: Any) -> bool:
    return labels_of(value) is not None or is_data_array(value)


def _as_dates(name: str, labels: Any, dates: Any) -> Any:
    """Row labels in the form and the time zone of `dates`."""
    from e2e_lib._dates import align_dates, row_labels

    labels = row_labels(labels, name)
    zones = {getattr(each, "tz", None) for each in (labels, dates)}
    return align_dates(labels, dates) if len(zones) > 1 else labels


def _by_label(X: Any, dates: Any, names: Any) -> tuple[Floats, Any]:
    """Labelled characteristics as an array, NaN where they lack a date or a name."""
    import pandas as pd

    if is_data_array(X) and X.ndim == 3:
        roles = _roles([X.indexes.get(dim) for dim in X.dims], dates, names)
        X = X.transpose(*(X.dims[k] for k in roles))
        # A dimension without labels is in the order of R's.
        cells = map(X.indexes.get, X.dims, (dates, names))
        values = X.to_numpy().reshape(-1, X.shape[2])
        X = pd.DataFrame(values, pd.MultiIndex.from_product(cells), X.get_index(X.dims[2]))
    if labels_of(X) is None or X.index.nlevels != 2 or X.ndim != 2 or X.index.has_duplicates:
        raise ValueError("X needs one row for each (date, name), and a column a characteristic")
    index = X.index.reorder_levels(_roles(X.index.levels, dates, names))
    # A missing label has the code -1, and so finds the -1 appended here.
    t = np.append(dates.get_indexer(_as_dates("X", index.levels[0], dates)), -1)[index.codes[0]]
    i = np.append(names.get_indexer(index.levels[1]), -1)[index.codes[1]]
    array, known = np.full((len(dates), len(names), X.shape[1]), np.nan), (t >= 0) & (i >= 0)
    array[t[known], i[known]] = as_floats("X", X)[known]
    return array, X.columns


def _roles(axes: Any, dates: Any, names: Any) -> tuple[int, ...]:
    """The order that puts first the axes most like `dates` and `names`; in a tie, as they are."""
    likeness = np.zeros((len(axes), 2))
    for k, labels in enumerate(axes):
        if labels is not None:
            likeness[k] = [0.5 * (labels.name == each.name is not None) for each in (dates, names)]
            likeness[k, 1] += len(set(names) & set(labels))
            with suppress(ValueError):
                likeness[k, 0] += dates.isin(_as_dates("X", labels, dates)).sum()
    return max(permutations(range(len(axes))), key=lambda p: likeness[p[:2], (0, 1)].sum())


def _checked_mask(name: str, mask: Any, R: Floats) -> Mask:
    mask = np.array(mask.tolist()) if mask.dtype == object else mask  # pandas' own booleans
    if mask.dtype != bool:
        raise ValueError(
            f"{name} must be a boolean mask, not of type {mask.dtype}: use .eq(1) on a table "
            "with gaps, .astype(bool) on zeros and ones, or np.isin(np.arange(N), positions) "
            "on positions"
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
