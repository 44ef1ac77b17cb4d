"""Checks for Exercises 22.1 to 22.8."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import daqp
import numpy as np
import pandas as pd

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function, Number
from e2e_lib.data.panel import TRADEABLE_SIGNAL, UNTRADEABLE_SIGNAL, char_panel
from e2e_lib.evaluate.backtest import run
from e2e_lib.evaluate.compare import Panel
from e2e_lib.learn.regression import least_squares
from e2e_lib.learn.trainer import train_decision
from e2e_lib.optimise.rule import COST, GAMMA, SIGMA

from .tutorial import rule_by_search, rule_cases

_SETTINGS = {"ridge": (0, 0.01, 0.1, 1, 10), "epochs": (0, 1, 2, 5, 10, 20)}
_ON_TEST = (
    "You are tuning on the test panel, so its score is no longer out of sample. "
    "Which periods may make the choice?"
)
_ON_TRAINING = "You choose on the periods that were fitted, and those reward fitting noise."
_ON_ALL = "Your candidates were fitted on the validation block too."
_LOST_TWO = "A factor of 2 is lost. Differentiate each square again."


def _rule_and_limits(mu: Floats, w_prev: Floats, kappa: float, gamma: float, sigma: float) -> tuple:
    return tuple(rule_by_search(mu, w_prev, k, gamma, sigma) for k in (kappa, 0, 1e9))


def _with_wrong_limits(change: Callable[..., tuple]) -> Callable[..., tuple]:
    return lambda *case: change(*_rule_and_limits(*case))


def _share_closed(kappa: float = COST, sigma: float = SIGMA) -> float:
    """The first move from no holdings towards a target of one."""
    return rule_by_search(np.array([GAMMA * sigma**2]), np.zeros(1), kappa, GAMMA, sigma)[0]


def _effect_of_tripling() -> Floats:
    panel, b = char_panel(T=200), np.array([0, TRADEABLE_SIGNAL, 0, 0])
    before, after = run(b, **panel), run(3 * b, **panel)
    return np.array([after[score] / before[score] for score in ("gross", "net", "turnover")])


def _excess_by_half(b: Floats) -> Floats:
    """Average the squared error over a design with exactly the characteristics' covariance."""
    x = np.sqrt(len(b)) * np.eye(len(b))
    truths = (1e3 * TRADEABLE_SIGNAL * x[:, 1], 1e3 * UNTRADEABLE_SIGNAL * x[:, 0])
    return np.array([np.mean((x @ b - truth) ** 2) for truth in truths])


def _penalty_cases() -> list[tuple]:
    rng = np.random.default_rng(1)
    drawn = [
        (rng.normal(0.002, 0.01, 12), *rng.normal(size=(2, k)), strength)
        for k, strength in [(2, 0.1), (5, 0.03), (20, 0.01)]
    ]
    return [(np.array([0.01, 0.02, 0.03]), np.array([4.0, 5.0]), np.ones(2), 0.1), *drawn]


def _penalised(
    net: Floats, theta: Floats, anchor: Floats, strength: float, ddof: int = 1, power: int = 2
) -> float:
    return strength * np.linalg.norm(theta - anchor) ** power - net.mean() / net.std(ddof=ddof)


def _periods(panel: Panel, block: slice) -> Panel:
    return {**panel, "X": panel["X"][block], "R": panel["R"][block]}


def _tradeable_part(panel: Panel) -> Panel:
    names = panel["tradeable"]
    X, R = (panel[key].compress(names, axis=1) for key in "XR")
    return {"X": X, "R": R, "tradeable": names[names]}


@cache
def _tuning_scores() -> pd.DataFrame:
    """The net Sharpe ratio of every setting on every block that a student might look at."""
    rows = {}
    for pair in range(5):
        train, test = char_panel(2 * pair, T=300, n_noise=16), char_panel(2 * pair + 1, n_noise=16)
        test = _tradeable_part(test)  # halves the work of each of its many backtests
        early, late = _periods(train, slice(240)), _periods(train, slice(240, None))
        for name, values in _SETTINGS.items():
            for value in values:
                options: dict[str, Any] = {"init": least_squares, "window": 60, name: value}
                fit = partial(train_decision, **options)
                first, refitted = fit(**early), fit(**train)
                tested = run(refitted, **test)
                rows[name, pair, value] = {
                    "training": run(first, **early)["net"],
                    "validation": run(first, **late)["net"],
                    "seen": run(refitted, **late)["net"],
                    "test": tested["net"],
                    "test, gross": tested["gross"],
                    "test, no refit": run(first, **test)["net"],
                }
    return pd.DataFrame(rows).T


