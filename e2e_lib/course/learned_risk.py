"""The risk model that the notebook ``learned_risk`` derives, for other notebooks to import."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import trange

from e2e_lib._inputs import Floats, whole_number
from e2e_lib._market import shared_dates

HALF_LIVES = np.array([5, 20, 80, 320])
SHORTEST, LONGEST = 60, 1000  # the periods of history behind one forecast


class Summary(NamedTuple):
    """What the model knows of a history of N assets. A batch adds a first axis to each field."""

    market: Tensor  # (4, 1): the market's variance, for each half-life
    beta: Tensor  # (4, N)
    own: Tensor  # (4, N): the variance that the market leaves
    features: Tensor  # (N + 1, 4): a row for each eigenvector
    vectors: Tensor  # (N + 1, N + 1): of the shocks' correlation, one in each column


def _summarise(past: Floats) -> tuple[Floats, ...]:
    weights = 0.5 ** (np.arange(len(past))[::-1] / HALF_LIVES[:, None])
    weights /= weights.sum(axis=1, keepdims=True)
    f = past.mean(axis=1, keepdims=True)
    market = weights @ f**2
    beta = weights @ (past * f) / market
    e = past - f * beta[-1]
    own = weights @ e**2 + 1e-6 * market

    shocks = np.hstack([f, e]) / np.sqrt(np.hstack([market[-1], own[-1]]))
    tamed = shocks / np.sqrt(0.1 + np.mean(shocks**2, axis=1, keepdims=True))
    values, vectors = np.linalg.eigh((tamed.T * weights[-1]) @ tamed)
    values /= values.mean()
    recent = weights[1] @ (shocks @ vectors) ** 2
    # Equal eigenvalues share a rank, so the choice among their eigenvectors cannot matter.
    rank = np.searchsorted(values, values - 1e-9) / len(values)
    noise = np.full(len(values), np.sqrt(len(values) * np.sum(weights[-1] ** 2)))
    features = np.column_stack([np.log(values + 0.1), np.log(recent + 0.1), 2 * rank - 1, noise])
    return market, beta, own, features, vectors


def _summaries(histories: Iterable[Floats]) -> Summary:
    fields = zip(*map(_summarise, histories), strict=True)
    return Summary(*(torch.tensor(np.array(field)) for field in fields))


class RiskNetwork(torch.nn.Module):
    """From a batch of summaries to covariances ``M C M'``, with C's eigenvalues from a network."""

    def __init__(self) -> None:
        super().__init__()
        self.blends = torch.nn.Parameter(torch.zeros(3, len(HALF_LIVES)))
        self.spreads = torch.nn.Parameter(torch.ones(2))
        self.clean = torch.nn.Sequential(
            torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
        )
        self.double()

    def forward(self, past: Summary) -> Tensor:
        for_market, for_beta, for_own = self.blends.softmax(dim=1)
        beta = 1 + self.spreads[0] * (for_beta @ past.beta - 1)
        log_s = (for_own @ past.own).log() / 2
        typical = log_s.mean(dim=1, keepdim=True)
        s = (typical + self.spreads[1] * (log_s - typical)).exp()
        loading = beta * (for_market @ past.market).sqrt()
        MU = loading[..., None] * past.vectors[:, :1] + s[..., None] * past.vectors[:, 1:]
        return (MU * self.clean(past.features).exp().mT) @ MU.mT


def _squared_error(cov: Tensor, future: Tensor) -> Tensor:
    return (cov - future.mT @ future / future.shape[1]).square().mean(dim=(1, 2))


def _likelihood(cov: Tensor, future: Tensor) -> Tensor:
    L = torch.linalg.cholesky(cov)
    z = torch.linalg.solve_triangular(L, future.mT, upper=False)
    return z.square().mean(dim=(1, 2)) + 2 * L.diagonal(dim1=1, dim2=2).log().mean(dim=1)


def _decision(cov: Tensor, future: Tensor) -> Tensor:
    w = torch.linalg.solve(cov, torch.ones_like(cov[..., :1]))
    return (future @ (w / w.sum(dim=1, keepdim=True))).square().mean(dim=(1, 2)).log()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "squared error": _squared_error,
    "likelihood": _likelihood,
    "decision": _decision,
    "both": lambda cov, future: _decision(cov, future) + _likelihood(cov, future),
}


class RiskModel:
    """A trained risk model. Call it with past returns, of any assets, for their covariance."""

    def __init__(self, network: RiskNetwork) -> None:
        self.network = network

    def __call__(self, returns: Any) -> pd.DataFrame:
        """The covariance of one period's return, from the last 1,000 of the shared dates."""
        table = _complete(returns, 2)
        with torch.no_grad():
            cov = self.network(_summaries([table.to_numpy()[-LONGEST:]]))[0].numpy()
        return pd.DataFrame((cov + cov.T) / 2, table.columns, table.columns)


