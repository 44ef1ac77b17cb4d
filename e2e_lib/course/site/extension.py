"""The Sphinx extension: runs and checks the notebooks, then hands their outputs to myst-nb."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from sphinx.application import Sphinx
from sphinx.errors import SphinxError

from e2e_lib.course import CourseError
from e2e_lib.course.site import diagram, references, sources
from e2e_lib.course.site.export import export, file_names
from e2e_lib.course.site.runner import Run, run_notebooks
from e2e_lib.course.site.verify import computed, problems
from e2e_lib.course.stored import StoredFigure, own_figures, printed_figures


class _BookError(SphinxError):
    """Sphinx prints its own errors without a traceback."""

    category = "The book does not build"


@contextmanager
def _as_book_error() -> Iterator[None]:
    try:
        yield
    except CourseError as error:
        raise _BookError(str(error)) from None


def _is_shown(cell: nbformat.NotebookNode) -> bool:
    return not {"remove-cell", "stub"} & set(sources.tags(cell))


def _label_cells(notebook: nbformat.NotebookNode, page: str) -> None:
    """Give each code cell that has an output an anchor, for the map's printed figures."""
    places = [i for i, cell in enumerate(notebook.cells) if cell.cell_type == "code"]
    lines = notebook.metadata.source_map
    for number, place in reversed(list(enumerate(places))):
        if notebook.cells[place].outputs and _is_shown(notebook.cells[place]):
            notebook.cells.insert(place, nbformat.v4.new_markdown_cell(f"({page}-cell-{number})="))
            lines.insert(place, lines[place])


class _Pages:
    """The event handlers of one build, and the runs that they share."""

    runs: dict[str, Run]
    figures: dict[str, StoredFigure]

    def run_and_check(self, app: Sphinx) -> None:
        preview = app.config.e2e_preview
        documents = [name for name in app.config.external_site_map if name.startswith("notebooks/")]
        pages = [Path(name).name for name in documents]
        cache = Path(app.config.e2e_runs or app.outdir.parent / "runs")
        with _as_book_error():
            self.runs = run_notebooks(pages, cache, any_library=preview)
        self.figures = printed_figures() | own_figures()
        if report := "\n".join(problems(self.runs, whole_book=not preview)):
            if not preview:
                raise _BookError(report)
            print(report)

    def read(self, app: Sphinx, docname: str, source: list[str]) -> None:
        """Replace a page's text with the JSON of a notebook that holds its outputs."""
        page = Path(docname).name
        with _as_book_error():
            text = sources.fill_numbers(source[0], page, self.figures)
        if docname.startswith("notebooks/"):
            notebook = self._with_outputs(page, text)
            _label_cells(notebook, page)
            notebook.cells[0].source = diagram.with_diagram(notebook.cells[0].source, page)
        else:
            text = re.sub("<!-- diagram -->", lambda _: diagram.figure(), text)
            text = re.sub(r"<!-- printed figures: (\w+) -->", self._printed_table, text)
            notebook = sources.parse(re.sub(r"output:(\w+):([\w-]+)", self._image, text))
        notebook.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
        source[0] = nbformat.writes(notebook)

    def _with_outputs(self, page: str, text: str) -> nbformat.NotebookNode:
        notebook = sources.parse(text)
        cells = zip(sources.code_cells(notebook), self.runs[page]["outputs"], strict=True)
        for cell, outputs in cells:
            if "stub" not in sources.tags(cell):  # a stub only says "not attempted"
                cell.outputs = nbformat.from_dict(outputs)
        return notebook

    def _image(self, match: re.Match[str]) -> str:
        """A figure drawn by a notebook, as an address that another page can show."""
        page, name = match.groups()
        if page not in self.runs:
            raise _BookError(f"the figure {name} is drawn by {page}: preview that page too")
        for cell in self._with_outputs(page, sources.source_text(page)).cells:
            if cell.metadata.get("mystnb", {}).get("figure", {}).get("name") == name:
                return "data:image/png;base64," + cell.outputs[-1].data["image/png"].strip()
        raise _BookError(f"{page} draws no figure named {name}")

    def _printed_table(self, match: re.Match[str]) -> str:
        """Each figure that a source prints, beside this build's value."""
        found: dict[str, tuple[str, float]] = {}
        for page, run in reversed(self.runs.items()):
            cells = sources.code_cells(sources.parse(sources.source_text(page)))
            for entry in computed(run):
                # Checks are hidden, so the link leads to the last cell that shows an output.
                before = range(entry.get("cell", 0) + 1)
                shown = [i for i in before if run["outputs"][i] and _is_shown(cells[i])]
                link = f"#{page}-cell-{shown[-1]}" if shown else f"../notebooks/{page}.md"
                found[entry["name"]] = link, entry["value"]
        rows = ["| Figure | Where | Printed | Here | Remark |", "|---|---|--:|--:|---|"]
        for name, figure in printed_figures().items():
            if name.startswith(f"{match[1]}:"):
                if (figure.beside or name) not in found:  # in a preview
                    continue
                link, value = found[figure.beside or name]
                digits = len(figure.text.partition(".")[2])
                numbers = f"{figure.text} | [{value:.{digits}f}]".replace("-", "−") + f"({link})"
                remark = figure.differs or "Equal"
                rows.append(f"| {figure.what} | {figure.origin} | {numbers} | {remark} |")
        return "\n".join(rows)

    def offer_download(
        self, app: Sphinx, docname: str, template: str, context: dict[str, Any], doctree: Any
    ) -> None:
        """Make the theme's download button give the notebook that `e2e init` writes."""
        page = docname.removeprefix("notebooks/")
        if page not in self.runs:
            return
        with _as_book_error():
            notebook = base64.b64encode(str(export(page)).encode()).decode()
        # The file travels in the page: offline, a browser would show a linked one as raw text.
        save = (
            f"Object.assign(document.createElement('a'), {{download: '{file_names()[page]}', "
            f"href: 'data:application/x-ipynb+json;base64,{notebook}'}}).click()"
        )
        button = {"type": "javascript", "javascript": save, "label": "download-notebook-button"}
        look = {"text": ".ipynb", "icon": "fas fa-code", "tooltip": "Download the notebook"}
        for group in context["header_buttons"]:
            if group.get("label") == "download-buttons":
                group["buttons"].insert(0, button | look)


def _configure(app: Sphinx, config: Any) -> None:
    # Jupyter Book's only_build_toc_files searches all of .venv, and fails on a path with brackets.
    config.include_patterns = [f"{name}.md" for name in config.external_site_map]
    config.mathjax_path = "mathjax/tex-svg.js"  # the default renderer drops the bar of \top


def setup(app: Sphinx) -> dict[str, Any]:
    pages = _Pages()
    app.setup_extension("e2e_lib.course.site.boxes")
    app.setup_extension("e2e_lib.course.site.search")
    references.register()
    app.add_config_value("e2e_runs", "", "")
    app.add_config_value("e2e_preview", False, "")
    app.connect("config-inited", _configure, priority=950)  # after the contents are read
    app.connect("builder-inited", pages.run_and_check)
    # Sphinx cannot see that outputs or stored numbers changed, so it reads every page again.
    app.connect("env-get-outdated", lambda app, env, *_: list(env.found_docs))
    app.connect("source-read", pages.read)
    app.connect("html-page-context", pages.offer_download, priority=600)  # after the theme
    return {"parallel_read_safe": False}