def _winners(name: str, by: str, least: int = 0) -> pd.DataFrame:
    scores = _tuning_scores().loc[name]
    scores = scores[scores.index.get_level_values(1) >= least]
    return scores.loc[scores[by].groupby(level=0).idxmax()]


def _ridge_scores(by: str = "validation", report: str = "test") -> Floats:
    return _winners("ridge", by)[report].to_numpy()


def _epochs_chosen(by: str = "validation", least: int = 0) -> Floats:
    return _winners("epochs", by, least).index.get_level_values(1).to_numpy()


def _derivative_cases() -> list[tuple]:
    rng = np.random.default_rng(2)
    Sigma, X = np.array([[2.0, 1.0], [1.0, 1.0]]), np.array([[1.0], [3.0]])
    cases = [(Sigma, 2, X, np.array([1.0, -2.0]))]
    for n, k, gamma in [(3, 2, 20), (5, 3, 4), (4, 4, 10)]:
        root = rng.normal(0, 0.2, (n, 2 * n))
        cases.append((root @ root.T, gamma, rng.normal(size=(n, k)), rng.normal(size=n)))
    return cases


def _by_solving_again(Sigma: Floats, gamma: float, X: Floats, slope: Floats) -> tuple:
    """Differences of a solver's weights. They are linear in the forecast, so any step is exact."""
    n = len(Sigma)

    def solve(mu: Floats) -> Floats:
        return daqp.solve(gamma * Sigma, -mu, np.eye(n), np.full(n, 1e9), np.full(n, -1e9))[0]

    def response(direction: Floats) -> Floats:
        return solve(np.ones(n) + direction) - solve(np.ones(n))

    jacobian = np.column_stack([response(unit) for unit in np.eye(n)])
    return jacobian, np.array([slope @ response(column) for column in X.T])


def _inverting_entries(Sigma: Floats, gamma: float, X: Floats, slope: Floats) -> tuple:
    jacobian = 1 / (gamma * Sigma)
    return jacobian, X.T @ jacobian @ slope


