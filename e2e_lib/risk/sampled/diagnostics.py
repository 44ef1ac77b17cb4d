"""R-hat and effective sample size of Vehtari et al. (2021), for thousands of quantities at once.

ArviZ computes the same figures one quantity at a time, which for a path of covariance
matrices takes longer than the sampling.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import fft, special

from e2e_lib._inputs import Floats

_CHUNK = 64  # quantities handled together: few enough to stay in the processor's cache


def diagnose(posterior: xr.Dataset | xr.DataTree) -> pd.DataFrame:
    """Summarise the convergence of each variable, by its average entry and by its worst.

    R-hat is the rank-normalised, split and folded one; the effective sample size (ESS) is the
    bulk one. Entries that are constant, such as a correlation matrix's diagonal, are skipped.

    Parameters
    ----------
    posterior : Dataset
        Variables whose first two dimensions are chain and draw.

    Returns
    -------
    DataFrame
        A row for each variable, with columns ``mean_rhat``, ``worst_rhat`` and ``least_ess``.

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
    >>> draws[0] += 1  # one chain is somewhere else
    >>> table = diagnose(xr.Dataset({"x": (("chain", "draw"), draws)}))
    >>> bool(table.loc["x", "worst_rhat"] > 1.01)
    True
    """
    rows = {}
    for name, variable in posterior.data_vars.items():
        values = variable.to_numpy()
        values = values.reshape(*values.shape[:2], -1)
        if not np.isfinite(values).all():
            rows[name] = (np.inf, np.inf, 0.0)
            continue
        # A symmetric matrix holds each quantity twice: equal sums pick out the copies.
        _, distinct = np.unique(values.sum(axis=(0, 1)), return_index=True)
        moving = np.ptp(values, axis=(0, 1)) > 1e-12 * np.abs(values[0, 0])
        entries = np.sort(distinct[moving[distinct]])
        if entries.size:
            chunks = np.array_split(entries, -(-entries.size // _CHUNK))
            rhat, ess = np.hstack([_rhat_and_ess(values[..., chunk]) for chunk in chunks])
            rows[name] = (rhat.mean(), rhat.max(), ess.min())
    columns = ["mean_rhat", "worst_rhat", "least_ess"]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)


def _rhat_and_ess(values: Floats) -> Floats:
    """Both diagnostics, shape (2, quantity), of draws with shape (chain, draw, quantity)."""
    chains, draws, count = values.shape
    half = draws // 2
    pooled = np.ascontiguousarray(values[:, draws % 2 :].reshape(-1, count).T)
    order = np.argsort(pooled, axis=1)
    median = np.take_along_axis(pooled, order[:, chains * half - 1 :][:, :2], axis=1).mean(axis=1)
    bulk = _normal_scores(order).reshape(count, 2 * chains, half)
    tails = _normal_scores(np.argsort(np.abs(pooled - median[:, None]), axis=1))
    return np.stack([np.maximum(_rhat(bulk), _rhat(tails.reshape(bulk.shape))), _ess(bulk)])


def _normal_scores(order: np.ndarray) -> np.ndarray:
    """Replace each draw by the normal quantile of its rank."""
    size = order.shape[1]
    scores = np.empty(order.shape, np.float32)
    np.put_along_axis(scores, order, special.ndtri((np.arange(size) + 5 / 8) / (size + 1 / 4)), 1)
    return scores


def _variances(scores: Floats) -> tuple[Floats, Floats]:
    """The variance within chains, and the estimate that also counts the gaps between them."""
    draws = scores.shape[2]
    within = scores.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (draws - 1) / draws + scores.mean(axis=2).var(axis=1, ddof=1)


def _rhat(scores: Floats) -> Floats:
    within, total = _variances(scores)
    return np.sqrt(total / within)


def _ess(scores: Floats) -> Floats:
    count, chains, draws = scores.shape
    within, total = _variances(scores)
    length = fft.next_fast_len(2 * draws, real=True)
    centred = scores - scores.mean(axis=2, keepdims=True)
    power = (np.abs(fft.rfft(centred, length)) ** 2).mean(axis=1)
    autocovariance = fft.irfft(power, length)[:, : draws - draws % 2] / draws
    correlation = 1 - (within[:, None] - autocovariance) / total[:, None]
    correlation[:, 0] = 1
    # Geyer's rule: sums of neighbouring lags are positive and falling, and the rest is noise.
    pairs = np.minimum.accumulate(correlation.reshape(count, -1, 2).sum(axis=2), axis=1)
    time = 2 * pairs.clip(min=0).sum(axis=1) - 1
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
