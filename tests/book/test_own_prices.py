"""Every notebook that offers PRICE_FILE runs on a reader's file, gaps and all."""

import re

import numpy as np
import pandas as pd
import pytest

from e2e_lib.course.site import sources

PAGES = [p for p in sources.notebook_names() if "\nPRICE_FILE = " in sources.source_text(p)]
WATCH_THE_FILE = """
import sys

@sys.addaudithook
def watch(event, arguments):
    if event == "open" and str(arguments[0]).endswith("prices.csv"):
        print("opened the prices")

"""


def invented_prices():
    """Nine years of six assets, with holidays, a halt and a late listing."""
    rng = np.random.default_rng(0)
    dates = pd.bdate_range("2012-01-02", "2020-12-31", name="Date")
    mood = np.exp(0.4 * np.sin(np.arange(len(dates)) / 90))[:, None]
    shocks = rng.normal(size=(len(dates), 6)) + rng.normal(size=(len(dates), 1))
    returns = 3e-4 + mood * shocks * np.linspace(0.006, 0.012, 6)
    prices = pd.DataFrame(50 * np.cumprod(1 + returns, axis=0), dates, list("UVWXYZ"))
    prices.iloc[20::61, 1] = np.nan
    prices.iloc[-200:-188, 2] = np.nan
    prices.iloc[:150, 5] = np.nan
    return prices.round(4)


def test_the_search_finds_the_capstone():
    assert "capstone" in PAGES


@pytest.mark.parametrize("page", PAGES)
def test_a_notebook_runs_on_a_file_with_gaps(page, tmp_path, run_script):
    invented_prices().to_csv(tmp_path / "prices.csv")
    cells = sources.split_solutions(sources.parse(sources.source_text(page)))
    code = "\n".join(c.source for c, solution in cells if c.cell_type == "code" and not solution)
    code, changed = re.subn(r"^PRICE_FILE = None", 'PRICE_FILE = "prices.csv"', code, flags=re.M)
    assert changed == 1
    assert "opened the prices" in run_script(WATCH_THE_FILE + code)
