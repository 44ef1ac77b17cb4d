"""Turning the MyST notebooks into plain .ipynb files for JupyterLab and VS Code."""

import hashlib
import html
import re
from collections.abc import Iterator, Mapping
from functools import cache

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from e2e_lib.course import CourseError
from e2e_lib.course.site import diagram, references, sources
from e2e_lib.course.stored import StoredFigure, own_figures, printed_figures

_DIRECTIVE = re.compile(
    r"^(?P<fence>`{3,})\{(?P<kind>[\w:-]+)\} *(?P<title>[^\n]*)\n"
    r"(?::[\w-]+:[^\n]*\n)*(?P<body>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
_ROLE = re.compile(r"\{([a-z:]+)\}`([^`]+)`")
_PAGE_LINK = re.compile(r"\[([^\]]+)\]\([\w./]*?(\w+)\.md\)")
_LABEL = re.compile(r"^\([\w-]+\)=\n", re.MULTILINE)
_BOX_NAMES = {
    "admonition": "",
    "note": "Note",
    "tip": "Tip",
    "prf:definition": "Definition",
    "prf:algorithm": "Algorithm",
}
# No fill and no text colour, so that a box reads in light and dark themes alike.
_BOX = '<div style="border-left: 4px solid #0072B2; padding-left: 1em; margin-bottom: 1em">'
_WHERE_SOLUTIONS_ARE = (
    "**Solutions.** `e2e init` writes this notebook with its exercises worked to "
    "[solutions/{name}](solutions/{name}). In the book, each solution is under its exercise. "
    "After a restart, *Run All Cells* checks your saved answers again."
)


def file_names() -> dict[str, str]:
    """Each notebook's exported name, numbered so that a file browser shows the book's order."""
    pages = sources.notebook_names()
    return {page: f"{number:02}_{page}.ipynb" for number, page in enumerate(pages, 1)}


def exported_names() -> dict[str, str]:
    """The notebooks' names, and that of the one other page to which they send students."""
    own_data = any("book/own_data" in part for part in sources.parts().values())
    return file_names() | ({"own_data": "own_data.ipynb"} if own_data else {})


def _plain_directive(match: re.Match[str]) -> str:
    kind, title, body = match["kind"], match["title"].strip(), match["body"].strip()
    if kind == "dropdown":
        return f"<details><summary>{html.escape(title)}</summary>\n\n{body}\n\n</details>"
    if kind == "exercise":
        return f"#### {sources.exercise_heading(title)}\n\n{body}"
    if kind not in _BOX_NAMES:
        raise CourseError(f"the directive {{{kind}}} has no plain form")
    heading = ": ".join(filter(None, [_BOX_NAMES[kind], title]))
    return f"{_BOX}\n\n**{heading}**\n\n{body}\n\n</div>"


class _PlainText:
    """Rewrites one notebook's MyST as ordinary Markdown, and remembers what it cited."""

    def __init__(self, figure_names: list[str], links: Mapping[str, str]) -> None:
        self.figures = {name: f"Figure {n}" for n, name in enumerate(figure_names, 1)}
        self.links = links
        self.cited: set[str] = set()

    def __call__(self, text: str) -> str:
        text = _DIRECTIVE.sub(_plain_directive, _LABEL.sub("", text))
        return _PAGE_LINK.sub(self._link, _ROLE.sub(self._role, text))

    def _link(self, match: re.Match[str]) -> str:
        file = self.links.get(match[2])
        return f"[{match[1]}]({file})" if file else f"{match[1]} (in the book)"

    def _role(self, match: re.Match[str]) -> str:
        role, target = match[1], match[2]
        if role == "term":
            return re.sub(r"\s*<.*>$", "", target, flags=re.DOTALL)
        if role == "numref" and target in self.figures:
            return self.figures[target]
        keys = [key.strip() for key in target.split(",")]
        if role not in ("cite:t", "cite:p") or not set(keys) <= set(references.works()):
            raise CourseError(f"{match[0]} has no plain form")
        self.cited.update(keys)
        works = [references.author_and_year(key) for key in keys]
        if role == "cite:t":
            return "; ".join(f"{who} ({year})" if year else who for who, year in works)
        return "(" + "; ".join(", ".join(filter(None, work)) for work in works) + ")"


def _figure(cell: NotebookNode) -> dict[str, str]:
    return cell.metadata.get("mystnb", {}).get("figure", {})


def _plain_cells(
    cells: list[tuple[NotebookNode, bool]], links: Mapping[str, str]
) -> Iterator[NotebookNode]:
    plain = _PlainText([_figure(cell)["name"] for cell, _ in cells if _figure(cell)], links)
    was_solution = False
    for cell, is_solution in cells:
        if is_solution and not was_solution:
            yield new_markdown_cell("**Solution**")
        was_solution = is_solution
        if cell.cell_type == "markdown":
            yield new_markdown_cell(plain(cell.source))
            continue
        code = new_code_cell(cell.source)
        code.metadata.tags = [tag for tag in sources.tags(cell) if tag in ("parameters", "stub")]
        if "remove-cell" in sources.tags(cell) and "stored." in cell.source:
            code.source = "# Compare this run with the numbers in the text.\n" + cell.source
            code.metadata.jupyter = {"source_hidden": True}
        yield code
        if figure := _figure(cell):
            name = plain.figures[figure["name"]]
            yield new_markdown_cell(f"**{name}.** {plain(figure['caption'])}")
    if plain.cited:
        works = sorted(f"- {references.in_full(key)}" for key in plain.cited)
        yield new_markdown_cell("## References\n\n" + "\n".join(works))


def _text(page: str) -> str:
    return sources.fill_numbers(sources.source_text(page), page, _figures())


@cache
def _figures() -> dict[str, StoredFigure]:
    return printed_figures() | own_figures()


def revision(page: str) -> str:
    """A hash of the text of `page`. Exports carry it, and Jupyter keeps it as students work."""
    return hashlib.sha256(_text(page).encode()).hexdigest()[:16]


def export(
    page: str, *, solved: bool = False, links: Mapping[str, str] | None = None
) -> str | None:
    """The .ipynb text of `page`: with stubs, or with worked solutions in their place.

    A page without exercises has no solved form, and gives None. `links` has the path of
    each exported page, as seen from this one; by default they all lie side by side.
    """
    links = links or exported_names()
    notebook = sources.parse(_text(page))
    opening = notebook.cells[0]
    opening.source = diagram.with_diagram(opening.source, page, as_image=True)
    cells = list(sources.split_solutions(notebook))
    has_solutions = any(is_solution for _, is_solution in cells)
    if not solved:
        cells = [(cell, is_solution) for cell, is_solution in cells if not is_solution]
    elif has_solutions:
        cells = [pair for pair in cells if "stub" not in sources.tags(pair[0])]
    else:
        return None
    try:
        plain = list(_plain_cells(cells, links))
    except CourseError as error:
        raise CourseError(f"{page}: {error}") from None
    if has_solutions and not solved:
        plain.insert(1, new_markdown_cell(_WHERE_SOLUTIONS_ARE.format(name=links[page])))
    for number, cell in enumerate(plain):
        cell.id = f"cell-{number}"  # nbformat's are random, and two exports should be equal
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
        "e2e_revision": revision(page),
    }
    return nbformat.writes(new_notebook(cells=plain, metadata=metadata)) + "\n"
