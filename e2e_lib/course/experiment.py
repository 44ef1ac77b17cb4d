"""The Quant Book's experiment, defined once: five methods, on ample data and on little."""

from functools import partial

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.data.panel import TRADEABLE_SIGNAL, char_panel
from e2e_lib.evaluate.compare import ALIGNED, Comparison, Method, Panel, compare
from e2e_lib.learn.regression import least_squares
from e2e_lib.learn.trainer import train_decision

# The start of each method's keys among the Quant Book's printed figures.
KEYS = {
    "Least squares, all names": "ls_all",
    ALIGNED: "ls_tradeable",
    "Decision-focused": "decision",
    "Parametric policy": "policy",
    "True coefficients": "truth",
}


def all_names(panel: Panel) -> Floats:
    return least_squares(panel["X"], panel["R"])


def tradeable_names(panel: Panel) -> Floats:
    return least_squares(panel["X"], panel["R"], panel["tradeable"])


def end_to_end(panel: Panel, policy: str = "mv") -> Floats:
    return train_decision(**panel, init=all_names(panel), policy=policy)


def true_coefficients(panel: Panel) -> Floats:
    return TRADEABLE_SIGNAL * np.eye(panel["X"].shape[2])[1]


METHODS: dict[str, Method] = {
    "Least squares, all names": all_names,
    ALIGNED: tradeable_names,
    "Decision-focused": end_to_end,
    "Parametric policy": partial(end_to_end, policy="ppp"),
    "True coefficients": true_coefficients,
}


def chapter_comparison(pairs: int = 5, *, small_sample: bool = False) -> Comparison:
    """Compare the Quant Book's five methods, with its settings and seeds.

    Parameters
    ----------
    pairs : int
        Train-test pairs. The first five are the Quant Book's.
    small_sample : bool
        Train on 300 periods, not 1500, with 16 more useless characteristics (section 22.5).

    Returns
    -------
    Comparison

    Examples
    --------
    >>> chapter_comparison(pairs=2).net.shape
    (2, 5)
    """
    test_world = partial(char_panel, n_noise=16 if small_sample else 0)
    world = partial(test_world, T=300 if small_sample else 1500)
    policies = {"Parametric policy": "ppp"}
    return compare(METHODS, world, pairs, test_world=test_world, policies=policies)


def table_figures(comparison: Comparison) -> dict[str, float]:
    """The cells of Table 22.1, under the names of the printed figures they should match."""
    columns = {"net": "Net Sharpe", "sd": "s.d.", "gross": "Gross Sharpe", "turnover": "Turnover"}
    table = comparison.table()
    return {
        f"chapter:{key}.{name}": table.loc[label, column]
        for label, key in KEYS.items()
        for name, column in columns.items()
    }
