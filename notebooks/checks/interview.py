"""Checks for the interview questions of section 22.10."""

from functools import partial

import daqp
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.stats import zscore

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function, Number

_EQUALITY = 5  # DAQP's code for a constraint that always binds


def _regret_cases() -> list[tuple]:
    rng = np.random.default_rng(1)
    return [
        (*rng.normal(0, 0.002, (2, n)).round(3), np.arange(n) % 3 > 0, gamma, sigma)
        for n, gamma, sigma in [(3, 20, 0.05), (7, 5, 0.02), (12, 50, 0.03)]
    ]


def _lost_utility(
    forecast: Floats, mu: Floats, tradeable: NDArray[np.bool_], gamma: float, sigma: float
) -> float:
    def utility(belief: Floats) -> float:
        w = tradeable * belief / (gamma * sigma**2)
        return float(mu @ w - gamma / 2 * sigma**2 * w @ w)

    return utility(mu) - utility(forecast)


def _policy_cases() -> list[tuple]:
    rng = np.random.default_rng(2)
    drawn = [
        (rng.normal(size=k), rng.normal(3, 2, (n, k)), rng.dirichlet(np.ones(n)))
        for n, k in [(5, 2), (8, 3), (20, 4)]
    ]
    x = np.array([[1.0, 8.0], [3.0, 2.0]])
    return [(np.array([0.3, 0.1]), x, np.array([0.25, 0.75])), *drawn]


def _trading_cases() -> list[tuple]:
    rng = np.random.default_rng(3)
    paths = [rng.normal(0, 0.1, shape).cumsum(axis=0) for shape in [(6, 3), (9, 4), (12, 2)]]
    drawn = [(W, 0.02 * np.sign(W) + rng.normal(0, 0.01, W.shape)) for W in paths]
    return [(np.array([[0.5, -0.5], [1.0, 0.5]]), np.array([[0.02, -0.04], [0.01, 0.06]])), *drawn]


def _cost_that_erases_profit(W: Floats, R: Floats) -> float:
    def profit(cost: float) -> float:
        before = [np.zeros(W.shape[1]), *W[:-1]]
        periods = zip(before, W, R, strict=True)
        return sum(w @ r - cost * abs(w - old).sum() for old, w, r in periods)

    return brentq(profit, 0, 10, xtol=1e-14)


def _sharpe_fitted_to_noise() -> float:
    """Root mean square of the best in-sample Sharpe ratio over many samples with no signal."""
    samples = np.random.default_rng(4).standard_normal((200, 300, 20))
    best_mixes = [sample @ np.linalg.lstsq(sample, np.ones(300))[0] for sample in samples]
    return float(np.sqrt(np.mean([52 * mix.mean() ** 2 / mix.var() for mix in best_mixes])))


def _kkt_cases() -> list[tuple]:
    """Problems whose solution holds none, one and two names at their caps."""
    rng = np.random.default_rng(5)
    h, w = np.array([0.4]), np.array([0.4, 0.3, 0.3])
    cases = [(np.diag([1.0, 1.0, 3.0]), np.ones((1, 3)), np.eye(3)[:1], h, w)]
    for n, m, capped in [(4, 1, 0), (5, 1, 1), (7, 2, 2)]:
        root, w = rng.normal(size=(n, n)), rng.normal(size=n)
        A = np.vstack([np.ones(n), rng.normal(size=(m - 1, n))])
        h = w + 0.5 * (np.arange(n) >= capped)
        cases.append((root @ root.T / n + np.eye(n), A, np.eye(n), h, w))
    return cases


def _by_solving_again(Q: Floats, A: Floats, G: Floats, h: Floats, w: Floats) -> tuple:
    """Central differences of a solver's answer, around a forecast for which `w` is optimal."""
    n, m = len(w), len(A)
    mu = Q @ w + G.T @ np.isclose(G @ w, h)
    upper, lower = np.r_[A @ w, h], np.r_[A @ w, np.full(len(h), -1e30)]
    sense = np.r_[np.full(m, _EQUALITY), np.zeros(len(h))].astype(np.intc)

    def solve(forecast: Floats) -> Floats:
        weights, _, _, info = daqp.solve(Q, -forecast, np.vstack([A, G]), upper, lower, sense)
        return np.r_[weights, info["lam"][:m]]

    slopes = np.array([solve(mu + bump) - solve(mu - bump) for bump in 1e-4 * np.eye(n)]).T / 2e-4
    return slopes[:n], slopes[n:]


def _with_signs(signs: tuple[int, int], *problem: Floats) -> tuple:
    return tuple(sign * part for sign, part in zip(signs, _by_solving_again(*problem), strict=True))


