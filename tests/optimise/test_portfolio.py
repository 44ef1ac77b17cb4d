import copy
import pickle
import tracemalloc
from functools import cache

import clarabel
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import lsq_linear

from e2e_lib import PortfolioLayer, load_etfs, load_stocks

DEGENERATE = (
    "all at a bound",
    "one feasible point",
    "repeated rows",
    "zero rows",
    "holdings outside",
    "tiny variance",
    "one tiny variance",
    "one name",
    "nothing trades",
    "pinned sector",
    "almost nothing trades",
    "almost no room",
    "bands of no width",
    "crowded vertex",
)
LEARNABLE = ("loadings", "specific_var", "gamma", "kappa", "cost")
SMOOTH = ("ordinary", *DEGENERATE[2:8], "bands of no width")


def draw(seed, kind="ordinary", N=None):
    """Arguments of a feasible layer, a forecast and holdings."""
    rng = np.random.default_rng(seed)
    N = 1 if kind == "one name" else N or rng.integers(2, 30)
    lower, upper = -rng.uniform(0, 0.1, N), rng.uniform(0.01, 0.1, N)
    point = rng.uniform(lower, upper)
    A = np.vstack([np.ones(N), rng.random(N) < 0.5, rng.normal(size=N)])[: rng.integers(4)]
    D = (0.03 * rng.uniform(0.5, 1.5, N)) ** 2
    kappa, cost = rng.uniform(0, [[5e-3], [1e-3]], (2, N)) * rng.integers(2, size=(2, 1))
    mu, held = rng.normal(0, 1e-3, N), rng.uniform(lower, upper)
    if kind == "all at a bound":
        mu, point = mu * 1e3, np.where(mu > 0, upper, lower)
    elif kind == "one feasible point":
        A, point = np.vstack([np.ones(N), A]), upper if rng.random() < 0.5 else lower
    elif kind == "repeated rows":
        A = np.vstack([np.ones(N), A, 3 * A, A.sum(0), np.ones(N)])
    elif kind == "zero rows":
        A = np.vstack([np.zeros(N), A, np.zeros(N)])
    elif kind == "holdings outside":
        held = rng.normal(0, 0.5, N)
    elif kind == "tiny variance":
        D, kappa = D * 10.0 ** -rng.integers(4, 10), 0 * kappa
    elif kind == "one tiny variance":
        D[0], kappa[0] = 1e-13, 0
    elif kind == "nothing trades":
        cost, held = cost + 0.05, point
    elif kind == "almost nothing trades":
        point = point * rng.integers(2)
        cost, held = cost + 2e-3, point + 10.0 ** -rng.integers(6, 40) * rng.normal(size=N)
    elif kind == "almost no room":
        A, mu = np.vstack([np.ones(N), A]), mu * 10.0 ** rng.integers(4)
        point = upper - 10.0 ** -rng.integers(12, 16) * rng.random(N)
    elif kind == "pinned sector":
        sector = np.arange(N) <= N // 2
        A, point = np.vstack([A, sector]), np.where(sector, lower, point)
        upper[0] = lower[0]
    elif rng.random() < 0.3:
        lower[::2], upper[::3] = -np.inf, np.inf
    loadings = rng.normal(0, 0.01, (N, rng.integers(5)))
    settings = dict(loadings=loadings, specific_var=D, gamma=20, kappa=kappa, cost=cost)
    G = np.vstack([rng.random((3, N)) < 0.4, -1.0 * (rng.random((3, N)) < 0.4)])
    G = np.vstack([G, rng.normal(size=(4, N))])[: rng.integers(1, 11) * (seed % 3 > 0)]
    spare = rng.uniform(0, 0.05, len(G))
    if kind == "repeated rows":
        G, spare = np.vstack([G, 2 * G, A]), np.r_[spare, 2 * spare, np.zeros(len(A))]
    elif kind == "zero rows":
        G, spare = np.vstack([G, np.zeros((2, N))]), np.r_[spare, 0, 1]
    elif kind == "bands of no width":
        G, spare = np.vstack([G, -G]), np.r_[0 * spare, 0 * spare]
    elif kind == "crowded vertex":
        G, spare = rng.normal(size=(2 * N, N)), np.zeros(2 * N)
    elif kind not in SMOOTH:
        spare *= rng.integers(2, size=len(G))
    settings |= dict(lower=lower, upper=upper, A=A, b=A @ point, G=G, h=G @ point + spare)
    return settings, mu, held


