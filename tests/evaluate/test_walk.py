import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from skfolio.moments import EWCovariance
from skfolio.optimization import MeanRisk
from sklearn.covariance import LedoitWolf

from e2e_lib import (
    Strategy,
    WalkForward,
    forecast_covariance,
    min_variance,
    rebalance,
    sample_covariance,
    sharpe,
    walk_forward,
)

EQUAL, SAMPLE = {"equal": "equal"}, {"sample": sample_covariance}
LONG_SHORT = {"lower": -np.inf, "upper": np.inf}


def market(periods=300, freq="B"):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.005, (periods, 1)) + rng.normal(0, [0.005, 0.01, 0.02], (periods, 3))
    return pd.DataFrame(
        values, pd.date_range("2001-01-01", periods=periods, freq=freq), list("ABC")
    )


def every_kind():
    return EQUAL | SAMPLE | {"sklearn": LedoitWolf(), "filter": forecast_covariance}


def test_measures_agree_with_a_plain_loop():
    returns = market(120)
    result = walk_forward(returns, SAMPLE, window=50, every=7, cost=0.002, **LONG_SHORT)
    held, gross, net, scores, trades = np.zeros(3), [], [], [], []
    for t, today in list(enumerate(returns.to_numpy()))[50:]:
        paid = 0
        if (t - 50) % 7 == 0:
            covariance = returns.iloc[t - 50 : t].cov()
            target = np.linalg.solve(covariance, np.ones(3))
            target /= target.sum()
            trades.append(np.abs(target - held).sum())
            held, paid = target, 0.002 * trades[-1]
        gross.append(held @ today)
        net.append(gross[-1] - paid)
        scores.append(multivariate_normal(cov=covariance).logpdf(today))
        held = held * (1 + today) / (1 + gross[-1])
    expected = [
        np.std(gross) * 252**0.5,
        np.mean(scores),
        np.mean(net) / np.std(net) * 252**0.5,
        np.mean(trades[1:]),
    ]
    np.testing.assert_allclose(result.summary().loc["sample"], expected)


@settings(max_examples=8)
@given(row=st.integers(70, 290), shock=st.sampled_from(["crash", "delisting", "flat"]))
@pytest.mark.filterwarnings("ignore:left out while flat")
def test_shocking_the_future_moves_no_earlier_weight(row, shock):
    returns = market()
    returns.iloc[:100, 2] = np.nan
    shocked = returns.copy()
    shocked.iloc[row:] *= -3
    shocked.iloc[row:, 0] *= {"crash": 2, "delisting": np.nan, "flat": 0}[shock]
    before, after = (
        walk_forward(data, every_kind(), window=60, every=10, **LONG_SHORT)
        for data in (returns, shocked)
    )
    date = returns.index[row]
    for name in before.weights:
        np.testing.assert_allclose(after.weights[name][:date], before.weights[name][:date])
    assert not np.allclose(after.weights["sample"], before.weights["sample"]) or row == 290


def test_a_late_listing_is_admitted_after_a_full_window():
    returns = market()
    returns.iloc[:200, 0] = np.nan
    result = walk_forward(returns, every_kind(), window=60, every=20)
    for weights in result.weights.values():
        assert weights.index[weights["A"] > 0][0] == returns.index[260]
        np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert result.left_out[["Asset", "Reason"]].to_numpy().tolist() == [["A", "too little history"]]
    assert result.log_likelihood["sample"].notna().all()


def test_a_delisted_asset_keeps_its_last_value_and_is_given_up_after_a_third_of_a_year():
    returns = market()
    returns.iloc[165:, 0] = np.nan
    result = walk_forward(returns, every_kind(), window=60, every=20)
    for name, weights in result.weights.items():
        assert weights.index[weights["A"] > 0][-1] == returns.index[240]
        np.testing.assert_allclose(weights.sum(axis=1), 1)
        np.testing.assert_allclose(rebalance(returns, weights).net, result[name].net)
    expected = multivariate_normal(cov=returns.iloc[120:180, 1:].cov()).logpdf(
        returns.iloc[195, 1:]
    )
    assert result.log_likelihood.loc[returns.index[195], "sample"] == pytest.approx(expected)


