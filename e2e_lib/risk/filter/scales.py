"""The filter's first stage: the market's volatility, and each asset's beta and own volatility.

Each is a blend of discounted averages, made from those before it and never from itself, so the
whole history is filtered at once. A forecast has one row more than the returns: row t is what
was known before period t.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.averages import FAST, FIRST_ROWS, MISS_CAP, QUICK, SLOW, average, blend

SHORT_SHARE = 0.8  # the weight of the shorter memory in a volatility
BETA_SHARE = 0.35  # and in a beta
QUICK_SHARE = 0.1  # of an asset's last few moves in its own variance
ALARM = 3.0  # the multiple of that variance beyond which those moves count in full
CLIP = 2.5  # standard deviations beyond which a move teaches the long memories no more
ASYMMETRY = 0.5  # a fall of the market counts for this much more, and a rise for this much less
BETA_POWER = 0.25  # a beta rises with this power of its asset's volatility, relative to the rest
MEAN_MOVE, MEDIAN_MOVE = 0.8, 2 / 3  # of a normal variable, in standard deviations
FLOOR = 1e-12  # keeps divisions finite when the market, or a lone asset's residual, never moves


class Scales(NamedTuple):
    """Every period, as ``returns = exposure * shock[0] + own * shock[1:]``."""

    exposure: Floats
    own: Floats
    shock: Floats  # the market's, then each asset's own, in standard deviations
    weight: Floats


def split_returns(returns: Floats, persistence: float) -> Scales:
    """Split periods in each of which some price moved into shocks of about unit variance.

    At face value a thinly traded asset has little to do with the market, and an optimiser buys
    it for that. So a zero is taken for no trade, and the move that ends a run of zeros is set
    against the market's over the same span of periods. Both are scaled down to one period.
    """
    span = _spans(returns == 0)
    size = _starting_sizes(returns[:FIRST_ROWS] / np.sqrt(span[:FIRST_ROWS]))
    exposure, market_shock, residual, clipped = _take_out_market(returns, span, size, persistence)
    usual, weight = _usual_variances(clipped, size, span * (returns != 0), persistence)

    # Not clipped, so that an asset that turns wild is believed within days.
    quick = average(np.abs(residual) / MEAN_MOVE, QUICK, size / np.sqrt(2)) ** 2
    usual = blend(quick, usual, QUICK_SHARE * persistence)
    own = np.sqrt(usual + persistence * np.maximum(quick - ALARM * usual, 0))
    return Scales(exposure, own, np.hstack([market_shock, residual / own[:-1]]), weight)


def _take_out_market(
    returns: Floats, span: NDArray[np.int32], size: Floats, persistence: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """The exposures, the market's shocks, and the residuals, in full and with jumps cut back."""
    clipped = _clip_outliers(returns / np.sqrt(span), size)
    market, shift = _market(clipped, size, span)
    scale = _market_scale(market, size, persistence)
    beside = _over_spans(market, span)
    # Dividing by the market's volatility stops one crash from fixing the betas for years.
    lever = span * (returns != 0) * scale[0] / scale[:-1]
    beta = shift * _betas(clipped, beside, size, lever, BETA_SHARE * np.sqrt(persistence))
    residual = (returns / np.sqrt(span) - beta[:-1] * beside) * (returns != 0)
    clipped -= beta[:-1] * beside
    return beta * scale, market / scale[:-1], residual, clipped


