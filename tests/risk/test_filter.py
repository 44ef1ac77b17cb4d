import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.covariance import LedoitWolf

from e2e_lib import (
    forecast_covariance,
    load_etfs,
    load_portfolios,
    load_stocks,
    min_variance,
    shared_dates,
    walk_forward,
)
from e2e_lib.risk.filter.averages import FADE, FIRST_ROWS, average
from e2e_lib.risk.filter.calibration import missing_variance, solve_for_ones
from e2e_lib.risk.filter.correlation import _distance_and_log_det
from tests.risk.factor_market import factor_market

seeds = st.integers(0, 10_000)


def misses(returns, rows):
    """Realised over forecast volatility: in all directions, and of two portfolios."""
    forecasts, ahead = forecast_covariance(returns, at=rows), returns[rows]
    precision = np.linalg.inv(forecasts)
    weights = precision.sum(axis=2)
    squares = [
        np.einsum("ti,tij,tj->t", ahead, precision, ahead) / returns.shape[1],
        ahead.mean(axis=1) ** 2 / forecasts.mean(axis=(1, 2)),
        (ahead * weights).sum(axis=1) ** 2 / weights.sum(axis=1),
    ]
    return np.sqrt(np.mean(squares, axis=1))


def test_recovers_a_constant_covariance():
    rng = np.random.default_rng(0)
    loadings = 0.006 * rng.normal(0.7, 1, (6, 2))
    truth = loadings @ loadings.T + np.diag(rng.uniform(0.005, 0.02, 6) ** 2)
    returns = rng.multivariate_normal(np.zeros(6), truth, 4000)
    forecasts = forecast_covariance(returns, at=range(1000, 4000, 20))
    # The eigenvalues bound the error in the variance of every portfolio. Even the sample
    # covariance of these rows is 9% off in its worst direction, and the prior, which never fades,
    # adds as much again to the least variance.
    ratio = np.linalg.solve(truth, forecasts.mean(axis=0))
    assert np.linalg.eigvals(ratio).real == pytest.approx(1, abs=0.2)
    weights = min_variance(forecasts, -np.inf, np.inf)
    true, said = (np.einsum("...i,...ij,...j", weights, cov, weights) for cov in (truth, forecasts))
    assert np.mean(true / said) == pytest.approx(1, abs=0.1)


def test_priors_are_scored_by_the_density_of_the_returns():
    rng = np.random.default_rng(1)
    exposure, own, shock = rng.normal(size=4), rng.uniform(1, 2, 4), rng.normal(size=5)
    vectors, spectrum = np.linalg.qr(rng.normal(size=(5, 5)))[0], rng.uniform(0.2, 3, 5)
    loadings = np.column_stack([exposure, np.diag(own)])
    covariance = loadings @ (vectors * spectrum) @ vectors.T @ loadings.T
    blind = np.r_[1, -exposure / own]
    parts = _distance_and_log_det(*np.array([shock @ vectors, blind @ vectors, spectrum])[:, None])
    found = -sum(parts).item() / 2 - np.log(own * np.sqrt(2 * np.pi)).sum()
    assert found == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf(loadings @ shock)
    )


@given(seeds, st.integers(1, 700), st.sampled_from([6, 500]))
def test_discounted_averages_agree_with_a_loop(seed, periods, half_life):
    rng = np.random.default_rng(seed)
    values, weights = rng.lognormal(0, 3, (periods, 2)), rng.integers(0, 3, (periods, 2))
    total, weight, guess, discount = 0, 0, FIRST_ROWS, 0.5 ** (1 / half_life)
    wanted = [[7, 7]]
    for row, counts in zip(values, weights, strict=True):
        total, weight = discount * total + counts * row, discount * weight + counts
        guess *= min(discount, 0.5 ** (1 / FADE))
        wanted.append((total + 7 * guess) / (weight + guess))
    np.testing.assert_allclose(average(values, half_life, 7, weights), wanted, rtol=1e-11)


@given(seeds, st.integers(1, 8))
def test_the_followed_portfolio_is_that_of_minimum_variance(seed, assets):
    rng = np.random.default_rng(seed)
    root = stats.ortho_group.rvs(assets + 1, random_state=rng) * rng.uniform(0.5, 2, assets + 1)
    exposure, own = rng.normal(size=assets), rng.uniform(1, 2, assets)
    loadings = np.column_stack([exposure, np.diag(own)]) @ root
    found = solve_for_ones(np.linalg.inv(root).T, exposure[None], own[None])[0]
    assert found == pytest.approx(np.linalg.solve(loadings @ loadings.T, np.ones(assets)))


