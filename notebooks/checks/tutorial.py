"""Checks for the five steps of the tutorial, section 22.6."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Function
from e2e_lib.evaluate.backtest import run


def rule_cases() -> list[tuple]:
    """Forecasts and holdings, with costs from the Quant Book's to ones that outweigh risk."""
    rng = np.random.default_rng(1)
    drawn = [
        (rng.normal(0, 0.001, n), rng.normal(0, 0.05, n), kappa, gamma, sigma)
        for n, kappa, gamma, sigma in [(3, 0.01, 20, 0.03), (5, 5e-4, 20, 0.03), (4, 0.02, 5, 0.04)]
    ]
    return [(np.array([0.02, -0.01]), np.array([0.2, 0.5]), 0.03, 4, 0.1), *drawn]


def _rule_cases_of_any_shape() -> list[tuple]:
    """The experiment also hands the rule two axes, and turns its cost off."""
    mu, w_prev = np.random.default_rng(6).normal(0, [[[0.001]], [[0.05]]], (2, 3, 2))
    return [*rule_cases(), (mu, w_prev, 0.01, 20, 0.03), (mu.ravel(), w_prev.ravel(), 0, 20, 0.03)]


def rule_by_search(mu: Floats, w_prev: Floats, kappa: float, gamma: float, sigma: float) -> Floats:
    """Maximise each name's objective numerically, without the closed form."""

    def shortfall(w: float, forecast: float, held: float) -> float:
        return gamma / 2 * sigma**2 * w**2 + kappa * (w - held) ** 2 - forecast * w

    names = zip(mu.flat, w_prev.flat, strict=True)
    weights = [minimize_scalar(shortfall, args=name, tol=1e-12).x for name in names]
    return np.reshape(weights, mu.shape)


def _smoothing_step(mu_t: Floats, w_prev: Floats, kept: float) -> Floats:
    return kept * np.asarray(w_prev) + (1 - kept) * np.asarray(mu_t) / 0.018


def _halving_step(mu_t: Floats, w_prev: Floats) -> Floats:
    """a function that returns mu_t + w_prev / 2"""
    return np.asarray(mu_t) + np.asarray(w_prev) / 2


def _roll_cases() -> list[tuple]:
    rng = np.random.default_rng(2)
    drawn = [
        (partial(_smoothing_step, kept=kept), rng.normal(0, 0.001, shape))
        for kept, shape in [(0.5, (5, 3)), (0.05, (8, 2)), (0.75, (6, 4, 2))]
    ]
    return [(_halving_step, np.array([[4.0, 8.0], [1.0, 0.0], [2.0, -1.0]])), *drawn]


def _rolled(step: Callable, mu: Floats, start: Floats | float = 0.0) -> Floats:
    """The starting holdings, followed by those of every period."""
    held = start * np.ones_like(mu[0])
    return np.array(list(accumulate(mu, lambda w, forecast: step(forecast, w), initial=held)))


def _score_cases() -> list[tuple]:
    rng = np.random.default_rng(3)
    W = np.array([[1.0, -1.0], [0.5, 1.0], [1.0, 2.0]])
    cases = [(W, np.array([[0.1, -0.1], [0.2, 0.0], [0.1, 0.1]]), 0.01)]
    for shape, cost in [((8, 3), 0.01), ((12, 5), 5e-4), ((20, 4), 0.004)]:
        W = rng.normal(0, 0.1, shape).cumsum(axis=0)
        cases.append((W, 0.01 * np.sign(W) + rng.normal(0, 0.03, shape), cost))
    return cases


def _score_by_library(W: Floats, R: Floats, cost: float) -> tuple[float, ...]:
    # With unit risk and no smoothing, the library holds exactly the one characteristic it is given.
    everyone = np.ones(W.shape[1], dtype=bool)
    result = run(np.ones(1), W[..., None], R, everyone, cost, gamma=1, sigma=1, policy="ppp")
    return result["net"], result["gross"], result["turnover"]


