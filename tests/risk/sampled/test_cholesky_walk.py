import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from e2e_lib import fit_covariance
from e2e_lib.risk.sampled import cholesky_walk

K, DAYS, N = 6, 30, 3
BELOW = np.tril_indices(N, -1)
STEPS = (0.1, 0.004)  # unequal, and tight enough for both walks to matter
SHAPE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
PATH = (0.01 * np.linspace(0.8, 1.4, K))[:, None, None] ** 2 * SHAPE


def simulate(seed, path=PATH):
    return np.random.default_rng(seed).normal(size=(K, DAYS, N)) @ np.linalg.cholesky(path).mT


def covariances(blocks, name="covariance", **options):
    fit = fit_covariance(blocks.reshape(-1, N), "cholesky_walk", progress=False, **options)
    return np.concatenate(fit.posterior[name].to_numpy())


def model_of(blocks, step):
    if step is None:
        return cholesky_walk.learned_steps(blocks, DAYS, pd.RangeIndex(N))
    return cholesky_walk.given_steps(blocks, pd.RangeIndex(N), step)


def walk_at(model, point):
    """The walk, of shape (entry, block), and all else that a sampler's point stands for."""
    draw = model.describe(model.evaluate(point)[2], np.random.default_rng(0))
    found = {name: value for name, (_, value) in draw.items()}
    return np.hstack([found["log_diagonal"], found["below_diagonal"]]).T, found


def log_jacobian(function, point):
    columns = [function(point + h) - function(point - h) for h in 1e-6 * np.eye(len(point))]
    return np.linalg.slogdet(np.array(columns) / 2e-6)[1]


def test_the_log_density_is_that_of_the_talk_s_model_in_pymc():
    with pm.Model() as talk:
        sigma, start = np.repeat(STEPS, 3), pm.Flat.dist()
        walks = pm.GaussianRandomWalk("walks", sigma=sigma, init_dist=start, shape=(6, K))
        L = (pt.exp(walks[:N].T)[:, :, None] * np.eye(N))[:, *BELOW].set(walks[N:].T)
        pm.MvNormal("returns", mu=np.zeros(N), chol=L[:, None], observed=simulate(0))
    theirs = talk.compile_logp(mode="FAST_COMPILE")
    model, gaps = model_of(simulate(0), STEPS), []
    for point in np.random.default_rng(1).normal(size=(5, 6 * K)):
        jacobian = log_jacobian(lambda x: walk_at(model, x)[0].ravel(), point)
        gaps.append(
            model.density(point)[0] - theirs({"walks": walk_at(model, point)[0]}) - jacobian
        )
    assert np.ptp(gaps) < 1e-5


def test_the_log_density_with_learned_steps_is_scipy_s():
    blocks = simulate(0)
    model, gaps = model_of(blocks, None), []

    def unknowns(point):
        return np.r_[point[:2], walk_at(model, point)[0].ravel()]

    for point in np.random.default_rng(1).normal(size=(5, 2 + 6 * K)):
        walk, found = walk_at(model, point)
        expected = stats.norm(np.log(0.1)).logpdf(np.log(found["step"])).sum()
        expected += stats.norm(0, np.repeat(found["step"], 3)).logpdf(np.diff(walk).T).sum()
        for days, covariance in zip(blocks, found["covariance"], strict=True):
            expected += stats.multivariate_normal(cov=covariance).logpdf(days).sum()
        gaps.append(model.density(point)[0] - expected - log_jacobian(unknowns, point))
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("step", [STEPS, None])
def test_the_gradient_matches_finite_differences(step):
    model = model_of(simulate(0), step)
    density, point = model.density, np.random.default_rng(2).normal(size=model.size)
    moves = 1e-6 * np.eye(len(point))
    slopes = [(density(point + h)[0] - density(point - h)[0]) / 2e-6 for h in moves]
    np.testing.assert_allclose(density(point)[1], slopes, atol=1e-5)


def test_with_huge_steps_the_first_variance_is_inverse_chi_squared():
    blocks = simulate(0)
    draws = covariances(blocks, step=(20.0, 1.0), require_convergence=False)[::3, :, 0, 0]
    ratios = (blocks[..., 0] ** 2).sum(axis=1) / draws
    assert stats.kstest(ratios.ravel(), stats.chi2(DAYS - N + 1).cdf).statistic < 0.025


@pytest.mark.parametrize("step", [STEPS, None])
def test_a_known_path_is_recovered(step):
    covered, errors, sample_errors = [], [], []
    for seed in range(12):
        blocks = simulate(seed)
        draws = covariances(blocks, step=step, draws=200, require_convergence=False)
        low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
        covered.append((low < PATH) & (high > PATH))
        errors.append(middle - PATH)
        sample_errors.append(blocks.mT @ blocks / DAYS - PATH)
    assert 0.82 < np.mean(covered) < 0.98
    assert np.linalg.norm(errors) < 0.9 * np.linalg.norm(sample_errors)


def test_the_default_forecast_is_calibrated():
    steady = np.broadcast_to(1e-4 * SHAPE, PATH.shape)
    quick = {"draws": 200, "require_convergence": False}
    forecasts = [covariances(simulate(s, steady), "next_covariance", **quick) for s in range(12)]
    assert np.diag(np.median(forecasts, axis=(0, 1))) == pytest.approx(1e-4, rel=0.15)


def test_the_forecast_is_one_more_step_of_the_walk():
    fit = fit_covariance(simulate(0).reshape(-1, N), "cholesky_walk", step=STEPS, progress=False)
    last = np.linalg.cholesky(fit.posterior["covariance"].to_numpy()[:, :, -1])
    ahead = np.linalg.cholesky(fit.posterior["next_covariance"].to_numpy())
    assert np.log(ahead[..., 1, 1] / last[..., 1, 1]).std() == pytest.approx(STEPS[0], rel=0.05)
    assert (ahead - last)[..., *BELOW].std() == pytest.approx(STEPS[1], rel=0.05)


@pytest.mark.parametrize("units", [[0.1, 0.1, 0.1], [3, 3, 3], [0.01, 1, 4]])
def test_the_default_does_not_depend_on_units(units):
    plain, scaled = covariances(simulate(0)), covariances(simulate(0) * units)
    gap = scaled.mean(0) / np.outer(units, units) - plain.mean(0)
    assert np.abs(gap / plain.std(0)).max() < 0.1


def test_a_thinly_traded_asset_does_not_look_riskless():
    blocks = simulate(0)
    blocks[2, :, 0] = blocks[3, :10, 0] = blocks[-1, 5:, 2] = 0
    assert (np.einsum("kii->ki", covariances(blocks).mean(0) / PATH) > 0.4).all()
    with pytest.raises(ValueError, match="block 3 of 6, asset 0 is flat"):
        covariances(blocks, step=0.1)


@pytest.mark.parametrize("step", [0.1, None])
def test_an_asset_made_of_others_is_named(step):
    blocks = simulate(0)
    blocks[..., 2] = (blocks[..., 0] + blocks[..., 1]) / 2
    with pytest.raises(ValueError, match=r"\[0, 1, 2\] are collinear"):
        covariances(blocks, step=step)


@pytest.mark.parametrize("step", [0, -0.1, np.nan, (0.1, 0.1, 0.1), "wide"])
def test_a_bad_step_is_refused(step):
    with pytest.raises(ValueError, match="step"):
        covariances(simulate(0), step=step)
