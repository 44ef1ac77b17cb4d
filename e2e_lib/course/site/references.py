"""One author-year style for references, in the bibliography and in exported notebooks."""

import dataclasses
from functools import cache
from typing import Any

import pybtex.plugin
import sphinxcontrib.bibtex.plugin
from pybtex.backends import html
from pybtex.database import Entry, parse_file
from pybtex.style.formatting import toplevel, unsrt
from pybtex.style.template import field, first_of, join, names, optional, sentence, tag, words
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle

from e2e_lib.course.location import ROOT


class AuthorYear(unsrt.Style):
    """Lo, A. W. (2002). Title. *Journal*, 58(4), 36–52. doi:..."""

    default_name_style = "lastfirst"
    default_sorting_style = "author_year_title"

    def __init__(self) -> None:
        super().__init__(abbreviate_names=True)

    def _template(self, entry: Entry) -> Any:
        authors = names("author", sep=", ", sep2=" and ", last_sep=" and ")
        title = tag("em")[field("title")] if entry.type == "book" else field("title")
        venue = first_of[optional[field("journal")], optional[field("booktitle")]]
        return toplevel[
            sentence[words[authors, optional["(", field("year"), ")"]]],
            sentence[title],
            sentence[
                optional[tag("em")[venue]],
                optional[field("howpublished")],
                optional[join[field("volume"), optional["(", field("number"), ")"]]],
                optional[unsrt.pages],
                optional[words[field("edition"), "edition"]],
                optional[field("publisher")],
            ],
            sentence[optional[field("note")]],
            self.format_web_refs(entry),
        ]

    get_article_template = get_book_template = get_misc_template = _template
    get_inproceedings_template = get_incollection_template = _template
    get_techreport_template = get_unpublished_template = _template


def _round() -> Any:
    return dataclasses.field(default_factory=lambda: BracketStyle(left="(", right=")", sep="; "))


@dataclasses.dataclass
class _RoundBrackets(AuthorYearReferenceStyle):
    """Lo (2002), and (Lo, 2002)."""

    bracket_textual: BracketStyle = _round()  # noqa: RUF009
    bracket_parenthetical: BracketStyle = _round()  # noqa: RUF009


def register() -> None:
    """Give the two styles the names by which ``_config.yml`` asks for them."""
    pybtex.plugin.register_plugin("pybtex.style.formatting", "author_year", AuthorYear)
    citations = "sphinxcontrib.bibtex.style.referencing"
    sphinxcontrib.bibtex.plugin.register_plugin(citations, "author_year_round", _RoundBrackets)


@cache
def works() -> dict[str, Entry]:
    return dict(parse_file(ROOT / "book/references.bib", encoding="utf-8").entries)


@cache
def _style() -> AuthorYear:
    return AuthorYear()  # slow: pybtex searches every installed package for plug-ins


def author_and_year(key: str) -> tuple[str, str]:
    entry = works()[key]
    last = [" ".join(p.prelast_names + p.last_names).strip("{}") for p in entry.persons["author"]]
    authors = " and ".join(last) if len(last) < 3 else f"{last[0]} et al."
    return authors, entry.fields.get("year", "")


def in_full(key: str) -> str:
    """The reference as HTML, which Markdown passes through."""
    text = _style().format_entry(key, works()[key]).text
    return " ".join(text.render(html.Backend()).split())
