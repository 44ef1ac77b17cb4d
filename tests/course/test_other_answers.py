"""Model-written answers, most of them written from the question without sight of its check.

Only the tutorial's later cells use an answer: see test_tutorial_answers.py.
"""

import math
import statistics

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.linalg import inv
from scipy import optimize, signal, stats

from e2e_lib import Grader


def utility_by_autograd(p, gamma):
    returns = torch.tensor(p.tolist(), requires_grad=True)  # single precision
    (gamma / 2 * returns.var() - returns.mean()).backward()
    return returns.grad


def long_only_by_lists(theta, x):
    rows = [[max(0, 1 + name @ theta) for name in period] for period in x]
    return [[weight / sum(row) for weight in row] for row in rows]


def score_by_name(W, R, cost):
    held = pd.DataFrame(W)
    gross, traded = (held * R).sum(axis=1), (held - held.shift(fill_value=0)).abs().sum(axis=1)
    net, gross = (52**0.5 * r.mean() / r.std(ddof=0) for r in (gross - cost * traded, gross))
    return {"net": net, "gross": gross, "turnover": traded.mean()}


def regret_by_columns(forecast, mu, tradeable, gamma, sigma):
    error = ((forecast - mu) * tradeable)[:, None]
    return error.T @ error / (2 * gamma * sigma**2)


def interval_by_sorting(w, covariances):
    volatilities = sorted(math.sqrt(252 * w @ cov @ w) for cov in covariances)
    return [volatilities[int(share * len(volatilities))] for share in (0.05, 0.95)]


def turnover_by_loop(old, returns, new):
    for r in returns:
        old = old * (1 + r) / (1 + old @ r)
    return sum(abs(new - old))


def r_hat_by_statistics(chains):
    within = statistics.mean(map(statistics.variance, chains))
    between = statistics.variance(map(statistics.mean, chains))
    return math.sqrt(1 - 1 / len(chains[0]) + between / within)


def rule_and_limits(mu, w_prev, kappa, gamma, sigma):
    risk = gamma * sigma**2
    return np.array([(mu + 2 * kappa * w_prev) / (risk + 2 * kappa), mu / risk, w_prev])


def jacobian_times(factor):
    def derivatives(Sigma, gamma, X, slope):
        jacobian = factor(gamma) * inv(Sigma)
        return jacobian, X.T @ jacobian @ slope

    return derivatives


RIGHT = {
    ("forecast_loss", "drag"): lambda c, phi, N, s: 7.21 * c * (N * (2 - 2 * phi)) ** 0.5 * 0.8 / s,
    ("parametric_policies", "long_only"): long_only_by_lists,
    ("through_the_optimiser", "utility_gradient"): utility_by_autograd,
    ("through_the_optimiser", "backward"): lambda direct, g, kappa: (
        g * signal.lfilter([1], [1, -2 * kappa * g], direct[::-1])[::-1]
    ),
    ("tutorial", "score"): score_by_name,
    ("exercises", "22.1"): rule_and_limits,
    ("exercises", "22.2"): 0.95,
    ("exercises", "22.6"): "(B)",
    ("weekend_problem", "2"): (10.8, 0.29),
    ("interview", "22.1"): regret_by_columns,
    ("interview", "22.3"): lambda theta, x, w: pd.Series(w + stats.zscore(x) @ theta / len(x)),
    ("interview", "22.5"): 1.9,
    ("when_it_pays", "design"): lambda X: ([1e-3, 3e-4], torch.tensor(0.013 * X.sum(axis=1))),
    ("diversification", "promise"): 5.2,
    ("bayes", "rhat"): r_hat_by_statistics,
    ("posterior_weights", "interval"): interval_by_sorting,
    ("second_look", "inflation"): lambda n, N: n * stats.invgamma((n - N + 1) / 2).mean() / 2,
    ("walk_forward", "turnover"): turnover_by_loop,
    ("walk_forward", "break_even"): lambda mean, vol, traded: optimize.brentq(
        lambda c: (mean - 12 * c * traded[0]) / vol[0] - (mean - 12 * c * traded[1]) / vol[1], 0, 1
    ),
    ("capstone", "years"): lambda gap, rho: 2 * (1 - rho) * (stats.norm.ppf(0.975) / gap) ** 2,
}

# What the feedback must say, and the answer that earns it.
WRONG = [
    (
        "exercises",
        "22.1",
        "`sigma` seems to have too low a power",
        lambda mu, w, kappa, gamma, sigma: rule_and_limits(mu, w, kappa, gamma, sigma**0.5),
    ),
    (
        "exercises",
        "22.1",
        "`gamma` seems to be short of a factor of 2",
        lambda mu, w, kappa, gamma, sigma: rule_and_limits(mu, w, kappa, gamma / 2, sigma),
    ),
    (
        "exercises",
        "22.1",
        "`kappa` seems to have the wrong sign",
        lambda mu, w, kappa, gamma, sigma: rule_and_limits(mu, w, -kappa, gamma, sigma),
    ),
    ("exercises", "22.1", "Still blank", lambda *case: (rule_and_limits(*case)[0], ..., ...)),
    ("exercises", "22.2", "percentage", 94.7),
    ("exercises", "22.3", "Wrong: net Sharpe.", (1, 1 / 3, 3)),
    ("exercises", "22.8", "follows `gamma`", jacobian_times(lambda gamma: gamma)),
    ("exercises", "22.8", "sign is reversed", jacobian_times(lambda gamma: -1 / gamma)),
    ("weekend_problem", "2", "About paid: It is too large by a power of ten", (10.79, 2.89)),
    ("interview", "22.5", "best single strategy", 1.02),
    ("interview", "22.5", "over 52 weeks", (252 * 20 / 300) ** 0.5),
    ("diversification", "promise", "average of the ratios", 6.2),
    ("diversification", "shares", "w = [0.25, 0.75]", lambda w, S: w**2 / (w @ w)),
    ("tutorial", "roll", "mu_t + w_prev / 2", lambda step, mu: step(mu, np.roll(mu, 1, axis=0))),
    ("second_look", "days", "rounded", lambda gap, rho: 1.96**2 * 2 * (1 - rho) / gap**2),
    ("second_look", "inflation", "`N` seems to be off by one", lambda n, N: n / (n - N)),
    ("bayesian_filter", "days", "half_life = 3", lambda half_life: 2 * half_life),
    ("capstone", "momentum", "off by one", lambda r, t: (1 + r[t - 13 : t - 2]).prod(axis=0) - 1),
    ("when_it_pays", "design", "shares a risk", lambda X: ([1e-3, 1e-3], 0.019 * X[:, 0])),
]


@pytest.mark.parametrize(("page", "key"), RIGHT)
def test_a_right_answer_written_another_way_passes(page, key):
    verdict = Grader(page).exercises[key].judge(RIGHT[page, key])
    assert verdict.status == "correct", verdict.feedback


@pytest.mark.parametrize(("page", "key", "lead", "answer"), WRONG)
def test_a_wrong_answer_gets_something_to_act_on(page, key, lead, answer):
    verdict = Grader(page).exercises[key].judge(answer)
    assert verdict.status == "not yet" and lead in verdict.feedback