def test_a_back_filled_asset_is_named_and_never_held_on_its_flat_stretch():
    returns = market()
    returns.iloc[:200, 2] = 0
    with pytest.warns(UserWarning, match=r"back-filled: \['C'\]"):
        result = walk_forward(returns, every_kind(), window=60, every=20)
    for weights in result.weights.values():
        assert not weights["C"].iloc[:-2].any()
    assert result.weights["equal"]["C"].iloc[-2] == pytest.approx(1 / 3)


def test_a_window_that_is_mostly_flat_does_not_make_an_asset_look_safe():
    returns = market()
    returns.iloc[100:160, 2] = 0
    with pytest.warns(UserWarning, match="'C'"):
        result = walk_forward(returns, SAMPLE, window=60, every=20)
    assert result.weights["sample"]["C"].max() < 0.4
    assert result.left_out["Reason"].tolist() == ["flat for too long, as if back-filled"]


def test_holidays_do_not_hide_a_back_filled_stretch():
    returns = market()
    returns.iloc[:200, 2] = np.where(np.arange(200) % 30 == 29, np.nan, 0)
    with pytest.warns(UserWarning, match="'C'"):
        walk_forward(returns, SAMPLE)


def test_thin_trading_and_a_missing_day_do_not_evict_an_asset():
    returns = market()
    returns.iloc[100:125, 1] = 0
    returns.iloc[[90, 150], 2] = np.nan
    windows = []

    def spy(window):
        windows.append(window)
        return window.cov()

    result = walk_forward(returns, every_kind() | {"spy": spy}, window=60, every=20)
    assert result.left_out.empty
    assert all(window["C"].abs().gt(0).all() for window in windows)


def test_an_asset_that_is_mostly_gaps_does_not_thin_the_others_window():
    returns = market()
    returns.iloc[2::2, 1] = np.nan
    result = walk_forward(returns, SAMPLE, window=60, every=20)
    assert result.left_out[["Asset", "Reason"]].to_numpy().tolist() == [["B", "too many gaps"]]


def test_a_one_pass_estimator_is_called_once_and_matches_its_windowed_twin():
    calls = []

    def one_pass(returns, at):
        calls.append(at)
        return np.array([returns[returns.index < date].tail(60).cov() for date in at])

    result = walk_forward(market(), SAMPLE | {"one pass": one_pass}, window=60)
    assert len(calls) == 1
    np.testing.assert_allclose(result.weights["one pass"], result.weights["sample"])


def test_estimator_objects_are_fitted_on_copies():
    returns, estimator = market(), EWCovariance()
    result = walk_forward(returns, {"skfolio": estimator}, **LONG_SHORT)
    expected = np.linalg.solve(EWCovariance().fit(returns[21:273]).covariance_, np.ones(3))
    np.testing.assert_allclose(result.weights["skfolio"].iloc[1], expected / expected.sum())
    assert not hasattr(estimator, "covariance_")


def test_labelled_estimates_and_limits_are_matched_by_label():
    estimators = SAMPLE | {"reversed": lambda window: window[["C", "B", "A"]].cov()}
    result = walk_forward(market(), estimators, upper=pd.Series({"C": 1, "B": 1, "A": 0.2}))
    np.testing.assert_allclose(result.weights["reversed"], result.weights["sample"])
    np.testing.assert_allclose(result.weights["sample"]["A"], 0.2)


@pytest.mark.parametrize(("freq", "count"), [("B", 252), ("D", 365), ("W", 52), ("ME", 12)])
def test_annualisation_follows_the_dates_and_is_stated(freq, count):
    result = walk_forward(market(200, freq), EQUAL, window=60)
    volatility = result.gross["equal"].std(ddof=0) * count**0.5
    assert result.summary().loc["equal", "Volatility"] == pytest.approx(volatility)
    assert f"{count} periods a year" in repr(result)


