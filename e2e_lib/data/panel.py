"""The Quant Book's synthetic market: slow characteristics, and two kinds of name."""

from typing import Any

import numpy as np

from e2e_lib._inputs import check_size, finite_array, whole_number

TRADEABLE_SIGNAL = 0.0008
UNTRADEABLE_SIGNAL = 0.003
NOISE = 0.03
MAX_CELLS = 500_000_000


def char_panel(
    seed: int = 0,
    T: int = 1500,
    N: int = 200,
    K: int = 4,
    n_noise: int = 0,
    phi: float = 0.9,
    *,
    untradeable_signal: float = UNTRADEABLE_SIGNAL,
) -> dict[str, Any]:
    r"""Simulate characteristics and the returns that follow them.

    Each characteristic has unit variance and follows
    :math:`x_t = \phi x_{t-1} + \sqrt{1 - \phi^2}\,\varepsilon_t`. The first ``N // 2`` names are
    tradeable, and expect 0.08% per unit of the *second* characteristic. The others expect 0.3%
    per unit of the *first*. Returns add independent noise of 3%. The defaults are the Quant Book's.

    Parameters
    ----------
    seed : int
        Different seeds give independent panels.
    T, N, K : int
        Periods, names and characteristics; `N` and `K` are at least 2. A panel may hold
        500 million numbers (4 GB).
    n_noise : int
        Further characteristics that predict nothing.
    phi : float
        Persistence of the characteristics, from -1 to 1.
    untradeable_signal : float
        The untradeable names' expected return per unit of the first characteristic.

    Returns
    -------
    dict
        ``"X"``, of shape (T, N, K + n_noise); ``"R"``, of shape (T, N), where ``R[t]`` is earned
        *after* ``X[t]`` is seen; and ``"tradeable"``, a boolean mask of shape (N,).

    Examples
    --------
    >>> panel = char_panel(T=50, N=6, n_noise=1)
    >>> panel["X"].shape, panel["R"].shape, int(panel["tradeable"].sum())
    ((50, 6, 5), (50, 6), 3)
    """
    T, N = whole_number("T", T, 1), whole_number("N", N, 2)
    K = whole_number("K", K, 2) + whole_number("n_noise", n_noise, 0)
    signal = finite_array("untradeable_signal", untradeable_signal, ndim=0)
    if abs(finite_array("phi", phi, ndim=0)) > 1:
        raise ValueError(f"phi must lie between -1 and 1, not {phi}")
    check_size("cells, T × N × (K + n_noise)", T * N * K, MAX_CELLS)

    # The order of the two draws is what makes the Quant Book's figures reproduce.
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    X = rng.standard_normal((T, N, K))
    noise = NOISE * rng.standard_normal((T, N))

    X[1:] *= np.sqrt(1 - phi**2)
    for t in range(1, T):
        X[t] += phi * X[t - 1]
    tradeable = np.arange(N) < N // 2
    expected = np.where(tradeable, TRADEABLE_SIGNAL * X[..., 1], signal * X[..., 0])
    return {"X": X, "R": expected + noise, "tradeable": tradeable}
