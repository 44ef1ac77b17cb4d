"""The kinds of exercise, and how each reaches its verdict."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from e2e_lib.course.grader import feedback
from e2e_lib.course.grader.answers import (
    CORRECT,
    NOT_ATTEMPTED,
    Case,
    UnreadableError,
    Verdict,
    is_blank,
    side_by_side,
)
from e2e_lib.course.grader.probes import misused_argument

_GRADIENT_TOLERANCE = 1e-3  # the right gradient comes from differences


@dataclass(frozen=True)
class Recorded:
    """Stands in for a computation with its results, one for each case, where it cannot run."""

    results: list[Any]


def results(compute: Any, cases: list[Case], **settings: Any) -> list[Any]:
    if isinstance(compute, Recorded):
        return compute.results
    # Copies, because a function may change its arguments in place.
    return [compute(*copy.deepcopy(case), **settings) for case in cases]


def _compare(
    cases: list[Case],
    found: list[Any],
    wanted: list[Any],
    mistakes: Iterable[tuple[str, list[Any]]],
    parts: Sequence[str],
    tolerance: float,
    **leads: Any,
) -> Verdict:
    """Set one answer for each case beside the right ones and, if need be, the known mistakes."""

    def beside_mistakes() -> Iterable[tuple[str, feedback.Parts]]:
        for hint, values in mistakes:
            try:
                yield hint, side_by_side(cases, found, values, list(trials), tolerance)
            except UnreadableError:  # this mistake has another number of parts
                continue

    try:
        trials = side_by_side(cases, found, wanted, parts, tolerance)
    except UnreadableError as error:
        return Verdict("not yet", str(error))
    if all(trial.right for part in trials.values() for trial in part):
        return CORRECT
    return Verdict("not yet", feedback.explain(trials, beside_mistakes(), **leads))


@dataclass(frozen=True)
class Number:
    """An exercise whose answer is a number, an array or a tuple of them.

    `mistakes` maps each hint to the computation that earns it. The tolerance is relative to
    the largest expected magnitude. `parts` names the answer's items or rows, for feedback.
    `steps` says what to go over when no listed mistake fits, since there is no input to show.
    `numpy_suffices` gives it an editor on the page though its solution uses more than NumPy.
    """

    expected: Callable[..., Any]
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float = 1e-3
    _: KW_ONLY
    parts: Sequence[str] = ()
    steps: str = ""
    numpy_suffices: bool = False

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        if is_blank(answer):
            return NOT_ATTEMPTED
        wanted = results(self.expected, [()], **settings)
        known = ((hint, results(each, [()], **settings)) for hint, each in self.mistakes.items())
        return _compare([()], [answer], wanted, known, self.parts, self.tolerance, steps=self.steps)


@dataclass(frozen=True)
class Function:
    """An exercise whose answer is a function, tried on each argument tuple of `cases()`.

    `gradients` lists the positions of tensor arguments in which autograd must find the right
    gradient. The other fields are as in `Number`.
    """

    cases: Callable[[], Iterable[Case]]
    expected: Callable[..., Any]
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float = 1e-6
    _: KW_ONLY
    parts: Sequence[str] = ()
    gradients: Sequence[int] = ()
    numpy_suffices: bool = False

    def smallest_first(self) -> list[Case]:
        return sorted(self.cases(), key=feedback.size)

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        if answer is ...:
            return NOT_ATTEMPTED
        if not callable(answer):
            return Verdict("not yet", "Pass the function itself, without calling it.")
        cases, found = self.smallest_first(), []
        names = feedback.argument_names(answer, min(map(len, cases)))
        if isinstance(answer, type):
            answer = getattr(answer, "apply", answer)  # an autograd.Function
        for case in cases:
            try:
                found += results(answer, [case])
            except Exception as error:
                return feedback.crash(error, case, names)
        if is_blank(found):
            return NOT_ATTEMPTED
        wanted = results(self.expected, cases)

        def is_right(part: str, change: Callable[[Case], Case]) -> bool:
            for case, right in zip(cases, wanted, strict=True):
                value = results(answer, [change(case)])
                if not side_by_side([case], value, [right], self.parts, self.tolerance)[part][
                    0
                ].right:
                    return False
            return True

        def probe(part: str) -> str:
            return misused_argument(names, lambda change: is_right(part, change))

        known = ((hint, results(each, cases)) for hint, each in self.mistakes.items())
        verdict = _compare(
            cases, found, wanted, known, self.parts, self.tolerance, names=names, probe=probe
        )
        if verdict == CORRECT and self.gradients:
            return self._judge_gradients(answer, cases, wanted, names)
        return verdict

    def _judge_gradients(
        self, answer: Callable[..., Any], cases: list[Case], values: list[Any], names: list[str]
    ) -> Verdict:
        from e2e_lib.course.grader.gradients import by_autograd, by_differences

        def slopes(function: Callable[..., Any], method: Callable[..., Any]) -> list[Any]:
            found = [method(function, case, self.gradients) for case in cases]
            return found if len(self.gradients) > 1 else [only for (only,) in found]

        def has_right_values(mistake: Callable[..., Any]) -> bool:
            found = results(mistake, cases)
            return _compare(cases, found, values, [], self.parts, self.tolerance) == CORRECT

        try:
            found = slopes(answer, by_autograd)
        except UnreadableError as error:
            return Verdict("not yet", f"The value is right. {error}")
        except Exception as error:
            failure = feedback.crash(error)
            status = "not yet" if failure == NOT_ATTEMPTED else failure.status
            return Verdict(status, f"The value is right, but has no gradient. {failure.feedback}")
        wanted = slopes(self.expected, by_differences)
        known = (
            (hint, slopes(mistake, by_autograd))
            for hint, mistake in self.mistakes.items()
            if has_right_values(mistake)
        )
        parts = [f"the gradient in {names[position]}" for position in self.gradients]
        tolerance = max(self.tolerance, _GRADIENT_TOLERANCE)
        verdict = _compare(cases, found, wanted, known, parts, tolerance, names=names)
        if verdict == CORRECT:
            return verdict
        opening = "The value is right, but not its gradient: is a term detached or a slope wrong?"
        return Verdict("not yet", f"{opening}\n{verdict.feedback}")


@dataclass(frozen=True)
class Choice:
    """A multiple-choice exercise. `mistakes` maps each wrong letter to why it is wrong."""

    correct: str
    mistakes: Mapping[str, str]

    @property
    def letters(self) -> list[str]:
        return sorted([self.correct, *self.mistakes])

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        if answer is ...:
            return NOT_ATTEMPTED
        letter = str(answer).strip("(). ").lower()
        if letter == self.correct:
            return CORRECT
        letters = ", ".join(map(repr, self.letters))
        return Verdict("not yet", self.mistakes.get(letter, f"Answer with one of {letters}."))


@dataclass(frozen=True)
class Goal:
    """A figure measured on an answer, and the range in which it must fall.

    `measure` raises `UnreadableError` to say that the answer has the wrong form.
    `missed_by` builds an answer that meets the earlier goals and misses this one, so that the
    tests can prove that the goal can be missed.
    """

    name: str
    measure: Callable[[Any], float]
    _: KW_ONLY
    hint: str
    missed_by: Callable[[], Any]
    at_least: float = -math.inf
    at_most: float = math.inf


@dataclass(frozen=True)
class Outcome:
    """An exercise with many right answers, such as a trained model, judged by its `goals`."""

    goals: Sequence[Goal]

    def judge(self, answer: Any, **settings: Any) -> Verdict:
        if is_blank(answer):
            return NOT_ATTEMPTED
        met: list[str] = []
        for goal in self.goals:
            try:
                value = float(goal.measure(answer))
            except UnreadableError as error:
                return Verdict("not yet", str(error))
            except Exception as error:
                return feedback.crash(error)
            if not goal.at_least <= value <= goal.at_most:
                limits = {"at least": goal.at_least, "at most": goal.at_most}
                bounds = [f"{side} {x:g}" for side, x in limits.items() if math.isfinite(x)]
                missed = f"Missed: {goal.name} is {value:.3g}, and must be {' and '.join(bounds)}."
                return Verdict("not yet", "\n".join([f"{missed} {goal.hint}", *met]))
            met.append(f"Met: {goal.name} is {value:.3g}.")
        return Verdict("correct", " ".join(met))


type Exercise = Number | Function | Choice | Outcome
