import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib import sample_covariance, shared_dates
from e2e_lib._calendar import Calendar, join_by_period
from e2e_lib._dates import periods_per_year, steady_frequency

DAYS = pd.date_range("2015", "2023")
closures = st.lists(
    st.tuples(st.integers(2, 230), st.integers(1, 25), st.integers(0, 2)), max_size=3
)


def prices(dates, names="ABC"):
    steps = np.random.default_rng(0).normal(0, 0.01, (len(dates), len(names)))
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), dates, list(names))


def returns_of(prices):
    return (prices / prices.ffill().shift() - 1).iloc[1:]


def with_closures(closures):
    table = prices(pd.bdate_range("2020", periods=300))
    for first, length, asset in closures:
        table.iloc[first : first + length, asset] = np.nan
    return table


@given(closures)
def test_shared_returns_are_the_ratios_of_the_prices_on_shared_dates(closures):
    table = with_closures(closures)
    pd.testing.assert_frame_equal(
        shared_dates(returns_of(table)), table.dropna().pct_change().iloc[1:], check_freq=False
    )


@given(closures, st.integers(1, 250))
def test_a_window_holds_only_whole_moves(closures, first):
    table = with_closures(closures)
    window = Calendar(returns_of(table).dropna(how="all")).shared(first, first + 20)
    np.testing.assert_allclose(window, table.dropna().pct_change().loc[window.index], atol=1e-14)


@given(st.integers(0, 999), st.integers(1, 400))
def test_no_judgement_depends_on_a_later_row(seed, stop):
    rng = np.random.default_rng(seed)
    returns = returns_of(prices(pd.bdate_range("2020", periods=401)))
    for asset, value in enumerate([0.0, np.nan]):
        first = rng.integers(300) * rng.integers(2)
        returns.iloc[first : first + rng.integers(200), asset] = value
    np.testing.assert_array_equal(Calendar(returns[:stop]).since, Calendar(returns).since[:stop])


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_history_starts_after_a_listing_and_after_a_long_standstill(value):
    returns = returns_of(prices(pd.bdate_range("2000", periods=1000)))
    late, stood = returns.copy(), returns.copy()
    late.iloc[:80, 0] = stood.iloc[300:390, 0] = value
    np.testing.assert_allclose(sample_covariance(late[:150]), returns[80:150].cov())
    np.testing.assert_allclose(sample_covariance(stood), returns[391:].cov())


def test_assets_that_hardly_share_a_date_are_refused():
    table = prices(pd.bdate_range("2020", periods=300))
    table.iloc[2::2, 0] = table.iloc[3::2, 1] = np.nan
    with pytest.raises(ValueError, match="share only 1 of 299 dates"):
        shared_dates(returns_of(table))


@pytest.mark.parametrize(
    ("dates", "count"),
    [
        (DAYS, 365),
        (DAYS[DAYS.day_of_week != 5], 313),
        (DAYS[DAYS.day_of_week < 5], 252),
        (DAYS[DAYS.day_of_week < 5][:300].delete(range(100, 200)), 252),
        (DAYS[DAYS.day_of_week < 5][:3], 252),
        (DAYS[DAYS.day_of_week < 3], 156),
        (DAYS[::7], 52),
        (pd.date_range("2015", "2023", freq="BME"), 12),
        (DAYS[::10], 36.525),
    ],
)
def test_periods_a_year_are_counted_from_the_dates(dates, count):
    assert periods_per_year(dates) == steady_frequency(dates) == count


@pytest.mark.parametrize("daily", [30, 3000])
def test_a_change_of_frequency_is_refused(daily):
    dates = pd.date_range("1995", "2019", freq="ME").append(pd.bdate_range("2019", periods=daily))
    with pytest.raises(ValueError, match="change frequency"):
        sample_covariance(returns_of(prices(dates)))


@pytest.mark.parametrize("spacings", [("ME", "BME"), ("ME", "MS"), ("W-FRI", "W-MON")])
def test_files_dated_differently_are_matched_by_period(spacings):
    one, other = (pd.date_range("2018-01-01", periods=40, freq=each) for each in spacings)
    whole = prices(one, "AB")
    joined = join_by_period([whole[["A"]], whole[["B"]].set_axis(other)], compound=False)
    pd.testing.assert_frame_equal(joined, whole, check_freq=False)


@pytest.mark.parametrize(("compound", "last"), [(False, 0.2), (True, 0.32)])
def test_a_second_row_in_the_last_month_updates_it(compound, last):
    dates = pd.date_range("2024", periods=6, freq="MS")
    table = pd.DataFrame({"A": [0.1] * 6 + [0.2]}, [*dates, pd.Timestamp("2024-06-14")])
    joined = join_by_period([table], compound)
    assert joined.index.tolist() == dates.tolist()
    np.testing.assert_allclose(joined["A"], [0.1] * 5 + [last])
