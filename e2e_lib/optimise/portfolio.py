"""A differentiable portfolio optimiser with factor risk, limits, constraints and trading costs."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from e2e_lib._inputs import (
    Floats,
    as_floats,
    entry,
    finite_array,
    in_order,
    labels_of,
    whole_number,
)
from e2e_lib.optimise._autograd import Attach
from e2e_lib.optimise._covariance import Covariances
from e2e_lib.optimise._newton import STUCK, Problem, Solution, adjoint, solve
from e2e_lib.optimise._problem import Settings, find_names

LEARNABLE = ("loadings", "specific_var", "gamma", "kappa", "cost")
SETTINGS = (*LEARNABLE, "lower", "upper", "A", "b", "G", "h")


class PortfolioLayer(torch.nn.Module):
    r"""The mean-variance portfolio of a trading desk, as a differentiable function of the forecast.

    Given a forecast :math:`\mu` and previous weights :math:`w^-`, the layer returns

    .. math::

        \arg\max_w\ \mu^\top w - \tfrac\gamma2 w^\top (BB^\top + \operatorname{diag} D)\, w
        - \sum_i \kappa_i (w_i - w^-_i)^2 - \sum_i c_i |w_i - w^-_i|

    subject to :math:`\ell \le w \le u`, :math:`Aw = b` and :math:`Gw \le h`.

    Parameters
    ----------
    loadings : (N, F) array or None
        :math:`B`, for uncorrelated factors of unit variance. For exposures ``E`` and a factor
        covariance ``C``, pass ``E @ np.linalg.cholesky(C)``. None means no factors.
    specific_var : float or (N,) array
        :math:`D`, each name's own variance per period. Like the loadings, it is not read for a
        name whose limits are both zero.
    gamma : float
        Risk aversion. The default is the Quant Book's.
    kappa, cost : float or (N,) array
        Quadratic and linear trading costs. A linear cost of 5 basis points is ``5e-4``.
    lower, upper : float, (N,) array, Series or dict
        Position limits, which may be infinite. They hold exactly.
    A, b : (m, N) and (m,) arrays, optional
        Equalities. ``A=np.ones(N), b=1`` is a budget, and ``b=0`` dollar neutrality.
        Repeated rows are harmless.
    G, h : (p, N) and (p,) arrays, optional
        Inequalities, such as sector bands. An entry ``inf`` in `h` switches its row off.

    Attributes
    ----------
    n_names : int
        N.
    names : pandas.Index or None
        The labels of the first pandas argument. Other pandas inputs are matched to them, and
        unlabelled inputs are taken to be in their order.

    Raises
    ------
    ValueError
        If no portfolio meets the constraints, or a name has neither specific risk nor a
        quadratic cost.

    Notes
    -----
    The layer has first derivatives in ``mu`` and ``w_prev``, and in any of ``loadings``,
    ``specific_var``, ``gamma``, ``kappa`` and ``cost`` that is a tensor and requires a gradient.
    It follows such a tensor when an optimiser updates it in place. Asking for any other derivative
    is an error. At a kink, a name at a limit counts as staying there. No setting can be assigned
    to: build another layer, which is quick.

    The work is done on the CPU in float64, whatever the input, by Newton's method on
    :math:`R = F + m + p` dual variables. A step takes :math:`O(N R^2)` time and :math:`O(N R)`
    memory; :math:`R` may be at most 2,000.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from e2e_lib import PortfolioLayer
    >>> layer = PortfolioLayer(None, 0.03**2, lower=0, upper=0.5, A=np.ones(3), b=1)
    >>> mu = torch.tensor([0.02, 0.0018, 0.0], requires_grad=True)
    >>> w = layer(mu)
    >>> w.detach()
    tensor([0.5000, 0.3000, 0.2000])
    >>> (w[1] - w[2]).backward()
    >>> mu.grad  # the first name is at its cap, so its forecast does not matter
    tensor([  0.0000,  55.5556, -55.5556])
    """

    _problem: Problem

    def __init__(
        self,
        loadings: Any,
        specific_var: Any,
        gamma: float = 20,
        kappa: Any = 0,
        cost: Any = 0,
        lower: Any = -np.inf,
        upper: Any = np.inf,
        A: Any = None,
        b: Any = None,
        *,
        G: Any = None,
        h: Any = None,
    ) -> None:
        super().__init__()
        values = loadings, specific_var, gamma, kappa, cost, lower, upper, A, b, G, h
        given: dict[str, Any] = dict(zip(SETTINGS, values, strict=True))
        self._learned = {k: v for k, v in given.items() if getattr(v, "requires_grad", False)}
        for key, tensor in self._learned.items():
            if key not in LEARNABLE:
                raise ValueError(f"{key} requires a gradient, which only qp_layer gives: detach it")
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(f"learned_{key}", tensor)
        self.names, self.n_names = find_names(given)
        self._build(given, pd.RangeIndex(self.n_names) if self.names is None else self.names)
        # A short solve shows at once that most problems are feasible.
        if solve(self._problem, np.zeros((1, 1, self.n_names)), 0, steps=50)[1] >= 0:
            s = self._settings
            s.refuse_infeasible(s.lower, s.upper)
            # Equalities that repeat each other may still disagree by rounding: make them agree.
            unit = np.abs(s.A).max(1, keepdims=True) + 1e-300
            s.b = s.A @ np.linalg.lstsq(s.A / unit, s.b / unit[:, 0])[0]
            self._problem = s.packed()

    @classmethod
    def from_covariance(
        cls, cov: Any, factors: int | None = None, **settings: Any
    ) -> "PortfolioLayer":
        """A layer whose risk model is `cov`, an (N, N) array, DataFrame or tensor.

        By default `cov` is used exactly, as N factors. A smaller number of `factors` is quicker,
        and accepts a singular `cov`: it keeps that many principal components, and each name's
        variance. The `settings` are the layer's other arguments. Gradients reach a tensor `cov`,
        though with `factors` only if its eigenvalues are distinct.
        """
        matrices = Covariances(cov)
        if matrices.batch:
            raise ValueError(f"cov must be one matrix, but has shape {np.shape(cov)}")
        exact = factors is None or whole_number("factors", factors, 0) >= len(matrices.assets)
        correlation, _ = matrices.split(np.arange(1), definite=exact)
        full = cov.double() if torch.is_tensor(cov) else torch.tensor(matrices.stack[0].copy())
        full = (full + full.mT) / 2
        if exact:  # any diagonal that leaves the rest positive definite will do
            D = 0.9 * np.linalg.eigvalsh(correlation)[0, 0] * full.detach().diagonal()
            B = torch.linalg.cholesky(full - D.diag())
        else:
            variances, vectors = (x.flip(-1)[..., :factors] for x in torch.linalg.eigh(full))
            B = vectors * variances.clamp(min=0).sqrt()
            D = (full.diagonal() - B.square().sum(1)).clamp(min=0)
        loadings = B if labels_of(cov) is None else pd.DataFrame(B.numpy(), matrices.assets)
        return cls(loadings, D, **settings)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SETTINGS or (name in ("names", "n_names") and hasattr(self, name)):
            raise AttributeError(f"{name} is fixed when a layer is built: build another layer")
        super().__setattr__(name, value)

    def forward(self, mu: Any, w_prev: Any = None) -> Any:
        """Optimal weights for a forecast `mu`, (N,) or (batch, N), from holdings `w_prev`.

        `w_prev` is (N,) or (batch, N), and None means no holdings. The weights are a tensor if
        either input is one or a setting requires a gradient, and otherwise an array or a pandas
        object like `mu`.
        """
        return self._optimise(mu, w_prev, rolling=False)

    def rollout(self, mu: Any, w_prev: Any = None) -> Any:
        """Weights for forecasts `mu`, (T, N) or (batch, T, N), each period trading from the last.

        The first period starts from `w_prev`. Holdings do not drift with returns, as in the Quant
        Book. Gradients flow back through every period, and dated rows are taken oldest first.
        """
        if isinstance(mu, pd.DataFrame) and isinstance(mu.index, pd.DatetimeIndex | pd.PeriodIndex):
            mu = mu.sort_index()
        return self._optimise(mu, w_prev, rolling=True)

    def trading_cost(self, trades: Any) -> Any:
        """The linear plus quadratic cost, of shape (...), of changes in weight (..., N)."""
        trades = in_order("trades", trades, self.names)
        values: Any = self._shaped("trades", finite_array("trades", trades))
        kappa, cost = self._packed().by_name[0, 1:3]
        if isinstance(trades, torch.Tensor):
            values = trades if trades.is_floating_point() else trades.double()
            kappa = torch.as_tensor(self._learned.get("kappa", kappa)).to(values)
            cost = torch.as_tensor(self._learned.get("cost", cost)).to(values)
        total = (cost * abs(values) + kappa * values**2).sum(-1)
        return pd.Series(total, trades.index) if isinstance(trades, pd.DataFrame) else total

    def extra_repr(self) -> str:
        s = self._settings
        counts = self.n_names, s.loadings.shape[1], len(s.A), len(s.G)
        return "names={}, factors={}, equalities={}, inequalities={}".format(*counts)

    def _build(self, given: dict[str, Any], assets: pd.Index) -> None:
        self._settings = Settings(given | self._learned, assets)
        self._problem, self._seen = self._settings.packed(), self._snapshot()

    def _snapshot(self) -> list[bytes]:
        return [as_floats(key, tensor).tobytes() for key, tensor in self._learned.items()]

    def _packed(self) -> Problem:
        """The problem, packed again if a learned setting has changed."""
        if self._learned and self._snapshot() != self._seen:
            self._build(vars(self._settings), self._settings.assets)
        return self._problem

    def _optimise(self, mu: Any, w_prev: Any, rolling: bool) -> Any:
        names = labels_of(mu) if self.names is None else self.names
        mu, w_prev = in_order("mu", mu, names), in_order("w_prev", w_prev, names)
        if isinstance(mu, pd.DataFrame) and isinstance(w_prev, pd.DataFrame) and not rolling:
            w_prev = in_order("w_prev", w_prev, mu.index, axis=0)
        forecast = self._shaped("mu", mu)
        held = np.zeros(self.n_names) if w_prev is None else self._shaped("w_prev", w_prev)
        batch = forecast.shape[: -1 - rolling]
        if forecast.ndim - rolling not in (1, 2):
            wanted = "(T, N) or (batch, T, N)" if rolling else "(N,) or (batch, N)"
            raise ValueError(f"mu has shape {forecast.shape}, but must be {wanted}")
        if held.shape[:-1] not in ((), batch):
            raise ValueError(f"w_prev has shape {held.shape}, but mu has {forecast.shape}")

        # The kernels see a plain call as paths of one period.
        paths = forecast.reshape(*batch or (1,), forecast.shape[-2] if rolling else 1, self.n_names)
        solution, failed = solve(self._packed(), paths, held[..., None, :])
        if failed >= 0:
            finite_array("mu", mu)
            finite_array("w_prev", held if w_prev is None else w_prev)
            row, axes = np.unravel_index(failed, forecast.shape[:-1]), getattr(mu, "axes", ())
            raise ValueError(f"no solution found for {entry('mu', row, axes)}: {STUCK}")

        result = solution.weights.reshape(forecast.shape)
        if self._learned or isinstance(mu, torch.Tensor) or isinstance(w_prev, torch.Tensor):
            return self._on_graph(result, solution, mu, w_prev)
        if isinstance(mu, pd.DataFrame):
            return pd.DataFrame(result, mu.index, names)
        return pd.Series(result, names, name=mu.name) if isinstance(mu, pd.Series) else result

    def _shaped(self, argument: str, value: Any) -> Floats:
        array = as_floats(argument, value)
        if array.shape[-1:] != (self.n_names,):
            raise ValueError(f"{argument} has shape {array.shape}, but needs (..., {self.n_names})")
        return array

    def _on_graph(self, weights: Floats, solution: Solution, mu: Any, w_prev: Any) -> torch.Tensor:
        """The weights as a tensor like the inputs, with gradients by the adjoint."""
        problem, s, learned = self._problem, self._settings, self._learned

        def pull_back(grad: Floats) -> list[Floats]:
            grad = np.ascontiguousarray(grad).reshape(solution.weights.shape)
            by_mu, by_held = np.empty(grad.shape), np.zeros(solution.holdings.shape)
            adjoint(problem[:], solution[:], grad, by_mu, by_held)
            by_settings = [_slope(key, x.shape, s, solution, by_mu) for key, x in learned.items()]
            return [by_mu.reshape(weights.shape), by_held[:, 0], *by_settings]

        result = Attach.apply(pull_back, weights, mu, w_prev, *learned.values())
        like = next(x for x in (mu, w_prev, result) if isinstance(x, torch.Tensor))
        if like.dtype != torch.float64 and like.is_floating_point():
            # Rounding to nearest could cross a limit, so those weights round inward.
            result, lower, upper = result.to(like.dtype), *map(torch.tensor, (s.lower, s.upper))
            w, inward = result.detach(), torch.where(result > upper, -np.inf, np.inf).to(like.dtype)
            outside = ((w > upper) | (w < lower)) & (lower < upper)
            result = result + outside * (w.nextafter(inward) - w)
        return result.to(like.device)


def _slope(key: str, shape: Any, s: Settings, solution: Solution, by_mu: Floats) -> Floats:
    """A setting's gradient. It acts as a change of forecast, by minus the marginal risk and cost:

    -gamma (B B'w + D w) - 2 kappa trades - cost sign(trades).
    """
    if key in ("kappa", "cost"):
        trades = np.diff(solution.weights, axis=1, prepend=solution.holdings)
        return -by_mu * (2 * trades if key == "kappa" else np.sign(trades))
    g, w, B = by_mu.reshape(-1, len(s.cost)), solution.weights.reshape(-1, len(s.cost)), s.loadings
    if key == "loadings":
        return -s.gamma * (g.T @ (w @ B) + w.T @ (g @ B)).reshape(shape)
    return -g * (s.gamma * w if key == "specific_var" else w @ B @ B.T + s.specific_var * w)
