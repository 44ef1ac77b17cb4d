"""The posterior of a covariance matrix that changes from one block of days to the next."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from e2e_lib._inputs import Floats, whole_number
from e2e_lib._market import shared_dates
from e2e_lib.risk.sampled import cholesky_walk, layouts, nuts
from e2e_lib.risk.sampled.diagnostics import diagnose
from e2e_lib.risk.sampled.ordinary import ordinary_moves, pooled_correlation
from e2e_lib.risk.sampled.structured import structured

# The draws in each chain with which each model usually converges.
MODELS = dict(volatility_correlation=900, principal_components=900, block=900)
MODELS |= dict(gaussian_process=1200, cholesky_walk=1200)
TUNE = 150
MAX_RHAT, MIN_ESS = 1.01, 400
MIN_BLOCKS, MAX_BLOCKS, MAX_ASSETS = 3, 1000, 100
MAX_VALUES = 500_000_000  # entries of posterior["covariance"]: 4 GB


class ConvergenceError(RuntimeError):
    """The chains cannot be trusted. The attribute ``fit`` holds them, for inspection.

    Examples
    --------
    >>> from e2e_lib import load_etfs
    >>> returns = load_etfs()[["SPY", "XLE", "XLU"]].tail(180)
    >>> try:
    ...     fit_covariance(returns, model="cholesky_walk", draws=20, progress=False)
    ... except ConvergenceError as error:
    ...     print(error.fit.attrs["least_ess"] > 400)
    False
    """

    fit: xr.DataTree


def fit_covariance(
    returns: Any,
    model: str = "volatility_correlation",
    block: int = 30,
    step: float | tuple[float, float] | None = None,
    seed: int = 0,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    require_convergence: bool = True,
    progress: bool = True,
    components: int | None = None,
    groups: Any = None,
) -> xr.DataTree:
    r"""Sample the posterior of a covariance matrix that changes from block to block.

    Returns in block :math:`k` are independent draws from :math:`N(0, \Sigma_k)`, and `model`
    says how :math:`\Sigma_k` moves. Every block's posterior has seen all the data, later blocks
    included: trade on ``next_covariance``, never on ``covariance``. Use this function for error
    bars on risk; for a forecast at many dates, or of many assets, use ``forecast_covariance``.

    Parameters
    ----------
    returns : DataFrame or array of shape (days, assets)
        Decimal returns, with their ordinary gaps: the fit uses the dates that all the assets
        share, and compounds moves over a closure into the next such date. Days that do not fill
        a block are dropped from the oldest end, so that the last block is current.
    model : str
        ``"volatility_correlation"``
            Each asset's volatility takes a random walk, and one more walk moves all the
            correlations. It is the default because it follows each asset, has parameters that
            can be read, and copes with long histories.
        ``"gaussian_process"``
            The same paths under a Gaussian process, which reverts to a level.
        ``"principal_components"``
            Only the leading principal components move apart from the rest. With so few paths,
            it gives a long-short optimiser the least noise to bet on.
        ``"block"``
            Groups of assets move together.
        ``"cholesky_walk"``
            The talk's model: each entry of the Cholesky factor takes a random walk. It alone
            depends on the assets' order.
    block : int
        Days in a block; the default is the talk's. A given `step` needs a day for each asset.
    step : float or pair of floats, optional
        For ``"cholesky_walk"``, the standard deviation of the walk's steps, or one for the log
        diagonal and one for the entries below it, in the units of `returns`. ``step=0.1`` is
        the talk's prior as written, which inflates daily variances two to four times. If it
        is left out the steps are learned. Only a given step makes a result depend on the units.
    seed : int
        The same seed gives the same draws on the same machine.
    draws, tune : int, optional
        Draws kept, and draws spent on tuning, in each chain. By default the model chooses, and
        a run that falls short is repeated once, twice as long and with smaller steps.
    chains : int
        Chains, which run side by side.
    require_convergence : bool
        If False, return the first run whatever its diagnostics: for rough, quick refits.
    progress : bool
        Whether to say when it is compiling, and show a bar while it samples. Ctrl-C stops either.
    components : int, optional
        For ``"principal_components"``: how many move apart, fewer than the assets; 3 by default.
    groups : mapping or sequence, optional
        For ``"block"``: each asset's group. By default assets are clustered by their correlations.

    Returns
    -------
    DataTree
        ``posterior["covariance"]`` has dimensions (chain, draw, block, asset, other_asset), with
        each block labelled by its last date. ``posterior["next_covariance"]`` is the predictive
        distribution for the block after the last. ``diagnostics`` has each variable's R-hat and
        effective sample size, ``sample_stats`` the sampler's record, and ``attrs`` holds
        ``converged``, ``worst_rhat``, ``least_ess``, ``divergences`` and ``risk_multiple``. All
        models but the Cholesky walk add each block's ``volatility`` and ``mean_correlation`` to
        the posterior, and the ``step`` of each kind of path.

    Raises
    ------
    ConvergenceError
        Unless every R-hat is under 1.01, every bulk effective sample size is over 400 and no
        transition diverged.

    Notes
    -----
    The first fit after installing compiles for some seconds, once for all shapes of data. A fit
    takes up to 100 assets and 1000 blocks, and the draws of ``covariance`` may hold 500 million
    numbers: with the defaults, 17 assets for 50 years or 74 assets in 25 blocks.

    A given `step` fits the returns as they are. Otherwise some parts, such as each asset's scale,
    are taken from the fitted days as if they were known, which narrows intervals a little. And
    one asset's return beyond five standard deviations, on a day when the others are quiet, is a
    jump: it adds to that asset's variance alone, in its block and on average in the forecast.

    An optimiser buys the assets whose calm is least likely to last. So all models but the Cholesky
    walk replay their long-short minimum-variance portfolios over the fitted blocks, and multiply
    that portfolio's forecast variance by the ``risk_multiple`` found, if it is above 1. This adds
    one number to every entry of ``next_covariance``, which moves no fully invested
    minimum-variance portfolio. It aims at the average over calm blocks and crashes, so most blocks
    are calmer than forecast. "Better models of changing risk" derives and tests it.

    Examples
    --------
    >>> from e2e_lib import load_etfs
    >>> returns = load_etfs()[["SPY", "XLE", "XLU"]].tail(180)
    >>> fit = fit_covariance(returns, model="cholesky_walk", progress=False)
    >>> fit.posterior["covariance"].shape[2:], fit.attrs["converged"]
    ((6, 3, 3), True)
    """
    blocks, dates, assets = _cut_into_blocks(returns, whole_number("block", block, 2))
    posterior, jumps = _build(model, blocks, assets, step, components, groups)
    may_repeat = require_convergence and draws is None and tune is None
    draws = whole_number("draws", MODELS[model] if draws is None else draws, 10)
    tune = whole_number("tune", TUNE if tune is None else tune, 10)
    chains = whole_number("chains", chains, 2)
    if draws > (room := MAX_VALUES // (chains * len(dates) * len(assets) ** 2)):
        raise ValueError(
            f"{chains} chains of {draws:,} draws of {len(dates)} blocks of {len(assets)} assets "
            f"are above the limit of {MAX_VALUES:,} numbers: pass fewer days, assets or draws, "
            "lengthen the block, or use forecast_covariance"
        )
    compiled = nuts.for_nutpie(posterior, progress)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    coords = {"block": dates, "asset": assets, "other_asset": assets, **posterior.coords}
    coords = {dim: pd.Index(labels, name=dim) for dim, labels in coords.items()}

    def run(**settings: Any) -> xr.DataTree:
        seed = int(rng.integers(2**32))
        trace = nuts.sample(compiled, chains=chains, seed=seed, progress=progress, **settings)
        points = trace["posterior"]["point"].to_numpy()
        centre = posterior.evaluate(points.mean(axis=(0, 1)))[2]
        multiple = max(1.0, float(posterior.risk_multiple(centre)))
        variables = _describe_all(posterior, points, coords, rng)
        _complete(variables, jumps, multiple)
        return _judge(variables, trace["sample_stats"].to_dataset(), multiple)

    fit = run(draws=draws, tune=tune)
    if may_repeat and not fit.attrs["converged"]:
        del fit  # free the first run's memory
        draws, tune = min(2 * draws, room), 2 * tune
        fit = run(draws=draws, tune=tune, target_accept=0.95)
    if require_convergence and not fit.attrs["converged"]:
        error = ConvergenceError(
            f"model {model!r} has not converged: the worst R-hat is {fit.attrs['worst_rhat']:.3f} "
            f"(needs under {MAX_RHAT}), the least effective sample size is "
            f"{fit.attrs['least_ess']:.0f} (needs over {MIN_ESS}) and there were "
            f"{fit.attrs['divergences']} divergences. Pass draws above {draws} and tune "
            f"above {tune}, or try longer blocks or another model"
        )
        error.fit = fit
        raise error
    return fit


def _build(
    model: str, blocks: Floats, assets: pd.Index, step: Any, components: Any, groups: Any
) -> tuple[nuts.Model, Floats]:
    """Return the posterior to sample, and each block's jump variances, which it leaves out."""
    if not isinstance(model, str) or model not in MODELS:
        raise ValueError(f"model must be one of {list(MODELS)}, not {model!r}")
    for name, value, owner in [
        ("step", step, "cholesky_walk"),
        ("components", components, "principal_components"),
        ("groups", groups, "block"),
    ]:
        if value is not None and model != owner:
            raise ValueError(f"model {model!r} has no option {name!r}: pass model={owner!r}")
    pooled_correlation(blocks, assets)  # refuses dependent assets, which a jump could hide
    if step is not None:
        return cholesky_walk.given_steps(blocks, assets, step), np.zeros_like(blocks[:, 0])
    (rows, jumps), days = ordinary_moves(blocks), blocks.shape[1]
    pooled = pooled_correlation(rows, assets)
    if model == "cholesky_walk":
        return cholesky_walk.learned_steps(rows, days, assets), jumps
    if model == "principal_components":
        layout = layouts.principal_components(pooled, components)
    elif model == "block":
        layout = layouts.grouped(pooled, assets, groups)
    else:
        layout = layouts.volatility_correlation(pooled)
    return structured(rows, days, layout, process=model == "gaussian_process"), jumps


