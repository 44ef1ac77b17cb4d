import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib import PortfolioLayer
from e2e_lib.optimise.rollout import Rollout

T, N = 8, 12


def draw(seed):
    """Settings that differ by period, a mask, returns and forecasts."""
    rng = np.random.default_rng(seed)
    mask = rng.permuted(np.tile(np.arange(N) < 9, (T, 1)), axis=1)
    settings = []
    for _ in range(T):
        G = 1.0 * (rng.random((rng.integers(4), N)) < 0.3)
        settings.append(
            dict(loadings=rng.normal(0, 0.02, (N, rng.integers(4))), specific_var=2e-3)
            | dict(kappa=rng.choice([0, 5e-3]), cost=rng.choice([0, 2e-3]), lower=0.01, upper=0.3)
            | dict(A=np.ones(N), b=1, G=G, h=G.sum(1) / 9)
        )
    return settings, mask, rng.normal(0, 0.08, (T, N)), rng.normal(0, 3e-3, (T, N))


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.integers(0, T - 1))
def test_weights_and_gradients_match_a_loop_of_public_calls(seed, drift, one_layer, first):
    settings, mask, returns, mu = draw(seed)
    settings = [settings[0]] * T if one_layer else settings
    layers = [PortfolioLayer(**s) for s in settings]
    rollout = Rollout(layers[:1] * T if one_layer else layers, mask, returns * drift, None)
    *found, pull_back = rollout(mu[first:], first)
    looped, weights = torch.tensor(mu[first:], requires_grad=True), []
    held = [torch.zeros(N, dtype=torch.float64)]
    for t, r in enumerate(torch.tensor(returns[first:]), first):
        limits = dict(lower=0.01 * mask[t], upper=0.3 * mask[t])
        weights.append(w := PortfolioLayer(**settings[t] | limits)(looped[t - first], held[-1]))
        held.append(w * (1 + r) / (1 + w @ r) if drift else w)
    expected = torch.stack([torch.stack(weights), torch.stack(held[:-1])])
    upstream = np.random.default_rng(seed).normal(0, 0.01, expected.shape)
    expected.backward(torch.tensor(upstream))
    np.testing.assert_allclose(found, expected.detach(), atol=1e-11, rtol=0)
    np.testing.assert_allclose(pull_back(*upstream), looped.grad, atol=1e-9, rtol=0)
    assert (found[0][~mask[first:]] == 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_gradients_match_finite_differences(seed):
    settings, mask, returns, mu = draw(seed)
    rollout = Rollout([PortfolioLayer(**s) for s in settings], mask, returns, None)
    upstream = np.random.default_rng(seed).normal(size=(2, T, N))

    def loss(mu):
        return np.sum(upstream * rollout(mu, 0)[:2])

    steps = 1e-7 * np.eye(T * N).reshape(-1, T, N)
    expected = [(loss(mu + step) - loss(mu - step)) / 2e-7 for step in steps]
    np.testing.assert_allclose(rollout(mu, 0)[2](*upstream.copy()).ravel(), expected, atol=1e-5)


def test_one_layer_on_one_universe_is_its_own_rollout():
    settings, _, returns, mu = draw(0)
    layer, everyone = PortfolioLayer(**settings[0]), np.ones((T, N), bool)
    still = Rollout([layer] * T, everyone, 0 * returns, None)
    assert np.array_equal(still(mu[2:], 2)[0], layer.rollout(mu[2:]))
    twins = [layer] * 3 + [PortfolioLayer(**settings[0])] * (T - 3)
    shared, each = (Rollout(layers, everyone, returns, None) for layers in ([layer] * T, twins))
    assert np.array_equal(shared(mu[2:], 2)[0], each(mu[2:], 2)[0])


def test_a_layer_may_cover_its_own_names_in_any_order():
    settings, mask, returns, mu = draw(0)
    own = []
    for s, row in zip(settings, mask, strict=True):
        at = np.flatnonzero(row)[::-1]
        s = s | dict(loadings=s["loadings"][at], A=s["A"][at], G=s["G"][:, at])
        own.append(s | dict(specific_var=pd.Series(2e-3, at)))
    whole, parts = (
        Rollout([PortfolioLayer(**s) for s in each], mask, returns, pd.RangeIndex(N))(mu, 0)
        for each in (settings, own)
    )
    assert parts[0] == pytest.approx(whole[0], abs=1e-12)
    assert parts[2](returns, mu.copy()) == pytest.approx(whole[2](returns, mu.copy()), abs=1e-9)


def test_failures_name_the_period():
    layers = [PortfolioLayer(None, np.ones(3), upper=0.5, A=np.ones(3), b=1)] * 5
    mask, mu = np.ones((5, 3), bool), np.zeros((3, 3))
    with pytest.raises(ValueError, match="fell to zero in period 2"):
        Rollout(layers, mask, np.outer(np.arange(5) == 2, [-1.1] * 3), None)(mu, 1)
    mask[3, 1:] = False
    with pytest.raises(ValueError, match=r"infeasible .* in period 3 .* between -inf and 0\.5"):
        Rollout(layers, mask, np.zeros((5, 3)), None)(mu, 1)
