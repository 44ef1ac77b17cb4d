"""The plain notebooks that `e2e init` writes. tests/book runs them."""

import re

import nbformat
import pytest

from e2e_lib.course.cli import main
from e2e_lib.course.site import sources
from e2e_lib.course.site.export import file_names


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    assert main(["init", str(folder)]) == 0
    return folder


def test_no_myst_is_left_and_links_lead_to_files(course):
    for path in course.rglob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        nbformat.validate(notebook)
        text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
        assert not re.findall(r"\{[\w:]+\}`|```\{|^:\w+:|^\(.*\)=$", text, re.MULTILINE), path
        for target in re.findall(r"\]\((?!https://)([^)\s]+\.\w+[^)\s]*)\)", text):
            assert (path.parent / target).exists(), (path, target)


@pytest.mark.parametrize("page", sources.notebook_names())
def test_solutions_are_only_in_their_own_folder(course, page):
    def code(path):
        return [cell.source for cell in sources.code_cells(nbformat.read(path, 4))]

    cells = list(sources.split_solutions(sources.parse(sources.source_text(page))))
    solutions = {cell.source for cell, inside in cells if inside and "grader.check" in cell.source}
    stubs = {cell.source for cell, _ in cells if "stub" in sources.tags(cell)}
    student = set(code(course / file_names()[page]))
    assert stubs <= student and not solutions & student
    if solutions:
        solved = set(code(course / "solutions" / file_names()[page]))
        assert solutions <= solved and not stubs & solved


@pytest.mark.parametrize("name", file_names().values())
def test_parameters_are_in_one_cell_near_the_top(course, name):
    cells = sources.code_cells(nbformat.read(course / name, 4))
    (position,) = [i for i, cell in enumerate(cells) if "parameters" in sources.tags(cell)]
    assert position < 3


def test_a_notebook_says_where_its_solutions_are_and_own_data_is_a_link(course):
    name = file_names()["tutorial"]
    assert f"(solutions/{name})" in nbformat.read(course / name, 4).cells[1].source
    assert "](own_data.ipynb)" in (course / file_names()["capstone"]).read_text("utf-8")
