import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib.evaluate.holding import drift, rebalance

DATES = pd.bdate_range("2021-03-01", periods=2, tz="UTC")
RETURNS = pd.DataFrame({"up": [0.1, 0.02], "down": [-0.1, 0.0]}, DATES)


def test_half_and_half_after_ten_per_cent_each_way_turns_over_a_tenth():
    weights = pd.DataFrame(0.5, ["2021-03-01", "2021-03-02"], ["up", "down"])
    ledger = rebalance(RETURNS, weights, cost=0.01)
    assert ledger.turnover.tolist() == pytest.approx([1, 0.1])
    assert ledger.net.tolist() == pytest.approx([-0.01, 0.01 - 0.001])


def test_weights_are_matched_by_label():
    weights = pd.DataFrame({"down": [0.2], "up": [0.8]}, DATES[:1])
    assert rebalance(RETURNS, weights).gross.iloc[0] == pytest.approx(0.06)


@given(seed=st.integers(0, 999), every=st.integers(1, 9))
def test_agrees_with_counting_shares_and_cash(seed, every):
    rng = np.random.default_rng(seed)
    returns = pd.DataFrame(rng.normal(0, 0.02, (20, 3)))
    weights = pd.DataFrame(rng.normal(0.3, 0.5, (20, 3))).iloc[::every]
    prices = np.vstack([np.ones(3), (1 + returns).cumprod()])
    shares, cash, wealth, traded = np.zeros(3), 1.0, [1.0], []
    for t in range(20):
        if t in weights.index:
            order = weights.loc[t].to_numpy() * wealth[-1] / prices[t] - shares
            traded.append(np.abs(order) @ prices[t] / wealth[-1])
            shares, cash = shares + order, cash - order @ prices[t]
        wealth.append(cash + shares @ prices[t + 1])
    ledger = rebalance(returns, weights)
    np.testing.assert_allclose((1 + ledger.gross).cumprod(), wealth[1:])
    np.testing.assert_allclose(ledger.turnover, traded)


@pytest.mark.parametrize(
    ("weights", "cost", "message"),
    [
        (pd.DataFrame({"other": [1.0]}, DATES[:1]), 0, "'other'"),
        (pd.DataFrame({"up": [1.0]}, ["2021-04-01"]), 0, "2021-04-01"),
        (pd.DataFrame({"up": [np.nan]}, DATES[:1]), 0, "weights"),
        (pd.DataFrame({"down": [20.0]}, DATES[:1]), 0, "2021-03-01.*all its wealth"),
        (pd.DataFrame({"up": [1.0]}, DATES[:1]), 5, "5 bp is 0.0005"),
    ],
)
def test_bad_input_is_named(weights, cost, message):
    with pytest.raises(ValueError, match=message):
        rebalance(RETURNS, weights, cost)


def test_drift_matches_by_label_and_names_bad_input():
    returns = pd.DataFrame({"up": [0.1], "down": [-0.1]})
    earned, held = drift(pd.Series({"down": 0.2, "up": 0.8}), returns)
    assert earned == pytest.approx([0.06])
    assert held["up"] == pytest.approx(0.88 / 1.06)
    for weights, rows, message in [
        ([0.5, np.nan], returns, "weights"),
        ([0.5, 0.5], [0.1, -0.1], r"shape \(periods, 2\)"),
        ([0.01, 0.01], [[1.2, -2.1]], "not a decimal"),
    ]:
        with pytest.raises(ValueError, match=message):
            drift(weights, rows)


def test_selling_in_a_suspension_does_not_dodge_its_loss():
    returns = pd.DataFrame({"halted": [0.0] + [np.nan] * 30 + [-0.4], "open": 0.001})
    weights = pd.DataFrame({"halted": [1.0, 0.0]}, [0, 20])
    assert (1 + rebalance(returns, weights).gross).prod() == pytest.approx(0.6)


def test_an_asset_cannot_be_held_before_it_is_listed():
    returns = pd.DataFrame({"old": [0.01, -0.02, 0.01], "new": [np.nan, 0.03, -0.01]})
    weights = pd.DataFrame({"old": [0.5, 0.5], "new": [0.5, 0.5]})
    with pytest.raises(ValueError, match="'new' on row 0, before its first return"):
        rebalance(returns, weights)
    assert rebalance(returns, weights.iloc[1:]).gross[1] == pytest.approx(0.005)