def test_a_plain_start_date_works_with_a_utc_index():
    result = walk_forward(market().tz_localize("UTC"), every_kind(), start="2002-01-05")
    assert result.net.index[0] == pd.Timestamp("2002-01-07", tz="UTC")


def test_intervals_find_a_real_gap_and_no_false_one():
    estimators = SAMPLE | EQUAL | {"twin": lambda window: window.cov()}
    result = walk_forward(market(800), estimators)
    gaps, summary = result.differences("sample", draws=200), result.summary()
    volatility = gaps.loc["Volatility", "equal"]
    assert 0 < volatility["Low"] < volatility["Difference"] < volatility["High"]
    assert volatility["Difference"] == pytest.approx(summary["Volatility"].diff()["equal"])
    np.testing.assert_allclose(gaps.xs("twin", level=1), np.zeros((4, 3)), atol=1e-9)
    assert ("Log-likelihood", "equal") not in gaps.index
    assert "Log-likelihood" not in result.differences("equal", draws=20).index


@pytest.mark.parametrize(
    ("estimators", "options", "message"),
    [
        ([LedoitWolf()], {}, "map names"),
        ({"x": LedoitWolf}, {}, r"LedoitWolf\(\)"),
        ({"x": "ewma"}, {}, "'x' must be"),
        ({"x": lambda window: np.eye(2)}, {}, "'x' on 2001-12-19.*shape"),
        ({"x": lambda window: window.var()}, {}, "sum to"),
        ({"x": lambda window: np.ones((3, 3))}, {}, "'x' on 2001-12-19"),
        ({"x": Strategy(lambda history, held: {"D": 1})}, {}, r"labels.*\['D'\]"),
        ({"x": Strategy(lambda history, held: history.cov())}, {}, "gives weights"),
        ({"x": Strategy(lambda history, held, risk: held, "equal")}, {}, "not a covariance"),
        (EQUAL, {"upper": 0.2}, "do not allow"),
        (SAMPLE, {"window": 3}, "3 assets from 3 periods"),
        (SAMPLE, {"window": 400}, "has 300.*window=400"),
        (SAMPLE, {"every": 0}, "every"),
        (SAMPLE, {"start": "2030-01-01"}, "start earlier"),
        (SAMPLE, {"start": "soon"}, "'soon' is not a date"),
        (SAMPLE, {"lower": 0.5}, "1.5"),
        (SAMPLE, {"upper": 0.05}, "0.15"),
        (SAMPLE, {"upper": pd.Series({"A": 1})}, "'B'"),
    ],
)
def test_bad_input_is_named(estimators, options, message):
    with pytest.raises(ValueError, match=message):
        walk_forward(market(), estimators, **options)


def closed(returns, closures):
    """The same prices, seen only when their markets are open."""
    prices = (1 + returns).cumprod()
    for first, length, asset in closures:
        prices.iloc[first : first + length, asset] = np.nan
    return prices, (prices / prices.ffill().shift() - 1).iloc[1:]


@settings(max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(70, 200), st.integers(1, 28), st.integers(0, 1)), max_size=3))
def test_a_closed_market_is_never_taken_for_a_delisting(closures):
    prices, returns = closed(market(), closures)
    hold = Strategy(lambda history, held: held if held.name > returns.index[60] else {"A": 0.5})
    result = walk_forward(returns, EQUAL | {"hold": hold}, window=60, every=7)
    if "too many gaps" not in result.left_out["Reason"].tolist():
        assert (result.weights["equal"] > 0.15).all(axis=None)
        gain = prices["A"].iloc[-1] / prices["A"].iloc[60] - 1
        assert (1 + result.gross["hold"]).prod() - 1 == pytest.approx(gain / 2)


def test_a_loss_over_a_suspension_of_any_length_is_borne():
    returns = market(400) / 1000
    returns.iloc[100:300, 0], returns.iloc[300, 0] = np.nan, -0.6
    result = walk_forward(returns, EQUAL, window=60, every=20)
    assert (1 + result.gross["equal"]).prod() == pytest.approx(0.8, abs=0.002)


