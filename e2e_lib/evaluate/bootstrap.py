"""Confidence intervals for statistics of a time series."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import trange

from e2e_lib._dates import dates_down
from e2e_lib._inputs import Floats, check_size, finite_array, labels_of, whole_number

MAX_KEPT = 50_000_000  # 400 MB of resampled statistics


class Interval(NamedTuple):
    """A statistic of the data and the two ends of its confidence interval."""

    estimate: Any
    low: Any
    high: Any


def block_bootstrap(
    data: Any,
    statistic: Callable[[Floats], Any] | None = None,
    *,
    block: int | None = None,
    draws: int = 2000,
    level: float = 0.95,
    seed: int = 0,
) -> Interval:
    """Give a percentile interval for a statistic by resampling runs of consecutive periods.

    This is the circular block bootstrap of Politis and Romano (1992). Runs keep the
    clustering of volatility that resampling single periods would destroy. All columns get
    the same runs, so a difference between two columns is judged on the same periods.

    A short sample holds few runs, and their spread understates the truth. So the percentiles
    are moved outward, as Student's t widens a normal interval.

    Parameters
    ----------
    data : array, Series or DataFrame of shape (periods,) or (periods, columns)
        At least four periods, in time order; dated rows are sorted first.
    statistic : callable, optional
        Maps an array shaped like `data` to a number or an array. By default, the mean of
        each column.
    block : int, optional
        Periods in a run, at most half of them. The default is the square root of their
        number: 50 days in ten years, which spans most of a spell of high volatility.
    draws : int
        Number of resamples. Times the size of the statistic, at most 50 million.
    level : float
        The interval's intended coverage.
    seed : int
        The same seed gives the same resamples.

    Returns
    -------
    Interval
        ``(estimate, low, high)``, each shaped like the statistic.

    Examples
    --------
    Was the energy fund more volatile than the utilities fund?

    >>> from e2e_lib import load_etfs
    >>> pair = load_etfs()[["XLE", "XLU"]]
    >>> gap = block_bootstrap(pair, lambda r: r[:, 0].std() - r[:, 1].std(), draws=200)
    >>> bool(0 < gap.low < gap.estimate < gap.high)
    True
    """
    values, block = _checked(data, block, level)
    periods, measure = len(values), statistic or (lambda rows: rows.mean(axis=0))
    estimate = finite_array("the statistic of the data", measure(values.copy()))
    kept = whole_number("draws", draws, 20) * estimate.size
    check_size("draws times values of the statistic", kept, MAX_KEPT)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    resampled = np.empty((draws, *estimate.shape))
    for draw in trange(draws, desc="Bootstrap", delay=2, leave=False):
        starts = rng.integers(periods, size=(-(-periods // block), 1))
        rows = (starts + np.arange(block)).ravel()[:periods]
        resampled[draw] = measure(values.take(rows, axis=0, mode="wrap"))
    tail = _tail(level, periods / block)
    finite_array("the statistic of resample", resampled)
    return Interval(estimate[()], *np.quantile(resampled, [tail, 1 - tail], axis=0))


def _tail(level: float, runs: float) -> float:
    """The share of resamples to leave out at each end, when the data hold this many runs."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    student = z * (1 + (z**2 + 1) / (4 * (runs - 1)))  # to first order in 1 / (runs - 1)
    return NormalDist().cdf(-student * (runs / (runs - 1)) ** 0.5)


def _checked(data: Any, block: int | None, level: float) -> tuple[Floats, int]:
    if isinstance(labels_of(data := dates_down(data), 0), pd.DatetimeIndex | pd.PeriodIndex):
        data = data.sort_index(kind="stable")
    values = finite_array("data", data)
    if values.ndim not in (1, 2) or len(values) < 4:
        raise ValueError(f"data must have at least 4 periods as rows, not shape {values.shape}")
    periods = len(values)
    block = round(periods**0.5) if block is None else whole_number("block", block, 1)
    if block > periods / 2:
        raise ValueError(f"block is {block}, but must be at most half of the {periods} periods")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return values, block
