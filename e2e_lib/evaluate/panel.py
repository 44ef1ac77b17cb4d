"""Characteristics, returns and a universe, matched by label and checked once."""

from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np

from e2e_lib._inputs import (
    Floats,
    as_floats,
    finite_array,
    has_labels,
    in_order,
    is_data_array,
    labelled,
    looks_like_prices,
)


class Panel:
    """Finite arrays X (T, N, K) and R (T, N), and a mask (N,) or (T, N), oldest period first.

    `dates`, `names` and `signals` are the labels that came with them, or None. `order` is that of
    the periods among the rows as they were given.
    """

    dates: Any = None
    names: Any = None
    signals: Any = None
    order: Any = slice(None)

    def __init__(self, X: Any, R: Any, mask: Any, mask_name: str = "tradeable") -> None:
        if has_labels(R):
            import pandas as pd  # which arrays need not wait for

            from e2e_lib._dates import dates_down, row_labels
            from e2e_lib._market import refuse_other_units

            R = dates_down(R)
            dates, self.names = row_labels(R.index, "R"), R.axes[-1]
            if dates.has_duplicates:
                raise ValueError(f"R has two rows for {dates[dates.duplicated()][0]}")
            X, self.signals = _by_label(X, dates, self.names) if has_labels(X) else (X, None)
            self.dates, self.order = dates.sort_values(return_indexer=True)
        X, R = as_floats("X", X), as_floats("R", R)
        if X.ndim != 3 or X.shape[:2] != R.shape or X.size == 0:
            raise ValueError(
                f"X must have shape (T, N, K) and R shape (T, N), with no size zero, "
                f"but they have shapes {X.shape} and {R.shape}"
            )
        self.X, self.R = X[self.order], R[self.order]
        mask = np.ones(R.shape[1], dtype=bool) if mask is None else self.match(mask_name, mask)
        self.mask = _checked_mask(mask_name, mask, R)
        if self.dates is not None:
            traded = np.where(self.mask, self.R, np.nan)
            refuse_other_units(pd.DataFrame(traded, self.dates, self.names))
        elif looks_like_prices(R[:, :1]).any() and looks_like_prices(R).all():
            raise ValueError("R is never negative: it looks like prices")
        self.X, self.R = self._filled("X", self.X, mask_name), self._filled("R", self.R, mask_name)

    def match(self, name: str, value: Any) -> Any:
        """Line up a value by name (N,), by period (T, 1) or by both with the panel."""
        if self.dates is None or not has_labels(value):
            value = np.asarray(value)
            return value[self.order] if value.ndim == 2 and len(value) == len(self.R) else value
        from e2e_lib._dates import dates_down

        if (value := dates_down(labelled(value))).ndim == 2:
            value = value.set_axis(_as_dates(name, value.index, self.dates))
            value = in_order(name, value, self.dates, axis=0, spare=True)
        by_period = value.shape[1:] == (1,)
        return np.asarray(value if by_period else in_order(name, value, self.names, spare=True))

    def cells(self, array: Floats) -> Floats:
        """The entries of `array`, (T, N, ...), that the mask selects, end to end."""
        if self.mask.ndim == 2:
            return array[self.mask]
        return array.compress(self.mask, axis=1).reshape(-1, *array.shape[2:])

    def coefficients(self, name: str, b: Any) -> Floats:
        """One finite coefficient a characteristic."""
        b, K = finite_array(name, in_order(name, b, self.signals)), self.X.shape[2]
        if b.shape != (K,):
            raise ValueError(f"{name} must have shape ({K},), one a characteristic, not {b.shape}")
        return b

    def labelled(self, fit: Any) -> Any:
        """Coefficients under the names of their characteristics, if those have names."""
        if self.signals is None or not isinstance(fit, np.ndarray):
            return fit
        import pandas as pd

        return pd.Series(fit, self.signals)

    def _filled(self, name: str, array: Floats, mask_name: str) -> Floats:
        """`array` with zeros for what is missing outside the mask. Inside it, nothing may be."""
        if (finite := np.isfinite(array)).all():
            return array
        outside = ~self.mask if array.ndim == 2 else ~self.mask[..., None]
        axes, advice = (self.dates, self.names, self.signals), f"that needs {mask_name} false there"
        return finite_array(name, np.where(outside & ~finite, 0, array), axes=axes, advice=advice)


def _as_dates(name: str, labels: Any, dates: Any) -> Any:
    """Row labels in the form and the time zone of `dates`."""
    from e2e_lib._dates import align_dates, row_labels

    labels = row_labels(labels, name)
    # Aligning goes label by label, which labels that are already of the right type do not need.
    is_aligned = labels.dtype == dates.dtype
    return labels if is_aligned else align_dates(labels, dates)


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
    if not isinstance(X, pd.DataFrame) or X.index.nlevels != 2 or X.index.has_duplicates:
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


def _checked_mask(name: str, mask: Any, R: Floats) -> np.ndarray:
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
