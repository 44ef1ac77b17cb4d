"""For every exercise: the solution passes, the stub does not, and each mistake gets its hint."""

import itertools

import matplotlib.pyplot as plt
import pytest

from e2e_lib import Grader
from e2e_lib.course.grader import Choice, Function, Outcome
from e2e_lib.course.location import CHECKS
from e2e_lib.course.site import sources

PAGES = [p for p in sources.notebook_names() if (CHECKS / f"{p}.py").exists()]
EXERCISES = [(page, key) for page in PAGES for key in Grader(page).exercises]


def run_alone(page, groups):
    """Run each group of cells after nothing but the page's set-up. Returns the statuses."""
    cells = sources.code_cells(sources.parse(sources.source_text(page)))
    setup = [cells[0], *(c for c in cells[1:] if {"parameters", "setup"} & set(sources.tags(c)))]
    namespace = {"__name__": "__main__"}
    with plt.rc_context():
        for cell in setup:
            exec(cell.source, namespace)
        namespace["grader"].verdicts.clear()
        for group in groups:
            own = dict(namespace)
            for cell in group:
                exec(cell.source, own)
    plt.close("all")
    return {key: verdict.status for key, verdict in namespace["grader"].verdicts.items()}


def marked_cells(page):
    return list(sources.split_solutions(sources.parse(sources.source_text(page))))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES)
def test_every_solution_passes(page):
    runs = itertools.groupby(marked_cells(page), key=lambda pair: pair[1])
    groups = [[c for c, _ in run if c.cell_type == "code"] for inside, run in runs if inside]
    assert run_alone(page, groups) == dict.fromkeys(Grader(page).exercises, "correct")


@pytest.mark.parametrize("page", PAGES)
def test_every_stub_is_not_attempted(page):
    stubs = [[cell] for cell, _ in marked_cells(page) if "stub" in sources.tags(cell)]
    assert run_alone(page, stubs) == dict.fromkeys(Grader(page).exercises, "not attempted")


@pytest.mark.parametrize(("page", "key"), EXERCISES)
def test_each_mistake_gets_its_own_hint(page, key):
    exercise = Grader(page).exercises[key]
    if isinstance(exercise, Outcome):
        assert exercise.goals
        for goal in exercise.goals:
            assert exercise.judge(goal.missed_by()).feedback.startswith(f"Missed: {goal.name} is")
        return
    if isinstance(exercise, Choice):
        answers = {hint: letter for letter, hint in exercise.mistakes.items()}
    elif isinstance(exercise, Function):
        answers = exercise.mistakes
        constant = exercise.expected(*next(iter(exercise.cases())))
        assert exercise.judge(lambda *_: constant).status == "not yet"
    else:
        answers = {hint: compute() for hint, compute in exercise.mistakes.items()}
    assert 0 < len(answers) == len(exercise.mistakes)
    for hint, answer in answers.items():
        verdict = exercise.judge(answer)
        assert verdict.status == "not yet" and hint in verdict.feedback.splitlines()
