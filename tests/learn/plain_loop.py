"""Training written a period at a time with public calls: the reference for tests and timings."""

import numpy as np
import torch

from e2e_lib import PortfolioLayer, char_panel


def plain_loop(X, R, tradeable, init, *, window=100, epochs=20, kappa=5e-4, dtype=torch.float32):
    """The Quant Book's training method, with one step of the autograd graph for every period."""
    characteristics, returns = (torch.tensor(a[:, tradeable], dtype=dtype) for a in (X, R))
    theta = torch.tensor(1000 * init, dtype=dtype, requires_grad=True)
    adam = torch.optim.Adam([theta], lr=0.02)
    blocks = list(zip(characteristics.split(window), returns.split(window), strict=True))
    for xs, rs in blocks[: len(X) // window] * epochs:
        b, held, profits = theta / 1000, torch.zeros_like(rs[0]), []
        for x, r in zip(xs, rs, strict=True):
            target = (x @ b + 2 * kappa * held) / (20 * 0.03**2 + 2 * kappa)
            profits.append(target @ r - 5e-4 * (target - held).abs().sum())
            held = target
        spread, mean = torch.std_mean(torch.stack(profits))
        (-mean / spread).backward()
        adam.step()
        adam.zero_grad()
    return theta.detach().numpy() / 1000


def layer_loop(X, R, init, layers, *, window, epochs):
    """The same through each period's own layer, which shuts its absent names, and with drift."""
    X, R = torch.tensor(X).nan_to_num(), torch.tensor(R).nan_to_num()
    theta = torch.tensor(1000 * init, requires_grad=True)
    adam = torch.optim.Adam([theta], lr=0.02)
    for first in list(range(0, len(X) - window + 1, window)) * epochs:
        held, profits = torch.zeros_like(R[0]), []
        for t in range(first, first + window):
            target = layers[t](X[t] @ theta / 1000, held)
            earned = target @ R[t]
            profits.append(earned - layers[t].trading_cost(target - held))
            held = target * (1 + R[t]) / (1 + earned)
        spread, mean = torch.std_mean(torch.stack(profits))
        (-mean / spread).backward()
        adam.step()
        adam.zero_grad()
    return theta.detach().numpy() / 1000


def changing_market(T, N, seed=0):
    """A panel whose names come and go, and a long-only layer with its own risk for each period."""
    rng = np.random.default_rng(seed)
    X, R, _ = char_panel(seed, T=T, N=N).values()
    tradeable = np.repeat(rng.random((T // 5 + 1, N)) < 0.85, 5, axis=0)[:T]
    tradeable[:, :4] = True
    X[~tradeable], R[~tradeable] = np.nan, np.nan
    layers = [
        PortfolioLayer(
            rng.normal(0.005, 0.005, (N, 3)),
            rng.uniform(5e-4, 1e-3, N),
            cost=rng.uniform(1e-4, 5e-4),
            kappa=1e-3,
            lower=0,
            upper=0.3 * present,
            A=np.ones(N),
            b=1,
        )
        for present in tradeable
    ]
    return {"X": X, "R": R, "tradeable": tradeable}, layers
