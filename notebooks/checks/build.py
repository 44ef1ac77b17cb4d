"""Checks for the build, section 22.7."""

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function
from e2e_lib.optimise.rule import mv_layer


def _response_to_one_forecast(periods: int, kappa: float, gamma: float, sigma: float) -> Floats:
    """Trade one unit forecast and then none. The rule is linear, so this is its derivative."""
    held = [0.0]
    for forecast in np.eye(periods)[0]:
        held.append(mv_layer(forecast, held[-1], kappa, gamma, sigma))
    return np.array(held[1:])


EXERCISES = {
    "memory": Function(
        cases=lambda: [(3, 5e-4, 20, 0.03), (6, 0.01, 20, 0.03), (10, 0.02, 5, 0.04)],
        expected=_response_to_one_forecast,
        mistakes={
            "A factor of 2 is lost. Look at the terms with kappa in them.": (
                lambda periods, kappa, *risk: _response_to_one_forecast(periods, kappa / 2, *risk)
            ),
            "A forecast also reaches later weights. What carries it there?": (
                lambda periods, *rest: _response_to_one_forecast(1, *rest) * np.eye(periods)[0]
            ),
            "You are one period late: the first entry is the forecast's own period.": (
                lambda periods, *rest: _response_to_one_forecast(periods + 1, *rest)[1:]
            ),
        },
    ),
    "blind spot": Choice(
        correct="b",
        mistakes={
            "a": "Test 1 sets the rule beside a solver that is given the variance.",
            "c": "Test 3 holds a position for a period without trading it.",
            "d": "Test 4 starts far from the truth. Where would such a trainer end?",
        },
    ),
}