def _spans(idle: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The periods since each asset's previous trade."""
    rows = np.arange(len(idle), dtype=np.int32)[:, None]
    traded = np.vstack([np.ones_like(idle[:1]), ~idle[:-1]])
    return rows + 1 - np.maximum.accumulate(rows * traded)


def _over_spans(market: Floats, span: NDArray[np.int32]) -> Floats:
    """The market's move over each span, scaled down to one period."""
    level, ends = np.r_[0, market.cumsum()], np.arange(1, len(span) + 1)[:, None]
    return (level[ends] - level[ends - span]) / np.sqrt(span)


def _starting_sizes(moves: Floats) -> Floats:
    """Each asset's volatility from a few rows, however few, and whatever outlier they hold."""
    count = np.count_nonzero(moves, axis=0)
    median = np.sort(np.abs(moves), axis=0)[-((count + 1) // 2), np.arange(len(count))]
    # Pooling on the log scale leaves a cash-like asset small beside shares.
    trust = count / (count + 2)
    return median**trust * np.median(median[count > 0]) ** (1 - trust) / MEDIAN_MOVE


def _clip_outliers(moves: Floats, size: Floats) -> Floats:
    """Cut back one asset's jump. The limit widens with a move that most assets share."""
    clipped = moves
    for _ in range(2):  # in the first round a jump widens the limits that follow it
        rough = _mean_sizes(clipped, FAST, size)[:-1]
        shared = np.quantile(np.abs(moves) / rough, 0.5, axis=1, keepdims=True, method="lower")
        limit = (CLIP + shared / MEDIAN_MOVE) * rough
        clipped = moves.clip(-limit, limit)
    return clipped


def _mean_sizes(moves: Floats, half_life: float, size: Floats) -> Floats:
    return average(np.abs(moves) / MEAN_MOVE, half_life, size, moves != 0)


def _market(moves: Floats, size: Floats, span: NDArray[np.int32]) -> tuple[Floats, Floats]:
    """The market's return, and the factor by which a change of volatility shifts each beta."""
    fast, slow = (_mean_sizes(moves, life, size) for life in (FAST, SLOW))
    # Each asset has an equal say, however volatile. A stale price has less.
    total = (moves / fast[:-1] / np.sqrt(span)).sum(axis=1) * fast[:-1].mean(axis=1)
    shift = (fast / slow) ** BETA_POWER
    return (total / (1 / span).sum(axis=1))[:, None], shift / shift.mean(axis=1, keepdims=True)


def _market_scale(market: Floats, size: Floats, persistence: float) -> Floats:
    start = size.mean() ** 2 / 2  # the market is first taken to explain half of all variance
    squares = market**2 * (1 - ASYMMETRY * np.sign(market)) + FLOOR * start
    quick = np.sqrt(average(squares, QUICK, start))
    # A mean of volatilities, since a mean of variances would stay high for years after a crash.
    return blend(quick, average(quick[1:], SLOW, np.sqrt(start)), SHORT_SHARE * persistence)


def _betas(moves: Floats, market: Floats, size: Floats, lever: Floats, share: float) -> Floats:
    variance = size.mean() ** 2 / 2
    # Halfway from 1 to the relative volatility, but near 0 for an asset far calmer than most.
    start = np.minimum(np.sqrt(size / size.mean()), 2 * size / np.median(size))
    fast, slow = (
        average(lever * market * moves, life, start * variance)
        / average(lever * (market**2 + FLOOR * variance), life, variance)
        for life in (FAST, SLOW)
    )
    return blend(fast, slow, share)


def _usual_variances(
    clipped: Floats, size: Floats, covered: NDArray[np.int32], persistence: float
) -> tuple[Floats, Floats]:
    """Each asset's own variance, but for its latest jumps, and each period's weight."""
    start = size**2 / 2
    # What all residuals share has N observations a period to learn from, so it can be quick.
    surprise = clipped**2 / average(clipped**2 + FLOOR * start, SLOW, start, covered)[:-1]
    surprise = np.minimum(surprise, MISS_CAP).mean(axis=1, where=covered > 0, keepdims=True)
    common = blend(average(surprise, QUICK, 1), 1, SHORT_SHARE * persistence)
    weight = 3 / (2 + surprise / common[:-1])  # as under Student's t, a wild period counts for less
    squares = clipped**2 / common[:-1] + FLOOR * start
    fast, slow = (average(squares, life, start, covered) for life in (FAST, SLOW))
    return common * blend(fast, slow, SHORT_SHARE * np.sqrt(persistence)), weight[:, 0]
