from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib import (
    PortfolioLayer,
    Strategy,
    backtest,
    char_panel,
    drift,
    least_squares,
    mv_layer,
    rebalance,
    run,
    sharpe,
    walk_forward,
)
from tests.learn.plain_loop import changing_market

PANEL = char_panel(seed=5, T=40, N=8)
B = np.array([0.0004, 0.001, 0, -0.0003])


def independent_names(n=4, **settings):
    return PortfolioLayer(np.zeros((n, 1)), np.full(n, 0.03**2), **settings)


def test_costs_are_charged_on_changes_in_weight():
    # The weights are 0.1, 0.1, -0.2: a purchase, a rest and a reversal.
    X, R = np.array([1.0, 1, -2]).reshape(3, 1, 1), np.array([[0.01], [0.02], [0.03]])
    result = backtest([0.0018], X, R, [True], cost=0.001, policy="ppp")
    assert result.turnover == pytest.approx([0.1, 0, 0.3])
    assert result.gross == pytest.approx([0.001, 0.002, -0.006])
    assert result.net == pytest.approx([0.0009, 0.002, -0.0063])


def test_the_rollout_is_the_rule_applied_period_by_period():
    X, _, tradeable = PANEL.values()
    held = np.zeros(4)
    for x, weights in zip(X, backtest(B, **PANEL, cost=0.01, gamma=5).weights, strict=True):
        held = mv_layer(x[tradeable] @ B, held, kappa=0.01, gamma=5)
        assert weights == pytest.approx(held)


@given(st.floats(1e-3, 1e3), st.sampled_from(["mv", "ppp"]))
def test_scale_changes_turnover_and_nothing_else(scale, policy):
    base = run(B, **PANEL, policy=policy)
    expected = base | {"turnover": scale * base["turnover"]}
    assert run(scale * B, **PANEL, policy=policy) == pytest.approx(expected)


def test_a_layer_is_charged_its_own_linear_and_quadratic_costs():
    smooth = backtest(B, **PANEL, policy=independent_names(kappa=5e-4))
    assert smooth.weights == pytest.approx(backtest(B, **PANEL).weights, abs=1e-9)

    cost = np.array([1, 2, 3, 4]) * 1e-4
    result = backtest(B, **PANEL, policy=independent_names(kappa=0.01, cost=cost, upper=0.03))
    trades = np.diff(result.weights, axis=0, prepend=0)
    assert result.weights.max() == 0.03
    assert result.gross - result.net == pytest.approx(
        abs(trades) @ cost + 0.01 * (trades**2).sum(1)
    )


@pytest.mark.parametrize("setting", [{"gamma": 20}, {"sigma": 0.02}])
def test_a_setting_that_a_layer_would_override_is_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} cannot be given"):
        run(B, **PANEL, policy=independent_names(), **setting)


def test_a_module_is_run_without_dropout_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(4, 1, bias=False))
    module[1].weight.data = torch.tensor(B[None], dtype=torch.float32)
    assert run(module, **PANEL) == pytest.approx(run(B, **PANEL), rel=1e-5)
    assert module.training


