"""The code on the pages that the build does not run, with its results checked another way."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from e2e_lib import forecast_covariance, load_stocks, min_variance

ROOT = Path(__file__).parents[1]


def run_page(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    return names


@pytest.fixture(scope="module")
def page():
    return run_page("book/recipes.md")


def solved(page, held, most=None):
    mu, names = page["mu"], page["mu"].index
    cov = pd.DataFrame(page["risk"][page["today"]], page["R"].columns, page["R"].columns)
    w = cp.Variable(len(mu))
    traded, shares = cp.norm1(w - held[names].to_numpy()), page["sectors"][names].to_numpy() @ w
    gain = mu.to_numpy() @ w - 5 * cp.quad_form(w, cov.loc[names, names].to_numpy()) - 1e-3 * traded
    limits = [w >= 0, w <= 0.15, cp.sum(w) == 1, shares >= 0.1, shares <= 0.35]
    problem = cp.Problem(cp.Maximize(1e3 * gain), limits + ([traded <= most] if most else []))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    return pd.Series(w.value, names)


def test_the_monthly_portfolio_keeps_its_limits_and_ends_in_the_optimal_trades(page):
    history = page["record"].weights
    shares = history @ page["sectors"].T
    assert shares.min(axis=None) > 0.1 - 1e-9 and shares.max(axis=None) == pytest.approx(0.35)
    assert not history.loc["2018-07":, "GE"].any()
    expected = solved(page, page["held"])
    np.testing.assert_allclose(page["weights"][expected.index], expected, atol=1e-7)
    assert page["orders"]["Trade"].sum() == pytest.approx(0, abs=1e-9)


def test_the_signals_use_earlier_months_alone(page):
    last_month = page["R"].loc["2020-03-01"].drop("GE")
    assert page["X"].loc["2020-04-01", "Reversal"].idxmax() == last_month.idxmin()


def test_the_search_solves_the_problem_with_a_limit_on_turnover(page):
    expected = solved(page, page["equal"], most=0.2)
    assert (expected - page["equal"]).abs().sum() == pytest.approx(0.2)
    np.testing.assert_allclose(page["gentle"][expected.index], expected, atol=1e-6)


def test_the_pipeline_holds_the_filters_minimum_variance_portfolio(page):
    portfolio = page["portfolio"]
    expected = min_variance(forecast_covariance(page["daily"].loc[:"2020", portfolio.assets]))
    np.testing.assert_allclose(portfolio.weights, expected, atol=1e-3)


def test_one_predictive_draw_in_a_hundred_breaches_the_value_at_risk(page):
    shocks = np.random.default_rng(0).standard_normal((200, len(page["volatility"])))
    assert np.mean(shocks * page["volatility"] < -page["at_risk"]) == pytest.approx(0.01, rel=0.05)


def test_the_recipe_for_ones_own_prices_takes_stocks_beside_a_coin(tmp_path, monkeypatch):
    prices = (1 + load_stocks().loc["2019":"2021"].iloc[:, :3]).cumprod().asfreq("D")
    prices["Coin"] = np.exp(np.random.default_rng(0).normal(0, 0.03, len(prices)).cumsum())
    prices.to_csv(tmp_path / "prices.csv")
    monkeypatch.chdir(tmp_path)
    result = run_page("book/own_data.md")["result"]
    np.testing.assert_allclose(result.weights["Equal weights"], 0.25)
    assert (result.weights["Filter"].mean() > 0.01).sum() > 2
    scored = result.log_likelihood["Filter"].dropna().index
    assert scored.day_of_week.max() == 4 and result.periods_per_year == 365
