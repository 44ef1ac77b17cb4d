"""Checks for Problem 22.1. Every answer that depends on data follows `first_seed`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import ttest_ind

from e2e_lib._inputs import Floats
from e2e_lib.course.experiment import METHODS, all_names, tradeable_names
from e2e_lib.course.grader import Choice, Number
from e2e_lib.data.panel import char_panel
from e2e_lib.evaluate.backtest import backtest, run
from e2e_lib.evaluate.compare import ALIGNED, Comparison, compare
from e2e_lib.evaluate.metrics import sharpe
from e2e_lib.learn.trainer import train_decision
from e2e_lib.optimise.rule import COST, mv_layer

ALL, DECISION, POLICY = "Least squares, all names", "Decision-focused", "Parametric policy"

_UNITS = "The size is off by a factor of 1000. The question asks for units of 0.1%."
_IN_SAMPLE = "Those are scores on the data that was fitted. Use the test panels."
_SMOOTHED = "The parametric policy is traded without smoothing. Which policy did you give `run`?"
_UNPAIRED = "The methods share their panels. Take the gap within each pair first."
_AMPLE = "Those are the fits on 1500 periods."
_FIRST_PAIR = "That is the first pair. Average over all five."
_TRANSPOSED = "Rows and columns have changed places."
_FITS_AVERAGED = "You average the fits, so their errors cancel. Measure each fit, then average."
_ON_HOLDINGS = "You charge costs on holdings. Only a change in weight pays."


@cache
def _study(seed: int, small: bool = False, in_sample: bool = False, ppp: str = "ppp") -> Comparison:
    test_world = partial(char_panel, n_noise=16 if small else 0)
    world = partial(test_world, T=300 if small else 1500)
    scored_on = (lambda test_seed: world(test_seed - 1)) if in_sample else test_world
    return compare(METHODS, world, test_world=scored_on, policies={POLICY: ppp}, first_seed=seed)


def _answer(compute: Callable[..., Any], *, times: Any = 1, **options: Any) -> Callable[..., Any]:
    """`compute(seed, **options)`, in the form that the grader calls with its settings."""
    return lambda first_seed=0: times * np.asarray(compute(first_seed, **options))


def _fits(seed: int, method: str, small: bool = False) -> Floats:
    """Coefficients (pairs, K), in units of 0.1%."""
    return 1e3 * np.array((_study(seed, small=True) if small else _study(seed)).fits[method])


def _slopes_by_half(seed: int, offset: int = 0, order: int = 1) -> list[Floats]:
    panel = char_panel(seed + offset)
    halves = [panel["tradeable"], ~panel["tradeable"]][::order]
    return [1e3 * tradeable_names({**panel, "tradeable": half})[:2] for half in halves]


def _one_trade(_: int, kappa: float = COST, charged_from: float = 0.05) -> tuple[float, float]:
    weight = float(mv_layer(0.002, 0.05, kappa))
    return 100 * weight, 1e4 * COST * abs(weight - charged_from)


def _mean_coefficients(seed: int, method: str = ALL, pairs: int = 5) -> Floats:
    return _fits(seed, method)[:pairs, :2].mean(axis=0)


def _squared_errors(seed: int, offset: int = 1, order: int = 1) -> list[list[float]]:
    train, test = char_panel(seed), char_panel(seed + offset)
    fits = [all_names(train), tradeable_names(train)][::order]
    squares = [1e4 * (test["R"] - test["X"] @ b) ** 2 for b in fits]
    return [[square.mean(), square[:, test["tradeable"]].mean()] for square in squares]


def _table(seed: int, **options: Any) -> Floats:
    return _study(seed, **options).table()[["Net Sharpe", "Gross Sharpe", "Turnover"]].to_numpy()


def _first_pair(seed: int) -> Floats:
    study = _study(seed)
    return np.transpose([score.iloc[0] for score in (study.net, study.gross, study.turnover)])


def _table_charging_holdings(seed: int) -> Floats:
    table, net = _table(seed).copy(), np.empty((5, len(METHODS)))
    for pair in range(5):
        test = char_panel(seed + 2 * pair + 1)
        for column, (method, fits) in enumerate(_study(seed).fits.items()):
            held = backtest(fits[pair], **test, policy="ppp" if method == POLICY else "mv")
            net[pair, column] = sharpe(held.gross - COST * abs(held.weights).sum(axis=1))
    table[:, 0] = net.mean(axis=0)
    return table


def _gap(
    seed: int,
    spread: Callable[[pd.Series, pd.Series], float] = lambda a, b: (a - b).std(),
    baseline: str = ALL,
) -> tuple[float, float]:
    net = _study(seed).net
    return (net[DECISION] - net[baseline]).mean(), spread(net[DECISION], net[baseline])


def _mean_fit(seed: int, method: str, small: bool = False) -> Floats:
    return _fits(seed, method, small).mean(axis=0, keepdims=True)


def _angles(
    seed: int,
    measure: Callable = lambda cosine: np.degrees(np.arccos(cosine)),
    fitted: Callable[..., Floats] = _fits,
) -> list:
    fits = [fitted(seed, method) for method in (ALL, ALIGNED, DECISION)]
    return [measure(b[:, 1] / np.linalg.norm(b, axis=1)).mean() for b in fits]


def _turnover_at_unit_length(seed: int, power: int = 1, **options: Any) -> list[float]:
    turnover = _study(seed, **options).turnover
    return [
        (turnover[method] / np.linalg.norm(_fits(seed, method), axis=1) ** power).mean()
        for method in (ALIGNED, DECISION, POLICY)
    ]


def _small_net(seed: int, score: str = "net", **options: Any) -> pd.Series:
    return getattr(_study(seed, small=True, **options), score).mean()


def _shares_of_length(
    seed: int, power: int = 2, small: bool = True, fitted: Callable[..., Floats] = _fits
) -> list[list[float]]:
    sizes = [abs(fitted(seed, method, small)) ** power for method in (ALIGNED, DECISION)]
    shares = [(size / size.sum(axis=1, keepdims=True)).mean(axis=0) for size in sizes]
    return [[share[0], share[1], share[2:].sum()] for share in shares]


def _interval(seed: int, baseline: str = ALIGNED) -> pd.Series:
    return _study(seed).gaps(baseline).loc[DECISION, ["low", "high"]]


def _interval_of_width(seed: int, multiple: float, of: str) -> Floats:
    gap = _study(seed).gaps().loc[DECISION]
    return gap["mean"] + multiple * gap[of] * np.array([-1, 1])


def _unpaired_interval(seed: int) -> tuple[float, float]:
    net = _study(seed).net
    return ttest_ind(net[DECISION], net[ALIGNED]).confidence_interval()


def _transfer(seed: int, names: slice = slice(None), with_returns: bool = False) -> list[float]:
    test, correlations = char_panel(seed + 1), []
    for method in (ALL, ALIGNED):
        b, W = _study(seed).fits[method][0], np.zeros_like(test["R"])
        W[:, test["tradeable"]] = backtest(b, **test).weights
        series = [(test["X"] @ b)[:, names], (test["R"] if with_returns else W)[:, names]]
        correlations.append(np.corrcoef([values.ravel() for values in series])[0, 1])
    return correlations


@cache
def _neural_scores(seed: int, epochs: int) -> Floats:
    """Net Sharpe ratios of the question's network and both regressions, in training and in test."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        layers = torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1)
    start, scores = torch.nn.Sequential(*layers).double(), []
    for pair in range(5):
        train, test = char_panel(seed + 2 * pair), char_panel(seed + 2 * pair + 1)
        network = train_decision(**train, init=start, epochs=epochs)
        fits = network, tradeable_names(train), all_names(train)
        scores.append([[run(fit, **panel)["net"] for panel in (train, test)] for fit in fits])
    return np.mean(scores, axis=0)


