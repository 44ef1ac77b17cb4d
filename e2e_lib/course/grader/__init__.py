"""Judging answers to exercises.

This package also runs in the reader's browser. Apart from `gradients`, it may import only
NumPy and the standard library.
"""

from e2e_lib.course.grader.answers import Verdict, as_checked
from e2e_lib.course.grader.kinds import Choice, Exercise, Function, Goal, Number, Outcome
from e2e_lib.course.grader.progress import Grader

__all__ = [
    "Choice",
    "Exercise",
    "Function",
    "Goal",
    "Grader",
    "Number",
    "Outcome",
    "Verdict",
    "as_checked",
]
