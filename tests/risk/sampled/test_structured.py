import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from e2e_lib import fit_covariance
from e2e_lib.risk.sampled import layouts, structured
from e2e_lib.risk.sampled.ordinary import pooled_correlation

BLOCKS, DAYS = 20, 30
ASSETS = pd.Index(list("ABCDEF"))
GROUPS = dict(zip(ASSETS, "xyxyxy", strict=True))
SAME_GROUP = np.equal.outer(list(GROUPS.values()), list(GROUPS.values()))
OPTIONS = {
    "volatility_correlation": {},
    "gaussian_process": {},
    "principal_components": {"components": 3},
    "block": {"groups": GROUPS},
}
UNITS = np.linspace(0.005, 0.02, 6)


def walks(rng, step, count):
    paths = np.cumsum(step * rng.normal(size=(BLOCKS + 1, count)), axis=0)
    return paths - paths.mean(axis=0)


def equal_correlations(log_volatility, correlation):
    matrices = correlation[:, None, None] * (1 - np.eye(6)) + np.eye(6)
    return np.exp(log_volatility[:, None] + log_volatility[..., None]) * matrices


def true_path(model, rng):
    """Covariances of each model's kind for every block and the next, built without the library."""
    common = walks(rng, 0.25, 1)
    if model == "volatility_correlation":
        path = equal_correlations(common + walks(rng, 0.1, 6), np.linspace(0.2, 0.8, BLOCKS + 1))
    elif model == "gaussian_process":  # white noise: a process that forgets at once
        noise = rng.normal(size=(BLOCKS + 1, 7)) / np.sqrt(2)
        path = equal_correlations(
            0.25 * noise[:, :1] + 0.1 * noise[:, 1:], np.full(BLOCKS + 1, 0.5)
        )
    elif model == "principal_components":
        basis = np.linalg.eigh(0.7 ** np.abs(np.subtract.outer(range(6), range(6))))[1]
        moving = np.hstack([np.zeros((BLOCKS + 1, 3)), walks(rng, 0.1, 3)])
        variances = [0.2, 0.2, 0.2, 0.6, 1.3, 3.5] * np.exp(2 * (common + moving))
        path = basis * variances[:, None] @ basis.T
    else:
        average, spread = (np.tile(np.exp(common + walks(rng, 0.1, 2)), 3) for _ in range(2))
        between = average[:, None] * average[..., None] * np.where(SAME_GROUP, 0.7, 0.3)
        path = between + 0.3 * spread[..., None] ** 2 * (np.eye(6) - SAME_GROUP / 3)
    return path * np.outer(UNITS, UNITS)


def simulate(path, rng):
    blocks = rng.normal(size=(BLOCKS, DAYS, 6)) @ np.linalg.cholesky(path[:BLOCKS]).mT
    return pd.DataFrame(blocks.reshape(-1, 6), columns=ASSETS)


def quick_fit(returns, model):
    quick = {"chains": 2, "tune": 200, "draws": 300, "require_convergence": False}
    return fit_covariance(returns, model, progress=False, **quick, **OPTIONS[model]).posterior


def mean(variable):
    return variable.mean(("chain", "draw")).to_numpy()


def stein_loss(estimate, truth):
    ratio = np.linalg.solve(truth, estimate)
    return np.mean(np.trace(ratio, axis1=1, axis2=2) - np.linalg.slogdet(ratio)[1] - 6)


@pytest.mark.parametrize("model", OPTIONS)
def test_converges_and_recovers_a_known_path_and_its_steps(model):
    rng = np.random.default_rng(0)
    path = true_path(model, rng)
    returns = simulate(path, rng)
    fit = fit_covariance(returns, model, progress=False, **OPTIONS[model])
    assert fit.attrs["converged"]

    covariance = fit.posterior["covariance"]
    low, high = np.quantile(covariance, [0.05, 0.95], axis=(0, 1))
    assert 0.75 < np.mean((low < path[:-1]) & (path[:-1] < high)) < 0.99
    blocks = returns.to_numpy().reshape(BLOCKS, DAYS, 6)
    sample_loss = stein_loss(blocks.mT @ blocks / DAYS, path[:-1])
    assert stein_loss(mean(covariance), path[:-1]) < sample_loss / 3
    low, high = np.quantile(fit.posterior["step"].sel(path=["common", "own"]), [0.01, 0.99], (0, 1))
    assert ((low < [0.25, 0.1]) & (high > [0.25, 0.1])).all()
    if model == "gaussian_process":
        assert mean(fit.posterior["jitter"]) > 0.6  # the prior's mean is 0.5, and the truth 1
    if model == "volatility_correlation":
        error = mean(fit.posterior["mean_correlation"]) - np.linspace(0.2, 0.8, BLOCKS + 1)[:-1]
        assert np.abs(error).mean() < 0.05