def _neural_gaps(seed: int, epochs: int = 20, baseline: str = ALIGNED, order: int = 1) -> Floats:
    neural, aligned, pooled = _neural_scores(seed, epochs)
    return (neural - {ALIGNED: aligned, ALL: pooled}[baseline])[::order]


def _number(
    compute: Callable[..., Any],
    parts: Sequence[str],
    mistakes: dict[str, dict[str, Any]],
    tolerance: float = 5e-3,
    **fields: Any,
) -> Number:
    """An answer whose mistakes are the same computation with other options."""
    wrong = {hint: _answer(**{"compute": compute, **options}) for hint, options in mistakes.items()}
    return Number(_answer(compute), wrong, tolerance, parts=parts, **fields)


EXERCISES = {
    "1": _number(
        _slopes_by_half,
        ("tradeable names", "the rest"),
        {
            _UNITS: {"times": 1e-3},
            "The rows are swapped: the tradeable names come first.": {"order": -1},
            "You fitted on the test panel. Keep it for scoring.": {"offset": 1},
            _TRANSPOSED: {"compute": lambda seed: np.transpose(_slopes_by_half(seed))},
            "Those are the true coefficients. Report what the regressions find.": {
                "compute": lambda _: [[0, 0.8], [3, 0]]
            },
        },
        steps="Go over each step: `training(0)`; one fit with `tradeable` and one with its "
        "opposite; the first two coefficients; the units.",
    ),
    "2": _number(
        _one_trade,
        ("weight", "paid"),
        {
            _ON_HOLDINGS: {"charged_from": 0},
            "A factor of 2 is lost in the rule.": {"kappa": COST / 2},
            "That is the weight if trading were free.": {"kappa": 0},
            "Those are decimals. The stub gives the units of each.": {"times": [1e-2, 1e-4]},
        },
        tolerance=1e-3,
        numpy_suffices=True,
        steps="Work in decimals: the rule's new weight, then the cost on the change in weight. "
        "Convert last.",
    ),
    "3": _number(
        _mean_coefficients,
        ("first coefficient", "second coefficient"),
        {
            _UNITS: {"times": 1e-3},
            "You fitted on the tradeable names alone.": {"method": ALIGNED},
            _FIRST_PAIR: {"pairs": 1},
        },
        steps="Go over each step: a fit to all 200 names; each of the five training panels; the "
        "mean; the units.",
    ),
    "4": _number(
        _squared_errors,
        ("the all-names fit", "the aligned fit"),
        {
            _IN_SAMPLE: {"offset": 0},
            "The rows are swapped: the all-names fit comes first.": {"order": -1},
            "The question asks for units of 0.0001.": {"times": 1e-4},
            _TRANSPOSED: {"compute": lambda seed: np.transpose(_squared_errors(seed))},
        },
        tolerance=1e-4,
        steps="Go over each step: fit on `training(0)`; take errors on `testing(0)`; square; "
        "average over periods and names; the units.",
    ),
    "5": _number(
        _table,
        list(METHODS),
        {
            _IN_SAMPLE: {"in_sample": True},
            _SMOOTHED: {"ppp": "mv"},
            _ON_HOLDINGS: {"compute": _table_charging_holdings},
            _FIRST_PAIR: {"compute": _first_pair},
        },
        steps='Go over each step: each pair\'s own fits; its test panel; `policy="ppp"` for '
        "the parametric policy alone; the mean over five pairs.",
    ),
    "6": _number(
        _gap,
        ("gap_mean", "gap_sd"),
        {
            "Nearly: with five pairs, use the sample standard deviation.": {
                "spread": lambda a, b: (a - b).std(ddof=0)
            },
            "That is the standard error of the mean, not the spread of one gap.": {
                "spread": lambda a, b: (a - b).sem()
            },
            _UNPAIRED: {"spread": lambda a, b: np.hypot(a.std(), b.std())},
            "Your baseline is aligned least squares. Use the all-names fit.": {"baseline": ALIGNED},
        },
        steps="Take question 5's net ratios pair by pair, subtract, and then find the mean and "
        "the sample standard deviation of the five gaps.",
    ),
    "7": _number(
        _angles,
        ("all names", "aligned", "decision-focused"),
        {
            "Those are radians.": {"measure": np.arccos},
            "Those are the cosines of the angles.": {"measure": np.asarray},
            _FITS_AVERAGED: {"fitted": _mean_fit},
        },
        steps="Go over each step: each fit's cosine with the truth, from all its coefficients; "
        "the angle in degrees; the mean over five pairs.",
    ),
    "8": _number(
        _turnover_at_unit_length,
        ("aligned", "decision-focused", "parametric policy"),
        {
            "Those are the turnovers before rescaling.": {"power": 0},
            "You divide by the squared length.": {"power": 2},
            _SMOOTHED: {"ppp": "mv"},
        },
        steps="Go over each step: rescale each pair's fit; trade it on that pair's test panel, "
        "under its own policy; average over five pairs.",
    ),
    "9": _number(
        _small_net,
        list(METHODS),
        {
            _IN_SAMPLE: {"in_sample": True},
            "Those are before costs.": {"score": "gross"},
            _AMPLE: {"compute": lambda seed: _study(seed).net.mean()},
        },
        steps="Go over each step: `small=True` in both the fits and the test panels; each "
        "method's own policy; net ratios; the mean over five pairs.",
    ),
    "10": _number(
        _shares_of_length,
        ("aligned", "decision-focused"),
        {
            "Square the coefficients: it is their squares that add up to the risk.": {"power": 1},
            _AMPLE: {"small": False},
            _FITS_AVERAGED: {"fitted": _mean_fit},
        },
        tolerance=0.01,
        steps="Go over each step: the fits with `small=True`; shares within each fit, which sum "
        "to one; the mean over five pairs.",
    ),
    "11": Choice(
        correct="c",
        mistakes={
            "a": "Halve every coefficient. Does the Sharpe ratio object?",
            "b": "That is tuning on the test panel. What is left to report on?",
            "d": "That rescales the weights and alters their smoothing. Does it steer the fit?",
        },
    ),
    "12": Choice(
        correct="a",
        mistakes={
            "b": "Shuffling puts the future in the training set, and neighbouring weeks are alike.",
            "c": "A seed changes the fit but not the history, so its spread hides the main luck.",
            "d": "That is tuning on the test data: the best of many tries flatters every method.",
        },
    ),
    "13": _number(
        _interval,
        ("low", "high"),
        {
            "Five pairs are too few for the normal distribution's multiplier.": {
                "compute": partial(_interval_of_width, multiple=1.96, of="se")
            },
            "You use the spread of one gap. The interval is for the mean of five.": {
                "compute": partial(_interval_of_width, multiple=2.776, of="sd")
            },
            "Your baseline is the all-names fit, which is easy to beat.": {"baseline": ALL},
            _UNPAIRED: {"compute": _unpaired_interval},
        },
        tolerance=0.05,  # the ends are near 0.01, and three decimals should do
        steps="Go over each step: decision-focused minus aligned, pair by pair; the standard "
        "error of the mean; Student's t, with 2.5% in each tail.",
    ),
    "14": Choice(
        correct="d",
        mistakes={
            "a": "More data sharpens the estimate. Of what, if the model is wrong?",
            "b": "Look at the gross column of question 5.",
            "c": "The all-names fit already has the lower error, in question 4.",
        },
    ),
    "15": Choice(
        correct="b",
        mistakes={
            "a": "That is this problem's market. What did question 13 find?",
            "c": "That is the small sample. What did question 9 find?",
            "d": "Weighted least squares can say that names matter unequally, and is simpler.",
        },
    ),
    "16": _number(
        _transfer,
        ("all names", "aligned"),
        {
            "You leave out the untradeable names, and they are the constraint.": {
                "names": slice(100)
            },
            "That correlates forecasts with returns, not with positions.": {"with_returns": True},
        },
        tolerance=0.01,
        steps="Go over each step: forecasts for all 200 names on `testing(0)`; the rule's "
        "weights, with zeros where it cannot trade; one correlation of all entries.",
    ),
    "18": Choice(
        correct="c",
        mistakes={
            "a": "Being scored after costs is not being trained on them. Write out each loss.",
            "b": "Which returns go into the Sharpe ratio that training raises?",
            "d": "Write out how each of the two sets its weights. Are they the same?",
        },
    ),
    "19": _number(
        _neural_gaps,
        ("on the training panels", "on the test panels"),
        {
            "The training panels come first.": {"order": -1},
            "Your baseline is the all-names fit, which is easy to beat.": {"baseline": ALL},
            "Those are the network's own ratios. Subtract those of aligned least squares.": {
                "compute": lambda seed: _neural_scores(seed, 20)[0]
            },
            "That network is untrained. `train_decision` returns a trained copy.": {"epochs": 0},
        },
        tolerance=0.05,
        steps="Go over each step: a fresh `network()` for each pair; the trained copy's net "
        "ratio; minus that of aligned least squares on the same panel; the mean over five "
        "pairs.",
    ),
}
