"""Every public function on a small input, a large one and one ten times larger."""

import io
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import e2e_lib as e2e
from benchmarks.timing import best_time

Call = Callable[[], object]
RNG = np.random.default_rng(0)
FOLDER = TemporaryDirectory()


def market(days: int, assets: int) -> pd.DataFrame:
    returns = 0.01 * (RNG.standard_normal((days, 1)) + RNG.standard_normal((days, assets)))
    return pd.DataFrame(returns, pd.bdate_range(end="2020-12-31", periods=days)).add_prefix("A")


def covariance(assets: int) -> np.ndarray:
    return np.cov(market(3 * assets, assets), rowvar=False)


def call(name: str, *arguments: object, **options: object) -> Call:
    """The name is looked up inside the call, so that the first call pays for its import."""
    return lambda: getattr(e2e, name)(*arguments, **options)


def on_panel(name: str, keyword: str) -> Callable[[int], Call]:
    return lambda T: call(name, **e2e.char_panel(T=T), **{keyword: np.full(4, 1e-3)})


def least_squares(T: int) -> Call:
    return call("least_squares", *e2e.char_panel(T=T).values())


def portfolio_layer(N: int) -> Call:
    loadings, mu = 0.01 * RNG.standard_normal((N, 5)), 1e-3 * RNG.standard_normal((64, N))

    def work() -> None:
        import torch

        layer = e2e.PortfolioLayer(loadings, np.full(N, 9e-4), cost=5e-4, lower=-0.1, upper=0.1)
        layer(torch.tensor(mu, requires_grad=True)).square().sum().backward()

    return work


def qp_layer(batch: int) -> Call:
    Q, mu = 1e4 * covariance(30), RNG.standard_normal((batch, 30))

    def work() -> None:
        import torch

        limits = {"G": -torch.eye(30), "h": torch.zeros(30)}
        forecast = torch.tensor(mu, requires_grad=True)
        e2e.qp_layer(torch.tensor(Q), forecast, **limits).square().sum().backward()

    return work


def read_returns(days: int) -> Call:
    path = Path(FOLDER.name, "prices.csv")
    (100 * (1 + market(days, 100)).cumprod()).to_csv(path, float_format="%.6g")
    return call("read_returns", path, "prices")


def rebalance(days: int) -> Call:
    returns = market(days, 50)
    return call("rebalance", returns, pd.DataFrame(0.02, returns.index[::21], returns.columns))


def walk_forward(days: int) -> Call:
    returns = market(days, 20)
    return lambda: e2e.walk_forward(returns, {"Sample": e2e.sample_covariance}).summary()


def diagnose(unknowns: int) -> Call:
    import xarray as xr

    draws = RNG.standard_normal((4, 1000, unknowns))
    return call("diagnose", xr.Dataset({"x": (("chain", "draw", "i"), draws)}))


DAYS, PERIODS = (500, 2_500, 25_000), (300, 1_500, 15_000)
# name: (what the size counts, the three sizes, the call for a size)
CASES: dict[str, tuple[str, tuple[int, ...], Callable[[int], Call]]] = {
    "char_panel": ("periods", PERIODS, lambda T: call("char_panel", T=T)),
    "mv_layer": ("names", (100, 10**5, 10**6), lambda N: call("mv_layer", *np.ones((2, N)), 5e-4)),
    "run": ("periods", PERIODS, on_panel("run", "b")),
    "backtest": ("periods", PERIODS, on_panel("backtest", "b")),
    "least_squares": ("periods", PERIODS, least_squares),
    "train_decision": ("periods", PERIODS, on_panel("train_decision", "init")),
    "chapter_comparison": ("pairs", (2, 5, 50), lambda n: call("chapter_comparison", pairs=n)),
    "PortfolioLayer": ("names, batch 64", (20, 2_000, 20_000), portfolio_layer),
    "qp_layer": ("problems of 30", (1, 200, 2_000), qp_layer),
    "min_variance": (
        "matrices of 17",
        (1, 10**4, 10**5),
        lambda n: call("min_variance", np.tile(covariance(17), (n, 1, 1))),
    ),
    "sample_covariance": ("days of 100", DAYS, lambda T: call("sample_covariance", market(T, 100))),
    "forecast_covariance": (
        "days of 20",
        DAYS,
        lambda T: call("forecast_covariance", market(T, 20)),
    ),
    "fit_covariance": (
        "days of 5",
        (90, 300, 3_000),
        lambda T: call("fit_covariance", market(T, 5), progress=False),
    ),
    "diagnose": ("unknowns", (10, 500, 5_000), diagnose),
    "walk_forward": ("days of 20", DAYS, walk_forward),
    "rebalance": ("days of 50", DAYS, rebalance),
    "drift": ("days of 50", DAYS, lambda T: call("drift", np.full(50, 0.02), market(T, 50).values)),
    "block_bootstrap": ("days", DAYS, lambda T: call("block_bootstrap", market(T, 2))),
    "sharpe": ("days", DAYS, lambda T: call("sharpe", market(T, 1)["A0"])),
    "mean_interval": ("pairs", DAYS, lambda T: call("mean_interval", market(T, 5))),
    "read_returns": ("days of 100", DAYS, read_returns),
    "load_etfs": ("", (1,), lambda _: call("load_etfs")),
    "load_stocks": ("", (1,), lambda _: call("load_stocks")),
    "load_portfolios": ("", (1,), lambda _: call("load_portfolios")),
}


def seconds(value: float) -> str:
    return f"{value:.1f} s" if value >= 1 else f"{float(f'{1e3 * value:.2g}'):g} ms"


def warm_time(work: Call) -> float:
    work()
    return best_time(work, 0.5)


def row(name: str) -> str:
    unit, sizes, prepare = CASES[name]
    work, start = prepare(sizes[0]), time.perf_counter()
    with redirect_stdout(io.StringIO()):
        work()
        times = [time.perf_counter() - start] + [warm_time(prepare(n)) for n in sizes]
    cells = [*map(seconds, times), "", ""][:4]
    counted = " / ".join(f"{size:,}" for size in sizes) + f" {unit}" if unit else ""
    return f"| `{name}` | {counted} | " + " | ".join(cells) + " |"


def report() -> str:
    def command(*arguments: str) -> str:
        line = [sys.executable, *arguments]
        return seconds(best_time(lambda: subprocess.run(line, check=True, capture_output=True)))

    rows = [
        subprocess.check_output([sys.executable, "-m", __spec__.name, name], text=True).strip()
        for name in CASES
    ]
    cli = ("-m", "e2e_lib.course.cli")
    return "\n".join(
        [
            "## Every function, at three sizes\n",
            "Each row is timed in a new process with warm compile caches. The first call, on the "
            "small input, includes importing what the function needs. The layers' times include "
            "the backward pass, and `chapter_comparison` stands for `compare`, which it calls.\n",
            "| Function | Sizes | First call | Small | Large | Ten times larger |",
            "|---|---|--:|--:|--:|--:|",
            *rows,
            f"\nStarting Python included, `import e2e_lib` takes {command('-c', 'import e2e_lib')}"
            f", `e2e --help` {command(*cli, '--help')} and `e2e reproduce` "
            f"{command(*cli, 'reproduce')}.",
        ]
    )


if __name__ == "__main__":
    print(row(sys.argv[1]) if sys.argv[1:] else report())