@pytest.mark.parametrize("model", OPTIONS)
def test_the_order_and_units_of_the_assets_do_not_matter(model):
    rng = np.random.default_rng(1)
    returns = simulate(true_path(model, rng), rng)
    units = pd.Series([1e-3, 1, 2, 0.1, 1, 1], ASSETS)
    first = quick_fit(returns, model)["covariance"]
    second = quick_fit((returns * units)[list("DFBACE")], model)["covariance"]
    second = second.sel(asset=ASSETS, other_asset=ASSETS) / np.outer(units, units)
    gap = (mean(first) - mean(second)) / first.std(("chain", "draw")).to_numpy()
    assert np.abs(gap).max() < 0.25  # Monte Carlo error is about 0.05


def test_forecasts_of_the_next_block_are_calibrated():
    rng, ranks = np.random.default_rng(2), []
    for _ in range(12):
        path = true_path("volatility_correlation", rng)
        forecast = quick_fit(simulate(path, rng), "volatility_correlation")["next_covariance"]
        ranks.append(np.diag(mean(forecast < path[-1])))
    # Ranks of the truth among the draws are uniform, and a uniform's spread is 0.29.
    assert abs(np.mean(ranks) - 0.5) < 0.2
    assert 0.22 < np.std(ranks) < 0.36


def test_after_a_shock_the_process_expects_calm_sooner_than_the_walk():
    rng = np.random.default_rng(3)
    returns = simulate(true_path("gaussian_process", rng), rng)
    returns.iloc[-DAYS:] *= 2.5
    walk, process = (
        np.trace(mean(quick_fit(returns, model)["next_covariance"]))
        for model in ("volatility_correlation", "gaussian_process")
    )
    assert process < 0.7 * walk


def test_a_thinly_traded_asset_does_not_look_riskless():
    rng = np.random.default_rng(4)
    returns = pd.DataFrame(0.01 * rng.normal(size=(BLOCKS * DAYS, 6)), columns=ASSETS)
    returns.loc[np.r_[60:125, 300:335, 565:600], "C"] = 0.0
    fit = fit_covariance(returns, "volatility_correlation", progress=False)
    assert np.sqrt(mean(fit.posterior["next_covariance"])[2, 2]) > 0.002


def small_model(kind, rng):
    blocks = 0.01 * (rng.normal(size=(4, DAYS, 6)) + rng.normal(size=(4, DAYS, 1)))
    pooled = pooled_correlation(blocks, ASSETS)
    layout = layouts.volatility_correlation(pooled)
    if kind == "block":
        layout = layouts.grouped(pooled, ASSETS, GROUPS)
    return blocks, structured.structured(blocks, DAYS, layout, kind == "gaussian_process")


def log_prior(scalars, paths):
    """From SciPy, with each scalar's density taken on the scale on which it is sampled."""
    medians, spreads = [0.15, 0.15, 0.1, 6, 1], [0.7, 0.7, 0.7, 1, 1]
    total = stats.norm(np.log(medians), spreads).logpdf(np.log(scalars[:5])).sum()
    steps = scalars[np.minimum(range(paths.shape[1]), 2)]
    if len(scalars) == 5:
        return total + stats.norm(0, steps).logpdf(np.diff(paths, axis=0)).sum()
    length, jitter = scalars[5], scalars[6] / (1 + scalars[6])
    total += stats.norm(np.log(4), 0.7).logpdf(np.log(length))
    total += stats.norm(0, 1.1).logpdf(np.log(scalars[6]))
    smooth = Matern(length, nu=1.5)(np.arange(4)[:, None])
    kernel = (1 - jitter) * smooth / (2 - 2 * smooth[0, 1]) + jitter / 2 * np.eye(4)
    waves = np.cos(np.pi * np.outer([1, 2, 3], np.arange(4) + 0.5) / 4) / np.sqrt(2)
    spread = np.sqrt(np.diag(waves @ kernel @ waves.T))[:, None] * steps
    return total + stats.norm(0, spread).logpdf(waves @ paths).sum()