def test_stocks_beside_a_coin_are_all_held_and_the_filter_runs_once():
    weekends = [(first, 2, asset) for first in range(5, 700, 7) for asset in (0, 1)]
    prices, returns = closed(market(700, "D"), [*weekends, (400, 1, 0), (451, 1, 2)])
    calls = []

    def one_pass(history, at, horizon):
        calls.append((history, horizon))
        return forecast_covariance(history, at, horizon=horizon)

    result = walk_forward(returns, EQUAL | {"filter": one_pass})
    np.testing.assert_allclose(result.weights["equal"], 1 / 3)
    ((history, horizon),) = calls
    np.testing.assert_allclose(history, prices.dropna().pct_change().loc[history.index])
    assert (horizon, result.periods_per_year) == (21, 365)


def test_a_table_that_begins_on_a_weekend_does_not_start_with_the_coin_alone():
    weekends = [(first, 2, asset) for first in range(1, 500, 7) for asset in (0, 1)]
    _, returns = closed(market(500, "D"), weekends)
    np.testing.assert_allclose(walk_forward(returns, EQUAL).weights["equal"], 1 / 3)


def test_scattered_gaps_in_many_assets_still_take_one_pass():
    rng, calls = np.random.default_rng(0), []
    returns = np.where(rng.random((1500, 60)) < 0.01, np.nan, rng.normal(0, 0.01, (1500, 60)))

    def one_pass(history, at):
        calls.append(at)
        return [np.eye(60)] * len(at)

    walk_forward(returns, {"x": one_pass}, start=260)
    assert len(calls) == 1


def test_minimum_variance_is_one_strategy_among_others():
    seen = []

    def by_hand(history, held):
        seen.append((history.index[-1], held))
        return min_variance(history.tail(60).cov())

    def given_risk(history, held, covariance):
        np.testing.assert_allclose(covariance, 20 * history.tail(60).cov())
        return min_variance(covariance)

    mine = {"hand": Strategy(by_hand), "risk": Strategy(given_risk, sample_covariance)}
    returns = market()
    result = walk_forward(returns, SAMPLE | mine, window=60, every=20)
    for name in mine:
        np.testing.assert_allclose(result.net[name], result.net["sample"])
    np.testing.assert_array_equal(result.log_likelihood["risk"], result.log_likelihood["sample"])
    last, held = seen[1]
    grown = result.weights["hand"].iloc[0] * (1 + returns[60:80]).prod()
    assert (last, held.name) == tuple(returns.index[79:81])
    np.testing.assert_allclose(held, grown / grown.sum())


def test_limits_move_a_rule_to_the_nearest_portfolio_within_them():
    wanted, w = np.array([0.9, 0.3, -0.2]), cp.Variable(3)
    cp.Problem(cp.Minimize(cp.sum_squares(w - wanted)), [w <= 0.5, cp.sum(w) == 1]).solve()
    free, capped = (walk_forward(market(), {"x": lambda _: wanted}, upper=u) for u in (None, 0.5))
    np.testing.assert_allclose(free.weights["x"].iloc[0], wanted)
    np.testing.assert_allclose(capped.weights["x"].iloc[0], w.value, atol=1e-6)


def test_skfolio_sees_the_assets_names():
    result = walk_forward(market(), {"x": MeanRisk(linear_constraints=["A <= 0.1"])})
    np.testing.assert_allclose(result.weights["x"]["A"], 0.1, atol=1e-5)


def test_the_filter_keeps_its_history_inside_a_function_unless_that_cuts_it():
    returns = market()
    rivals = {
        "whole": lambda r: forecast_covariance(r),
        "cut": lambda r: forecast_covariance(r[-30:]),
    }
    weights = walk_forward(returns, rivals, window=60, every=200).weights
    for name, first in (("whole", 0), ("cut", 230)):
        expected = min_variance(forecast_covariance(returns[first:260]))
        np.testing.assert_allclose(weights[name].iloc[1], expected)