@pytest.mark.parametrize("horizon", [1, 21])
@pytest.mark.parametrize(("realised", "missing"), [(3.0, 2.0), (0.5, 0.0)])
def test_calibration_adds_the_variance_that_was_missing(horizon, realised, missing):
    # Two assets, half in each, with a forecast variance of 1.
    returns, portfolios = np.full((3000, 2), realised**0.5), np.full((3001, 2), 0.5)
    assert missing_variance(returns, portfolios, horizon)[-1] == pytest.approx(missing)


def test_a_storms_misses_do_not_inflate_the_months_after_it():
    # The misses average 1.5, but for a month in which they are 12.
    returns, portfolios = np.full((2100, 2), 1.5**0.5), np.full((2101, 2), 0.5)
    returns[2000:2021] = 12**0.5
    before, after = 1 + missing_variance(returns, portfolios, 21)[[2000, 2060], 0]
    assert before < after < 1.15 * before


def test_five_rows_do_not_make_its_own_portfolio_look_safe():
    returns = load_stocks().loc["2001":"2007"].to_numpy()
    ratios = []
    for first in range(0, 1700, 5):
        weights = np.linalg.solve(forecast_covariance(returns[first : first + 5]), np.ones(20))
        ratios.append(np.mean((returns[first + 5 : first + 10] @ weights) ** 2) / weights.sum())
    assert 0.8 < np.mean(ratios) < 1.6


def test_memory_is_a_small_multiple_of_the_returns():
    returns = factor_market(4000, 60)
    tracemalloc.start()
    forecast_covariance(returns)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 14 * returns.nbytes


@given(seeds, st.integers(2, 59), st.sampled_from([1, 5, 300]))
def test_a_forecast_sees_only_earlier_rows_and_no_other_date(seed, row, horizon):
    returns = factor_market(60, 4, seed)
    alone = forecast_covariance(returns[:row], horizon=horizon).to_numpy()
    returns[row:] = 2 * factor_market(60, 4, seed + 1)[row:]
    together = forecast_covariance(returns, at=[60, row, 3, 25, row], horizon=horizon)
    assert np.array_equal(together[1], alone)
    assert np.array_equal(together[4], alone)
    returns[row - 1] *= 2
    assert not np.allclose(forecast_covariance(returns, at=row, horizon=horizon), alone, atol=0)


@given(seeds, st.integers(2, 50), st.integers(1, 40), st.floats(0.01, 2))
def test_is_positive_definite_and_ignores_order_and_units(seed, periods, assets, unit):
    returns = factor_market(periods, assets, seed)
    order = np.random.default_rng(seed).permutation(assets)
    forecast = forecast_covariance(returns).to_numpy()
    assert np.array_equal(forecast, forecast.T)
    assert np.linalg.eigvalsh(forecast).min() > 0
    moved = forecast_covariance(unit * returns[:, order]).to_numpy() / unit**2
    assert np.abs(moved - forecast[np.ix_(order, order)]).max() < 1e-7 * forecast.max()


@pytest.mark.parametrize(("periods", "assets"), [(20, 30), (40, 120)])
def test_is_calibrated_with_more_assets_than_days(periods, assets):
    markets = [factor_market(periods + 5, assets, seed) for seed in range(25)]
    ratios = [misses(market, np.arange(periods, periods + 5)) for market in markets]
    assert np.sqrt(np.mean(np.square(ratios), axis=0)) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("catches_up", [True, False])
def test_is_calibrated_with_thinly_traded_names(catches_up):
    returns = factor_market(1000, 20)
    for asset in range(5):
        for start in range(9 * asset, 950, 50):
            run = returns[start : start + 26, asset]
            run[-1] = np.prod(1 + run) - 1 if catches_up else run[-1]
            run[:-1] = 0
    assert misses(returns, np.arange(100, 1000)) == pytest.approx(1, abs=0.2)
    # Five flat weeks must not make a name look safe.
    before, after = forecast_covariance(returns, at=[500, 525])
    assert after[0, 0] / after[5:, 5:].trace() > 0.5 * before[0, 0] / before[5:, 5:].trace()


