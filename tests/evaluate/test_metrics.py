import statistics

import numpy as np
import pandas as pd
import pytest

from e2e_lib import sharpe


def test_sharpe_uses_the_population_spread():
    returns = [0.02, -0.01, 0.005, 0.03]
    weekly = statistics.mean(returns) / statistics.pstdev(returns)
    assert sharpe(returns) == pytest.approx(weekly * 52**0.5)
    assert sharpe(returns, periods_per_year=1) == pytest.approx(weekly)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 0, 0],), "zero variance"),
        (([0.1] * 7,), "zero variance"),
        (([0.1],), "at least 2"),
        (([0.1, np.nan],), r"returns\[1\]"),
        ((np.ones((2, 2, 2)),), "shape"),
        (([0.1, 0.2], 0), "periods_per_year"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sharpe(*arguments)


@pytest.mark.parametrize(("spacing", "count"), [("B", 252), ("W", 52), ("ME", 12)])
def test_dates_set_the_frequency_unless_it_is_given(spacing, count):
    values = np.random.default_rng(0).normal(0, 0.01, 40)
    dated = pd.Series(values, pd.date_range("2020", periods=40, freq=spacing))
    assert sharpe(dated[::-1]) == pytest.approx(sharpe(values, count))
    assert sharpe(dated, 52) == sharpe(values) == sharpe(pd.Series(values))


@pytest.mark.parametrize("level", [100, 0.2, 1e-5])
def test_prices_of_any_size_have_no_sharpe_ratio(level):
    with pytest.raises(ValueError, match="look like prices"):
        sharpe(level * np.array([1, 1.012, 0.995, 1.02, 1.01, 1.03]))


@pytest.mark.parametrize("rate", [1e-4, 1e-6, -1e-5])
def test_cash_has_no_sharpe_ratio(rate):
    with pytest.raises(ValueError, match="variance"):
        sharpe(pd.Series(100 * (1 + rate) ** np.arange(300)).pct_change().dropna())


def test_a_table_gets_a_ratio_for_each_column():
    table = pd.DataFrame({"a": [0.03, -0.01], "b": [0.01, 0.03]})
    assert sharpe(table, 4).to_dict() == pytest.approx({"a": 1, "b": 4})
    assert sharpe(table.to_numpy(), 4) == pytest.approx([1, 4])
