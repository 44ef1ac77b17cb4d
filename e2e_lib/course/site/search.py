"""A Sphinx extension that writes the book's plain text, for ``searchtools.js`` to search.

Sphinx's own index keeps only stems, so it cannot find "22.7" or "R-hat", and it shows no
excerpt in a book that is opened from disk.
"""

import json
import re
import unicodedata
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx_exercise.nodes import exercise_node, solution_node

_UNREAD = (nodes.raw, nodes.comment, nodes.image, nodes.label, nodes.system_message)


def plain_maths(tex: str) -> str:
    """A formula of letters and signs as Unicode, and any other as an ellipsis."""

    def letter(command: re.Match[str]) -> str:
        case = "capital" if command[1][0].isupper() else "small"
        try:
            return unicodedata.lookup(f"greek {case} letter {command[1].replace('mbda', 'mda')}")
        except KeyError:
            return command[0]

    text = re.sub(r"\\([A-Za-z]+)", letter, tex)
    return "…" if re.search(r"[\\{}^_]", text) else text


def _place(node: nodes.Node) -> tuple[str, str] | None:
    """The anchor and heading of a node that a search result can lead to."""
    if isinstance(node, solution_node):
        return f"solution-{node['target_label']}", node["heading"]
    if isinstance(node, exercise_node):
        return node["label"], node["heading"]
    if isinstance(node, nodes.section) and isinstance(node.next_node(), nodes.title):
        return node["ids"][0], node[0].astext()
    if isinstance(node, nodes.definition_list_item | addnodes.desc):
        name = node[0]
        if isinstance(name, nodes.Element) and name["ids"]:
            return name["ids"][0], name.get("fullname") or name.astext()
    return None


def _passages(doctree: nodes.document) -> list[list[str]]:
    """The anchor, heading and text of each section, exercise, term and function of a page."""
    found: dict[tuple[str, str], tuple[list[str], list[str]]] = {}

    def read(node: nodes.Node, text: list[str], code: list[str]) -> None:
        if place := _place(node):
            text, code = found.setdefault(place, ([], []))
        if isinstance(node, nodes.Text):
            text.append(node.astext())
        elif isinstance(node, nodes.literal_block):
            code.append(f" {node.astext()}")
        elif isinstance(node, nodes.math | nodes.math_block):
            text.append(plain_maths(node.astext()))
        elif not isinstance(node, _UNREAD):
            for child in node.children[bool(place) :]:  # a place's first child is its heading
                read(child, text, code)
        if not isinstance(node, nodes.Text | nodes.Inline):
            text.append(" ")

    read(doctree, [], [])
    # Code comes last, so that an excerpt is of prose wherever it can be.
    return [[*at, " ".join("".join(text + code).split())] for at, (text, code) in found.items()]


def setup(app: Sphinx) -> dict[str, Any]:
    pages: dict[str, list[list[str]]] = {}

    def collect(app: Sphinx, docname: str, template: str, context: Any, doctree: Any) -> None:
        if doctree:
            pages[docname] = _passages(doctree)

    def write(app: Sphinx, error: Exception | None) -> None:
        if not error:
            in_order = {name: pages[name] for name in app.config.external_site_map if name in pages}
            script = f"Search.setIndex({json.dumps(in_order)})"
            (app.outdir / "searchindex.js").write_text(script, "utf-8")

    app.connect("html-page-context", collect)
    app.connect("build-finished", write)
    return {"parallel_read_safe": True, "parallel_write_safe": False}