@pytest.mark.parametrize("kind", ["volatility_correlation", "gaussian_process", "block"])
def test_the_log_density_is_scipy_s_with_the_constant_covariance_integrated_out(kind):
    """For any Ω, the integral equals likelihood times prior over posterior."""
    rng = np.random.default_rng(5)
    blocks, model = small_model(kind, rng)
    (data,) = model.evaluate.args
    returns, layout, gaps = blocks / np.sqrt((blocks**2).mean(axis=(0, 1))), data.layout, []
    for point in rng.normal(size=(3, model.size)):
        scalars, _, paths, *_ = model.evaluate(point)[2]
        E = np.exp(paths @ layout.on_basis)
        D = np.exp(paths @ layout.on_assets) / np.sqrt(1 + (E**2 - 1) @ layout.shares)
        maps = D[..., None] * layout.basis * E[:, None]
        undone = (returns @ np.linalg.inv(maps).mT).reshape(-1, 6)
        freedom, omega = 7 + scalars[3], np.eye(6)
        scale = freedom * scalars[4] * layout.target
        expected = log_prior(scalars, paths) + stats.invwishart(freedom, scale).logpdf(omega)
        expected -= stats.invwishart(freedom + len(undone), scale + undone.T @ undone).logpdf(omega)
        for block, M in zip(returns, maps, strict=True):
            expected += stats.multivariate_normal(cov=M @ omega @ M.T).logpdf(block).sum()
        moved = [model.evaluate(x)[2][2] for x in (point + np.eye(model.size))[len(scalars) :]]
        # The paths are linear in z.
        jacobian = np.diff(moved - paths, axis=1).reshape(len(moved), -1)
        gaps.append(model.density(point)[0] - expected - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-7


@pytest.mark.parametrize("kind", ["volatility_correlation", "gaussian_process", "block"])
def test_the_gradient_matches_finite_differences(kind):
    rng = np.random.default_rng(6)
    model = small_model(kind, rng)[1]
    point, moves = rng.normal(size=model.size), 1e-5 * np.eye(model.size)
    slopes = [(model.density(point + h)[0] - model.density(point - h)[0]) / 2e-5 for h in moves]
    np.testing.assert_allclose(model.density(point)[1], slopes, atol=1e-5)
    assert not np.isfinite(model.density(1e4 * point)[0])  # a divergence, and no exception


@given(seed=st.integers(0, 999), size=st.integers(2, 9), dial=st.floats(-2, 2))
def test_the_dial_moves_correlations_and_spares_volatilities(seed, size, dial):
    rng = np.random.default_rng(seed)
    pooled = np.corrcoef(rng.normal(size=(size, 90)) + rng.normal(size=90))
    data = layouts.volatility_correlation(pooled)._asdict()
    E = np.exp(dial * data["on_basis"][1])
    M = data["basis"] * E @ data["basis"].T / np.sqrt(1 + (E**2 - 1) @ data["shares"])[:, None]
    turned = M @ pooled @ M.T
    np.testing.assert_allclose(np.diag(turned), 1)
    assert abs(dial) < 0.01 or np.sign(turned.sum() - pooled.sum()) == np.sign(dial)


def test_draws_of_the_constant_covariance_are_inverse_wishart():
    """Where no path moves, the covariance is conjugate: its mean is the shrunk scatter matrix."""
    rng = np.random.default_rng(6)
    blocks, model = small_model("volatility_correlation", rng)
    state, layout = model.evaluate(np.zeros(model.size))[2], model.evaluate.args[0].layout
    draws = [model.describe(state, rng)["covariance"][1][0] for _ in range(2000)]
    days = blocks.reshape(-1, 6)
    root = np.sqrt((days**2).mean(axis=0))[:, None] * layout.basis
    expected = (13 * root @ layout.target @ root.T + days.T @ days) / (6 + len(days))
    np.testing.assert_allclose(np.mean(draws, axis=0), expected, rtol=0.02)


def test_groups_may_be_a_mapping_a_series_a_list_or_left_to_clustering():
    rng = np.random.default_rng(7)
    blocks = simulate(true_path("block", rng), rng).to_numpy().reshape(BLOCKS, DAYS, 6)
    shapes = []
    for groups in (GROUPS, pd.Series(GROUPS)[::-1], list(GROUPS.values()), None):
        data = layouts.grouped(pooled_correlation(blocks, ASSETS), ASSETS, groups)._asdict()
        shapes.append(data["basis"] @ data["target"] @ data["basis"].T)
    np.testing.assert_allclose(shapes[1:], [shapes[0]] * 3)
    assert np.ptp(shapes[0][~SAME_GROUP]) < 1e-12


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("block", {"groups": {"A": 1, "B": 1}}, "no entry for .'C'"),
        ("block", {"groups": [1, 1, None, 2, 2, 2]}, "no group for asset 'C'"),
        ("block", {"groups": [1, 2]}, "each of the 6 assets"),
        ("block", {"groups": "xyxyxy"}, "groups must map"),
        ("block", {"groups": list(range(6))}, "group of its own"),
        ("principal_components", {"components": 6}, "more assets than components"),
        ("principal_components", {"components": 0}, "components must be a whole number"),
    ],
)
def test_bad_options_are_explained(model, options, message):
    returns = pd.DataFrame(0.01 * np.random.default_rng(8).normal(size=(900, 6)), columns=ASSETS)
    with pytest.raises(ValueError, match=message):
        fit_covariance(returns, model, **options)


@pytest.mark.parametrize("model", OPTIONS)
def test_an_asset_made_of_others_is_named(model):
    returns = pd.DataFrame(0.01 * np.random.default_rng(9).normal(size=(90, 6)), columns=ASSETS)
    returns["F"] = (returns["B"] + returns["D"]) / 2
    with pytest.raises(ValueError, match=r"\['B', 'D', 'F'\]"):
        fit_covariance(returns, model)


@pytest.mark.parametrize("days", [90, 3000])
def test_a_market_whose_risk_never_changes_is_sampled_with_ease(days):
    rng = np.random.default_rng(days)
    returns = 0.01 * (rng.standard_normal((days, 1)) + rng.standard_normal((days, 5)))
    fit = fit_covariance(returns, require_convergence=False, progress=False)
    assert fit.attrs["divergences"] <= 1
    assert fit.attrs["least_ess"] > 2000
