import arviz as az
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from e2e_lib.risk.sampled.diagnostics import diagnose


def dataset(values):
    return xr.Dataset({"x": (("chain", "draw", "entry"), values)})


@settings(max_examples=15)
@given(memory=st.floats(-0.3, 0.8), shift=st.floats(0, 0.2), stretch=st.floats(1, 2))
def test_the_figures_are_arviz_s(memory, shift, stretch):
    values = signal.lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 800, 3)), 1)
    values[0] = shift + stretch * values[0]
    found, rhat = diagnose(dataset(values)).loc["x"], az.rhat(dataset(values))["x"]
    assert found["mean_rhat"] == pytest.approx(float(rhat.mean()), abs=1e-4)
    assert found["worst_rhat"] == pytest.approx(float(rhat.max()), abs=1e-4)
    assert found["least_ess"] == pytest.approx(float(az.ess(dataset(values))["x"].min()), rel=0.03)


@pytest.mark.parametrize("fault", [0.3, np.nan])
def test_one_stuck_or_broken_chain_among_many_entries_shows(fault):
    values = np.random.default_rng(0).normal(size=(4, 501, 200))
    values[2, :, 150] = fault
    assert diagnose(dataset(values)).loc["x", "worst_rhat"] > 1.1


def test_constant_entries_are_not_failures():
    values = np.random.default_rng(0).normal(size=(4, 1000, 3))
    values[..., :2] = [0, 1]
    assert diagnose(dataset(values)).loc["x", "worst_rhat"] < 1.01
