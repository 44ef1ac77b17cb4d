import numpy as np
import pandas as pd
import pytest
import torch

from e2e_lib.course.learned_risk import LOSSES, train_risk_model

BETAS, OWN = np.linspace(0.4, 1.6, 12), np.linspace(0.008, 0.02, 12)
TRUTH = 0.01**2 * np.outer(BETAS, BETAS) + np.diag(OWN**2)


def market(days, seed):
    rows = np.random.default_rng(seed).multivariate_normal(np.zeros(12), TRUTH, days)
    return pd.DataFrame(rows, columns=list("ABCDEFGHIJKL"))


@pytest.fixture(scope="module")
def model():
    return train_risk_model(market(1500, 0), steps=200)


def test_training_recovers_a_known_covariance(model):
    cov = model(market(1000, 1)).to_numpy()
    w = np.linalg.solve(cov, np.ones(12))
    w /= w.sum()
    assert w @ TRUTH @ w < 1.1 / np.linalg.inv(TRUTH).sum()
    assert np.diag(cov) == pytest.approx(np.diag(TRUTH), rel=0.3)


@pytest.mark.parametrize("days", [5, 300])
def test_forecast_is_positive_definite_and_ignores_order_and_units(model, days):
    past = market(days, 2)
    cov = model(past)
    assert np.linalg.eigvalsh(cov).min() > 0
    turned = model(past.iloc[:, ::-1] / 2).loc[cov.index, cov.columns]
    np.testing.assert_allclose(4 * turned, cov, rtol=1e-6)


def test_likelihood_is_the_normal_density():
    cov, future = torch.tensor(TRUTH)[None], torch.tensor(market(21, 3).to_numpy())[None]
    normal = torch.distributions.MultivariateNormal(torch.zeros(12).double(), cov[0])
    expected = -2 * normal.log_prob(future[0]).mean() / 12 - np.log(2 * np.pi)
    assert LOSSES["likelihood"](cov, future).item() == pytest.approx(expected.item())


def test_a_seed_fixes_the_model_and_spares_the_global_generator():
    past, state = market(200, 4), torch.get_rng_state()
    first, again, other = (train_risk_model(past, steps=2, seed=k)(past) for k in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("returns", "options", "message"),
    [
        (market(100, 5), {}, "at least 141 periods"),
        (market(200, 5)[["A"]], {}, "2 assets"),
        (market(200, 5), {"loss": "sharpe"}, "loss must be one of"),
    ],
)
def test_bad_input_is_named(returns, options, message):
    with pytest.raises(ValueError, match=message):
        train_risk_model(returns, **options)