def _describe_all(
    model: nuts.Model, points: Floats, coords: dict[str, Any], rng: np.random.Generator
) -> xr.Dataset:
    """Turn the sampler's points, of shape (chain, draw, unknown), into labelled variables."""
    shape, variables = points.shape[:2], {}
    for i in np.ndindex(shape):
        for name, (dims, value) in model.describe(model.evaluate(points[i])[2], rng).items():
            if name not in variables:
                variables[name] = ("chain", "draw", *dims), np.empty(shape + np.shape(value))
            variables[name][1][i] = value
    return xr.Dataset(variables, {"chain": range(shape[0]), "draw": range(shape[1]), **coords})


def _complete(posterior: xr.Dataset, jumps: Floats, risk_multiple: float) -> None:
    """Add the jumps to the covariances, calibrate the forecast, and derive the summaries."""
    past, ahead = posterior["covariance"].to_numpy(), posterior["next_covariance"].to_numpy()
    size, variance = jumps.shape[1], np.einsum("...ii->...i", past)
    variance += jumps  # a view of the diagonals
    ahead += np.diag(jumps.mean(axis=0))
    weights = np.linalg.solve(ahead.mean(axis=(0, 1)), np.ones(size))
    weights /= weights.sum()
    ahead += (risk_multiple - 1) * (ahead @ weights @ weights)[..., None, None]
    if "path" in posterior.dims:
        volatility, dims = np.sqrt(variance), ("chain", "draw", "block")
        total = ((past @ (1 / volatility)[..., None])[..., 0] / volatility).sum(axis=-1)
        posterior["volatility"] = (*dims, "asset"), volatility
        posterior["mean_correlation"] = dims, (total - size) / (size * (size - 1))


