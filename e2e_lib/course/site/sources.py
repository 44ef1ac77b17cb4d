"""Reading the course's MyST pages."""

import re
from collections.abc import Iterator, Mapping

import yaml
from myst_nb.core.read import read_myst_markdown_notebook
from nbformat import NotebookNode

from e2e_lib.course import CourseError
from e2e_lib.course.location import ROOT
from e2e_lib.course.stored import StoredFigure


def book_title() -> str:
    return yaml.safe_load((ROOT / "_config.yml").read_text("utf-8"))["title"]


def parts() -> dict[str, list[str]]:
    """Each part's caption and its documents, such as ``notebooks/bayes``, in the book's order."""
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text("utf-8"))
    return {part["caption"]: [page["file"] for page in part["chapters"]] for part in toc["parts"]}


def notebook_names() -> list[str]:
    """The notebooks, in the book's order."""
    files = [file for part in parts().values() for file in part]
    return [file.removeprefix("notebooks/") for file in files if file.startswith("notebooks/")]


def document(page: str) -> str:
    """Sphinx's name for `page`, which is a notebook or a page in ``book``."""
    for folder in "notebooks", "book":
        if (ROOT / folder / f"{page}.md").is_file():
            return f"{folder}/{page}"
    raise CourseError(f"there is no page {page!r}; the notebooks are {notebook_names()}")


def source_text(page: str) -> str:
    return (ROOT / f"{document(page)}.md").read_text("utf-8")


def exercise_heading(title: str) -> str:
    """How an exercise is headed: "Exercise 22.1", "Question 3" or "Exercise: Two assets"."""
    if not title:
        return "Exercise"
    if re.match(r"[^:]*questions? \d", title, re.IGNORECASE):
        return title
    return f"Exercise {title}" if title[:1].isdigit() else f"Exercise: {title}"


def parse(text: str) -> NotebookNode:
    return read_myst_markdown_notebook(text, add_source_map=True)


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def tags(cell: NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def fill_numbers(text: str, page: str, figures: Mapping[str, StoredFigure]) -> str:
    """Replace each {num}`key` with the stored figure. A bare key is the page's own."""

    def figure_text(role: re.Match[str]) -> str:
        name = role[1] if ":" in role[1] else f"{page}:{role[1]}"
        if name not in figures:
            raise CourseError(f"{page}: the text quotes {name}, which is not a stored number")
        return figures[name].text.replace("-", "−")

    return re.sub(r"\{num\}`([^`]+)`", figure_text, text)


def split_solutions(notebook: NotebookNode) -> Iterator[tuple[NotebookNode, bool]]:
    """Yield each cell, and whether it is part of a solution; text is cut at the gates."""
    gate = re.compile(r"^(`{3,})\{solution-(start|end)\}.*?^\1$", re.MULTILINE | re.DOTALL)
    inside = False
    for cell in notebook.cells:
        if cell.cell_type == "code":
            yield cell, inside
            continue
        pieces = gate.split(cell.source)
        for text, next_gate in zip(pieces[::3], [*pieces[2::3], None], strict=True):
            if text.strip():
                yield NotebookNode(cell, source=text.strip()), inside
            if next_gate:
                inside = next_gate == "start"
