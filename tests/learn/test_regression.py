import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from e2e_lib import char_panel, least_squares

X, R, TRADEABLE = char_panel(seed=2, T=30, N=8).values()


@given(st.integers(0, 1000), st.sampled_from([(8,), (30, 1), (30, 8)]))
def test_weighted_fits_match_scikit_learn(seed, shape):
    weights = np.random.default_rng(seed).exponential(size=shape)
    each = np.broadcast_to(weights, R.shape)[:, TRADEABLE].ravel()
    reference = LinearRegression(fit_intercept=False)
    reference.fit(X[:, TRADEABLE].reshape(-1, 4), R[:, TRADEABLE].ravel(), each)
    assert least_squares(X, R, TRADEABLE, weights=weights) == pytest.approx(reference.coef_)


def test_exact_coefficients_are_recovered_in_any_units():
    units, truth = np.array([1e-8, 1, 1e4, 1e9]), np.array([0.001, -0.002, 0.003, 0.004])
    assert least_squares(X * units, X @ truth) * units == pytest.approx(truth)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": [0, 1, 2]}, "rows must be a boolean mask"),
        ({"rows": np.zeros(8, dtype=bool)}, "rows is empty"),
        ({"R": R * np.nan}, r"R\[0, 0\]"),
        ({"R": R.T}, "shapes"),
        ({"weights": np.ones(30)}, "weights must have shape"),
        ({"weights": -np.ones(8)}, "negative"),
        ({"weights": ~TRADEABLE, "rows": TRADEABLE}, "zero on every name"),
        ({"X": X[..., [0, 1, 2, 1]]}, r"\[1, 3\] are collinear"),
        ({"X": X * [1, 1, 0, 1]}, r"zero for characteristic \[2\]"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        least_squares(**{"X": X, "R": R, **change})


def test_prices_are_refused_and_labelled_weights_are_matched():
    X, R, _ = char_panel(T=30, N=6).values()
    with pytest.raises(ValueError, match="looks like prices"):
        least_squares(X, 50 * np.cumprod(1 + R, axis=0))
    table = pd.DataFrame(R, pd.bdate_range("2020", periods=30), list("abcdef"))
    for weights in (table**2, table[["a"]] ** 2):
        found = least_squares(X, table, weights=weights.iloc[::-1, ::-1])
        assert found == pytest.approx(least_squares(X, R, weights=weights.to_numpy()))


def test_a_panel_can_be_unpacked_and_a_mask_may_change_by_period():
    assert least_squares(X=X, R=R, tradeable=TRADEABLE) == pytest.approx(
        least_squares(X, R, TRADEABLE)
    )
    mask = np.random.default_rng(0).random(R.shape) < 0.7
    found = least_squares(np.where(mask[..., None], X, np.nan), np.where(mask, R, np.nan), mask)
    assert found == pytest.approx(np.linalg.lstsq(X[mask], R[mask])[0])
