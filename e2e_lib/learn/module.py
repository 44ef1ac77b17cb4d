"""A torch module as a forecast to train."""

import copy
import threading
from typing import Any

import torch

from e2e_lib._inputs import Floats
from e2e_lib.evaluate.market import Market, module_forecast
from e2e_lib.learn.gradient import forecast_gradient

# Dropout draws from torch's one global generator, which threads must borrow in turn.
_GENERATOR = threading.Lock()


class Module:
    """Its parameters `theta` are the module's trainable ones, laid end to end."""

    def __init__(self, start: Any, market: Market, seed: int) -> None:
        self.market, self.X = market, market.panel.X.compress(market.held, axis=1)
        self.module = copy.deepcopy(start).train()
        self.parameters = [p for p in self.module.parameters() if p.requires_grad]
        if not self.parameters:
            raise ValueError("init is a module with no trainable parameter")
        self.random_state = torch.Generator().manual_seed(seed).get_state()

    def theta(self, fit: Any) -> Floats:
        pairs = zip(self.module.parameters(), fit.parameters(), strict=True)
        return _flat([theirs for mine, theirs in pairs if mine.requires_grad])

    def fit(self, theta: Floats) -> Any:
        return copy.deepcopy(self._loaded(theta)).eval()

    @torch.enable_grad()
    def gradient(self, theta: Floats, window: slice) -> Floats | None:
        with _GENERATOR, torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.random_state)
            mu = module_forecast(self._loaded(theta), self.X[window])
            self.random_state = torch.get_rng_state()
        if not mu.requires_grad:
            raise ValueError("init is a module whose output has no gradient in its parameters")
        if (by_mu := forecast_gradient(self.market, mu.numpy(force=True), window)) is None:
            return None
        loss = (mu * torch.from_numpy(by_mu)).sum()  # it has the true loss's gradient
        return _flat(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    @torch.no_grad()
    def _loaded(self, theta: Floats) -> Any:
        pieces = torch.from_numpy(theta).split([p.numel() for p in self.parameters])
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.copy_(piece.view(parameter.shape))
        return self.module


def _flat(tensors: Any) -> Floats:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).double().numpy()
