"""From a forecast to weights, and from weights to returns net of costs."""

from typing import Any

from e2e_lib.evaluate.ledger import Backtest
from e2e_lib.evaluate.market import Market, is_module
from e2e_lib.evaluate.metrics import frequency, sharpe
from e2e_lib.evaluate.panel import Panel


def run(
    b: Any,
    X: Any,
    R: Any,
    tradeable: Any,
    cost: float | None = None,
    gamma: float | None = None,
    sigma: float | None = None,
    policy: Any = "mv",
    *,
    drift: bool = False,
    periods_per_year: float | None = None,
) -> dict[str, float]:
    r"""Trade on a forecast, and report its Sharpe ratios and turnover.

    Starting from no holdings, each period's forecast becomes weights :math:`w_t`, which earn
    :math:`w_t^\top r_t - c\,\lVert w_t - w_t^- \rVert_1`, where :math:`w_t^-` is what was held
    before the trade. Time and memory are proportional to the size of `X`.

    Parameters
    ----------
    b : array of shape (K,), or torch module
        Coefficients of the forecast ``X @ b``, or a module that maps (..., K) to (...) or
        (..., 1). A module is run in evaluation mode.
    X : array of shape (T, N, K), DataArray, or DataFrame with a row for each (date, name)
        Characteristics. ``X[t]`` must be known before ``R[t]`` is earned.
    R : array or DataFrame of shape (T, N)
        Returns, as decimals. If it has labels, every labelled argument is matched to them, the
        others follow its rows and columns by position, and all are put in date order.
    tradeable : boolean array of shape (N,) or (T, N)
        The names that may be held. Where it is false, `X` and `R` may be NaN, and a holding is
        sold at its cost.
    cost : float, optional
        Charged on each unit traded, whatever a layer optimises. By default 5 basis points, or
        a layer's own linear and quadratic costs.
    gamma, sigma : float, optional
        Risk aversion and volatility, by default 20 and 0.03. A layer has its own.
    policy : "mv", "ppp", PortfolioLayer, or one layer for each period
        ``"mv"`` is `mv_layer` with ``kappa=cost``, and ``"ppp"`` the same with ``kappa=0``. One
        layer on a fixed universe covers the tradeable names. Otherwise layers cover all N
        names, or if labelled, at least those tradeable in their period. Give several as a list,
        or as a dict by date.
    drift : bool
        Let holdings move with returns between trades, as real ones do. The default is the Quant
        Book's convention, :math:`w_t^- = w_{t-1}`.
    periods_per_year : float, optional
        Annualises the Sharpe ratios. By default it is counted from the dates of `R`, or is 52.

    Returns
    -------
    dict
        The ``"net"`` and ``"gross"`` Sharpe ratios, and ``"turnover"``, the mean over periods
        of the summed absolute changes in weights.

    Examples
    --------
    >>> from e2e_lib import char_panel
    >>> result = run([0, 0.0008, 0, 0], **char_panel(seed=1))
    >>> result["gross"] > result["net"] > 1
    True
    """
    result = backtest(b, X, R, tradeable, cost, gamma, sigma, policy, drift=drift)
    periods_per_year = frequency(result.net, periods_per_year)
    return {
        "net": sharpe(result.net, periods_per_year),
        "gross": sharpe(result.gross, periods_per_year),
        "turnover": float(result.turnover.mean()),
    }


def backtest(
    b: Any,
    X: Any,
    R: Any,
    tradeable: Any,
    cost: float | None = None,
    gamma: float | None = None,
    sigma: float | None = None,
    policy: Any = "mv",
    *,
    drift: bool = False,
) -> Backtest:
    """Trade as `run` does, with the same arguments, but keep every period.

    Returns
    -------
    Backtest
        Its weights cover the tradeable names, or all N if the mask or the layer changes by period.
        It keeps the dates and names of `R`.

    Examples
    --------
    >>> from e2e_lib import char_panel
    >>> result = backtest([0, 0.0008, 0, 0], **char_panel(T=30, N=10))
    >>> result.weights.shape, result.net.shape
    ((30, 5), (30,))
    """
    panel = Panel(X, R, tradeable)
    market = Market(panel, policy, cost, gamma, sigma, drift)
    record = market.backtest(b if is_module(b) else panel.coefficients("b", b))
    if panel.dates is None:
        return record
    import pandas as pd

    from e2e_lib._dates import dates_down

    rows = dates_down(R).index[panel.order]
    series = (pd.Series(values, rows) for values in record[1:])
    return Backtest(pd.DataFrame(record.weights, rows, market.names), *series)
