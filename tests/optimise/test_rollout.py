import numpy as np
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
    layers = PortfolioLayer(**settings[0]) if one_layer else [PortfolioLayer(**s) for s in settings]
    packed, looped = (torch.tensor(mu[first:], requires_grad=True) for _ in range(2))
    rollout = Rollout(layers, mask, returns if drift else None)
    found, expected, held = rollout(packed, first), [], None
    for t, r in enumerate(torch.tensor(returns[first:]), first):
        limits = dict(lower=0.01 * mask[t], upper=0.3 * mask[t])
        expected.append(w := PortfolioLayer(**settings[t] | limits)(looped[t - first], held))
        held = w * (1 + r) / (1 + w @ r) if drift else w
    for weights in (found, torch.stack(expected)):
        (weights.square() * torch.tensor(returns[first:])).sum().backward()
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-11, rtol=0)
    torch.testing.assert_close(packed.grad, looped.grad, atol=1e-9, rtol=0)
    assert np.array_equal(rollout(np.where(mask, mu, np.nan)[first:], first), found.detach())
    assert (found[~mask[first:]] == 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_gradients_match_finite_differences(seed):
    settings, mask, returns, mu = draw(seed)
    rollout = Rollout([PortfolioLayer(**s) for s in settings], mask, returns)
    mu = torch.tensor(mu, requires_grad=True)
    assert torch.autograd.gradcheck(rollout, mu, eps=1e-7, atol=1e-6, rtol=0)
    assert rollout(mu[:3].float(), 2).dtype == torch.float32


def test_one_layer_on_one_universe_is_its_own_rollout():
    settings, _, returns, mu = draw(0)
    layer, everyone = PortfolioLayer(**settings[0]), np.ones((T, N), bool)
    assert np.array_equal(Rollout(layer, everyone, None)(mu[2:], 2), layer.rollout(mu[2:]))
    twins = [layer] * 3 + [PortfolioLayer(**settings[0])] * (T - 3)
    shared, each = (Rollout(layers, everyone, returns) for layers in (layer, twins))
    assert np.array_equal(shared(mu[2:], 2), each(mu[2:], 2))


def test_a_layer_may_cover_its_own_names_in_any_order():
    settings, mask, returns, mu = draw(0)
    columns, own = [np.flatnonzero(row)[::-1] for row in mask], []
    for s, at in zip(settings, columns, strict=True):
        own.append(s | dict(loadings=s["loadings"][at], A=s["A"][at], G=s["G"][:, at]))
    whole = Rollout([PortfolioLayer(**s) for s in settings], mask, returns)
    parts = Rollout([PortfolioLayer(**s) for s in own], mask, returns, columns=columns)
    assert parts(mu) == pytest.approx(whole(mu), abs=1e-12)
    mu = torch.tensor(mu, requires_grad=True)
    assert torch.autograd.gradcheck(parts, mu, eps=1e-7, atol=1e-6, rtol=0)


def test_failures_name_the_period():
    layer = PortfolioLayer(None, np.ones(3), upper=0.5, A=np.ones(3), b=1)
    mask, mu = np.ones((5, 3), bool), np.zeros((3, 3))
    with pytest.raises(ValueError, match="fell to zero in period 2"):
        Rollout(layer, mask, np.outer(np.arange(5) == 2, [-1.1] * 3))(mu, 1)
    with pytest.raises(ValueError, match=r"period 2's mu\[0\] is nan"):
        Rollout(layer, mask, None)(mu * np.nan, 2)
    mask[3, 1:] = False
    with pytest.raises(ValueError, match=r"infeasible .* in period 3 .* caps add up to 0\.5"):
        Rollout(layer, mask, None)(mu, 1)
    with pytest.raises(ValueError, match="from row 3"):
        Rollout(layer, mask, None)(mu, 3)