def train_risk_model(
    returns: Any, *, loss: str = "both", steps: int = 1000, seed: int = 0, horizon: int = 21
) -> RiskModel:
    """Train a covariance forecast of 63 parameters on random dates and subsets of the assets.

    Parameters
    ----------
    returns : DataFrame or array of shape (periods, assets)
        Decimal simple returns of at least two assets, which share ``120 + horizon`` dates.
        All of them are used, so judge the model on later ones.
    loss : {"both", "decision", "likelihood", "squared error"}
        ``"decision"`` is the log of the realised variance of the long-short minimum-variance
        portfolio. It leaves the matrix's scale arbitrary, so ``"both"`` adds the likelihood.
    steps : int
        Steps of Adam, each on 16 dates. The likelihood alone needs about 2,500 to converge.
    seed : int
        Sets the first parameters, and the dates and assets that are drawn.
    horizon : int
        The periods on which each forecast is scored. The default is a month of days.

    Returns
    -------
    RiskModel
        ``model(returns)`` is a DataFrame: the covariance of one period's return, on average
        over the next `horizon` periods. Training sees at most 40 assets at a time, and the
        forecast understates the risk of portfolios that are optimised over hundreds.

    Examples
    --------
    >>> from e2e_lib import load_etfs
    >>> etfs = load_etfs()
    >>> model = train_risk_model(etfs.loc[:"2011"], steps=20)
    >>> model(etfs).shape
    (17, 17)
    """
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {list(LOSSES)}, not {loss!r}")
    steps, horizon = whole_number("steps", steps, 1), whole_number("horizon", horizon, 1)
    R = _complete(returns, 2 * SHORTEST + horizon).to_numpy()
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    batches = [_draw_batch(R, horizon, rng) for _ in range(min(steps, 100))]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = RiskNetwork()

    adam = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99))
    for step in trange(steps, desc="Training", delay=5, leave=False):
        past, future, unit = batches[step % len(batches)]
        adam.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        adam.zero_grad()
        # In units of recent volatility, so that storms do not dominate the squared error.
        LOSSES[loss](network(past) / unit, future / unit.sqrt()).mean().backward()
        adam.step()
    return RiskModel(network)


def _draw_batch(
    R: Floats, horizon: int, rng: np.random.Generator
) -> tuple[Summary, Tensor, Tensor]:
    some = R[:, rng.permutation(R.shape[1])[: rng.integers(10, 41)]]
    memory = round(SHORTEST * (LONGEST / SHORTEST) ** rng.random())
    dates = rng.integers(SHORTEST, len(R) - horizon + 1, size=16)
    future = torch.tensor(np.array([some[t : t + horizon] for t in dates]))
    unit = torch.tensor([np.mean(some[t - 20 : t] ** 2) for t in dates])[:, None, None]
    return _summaries(some[max(0, t - memory) : t] for t in dates), future, unit


def _complete(returns: Any, periods: int) -> pd.DataFrame:
    table = shared_dates(returns)
    if len(table) < periods or table.shape[1] < 2:
        raise ValueError(
            f"returns needs at least {periods} periods and 2 assets, but has shape {table.shape}"
        )
    return table