def test_records_regroup_and_undated_ones_keep_their_frequency():
    cash = Strategy(lambda history, held: {})
    result = walk_forward(market().to_numpy(), EQUAL | SAMPLE | {"cash": cash}, window=60)
    again = WalkForward.of({name: result[name] for name in ["equal", "sample"]})
    assert sharpe(result.net["equal"]) == pytest.approx(result.summary().loc["equal", "Net Sharpe"])
    pd.testing.assert_series_equal(
        again.summary()["Net Sharpe"], result.summary()["Net Sharpe"][:2]
    )
    assert ("Net Sharpe", "cash") not in result.differences(draws=20).index


def test_later_years_can_be_scored_alone():
    result = walk_forward(market(800), SAMPLE)
    later = result.since("2003").summary().loc["sample"]
    assert later["Net Sharpe"] == pytest.approx(sharpe(result.net.loc["2003":, "sample"]))
    assert later["Turnover"] == pytest.approx(result.turnover.loc["2003":, "sample"][1:].mean())


def test_a_monthly_delisting_is_not_bought_and_does_not_hold_back_the_others_history():
    returns, last_seen = market(80, "ME"), {}
    returns.iloc[70:, 0] = np.nan

    def spy(history, held):
        last_seen[held.name] = history.index[-1], list(held.index)
        return held

    walk_forward(returns, {"spy": Strategy(spy)})
    for row in range(71, 80):
        assert last_seen[returns.index[row]] == (returns.index[row - 1], ["B", "C"])


def test_an_asset_that_has_lost_everything_is_never_bought_again():
    returns = market()
    returns.iloc[270, 0], returns.iloc[271:, 0] = -1, np.nan
    result = walk_forward(returns, EQUAL | {"filter": forecast_covariance})
    assert result.weights["equal"].iloc[1].tolist() == [0, 0.5, 0.5]
    assert result.weights["filter"].iloc[1]["A"] == 0


def test_limits_are_on_the_whole_portfolio_while_part_of_it_is_suspended():
    returns = market()
    returns.iloc[255:290, 0] = np.nan
    floored = walk_forward(returns, SAMPLE, lower=0.15).weights["sample"].iloc[1]
    capped = walk_forward(returns, SAMPLE, upper=0.4).weights["sample"].iloc[1]
    assert (floored["C"], capped["B"], capped.sum()) == pytest.approx((0.15, 0.4, 1))


def test_daily_returns_joined_across_time_zones_are_refused():
    zones = {"A": "Asia/Tokyo", "B": "America/New_York"}
    parts = [market()[name].tz_localize(zone).tz_convert("UTC") for name, zone in zones.items()]
    with pytest.raises(ValueError, match="different times of day"):
        walk_forward(pd.concat(parts, axis=1, sort=True), EQUAL)


def test_the_filter_sees_a_window_that_was_edited_in_place():
    def doubled(window):
        window *= 2
        return forecast_covariance(window)

    rivals = {"in place": doubled, "copied": lambda window: forecast_covariance(2 * window)}
    scores = walk_forward(market(), rivals).log_likelihood
    assert scores["in place"].to_numpy() == pytest.approx(scores["copied"].to_numpy())


def test_since_takes_a_date_in_any_form():
    result = walk_forward(market().tz_localize("Asia/Tokyo"), EQUAL)
    for start in ("2002-02", pd.Timestamp("2002-02-01"), pd.Period("2002-02")):
        assert result.since(start).net.index[0] == pd.Timestamp("2002-02-01", tz="Asia/Tokyo")
    with pytest.raises(ValueError, match="fewer than two periods from 2030"):
        result.since("2030")


def test_a_fall_to_a_hundredth_is_a_slip_of_units_unless_the_asset_delists():
    returns = market()
    returns.iloc[270, 0] = -0.99
    for table in (returns, returns[:271]):
        with pytest.raises(ValueError, match=r"'A' on 2002-01-14 is 0\.01 times"):
            walk_forward(table, EQUAL)
    returns.iloc[271:, 0] = np.nan
    assert walk_forward(returns, EQUAL).gross["equal"].min() == pytest.approx(-0.33, abs=0.04)
