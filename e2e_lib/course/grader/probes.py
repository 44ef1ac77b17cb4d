"""Finding the argument that a wrong function misuses, by calling it with that one changed."""

import contextlib
import io
import itertools
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from e2e_lib.course.grader.answers import Case

_SECONDS = 2
# Each cure, with what it shows about the function that it cures.
_CURES: list[tuple[str, Callable[[Any], Any]]] = [
    ("to have the wrong sign.", lambda x: -x),
    ("to be short of a factor of 2.", lambda x: x * 2),
    ("to carry an extra factor of 2.", lambda x: x / 2),
    ("to have too low a power. Is a square missing?", lambda x: x**2.0),
    ("to have too high a power. Is it squared once too often?", lambda x: x**0.5),
    ("to be upside down. Should it multiply or divide?", lambda x: 1 / x),
    ("to be off by one.", lambda x: x + 1),
    ("to be off by one.", lambda x: x - 1),
    ("to be confused with one minus itself.", lambda x: 1 - x),
    ("to have its rows and columns exchanged.", lambda x: x.T),
    ("to be taken in reverse order.", lambda x: x[::-1]),
    ("to be confused with its inverse.", np.linalg.inv),
    ("to have true and false exchanged.", lambda x: ~x),
]


@contextlib.contextmanager
def _quiet_and_brief() -> Iterator[None]:
    """A function may print, warn or never end on inputs that its author did not expect."""
    deadline, tracer = time.monotonic() + _SECONDS, sys.gettrace()

    class OutOfTime(BaseException):
        pass

    def watch(*_: Any) -> Any:
        if time.monotonic() > deadline:
            raise OutOfTime
        return watch

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        try:
            sys.settrace(watch)
            yield
        except OutOfTime:
            pass
        finally:
            sys.settrace(tracer)


def _changes(names: Sequence[str]) -> Iterator[tuple[str, Callable[[Case], Case]]]:
    def cured(at: int, cure: Callable[[Any], Any]) -> Callable[[Case], Case]:
        return lambda case: (*case[:at], cure(case[at]), *case[at + 1 :])

    def swapped(i: int, j: int) -> Callable[[Case], Case]:
        return lambda case: tuple(case[{i: j, j: i}.get(k, k)] for k in range(len(case)))

    for symptom, cure in _CURES:
        for position, name in enumerate(names):
            yield f"In your code, `{name}` seems {symptom}", cured(position, cure)
    for i, j in itertools.combinations(range(len(names)), 2):
        yield f"`{names[i]}` and `{names[j]}` seem to have changed places.", swapped(i, j)


def misused_argument(
    names: Sequence[str], is_cured: Callable[[Callable[[Case], Case]], bool]
) -> str:
    """Name the change of one argument that `is_cured` accepts, or return ""."""
    with _quiet_and_brief():
        for remark, change in _changes(names):
            with contextlib.suppress(Exception):  # most changes make no sense for most arguments
                if is_cured(change):
                    return remark
    return ""
