"""Faults in market data, tried on every function that takes it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import e2e_lib
from e2e_lib import rebalance, shared_dates
from e2e_lib._dates import align_dates

DATES = pd.bdate_range("2021-01-04", periods=300, name="Date")
DAY = "2021-03-15"


def market():
    values = np.random.default_rng(0).normal(0, [0.01, 0.015, 0.02], (300, 3))
    return pd.DataFrame(values, DATES, ["Oak", "Elm", "Ash"])


def with_value(value, rows=DAY):
    table = market().astype(object if isinstance(value, str) else float)
    table.loc[rows, "Elm"] = value
    return table


@pytest.fixture
def call(request, tmp_path):
    def through_a_file(returns):
        returns.to_csv(tmp_path / "returns.csv")
        return e2e_lib.read_returns(tmp_path / "returns.csv", "returns")

    def walk(returns):
        return e2e_lib.walk_forward(returns, {"x": e2e_lib.sample_covariance}, window=60).net

    wrappers = {
        "read_returns": through_a_file,
        "walk_forward": walk,
        "rebalance": lambda returns: rebalance(returns, pd.DataFrame({"Elm": 1.0}, [DAY])).net,
    }
    return wrappers.get(request.param) or getattr(e2e_lib, request.param)


def functions(names):
    return pytest.mark.parametrize("call", names, indirect=True)


SINGLE_FITS = ["sample_covariance", "forecast_covariance", "fit_covariance"]
ALL = [*SINGLE_FITS, "read_returns", "walk_forward", "rebalance"]
# The sampler is slow, and sees only what the boundary has already put in order.
QUICK = [name for name in ALL if name != "fit_covariance"]

FAULTS = {
    "prices": (100 * (1 + market()).cumprod(), "'Oak'.*looks like prices"),
    "gross returns": (1 + market(), "'Oak'.*looks like prices"),
    "penny prices": (0.2 * (1 + market()).cumprod(), "'Oak'.*looks like prices"),
    "percentages": (100 * market(), "'Oak'.*looks like percentages"),
    "three percentages": (pd.DataFrame({"Oak": [1.2, -0.8, -2.1]}, DATES[:3]), "like percentages"),
    "quiet percentages": (15 * market(), "looks like percentages"),
    "zero price": (with_value(-1.0), f"'Elm' on {DAY}.*price of zero"),
    "negative price": (with_value(-1.7), f"'Elm' on {DAY}.*price of zero or below"),
    "missing code": (with_value(-0.9999, DATES[50:62]), f"'Elm' on {DAY}.*code for a missing"),
    "pence": (with_value(99.0), f"'Elm' on {DAY} is 100 times"),
    "infinity": (with_value(np.inf), f"'Elm' on {DAY}"),
    "text": (with_value("oops"), f"'Elm' on {DAY} is 'oops'"),
    "two rows": (pd.concat([market(), with_value(0.5).loc[[DAY]]]), f"two.*'Elm' on {DAY}"),
    "copy": (market().assign(Yew=market()["Elm"]), "'Elm' and 'Yew'"),
    "later copy": (market().assign(Yew=market()["Elm"][100:] * (1 + 1e-13)), "'Elm' and 'Yew'"),
    "repeated ticker": (market().set_axis(["Oak", "Elm", "Oak"], axis=1), "'Oak' twice.*1 and 3"),
}


@functions(ALL)
@pytest.mark.parametrize("fault", FAULTS)
def test_every_function_names_the_fault(call, fault):
    returns, message = FAULTS[fault]
    with pytest.raises(ValueError, match=message):
        call(returns)


@functions(SINGLE_FITS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "missing"), (0.0, "flat")])
def test_a_single_fit_names_an_asset_that_has_stopped_or_barely_begun(call, value, word):
    with pytest.raises(ValueError, match=f"'Elm' is {word} for 100 periods, from 2021-10-11"):
        call(with_value(value, DATES[200:]))
    with pytest.raises(ValueError, match=r"'Elm' is missing or flat before 2022-01-31.*20 of 300"):
        call(with_value(value, DATES[:280]))


@functions(["read_returns"])
def test_missing_never_becomes_zero(call):
    assert call(with_value(np.nan, DATES[:200]))["Elm"].isna().sum() == 200


@functions(QUICK)
@pytest.mark.parametrize(
    "change",
    [
        lambda returns: returns[::-1],
        lambda returns: returns.tz_localize("UTC"),
        lambda returns: returns.set_axis(DATES.strftime("%Y-%m-%d"))[::-1],
        lambda returns: pd.concat([returns, returns[5:9]]),
        lambda returns: returns.reindex(pd.date_range("2021-01-01", DATES[-1])),
    ],
    ids=["newest first", "UTC", "text dates", "repeated rows", "empty weekends"],
)
def test_presentation_does_not_change_the_result(call, change):
    np.testing.assert_allclose(call(change(market())), call(market()))


@functions(QUICK)
@pytest.mark.filterwarnings("ignore:left out while flat")
def test_thin_trading_holidays_a_crash_and_a_takeover_are_ordinary(call):
    returns = with_value(0.0, DATES[np.arange(300) % 40 >= 8])
    returns.iloc[::25] = 0
    returns.iloc[151] = [-0.25, -0.3, -0.6]
    returns.iloc[180, 0] = 2.0
    assert np.isfinite(call(returns)).all(axis=None)


def test_thirty_assets_and_twenty_days_suit_the_filter_alone():
    returns = np.random.default_rng(1).normal(0, 0.01, (20, 30))
    assert np.linalg.eigvalsh(e2e_lib.forecast_covariance(returns))[0] > 0
    with pytest.raises(ValueError, match="30 assets from 20"):
        e2e_lib.sample_covariance(returns)


@pytest.mark.parametrize(
    ("limit", "total"), [({"lower": 0.15}, r"10 .*0\.15.*1\.5"), ({"upper": 0.05}, r"10 .*0\.5")]
)
def test_impossible_limits_are_explained(limit, total):
    returns = np.random.default_rng(1).normal(0, 0.01, (300, 10))
    with pytest.raises(ValueError, match=total):
        e2e_lib.walk_forward(returns, {"x": e2e_lib.sample_covariance}, **limit)


def test_an_interest_rate_may_sit_at_zero():
    rate = np.where(np.arange(300) < 50, 1e-4, 0)
    assert shared_dates(market().assign(RF=rate))["RF"].tolist() == rate.tolist()


def test_an_asset_may_end_by_losing_everything():
    assert shared_dates(with_value(-1.0, DATES[-1]))["Elm"].iloc[-1] == -1


@given(
    seed=st.integers(0, 999),
    periods=st.integers(2, 400),
    assets=st.integers(1, 40),
    volatility=st.floats(1e-5, 0.08),
)
def test_simulated_returns_pass_unchanged(seed, periods, assets, volatility):
    values = np.random.default_rng(seed).normal(0, volatility, (periods, assets))
    np.testing.assert_array_equal(shared_dates(values), values)


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        (np.zeros((2, 3, 4)), "table"),
        (np.zeros((2, 5001)), "limit"),
        (market()[:0], "empty"),
        (market()[[]], "empty"),
        (market().reset_index(), "'Date'"),
        (market().set_axis(DATES.strftime("%d/%m/%Y")), "04/01/2021"),
        (market().stack(), "unstack"),
        (with_value(0.0, DATES)[:20], "'Elm' is flat"),
    ],
)
def test_what_is_not_a_table_of_returns_is_refused(returns, message):
    with pytest.raises(ValueError, match=message):
        shared_dates(returns)


def test_plain_dates_are_read_in_the_zone_of_the_index():
    index = DATES.tz_localize("Asia/Tokyo")
    assert index.get_indexer(align_dates([DAY, index[3]], index)).tolist() == [50, 3]
    assert align_dates(index[50], DATES)[0] == pd.Timestamp(DAY)
    with pytest.raises(ValueError, match="no dates"):
        align_dates(DAY, pd.RangeIndex(5))


@pytest.mark.parametrize(("spelling", "spacing"), [("%Y%m", "MS"), ("%Y%m%d", "B")])
def test_whole_numbers_that_spell_dates_are_dates(spelling, spacing):
    dates = pd.date_range("2020-11-01", periods=4, freq=spacing)
    table = pd.DataFrame({"a": [0.01, -0.02, 0.03, 0.0]}, dates.strftime(spelling).astype(int))
    assert shared_dates(table).index.tolist() == dates.tolist()


def test_dates_left_in_a_column_are_pointed_out():
    table = pd.DataFrame({"Day": pd.date_range("2020", periods=2), "a": [0.01, -0.02]})
    with pytest.raises(ValueError, match=r"set_index\('Day'\)"):
        shared_dates(table)
