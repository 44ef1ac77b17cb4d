import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib import load_etfs, min_variance
from e2e_lib.optimise._pivoting import pivot_stack
from e2e_lib.optimise.minimum_variance import LONG_STACK, MANY_ASSETS

LIMITS = [(0, 1), (0.01, 0.2), (-0.1, np.inf), (-np.inf, 0.3), (-np.inf, np.inf), (0, 0.1)]


@pytest.fixture(scope="module")
def etfs():
    return load_etfs()


@pytest.fixture(scope="module")
def stack(etfs):
    """Thirty-day covariances of highly correlated funds: enough for the compiled short cut."""
    return etfs.iloc[: LONG_STACK + 29].rolling(30).cov().dropna().to_numpy().reshape(-1, 17, 17)


def random_cov(seed, size):
    rng = np.random.default_rng(seed)
    returns = rng.normal(size=(size + 5, size)) + rng.normal(size=(size + 5, 1))
    return returns.T @ returns


def clarabel(cov, lower, upper):
    w = cp.Variable(len(cov))
    limits = [w >= np.maximum(lower, -100), w <= np.minimum(upper, 100), cp.sum(w) == 1]
    problem = cp.Problem(cp.Minimize(cp.quad_form(w, cov / cov.trace() * 100)), limits)
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-12)
    return w.value


@pytest.mark.parametrize(("lower", "upper"), LIMITS)
def test_a_stack_agrees_with_cvxpy_and_with_single_solves(stack, lower, upper):
    weights = min_variance(stack, lower, upper)
    assert (weights >= lower).all() and (weights <= upper).all()
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-10, rtol=0)
    np.testing.assert_allclose(weights[1:], min_variance(stack[1:], lower, upper), atol=1e-9)
    for cov, w in zip(stack[::200], weights[::200], strict=True):
        np.testing.assert_allclose(w, clarabel(cov, lower, upper), atol=1e-6, rtol=0)


def test_the_short_cut_settles_nearly_every_long_only_problem(stack):
    found = pivot_stack(stack.copy(), np.zeros(17), np.ones(17), 1e-10)
    assert np.isnan(found[:, 0]).mean() < 0.1


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(-30, 30))
def test_per_asset_limits_hold_exactly_in_any_units(seed, size, exponent):
    rng = np.random.default_rng(seed)
    cov, inside = random_cov(seed, size), rng.dirichlet(np.ones(size))
    lower, upper = inside + [[-1], [1]] * rng.choice([0, 0.05, np.inf], (2, size))
    for count in (1, LONG_STACK):
        w = min_variance(np.tile(cov * 10.0**exponent, (count, 1, 1)), lower, upper)[0]
        assert (w >= lower).all() and (w <= upper).all()
        assert abs(w.sum() - 1) < 1e-11
        # No shift of weight from one asset to another lowers the variance.
        sell, buy = (cov @ w)[w > lower + 1e-12], (cov @ w)[w < upper - 1e-12]
        assert sell.max(initial=-np.inf) <= buy.min(initial=np.inf) + 1e-9


def test_a_large_matrix_agrees_with_cvxpy():
    cov = random_cov(0, MANY_ASSETS)
    np.testing.assert_allclose(min_variance(cov, upper=0.05), clarabel(cov, 0, 0.05), atol=1e-6)


def test_a_cash_like_asset_is_ordinary_data():
    scale = np.array([1e-5, 1, 1, 1, 1, 1])
    cov = random_cov(0, 6) * np.outer(scale, scale)
    np.testing.assert_allclose(min_variance(cov, upper=0.4), clarabel(cov, 0, 0.4), atol=1e-6)
    inverse = np.linalg.solve(cov, np.ones(6))
    np.testing.assert_allclose(min_variance(cov, -np.inf, np.inf), inverse / inverse.sum())


def test_limits_that_leave_one_portfolio():
    assert (min_variance(random_cov(0, 10), upper=0.1) == 0.1).all()
    assert (min_variance(random_cov(0, 7), lower=1 / 7) == 1 / 7).all()


@pytest.mark.parametrize(("lower", "upper"), [*LIMITS, (0, 1 / 17)])
def test_gradients_match_finite_differences_in_a_batch(stack, lower, upper):
    rng, cov = np.random.default_rng(0), stack[::100].reshape(2, 5, 17, 17)
    move, upstream = rng.normal(size=cov.shape), rng.normal(size=cov.shape[:-1])
    move = cov @ (move + move.mT) @ cov / np.abs(cov).max()
    tensor = torch.tensor(cov, requires_grad=True)
    w = min_variance(tensor, lower, upper)
    w.backward(torch.tensor(upstream))
    assert np.array_equal(w.detach(), min_variance(cov, lower, upper))
    up, down = (min_variance(cov + step * move, lower, upper) for step in (1e-6, -1e-6))
    slopes = (tensor.grad.numpy() * move).sum((-2, -1))
    np.testing.assert_allclose(slopes, ((up - down) * upstream).sum(-1) / 2e-6, atol=1e-6, rtol=0)


