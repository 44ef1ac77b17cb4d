"""Summaries of a series of returns."""

import math
from typing import Any

from e2e_lib._inputs import Default, finite_array, positive

# A spread this small beside the mean is round-off, not risk.
FLAT = 1e-12
WEEKS = Default(52)


def sharpe(returns: Any, periods_per_year: float = WEEKS) -> float:
    r"""Annualised Sharpe ratio: :math:`\sqrt{\text{periods a year}}` times mean over s.d.

    The standard deviation divides by the number of periods, as the chapter's does. No
    risk-free rate is taken off: pass excess returns, or those of a long-short portfolio.

    Parameters
    ----------
    returns : array, shape (T,)
        At least two returns, not all equal.
    periods_per_year : float
        52 for the chapter's weekly periods, 252 for days, 12 for months, 1 to leave the ratio
        per period. The default is 52, or the frequency of a Series' dates.

    Returns
    -------
    float

    Examples
    --------
    >>> round(sharpe([0.03, -0.01], periods_per_year=4), 6)
    1.0
    """
    periods_per_year = frequency(returns, periods_per_year)
    returns = finite_array("returns", returns, ndim=1)
    if len(returns) < 2:
        raise ValueError(f"returns must cover at least 2 periods, not {len(returns)}")
    mean, spread = returns.mean(), returns.std()
    if spread <= FLAT * abs(mean):
        raise ValueError(
            f"returns have zero variance (all are {mean:g}), so there is no Sharpe ratio; "
            "a portfolio that holds nothing does this"
        )
    if mean > 0.5 and returns.min() > 0:
        raise ValueError(f"returns are all positive, with mean {mean:g}: they look like prices")
    return float(mean / spread * math.sqrt(periods_per_year))


def frequency(returns: Any, periods_per_year: float) -> float:
    """Periods a year: as given, or else as the dates of `returns` show, or else the default."""
    if isinstance(periods_per_year, Default) and hasattr(returns, "iloc"):
        from e2e_lib._dates import dated_frequency

        return dated_frequency(returns.index) or float(periods_per_year)
    return positive("periods_per_year", periods_per_year)
