"""Training a forecast on the net Sharpe ratio of the portfolio that it leads to."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from e2e_lib._inputs import finite_array, positive, whole_number
from e2e_lib.evaluate.market import Market
from e2e_lib.evaluate.metrics import frequency, per_unit_of_risk
from e2e_lib.evaluate.panel import Panel
from e2e_lib.learn.descent import Descent

if TYPE_CHECKING:
    import pandas as pd


class Training(NamedTuple):
    """What ``train_decision(..., learning_curve=True)`` returns."""

    fit: Any
    epochs: int
    curve: "pd.DataFrame"
    path: dict[int, Any]


def train_decision(
    X: Any,
    R: Any,
    tradeable: Any,
    init: Any,
    policy: Any = "mv",
    epochs: int = 20,
    lr: float = 0.02,
    window: int = 100,
    seed: int = 0,
    cost: float | None = None,
    gamma: float | None = None,
    sigma: float | None = None,
    *,
    drift: bool = False,
    ridge: float = 0.0,
    toward: Any = None,
    validation: int = 0,
    checkpoints: Iterable[int] | None = None,
    refit: bool = True,
    learning_curve: bool = False,
) -> Any:
    r"""Train a forecast through a portfolio policy, to maximise the net Sharpe ratio.

    The sample is cut into consecutive windows, each traded from no holdings; periods after the
    last whole window are not used, nor is a window in which nothing is held. An epoch takes one
    Adam step on each window in turn, against

    .. math:: \mathcal L(\theta) = -\frac{\text{mean net return}}{\text{s.d. of net return}}
              + \text{ridge}\,\lVert \theta - \theta_\text{toward} \rVert^2 .

    The net returns are those that `backtest` reports with the same arguments. Under linear costs
    a losing forecast may shrink until it no longer trades. It then stays as it is, and scores zero.

    For a linear forecast :math:`\theta` is the coefficients in units of 0.1%. That suits
    characteristics and a start of about unit size, so any that is far from it is rescaled. For a
    module it is the trainable parameters. The defaults are the Quant Book's. They take 300 steps
    on its 1500 periods but only 60 on 300 periods, so read the learning curve before trusting a
    fit on a short sample. Memory is proportional to the size of `X`, and time to that size times
    `epochs`.

    Parameters
    ----------
    X, R, tradeable, policy, cost, gamma, sigma, drift
        As in `run`.
    init : array of shape (K,), torch module, or function
        Where training starts: coefficients, not all zero; a module that maps (..., K) to
        forecast returns (...) or (..., 1), of which a copy is trained; or a function of
        ``(X, R, tradeable)`` that returns either. With `validation`, prefer a function, such as
        ``init=least_squares``: it is not shown the held-out block.
    epochs, lr, window : int, float, int
        Passes over the sample, Adam's step size, and periods in a window.
    seed : int
        Seeds a module's dropout. Nothing else is random, and torch's global state is left alone.
    ridge : float
        Strength of the penalty.
    toward : like `init`, optional
        The fit that the penalty pulls toward; by default, the start. Zero is a poor choice,
        since shrinking all coefficients alike leaves the Sharpe ratio as it was.
    validation : int
        Hold out this many final periods, and stop at the checkpoint with the best net Sharpe
        ratio on them. Ties go to the earliest.
    checkpoints : iterable of int, optional
        The epochs at which the fit is scored; by default, all. Epoch 0, which is no training,
        and the last epoch are always among them.
    refit : bool
        After stopping early, train again on all periods for the chosen number of epochs.
    learning_curve : bool
        Return the record of the training, and not only the fit.

    Returns
    -------
    array of shape (K,), torch module, or Training
        The fit, ready for `run`. With `learning_curve`, a named tuple of ``fit``; ``epochs``,
        the number chosen; ``curve``, a DataFrame by epoch of the ``"training"`` and any
        ``"validation"`` net Sharpe ratio, annualised as in `run`; and ``path``, the fit at each
        of those epochs.

    Examples
    --------
    >>> from e2e_lib import char_panel, least_squares
    >>> panel = char_panel()
    >>> start = least_squares(panel["X"], panel["R"])
    >>> int(start.argmax()), int(train_decision(**panel, init=start).argmax())
    (0, 1)
    >>> training = train_decision(**panel, init=start, validation=300, learning_curve=True)
    >>> training.curve.shape
    (21, 2)
    """
    panel = Panel(X, R, tradeable)
    market = Market(panel, policy, cost, gamma, sigma, drift)
    split = len(panel.R) - _checked_validation(validation, window, len(panel.R))
    if finite_array("ridge", ridge, ndim=0) < 0:
        raise ValueError(f"ridge must not be negative, not {ridge}")
    seed = whole_number("seed", seed, 0)
    descent = Descent(market, init, toward, window, positive("lr", lr), float(ridge), seed)
    scored = _checked_checkpoints(checkpoints, epochs, bool(validation or learning_curve))
    path = descent.path(split, scored)

    def scores(periods: slice) -> dict[int, float]:
        nets = np.array([market.backtest(fit, periods).net for fit in path.values()])
        ratios = per_unit_of_risk(nets.mean(axis=1), nets.std(axis=1))
        return dict(zip(path, np.nan_to_num(ratios), strict=True))  # no trades earn nothing

    curve = {"training": scores(slice(0, split))} if learning_curve else {}
    if validation:
        curve["validation"] = scores(slice(split, None))
        epochs = max(path, key=curve["validation"].__getitem__)
    fit = descent.path(len(panel.R), {epochs})[epochs] if validation and refit else path[epochs]
    if not learning_curve:
        return panel.labelled(fit)

    import pandas as pd

    annual = pd.DataFrame(curve) * frequency(pd.DataFrame(index=panel.dates)) ** 0.5
    path = {epoch: panel.labelled(each) for epoch, each in path.items()}
    return Training(panel.labelled(fit), epochs, annual.rename_axis("epoch"), path)


def _checked_validation(validation: int, window: int, periods: int) -> int:
    if whole_number("validation", validation, 0) == 1:
        raise ValueError("validation must be 0, or at least 2 periods to have a Sharpe ratio")
    if whole_number("window", window, 2) > (left := periods - validation):
        held_out = f" that validation={validation} leaves of {periods}" if validation else ""
        raise ValueError(f"window={window} is longer than the {max(left, 0)} periods{held_out}")
    return validation


def _checked_checkpoints(checkpoints: Iterable[int] | None, epochs: int, used: bool) -> set[int]:
    epochs = whole_number("epochs", epochs, 0)
    if checkpoints is None:
        return set(range(epochs + 1)) if used else {epochs}
    if not used:
        raise ValueError("checkpoints has no effect without validation or learning_curve")
    if not isinstance(checkpoints, Iterable):
        raise ValueError(f"checkpoints must be a list of epochs, not {checkpoints!r}")
    chosen = {whole_number("each of checkpoints", epoch, 0) for epoch in checkpoints} | {0, epochs}
    if max(chosen) > epochs:
        raise ValueError(f"checkpoints go up to {max(chosen)}, past epochs={epochs}")
    return chosen
