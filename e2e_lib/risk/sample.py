"""The plainest covariance estimate."""

from typing import Any

import numpy as np
import pandas as pd

from e2e_lib._market import shared_dates


def sample_covariance(returns: Any) -> pd.DataFrame:
    r"""Estimate the covariance of one period's returns by the sample's.

    .. math:: \hat\Sigma = \frac{1}{T - 1} \sum_t (r_t - \bar r)(r_t - \bar r)^\top

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns; at most 5,000 assets and 50 million values. Gaps are closed by
        `shared_dates`.

    Returns
    -------
    DataFrame of shape (assets, assets)
        Not annualised.

    Raises
    ------
    ValueError
        Unless there are more periods than assets. Otherwise the matrix is singular: it
        calls some portfolio riskless, and an optimiser would choose that one.

    Examples
    --------
    >>> from e2e_lib import load_etfs
    >>> covariance = sample_covariance(load_etfs().loc["2015"])
    >>> print(f"{(252 * covariance.loc['SPY', 'SPY']) ** 0.5:.0%}")
    16%
    """
    table = shared_dates(returns)
    periods, assets = table.shape
    if periods <= assets:
        raise ValueError(
            f"the sample covariance of {assets} assets from {periods} periods is singular: it "
            f"needs at least {assets + 1} periods. forecast_covariance works with fewer."
        )
    covariance = np.atleast_2d(np.cov(table.to_numpy(), rowvar=False))
    return pd.DataFrame(covariance, table.columns, table.columns)