def test_a_tensor_keeps_its_type():
    w = min_variance(torch.tensor([[1.0, 0], [0, 4]]))
    assert w.dtype == torch.float32 and w.tolist() == pytest.approx([0.8, 0.2])


def test_labels_are_matched_and_kept(etfs):
    cov = etfs.cov()
    caps = pd.Series(np.linspace(0.05, 0.4, 17), cov.columns)
    expected = pd.Series(min_variance(cov.to_numpy(), upper=caps.to_numpy()), cov.columns)
    for upper in (caps.iloc[::-1], {"other": 0.0, **caps}, xr.DataArray(caps.sort_index())):
        found = min_variance(cov.sort_index(), upper=upper)
        pd.testing.assert_series_equal(found, expected, check_names=False)


def test_posterior_draws_keep_their_labels(etfs, stack):
    names, draws = list(etfs), stack[:24].reshape(2, 3, 4, 17, 17)
    dims = ("chain", "draw", "block", "asset", "other")
    cov = xr.DataArray(draws, dims=dims, coords={"asset": names, "other": names})
    expected = xr.DataArray(min_variance(draws), dims=dims[:-1], coords={"asset": names})
    xr.testing.assert_allclose(min_variance(cov.sortby("other")), expected)
    merged = {"sample": ("chain", "draw")}
    found = min_variance(cov.stack(merged))
    xr.testing.assert_allclose(found, expected.stack(merged).transpose(*found.dims))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: r.assign(XLU=0.0).cov(), "'XLU' a variance of 0"),
        (lambda r: r.assign(XLU=1e-4 / 3).cov(), "'XLU' a variance of"),
        (lambda r: r.assign(XLU=np.nan).cov(), "NaN or infinite for asset 'XLU'"),
        (lambda r: r.assign(twin=r.SPY).cov(), r"\['SPY', 'twin'\] are collinear"),
        (lambda r: r.assign(mix=r.SPY + r.XLU).cov(), r"\['XLU', 'SPY', 'mix'\] are collinear"),
        (lambda r: r.rename(columns={"DIA": "SPY"}).cov(), "'SPY' twice"),
        (lambda r: r.iloc[:10].cov(), "17 assets but rank 9"),
        (lambda r: r.iloc[:17].cov().astype("float32"), "is singular"),
        (lambda r: r.cov().rename(index={"SPY": "spy"}), r"no entry for \['SPY'\]"),
        (lambda r: r.cov() + np.eye(17, k=1) * 1e-6, "not symmetric"),
        (lambda r: [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], "indefinite"),
        (lambda r: r, "pass their covariance"),
        (lambda r: [["a"]], "must hold numbers"),
        (lambda r: np.broadcast_to(1.0, (10**5, 10**5)), "the limit is 5,000"),
    ],
)
def test_a_bad_matrix_is_explained(etfs, spoil, message):
    with pytest.raises(ValueError, match=message):
        min_variance(spoil(etfs))


@pytest.mark.parametrize(
    ("where", "value"), [((3, 3), 0), ((3, 4), 1), ((3, 4), np.nan), ((0, 0), np.inf), (..., 1)]
)
def test_one_bad_matrix_in_a_long_stack_is_found(stack, where, value):
    spoilt = stack.reshape(2, -1, 17, 17).copy()
    spoilt[1, 321][where] = value
    with pytest.raises(ValueError, match=r"cov\[1, 321\]"):
        min_variance(spoilt)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"lower": 0.15}, "must be 1, but 10 floors of 0.15 .* between 1.5 and 10"),
        ({"upper": 0.05}, "must be 1, but 10 .* caps of 0.05 .* between 0 and 0.5"),
        ({"lower": 0.1, "upper": [1] * 9 + [0]}, "no weight of asset 9"),
        ({"upper": [1, 1]}, "upper must be a number, or 10 numbers"),
        ({"lower": None}, "use -np.inf"),
        ({"upper": {"SPY": 1}}, r"upper has no entry for \[0, "),
    ],
)
def test_bad_limits_are_explained(limits, message):
    with pytest.raises(ValueError, match=message):
        min_variance(np.eye(10), **limits)


def test_one_matrix_loads_no_heavy_library():
    code = "import sys, e2e_lib; e2e_lib.min_variance([[1]]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numba", "cvxpy", "xarray"} & set(loaded)


@pytest.mark.parametrize("count", [5, LONG_STACK])
def test_the_layout_in_memory_does_not_matter(stack, count):
    found = min_variance(np.asfortranarray(stack[:count]), upper=0.25)
    assert np.array_equal(found, min_variance(stack[:count], upper=0.25))
