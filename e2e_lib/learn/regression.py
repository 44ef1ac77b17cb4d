"""The forecast that minimises squared error."""

from typing import Any

import numpy as np

from e2e_lib._inputs import Floats, finite_array, unit_diagonal
from e2e_lib.evaluate.panel import Panel

# Nearer to collinear than this, the normal equations keep fewer than four digits.
COLLINEAR: dict[str, Any] = dict(
    noise=1e-12, noun="characteristic", advice="Drop one, or add data."
)


def least_squares(
    X: Any, R: Any, rows: Any = None, *, weights: Any = None, tradeable: Any = None
) -> Any:
    r"""Regress returns on characteristics, pooling names and periods, with no intercept.

    Minimises :math:`\sum_{t,i} v_{i,t} (r_{i,t} - \beta^\top x_{i,t})^2`, where :math:`v` is
    `weights`, in time proportional to :math:`TNK^2`.

    Parameters
    ----------
    X, R
        As in `run`. No characteristic may be a combination of the others.
    rows : boolean array, shape (N,) or (T, N), optional
        The names to fit on; by default, all. The tradeable ones give aligned least squares.
        Where it is false, `X` and `R` may be NaN.
    weights : array, shape (N,), (T, 1) or (T, N), optional
        How much each squared error counts, by name, by period or by both. They cover all `N`
        names, whatever `rows` is. None may be negative, and their scale does not matter.
    tradeable : optional
        Stands for `rows`, so that ``least_squares(**panel)`` is aligned least squares.

    Returns
    -------
    array, shape (K,)
        The coefficients; a Series if `X` and `R` have labels.

    Examples
    --------
    >>> from e2e_lib import char_panel
    >>> X, R, tradeable = char_panel().values()
    >>> int(least_squares(X, R).argmax()), int(least_squares(X, R, tradeable).argmax())
    (0, 1)
    """
    mask = (rows, "rows") if tradeable is None or rows is not None else (tradeable, "tradeable")
    panel = Panel(X, R, *mask)
    design = panel.cells(panel.X)
    weighted = design if weights is None else design * _cell_weights(weights, panel)[:, None]
    moments = np.einsum("nk,n->k", weighted, panel.cells(panel.R))
    # On a common scale, collinearity does not depend on the characteristics' units.
    gram, scale = unit_diagonal("X'X", weighted.T @ design, panel.signals, **COLLINEAR)
    return panel.labelled(np.linalg.solve(gram, moments / scale) / scale)


def _cell_weights(weights: Any, panel: Panel) -> Floats:
    weights, (T, N) = panel.match("weights", weights), panel.R.shape
    if weights.shape not in ((N,), (1, N), (T, 1), (T, N)):
        raise ValueError(
            f"weights must have shape ({N},), ({T}, 1) or ({T}, {N}), not {weights.shape}"
        )
    weights = finite_array("weights", panel.cells(np.broadcast_to(weights, (T, N))))
    if (weights < 0).any():
        raise ValueError(f"weights must not be negative, but hold {weights.min()}")
    if not weights.any():
        raise ValueError("weights are zero on every name that is fitted")
    return weights / weights.max()