@cache
def stocks():
    return load_stocks(count=74).to_numpy()


def draw_real(seed, rows):
    """A long-only problem on two years of 74 stocks, with `rows` equalities and some bands."""
    rng = np.random.default_rng(seed)
    first, N = rng.integers(len(stocks()) - 500), 74
    cov = 21 * np.cov(stocks()[first : first + 500].T)
    A = np.vstack([np.ones(N), rng.random((rows // 2, N)) < 0.2, rng.normal(size=(rows, N))])[:rows]
    G = rng.normal(size=(rng.choice([0, 10]), N))
    s = dict(gamma=rng.choice([2, 20]), kappa=np.zeros(N), cost=np.full(N, rng.choice([0, 1e-3])))
    s |= dict(lower=np.zeros(N), upper=np.full(N, 0.04), A=A, b=A.mean(1), G=G, h=G.mean(1) + 0.02)
    return cov, s, rng.normal(0, 0.01, N), rng.dirichlet(np.ones(N))


def tensor(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def hessian(s):
    risk = s["cov"] if "cov" in s else s["loadings"] @ s["loadings"].T + np.diag(s["specific_var"])
    return s["gamma"] * risk + 2 * np.diag(s["kappa"])


def by_clarabel(s, mu, held):
    """The same problem in the variables (w, |trade|), solved tightly."""
    N, Q = len(mu), hessian(s)
    eye, zero = np.eye(N), np.zeros((N, N))
    G = np.block([[eye, -eye], [-eye, -eye], [eye, zero], [-eye, zero], [zero, eye]])
    h = np.r_[held, -held, s["upper"], -s["lower"], np.full(N, 10.0)]
    G, h = np.vstack([G, np.hstack([s["G"], 0 * s["G"]])]), np.r_[h, s["h"]]
    G, h = G[np.isfinite(h)], h[np.isfinite(h)]
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = 1e-14
    options.max_step_fraction = 0.9  # with longer steps it can stall 1e-4 from the optimum
    solution = clarabel.DefaultSolver(
        sparse.csc_matrix(1e4 * np.triu(np.block([[Q, zero], [zero, zero]]))),
        1e4 * np.r_[-mu - 2 * s["kappa"] * held, s["cost"]],
        sparse.csc_matrix(np.vstack([np.hstack([s["A"], 0 * s["A"]]), G])),
        np.r_[s["b"], h],
        [clarabel.ZeroConeT(len(s["b"])), clarabel.NonnegativeConeT(len(h))],
        options,
    ).solve()
    return np.array(solution.x[:N])


def optimality_error(s, mu, held, w):
    """How far the forecast must move for some multipliers to satisfy the KKT conditions at w."""
    gain = mu + 2 * s["kappa"] * held - hessian(s) @ w
    side = np.where(np.abs(w - held) < 1e-11, 0, np.sign(w - held))
    least = np.where(w < s["lower"] + 1e-11, -np.inf, np.where(side > 0, 1, -1) * s["cost"])
    most = np.where(w > s["upper"] - 1e-11, np.inf, np.where(side < 0, -1, 1) * s["cost"])
    loose, free = least < most, np.full(len(s["b"]) + 1, np.inf)
    G = s["G"][s["G"] @ w > s["h"] - 1e-11]
    columns = np.column_stack([np.zeros(len(w)), s["A"].T, G.T, np.eye(len(w))[:, loose]])
    zeros = np.zeros(len(G))
    bounds = np.r_[-free, zeros, least[loose]], np.r_[free, zeros + np.inf, most[loose]]
    fit = lsq_linear(columns, gain - np.where(loose, 0, least), bounds, "bvls", tol=1e-16)
    return np.abs(fit.fun).max()


@given(st.integers(0, 10**6), st.sampled_from(("ordinary", *DEGENERATE)))
def test_weights_match_clarabel(seed, kind):
    s, mu, held = draw(seed, kind)
    assert PortfolioLayer(**s)(mu, held) == pytest.approx(by_clarabel(s, mu, held), abs=1e-7)


@pytest.mark.parametrize("kind", DEGENERATE)
def test_2100_degenerate_problems_are_all_solved(kind):
    for seed in range(150):
        s, mu, held = draw(seed, kind)
        inputs = torch.tensor(np.stack([mu, held]), requires_grad=True)
        learned = {key: tensor(s[key]) for key in LEARNABLE}
        w = PortfolioLayer(**s | learned)(*inputs)
        w.square().sum().backward()
        w = w.detach().numpy()
        assert (s["lower"] <= w).all() and (w <= s["upper"]).all(), seed
        assert s["A"] @ w == pytest.approx(s["b"], abs=1e-11), seed
        assert (s["G"] @ w <= s["h"] + 1e-11).all(), seed
        assert optimality_error(s, mu, held, w) < 1e-11, seed
        assert all(x.grad.isfinite().all() for x in (inputs, *learned.values())), seed


@given(st.integers(0, 10**6), st.integers(1, 50))
def test_up_to_50_equalities_on_real_covariances(seed, rows):
    cov, s, mu, held = draw_real(seed, rows)
    exact = PortfolioLayer.from_covariance(cov, **s)(mu, held)
    assert exact == pytest.approx(by_clarabel(s | dict(cov=cov), mu, held), abs=1e-7)
    values, vectors = np.linalg.eigh(cov)
    common = vectors[:, -3:] * values[-3:] @ vectors[:, -3:].T
    s_three = s | dict(cov=common + np.diag(np.diag(cov - common)))
    three = PortfolioLayer.from_covariance(cov, 3, **s)(mu, held)
    assert three == pytest.approx(by_clarabel(s_three, mu, held), abs=1e-7)


@pytest.mark.parametrize("rows", [15, 30, 50])
def test_roomy_problems_with_many_equalities_are_never_refused(rows):
    rng = np.random.default_rng(rows)
    A = np.vstack([np.ones(100), rng.normal(size=(rows - 1, 100))])
    layer = PortfolioLayer(None, 0.03**2, cost=5e-4, lower=0, upper=0.03, A=A, b=A.mean(1))
    w = layer.rollout(rng.normal(0, 8e-4, (200, 100)))
    assert np.abs((w - 0.01) @ A.T).max() < 1e-11


@given(st.integers(0, 10**6), st.sampled_from(SMOOTH), st.sampled_from([1e-4, 1.0]), st.booleans())
def test_infeasible_problems_are_refused(seed, kind, gap, unlimited):
    s = draw(3 * seed + 1, kind)[0] | (dict(lower=-np.inf, upper=np.inf) if unlimited else {})
    mix = np.random.default_rng(seed).random(len(s["h"]))
    s |= dict(G=np.vstack([s["G"], -mix @ s["G"]]), h=np.r_[s["h"], -mix @ s["h"] - gap])
    with pytest.raises(ValueError, match="infeasible"):
        PortfolioLayer(**s)


@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_rollouts_stay_optimal(kind):
    # Each period inherits the last one's round-off, which single problems do not show.
    for seed in range(60):
        s, mu, held = draw(seed, kind)
        mu = np.random.default_rng(seed).normal(0, np.abs(mu).mean(), (30, len(mu)))
        w = PortfolioLayer(**s).rollout(mu, held)
        assert np.abs(w @ s["A"].T - s["b"]).max(initial=0) < 1e-11, seed
        assert (w @ s["G"].T <= s["h"] + 1e-11).all(), seed
        assert optimality_error(s, mu[-1], w[-2], w[-1]) < 1e-11, seed


def gradient_error(function, mu, held):
    """Worst relative error of a directional derivative in each input, by central differences."""
    rng = np.random.default_rng(0)
    inputs = [torch.tensor(x, requires_grad=True) for x in (mu, held)]
    w = function(*inputs)
    upstream = rng.normal(size=w.shape)
    w.backward(torch.tensor(upstream))
    errors = []
    for k, step in enumerate((1e-9, 1e-7)):
        move = [np.zeros_like(mu), np.zeros_like(held)]
        move[k] = step * rng.normal(size=move[k].shape)
        change = function(mu + move[0], held + move[1]) - function(mu - move[0], held - move[1])
        exact = (inputs[k].grad.numpy() * move[k]).sum() / step
        errors.append(abs((upstream * change).sum() / (2 * step) - exact) / max(abs(exact), 1))
    return max(errors)


@given(st.integers(0, 10**6), st.sampled_from(SMOOTH))
def test_gradients_match_finite_differences(seed, kind):
    s, mu, held = draw(seed, kind)
    assert gradient_error(PortfolioLayer(**s), mu, held) < 1e-6


def slope_error(function, at, step=1e-6):
    """Relative error of the derivative along a random proportional change of the argument."""
    rng, x = np.random.default_rng(0), tensor(at)
    w = function(x)
    upstream, move = rng.normal(size=w.shape), at * rng.normal(size=x.shape)
    w.backward(torch.tensor(upstream))
    with torch.no_grad():
        change = function(tensor(at + step * move)) - function(tensor(at - step * move))
    exact = (x.grad.numpy() * move).sum()
    return abs((upstream * change.numpy()).sum() / (2 * step) - exact) / max(abs(exact), 0.1)


@pytest.mark.parametrize("key", LEARNABLE)
@given(st.integers(0, 10**6), st.sampled_from(SMOOTH), st.sampled_from(["forward", "rollout"]))
def test_gradients_in_the_settings_match_finite_differences(key, seed, kind, method):
    s, mu, held = draw(seed, kind)
    mu = np.random.default_rng(seed).normal(0, 1e-3, (4, len(mu)))
    at = s[key].mean() if key in ("kappa", "cost") and seed % 2 else s[key]

    def weights(x):
        return getattr(PortfolioLayer(**s | {key: x}), method)(mu, held)

    assert slope_error(weights, at) < 1e-6


@pytest.mark.parametrize("factors", [None, 0, 3])
def test_gradients_reach_a_covariance(factors):
    cov, s, mu, held = draw_real(1, 5)

    def weights(x):
        return PortfolioLayer.from_covariance((x + x.T) / 2, factors, **s)(tensor(mu), held)

    assert slope_error(weights, cov) < 1e-6


def test_a_covariance_keeps_its_labels_and_is_checked():
    returns = load_etfs()
    cov, mu = returns.cov(), returns.mean()
    w = PortfolioLayer.from_covariance(cov.sort_index(), gamma=5)(mu[::-1])
    assert w[cov.columns].to_numpy() == pytest.approx(np.linalg.solve(5 * cov, mu), abs=1e-9)
    with pytest.raises(ValueError, match="17 assets but rank 9"):
        PortfolioLayer.from_covariance(returns[:10].cov())
    assert PortfolioLayer.from_covariance(returns[:10].cov(), 2).names.equals(cov.columns)
    with pytest.raises(ValueError, match="indefinite"):
        PortfolioLayer.from_covariance([[1, 2], [2, 1]], 1)


def test_a_layer_follows_its_parameters_through_training():
    gamma, mu = torch.nn.Parameter(torch.tensor(20.0)), torch.full((2,), 0.002)
    layer = PortfolioLayer(None, [1e-3, 1e-3], gamma)
    optimiser = torch.optim.SGD(layer.parameters(), lr=1000)
    layer(mu).sum().backward()  # the slope of 4 / gamma is -0.01
    optimiser.step()
    assert layer(mu).tolist() == pytest.approx([2 / 30] * 2)


@pytest.mark.parametrize("key", [*LEARNABLE, "lower", "upper", "A", "b", "G", "h", "names"])
def test_a_setting_cannot_be_assigned_to(key):
    layer = PortfolioLayer(None, [1.0, 1.0], kappa=[1, 2], cost=1e-3)
    with pytest.raises(AttributeError, match="build another layer"):
        setattr(layer, key, 5)
    assert layer.trading_cost(np.eye(2)) == pytest.approx([1.001, 2.001])


def test_a_name_held_at_zero_needs_no_risk_model():
    B, mu = tensor([[0.01], [np.nan], [0.02]]), np.array([1e-3, 1e-3, -1e-3])
    w = PortfolioLayer(B, [1e-3, np.nan, 1e-3], lower=[-1, 0, -1], upper=[1, 0, 1])(mu)
    w.sum().backward()
    first, last = PortfolioLayer([0.01, 0.02], 1e-3)(mu[::2])
    assert w.tolist() == pytest.approx([first, 0, last]) and B.grad.isfinite().all()


@pytest.mark.parametrize("rounding", [1e-12, 1e-10, 3e-8])
def test_repeated_equalities_may_disagree_by_rounding(rounding):
    A = np.vstack([np.ones(6), np.tile(np.eye(3), 2)])
    layer = PortfolioLayer(None, 1e-3, lower=0, A=A, b=[1, 0.2, 0.3, 0.5 + rounding])
    assert layer(np.zeros(6)) == pytest.approx([0.1, 0.15, 0.25] * 2, abs=rounding)


def test_limits_may_be_dicts():
    variances = pd.Series([1.0, 4.0], ["a", "b"])
    layer = PortfolioLayer(None, variances, upper={"b": 1, "c": 0, "a": 0.7}, A=np.ones(2), b=1)
    assert layer(np.zeros(2)) == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize(
    ("method", "mu_shape", "held_shape"),
    [
        ("forward", (6, 6), (6, 6)),
        ("forward", (6, 6), (6,)),
        ("rollout", (6, 6), (6,)),
        ("rollout", (3, 9, 6), (6,)),
        ("rollout", (3, 9, 6), (3, 6)),
    ],
)
def test_gradients_of_batches_and_rollouts(method, mu_shape, held_shape):
    rng = np.random.default_rng(1)
    s = draw(1, N=6)[0] | dict(kappa=1e-3, cost=5e-4, A=np.ones(6), b=0)
    s |= dict(h=np.full(len(s["G"]), 0.02))
    mu, held = rng.normal(0, 1e-3, mu_shape), rng.normal(0, 0.03, held_shape)
    assert gradient_error(getattr(PortfolioLayer(**s), method), mu, held) < 1e-6


@given(st.integers(0, 10**6))
def test_a_batch_as_large_as_n_and_a_rollout_match_single_calls(seed):
    s, _, held = draw(seed, N=7)
    layer, mu = PortfolioLayer(**s), np.random.default_rng(seed).normal(0, 1e-3, (7, 7))
    assert np.array_equal(layer(mu, held), [layer(row, held) for row in mu])
    for row, w in zip(mu, layer.rollout(mu, held), strict=True):
        held = layer(row, held)
        assert np.array_equal(w, held)


@given(st.integers(0, 10**6), st.integers(-9, 1), st.integers(-9, 9), st.integers(-9, 9))
def test_units_do_not_matter(seed, for_returns, for_weights, for_rows):
    s, mu, held = draw(seed)
    r, w, a = 10.0**for_returns, 10.0**for_weights, 10.0**for_rows
    units = dict(loadings=r, specific_var=r * r, gamma=1 / (r * w), kappa=r / w, cost=r)
    units |= dict(lower=w, upper=w, A=a, b=a * w, G=1 / a, h=w / a)
    scaled = PortfolioLayer(**{key: s[key] * units[key] for key in s})
    assert scaled(mu * r, held * w) / w == pytest.approx(PortfolioLayer(**s)(mu, held), abs=1e-11)


def test_float32_is_accurate_and_stays_within_the_limits():
    s, mu, held = draw(3, N=20)
    s |= dict(lower=np.full(20, -0.1), upper=np.full(20, 0.1))  # 0.1 rounds up in float32
    single = torch.tensor(3 * mu, dtype=torch.float32, requires_grad=True)
    double = single.detach().double().requires_grad_()
    w, exact = (PortfolioLayer(**s)(x, held) for x in (single, double))
    (w[::2].sum() + exact[::2].sum()).backward()
    assert w.dtype == single.grad.dtype == torch.float32
    assert 0.1 - 1e-7 < w.double().abs().max() <= 0.1
    reference = by_clarabel(s, double.detach().numpy(), held)
    assert w.detach().numpy() == pytest.approx(reference, abs=1e-7)
    assert torch.allclose(single.grad.double(), double.grad, rtol=1e-6)


def test_a_zero_solution_converges_and_still_has_a_gradient():
    layer = PortfolioLayer(np.full(3, 0.01), 1e-3, A=np.ones(3), b=0)
    assert layer(np.full(3, 0.007)) == pytest.approx(0, abs=1e-15)
    jacobian = torch.autograd.functional.jacobian(layer, torch.zeros(3, dtype=torch.float64))
    assert jacobian.numpy() == pytest.approx((np.eye(3) - 1 / 3) / 0.02)


def test_trading_cost_is_linear_plus_quadratic():
    layer = PortfolioLayer(None, [1.0, 1.0], kappa=[1, 2], cost=[0.01, 0.03])
    trades = torch.tensor([[[0.5, -1.0]]], requires_grad=True)
    total = layer.trading_cost(trades)
    total.backward()
    assert total.shape == (1, 1) and total.item() == pytest.approx(2.285)
    assert trades.grad.ravel().tolist() == pytest.approx([1.01, -4.03])
    assert layer.trading_cost([0.5, -1]) == pytest.approx(2.285)
    kappa, cost = tensor(0.0), tensor([0.01, 0.03])
    PortfolioLayer(None, [1.0, 1.0], 1, kappa, cost).trading_cost(trades).backward()
    assert kappa.grad == 1.25 and cost.grad.tolist() == [0.5, 1]


def test_labels_are_matched():
    s, mu, held = draw(5, "repeated rows", N=4)
    names, expected = list("wxyz"), PortfolioLayer(**s)(mu, held)
    labelled = {k: pd.Series(s[k], names)[::-1] for k in ("specific_var", "cost", "lower", "upper")}
    labelled["loadings"] = pd.DataFrame(s["loadings"], names)
    labelled["A"] = pd.DataFrame(s["A"], columns=names).iloc[:, ::-1]
    labelled["G"] = pd.DataFrame(s["G"], columns=names).iloc[::-1, ::-1]
    layer = PortfolioLayer(**s | labelled | dict(b=pd.Series(s["b"])[::-1], h=pd.Series(s["h"])))
    mu, held = pd.Series(mu, names), pd.Series(held, names)
    assert layer(mu[::-1], held[list("xwzy")])[names].to_numpy() == pytest.approx(expected)
    assert layer.trading_cost(held[::-1]) == layer.trading_cost(held.to_numpy())
    dated = pd.DataFrame([mu, -mu, 2 * mu], pd.date_range("2020-01-01", periods=3))
    pd.testing.assert_frame_equal(layer.rollout(dated[::-1]), layer.rollout(dated))
    pd.testing.assert_frame_equal(layer(dated, dated[::-1]), layer(dated, dated))
    with pytest.raises(ValueError, match=r"mu has no entry for \['w'\]"):
        layer(mu[1:])
    with pytest.raises(ValueError, match="label 'w' twice"):
        layer(mu.rename({"x": "w"}))
    dated.loc["2020-01-02", "y"] = np.nan
    with pytest.raises(ValueError, match=r"mu\[2020-01-02, 'y'\] is nan"):
        layer.rollout(dated)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(lower=0.15), "must be 1, but 10 floors of 0.15 .* between 1.5 and inf"),
        (dict(upper=0.05), "between -inf and 0.5"),
        (dict(upper=np.arange(10) / 100), "between -inf and 0.45"),
        (dict(A=np.full(10, -2), lower=0), "between -inf and -?0"),
        (dict(lower=0.2, upper=0.1), "asset 0 lies between lower=0.2 and upper=0.1"),
        (dict(A=np.ones((2, 10)), b=[1, 2]), "all at once"),
        (dict(A=np.zeros(10)), "must be 1, but .* between 0 and 0"),
        (dict(G=np.ones(10), h=0.5, lower=0.1), "row 0 of G w must be at most 0.5, .* between 1 "),
        (dict(G=np.ones(10), h=0.5), "all at once"),
        (dict(G=np.ones(10)), "both or neither"),
        (dict(G=np.ones(10), h=-np.inf), "h is -inf"),
        (dict(cost=5), "5 bp is 0.0005"),
        (dict(A=[np.ones(10), np.arange(10) < 5], b=[1, 2], lower=0), "all at once"),
        (dict(specific_var=np.arange(10.0)), "no curvature for name 0"),
        (dict(gamma=0), "no curvature"),
        (dict(gamma=-1), "gamma"),
        (dict(cost=-1), r"cost\[0\] is -1"),
        (dict(upper=np.nan), r"upper\[0\] is nan"),
        (dict(loadings=np.full(10, np.nan)), r"loadings\[0, 0\] is nan"),
        (dict(kappa=np.ones(3)), r"kappa must be a number, or 10 numbers, not \(3,\)"),
        (dict(b=None), "both or neither"),
        (dict(b=[[1], [1]]), "batch axes"),
        (dict(specific_var=np.inf), r"specific_var\[0\] is inf"),
        (dict(b=[1, 1]), r"b \(2,\), but"),
        (dict(cost="cheap"), "cost must hold numbers"),
        (dict(loadings=np.ones((10, 2000))), "limit of 2,000"),
        (dict(upper=tensor(2.0)), "upper requires a gradient"),
    ],
)
def test_a_bad_problem_is_explained(change, message):
    good = dict(loadings=np.full((10, 1), 0.01), specific_var=1e-3, A=np.ones(10), b=1)
    with pytest.raises(ValueError, match=message):
        PortfolioLayer(**good | change)


def test_a_bad_call_names_the_row():
    layer, good, bad = PortfolioLayer(np.ones(3), 1e-3), torch.zeros(4, 3), torch.zeros(4, 3)
    bad[2, 1] = torch.nan
    with pytest.raises(ValueError, match=r"mu\[2, 1\] is nan"):
        layer(bad)
    with pytest.raises(ValueError, match=r"w_prev\[2, 1\] is nan"):
        layer(good, bad)
    with pytest.raises(ValueError, match=r"mu\[1, 2, 1\] is nan"):
        layer.rollout(torch.stack([good, bad]))
    with pytest.raises(ValueError, match=r"no solution found for mu\[1\]"):
        layer([[0, 0, 0], [1e308, 0, 0]])
    with pytest.raises(ValueError, match=r"needs \(\.\.\., 3\)"):
        layer(good.T)
    with pytest.raises(ValueError, match="w_prev has shape"):
        layer(good, good[:2])
    with pytest.raises(ValueError, match=r"must be \(T, N\)"):
        layer.rollout(good[0])


def test_second_derivatives_are_an_error():
    layer = PortfolioLayer(np.ones(3), 1.0)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.functional.hessian(lambda mu: layer(mu).square().sum(), torch.ones(3))


def test_later_edits_do_not_reach_the_layer_or_its_gradient():
    upper, mu = np.ones(2), torch.zeros(2, dtype=torch.float64, requires_grad=True)
    layer = PortfolioLayer(None, 0.05, upper=upper)
    upper[:] = -1
    layer(mu).add_(5).sum().backward()
    assert mu.grad.tolist() == [1, 1]


def test_copies_and_pickles_give_the_same_weights():
    s, mu, held = draw(2)
    layer = PortfolioLayer(**s)
    for twin in (copy.copy(layer), copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert np.array_equal(twin(mu, held), layer(mu, held))


def test_memory_is_linear_in_the_names():
    N = 20_000  # an N by N matrix would take 3.2 GB
    s, mu, held = draw(0, N=N)
    s |= dict(A=[np.ones(N), np.arange(N) < 50], b=[0, 0])
    PortfolioLayer(None, [1.0])(torch.ones(1, requires_grad=True)).backward()  # compile first
    tracemalloc.start()
    PortfolioLayer(**s)(torch.tensor(mu, requires_grad=True), held).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 8 * N


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument", ["mu", "w_prev"])
@pytest.mark.parametrize("kappa", [0, 1e-3])
def test_limits_never_hide_an_input_that_is_not_finite(bad, argument, kappa):
    layer = PortfolioLayer(None, np.full(40, 1e-3), kappa=kappa, lower=-0.1, upper=0.1)
    inputs = {"mu": np.zeros((3, 40)), "w_prev": np.zeros((3, 40))}
    inputs[argument][2, 17] = bad
    with pytest.raises(ValueError, match=rf"{argument}\[2, 17\] is {bad}"):
        layer(**inputs)
