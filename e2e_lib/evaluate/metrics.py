"""Summaries of a series of returns."""

from typing import Any

import numpy as np

from e2e_lib._inputs import (
    Floats,
    finite_array,
    is_data_array,
    labels_of,
    looks_like_prices,
    positive,
)

# A spread this small beside the mean is round-off, not risk.
FLAT = 1e-6
WEEKS = 52


def sharpe(returns: Any, periods_per_year: float | None = None) -> Any:
    r"""Annualised Sharpe ratio: :math:`\sqrt{\text{periods a year}}` times mean over s.d.

    The standard deviation divides by the number of periods, as the Quant Book's does. No
    risk-free rate is taken off: pass excess returns, or those of a long-short portfolio.

    Parameters
    ----------
    returns : array or pandas object of shape (T,) or (T, strategies)
        At least two returns, not all equal.
    periods_per_year : float, optional
        252 for days, 12 for months, 1 to leave the ratio per period. By default it is counted
        from the dates. Returns without dates are the Quant Book's 52 weeks, unless they come
        from `walk_forward`, whose own count they carry.

    Returns
    -------
    float, or one for each column

    Examples
    --------
    >>> round(sharpe([0.03, -0.01], periods_per_year=4), 6)
    1.0
    """
    returns, values = _checked(returns)
    mean, spread = values.mean(axis=0), values.std(axis=0)
    ratio = per_unit_of_risk(mean, spread) * frequency(returns, periods_per_year) ** 0.5
    if np.isnan(ratio).any():
        raise ValueError(
            "returns have zero variance, so there is no Sharpe ratio: cash does this, and so does "
            "a portfolio that holds nothing"
        )
    if hasattr(returns, "columns"):
        import pandas as pd

        return pd.Series(ratio, returns.columns)
    return ratio if ratio.ndim else float(ratio)


def per_unit_of_risk(mean: Floats, spread: Floats) -> Floats:
    """`mean` over `spread`; NaN where that is only round-off."""
    return mean / np.where(spread > FLAT * abs(mean), spread, np.nan)


def frequency(returns: Any, periods_per_year: float | None = None) -> float:
    """Periods a year: as given, or else as the dates of `returns` show, or else weeks."""
    if periods_per_year is not None:
        positive("periods_per_year", periods_per_year)
        return periods_per_year
    if labels_of(returns) is None:
        return WEEKS
    from e2e_lib._dates import dated_frequency

    return dated_frequency(returns.index) or returns.attrs.get("periods_per_year", WEEKS)


def _checked(returns: Any) -> tuple[Any, Floats]:
    if is_data_array(returns):
        from e2e_lib._dates import dates_down

        returns = dates_down(returns)
    values = finite_array("returns", returns)
    if values.ndim not in (1, 2) or len(values) < 2:
        raise ValueError(f"returns must have at least 2 periods as rows, not shape {values.shape}")
    if looks_like_prices(values, rates=False).any():
        raise ValueError(
            "returns are never negative: they look like prices, or cash with almost zero variance"
        )
    return returns, values