EXERCISES = {
    "22.1": Function(
        cases=_regret_cases,
        expected=_lost_utility,
        mistakes={
            "You count errors on names that cannot be held. What is their weight?": (
                lambda forecast, mu, mask, *risk: _lost_utility(forecast, mu, mask | True, *risk)
            ),
            "Your yardstick holds names that the desk cannot trade.": (
                lambda forecast, mu, mask, *risk: _lost_utility(
                    forecast * mask, mu, mask | True, *risk
                )
            ),
            "A factor of 2 is lost. Look again at the risk term of the utility.": (
                lambda *case: 2 * _lost_utility(*case)
            ),
            "The sign is reversed: no forecast can do better than the truth.": (
                lambda *case: -_lost_utility(*case)
            ),
        },
        tolerance=1e-6,
    ),
    "22.2": Choice(
        correct="c",
        mistakes={
            "a": "That is unrolling. What must be kept in memory to go back through the steps?",
            "b": "Those are finite differences. Count the solves that 500 forecasts need.",
            "d": "That formula describes another problem. Can a name at its limit respond?",
        },
    ),
    "22.3": Function(
        cases=_policy_cases,
        expected=lambda theta, x, benchmark: benchmark + zscore(x) @ theta / len(x),
        mistakes={
            "Your tilts do not shrink as names are added, so leverage grows with N.": (
                lambda theta, x, benchmark: benchmark + zscore(x) @ theta
            ),
            "Your weights sum to zero. What is the tilt added to?": (
                lambda theta, x, benchmark: zscore(x) @ theta / len(x)
            ),
            "The characteristics are still raw, so your weights do not sum to one.": (
                lambda theta, x, benchmark: benchmark + x @ theta / len(x)
            ),
            "Nearly: the question asks for the population standard deviation.": (
                lambda theta, x, benchmark: benchmark + zscore(x, ddof=1) @ theta / len(x)
            ),
        },
        tolerance=1e-6,
    ),
    "22.4": Function(
        cases=_trading_cases,
        expected=_cost_that_erases_profit,
        mistakes={
            "You charge costs on holdings. A position left alone pays nothing.": (
                lambda W, R: (W * R).sum() / abs(W).sum()
            ),
            "The first period's positions had to be bought too.": (
                lambda W, R: (W * R).sum() / abs(np.diff(W, axis=0)).sum()
            ),
            "You are out by a factor of 2: purchases and sales both pay.": (
                lambda W, R: 2 * _cost_that_erases_profit(W, R)
            ),
        },
        tolerance=1e-6,
    ),
    "22.5": Number(
        expected=_sharpe_fitted_to_noise,
        mistakes={
            "That is a ratio per period. The question asks for an annualised one.": (
                lambda: _sharpe_fitted_to_noise() / np.sqrt(52)
            ),
            "That is the luck of one strategy. The fit may combine all of them.": (
                lambda: _sharpe_fitted_to_noise() / np.sqrt(20)
            ),
            "That is about the best single strategy. The fit may combine all of them.": (
                lambda: np.sqrt(2 * np.log(20) * 52 / 300)
            ),
            "That is what it will earn on new weeks. It reports on those that it was fitted to.": (
                lambda: 0
            ),
            "That is the squared ratio.": lambda: 20 * 52 / 300,
            "You add the Sharpe ratios. For uncorrelated strategies, what adds?": (
                lambda: _sharpe_fitted_to_noise() * np.sqrt(20)
            ),
        },
        tolerance=0.07,  # admits the first-order rule of thumb as well as a simulation
        steps="Find the typical weekly Sharpe ratio of one strategy by luck, combine 20 such, "
        "and annualise over 52 weeks. A simulation will do too.",
    ),
    "22.6": Function(
        cases=_kkt_cases,
        expected=_by_solving_again,
        parts=("the weights' derivative", "the multipliers' derivative"),
        mistakes={
            "Check a sign in the KKT system: the forecast changes sign as it crosses to the "
            "right-hand side.": partial(_with_signs, (-1, -1)),
            "The weights are right, but a sign in the KKT system reverses the multipliers. "
            "How does the question's Lagrangian take them in?": partial(_with_signs, (1, -1)),
            "You let names at their limits move. Which inequalities act as equalities at w?": (
                lambda Q, A, G, h, w: _by_solving_again(Q, A, G, h + 1, w)
            ),
            "A factor of 2 is lost: the objective already has a half before the quadratic.": (
                lambda Q, *rest: _by_solving_again(2 * Q, *rest)
            ),
        },
        tolerance=1e-5,
    ),
}
