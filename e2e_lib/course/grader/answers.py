"""Reading an answer in whatever container it comes, and setting it beside the right one."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Case = tuple[Any, ...]


class Verdict(NamedTuple):
    status: Literal["correct", "not yet", "error", "not attempted", "interrupted"]
    feedback: str = ""

    def __str__(self) -> str:
        return f"{self.status.capitalize()}. {self.feedback}".strip()


CORRECT = Verdict("correct")
NOT_ATTEMPTED = Verdict("not attempted", "Replace each ... with your answer.")


class UnreadableError(Exception):
    """An answer that cannot be compared with the right one. The message is for the student."""


class Trial(NamedTuple):
    """One part of an answer on one input, beside the right value. `found` may be blank."""

    case: Case
    found: Floats
    wanted: Floats
    slack: float
    blank: bool = False

    def fits(self, values: Any) -> Any:
        """Which entries of `values`, of the right shape, are close enough. NaN never is."""
        return np.abs(values - self.wanted) <= self.slack

    def accepts(self, values: Any) -> bool:
        return np.shape(values) == self.wanted.shape and bool(self.fits(values).all())

    @property
    def right(self) -> bool:
        return self.accepts(self.found)


def is_blank(answer: Any) -> bool:
    """Whether an answer holds nothing but the dots of the stub."""
    if isinstance(answer, np.ndarray) and answer.dtype == object:
        answer = answer.tolist()
    if isinstance(answer, tuple | list):
        return len(answer) > 0 and all(map(is_blank, answer))
    return answer is ...


def as_array(answer: Any) -> Floats:
    """A number, or any nesting of lists, tuples, dictionaries, arrays and tensors, as one array."""
    if isinstance(answer, Mapping):
        answer = list(answer.values())
    if answer is None:
        raise UnreadableError("The answer is None. Is a `return` missing?")
    if answer is ...:
        raise UnreadableError("Some entries are still `...`.")
    try:
        if isinstance(answer, tuple | list):
            return np.array([as_array(item) for item in answer], dtype=float)
        return np.asarray(answer.detach() if hasattr(answer, "detach") else answer, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise UnreadableError(
            f"The answer should be a number or one numerical array, not {answer!r:.80}."
        ) from None


def as_checked(function: Callable[..., Any]) -> Callable[..., Floats]:
    """Wrap `function` to be called as its check calls it: on copies, and read as an array."""
    return lambda *arguments: as_array(function(*copy.deepcopy(arguments)))


def _split(answer: Any, names: Sequence[str]) -> list[Any]:
    if len(names) == 1:
        return [answer]
    if isinstance(answer, Mapping):
        answer = list(answer.values())
    pieces = list(answer if isinstance(answer, tuple | list) else np.atleast_1d(as_array(answer)))
    if len(pieces) != len(names):
        raise UnreadableError(
            f"The answer should have {len(names)} parts ({'; '.join(names)}), not {len(pieces)}."
        )
    return pieces


def _trials(
    case: Case, found: Any, wanted: Any, names: Sequence[str], tolerance: float
) -> list[Trial]:
    targets = [as_array(piece) for piece in _split(wanted, names)]
    scales = [np.abs(target).max(initial=0) for target in targets]
    # Only the arrays of a tuple have scales of their own: naming entries does not tighten a check.
    if not (isinstance(wanted, tuple) and any(target.ndim for target in targets)):
        scales = [max(scales)] * len(scales)
    trials = []
    for piece, target, scale in zip(_split(found, names), targets, scales, strict=True):
        value = np.array(np.nan) if is_blank(piece) else as_array(piece)
        if len(names) == 1 and not target.ndim:
            value = value.squeeze()  # a product of a row and a column is a number
        trials.append(Trial(case, value, target, tolerance * (scale or 1), is_blank(piece)))
    return trials


def side_by_side(
    cases: list[Case], found: list[Any], wanted: list[Any], names: Sequence[str], tolerance: float
) -> dict[str, list[Trial]]:
    """Each named part's trials, one for each case. Unnamed parts of a tuple are numbered."""
    if not names and isinstance(wanted[0], tuple):
        names = [f"part {number}" for number in range(1, len(wanted[0]) + 1)]
    names = names or ["the answer"]
    rows = [_trials(*row, names, tolerance) for row in zip(cases, found, wanted, strict=True)]
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