def test_labelled_inputs_are_matched_by_asset_and_put_in_date_order():
    X, R, tradeable = PANEL.values()
    names = pd.Index(list("abcdefgh"))
    table = pd.DataFrame(R, pd.date_range("2020-01-03", periods=40, freq="7D"), names)
    mask = pd.Series(tradeable, names)[::-1]
    variance = pd.Series([1e-3, 2e-3, 3e-3, 4e-3], names[:4])
    in_order = PortfolioLayer(np.zeros((4, 1)), variance.to_numpy())
    by_label = PortfolioLayer(np.zeros((4, 1)), variance[::-1])
    expected = run(B, **PANEL, policy=in_order)
    assert run(B, X[::-1], table[::-1], mask, policy=by_label) == pytest.approx(expected)

    table.loc["2020-01-10", "c"] = np.nan
    with pytest.raises(ValueError, match=r"R\[2020-01-10, 'c'\] is nan"):
        run(B, X, table, mask)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": np.zeros(4)}, "zero variance"),
        ({"b": np.ones(3)}, r"b must have shape \(4,\)"),
        ({"b": [np.nan, 0, 0, 0]}, r"b\[0\]"),
        ({"b": torch.nn.Linear(4, 2)}, "must map"),
        ({"b": torch.nn.Linear(3, 1)}, "failed on X"),
        ({"X": PANEL["X"] * np.nan}, r"X\[0, 0, 0\]"),
        ({"R": PANEL["R"][1:]}, "shapes"),
        ({"R": PANEL["R"] * 100}, "percentages"),
        ({"R": 50 * (1 + PANEL["R"]).cumprod(axis=0)}, "prices"),
        ({"tradeable": PANEL["tradeable"].astype(int)}, "boolean mask"),
        ({"tradeable": np.zeros(8, dtype=bool)}, "selects no name"),
        ({"tradeable": np.ones(7, dtype=bool)}, "one entry a name"),
        ({"policy": "markowitz"}, "policy must be"),
        ({"policy": independent_names(8)}, "8 names, but 4"),
        ({"cost": -1}, "cost"),
        ({"cost": 5}, "5 bp is 0.0005"),
        ({"sigma": 0}, "sigma"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        run(**{"b": B, **PANEL, **change})


def test_dated_returns_are_annualised_at_their_own_frequency():
    X, R, tradeable = char_panel(T=60, N=6).values()
    monthly = pd.DataFrame(R, pd.period_range("2010-01", periods=60, freq="M"))
    b = [0, 1e-3, 0, 0]
    assert run(b, X, monthly, tradeable) == run(b, X, R, tradeable, periods_per_year=12)
    assert sharpe(backtest(b, X, monthly, tradeable).net) == run(b, X, monthly, tradeable)["net"]


def test_a_cost_beside_a_layer_is_charged_but_not_optimised():
    layer = independent_names(kappa=0.01, cost=1e-4)
    own, charged = (backtest(B, **PANEL, policy=layer, cost=cost) for cost in (None, 0.002))
    np.testing.assert_array_equal(charged.weights, own.weights)
    assert charged.net == pytest.approx(own.gross - 0.002 * own.turnover)


@given(st.integers(0, 99), st.booleans())
def test_the_rule_sells_a_masked_name_and_trades_from_what_is_left(seed, drift):
    X, R, tradeable = changing_market(20, 8, seed)[0].values()
    result, held = backtest(B, X, R, tradeable, cost=0.002, drift=drift), np.zeros(8)
    for t, r in enumerate(np.nan_to_num(R)):
        weights = tradeable[t] * mv_layer(np.nan_to_num(X[t]) @ B, held, 0.002)
        assert result.weights[t] == pytest.approx(weights, abs=1e-12)
        assert result.net[t] == pytest.approx(weights @ r - 0.002 * abs(weights - held).sum())
        held = weights * (1 + r) / (1 + weights @ r) if drift else weights


def labelled_market():
    """A changing market with labels, and each month's layer over that month's names alone."""
    X, R, tradeable = changing_market(30, 8)[0].values()
    dates, names = pd.date_range("2020", periods=30, freq="ME"), pd.Index(list("abcdefgh"))
    rows = pd.MultiIndex.from_product([dates, names], names=["date", "name"])
    variance = pd.Series(np.linspace(1e-3, 2e-3, 8), names)
    settings = {"cost": 3e-4, "lower": 0, "b": 1}
    whole = PortfolioLayer(None, variance.to_numpy(), A=np.ones(8), **settings)
    layers = {
        date: PortfolioLayer(None, variance[present][::-1], A=np.ones(present.sum()), **settings)
        for date, present in zip(dates, tradeable, strict=True)
    }
    long = pd.DataFrame(X.reshape(-1, 4), rows, list("wxyz")).dropna()
    tables = long, pd.DataFrame(R, dates, names), pd.DataFrame(tradeable, dates, names)
    return (X, R, tradeable, whole), (*tables, layers)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.sample(frac=1, random_state=0),
        lambda X: X.swaplevel(),
        lambda X: X.to_xarray().to_dataarray("signal").sortby("name", ascending=False),
    ],
    ids=["shuffled rows", "name first", "DataArray"],
)
def test_labels_decide_the_match_and_stay_on_the_result(form):
    (*arrays, whole), (X, R, mask, layers) = labelled_market()
    panel = form(X), R.iloc[::-1, [3, 1, 0, 2, 7, 6, 5, 4]], mask.iloc[:, ::-1]
    b = least_squares(*panel)
    assert b[list("wxyz")].to_numpy() == pytest.approx(least_squares(*arrays))
    result = backtest(b[::-1], *panel, policy=layers, drift=True)
    expected = backtest(b.to_numpy(), *arrays, policy=whole, drift=True)
    np.testing.assert_allclose(result.weights[R.columns], expected.weights, atol=1e-10)
    pd.testing.assert_series_equal(result.net, pd.Series(expected.net, R.index), check_freq=False)
    np.testing.assert_allclose(rebalance(R, result.weights, 3e-4).net, result.net)


