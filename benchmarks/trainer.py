"""`train_decision` beside a period-by-period autograd loop."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.timing import best_time
from e2e_lib import char_panel, least_squares, train_decision
from tests.learn.plain_loop import changing_market, layer_loop, plain_loop

# Periods, names (half of them tradeable), characteristics and window.
SIZES = {
    "The Quant Book's": (1500, 200, 4, 100),
    "The Quant Book's small sample": (300, 200, 20, 100),
    "Short windows": (1500, 200, 4, 10),
    "Few names": (500, 10, 4, 50),
    "Many names": (1000, 2000, 4, 100),
    "Many characteristics": (1000, 200, 50, 100),
    "Very wide": (500, 2000, 20, 100),
}


def row(label: str, size: tuple[int, ...], ours: Callable, loop: Callable) -> str:
    fit, loop_fits = ours(), []
    loop(epochs=1)
    loop_time = best_time(lambda: loop_fits.append(loop(epochs=20)), budget=2)
    our_time = best_time(ours)
    difference = np.abs(fit - loop_fits[0]).max() / np.abs(fit).max()
    return (
        "| {} | {} × {} × {} | {} ".format(label, *size)
        + f"| {1000 * our_time:.1f} ms | {loop_time:.2f} s "
        f"| {loop_time / our_time:.0f}× | {difference:.0e} |"
    )


def rule_row(label: str, T: int, N: int, K: int, window: int) -> str:
    panel = char_panel(T=T, N=N, K=K)
    arguments = {**panel, "init": least_squares(panel["X"], panel["R"]), "window": window}
    calls = partial(train_decision, **arguments), partial(plain_loop, **arguments)
    return row(label, (T, N, K, window), *calls)


def changing_row(T: int, N: int, window: int) -> str:
    panel, layers = changing_market(T, N)
    shared = {"init": least_squares(**panel), "window": window}
    ours = partial(train_decision, **panel, **shared, policy=layers, drift=True)
    loop = partial(layer_loop, panel["X"], panel["R"], **shared, layers=layers)
    return row("Changing universe", (T, N, 4, window), ours, loop)


def report() -> str:
    lines = [
        "## Training",
        "",
        "`train_decision` against the Quant Book's method as a plain torch loop, a period at "
        "a time, in float32. Both take 20 epochs from the all-names least-squares fit, under the "
        "mean-variance rule. Times are for the whole call, with its input checks and set-up, "
        "after compilation. The last column is the largest difference between the two sets of "
        "coefficients, relative to the largest coefficient. The lead comes from removing each "
        "period's Python and autograd calls, so it shrinks on very wide panels, where both sides "
        "wait for memory. In the last three rows names come and go, holdings drift, and each "
        "period has its own long-only `PortfolioLayer` with three factors; the loop calls those "
        "layers in float64, and neither side is charged for building them.",
        "",
        "| Size | T × N × K | Window | `train_decision` | Loop | Ratio | Difference |",
        "|---|---|---|---|---|---|---|",
    ]
    lines += [rule_row(label, *size) for label, size in SIZES.items()]
    lines += [changing_row(*size) for size in [(120, 30, 120), (240, 100, 60), (360, 500, 120)]]
    return "\n".join(lines)


if __name__ == "__main__":
    print(report())