def _misscored(
    W: Floats,
    R: Floats,
    cost: float,
    charged: Callable[[Floats], Floats] = lambda W: np.diff(W, axis=0, prepend=0),
    year: int = 52,
    ddof: int = 0,
) -> tuple[float, ...]:
    gross, paid_on = (W * R).sum(axis=1), abs(charged(W)).sum(axis=1)
    ratios = [np.sqrt(year) * r.mean() / r.std(ddof=ddof) for r in (gross - cost * paid_on, gross)]
    return *ratios, paid_on.mean()


def _loss_cases() -> list[tuple]:
    rng = np.random.default_rng(4)
    cases = []
    for W, R, cost in _score_cases():
        Z = np.stack([W, rng.normal(0, 0.05, W.shape).round(2)], axis=-1)
        cases.append((*map(torch.tensor, (rng.uniform(0.5, 1.5, 2).round(1), Z, R)), cost))
    return cases


def _as_loss(score: Callable, ddof: int = 1) -> Callable[..., float]:
    """The window's loss implied by a way of scoring weights."""

    def loss(theta: torch.Tensor, Z: torch.Tensor, R: torch.Tensor, cost: float) -> float:
        net = score((Z @ theta).numpy(), R.numpy(), cost)[0]
        return -net * np.sqrt((1 - ddof / len(R)) / 52)

    return loss


def _detaching_costs(
    theta: torch.Tensor, Z: torch.Tensor, R: torch.Tensor, cost: float
) -> torch.Tensor:
    W = Z @ theta
    net = (W * R - cost * W.detach().diff(dim=0, prepend=0 * R[:1]).abs()).sum(dim=1)
    return -net.mean() / net.std()


def _signed_costs(
    theta: torch.Tensor, Z: torch.Tensor, R: torch.Tensor, cost: float
) -> torch.Tensor:
    W = Z @ theta
    net = (W * R - cost * W.diff(dim=0, prepend=0 * R[:1])).sum(dim=1)
    return -net.mean() / net.std()


def _squared_error(theta: torch.Tensor, Z: torch.Tensor, R: torch.Tensor) -> torch.Tensor:
    return (Z @ theta - R).square().mean()


def _training_cases() -> list[tuple]:
    rng = np.random.default_rng(5)
    cases = []
    for k, count, epochs, lr in [(2, 3, 4, 0.1), (3, 2, 6, 0.02), (4, 4, 3, 0.2)]:
        Z, R = torch.tensor(rng.normal(size=(count, 5, 3, k))), rng.normal(size=(count, 5, 3))
        windows = list(zip(Z, torch.tensor(R), strict=True))
        cases.append((_squared_error, windows, rng.normal(size=k), epochs, lr))
    return cases


def _adam_by_hand(
    loss: Callable,
    windows: list[tuple],
    start: Floats,
    epochs: int,
    lr: float,
    clears: bool = True,
    restarts: bool = False,
) -> Floats:
    """Adam written out, on finite differences: neither autograd nor torch's optimiser."""
    theta, gradient = np.array(start), np.zeros(len(start))
    bumps = 1e-5 * np.eye(len(start))
    for step, window in enumerate(windows * epochs):
        age = 1 + (step % len(windows) if restarts else step)
        if age == 1:
            mean = square = np.zeros(len(start))
        up, down = (
            np.array([float(loss(torch.tensor(point), *window)) for point in points])
            for points in (theta + bumps, theta - bumps)
        )
        gradient = (up - down) / 2e-5 + (0 if clears else gradient)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        theta -= lr * mean / (1 - 0.9**age) / (np.sqrt(square / (1 - 0.999**age)) + 1e-8)
    return theta


def _plain_descent(
    loss: Callable, windows: list[tuple], start: Floats, epochs: int, lr: float
) -> torch.Tensor:
    theta = torch.tensor(start, requires_grad=True)
    for window in windows * epochs:
        theta = theta - lr * torch.autograd.grad(loss(theta, *window), theta)[0]
    return theta


_ON_HOLDINGS = "You charge costs on holdings. A position that is left alone pays nothing."
_FREE_START = "The first period trades too: its positions are bought from nothing."
_holdings = partial(_misscored, charged=lambda W: W)
_free_start = partial(_misscored, charged=lambda W: np.diff(W, axis=0, prepend=W[:1]))

