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
    ("with the wrong sign", lambda x: -x),
    ("with a factor of 2 too few", lambda x: x * 2),
    ("with a factor of 2 too many", lambda x: x / 2),
    ("to too low a power. Should it be squared?", lambda x: x**2.0),
    ("to too high a power. Is it squared once too often?", lambda x: x**0.5),
    ("upside down. Should it multiply or divide?", lambda x: 1 / x),
    ("off by one", lambda x: x + 1),
    ("off by one", lambda x: x - 1),
    ("where one minus it belongs, or the reverse", lambda x: 1 - x),
    ("with its rows and columns exchanged", lambda x: x.T),
    ("in reverse order", lambda x: x[::-1]),
    ("where its inverse belongs, or the reverse", np.linalg.inv),
    ("with true and false exchanged", lambda x: ~x),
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
            stop = "" if symptom.endswith("?") else "."
            yield f"`{name}` seems to enter {symptom}{stop}", cured(position, cure)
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
