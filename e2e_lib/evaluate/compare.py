"""A paired comparison of methods over independent train-test pairs."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import stdtrit
from tqdm.auto import tqdm

from e2e_lib._inputs import check_size, finite_array, whole_number
from e2e_lib.evaluate.backtest import run
from e2e_lib.evaluate.record import gap_table, one_of

ALIGNED = "Least squares, tradeable names"
MAX_PAIRS = 1_000_000  # every fit is kept
KEYS = ["X", "R", "tradeable"]

Panel = dict[str, Any]
World = Callable[[int], Panel]
Method = Callable[[Panel], Any]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The test results of `compare`.

    Attributes
    ----------
    net, gross, turnover : DataFrame
        One row a pair and one column a method.
    fits : dict
        For each method, its fit on each pair's training panel.
    baseline : str
        The method that gaps are measured from.

    Examples
    --------
    >>> net = pd.DataFrame({"old": [1.0, 1.2, 0.8], "new": [1.1, 1.4, 1.1]})
    >>> result = Comparison(net, net, net, {"old": [], "new": []}, baseline="old")
    >>> result.gaps().loc["new", ["mean", "sd"]].round(2).tolist()
    [0.2, 0.1]
    """

    net: pd.DataFrame
    gross: pd.DataFrame
    turnover: pd.DataFrame
    fits: dict[str, list[Any]]
    baseline: str

    def gaps(self, baseline: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each method's net Sharpe ratio less the baseline's, pair by pair.

        The columns are those of `mean_interval`: ``mean``, ``sd``, ``se``, ``low``, ``high``.
        """
        return self._paired(self.net, baseline, level)

    def differences(self, baseline: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each method's measures less the baseline's, laid out as `WalkForward.differences` is."""
        measures = {"Net Sharpe": self.net, "Gross Sharpe": self.gross, "Turnover": self.turnover}
        gaps = {name: self._paired(each, baseline, level) for name, each in measures.items()}
        ends = [[gap[end] for gap in gaps.values()] for end in ("mean", "low", "high")]
        baseline = self.baseline if baseline is None else baseline
        return gap_table(ends, list(gaps), self.net.columns, baseline)

    def table(self, baseline: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Means over pairs, the spread of net Sharpe, and the gap with its confidence interval."""
        gaps = self.gaps(baseline, level)
        columns = {
            "Net Sharpe": self.net.mean(),
            "s.d.": self.net.std(),
            "Gross Sharpe": self.gross.mean(),
            "Turnover": self.turnover.mean(),
            "Gap": gaps["mean"],
            "Gap, low": gaps["low"],
            "Gap, high": gaps["high"],
        }
        return pd.DataFrame(columns)

    def _paired(self, scores: pd.DataFrame, baseline: str | None, level: float) -> pd.DataFrame:
        baseline = one_of("baseline", self.baseline if baseline is None else baseline, self.fits)
        return mean_interval(scores.sub(scores[baseline], axis=0), level)

    def __repr__(self) -> str:
        return self.table().to_string(float_format="{:z.2f}".format)

    def _repr_html_(self) -> str:
        return self.table().to_html(float_format="{:z.2f}".format)


def mean_interval(samples: Any, level: float = 0.95) -> pd.DataFrame:
    """Each column's mean, s.d., standard error and Student-t confidence interval for the mean.

    Examples
    --------
    >>> mean_interval(pd.DataFrame({"gap": [1.0, 2.0, 3.0]})).round(2)
         mean   sd    se   low  high
    gap   2.0  1.0  0.58 -0.48  4.48
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    samples = pd.DataFrame(samples)
    if len(finite_array("samples", samples)) < 2:
        raise ValueError(f"samples must have at least 2 rows, not {len(samples)}")
    mean, sd = samples.mean(), samples.std()
    se = sd / np.sqrt(len(samples))
    reach = stdtrit(len(samples) - 1, (1 + level) / 2) * se
    return pd.DataFrame(
        {"mean": mean, "sd": sd, "se": se, "low": mean - reach, "high": mean + reach}
    )


def compare(
    methods: Mapping[str, Method],
    world: World,
    pairs: int = 5,
    *,
    test_world: World | None = None,
    baseline: str | None = None,
    policy: Any = "mv",
    policies: Mapping[str, Any] | None = None,
    first_seed: int = 0,
    n_jobs: int | None = None,
    **settings: Any,
) -> Comparison:
    """Fit every method on each training panel, and trade it on an independent test panel.

    Pair ``s`` trains on seed ``first_seed + 2 * s`` and tests on the next seed. All methods see
    the same panels, so the luck of a panel cancels in the gaps between them. A pair depends on
    its seeds alone, so the number of workers does not change the result. To run on a cluster,
    call this inside ``joblib.parallel_config(backend="dask")``.

    Parameters
    ----------
    methods : dict
        From a label to a function that takes a training panel and returns a fit for `run`.
        Each gets a copy of its own. One that draws random numbers, as building a network does,
        must seed them itself.
    world : function
        From a seed to a panel: a dict of ``"X"``, ``"R"``, ``"tradeable"`` and anything else
        that the methods need.
    pairs : int
        From 2, the fewest that have a spread, to a million. The Quant Book uses 5.
    test_world : function, optional
        Makes the test panels, if they differ from the training panels, say in length.
    baseline : str, optional
        The method that gaps are measured from. By default it is the one labelled
        "Least squares, tradeable names", or else the first.
    policy : "mv", "ppp" or PortfolioLayer
        How the fits are traded. A test panel with a ``"policy"`` of its own is traded by that.
    policies : dict, optional
        From a label to a policy, for methods that are traded differently from the rest.
    first_seed : int
        Use one range of seeds to choose settings, and another to report results.
    n_jobs : int, optional
        Workers, as in joblib: one, unless ``parallel_config`` says otherwise; -1 is every core.
    **settings
        Passed to `run`: ``cost``, ``gamma``, ``sigma``, ``drift``, ``periods_per_year``.

    Returns
    -------
    Comparison
        It displays as its ``table()``; `plot_comparison` draws it.

    Examples
    --------
    >>> from e2e_lib import char_panel, least_squares
    >>> methods = {
    ...     "all": lambda p: least_squares(p["X"], p["R"]),
    ...     "aligned": lambda p: least_squares(p["X"], p["R"], p["tradeable"]),
    ... }
    >>> result = compare(methods, char_panel, pairs=3, baseline="aligned")
    >>> bool(result.gaps().loc["all", "high"] < 0)
    True
    """
    test_world, policies = world if test_world is None else test_world, policies or {}
    baseline = _checked(methods, (world, test_world), baseline, policies, pairs)

    def one_pair(seed: int) -> dict[str, dict[str, Any]]:
        train, test, results = world(seed), test_world(seed + 1), {}
        if not all(isinstance(p, Mapping) and set(KEYS) <= set(p) for p in (train, test)):
            raise ValueError(f"world must return a dict with the keys {KEYS}")
        # The methods' copies take turns in the same memory, as fresh memory costs more than a fit.
        arrays = [(x, np.empty_like(x)) for x in train.values() if type(x) is np.ndarray]
        for label, method in methods.items():
            for array, spare in arrays:
                spare[...] = array
            traded_by = policies.get(label, test.get("policy", policy))
            try:
                fit = method(copy.deepcopy(train, {id(array): spare for array, spare in arrays}))
                scores = run(fit, **{key: test[key] for key in KEYS}, policy=traded_by, **settings)
            except ValueError as error:
                raise ValueError(f"{label!r}, trained on seed {seed}: {error}") from error
            results[label] = {"fit": fit, **scores}
        return results

    seeds = range(whole_number("first_seed", first_seed, 0), first_seed + 2 * pairs, 2)
    finished = Parallel(n_jobs=n_jobs, return_as="generator")(map(delayed(one_pair), seeds))
    results = list(tqdm(finished, "Pairs", total=pairs, unit="pair", delay=1, leave=False))
    *scores, fits = (
        {label: [pair[label][part] for pair in results] for label in methods}
        for part in ("net", "gross", "turnover", "fit")
    )
    net, gross, turnover = (pd.DataFrame(each).rename_axis("pair") for each in scores)
    return Comparison(net, gross, turnover, fits, baseline)


def _checked(methods: Any, worlds: Any, baseline: Any, policies: Any, pairs: int) -> str:
    """Refuse what `compare` could not run, and name the baseline."""
    if not isinstance(methods, Mapping) or not methods or not all(map(callable, methods.values())):
        raise ValueError("methods must be a dict from labels to functions of a training panel")
    if not all(map(callable, worlds)):
        raise ValueError("world and test_world must be functions from a seed to a panel")
    check_size("pairs", whole_number("pairs", pairs, 2), MAX_PAIRS)
    for label in policies:
        one_of("each key of policies", label, methods)
    default = ALIGNED if ALIGNED in methods else None
    return one_of("baseline", default if baseline is None else baseline, methods)
