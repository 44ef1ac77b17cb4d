"""Checks for the exercises of the capstone."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _histories() -> list[tuple[Floats, int]]:
    rng = np.random.default_rng(0)
    drawn = [(rng.normal(0.01, 0.08, (40, names)), t) for names, t in [(3, 13), (5, 25), (2, 38)]]
    by_hand = np.zeros((14, 2))
    by_hand[:2, 0], by_hand[-4:, 0], by_hand[5, 1] = [0.3, 0.1], [0, 1, 0.5, -0.2], -0.1
    return [(by_hand, 13), *drawn]


def _price_change(start: int, end: int) -> Callable[[Floats, int], Floats]:
    """The move in price between the openings of months `t + start` and `t + end`."""

    def change(monthly: Floats, t: int) -> Floats:
        prices = np.cumprod(np.vstack([np.ones(monthly.shape[1]), 1 + monthly]), axis=0)
        return prices[t + end] / prices[t + start] - 1

    return change


def _years_by_search(gap: float, rho: float) -> float:
    long_short = np.array([1, -1])
    variance = long_short @ np.array([[1, rho], [rho, 1]]) @ long_short
    return brentq(lambda years: gap / np.sqrt(variance / years) - 1.96, 1e-6, 1e6)


_LOOK_AHEAD = "Your window includes month t, the very return that it is meant to forecast."
_LATEST_MONTH = "Your window includes the latest month, which belongs to reversal."

EXERCISES = {
    "momentum": Function(
        cases=_histories,
        expected=_price_change(-12, -1),
        mistakes={
            f"{_LOOK_AHEAD} That is look-ahead.": _price_change(-11, 1),
            f"{_LOOK_AHEAD} Move it back.": _price_change(-10, 1),
            f"{_LATEST_MONTH} Count your rows.": _price_change(-12, 0),
            f"{_LATEST_MONTH} It also starts late.": _price_change(-11, 0),
            "Your window ends early: a slice already omits its end.": _price_change(-12, -2),
            "Returns compound; they do not add.": lambda r, t: r[t - 12 : t - 1].sum(axis=0),
            "That is what one unit grew to, not its return.": lambda r, t: (
                1 + _price_change(-12, -1)(r, t)
            ),
        },
    ),
    "years": Function(
        cases=lambda: [(0.1, 0.9), (0.5, 0.3), (0.05, 0.99), (0.3, -0.2)],
        expected=_years_by_search,
        mistakes={
            "A factor of 2 is lost: both portfolios are noisy.": lambda gap, rho: (
                _years_by_search(gap, rho) / 2
            ),
            "You treat the portfolios as independent, but shared luck cancels.": lambda gap, rho: (
                _years_by_search(gap, 0)
            ),
            "Check the sign of the correlation in the variance of a difference.": lambda gap, rho: (
                _years_by_search(gap, -rho)
            ),
            "That makes the gap one standard error, not 1.96 of them.": lambda gap, rho: (
                _years_by_search(1.96 * gap, rho)
            ),
        },
        tolerance=1e-3,
    ),
    "survivors": Choice(
        correct="c",
        mistakes={
            "a": "The last five years hold the same survivors, so the bias pays there too.",
            "b": "Demanding a full history selects on survival once more.",
            "d": "A bootstrap measures noise. It resamples a biased list as faithfully as any.",
        },
    ),
}
