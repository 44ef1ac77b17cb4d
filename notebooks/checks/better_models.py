"""Checks for the notebook on structured covariance models."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.course.grader import Choice, Function


def _variances(size: int, step: float, power: float = 2, extra: int = 0) -> Floats:
    """By Gauss-Hermite quadrature over one entry's noise, added up along the rows of L."""
    noise, weights = np.polynomial.hermite_e.hermegauss(40)
    diagonal = np.average(np.exp(power * step * noise), weights=weights)
    below = np.average((step * noise) ** 2, weights=weights)
    return diagonal + below * np.tri(size, k=extra - 1).sum(axis=1)


def _block_cases() -> Iterator[tuple[Floats, np.ndarray]]:
    R = [[1, 0.8, 0.1, 0.2], [0.8, 1, 0.3, 0.6], [0.1, 0.3, 1, 0.5], [0.2, 0.6, 0.5, 1]]
    yield np.array(R), np.array([0, 0, 1, 1])
    rng = np.random.default_rng(0)
    for labels in ([0, 0, 1, 1, 1], [2, 0, 1, 0, 2, 1, 0], [0, 0, 0, 0, 0]):
        returns = rng.normal(size=(len(labels), 12)) + rng.normal(size=12)
        yield np.asarray(np.corrcoef(returns)), np.array(labels)


def _by_pairs(
    R: Floats, labels: np.ndarray, count_diagonal: bool = False, between: bool = True
) -> Floats:
    pairs = [(i, j) for i, j in np.ndindex(R.shape) if count_diagonal or i != j]
    result = np.eye(len(R))
    for i, j in pairs:
        if i != j and (between or labels[i] == labels[j]):
            alike = [R[a, b] for a, b in pairs if (labels[a], labels[b]) == (labels[i], labels[j])]
            result[i, j] = np.mean(alike)
    return result


EXERCISES = {
    "order": Function(
        cases=lambda: [(2, 0.1), (5, 0.3), (17, 0.5)],
        expected=_variances,
        mistakes={
            "The diagonal's noise averages zero, but its exponential does not average one.": (
                partial(_variances, power=0)
            ),
            "The diagonal entry is squared too, which doubles its exponent.": partial(
                _variances, power=1
            ),
            "One entry too many: the first row has nothing left of its diagonal.": partial(
                _variances, extra=1
            ),
            "These are the columns' sums of squares. Which does L @ L.T add up?": lambda *case: (
                _variances(*case)[::-1]
            ),
        },
    ),
    "blocks": Function(
        cases=_block_cases,
        expected=_by_pairs,
        mistakes={
            "The ones on the diagonal have crept into the averages within groups.": partial(
                _by_pairs, count_diagonal=True
            ),
            "Assets in different groups are correlated too: those entries are not zero.": partial(
                _by_pairs, between=False
            ),
        },
    ),
    "trade": Choice(
        correct="d",
        mistakes={
            "a": "The block's date is in the past, but which days has its posterior seen?",
            "b": "Those returns are not known until the block is over.",
            "c": "The fit stops in time. Does everything that was handed to it?",
        },
    ),
}