def test_what_a_label_lacks_is_named():
    _, (X, R, mask, layers) = labelled_market()
    with pytest.raises(ValueError, match=r"X\[2020-01-31, 'a', 'w'\] is nan"):
        run(B, X.iloc[1:], R, mask)
    with pytest.raises(ValueError, match=r"policy has no entry for.*2020-01-31"):
        run(B, X, R, mask, policy=dict(list(layers.items())[1:]))
    with pytest.raises(ValueError, match="lacks tradeable"):
        run(B, X, R, mask, policy=layers[mask.sum(axis=1).idxmin()])
    with pytest.raises(ValueError, match="one for each of 30 periods"):
        run(B, X, R, mask, policy=list(layers.values())[1:])


MONTHS = pd.date_range("2010-01-31", periods=40, freq="ME")


@pytest.mark.parametrize("rows", [MONTHS, MONTHS.to_period("M"), pd.RangeIndex(40)])
@pytest.mark.parametrize("names", [list("abcdefgh"), list(range(8))])
def test_dimensions_are_known_by_their_labels_in_any_order(rows, names):
    X, R, tradeable = PANEL.values()
    cube = xr.DataArray(X, {"t": rows, "n": names, "k": list("wxyz")})
    table, right = pd.DataFrame(R, rows, names), backtest(B, **PANEL).net
    long = cube.to_series().unstack("k").swaplevel()
    for given_as in [long, *(cube.transpose(*order) for order in permutations("tnk"))]:
        net = backtest(B, given_as, table, tradeable).net
        assert net.index.equals(rows)
        assert net.to_numpy() == pytest.approx(right)


def test_other_ways_to_write_a_dated_panel_give_the_same_record():
    X, R, tradeable = PANEL.values()
    right, coords = backtest(B, **PANEL).net, {"t": MONTHS, "n": np.arange(10001, 10009)}
    table, cube = xr.DataArray(R, coords), xr.DataArray(X, coords, ("t", "n", "k"))
    frame, mask = table.to_pandas(), xr.DataArray(np.tile(tradeable, (40, 1)), coords)
    for case in [
        (cube, table.T, mask.T),
        (xr.DataArray(X[::-1]), frame[::-1], tradeable),
        (cube, frame.tz_localize("Asia/Tokyo"), mask.to_pandas().convert_dtypes()),
        (X, frame.where(mask.to_pandas(), -99.99), tradeable),
        (X, frame.where(mask.to_pandas()).convert_dtypes(), tradeable),
    ]:
        assert backtest(B, *case).net.to_numpy() == pytest.approx(right)
    assert sharpe(table.T).to_numpy() == pytest.approx(12**0.5 * R.mean(0) / R.std(0))


def test_layers_are_matched_to_each_other_and_to_their_keys_when_returns_have_no_labels():
    variances = pd.Series(np.arange(1, 9) * 1e-4, list("abcdefgh"))
    alike = [PortfolioLayer(None, variances * (1 + t)) for t in range(40)]
    jumbled = {t: PortfolioLayer(None, variances[::-1] * (1 + t)) for t in range(39, 0, -1)}
    found = backtest(B, **PANEL, policy=jumbled | {0: alike[0]})
    assert found.weights == pytest.approx(backtest(B, **PANEL, policy=alike).weights)


@pytest.mark.parametrize("form", [pd.Series.to_dict, xr.DataArray])
def test_dicts_and_data_arrays_are_matched_by_label_as_a_series_is(form):
    mu, held = pd.Series({"a": 0.002, "b": 0.0}), form(pd.Series({"b": 1.0, "a": 0.0}))
    layer = PortfolioLayer(None, pd.Series({"b": 0.002, "a": 0.001}))
    assert layer(form(mu)).to_dict() == pytest.approx({"a": 0.1, "b": 0})
    assert mv_layer(form(mu), held, 0.001).to_dict() == pytest.approx({"a": 0.1, "b": 0.1})
    returns = pd.DataFrame({"a": [0.01, -0.02, 0.03], "b": [-0.01, 0.04, 0.02]})
    assert drift(held, xr.DataArray(returns))[0] == pytest.approx(returns["b"].to_numpy())
    result = walk_forward(returns, {"b": Strategy(lambda history, _: held)}, window=1)
    assert result.gross["b"].tolist() == pytest.approx([0.04, 0.02])
