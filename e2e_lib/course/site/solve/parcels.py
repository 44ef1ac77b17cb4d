"""Packing exercises for the browser: cases, right values and known mistakes, all as data."""

import dataclasses
import inspect
import io
import pickle
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from e2e_lib.course.grader import Exercise, Function, Number
from e2e_lib.course.grader.answers import as_array
from e2e_lib.course.grader.in_browser import function_from_source
from e2e_lib.course.grader.kinds import Recorded, results


class NotPortableError(Exception):
    """An exercise holds an object from the package that the message names."""


def _is_self_contained(function: Any) -> bool:
    """Whether `function` is a plain `def` that uses nothing from outside itself but `np`."""
    if not inspect.isfunction(function) or not function.__qualname__.isidentifier():
        return False
    return all(used is np for used in inspect.getclosurevars(function).globals.values())


class _ForBrowser(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        owner = thing if inspect.isclass(thing) or inspect.isroutine(thing) else type(thing)
        module = getattr(owner, "__module__", None) or "builtins"
        package = module.partition(".")[0]
        if package in {"numpy", *sys.stdlib_module_names} or "course.grader" in module:
            return NotImplemented
        if _is_self_contained(thing):
            return function_from_source, (inspect.getsource(thing), thing.__name__)
        raise NotPortableError(package)


def _dumps(thing: Any) -> bytes:
    file = io.BytesIO()
    _ForBrowser(file, protocol=5).dump(thing)
    return file.getvalue()


def _recorded(exercise: Exercise) -> Exercise:
    if not isinstance(exercise, Number | Function):
        return exercise
    cases = exercise.smallest_first() if isinstance(exercise, Function) else [()]
    _dumps(cases)  # fails before the work of computing the answers

    def record(compute: Any) -> Recorded:
        def plain(value: Any) -> Any:
            return tuple(map(as_array, value)) if isinstance(value, tuple) else as_array(value)

        return Recorded([plain(value) for value in results(compute, cases)])

    fields: dict[str, Any] = {
        "expected": record(exercise.expected),
        "mistakes": {hint: record(mistake) for hint, mistake in exercise.mistakes.items()},
    }
    if isinstance(exercise, Function):
        fields["cases"] = partial(list, cases)
    return dataclasses.replace(exercise, **fields)


def pack(setup: str, exercises: Mapping[str, Exercise]) -> bytes:
    """The parcel that `in_browser.run` opens."""
    return _dumps((setup, {key: _recorded(exercise) for key, exercise in exercises.items()}))
