"""The simulated market on which the filter is tested and timed."""

import numpy as np


def factor_market(periods, assets, seed=0):
    """A market and its sectors, with fat tails and volatilities that wander."""
    rng = np.random.default_rng(seed)
    sectors = max(3, assets // 25)
    log_scale = 0.25 * rng.normal(size=(periods, 2 + sectors + assets))
    for t in range(1, periods):
        log_scale[t] = 0.98 * log_scale[t - 1] + np.sqrt(1 - 0.98**2) * log_scale[t]
    shocks = rng.standard_t(5, log_scale[:, 1:].shape) * np.exp(log_scale[:, 1:] + log_scale[:, :1])
    market, sector, own = np.split(shocks, [1, 1 + sectors], axis=1)
    common = 0.007 * market * rng.normal(1, 0.3, assets)
    common += 0.005 * sector[:, rng.integers(sectors, size=assets)]
    return np.expm1(common + 0.010 * own * rng.lognormal(0, 0.3, assets))
