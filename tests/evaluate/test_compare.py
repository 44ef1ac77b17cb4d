from functools import partial

import joblib
import numpy as np
import pytest
import torch
from scipy import stats

from e2e_lib import (
    PortfolioLayer,
    char_panel,
    compare,
    least_squares,
    mean_interval,
    run,
    train_decision,
)
from e2e_lib.course.experiment import METHODS, all_names
from e2e_lib.evaluate.compare import ALIGNED

WORLD = partial(char_panel, T=120, N=20)


@pytest.fixture(scope="module")
def result():
    return compare(METHODS, WORLD, pairs=4)


def test_each_pair_trains_on_one_seed_and_tests_on_the_next():
    longer = partial(WORLD, T=150)
    settings = {"test_world": longer, "baseline": "a", "policies": {"b": "ppp"}, "cost": 0.001}
    result = compare({"a": all_names, "b": all_names}, WORLD, 2, first_seed=7, **settings)
    fit = all_names(WORLD(9))
    assert np.array_equal(result.fits["a"][1], fit)
    assert result.net.loc[1, "a"] == run(fit, **longer(10), cost=0.001)["net"]
    assert result.net.loc[1, "b"] == run(fit, **longer(10), cost=0.001, policy="ppp")["net"]


def test_a_layer_may_come_from_the_call_or_from_the_world():
    layer = PortfolioLayer(np.zeros((10, 1)), np.full(10, 1e-3), cost=1e-4, upper=0.05)
    expected = run(all_names(WORLD(0)), **WORLD(1), policy=layer)["net"]
    study = partial(compare, {"a": all_names}, pairs=2, baseline="a")
    assert study(WORLD, policy=layer).net.loc[0, "a"] == expected
    assert study(lambda seed: WORLD(seed) | {"policy": layer}).net.loc[0, "a"] == expected


def test_the_interval_is_that_of_a_paired_t_test(result):
    test = stats.ttest_rel(result.net["Decision-focused"], result.net[ALIGNED])
    row = result.table(level=0.9).loc["Decision-focused"]
    assert (row["Gap, low"], row["Gap, high"]) == pytest.approx(test.confidence_interval(0.9))


def test_worker_processes_give_the_same_numbers(result):
    assert compare(METHODS, WORLD, pairs=4, n_jobs=2).net.equals(result.net)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_give_the_same_numbers_for_a_layer_and_a_module(backend):
    layer = PortfolioLayer(np.full((10, 1), 0.01), 1e-3, cost=1e-4, upper=0.05)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        parts = torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1)
    train = partial(train_decision, epochs=3, window=40)
    methods = {
        "layer": lambda panel: train(**panel, init=all_names(panel), policy=layer),
        "module": lambda panel: train(**panel, init=torch.nn.Sequential(*parts)),
    }
    study = partial(compare, methods, WORLD, 4, baseline="layer", policies={"layer": layer})
    with joblib.parallel_config(backend=backend, n_jobs=2):
        shared = study()
    assert shared.net.equals(study().net)


def test_a_dask_cluster_gives_the_same_numbers(result):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    local["scheduler_kwargs"] = {"dashboard": False}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
        distributed.get_task_stream(client) as stream,
        joblib.parallel_config(backend="dask"),
    ):
        on_cluster = compare(METHODS, WORLD, pairs=4)
    assert stream.data, "no task reached the cluster"
    assert on_cluster.net.equals(result.net)


def test_labels_stay_text_in_html():
    result = compare({"<b>": all_names}, WORLD, 2, baseline="<b>")
    assert "&lt;b&gt;" in result._repr_html_()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": 1}, "pairs"),
        ({"pairs": 10**9}, "limit"),
        ({"baseline": "absent"}, "baseline"),
        ({"policies": {"absent": "ppp"}}, "policies"),
        ({"world": WORLD(0)}, "functions from a seed"),
        ({"world": lambda seed: {}}, "world must return"),
        ({"methods": {ALIGNED: lambda panel: np.zeros(4)}}, "trained on seed 0.*zero variance"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"methods": METHODS, "world": WORLD, **change})


def test_an_interval_counts_no_missing_sample():
    assert mean_interval([1.0, 2.0, 3.0]).at[0, "se"] == pytest.approx(stats.sem([1, 2, 3]))
    for samples in ([1.0, 2.0, np.nan], [1.0]):
        with pytest.raises(ValueError, match="samples"):
            mean_interval(samples)


def test_a_method_that_edits_its_panel_spoils_no_other_and_the_first_is_the_baseline():
    def flipping(panel):
        panel["X"] *= -1
        return least_squares(**panel)

    methods = {"flips": flipping, "plain": lambda panel: least_squares(**panel)}
    result = compare(methods, lambda seed: char_panel(seed, T=60, N=10), pairs=3)
    np.testing.assert_allclose(result.fits["plain"][0], least_squares(**char_panel(0, 60, 10)))
    gap = result.differences().loc["Net Sharpe", "plain"]
    assert gap.tolist() == result.gaps("flips").loc["plain", ["mean", "low", "high"]].tolist()
