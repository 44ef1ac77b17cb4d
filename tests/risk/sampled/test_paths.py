import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process.kernels import Matern

from e2e_lib.risk.sampled.paths import (
    cosine_waves,
    lag_weights,
    next_value,
    variogram,
    without_hindsight,
)


def kernel(blocks, length, jitter):
    """scikit-learn's Matérn kernel plus white noise, scaled so that one step has variance 1."""
    smooth = Matern(length, nu=1.5)(np.arange(blocks)[:, None])
    return (1 - jitter) * smooth / (2 - 2 * smooth[0, 1]) + jitter / 2 * np.eye(blocks)


@given(blocks=st.integers(3, 30))
def test_the_waves_are_a_walk_s_principal_components(blocks):
    waves, stiffness = cosine_waves(blocks)
    changes = np.diff(np.eye(blocks), axis=0)
    np.testing.assert_allclose(waves.T * stiffness @ waves, changes.T @ changes, atol=1e-12)
    np.testing.assert_allclose(np.arange(1, blocks) @ lag_weights(waves[1:]), 1 / stiffness[1:])


@given(blocks=st.integers(3, 30), seed=st.integers(0, 99))
def test_a_walk_is_forecast_to_stay_where_it_is(blocks, seed):
    paths = np.random.default_rng(seed).normal(size=(blocks, 2))
    mean, spread = next_value(paths, variogram(blocks, np.empty(0)))
    np.testing.assert_allclose(mean, paths[-1])
    assert spread == pytest.approx(1)


@given(blocks=st.integers(3, 30), length=st.floats(0.5, 20), jitter=st.floats(0.05, 0.95))
def test_the_forecast_is_gaussian_process_regression_with_an_unknown_level(blocks, length, jitter):
    paths = np.random.default_rng(0).normal(size=(blocks, 2))
    joint = kernel(blocks + 1, length, jitter) + 1e7
    slopes = np.linalg.solve(joint[:-1, :-1], joint[:-1, -1])
    mean, spread = next_value(paths, variogram(blocks, np.array([length, jitter / (1 - jitter)])))
    np.testing.assert_allclose(mean, slopes @ paths, atol=1e-4)
    assert spread**2 == pytest.approx(joint[-1, -1] - slopes @ joint[:-1, -1], abs=1e-4)


@given(count=st.integers(1, 4), seed=st.integers(0, 99))
def test_taking_out_hindsight_gives_the_fit_to_the_blocks_so_far(count, seed):
    rng = np.random.default_rng(seed)
    steps, root = rng.uniform(0.1, 0.3, count), rng.normal(size=(count, count))
    information, seen = 20 * (root @ root.T + np.eye(count)), rng.normal(size=(40, count))

    def posterior_mean(blocks):
        changes = np.diff(np.eye(blocks), axis=0)
        precision = np.kron(np.eye(blocks), information)
        precision += np.kron(changes.T @ changes, np.diag(steps**-2))
        return np.linalg.solve(precision, (seen[:blocks] @ information).ravel()).reshape(-1, count)

    found = without_hindsight(posterior_mean(40), steps, information)
    for block in (20, 30, 38):  # once the start is forgotten
        np.testing.assert_allclose(found[block], posterior_mean(block + 1)[-1], atol=1e-5)
