"""Judging answers to exercises, and naming the likely mistake."""

import copy
import importlib
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from e2e_lib._inputs import Floats


class Verdict(NamedTuple):
    status: Literal["correct", "not yet", "error", "not attempted"]
    feedback: str = ""


CORRECT = Verdict("correct")
NOT_ATTEMPTED = Verdict("not attempted", "Replace each ... with your answer.")


def _is_blank(answer: Any) -> bool:
    return answer is ... or (isinstance(answer, tuple | list) and any(map(_is_blank, answer)))


def _arrays(answer: Any) -> list[Floats]:
    """An answer as one array for each part of it. A list of numbers equals a tuple of them."""
    if isinstance(answer, tuple | list):
        parts = [array for part in answer for array in _arrays(part)]
        if isinstance(answer, tuple) and any(part.ndim for part in parts):
            return parts
        if len({part.shape for part in parts}) > 1:
            return parts
        return [np.array(parts)]
    return [np.asarray(answer.detach() if hasattr(answer, "detach") else answer, dtype=float)]


def _close(found: Any, wanted: Any, tolerance: float) -> bool:
    ours, theirs = _arrays(wanted), _arrays(found)
    return [part.shape for part in ours] == [part.shape for part in theirs] and all(
        (np.abs(a - b) <= tolerance * (np.abs(a).max(initial=0) or 1)).all()
        for a, b in zip(ours, theirs, strict=True)
    )


def _describe_difference(found: Any, wanted: Any) -> str:
    if found is None:
        return "The answer is None. Is a `return` missing?"
    shapes, needed = ([part.shape for part in _arrays(side)] for side in (found, wanted))
    if shapes != needed:
        listed = [", ".join(map(str, side)) for side in (shapes, needed)]
        return f"The answer has shape {listed[0]}, and should have shape {listed[1]}."
    if not all(np.isfinite(part).all() for part in _arrays(found)):
        return "The answer holds NaN or infinity. Look for a division by zero."
    return "The values are off, and not in a way that this check recognises. Try the hint."


def _judge_values(
    found: list[Any],
    evaluate: Callable[[Callable[..., Any]], list[Any]],
    exercise: "Number | Function",
) -> Verdict:
    """Compare one answer for each case with the right ones, then with each known mistake."""
    if _is_blank(found):
        return NOT_ATTEMPTED
    try:
        for answer in found:
            _arrays(answer)
    except (TypeError, ValueError):
        return Verdict("not yet", f"The answer should be numerical, not {answer!r:.60}.")

    def misses(target: list[Any]) -> list[tuple[Any, Any]]:
        pairs = zip(found, target, strict=True)
        return [pair for pair in pairs if not _close(*pair, exercise.tolerance)]

    wrong = misses(evaluate(exercise.expected))
    if not wrong:
        return CORRECT
    for hint, mistake in exercise.mistakes.items():
        if not misses(evaluate(mistake)):
            return Verdict("not yet", hint)
    score = f"Wrong on {len(wrong)} of {len(found)} inputs. " if len(found) > 1 else ""
    return Verdict("not yet", score + _describe_difference(*wrong[0]))


@dataclass(frozen=True)
class Number:
    """An exercise whose answer is a number or an array.

    `mistakes` maps each hint to the computation that earns it. The tolerance is
    relative to the largest expected magnitude.
    """

    expected: Callable[..., Any]
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float = 1e-3

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        return _judge_values([answer], lambda compute: [compute(**settings)], self)


@dataclass(frozen=True)
class Function:
    """An exercise whose answer is a function, tried on each argument tuple of `cases()`."""

    cases: Callable[[], Iterable[tuple[Any, ...]]]
    expected: Callable[..., Any]
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float = 1e-6

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        if answer is ...:
            return NOT_ATTEMPTED
        if not callable(answer):
            return Verdict("not yet", "Pass the function itself, without calling it.")
        cases = list(self.cases())

        def evaluate(function: Callable[..., Any]) -> list[Any]:
            # Copies, because an answer may change its arguments in place.
            return [function(*copy.deepcopy(case)) for case in cases]

        try:
            found = evaluate(answer)
        except Exception as error:
            if "ellipsis" in str(error).lower():
                return NOT_ATTEMPTED
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__
            ]
            lines = traceback.format_list(frames[:3]) + traceback.format_exception_only(error)
            return Verdict("error", "Your code raised an exception:\n" + "".join(lines).rstrip())
        return _judge_values(found, evaluate, self)


@dataclass(frozen=True)
class Choice:
    """A multiple-choice exercise. `mistakes` maps each wrong letter to why it is wrong."""

    correct: str
    mistakes: Mapping[str, str]

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        if answer is ...:
            return NOT_ATTEMPTED
        letter = str(answer).strip("(). ").lower()
        if letter == self.correct:
            return CORRECT
        letters = ", ".join(map(repr, sorted([self.correct, *self.mistakes])))
        return Verdict("not yet", self.mistakes.get(letter, f"Answer with one of {letters}."))


class Grader:
    """Check your answers to one notebook's exercises.

    Parameters
    ----------
    page : str
        The notebook's name.
    **settings
        What the right answers depend on, such as the weekend problem's ``first_seed``.

    Examples
    --------
    >>> grader = Grader("derivative")
    >>> grader.check(next(iter(grader.exercises)), ...)
    Not attempted. Replace each ... with your answer.
    """

    def __init__(self, page: str, **settings: Any) -> None:
        self.page = page
        self.settings = settings
        self.verdicts: dict[str, Verdict] = {}

    @property
    def exercises(self) -> dict[str, Number | Function | Choice]:
        """The notebook's checked exercises, by key."""
        return importlib.import_module(f"e2e_lib.course.checks.{self.page}").EXERCISES

    def check(self, key: str, answer: Any) -> None:
        """Print whether `answer` solves the exercise `key` and, if not, the likely cause."""
        if key not in self.exercises:
            raise ValueError(f"no exercise {key!r} here; the keys are {list(self.exercises)}")
        verdict = self.verdicts[key] = self.exercises[key].judge(answer, **self.settings)
        print(f"{verdict.status.capitalize()}. {verdict.feedback}".strip())

    def summary(self) -> None:
        """Print how many exercises are solved, and the state of each."""
        states = {key: self.verdicts.get(key, NOT_ATTEMPTED).status for key in self.exercises}
        print(f"{list(states.values()).count('correct')} of {len(states)} solved")
        for key, status in states.items():
            print(f"  {key:<{max(map(len, states))}}  {status}")
