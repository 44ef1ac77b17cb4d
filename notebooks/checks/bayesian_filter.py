"""Checks for the notebook on the Bayesian filter."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _filter_cases() -> Iterator[tuple[Floats, float, float, Floats]]:
    yield np.array([[1.0, 2.0], [3.0, -1.0]]), 0.5, 2.0, np.eye(2)
    rng = np.random.default_rng(0)
    for days, assets, delta, n0 in [(12, 3, 0.9, 4.0), (3, 5, 0.7, 2.0), (40, 2, 0.97, 10.0)]:
        yield rng.normal(size=(days, assets)), delta, n0, np.diag(rng.uniform(1, 3, assets))


def _day_by_day(
    rows: Floats, delta: float, n0: float, target: Floats, renewed: float = 1
) -> Floats:
    scatter, count = n0 * target, n0
    for row in rows:
        scatter = delta * scatter + renewed * (1 - delta) * n0 * target + np.outer(row, row)
        count = delta * count + renewed * (1 - delta) * n0 + 1
    return scatter / count


def _newest_first(rows: Floats, delta: float, n0: float, target: Floats) -> Floats:
    return _day_by_day(rows[::-1], delta, n0, target)


def _undiscounted_count(rows: Floats, delta: float, n0: float, target: Floats) -> Floats:
    count = n0 + (delta ** np.arange(len(rows))).sum()
    return _day_by_day(rows, delta, n0, target) * count / (n0 + len(rows))


def _weights(half_life: float, base: float = 2) -> Floats:
    return base ** (-np.arange(60 * half_life) / half_life)


def _equivalent_days(half_life: float, base: float = 2) -> float:
    weights = _weights(half_life, base)
    return float(weights.sum() ** 2 / (weights**2).sum())


EXERCISES = {
    "unrolled": Function(
        cases=_filter_cases,
        expected=_day_by_day,
        mistakes={
            "Your prior fades like the data. Each night's update puts some of it back.": partial(
                _day_by_day, renewed=0
            ),
            "The weights run the wrong way: the last row is the newest.": _newest_first,
            "The count n is discounted too, just as S is.": _undiscounted_count,
        },
    ),
    "days": Function(
        cases=lambda: [(3,), (20,), (63,)],
        expected=_equivalent_days,
        mistakes={
            "That is the sum of the weights. Variance depends on their squares.": lambda h: (
                _weights(h).sum()
            ),
            "In one half-life a weight falls by a factor of 2, not of e.": partial(
                _equivalent_days, base=np.exp(1)
            ),
        },
        tolerance=1e-3,
    ),
    "exact": Choice(
        correct="c",
        mistakes={
            "a": "The multiplier u is unknown. Is using its mean the same as averaging over it?",
            "b": "A prior is fixed before the data. This one uses the same returns twice.",
            "d": "A clipped return is not the one that the likelihood describes.",
        },
    ),
}
