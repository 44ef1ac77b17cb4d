import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from e2e_lib import PortfolioLayer, char_panel, least_squares, run, train_decision
from e2e_lib.evaluate.backtest import backtest
from tests.learn.plain_loop import changing_market, layer_loop, plain_loop

PANEL = char_panel(seed=4, T=130, N=12)
START = np.array([0.001, 0.0005, -0.0002, 0.0003])
SHORT = {**PANEL, "init": START, "window": 40, "epochs": 3}


class Linear(torch.nn.Module):
    """The linear forecast as a module, with parameters in the trainer's units."""

    def __init__(self, b):
        super().__init__()
        self.theta = torch.nn.Parameter(torch.tensor(1000 * b))

    def forward(self, x):
        return x @ self.theta / 1000


def network():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Dropout(), torch.nn.Linear(6, 1)
    return torch.nn.Sequential(*layers)


def flat(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


def layer(**limits):
    return PortfolioLayer(np.linspace(0, 0.02, 6)[:, None], np.full(6, 0.03**2), **limits)


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(2, 30), st.integers(2, 9), st.integers(5, 45), st.booleans())
def test_the_fit_is_that_of_a_plain_autograd_loop(seed, N, K, window, smooth):
    panel = char_panel(seed, T=47, N=N, K=K)
    panel["tradeable"] = np.random.default_rng(seed).permutation(panel["tradeable"])
    shared = {**panel, "init": np.linspace(-0.001, 0.002, K), "window": window, "epochs": 2}
    expected = plain_loop(**shared, kappa=5e-4 * smooth, dtype=torch.float64)
    fit = train_decision(**shared, policy="mv" if smooth else "ppp")
    assert fit == pytest.approx(expected, abs=1e-8)


def test_a_clean_problem_gives_the_true_direction():
    X, R, tradeable = char_panel(T=400, N=100, K=3).values()
    truth = np.array([0.002, -0.004, 0.001])
    noise = np.random.default_rng(1).normal(0, 0.03, R.shape)
    fit = train_decision(X, X @ truth + noise, tradeable, [1e-3, 1e-3, -1e-3], epochs=100)
    assert fit @ truth / np.linalg.norm(fit) / np.linalg.norm(truth) > 0.98


@pytest.mark.parametrize("policy", ["mv", "ppp", layer(cost=2e-4, kappa=0.002, upper=0.05)])
def test_a_linear_module_trains_as_coefficients_do(policy):
    shared = SHORT | {"policy": policy, "ridge": torch.tensor(0.3)}
    module = train_decision(**shared | {"init": Linear(START)}, toward=Linear(-START))
    expected = train_decision(**shared, toward=-START)
    assert module.theta.tolist() == pytest.approx(1000 * expected, abs=1e-6)


@pytest.mark.parametrize(
    "market",
    [
        PANEL | {"policy": layer(cost=3e-4, kappa=0.01, upper=0.04, A=np.ones(6), b=0)},
        PANEL | {"policy": layer(kappa=0.01), "cost": 1e-3, "drift": True},
        changing_market(130, 8)[0] | {"drift": True},
    ],
)
def test_training_follows_finite_differences_of_the_backtest(market):
    def loss(theta):
        net = backtest(theta / 1000, **market).net
        return -net.mean() / net.std(ddof=1)

    theta = torch.tensor(1000 * START)
    adam = torch.optim.Adam([theta], lr=0.02)
    for _ in range(5):
        at = theta.numpy()
        theta.grad = torch.tensor([(loss(at + h) - loss(at - h)) / 2e-7 for h in 1e-7 * np.eye(4)])
        adam.step()
    fit = train_decision(**market, init=START, epochs=5, window=130)
    assert 1000 * fit == pytest.approx(theta.numpy(), abs=1e-5)


def test_dropout_follows_the_seed_and_nothing_outside_changes():
    def state():
        flags = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        return flags, torch.get_rng_state().tolist(), torch.initial_seed()

    start = network()
    before, untouched = state(), copy.deepcopy(start)
    with torch.no_grad():
        first, again, other = (train_decision(**SHORT | {"init": start}, seed=s) for s in (1, 1, 2))
    assert torch.equal(flat(first), flat(again))
    assert not torch.equal(flat(first), flat(other))
    assert torch.equal(flat(start), flat(untouched))
    assert not first.training
    assert state() == before


def test_frozen_parameters_stay_put():
    start = network()
    start[0].requires_grad_(False)
    fit = train_decision(**SHORT | {"init": start})
    assert torch.equal(fit[0].weight, start[0].weight)
    assert not torch.equal(fit[3].weight, start[3].weight)


def test_a_strong_ridge_arrives_at_the_given_fit():
    anchor = least_squares(*PANEL.values())
    fit = train_decision(**SHORT | {"epochs": 200}, ridge=100, toward=least_squares)
    assert fit == pytest.approx(anchor, abs=1e-5)


