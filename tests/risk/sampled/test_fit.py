import numpy as np
import pandas as pd
import pytest

from e2e_lib import ConvergenceError, fit_covariance, load_etfs, load_stocks
from e2e_lib.risk.sampled import fit as fitting
from e2e_lib.risk.sampled import nuts, structured

RETURNS = load_etfs()[["SPY", "XLE", "XLU"]].tail(200)


def fit(returns=RETURNS, model="cholesky_walk", **options):
    return fit_covariance(returns, model, progress=False, **options)


@pytest.fixture(scope="module")
def result():
    return fit()


def test_blocks_are_labelled_and_the_last_is_current(result):
    covariance = result.posterior["covariance"]
    assert covariance.dims == ("chain", "draw", "block", "asset", "other_asset")
    assert list(covariance["asset"]) == list(covariance["other_asset"]) == list(RETURNS)
    assert list(covariance.indexes["block"]) == list(RETURNS.index[49::30])
    assert result.posterior["next_covariance"].dims == ("chain", "draw", "asset", "other_asset")
    assert result.attrs["converged"]


@pytest.mark.parametrize("same", [RETURNS.iloc[20:], RETURNS.iloc[::-1]])
def test_leftover_days_and_the_order_of_rows_change_nothing(result, same):
    assert fit(same).posterior["covariance"].equals(result.posterior["covariance"])


def test_the_seed_matters(result):
    assert not fit(seed=1).posterior["covariance"].equals(result.posterior["covariance"])


def test_dates_keep_their_time_zone():
    returns = RETURNS.tz_localize("UTC")
    assert fit(returns).posterior["covariance"].indexes["block"][-1] == returns.index[-1]


def rough(returns, model="volatility_correlation", **options):
    settings = {"draws": 150, "tune": 100, "chains": 2, "require_convergence": False}
    return fit(returns, model, **settings | options)


def forecast(returns, model="volatility_correlation", **options):
    return rough(returns, model, **options).posterior["next_covariance"].to_numpy().mean((0, 1))


def test_one_compilation_serves_every_shape_and_layout():
    for model, days, assets in [("block", 90, 5), ("gaussian_process", 150, 2)]:
        rough(load_etfs().iloc[:days, :assets], model, draws=10, tune=10)
    rough(load_stocks(count=74).tail(90), draws=10, tune=10)  # more assets than a block has days
    assert len(structured._evaluate.signatures) == 1


def test_a_closed_market_s_move_is_compounded_into_the_next_shared_date():
    gappy, by_hand = RETURNS.copy(), RETURNS.drop(RETURNS.index[100:103])
    by_hand.iloc[100] = (1 + RETURNS.iloc[100:104]).prod() - 1
    gappy.iloc[100:103, 1], gappy.iloc[103, 1] = np.nan, by_hand.iloc[100, 1]
    found, expected = (rough(r, draws=600).posterior["covariance"] for r in (gappy, by_hand))
    assert found.indexes["block"].equals(expected.indexes["block"])
    np.testing.assert_allclose(
        found.mean(("chain", "draw")), expected.mean(("chain", "draw")), 0.08
    )


@pytest.mark.parametrize("model", fitting.MODELS)
@pytest.mark.parametrize(
    ("names", "day", "jump"),
    [("XLE SPY XLU", 40, 9), ("XLE SPY XLU", -1, -0.5), ("DIA SPY XLK EFA", -10, -0.5)],
)
def test_a_jump_raises_its_own_asset_s_risk_and_spares_the_others(model, names, day, jump):
    calm = load_etfs().loc["2015":, names.split()].head(120)
    jumped = calm.copy()
    jumped.iloc[day, 0] = jump
    change = np.sqrt(np.diag(forecast(jumped, model)) / np.diag(forecast(calm, model)))
    assert change[0] > 2
    assert np.abs(change[1:] - 1).max() < 0.25


def test_a_crash_that_all_share_is_no_jump():
    crashed = RETURNS.copy()
    crashed.iloc[-3] = -0.15
    assert (forecast(crashed) > 3 * forecast(RETURNS)).all()


def test_the_forecast_of_a_long_short_portfolio_s_risk_is_calibrated():
    history, ratios = load_stocks(count=74).loc["2009":"2019"].iloc[:, ::5], []
    for end in range(600, len(history) - 30, 30):
        covariance = forecast(history.iloc[end - 600 : end], draws=25, tune=40)
        w = np.linalg.solve(covariance, np.ones(len(covariance)))
        ratios.append(np.mean((history.iloc[end : end + 30] @ w) ** 2) / (w @ covariance @ w))
    assert 0.8 < np.mean(ratios) < 1.3


def test_calibration_scales_the_least_variance_and_keeps_its_portfolio(monkeypatch):
    returns = load_etfs().tail(300)
    multiple, calibrated = rough(returns).attrs["risk_multiple"], forecast(returns)
    monkeypatch.setattr(structured, "_WILDEST_DAY", 0)  # which turns it off
    plain, calibrated = (np.linalg.solve(c, np.ones(17)) for c in (forecast(returns), calibrated))
    assert multiple > 1.1
    np.testing.assert_allclose(plain, multiple * calibrated, rtol=1e-6)


def test_a_short_run_is_an_error_that_holds_the_draws():
    with pytest.raises(ConvergenceError, match="effective sample size") as caught:
        fit(draws=30)
    assert caught.value.fit.posterior.sizes["draw"] == 30
    assert not fit(draws=30, require_convergence=False).attrs["converged"]


def test_a_default_run_that_falls_short_is_repeated_once(monkeypatch):
    monkeypatch.setitem(fitting.MODELS, "cholesky_walk", 15)
    with pytest.raises(ConvergenceError) as caught:
        fit()
    assert caught.value.fit.posterior.sizes["draw"] == 30


def test_one_divergence_fails_a_fit(monkeypatch):
    sample = nuts.sample

    def diverge(*args, **options):
        trace = sample(*args, **options)
        trace["sample_stats"]["diverging"][0, 0] = True
        return trace

    monkeypatch.setattr(nuts, "sample", diverge)
    with pytest.raises(ConvergenceError, match="1 divergences"):
        fit(draws=1200)


def noise(days, assets):
    return pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (days, assets)))


@pytest.mark.parametrize(
    ("returns", "options", "message"),
    [
        (100 * RETURNS, {}, "percent"),
        (RETURNS.assign(copy=RETURNS["SPY"]), {}, "'SPY' and 'copy'"),
        (noise(95, 92), {}, "at least 120 days"),
        (noise(200, 31), {"step": 0.1}, "31 assets but a block has only 30 days"),
        (RETURNS.tail(89), {}, "at least 90 days"),
        (RETURNS["SPY"], {}, "2 to 100 assets"),
        (noise(4000, 2), {"block": 2}, "at most 1000 blocks"),
        (RETURNS, {"draws": 10**7}, "above the limit"),
        (RETURNS, {"block": 2.5}, "block"),
        (RETURNS, {"chains": 1}, "chains"),
        (RETURNS, {"model": "walk"}, "cholesky_walk"),
        (RETURNS, {"components": 2}, "no option 'components'"),
    ],
)
def test_bad_input_says_what_to_do(returns, options, message):
    with pytest.raises(ValueError, match=message):
        fit(returns, **options)
