"""The filter's first stage: the market's variance, and each asset's beta and own variance.

Each quantity is a blend of a fast and a slow discounted average. Half-lives count rows, not
calendar time, so that nothing has to be inferred from dates that lie in the future.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from e2e_lib._calendar import flat_run
from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.idle import IdlePrices

HALF_LIVES = np.array([50.0, 500.0])
SHOCK_HALF_LIVES = np.array([6.0, 500.0])  # for what moves all assets at once
MARKET_BLEND = np.array([0.85, 0.15])
VARIANCE_BLEND = np.array([0.7, 0.3])
BETA_BLEND = np.array([0.3, 0.7])
BETA_ROWS = 650  # equally weighted rows that would give betas as noisy as that blend
LEAST_BETA_SPREAD = 0.2
COMMON_SHARE = 0.7  # how much of the recent surprise in residuals carries into tomorrow
CLIP = 4.0  # standard deviations beyond which one return teaches no more
START_WEIGHT = 10  # rows that the starting values are worth


class Scales(NamedTuple):
    """A forecast of the form returns = exposure * shock[0] + own * shock[1:]."""

    exposure: Floats
    own: Floats


class Row(NamedTuple):
    """One period, measured against the scales that were forecast for it."""

    shock: Floats  # the market's, then each asset's own, in standard deviations
    blind: Floats  # the direction in which shocks can move without changing any return
    weight: float
    idle: NDArray[np.bool_]


class ScaleFilter:
    """Split each period's returns into a market shock and own shocks of about unit variance."""

    def __init__(self, first_rows: Floats) -> None:
        beta, variance, market = _starting_values(first_rows)
        # Keeps divisions finite when the market, or a lone asset's residual, never moves.
        self.floor = 1e-12 * (market + variance.mean())
        self.count = START_WEIGHT
        self.market = np.full(2, market)
        self.variance = np.array([variance, variance])
        self.common = 1.0
        self.market_square = np.sqrt(self.market)
        self.market_product = np.outer(self.market_square, beta)
        self.trades = np.full(len(beta), START_WEIGHT)
        self.idle_prices = IdlePrices(len(beta))

    def forecast(self) -> Scales:
        """Return the scales for the coming period."""
        beta, market_variance, variance, common = self._blends()
        exposure = beta * np.sqrt(market_variance)
        return Scales(exposure, np.sqrt(common * variance + self.idle_prices.doubt() * exposure**2))

    def update(self, returns: Floats) -> Row:
        """Learn from one period in which at least one price moved."""
        beta, market_variance, variance, common = self._blends()
        market_scale, own = np.sqrt(market_variance), np.sqrt(common * variance)
        per_period, idle = self.idle_prices.fill(returns, beta, own, market_variance)

        # One asset's jump is not a move of the market.
        middle = np.sort(per_period)[len(returns) // 2]
        reach = 2 * CLIP * np.hypot(own, beta * market_scale)
        market = middle + (per_period - middle).clip(-reach, reach).mean()

        shock = (per_period - beta * market) / own
        clipped = shock.clip(-CLIP, CLIP)
        surprise = np.mean(clipped[~idle] ** 2)
        weight = 3 / (2 + surprise)  # as under Student's t, a wild period counts for less

        self.count += 1
        gain = np.maximum(1 - 0.5 ** (1 / HALF_LIVES), 1 / self.count)
        shock_gain = np.maximum(1 - 0.5 ** (1 / SHOCK_HALF_LIVES), 1 / self.count)
        self.market += shock_gain * (market**2 - self.market)
        self.common += shock_gain[0] * (common * surprise - self.common)
        self.trades += ~idle
        own_gain = ~idle * np.maximum(1 - 0.5 ** (1 / HALF_LIVES[:, None]), 1 / self.trades)
        self.variance += own_gain * (weight * variance * clipped**2 - self.variance)
        # Dividing by the market's volatility stops one crash from fixing the betas for years.
        lever = weight * market / np.sqrt(MARKET_BLEND @ self.market + self.floor)
        self.market_square += gain * (lever * market - self.market_square)
        # A move that ends an idle run is set against the market's over the whole run.
        product = lever * beta * market + ~idle * (lever + self.idle_prices.lever) * own * clipped
        self.market_product += gain[:, None] * (product - self.market_product)
        self.idle_prices.close(market, lever)

        return Row(
            np.concatenate([[market / market_scale], shock]),
            np.concatenate([[1.0], -beta * market_scale / own]),
            weight,
            idle,
        )

    def _blends(self) -> tuple[Floats, float, Floats, float]:
        beta = BETA_BLEND / (self.market_square + np.sqrt(self.floor)) @ self.market_product
        variance = VARIANCE_BLEND @ self.variance + self.floor
        # Betas average 1. Each is drawn towards 1 by the share of their spread that is noise;
        # otherwise an optimiser hedges the market with the errors in them.
        rows = max(self.count - START_WEIGHT, 2)
        noise = variance / (self.market[1] + self.floor) * (1.5 / rows + 1 / BETA_ROWS)
        spread = max(((beta - 1) ** 2 - noise).mean(), LEAST_BETA_SPREAD**2)
        return (
            beta + noise / (noise + spread) * (1 - beta),
            MARKET_BLEND @ self.market + self.floor,
            variance,
            COMMON_SHARE * self.common + 1 - COMMON_SHARE,
        )


def _starting_values(rows: Floats) -> tuple[Floats, Floats, float]:
    """Betas, own variances and the market's variance from a few rows, however few."""
    # A move that ends an idle run covers all of it, and says little about the beta.
    idle = np.maximum(flat_run(rows) - 1, 0)
    span = np.vstack([0 * idle[0], idle[:-1]]) + 1
    rows, fresh = rows / np.sqrt(span), (idle == 0) & (span == 1)
    moves = np.count_nonzero(rows, axis=0)
    size = (rows**2).sum(axis=0) / np.maximum(moves, 1)
    typical = np.median(size[moves > 0])
    # Pooling on the log scale leaves a cash-like asset small beside shares.
    trust = moves / (moves + 2)
    size = size**trust * typical ** (1 - trust)

    # Two imagined rows, in which the market explains half of each asset's variance.
    market = rows.mean(axis=1)
    imagined = np.sqrt(size).mean()
    beta = (market @ (fresh * rows) + imagined * np.sqrt(size)) / (market**2 @ fresh + imagined**2)
    residual = (fresh * (rows - np.outer(market, beta)) ** 2).sum(axis=0)
    return beta, (residual + size) / (moves + 1), (market @ market + imagined**2) / (len(rows) + 2)
