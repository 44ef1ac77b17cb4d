"""The filter's first stage: the market's variance, and each asset's beta and own variance.

Each is a blend of a fast and a slow discounted average. Half-lives count rows, not calendar
time, so that nothing has to be inferred from dates that lie in the future. Each row is measured
against the scales that the rows before it left, so the loop over rows is compiled.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from e2e_lib._calendar import flat_run
from e2e_lib._inputs import Floats

QUICK, FAST, SLOW = 1 - 0.5 ** (1 / np.array([6, 50, 500]))  # the gains of three half-lives
FADES = 0.5 ** (1 / np.array([20, 40, 300, 80, 20]))  # of each of the Shares, in a period ahead
CLIP = 4.0  # standard deviations beyond which one return teaches the long memories no more
ALARM = 3.0  # the multiple of an asset's own variance beyond which its quick average counts
BETA_ROWS = 650  # equally weighted rows that would give betas as noisy as their blend
LEAST_BETA_SPREAD = 0.2
START_WEIGHT = 10  # rows that the starting values are worth
THIN = 0.05  # the recent share of idle rows above which even a single zero is no trade
DOUBT = 0.5  # the share of an idle row's market variance that counts as the asset's own too

_PAIR = (float, 2)  # a fast average, then a slow one
_ASSET = np.dtype(
    [("variances", *_PAIR), ("products", *_PAIR)]
    + [(name, float) for name in ("quick", "trades", "beta", "usual", "own", "move")]
    + [(name, float) for name in ("flat", "idle_share", "idle_rows", "idle_market", "idle_lever")]
)
_MARKET = np.dtype(
    [("squares", *_PAIR)]
    + [
        (name, float)
        for name in ("quick", "usual", "scale", "surprise", "common", "count", "floor")
    ]
)
_compiled = njit(cache=True, error_model="numpy")


class Shares(NamedTuple):
    """The weight of the shorter memory in each blend."""

    market: float = 0.85
    common: float = 0.7  # of the recent surprise in all residuals together
    own: float = 0.85
    beta: float = 0.3
    alarm: float = 1.0


class Rows(NamedTuple):
    """Some periods, as ``returns = exposure * shock[0] + own * shock[1:]``."""

    shock: Floats  # the market's, then each asset's own, in standard deviations
    blind: Floats  # the direction in which shocks can move without changing any return
    weight: Floats
    idle: NDArray[np.bool_]


class ScaleFilter:
    """Split each period's returns into a market shock and own shocks of about unit variance."""

    def __init__(self, first_rows: Floats, horizon: int) -> None:
        beta, variance, market = _starting_values(first_rows)
        # Each share fades geometrically, and is averaged over the periods of the horizon.
        faded = np.array(Shares()) * (1 - FADES**horizon) / (1 - FADES) / horizon
        self.shares = Shares(), Shares(*faded)
        self.assets, self.market = np.zeros(len(beta), _ASSET), np.zeros(1, _MARKET)
        self.assets["variances"], self.assets["quick"] = variance[:, None], variance
        self.assets["products"] = np.sqrt(market) * beta[:, None]
        self.market["quick"] = market
        self.market["usual"] = self.market["squares"] = np.sqrt(market)
        self.assets["trades"] = self.market["count"] = START_WEIGHT
        self.market["surprise"] = 1
        # Keeps divisions finite when the market, or a lone asset's residual, never moves.
        self.market["floor"] = 1e-12 * (market + variance.mean())

    def update(self, returns: Floats) -> tuple[Rows, Floats]:
        """Learn from periods in each of which some price moved.

        Also returns the exposures and own volatilities that were forecast over the horizon,
        before each period and after the last: shape (2, periods + 1, assets).
        """
        periods, assets = returns.shape
        shock, blind = np.ones((2, periods, assets + 1))
        rows = Rows(shock, blind, np.ones(periods), np.zeros(returns.shape, dtype=bool))
        ahead = np.empty((2, periods + 1, assets))
        middles = np.partition(returns, assets // 2)[:, assets // 2].copy()
        _run(self.assets, self.market, *self.shares, returns, middles, rows, ahead)
        return rows, ahead


@_compiled
def _run(
    assets: Any,
    markets: Any,
    shares: Shares,
    faded: Shares,
    returns: Floats,
    middles: Floats,
    rows: Rows,
    ahead: Floats,
) -> None:
    market = markets[0]
    for t in range(len(returns) + 1):
        _blend(assets, market, faded)
        for i, asset in enumerate(assets):
            ahead[0, t, i] = exposure = asset.beta * market.scale
            doubt = DOUBT * max(asset.idle_share - THIN, 0.0)  # a stale price hedges ill
            ahead[1, t, i] = np.sqrt(asset.own**2 + doubt * exposure**2)
        if t == len(returns):
            return
        _blend(assets, market, shares)
        _fill_idle(assets, market, returns[t], rows.idle[t])
        move = middles[t]
        for asset in assets:  # one asset's jump is not a move of the market
            reach = 2 * CLIP * np.sqrt(asset.own**2 + (asset.beta * market.scale) ** 2)
            move += _clip(asset.move - middles[t], reach) / len(assets)
        rows.shock[t, 0], squares, traded = move / market.scale, 0.0, 0
        for i, asset in enumerate(assets):
            rows.shock[t, i + 1] = shock = (asset.move - asset.beta * move) / asset.own
            rows.blind[t, i + 1] = -asset.beta * market.scale / asset.own
            if not rows.idle[t, i]:
                squares, traded = squares + _clip(shock, CLIP) ** 2, traded + 1
        rows.weight[t] = _learn(assets, market, shares, move, squares / traded, rows.idle[t])


@_compiled
def _blend(assets: Any, market: Any, shares: Shares) -> None:
    """Set the market's scale, and each asset's beta and own volatility."""
    market.scale = _market_scale(market, shares)
    market.common = shares.common * market.surprise + 1 - shares.common
    fast, slow = market.squares[0] + market.floor**0.5, market.squares[1] + market.floor**0.5
    noise = 1.5 / max(market.count - START_WEIGHT, 2.0) + 1 / BETA_ROWS
    noise /= market.usual**2 + market.floor
    spread = 0.0
    for asset in assets:
        asset.beta = shares.beta * asset.products[0] / fast
        asset.beta += (1 - shares.beta) * asset.products[1] / slow
        asset.usual = shares.own * asset.variances[0] + (1 - shares.own) * asset.variances[1]
        asset.usual += market.floor
        spread += ((asset.beta - 1) ** 2 - noise * asset.usual) / len(assets)
    spread = max(spread, LEAST_BETA_SPREAD**2)
    for asset in assets:
        # Betas average 1. Each is drawn towards 1 by the share of their spread that is noise;
        # otherwise an optimiser hedges the market with the errors in them.
        asset.beta += (1 - asset.beta) / (1 + spread / (noise * asset.usual))
        usual = market.common * asset.usual
        asset.own = np.sqrt(usual + shares.alarm * max(asset.quick - ALARM * usual, 0.0))


@_compiled
def _fill_idle(assets: Any, market: Any, returns: Floats, idle: NDArray[np.bool_]) -> None:
    """Set each asset's move as if it had traded, and mark those that did not.

    At face value a thinly traded asset has little to do with the market, and an optimiser buys
    it for that. So while it is idle we take its value to follow the market, and the move that
    ends the run tells us how far it strayed.
    """
    evidence, precision = 0.0, 1 / market.scale**2
    for i, asset in enumerate(assets):
        idle[i] = returns[i] == 0 and (asset.flat > 0 or asset.idle_share > THIN)
        asset.flat = returns[i] == 0
        if not idle[i] and asset.idle_rows == 0:
            evidence += asset.beta * returns[i] / asset.own**2
            precision += (asset.beta / asset.own) ** 2
    move = evidence / precision  # the market's, given the returns that cover this period alone
    for i, asset in enumerate(assets):
        strayed = 0.0 if idle[i] else returns[i] - asset.beta * (asset.idle_market + move)
        asset.move = asset.beta * move + strayed / np.sqrt(asset.idle_rows + 1)


@_compiled
def _learn(
    assets: Any, market: Any, shares: Shares, move: float, surprise: float, idle: NDArray[np.bool_]
) -> float:
    """Move every average towards one period, and return that period's weight."""
    weight = 3 / (2 + surprise)  # as under Student's t, a wild period counts for less
    market.count += 1
    market.quick += max(QUICK, 1 / market.count) * (move**2 - market.quick)
    # A mean of volatilities, since a mean of variances would stay high for years after a crash.
    market.usual += max(SLOW, 1 / market.count) * (np.sqrt(market.quick) - market.usual)
    market.surprise += max(QUICK, 1 / market.count) * (market.common * surprise - market.surprise)
    # Dividing by the market's volatility stops one crash from fixing the betas for years.
    lever = weight * move / _market_scale(market, shares)
    _average(market.squares, lever * move, FAST, market.count)
    for i, asset in enumerate(assets):
        product = lever * asset.beta * move
        if not idle[i]:
            residual = asset.move - asset.beta * move
            clipped = _clip(residual, CLIP * np.sqrt(market.common * asset.usual))
            asset.trades += 1
            _average(asset.variances, weight * clipped**2 / market.common, FAST, asset.trades)
            # Huber's loss: a few wild periods can raise this without limit, but one cannot.
            asset.quick += QUICK * (residual * _clip(residual, CLIP * asset.own) - asset.quick)
            # A move that ends an idle run is set against the market's over the whole run.
            product += (lever + asset.idle_lever) * clipped
        _average(asset.products, product, FAST, market.count)
        asset.idle_rows = idle[i] * (asset.idle_rows + 1)
        asset.idle_market = idle[i] * (asset.idle_market + move)
        asset.idle_lever = idle[i] * (asset.idle_lever + lever)
        asset.idle_share += FAST * (idle[i] - asset.idle_share)
    return weight


@_compiled
def _average(pair: Floats, value: float, gain: float, count: float) -> None:
    pair[0] += max(gain, 1 / count) * (value - pair[0])
    pair[1] += max(SLOW, 1 / count) * (value - pair[1])


@_compiled
def _market_scale(market: Any, shares: Shares) -> float:
    return shares.market * np.sqrt(market.quick + market.floor) + (1 - shares.market) * market.usual


@_compiled
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def _starting_values(rows: Floats) -> tuple[Floats, Floats, float]:
    """Betas, own variances and the market's variance from a few rows, however few."""
    # A move that ends an idle run covers all of it, and says little about the beta.
    idle = np.maximum(flat_run(rows) - 1, 0)
    span = np.vstack([0 * idle[0], idle[:-1]]) + 1
    rows, fresh = rows / np.sqrt(span), (idle == 0) & (span == 1)
    moves = np.count_nonzero(rows, axis=0)
    # Outliers are clipped here too. A median move is two thirds of a standard deviation.
    median = np.take_along_axis(np.sort(np.abs(rows), axis=0), -((moves[None] + 1) // 2), axis=0)
    rows = rows.clip(-1.5 * CLIP * median, 1.5 * CLIP * median)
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
