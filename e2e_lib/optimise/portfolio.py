"""A differentiable portfolio optimiser with factor risk, limits, constraints and trading costs."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from e2e_lib._inputs import Floats, in_order, labels_of, whole_number
from e2e_lib.optimise._covariance import correlations, round_off, without_labels
from e2e_lib.optimise._newton import Problem, Solution
from e2e_lib.optimise._problem import Settings, checked_settings, pack, refuse_infeasible
from e2e_lib.optimise._solution import STUCK, Attach, solve, values_of

LEARNABLE = ("loadings", "specific_var", "gamma", "kappa", "cost")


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
    kappa, cost : (N,) arrays
        No setting can be assigned to: build another layer, which is quick.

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
    is an error. At a kink, a name at a limit counts as staying there.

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

    n_names: int
    names: pd.Index | None
    _seen: dict[str, Floats]
    _settings: Settings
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
        given: dict[str, Any] = dict(zip(Settings._fields, values, strict=True))
        self._learned = {k: v for k, v in given.items() if getattr(v, "requires_grad", False)}
        for key, tensor in self._learned.items():
            if key not in LEARNABLE:
                raise ValueError(f"{key} requires a gradient, which only qp_layer gives: detach it")
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(f"learned_{key}", tensor)
        self._build(given)
        # A short solve shows at once that most problems are feasible.
        if solve(self._problem, np.zeros((1, 1, self.n_names)), 0, steps=50)[1] >= 0:
            refuse_infeasible(s := self._settings)
            # Equalities that repeat each other may still disagree by rounding: make them agree.
            unit = np.abs(s.A).max(1, keepdims=True) + 1e-300
            point = np.linalg.lstsq(s.A / unit, s.b / unit[:, 0])[0]
            self._build(s._replace(b=s.A @ point)._asdict())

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
        values, assets, _ = without_labels(cov)
        if values.ndim != 2:
            raise ValueError(f"cov must be one matrix, but has shape {values.shape}")
        exact = factors is None or whole_number("factors", factors, 0) >= len(assets)
        stack = values[None].astype(np.float64)
        correlation, _ = correlations(stack, round_off(values), assets, lambda _: "cov", exact)
        full = cov.double() if isinstance(cov, torch.Tensor) else torch.from_numpy(stack[0])
        full = (full + full.mT) / 2
        if exact:  # any diagonal that leaves the rest positive definite will do
            D = 0.9 * np.linalg.eigvalsh(correlation)[0, 0] * full.detach().diagonal()
            B = torch.linalg.cholesky(full - D.diag())
        else:
            variances, vectors = (x.flip(-1)[..., :factors] for x in torch.linalg.eigh(full))
            B = vectors * variances.clamp(min=0).sqrt()
            D = (full.diagonal() - B.square().sum(1)).clamp(min=0)
        has_labels = isinstance(cov, pd.DataFrame) or assets != list(range(len(assets)))
        return cls(pd.DataFrame(B.numpy(), assets) if has_labels else B, D, **settings)

    @property
    def kappa(self) -> Floats:
        """Each name's quadratic cost."""
        return np.broadcast_to(self._packed().by_name[0, 1], self.n_names)  # a read-only view

    @property
    def cost(self) -> Floats:
        """Each name's linear cost."""
        return np.broadcast_to(self._packed().by_name[0, 2], self.n_names)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Settings._fields or name in ("names", "n_names"):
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
        values = self._shaped("trades", trades, None)
        _refuse_nan("trades", trades, values, self.names, ("row",) * (values.ndim - 1))
        kappa, cost = self._packed().by_name[0, 1:3]
        if isinstance(trades, torch.Tensor):
            trades = trades if trades.is_floating_point() else trades.double()
            linear = trades.abs() @ self._tensor("cost").to(trades)
            if "kappa" in self._learned or kappa.any():
                return linear + trades.square() @ self._tensor("kappa").to(trades)
            return linear
        total = np.abs(values) @ cost + values**2 @ kappa
        return pd.Series(total, trades.index) if isinstance(trades, pd.DataFrame) else total

    def extra_repr(self) -> str:
        s = self._settings
        counts = self.n_names, s.loadings.shape[1], len(s.A), len(s.G)
        return "names={}, factors={}, equalities={}, inequalities={}".format(*counts)

    def _build(self, given: dict[str, Any]) -> None:
        seen = {key: values_of(key, tensor).copy() for key, tensor in self._learned.items()}
        settings, names = checked_settings(given | seen)
        vars(self).setdefault("names", names)
        vars(self).update(_seen=seen, _settings=settings, _problem=pack(settings))
        vars(self).update(n_names=len(settings.cost))

    def _packed(self) -> Problem:
        """The problem, packed again if a learned setting has changed."""
        for key, tensor in self._learned.items():
            if values_of(key, tensor).tobytes() != self._seen[key].tobytes():
                self._build(self._settings._asdict())
        return self._problem

    def _tensor(self, key: str) -> torch.Tensor:
        """A setting at its full shape, on the autograd graph if it is learned."""
        values = getattr(self._settings, key)
        if key not in self._learned:
            return torch.from_numpy(values)
        tensor = self._learned[key].double().cpu().nan_to_num()
        return tensor.reshape(values.shape) if key == "loadings" else tensor.expand(values.shape)

    def _shift(self, solution: Solution, shape: tuple[int, ...]) -> torch.Tensor:
        """Minus the marginal risk and cost. A setting acts as a change of forecast by this much."""
        B, D, gamma, kappa, cost = map(self._tensor, LEARNABLE)
        w = torch.from_numpy(solution.weights.reshape(shape))
        shift = w @ (-gamma * B) @ B.T - gamma * D * w
        if "kappa" in self._learned or "cost" in self._learned:
            trades = w.new_tensor(
                np.diff(solution.weights, axis=1, prepend=solution.holdings).reshape(shape)
            )
            shift = shift - 2 * kappa * trades - cost * trades.sign()
        return shift

    def _optimise(self, mu: Any, w_prev: Any, rolling: bool) -> Any:
        names = labels_of(mu) if self.names is None else self.names
        mu, w_prev = in_order("mu", mu, names), in_order("w_prev", w_prev, names)
        if isinstance(mu, pd.DataFrame) and isinstance(w_prev, pd.DataFrame) and not rolling:
            w_prev = in_order("w_prev", w_prev, mu.index, axis=0)
        axes = ("batch row", "period") if rolling else ("batch row",)
        forecast = self._shaped("mu", mu, axes)
        if rolling and forecast.ndim == 1:
            raise ValueError(f"mu must have a row for each period, but has shape {forecast.shape}")
        batch = forecast.shape[: -1 - rolling]
        held = (
            np.zeros(self.n_names) if w_prev is None else self._shaped("w_prev", w_prev, axes[:1])
        )
        if held.shape[:-1] not in ((), batch):
            raise ValueError(f"w_prev has shape {held.shape}, but mu has {forecast.shape}")

        # The kernels see a plain call as paths of one period.
        paths = forecast.reshape(*batch or (1,), forecast.shape[-2] if rolling else 1, self.n_names)
        solution, failed = solve(problem := self._packed(), paths, held[..., None, :])
        if failed >= 0:
            _refuse_nan("mu", mu, forecast, names, axes)
            _refuse_nan("w_prev", w_prev, held, names, axes[:1])
            place = _place(mu, axes, np.unravel_index(failed, forecast.shape[:-1] or 1))
            raise ValueError(f"no solution found{place}: {STUCK}")

        if self._learned or isinstance(mu, torch.Tensor) or isinstance(w_prev, torch.Tensor):
            shift = self._shift(solution, forecast.shape) if self._learned else None
            return Attach.apply((problem, solution, forecast.shape), mu, w_prev, shift)
        result = solution.weights.reshape(forecast.shape)
        if isinstance(mu, pd.DataFrame):
            return pd.DataFrame(result, mu.index, names)
        return pd.Series(result, names, name=mu.name) if isinstance(mu, pd.Series) else result

    def _shaped(self, argument: str, value: Any, axes: tuple[str, ...] | None) -> Floats:
        """`value` as float64 with the names last, after at most the given `axes`."""
        array = values_of(argument, value)
        if array.shape[-1:] != (self.n_names,) or (axes and array.ndim > len(axes) + 1):
            raise ValueError(
                f"{argument} has shape {array.shape}, but needs {self.n_names} names in its last "
                "dimension" + (f" and at most {len(axes)} more dimension(s)" if axes else "")
            )
        return array


def _refuse_nan(
    argument: str, value: Any, array: Floats, names: pd.Index | None, axes: tuple[str, ...]
) -> None:
    if not np.isfinite(array).all():
        *index, i = np.argwhere(~np.isfinite(array))[0]
        name, place = int(i) if names is None else names.tolist()[i], _place(value, axes, index)
        raise ValueError(
            f"{argument} is {array[*index, i]} for name {name!r}{place}: "
            "it must be finite, with no NaN"
        )


def _place(value: Any, axes: tuple[str, ...], index: Any) -> str:
    """Where a row of `value` is, in words."""
    if isinstance(value, pd.DataFrame):
        return f" in {axes[-1]} {value.index[index[0]]}"
    pairs = zip(axes[len(axes) - len(index) :], index, strict=True)
    return "".join(f" in {axis} {i}" for axis, i in pairs) if np.ndim(value) > 1 else ""