@pytest.mark.parametrize(("flat", "cycle"), [(20, 50), (4, 5), (20, 21)])
def test_thin_trading_does_not_mislead_the_optimiser(flat, cycle):
    daily, names = load_etfs().loc["2012":"2015"], ["EEM", "XLE", "XLK"]
    prices = (1 + daily).cumprod()
    for k, name in enumerate(names):
        idle = (np.arange(len(prices)) + 7 * k) % cycle >= cycle - flat
        prices.loc[idle & (prices.index > prices.index[0]), name] = np.nan
    thin, dates = prices.ffill().pct_change().iloc[1:], daily.index[300::9]
    held, fair = (min_variance(forecast_covariance(table, at=dates)) for table in (thin, daily))
    ahead = np.array([daily.loc[date:].iloc[:9] for date in dates[:-1]])
    risk, fair_risk = ((ahead @ w[:-1, :, None]).std() for w in (held, fair))
    # At face value the stale prices win 50 points more and add over 10% to the true risk.
    # Some excess remains, because betas from few trades are noisy.
    assert (held - fair)[:, daily.columns.isin(names)].sum(axis=1).mean() < 0.2
    assert risk < 1.03 * fair_risk


@pytest.mark.parametrize(
    ("load", "first", "worst"),
    [
        (lambda: load_etfs().loc[:"2009-06"], 150, 1.35),
        (lambda: (1 + load_stocks().loc["2005":]).resample("W").prod() - 1, 150, 1.2),
        (load_portfolios, 550, 1.45),
    ],
    ids=["crash", "weekly", "monthly"],
)
def test_is_calibrated_on_real_markets(load, first, worst):
    returns = load().to_numpy()
    *broad, minimum_variance = misses(returns, np.arange(first, len(returns)))
    assert broad == pytest.approx([1, 1], abs=0.2)
    # The optimiser seeks out the directions in which the forecast is too low.
    assert 0.9 < minimum_variance < worst


@pytest.mark.parametrize(
    ("load", "start"),
    [
        (load_etfs, "2012"),
        (lambda: load_stocks().loc["2004":], "2008"),
        (lambda: factor_market(750, 150, seed=3), 252),
    ],
    ids=["ETFs", "stocks", "simulated"],
)
def test_beats_ledoit_wolf_out_of_sample(load, start):
    estimators = {"filter": forecast_covariance, "peer": LedoitWolf()}
    table = walk_forward(load(), estimators, start=start, lower=-np.inf, upper=np.inf).summary()
    assert table["Volatility"].idxmin() == table["Log-likelihood"].idxmax() == "filter"


@pytest.mark.parametrize("horizon", [1, 21])
def test_a_wide_markets_own_portfolio_is_as_risky_as_forecast(horizon):
    returns = load_stocks(count=74).loc["2008":"2019"].to_numpy()
    rows = np.arange(500, len(returns) - horizon, 3 if horizon == 1 else 10)
    forecasts = forecast_covariance(returns, at=rows, horizon=horizon)
    ahead = returns[rows[:, None] + np.arange(horizon)]
    for weights in min_variance(forecasts, -np.inf, np.inf), np.full((len(rows), 74), 1 / 74):
        realised = (np.einsum("thi,ti->th", ahead, weights) ** 2).sum(axis=1)
        expected = np.einsum("ti,tij,tj->t", weights, forecasts, weights)
        assert 0.8 < np.mean(realised / expected) < 1.3


def test_next_days_risk_keeps_up_with_the_crash_of_2020():
    returns = load_stocks(count=74).loc["2017":"2020-06"]
    rows = np.arange(returns.index.searchsorted("2019"), len(returns))
    ratios = misses(returns.to_numpy(), rows) ** 2
    assert ((ratios > 0.8) & (ratios < 1.3)).all()


def test_a_fall_raises_the_markets_risk_more_than_a_rise():
    returns = factor_market(300, 10)
    rise, fall = (forecast_covariance(np.vstack([returns, [m] * 10])) for m in (0.05, -0.05))
    assert fall.mean(axis=None) > 1.5 * rise.mean(axis=None)


@pytest.mark.parametrize("recent", [0.3, 3.0])
def test_risk_returns_towards_its_usual_level(recent):
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.01, (1500, 1)) + rng.normal(0, 0.01, (1500, 10))
    returns[-15:] *= recent
    levels = [forecast_covariance(returns, horizon=h).mean(axis=None) / h for h in (1, 21, 2000)]
    distance = np.log(np.array(levels) / 1.1e-4) * np.sign(recent - 1)
    assert distance[0] > distance[1] > 0.3 > abs(distance[2])