EXERCISES = {
    "rule": Function(
        cases=_rule_cases_of_any_shape,
        expected=rule_by_search,
        mistakes={
            "A factor of 2 is lost. Look at the terms with kappa in them.": (
                lambda mu, w_prev, kappa, *risk: rule_by_search(mu, w_prev, kappa / 2, *risk)
            ),
            "Your rule forgets the previous weights, so it charges costs on holdings.": (
                lambda mu, w_prev, *rest: rule_by_search(mu, 0 * w_prev, *rest)
            ),
            "Risk enters as a variance, and sigma is a standard deviation.": (
                lambda mu, w, kappa, gamma, sigma: rule_by_search(mu, w, kappa, gamma, sigma**0.5)
            ),
        },
        tolerance=1e-5,
    ),
    "roll": Function(
        cases=_roll_cases,
        expected=lambda step, mu: _rolled(step, mu)[1:],
        mistakes={
            "Every period starts from nothing. Hand each period's weights on to the next.": (
                lambda step, mu: step(mu, 0 * mu)
            ),
            "Your weights are one period late. Record them after the step, not before.": (
                lambda step, mu: _rolled(step, mu)[:-1]
            ),
        },
        tolerance=1e-6,
    ),
    "score": Function(
        cases=_score_cases,
        expected=_score_by_library,
        parts=("net Sharpe", "gross Sharpe", "turnover"),
        mistakes={
            _ON_HOLDINGS: _holdings,
            _FREE_START: _free_start,
            "Your turnover is out by a factor of 2: purchases and sales both count.": partial(
                _misscored, charged=lambda W: np.diff(W, axis=0, prepend=0) / 2
            ),
            "Your Sharpe ratios are per period. Annualise them.": partial(_misscored, year=1),
            "A period is a week here, not a day.": partial(_misscored, year=252),
            "Nearly: this step uses the population standard deviation.": partial(
                _misscored, ddof=1
            ),
        },
        tolerance=1e-6,
    ),
    "loss": Function(
        cases=_loss_cases,
        expected=_as_loss(_score_by_library),
        gradients=[0],
        mistakes={
            "The sign is reversed. An optimiser makes its loss small.": (
                lambda *case: -_as_loss(_score_by_library)(*case)
            ),
            "That is the loss before costs.": _as_loss(lambda W, R, _: _score_by_library(W, R, 0)),
            _ON_HOLDINGS: _as_loss(_holdings),
            _FREE_START: _as_loss(_free_start),
            "Your sales earn the cost that your purchases pay. Both must pay it.": _signed_costs,
            "The loss is per period: leave out the annualisation.": (
                lambda *case: np.sqrt(52) * _as_loss(_score_by_library)(*case)
            ),
            "Nearly: the loss uses the sample standard deviation.": _as_loss(_score_by_library, 0),
            "The costs are outside the record, so training would ignore them.": _detaching_costs,
        },
        tolerance=1e-6,
    ),
    "train": Function(
        cases=_training_cases,
        expected=_adam_by_hand,
        mistakes={
            "Gradients pile up from one window to the next. What clears them?": partial(
                _adam_by_hand, clears=False
            ),
            "Adam loses its memory every epoch. Where do you create it?": partial(
                _adam_by_hand, restarts=True
            ),
            "Those are steps of plain gradient descent. Which optimiser is asked for?": (
                _plain_descent
            ),
            "You climb the loss. It already has the right sign.": (
                lambda loss, windows, start, epochs, lr: _adam_by_hand(
                    loss, windows, start, epochs, -lr
                )
            ),
            "You go through the windows only once. Is the return inside a loop?": (
                lambda loss, windows, start, epochs, lr: _adam_by_hand(loss, windows, start, 1, lr)
            ),
            "The parameters never move. Does the optimiser take its step?": (
                lambda loss, windows, start, epochs, lr: start
            ),
        },
        tolerance=1e-4,
    ),
}