def test_the_learning_curve_scores_each_epochs_fit_on_each_block():
    training = train_decision(**SHORT, validation=30, refit=False, learning_curve=True)
    X, R, tradeable = PANEL.values()
    for epoch, scores in training.curve.iterrows():
        fit = train_decision(X[:100], R[:100], tradeable, START, epochs=epoch, window=40)
        assert np.array_equal(training.path[epoch], fit)
        assert scores["training"] == pytest.approx(run(fit, X[:100], R[:100], tradeable)["net"])
        assert scores["validation"] == pytest.approx(run(fit, X[100:], R[100:], tradeable)["net"])
    assert training.curve.index.tolist() == [0, 1, 2, 3]
    assert training.epochs == training.curve["validation"].idxmax()
    assert np.array_equal(training.fit, training.path[training.epochs])


def test_early_stopping_makes_the_chapters_choices_and_refits():
    chosen = []
    for seed in range(0, 10, 2):
        panel = char_panel(seed, T=300, n_noise=16) | {"init": least_squares, "window": 60}
        stopping = {"validation": 60, "checkpoints": [1, 2, 5, 10], "learning_curve": True}
        training = train_decision(**panel, **stopping)
        assert np.array_equal(training.fit, train_decision(**panel, epochs=training.epochs))
        chosen.append(training.epochs)
    assert chosen == [1, 0, 20, 0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": 131}, "window=131 is longer than the 130"),
        ({"window": 1}, "window"),
        ({"validation": 100}, "validation=100 leaves"),
        ({"validation": 1}, "validation"),
        ({"validation": 20, "checkpoints": [9]}, "past epochs=3"),
        ({"checkpoints": [1]}, "no effect"),
        ({"epochs": -1}, "epochs"),
        ({"lr": 0}, "lr"),
        ({"ridge": -1}, "ridge"),
        ({"toward": [1, 2]}, "toward must have shape"),
        ({"init": network(), "toward": START}, "same architecture"),
        ({"init": START[:3]}, "init must have shape"),
        ({"init": np.zeros(4)}, "zero variance in every window"),
        ({"init": Linear(np.zeros(4))}, "zero variance"),
        ({"init": Linear(START * np.nan)}, "must be finite"),
        ({"init": torch.nn.Identity()}, "no trainable parameter"),
        ({"X": PANEL["X"][..., :1], "init": [0.001]}, "nothing to train"),
        ({"R": PANEL["R"] * np.nan}, r"R\[0, 0\]"),
        ({"tradeable": PANEL["tradeable"].astype(int)}, "boolean mask"),
        ({"policy": layer(cost=0.05)}, "zero variance"),
        ({"policy": layer(lower=0.1, upper=0.1)}, "gradient is zero"),
        ({"policy": layer(), "gamma": 5}, "gamma cannot be given"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        train_decision(**SHORT | change)


def test_a_window_with_no_trades_is_passed_over():
    quiet = PANEL["X"].copy()
    quiet[:40] = 0
    later = {**SHORT, "X": PANEL["X"][40:], "R": PANEL["R"][40:]}
    np.testing.assert_array_equal(train_decision(**{**SHORT, "X": quiet}), train_decision(**later))


@pytest.mark.parametrize("policy", ["mv", PortfolioLayer(None, np.full(5, 1e-3), upper=0.1)])
def test_training_does_not_depend_on_the_characteristics_units(policy):
    X, R, tradeable = char_panel(T=200, N=10).values()
    scale = np.array([1, 0.01, 1000, 0.1])
    plain, scaled = (
        train_decision(x, R, tradeable, least_squares, policy, ridge=0.01) for x in (X, X * scale)
    )
    assert scaled * scale == pytest.approx(plain, rel=1e-5)


@settings(max_examples=4, deadline=None)
@given(st.integers(0, 99), st.integers(5, 12))
def test_a_changing_universe_with_drift_trains_as_a_loop_of_public_calls_does(seed, N):
    panel, layers = changing_market(45, N, seed)
    shared = {"init": START, "window": 20, "epochs": 2}
    expected = layer_loop(panel["X"], panel["R"], layers=layers, **shared)
    fit = train_decision(**panel, **shared, policy=layers, drift=True)
    assert fit == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("size", [1e-9, 0.05, 1, 1e4])
def test_a_start_of_any_size_is_trained(size):
    panel = char_panel(T=600)
    fit, usual = (train_decision(**panel, init=[b, 0, 0, 0]) for b in (size, 1e-3))
    assert fit / size == pytest.approx(usual / 1e-3, rel=1e-4)
    assert fit.argmax() == 1


def test_a_forecast_that_shrinks_until_it_stops_trading_is_returned():
    policy, panel = layer(cost=0.002), PANEL | {"X": PANEL["X"][..., 1:2]}
    settings = dict(policy=policy, window=10, lr=0.3, ridge=100, toward=[0.0], epochs=10)
    training = train_decision(**panel, init=[0.003], **settings, learning_curve=True)
    assert not backtest(training.fit, **panel, policy=policy).weights.any()
    assert training.curve["training"].iloc[-1] == 0 != training.curve["training"].iloc[0]