@pytest.mark.parametrize(
    ("calm", "days", "least"), [(1e-4, 5, 0.3), (1e-4, 20, 0.7), (2e-3, 20, 0.6)]
)
def test_follows_an_asset_that_turns_wild(calm, days, least):
    returns = load_etfs().loc["2012":].iloc[: 600 + days]
    signs = np.random.default_rng(0).choice([-1, 1], len(returns))
    forecast = forecast_covariance(returns.assign(Peg=signs * np.repeat([calm, 0.02], [600, days])))
    assert least < forecast.at["Peg", "Peg"] ** 0.5 / 0.02 < 1.3
    assert min_variance(forecast)["Peg"] < 0.5


def test_an_asset_that_has_just_collapsed_is_not_bought():
    returns = load_etfs().loc["2012":].iloc[:600].copy()
    before = min_variance(forecast_covariance(returns))["XLU"]
    returns.loc[returns.index[-1], "XLU"] = -0.9
    assert min_variance(forecast_covariance(returns))["XLU"] < 0.05 < before
    returns.loc[returns.index[-1], "XLU"] = -1
    with pytest.raises(ValueError, match=r"'XLU' on 2014-05-22 lost everything"):
        forecast_covariance(returns)
    assert forecast_covariance(returns, at=returns.index[-1]).shape == (17, 17)


@pytest.mark.parametrize("row", [0, 15, 25])
def test_forgets_an_outlier_wherever_it_falls(row):
    returns = load_etfs().loc["2012":].iloc[:750].to_numpy().copy()
    clean = min_variance(forecast_covariance(returns))
    returns[row, 9] = 9
    assert (min_variance(forecast_covariance(returns)) - clean).abs().sum() < 0.05


@pytest.mark.parametrize("funds", [["SPY"], ["SPY", "XLE"]])
def test_funds_beside_their_inverses_keep_their_risk(funds):
    plain = load_etfs().loc["2012":, funds].to_numpy()
    returns = np.hstack([leverage * plain for leverage in (1, -1, 3, -3)])
    returns += np.random.default_rng(0).normal(0, 3e-4, returns.shape)
    forecast = forecast_covariance(returns, at=range(300, len(returns), 5)).mean(axis=0)
    assert np.sqrt(forecast.diagonal() / (returns[300:] ** 2).mean(axis=0)) == pytest.approx(
        1, abs=0.15
    )


@pytest.mark.parametrize("leverage", [3, -3])
def test_a_leveraged_fund_is_seen_to_follow_its_index(leverage):
    index = load_etfs()["SPY"].to_numpy()[-1200:]
    fund = leverage * index + np.random.default_rng(0).normal(0, 2e-4, 1200)
    forecasts = forecast_covariance(np.column_stack([index, fund]), at=[250, 1000])
    assert np.sqrt(forecasts[:, 1, 1] / forecasts[:, 0, 0]) == pytest.approx(3, rel=0.05)
    # The prior keeps the hedge's risk above its true 0.02%, but at a small part of the fund's.
    hedge = np.array([leverage, -1])
    assert (np.sqrt(hedge @ forecasts @ hedge) < 8 * 2e-4).all()


def test_forgets_a_bad_price():
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.007, (320, 1)) + rng.normal(0, 0.007, (320, 10))
    clean = forecast_covariance(returns).iat[0, 0]
    returns[200:202, 0] = 4, -0.8
    assert forecast_covariance(returns).iat[0, 0] / clean == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("others", [["SPY"], ["SPY", "EEM", "XLE", "EWJ"]])
@pytest.mark.parametrize("jump", [[-0.004], [-0.03, 0.02, 0.01]], ids=["dividend", "depeg"])
def test_a_calm_assets_jump_is_not_taken_for_a_crash(others, jump):
    calm = np.random.default_rng(0).normal(0, 1e-4, 720)
    returns = np.column_stack([calm, load_etfs()[others].iloc[-1200:-480]])
    clean = forecast_covariance(returns, at=[701, 703, 720])
    returns[700 : 700 + len(jump), 0] = jump
    jumped = forecast_covariance(returns, at=[701, 703, 720])
    assert (np.sqrt(jumped[:, 1, 1] / clean[:, 1, 1]) < [2, 2, 1.15]).all()


