import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from e2e_lib import block_bootstrap

NOISE = np.random.default_rng(0).standard_normal(2500)


def test_independent_data_gives_the_textbook_interval():
    estimate, low, high = block_bootstrap(NOISE, block=1)
    assert estimate == NOISE.mean()
    assert (high - low) / 2 == pytest.approx(1.96 * NOISE.std() / 50, rel=0.06)


def test_runs_recover_the_standard_error_of_an_autoregression():
    series = lfilter([1], [1, -0.7], np.random.default_rng(1).standard_normal(20_000))
    _, low, high = block_bootstrap(series, draws=500)
    assert (high - low) / 2 == pytest.approx(1.96 / (1 - 0.7) / 20_000**0.5, rel=0.15)


@pytest.mark.parametrize(("periods", "level"), [(24, 0.95), (60, 0.95), (400, 0.9)])
def test_intervals_cover_the_truth_as_often_as_promised(periods, level):
    samples = np.random.default_rng(2).standard_normal((periods, 2000))
    _, low, high = block_bootstrap(samples, draws=1000, level=level)
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(level, abs=0.02)


@given(periods=st.integers(4, 60), seed=st.integers(0, 99))
def test_columns_share_their_resamples(periods, seed):
    pair = np.column_stack([NOISE[:periods] + 3, NOISE[:periods]])
    gap = block_bootstrap(pair, lambda rows: np.mean(rows[:, 0] - rows[:, 1]), draws=20, seed=seed)
    assert gap == pytest.approx((3, 3, 3))


def test_the_seed_matters_and_the_order_of_dated_rows_does_not():
    series = pd.Series(NOISE[:100], pd.bdate_range("2020", periods=100))
    interval = block_bootstrap(series, draws=50)
    assert block_bootstrap(series[::-1], draws=50) == interval
    assert block_bootstrap(series, draws=50, seed=1) != interval


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1, 2, np.nan, 4], {}, r"data\[2\] is nan"),
        ([1, 2], {}, "at least 4"),
        (NOISE, {"block": 2000}, "half of the 2500"),
        (NOISE, {"level": 95}, "level"),
        (NOISE, {"draws": 10**8}, "limit"),
        (NOISE, {"statistic": lambda rows: np.eye(500)}, "draws times values.*500,000,000.*limit"),
        (NOISE, {"statistic": lambda rows: np.nan}, "statistic"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        block_bootstrap(data, **options)


def test_periods_are_put_in_time_order():
    months = pd.Series(np.arange(12.0), pd.period_range("2020-01", periods=12, freq="M"))
    assert block_bootstrap(months[::-1], lambda rows: rows[0], draws=20).estimate == 0
