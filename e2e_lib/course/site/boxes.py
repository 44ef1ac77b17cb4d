"""A Sphinx extension for how exercises and solutions look on the page.

A solution is a ``<details>``, so it is shut from the first paint and opens without a script.
"""

from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator
from sphinx_exercise.nodes import exercise_node, solution_node

from e2e_lib.course.site.sources import exercise_heading


def _head_and_list(app: Sphinx, doctree: nodes.document) -> None:
    """Head each exercise and its solution, and add the exercise to the page's contents."""
    contents = app.env.tocs[app.env.docname]
    links = {link["anchorname"]: link for link in contents.findall(nodes.reference)}
    headings = {}
    for exercise in doctree.findall(exercise_node):
        _, *subtitle = exercise.children[0].children
        heading = exercise_heading("".join(part.astext() for part in subtitle))
        headings[exercise["label"]] = exercise["heading"] = heading
        exercise[0] = nodes.title(text=heading)

        # The page's own title is the one entry without an anchor.
        section = links.get(f"#{exercise.parent['ids'][0]}") or links[""]
        entry = section.parent.parent
        if not isinstance(entry[-1], nodes.bullet_list):
            entry += nodes.bullet_list()
        place = {"refuri": app.env.docname, "anchorname": f"#{exercise['label']}"}
        link = nodes.reference(text=heading, internal=True, **place)
        entry[-1] += nodes.list_item("", addnodes.compact_paragraph("", "", link))
    for solution in doctree.findall(solution_node):
        solution["heading"] = f"Solution to {headings[solution['target_label']]}"


def _open_solution(writer: HTML5Translator, solution: solution_node) -> None:
    identity = f'id="solution-{solution["target_label"]}"'
    summary = f"<summary>{writer.encode(solution['heading'])}</summary>"
    writer.body.append(f'<details class="solution" {identity}>{summary}\n')
    for child in solution.children[1:]:  # all but the title, whose link would fill the bar
        child.walkabout(writer)
    writer.body.append("</details>\n")
    raise nodes.SkipNode


def setup(app: Sphinx) -> dict[str, Any]:
    app.setup_extension("sphinx_exercise")
    app.add_node(solution_node, override=True, html=(_open_solution, lambda *_: None))
    app.connect("doctree-read", _head_and_list, priority=600)  # after the contents are collected
    return {"parallel_read_safe": True}