def test_takes_gaps_and_old_flat_stretches_as_they_are():
    returns = load_stocks().loc["2010":"2015"].iloc[:, :6].copy()
    returns.iloc[300:450, 0] = 0
    returns.iloc[100::40, 1] = np.nan
    dates = returns.index[[250, 901, 1200]]
    for date, forecast in zip(dates, forecast_covariance(returns, at=dates), strict=True):
        earlier = returns[returns.index < date]
        assert forecast == pytest.approx(forecast_covariance(shared_dates(earlier)).to_numpy())
    with pytest.raises(ValueError, match="is flat for"):
        forecast_covariance(returns, at=returns.index[440])


def test_refuses_a_date_far_past_the_data():
    daily, monthly = load_etfs().loc["2015"], load_portfolios().loc[:"1960"]
    with pytest.raises(ValueError, match="asks for 2019-01-02, but returns ends on 2015-12-31"):
        forecast_covariance(daily, at=["2015-06-01", "2019-01-02"])
    with pytest.raises(ValueError, match="asks for row 900"):
        forecast_covariance(daily.to_numpy(), at=900)
    following = monthly.index[-1] + pd.offsets.MonthEnd(1)
    assert forecast_covariance(monthly, at=following).equals(forecast_covariance(monthly))


def test_one_assets_jump_does_not_inflate_the_others():
    returns = factor_market(300, 20)
    calm = forecast_covariance(returns).to_numpy()
    returns[-1, 0] = 5.0
    jumped = forecast_covariance(returns).to_numpy()
    assert (np.diag(jumped)[1:] < 2 * np.diag(calm)[1:]).all()


def test_a_cash_like_asset_stays_small_beside_shares():
    returns = factor_market(300, 10)
    returns[:, 0] = np.random.default_rng(0).normal(0, 1e-4, 300)
    assert forecast_covariance(returns).iat[0, 0] ** 0.5 == pytest.approx(1e-4, rel=0.5)


def test_survives_a_market_whose_average_never_moves():
    side = np.random.default_rng(0).normal(0, 0.01, 500)
    forecast = forecast_covariance(np.column_stack([side, -side]))
    assert np.linalg.eigvalsh(forecast).min() > 0
    assert forecast.iat[0, 0] == pytest.approx(1e-4, rel=0.5)


def test_a_closed_market_teaches_nothing():
    returns = factor_market(80, 5)
    with_holidays = np.insert(returns, [0, 30, 30, 80], 0, axis=0)
    assert forecast_covariance(with_holidays).equals(forecast_covariance(returns))


def test_dates_labels_and_row_order():
    returns = load_etfs().loc["2015-01":"2015-06"]
    wanted = forecast_covariance(returns.loc[:"2015-03-31"])
    assert wanted.index.equals(returns.columns) and wanted.columns.equals(returns.columns)
    awkward = returns.tz_localize("UTC").iloc[::-1]
    assert forecast_covariance(awkward, at="2015-04-01").equals(wanted)
    stack = forecast_covariance(awkward, at=["2015-07-06", "2015-04-01", "2015-03-31 12:00"])
    assert np.array_equal(stack, [forecast_covariance(returns), wanted, wanted])
    assert forecast_covariance(returns, at=[]).shape == (0, 17, 17)


def test_refuses_bad_input():
    returns = load_etfs().iloc[:300]
    with pytest.raises(ValueError, match="before 2008-01-04, and returns has 1"):
        forecast_covariance(returns, at=["2008-06-02", "2008-01-04"])
    with pytest.raises(ValueError, match="needs 2"):
        forecast_covariance(np.array([[0.01, 0.02]]))
    with pytest.raises(ValueError, match="horizon must be a whole number"):
        forecast_covariance(returns, horizon=0.5)
    with pytest.raises(ValueError, match="missing date"):
        forecast_covariance(returns.to_numpy(), at=[np.nan])
    with pytest.raises(ValueError, match="looks like prices"):
        forecast_covariance(100 * (1 + returns).cumprod())


def test_refuses_sizes_past_its_limits():
    with pytest.raises(ValueError, match="limit is 2,000"):
        forecast_covariance(factor_market(10, 2001))
    with pytest.raises(ValueError, match="limit is 800 at this size"):
        forecast_covariance(factor_market(10, 500), at=[10] * 801)