EXERCISES = {
    "22.1": Function(
        cases=rule_cases,
        expected=_rule_and_limits,
        parts=("the weight", "the limit when free", "the limit when prohibitive"),
        mistakes={
            _LOST_TWO: lambda mu, w, kappa, *risk: _rule_and_limits(mu, w, kappa / 2, *risk),
            "You penalise holdings and not trades: the previous weight has dropped out.": (
                lambda mu, w, *rest: _rule_and_limits(mu, 0 * w, *rest)
            ),
            "Check the sign of the previous weight: a cost should pull towards it.": (
                lambda mu, w, *rest: _rule_and_limits(mu, -w, *rest)
            ),
            "The rule is right, but kappa is in the numerator too. Is selling out free?": (
                _with_wrong_limits(lambda w, free, frozen: (w, free, 0 * frozen))
            ),
        },
        tolerance=1e-5,
    ),
    "22.2": Number(
        expected=_share_closed,
        mistakes={
            _LOST_TWO: partial(_share_closed, kappa=COST / 2),
            "That is the share that stays open.": lambda: 1 - _share_closed(),
            "Risk enters as a variance, and 3% is a standard deviation.": partial(
                _share_closed, sigma=SIGMA**0.5
            ),
            "Five basis points are 0.05%, not 0.5%.": partial(_share_closed, kappa=10 * COST),
        },
        tolerance=4e-3,
        steps="Put a previous weight of 0 and a target of 1 into the rule of Exercise 22.1, "
        "with every setting as a decimal.",
    ),
    "22.3": Number(
        expected=_effect_of_tripling,
        parts=("gross Sharpe", "net Sharpe", "turnover"),
        numpy_suffices=True,
        mistakes={
            "The mean return grows. What happens to its standard deviation?": (
                lambda: _effect_of_tripling() * [3, 3, 1]
            ),
            "Turnover is not divided by the size of the book here.": (
                lambda: _effect_of_tripling() / [1, 1, 3]
            ),
        },
        steps="The rule is linear. Follow the factor of 3 through the weights, the trades, the "
        "costs, and then the mean and standard deviation of the returns.",
    ),
    "22.4": Function(
        cases=lambda: [(np.random.default_rng(k).normal(size=k).round(1),) for k in (2, 4, 6)],
        expected=lambda b: (_excess_by_half(b).mean(), _excess_by_half(b)[0]),
        parts=("over all names", "over tradeable names"),
        mistakes={
            "You are out by a factor of 2 overall: each group is half of the names.": (
                lambda b: (_excess_by_half(b).sum(), _excess_by_half(b)[0])
            ),
            "The halves are swapped. Which characteristic predicts the tradeable names?": (
                lambda b: (_excess_by_half(b).mean(), _excess_by_half(b)[1])
            ),
            "A coefficient on a useless characteristic adds error too.": (
                lambda b: (_excess_by_half(b[:2]).mean(), _excess_by_half(b[:2])[0])
            ),
        },
    ),
    "22.5": Choice(
        correct="d",
        mistakes={
            "a": "Aligned least squares never sees those names, so what would change for it?",
            "b": "Every position is now too large by the same factor. Does a Sharpe ratio mind?",
            "c": "All the characteristics move at one speed. Would the best direction change?",
        },
    ),
    "22.6": Choice(
        correct="b",
        mistakes={
            "a": "It can be a sound loss: it recovers the signal in Table 22.1. Look at the data.",
            "c": "Scale cancels out of a Sharpe ratio, as Exercise 22.3 shows.",
            "d": "Forecast error is the score that misled us in section 22.1.",
        },
    ),
    "22.7 penalty": Function(
        cases=_penalty_cases,
        expected=_penalised,
        mistakes={
            "Your penalty pulls towards zero, whatever the anchor.": (
                lambda net, theta, anchor, strength: _penalised(net, theta, 0 * anchor, strength)
            ),
            "Your loss rewards distance from the anchor.": (
                lambda net, theta, anchor, strength: _penalised(net, theta, anchor, -strength)
            ),
            "Training lowers the loss. Which sign should the Sharpe ratio have?": (
                lambda net, *rest: _penalised(-net, *rest)
            ),
            "A ridge penalises the squared distance.": partial(_penalised, power=1),
            "Nearly: the loss uses the sample standard deviation.": partial(_penalised, ddof=0),
            "The loss is per period: leave out the annualisation.": (
                lambda net, theta, anchor, strength: (
                    52**0.5 * _penalised(net, theta, anchor, strength / 52**0.5)
                )
            ),
            "A squared distance is a sum over the coefficients, not a mean.": (
                lambda net, theta, anchor, strength: _penalised(
                    net, theta, anchor, strength / len(theta)
                )
            ),
        },
    ),
    "22.7 zero": Choice(
        correct="a",
        mistakes={
            "b": "That is what a ridge does to a regression. Does this loss resist shrinking?",
            "c": "Exact zeros come from a penalty on absolute values, not on squares.",
            "d": "Costs fall, but so do profit and risk. Revisit Exercise 22.3.",
        },
    ),
    "22.7 ridge": Number(
        expected=_ridge_scores,
        mistakes={
            _ON_TEST: partial(_ridge_scores, by="test"),
            _ON_TRAINING: partial(_ridge_scores, by="training"),
            _ON_ALL: partial(_ridge_scores, by="seen"),
            "The choice is right, but the final fit leaves out the last 60 periods.": partial(
                _ridge_scores, report="test, no refit"
            ),
            "Those are before costs.": partial(_ridge_scores, report="test, gross"),
            "Those are the winners' validation scores, not their test scores.": partial(
                _ridge_scores, report="validation"
            ),
        },
        tolerance=4e-3,
        steps="Go over each step: `init=least_squares` and `window=60` in every fit; candidates "
        "on periods 0 to 239; the choice on 240 to 299; a new fit on all 300.",
    ),
    "22.7 stopping": Number(
        expected=_epochs_chosen,
        mistakes={
            _ON_TEST: partial(_epochs_chosen, by="test"),
            _ON_TRAINING: partial(_epochs_chosen, by="training"),
            _ON_ALL: partial(_epochs_chosen, by="seen"),
            "Those are places in `EPOCHS`. Give the numbers of epochs.": (
                lambda: np.searchsorted(_SETTINGS["epochs"], _epochs_chosen())
            ),
            "No training at all must be a candidate.": partial(_epochs_chosen, least=1),
        },
        steps="Go over each step: `init=least_squares`, `window=60` and no ridge; candidates on "
        "periods 0 to 239; the best net ratio on 240 to 299.",
    ),
    "22.8": Function(
        cases=_derivative_cases,
        expected=_by_solving_again,
        parts=("dw_dmu", "gradient_b"),
        mistakes={
            _LOST_TWO: lambda Sigma, *rest: _by_solving_again(2 * Sigma, *rest),
            "Your weights respond more where risk is higher. Is an inverse missing?": (
                lambda Sigma, *rest: _by_solving_again(np.linalg.inv(Sigma), *rest)
            ),
            "You invert entry by entry. The inverse of a matrix is something else.": (
                _inverting_entries
            ),
            "Risk aversion has dropped out.": (
                lambda Sigma, gamma, *rest: _by_solving_again(Sigma, 1, *rest)
            ),
            "The Jacobian is right, but the gradient is reversed. `slope` has its sign already.": (
                lambda Sigma, gamma, X, *slope: _by_solving_again(Sigma, gamma, -X, *slope)
            ),
        },
    ),
}
