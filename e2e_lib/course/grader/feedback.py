"""Putting into words what is wrong with an answer, without giving the right one."""

import inspect
import textwrap
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from e2e_lib.course.grader import patterns
from e2e_lib.course.grader.answers import NOT_ATTEMPTED, Case, Trial, Verdict, as_array

type Parts = Mapping[str, list[Trial]]


def argument_names(function: Any, count: int) -> list[str]:
    """What the student calls the first `count` arguments."""
    try:
        # An autograd.Function names them in `forward`, after `ctx`.
        parameters = list(
            inspect.signature(getattr(function, "forward", function)).parameters.values()
        )
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = names[names[:1] == ["ctx"] :]
    return [*names, *(f"argument {n + 1}" for n in range(len(names), count))][:count]


def size(case: Case) -> int:
    return sum(int(np.prod(getattr(argument, "shape", ()))) for argument in case)


def _shown(name: str, value: Any) -> str:
    if callable(value):
        text = (inspect.isfunction(value) and value.__doc__) or "a function"
    elif isinstance(value, tuple | list) and not all(map(np.isscalar, value)):
        text = f"a {type(value).__name__} of {len(value)} items"
    elif isinstance(value, float):
        text = f"{value:.6g}"
    elif hasattr(value, "shape"):
        array = as_array(value) if hasattr(value, "detach") else np.asarray(value)
        with np.printoptions(formatter={"float": "{:.5g}".format}, threshold=30, edgeitems=2):
            text = np.array2string(array, max(72 - len(name), 40), separator=", ")
        text += f", of shape {array.shape}" * (array.size > 30)
    else:
        text = f"{value!r:.200}"
    return f"  {name} = " + textwrap.indent(text, " " * (len(name) + 5)).lstrip()


def _inputs(case: Case, names: Sequence[str]) -> list[str]:
    return [_shown(name, value) for name, value in zip(names, case, strict=True)]


def crash(error: BaseException, case: Case = (), names: Sequence[str] = ()) -> Verdict:
    """The verdict on code that raised: its own lines, and the input that it was given."""
    if "ellipsis" in str(error).lower():
        return NOT_ATTEMPTED
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    lines = traceback.format_list(theirs[:3]) + traceback.format_exception_only(error)
    report = ["Your code raised an exception:", "".join(lines).rstrip()]
    return Verdict(
        "error", "\n".join(report + ["It was given:"] * bool(case) + _inputs(case, names))
    )


def wrong_parts(parts: Parts) -> list[str]:
    """The parts that were answered, and wrongly."""
    return [name for name, trials in parts.items() if any(not (t.right or t.blank) for t in trials)]


def _tally(parts: Parts) -> list[str]:
    if len(parts) == 1:
        return []
    right = [name for name, trials in parts.items() if all(trial.right for trial in trials)]
    wrong = wrong_parts(parts)
    blank = [name for name in parts if name not in right + wrong]
    groups = {"Right": right, "Wrong": wrong, "Still blank": blank}
    return [" ".join(f"{label}: {'; '.join(names)}." for label, names in groups.items() if names)]


def _pattern(name: str, parts: Parts, names: Sequence[str], probe: Callable[[str], str]) -> str:
    trials = parts[name]
    for other, theirs in parts.items():
        pairs = zip(trials, theirs, strict=True)
        if other in wrong_parts(parts) and all(their.accepts(our.found) for our, their in pairs):
            return f"It holds what belongs in {other}. Check the order."
    return patterns.relation(trials, names) or probe(name)


def _remarks(parts: Parts, names: Sequence[str], probe: Callable[[str], str]) -> list[str]:
    """One line for each thing that can be said, with the wrong parts of which it holds."""
    found = {name: _pattern(name, parts, names, probe) for name in wrong_parts(parts)}
    remarks: dict[str, list[str]] = {}
    for name, pattern in found.items():
        # Among several lone numbers, one may well fit a pattern by chance.
        is_chance = patterns.too_few(parts[name]) and not all(found.values())
        remark = pattern if pattern and not is_chance else patterns.whereabouts(parts[name])
        remarks.setdefault(remark, []).append(name)
    return [
        remark if len(about) == len(parts) else f"About {'; '.join(about)}: {remark}"
        for remark, about in remarks.items()
    ]


def _example(name: str, trials: list[Trial], names: Sequence[str]) -> list[str]:
    if not names:
        return []
    misses = [trial for trial in trials if not trial.right]
    yours = _shown(name, misses[0].found)
    heading = f"Wrong on {len(misses)} of {len(trials)} inputs. On the smallest of those,"
    return [heading, *_inputs(misses[0].case, names), "your code gives", yours]


def explain(
    parts: Parts,
    mistakes: Iterable[tuple[str, Parts]],
    names: Sequence[str] = (),
    probe: Callable[[str], str] = lambda part: "",
    steps: str = "",
) -> str:
    """Feedback on an answer that is not right. Each part's trials come smallest first.

    `mistakes` sets the answer beside each known mistake, and `probe` looks into one part.
    Without a known mistake, it ends with a failing input or, if there is none, with `steps`.
    """
    wrong = wrong_parts(parts)
    if not wrong:
        return "\n".join(_tally(parts)) or "On some inputs the answer is still `...`."
    hints = {}
    for hint, beside_mistake in mistakes:
        unexplained = wrong_parts(beside_mistake)
        if not unexplained:
            return "\n".join([hint, *_tally(parts)])
        if not set(wrong) & set(unexplained):
            hints[hint] = len(unexplained)
    if hints:  # a known mistake, made in some parts only
        return "\n".join([min(hints, key=hints.__getitem__), *_tally(parts)])
    lines = _tally(parts) + _remarks(parts, names, probe)
    return "\n".join(lines + (_example(wrong[0], parts[wrong[0]], names) or steps.splitlines()))
