"""What the page can offer for each stub: buttons, an editor, or the way to the notebook."""

import ast
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nbformat import NotebookNode

from e2e_lib.course.grader import Choice, Exercise, Function, Grader, Outcome
from e2e_lib.course.site import sources
from e2e_lib.course.site.solve.needs import Needs
from e2e_lib.course.site.solve.parcels import NotPortableError, pack


class Stub(NamedTuple):
    """A cell in which the reader answers.

    `choices` holds each multiple-choice question's verdict on each letter. The other exercises
    are `coded`, and either come with a `parcel` or have `needs` that a browser cannot meet.
    """

    code: str
    choices: dict[str, dict[str, dict[str, str]]]
    coded: list[str]
    needs: list[str]
    parcel: bytes


def checks(code: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The key and the answer of each call of `grader.check`."""
    for node in ast.walk(code):
        match node:
            case ast.Call(ast.Attribute(ast.Name("grader"), "check"), [ast.Constant(key), answer]):
                yield str(key), answer


def _statements(cells: list[NotebookNode]) -> list[ast.stmt]:
    return [statement for cell in cells for statement in ast.parse(cell.source).body]


def _needs_by_key(cells: list[NotebookNode], after_setup: Needs) -> dict[str, set[str]]:
    """What the answers that these cells check depend on."""
    needs, found = Needs(after_setup.by_name), dict[str, set[str]]()
    for statement in _statements(cells):
        found = {key: needs.of(answer) for key, answer in checks(statement)} | found
        needs.read(statement)
    return found


def _beyond_numpy(exercise: Exercise, solution_needs: set[str]) -> set[str]:
    if isinstance(exercise, Function) and exercise.gradients:
        return {"torch"}
    if isinstance(exercise, Outcome):
        return solution_needs | {"e2e_lib"}  # its goals are code, which cannot travel as data
    return set() if getattr(exercise, "numpy_suffices", False) else solution_needs


def read_stubs(page: str) -> list[Stub]:
    """The notebook's stubs, in order."""
    notebook = sources.parse(sources.source_text(page))
    cells = sources.code_cells(notebook)
    stub_cells = [cell for cell in cells if "stub" in sources.tags(cell)]
    if not stub_cells:
        return []
    shared = [cells[0], *(c for c in cells[1:] if {"parameters", "setup"} & set(sources.tags(c)))]
    after_setup = Needs()
    setup = [statement for statement in _statements(shared) if not after_setup.read(statement)]
    solutions: dict[str, set[str]] = {}
    for inside, run in itertools.groupby(sources.split_solutions(notebook), lambda pair: pair[1]):
        if inside:
            code = [cell for cell, _ in run if cell.cell_type == "code"]
            solutions |= _needs_by_key(code, after_setup)

    def stub(cell: NotebookNode) -> Stub:
        own_needs = _needs_by_key([cell], after_setup)
        exercises = {key: Grader(page).exercises[key] for key, _ in checks(ast.parse(cell.source))}
        choices = {
            key: {letter: exercise.judge(letter)._asdict() for letter in exercise.letters}
            for key, exercise in exercises.items()
            if isinstance(exercise, Choice)
        }
        coded = [key for key in exercises if key not in choices]
        needs, parcel = set(), b""
        for key in coded:
            needs |= own_needs[key] | _beyond_numpy(exercises[key], solutions.get(key, set()))
        if coded and not needs:
            try:
                parcel = pack("\n".join(map(ast.unparse, setup)), exercises)
            except NotPortableError as package:
                needs = {str(package)}
        return Stub(cell.source, choices, coded, sorted(needs), parcel)

    return [stub(cell) for cell in stub_cells]
