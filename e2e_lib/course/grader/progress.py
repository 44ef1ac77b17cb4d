"""What a notebook calls: checking an answer, and keeping the score."""

import importlib
import json
import os
from types import ModuleType
from typing import Any

from e2e_lib.course.grader.answers import NOT_ATTEMPTED, Verdict
from e2e_lib.course.grader.kinds import Exercise

# Names the file in which a notebook run by `e2e mark` logs its verdicts.
VERDICTS_VARIABLE = "E2E_VERDICTS"
# Kept for the life of the kernel, so that running a notebook's first cell again loses nothing.
_verdicts: dict[str, dict[str, Verdict]] = {}


class Grader:
    """Check your answers to one notebook's exercises.

    Verdicts last as long as the kernel. After a restart, run all cells to earn them again.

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
        self.verdicts = _verdicts.setdefault(repr((page, sorted(settings.items()))), {})

    @property
    def _checks(self) -> ModuleType:
        return importlib.import_module(f"e2e_lib.course.checks.{self.page}")

    @property
    def exercises(self) -> dict[str, Exercise]:
        """The notebook's checked exercises, by key."""
        return self._checks.EXERCISES

    def check(self, key: str, answer: Any) -> None:
        """Print whether `answer` solves the exercise `key` and, if not, the likely cause."""
        exercise = (getattr(self._checks, "RETIRED", {}) | self.exercises).get(key)
        if exercise is None:
            raise ValueError(f"no exercise {key!r} here; the keys are {list(self.exercises)}")
        self._record(key, Verdict("interrupted"))  # stands if the judge never returns
        self._record(key, exercise.judge(answer, **self.settings))
        print(self.verdicts[key])

    def _record(self, key: str, verdict: Verdict) -> None:
        self.verdicts[key] = verdict
        if path := os.environ.get(VERDICTS_VARIABLE):
            entry = {"page": self.page, "settings": self.settings, "key": key, **verdict._asdict()}
            with open(path, "a", encoding="utf-8") as log:
                log.write(json.dumps(entry, default=str) + "\n")

    def summary(self) -> None:
        """Print how many exercises are solved, and the state of each."""
        verdicts = dict.fromkeys(self.exercises, NOT_ATTEMPTED) | self.verdicts
        states = {key: verdict.status for key, verdict in verdicts.items()}
        print(f"{list(states.values()).count('correct')} of {len(states)} solved")
        for key, status in states.items():
            print(f"  {key:<{max(map(len, states))}}  {status}")
        if len(self.verdicts) < len(states):
            print("After a restart, choose Run All Cells: it checks your saved answers again.")
