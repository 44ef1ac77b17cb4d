"""The training gradient for any forecast under any policy, by autograd through the ledger."""

import copy
import threading
from typing import Any

import torch

from e2e_lib._inputs import Floats
from e2e_lib.evaluate.market import Market, module_forecast
from e2e_lib.evaluate.metrics import FLAT

# Dropout draws from torch's one global generator, which threads must borrow in turn.
_GENERATOR = threading.Lock()


class AutogradGradient:
    """Parameters `theta`, the loss's gradient in them on a window, and the fit they stand for.

    They are coefficients in their `unit`, or a module's trainable parameters laid end to end.
    """

    def __init__(self, start: Any, unit: Any, market: Market, window: int, seed: int) -> None:
        self.unit, self.market, self.window = unit, market, window
        self.X = market.panel.X.compress(market.held, axis=1)
        if unit is None:
            self.module = copy.deepcopy(start).train()
            self.parameters = [p for p in self.module.parameters() if p.requires_grad]
            if not self.parameters:
                raise ValueError("init is a module with no trainable parameter")
            self.random_state = torch.Generator().manual_seed(seed).get_state()
        self.theta = self.parameters_of(start)

    @torch.enable_grad()
    def gradient(self, window: int) -> Floats | None:
        """The gradient on the window of that number, or None if its returns do not vary."""
        first = window * self.window
        mu, parameters = self._forecast(self.X[first : first + self.window])
        spread, mean = torch.std_mean(self.market.trade(mu, first).net)
        if spread.item() <= FLAT * abs(mean.item()):
            return None
        return _flat(torch.autograd.grad(-mean / spread, parameters, materialize_grads=True))

    def fit(self) -> Any:
        return copy.deepcopy(self._loaded()).eval() if self.unit is None else self.unit * self.theta

    def parameters_of(self, other: Any) -> Floats:
        if self.unit is not None:
            return other / self.unit
        pairs = zip(self.module.parameters(), other.parameters(), strict=True)
        return _flat([theirs for mine, theirs in pairs if mine.requires_grad])

    def _forecast(self, X: Floats) -> tuple[torch.Tensor, list[Any]]:
        if self.unit is not None:
            theta = torch.tensor(self.theta, requires_grad=True)
            return torch.from_numpy(X) @ (theta * torch.from_numpy(self.unit)), [theta]
        with _GENERATOR, torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.random_state)
            mu = module_forecast(self._loaded(), X)
            self.random_state = torch.get_rng_state()
        if not mu.requires_grad:
            raise ValueError("init is a module whose output has no gradient in its parameters")
        return mu, self.parameters

    @torch.no_grad()
    def _loaded(self) -> Any:
        pieces = torch.from_numpy(self.theta).split([p.numel() for p in self.parameters])
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.copy_(piece.view(parameter.shape))
        return self.module


def _flat(tensors: Any) -> Floats:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).double().numpy()