def _judge(posterior: xr.Dataset, stats: xr.Dataset, risk_multiple: float) -> xr.DataTree:
    table = diagnose(posterior)
    # An empty table means that nothing moved at all.
    rhat = float(max(table["worst_rhat"], default=np.inf))
    ess = float(min(table["least_ess"], default=0))
    divergences = int(stats["diverging"].sum())
    diagnostics = table.rename_axis("variable").to_xarray()
    fit = xr.DataTree.from_dict(
        {"posterior": posterior, "sample_stats": stats, "diagnostics": diagnostics}
    )
    fit.attrs = {
        "converged": rhat < MAX_RHAT and ess > MIN_ESS and divergences == 0,
        "worst_rhat": rhat,
        "least_ess": ess,
        "divergences": divergences,
        "risk_multiple": risk_multiple,
    }
    return fit


def _cut_into_blocks(returns: Any, block: int) -> tuple[Floats, pd.Index, pd.Index]:
    """Returns as (block, day, asset), each block's last date, and the assets' names."""
    table = shared_dates(returns)
    days, assets = table.shape
    if not 2 <= assets <= MAX_ASSETS or days // block > MAX_BLOCKS:
        raise ValueError(
            f"returns has {assets} asset(s) in {days // block} blocks, but a fit takes 2 to "
            f"{MAX_ASSETS} assets and at most {MAX_BLOCKS} blocks: use forecast_covariance"
        )
    if days < (least := max(MIN_BLOCKS, assets // block + 1) * block):
        raise ValueError(
            f"returns has {days} days, but a fit needs {MIN_BLOCKS} blocks of {block} and more "
            f"days than assets: pass at least {least} days or a shorter block"
        )
    table = table.iloc[days % block :]
    dates = table.index[block - 1 :: block]
    return table.to_numpy().reshape(-1, block, assets), dates, table.columns
