"""The talk's posterior: a literal port to today's PyMC beside `fit_covariance`'s coordinates.

With the argument ``calibration``, and any price files after it, it measures the default model's
forecasts of risk instead. That takes a quarter of an hour, so `make bench` leaves it out.
"""

import sys
import time
from functools import partial

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from e2e_lib import diagnose, fit_covariance, load_etfs, load_stocks, read_returns, shared_dates

STEP = 0.1
CHAINS = 2


def literal_model(blocks: np.ndarray, steps: tuple[float, float] = (STEP, STEP)) -> pm.Model:
    """Two random walks from a flat start, and one multivariate normal for each block."""
    count, _, size = blocks.shape
    below = np.tril_indices(size, -1)
    with pm.Model() as model:
        # GaussianRandomWalk runs along the last axis, so time comes last.
        log_diagonal = pm.GaussianRandomWalk(
            "log_diagonal", sigma=steps[0], init_dist=pm.Flat.dist(), shape=(size, count)
        )
        below_diagonal = pm.GaussianRandomWalk(
            "below_diagonal", sigma=steps[1], init_dist=pm.Flat.dist(), shape=(len(below[0]), count)
        )
        factors = pt.exp(log_diagonal.T)[:, :, None] * np.eye(size)
        factors = factors[:, *below].set(below_diagonal.T)
        for k in range(count):
            pm.MvNormal(f"returns_{k}", mu=np.zeros(size), chol=factors[k], observed=blocks[k])
    return model


def compile_literal(blocks: np.ndarray, steps: tuple[float, float] = (STEP, STEP)):
    """Compile the port to start at the pooled sample covariance, which spares it a long search."""
    count, days, size = blocks.shape
    pooled = np.linalg.cholesky((blocks.mT @ blocks).mean(axis=0) / days)
    start = {
        "log_diagonal": np.outer(np.log(np.diag(pooled)), np.ones(count)),
        "below_diagonal": np.outer(pooled[np.tril_indices(size, -1)], np.ones(count)),
    }
    model = literal_model(blocks, steps)
    return nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())


def _timed(work, clock=time.process_time):
    start = clock()
    return work(), clock() - start


def report(assets: int = 17, count: int = 20, tune: int = 500, draws: int = 1000) -> str:
    returns = load_etfs().loc["2014-01-03":].iloc[: 30 * count, :assets]
    blocks = returns.to_numpy().reshape(count, 30, assets)
    names = ["log_diagonal", "below_diagonal"]

    talks = partial(fit_covariance, returns, "cholesky_walk", step=STEP, progress=False)
    talks = partial(talks, chains=CHAINS, require_convergence=False)
    _, our_compile = _timed(partial(talks, tune=10, draws=10))
    fit, our_time = _timed(partial(talks, tune=tune, draws=draws))
    our_time -= _timed(partial(diagnose, fit["posterior"]))[1]  # the port's time has no diagnostics
    ours, our_stats = fit["posterior"].to_dataset()[names], fit["sample_stats"]

    port, port_compile = _timed(lambda: compile_literal(blocks))
    trace, port_time = _timed(
        lambda: nutpie.sample(
            port, tune=tune, draws=draws, chains=CHAINS, seed=0, progress_bar=False
        )
    )
    theirs = trace["posterior"].to_dataset()[names]

    rows, rates = [], []
    for label, posterior, stats, compiling, sampling in [
        ("Literal port", theirs, trace["sample_stats"], port_compile, port_time),
        ("Ours", ours, our_stats, our_compile, our_time),
    ]:
        ess = diagnose(posterior)["least_ess"].min()
        rates.append(ess / sampling)
        rows.append(
            f"| {label} | {compiling:.0f} | {sampling:.1f} | {float(stats['n_steps'].mean()):.0f} "
            f"| {ess:.0f} | {rates[-1]:.2f} | {rates[-1] / rates[0]:.0f}x |"
        )
    a, b = ours["log_diagonal"].to_numpy(), theirs["log_diagonal"].to_numpy().swapaxes(2, 3)
    gap = np.sqrt(np.mean(((a.mean((0, 1)) - b.mean((0, 1))) / a.std((0, 1))) ** 2))

    whole = []
    for label, step in [("`step=0.1`", STEP), ("Learned steps", None)]:
        options = {"model": "cholesky_walk", "step": step, "progress": False}
        fit_covariance(returns, tune=10, draws=10, require_convergence=False, **options)
        fit, seconds = _timed(partial(fit_covariance, returns, **options), time.perf_counter)
        attrs = fit.attrs
        whole.append(
            f"| {label} | {seconds:.1f} | {attrs['worst_rhat']:.4f} | {attrs['least_ess']:.0f} "
            f"| {attrs['divergences']} |"
        )

    return "\n".join(
        [
            "## Sampling the talk's posterior",
            "",
            f"{assets} ETFs in {count} blocks of 30 days, with the prior as written. The literal "
            "port has one multivariate normal a block and starts at the pooled covariance. Both "
            f"run under nutpie for {CHAINS} chains of {tune} tuning and {draws} kept draws. The "
            "effective sample size (ESS) is the least bulk ESS of any entry of the Cholesky "
            "factors. Times are CPU seconds. Sampling includes tuning, and for ours the "
            "covariance matrices too. The port compiles for each shape of "
            "data, and ours once for all; both are quicker once cached.",
            "",
            "| | Compiling (s) | Sampling (s) | Gradients a draw | ESS | ESS a second | Ratio |",
            "|---|---|---|---|---|---|---|",
            *rows,
            "",
            f"The two posterior means of the log diagonal differ by {gap:.2f} posterior standard "
            "deviations (root mean square). A whole `fit_covariance` at its default length, "
            "compiled, with diagnostics:",
            "",
            "| Prior | Wall time (s) | Worst R-hat | Least ESS | Divergences |",
            "|---|---|---|---|---|",
            *whole,
        ]
    )


def calibration(returns) -> str:
    """Realised over forecast variance in every block of 30 days, fitted to the 600 before it."""
    short = {"draws": 20, "tune": 40, "chains": 2, "require_convergence": False, "progress": False}
    ratios = []
    for end in reversed(range(len(returns) - 30, 599, -30)):
        fit = fit_covariance(returns.iloc[end - 600 : end], **short)
        forecast = fit.posterior["next_covariance"].to_numpy().mean(axis=(0, 1))
        days, equal = returns.iloc[end : end + 30].to_numpy(), np.ones(len(forecast))
        portfolios = np.linalg.solve(forecast, equal), equal
        ratios.append([np.mean((days @ w) ** 2) / (w @ forecast @ w) for w in portfolios])
    least, equal = np.transpose(ratios)
    means = np.random.default_rng(0).choice(least, (4000, len(least))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return (
        f"| {len(least)} | {least.mean():.2f} ({low:.2f} to {high:.2f}) "
        f"| {np.median(least):.2f} | {equal.mean():.2f} |"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["calibration"]:
        markets = {
            "ETFs": load_etfs(),
            "74 stocks": load_stocks(count=74),
            "20 stocks": load_stocks(),
        }
        markets |= {path: shared_dates(read_returns(path, "prices")) for path in sys.argv[2:]}
        print("| Market | Blocks | Long-short, mean (95%) | Median | Equal weights, mean |")
        print("|---|---|---|---|---|")
        for name, returns in markets.items():
            print(f"| {name} {calibration(returns)}", flush=True)
    else:
        print(report())
