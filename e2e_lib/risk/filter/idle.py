"""Thinly traded names, whose prices stand still and then catch up.

Taken at face value, such a name has little to do with the market, and an optimiser buys it
for that. So while it is idle we take its value to follow the market, and the move that ends
the run tells us how far it strayed.
"""

import numpy as np
from numpy.typing import NDArray

from e2e_lib._inputs import Floats

GAIN = 1 - 0.5 ** (1 / 50)
THIN = 0.05  # the recent share of idle rows above which even a single zero is no trade
DOUBT = 0.5  # the share of an idle row's market variance that counts as the name's own too


class IdlePrices:
    """Which names are idle, and what the market has done since each last traded."""

    def __init__(self, assets: int) -> None:
        self.flat = self.idle = np.zeros(assets, dtype=bool)
        # Sums over each name's current run of idle rows; `lever` weighs a row in the betas.
        self.rows, self.market, self.lever = np.zeros((3, assets))
        self.share = np.zeros(assets)

    def fill(
        self, returns: Floats, beta: Floats, own: Floats, market_variance: float
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return one period's returns as if every name had traded, and the names that did not."""
        self.idle = (returns == 0) & (self.flat | (self.share > THIN))
        self.flat = returns == 0
        stale = self.idle | (self.rows > 0)
        if not stale.any():
            return returns, self.idle
        # The market's posterior mean, given the names whose return covers this period alone.
        precision = ~stale * beta / own**2
        market = precision @ returns / (precision @ beta + 1 / market_variance)
        strayed = ~self.idle * (returns - beta * (self.market + market)) / np.sqrt(self.rows + 1)
        return np.where(stale, beta * market + strayed, returns), self.idle

    def close(self, market: float, lever: float) -> None:
        """End the period that `fill` began."""
        self.rows = self.idle * (self.rows + 1)
        self.market = self.idle * (self.market + market)
        self.lever = self.idle * (self.lever + lever)
        self.share += GAIN * (self.idle - self.share)

    def doubt(self) -> Floats:
        """The share of its market variance to add to each name's own: a stale price hedges ill."""
        return DOUBT * np.maximum(self.share - THIN, 0)
