"""The built site as one PDF: its pages joined, solutions moved to the back, printed by Chromium."""

import io
import json
import shutil
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urljoin

from bs4 import BeautifulSoup, Tag
from playwright.sync_api import Browser, Error, Playwright, sync_playwright
from pypdf import PdfReader

from e2e_lib.course import CourseError
from e2e_lib.course.site import sources
from e2e_lib.course.site.files import write_whole

_FRONT = "book/index"
_SCREEN_ONLY = ".headerlink, .noprint, details.hide, .e2e-slider img[style*='display:none']"
_FILL_PAGE_NUMBERS = """pages => document.querySelectorAll('a.page-of').forEach(
    link => link.textContent = pages[link.hash.slice(1)])"""


def launch_chromium(playwright: Playwright) -> Browser:
    """The machine's own Chromium or Chrome, or else Playwright's."""
    names = "chromium", "chromium-browser", "google-chrome"
    path = next(filter(None, map(shutil.which, names)), None)
    try:
        return playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
    except Error as error:
        advice = "Install it, or run `playwright install chromium`."
        raise CourseError(f"Chromium did not start. {advice}\n{error}") from None


def write_pdf(site: Path, target: Path) -> None:
    with sync_playwright() as playwright:
        write_whole(target, print_book(site, launch_chromium(playwright)))


def print_book(site: Path, browser: Browser) -> bytes:
    with TemporaryDirectory() as folder, browser.new_page() as tab:
        joined = Path(folder, "book.html")
        joined.write_text(_joined(site), "utf-8")
        tab.goto(joined.as_uri(), timeout=0)
        tab.evaluate("window.MathJax?.startup?.promise")
        # Chromium cannot print the page on which a link's target falls, so we read it from a
        # first printing. The numbers go into gaps of fixed width, and move nothing.
        pages = _page_numbers(tab.pdf(prefer_css_page_size=True))
        tab.evaluate(_FILL_PAGE_NUMBERS, pages)
        pdf = tab.pdf(prefer_css_page_size=True, print_background=True, outline=True, tagged=True)
    if _page_numbers(pdf) != pages:
        raise CourseError("The pages moved between two printings, so the contents would be wrong.")
    return pdf


def _page_numbers(pdf: bytes) -> dict[str, int]:
    reader = PdfReader(io.BytesIO(pdf))
    return {
        name.lstrip("/"): (reader.get_destination_page_number(place) or 0) + 1
        for name, place in reader.named_destinations.items()
    }


def _html(text: str) -> BeautifulSoup:
    return BeautifulSoup(text, "html.parser")


def _anchor(document: str, fragment: str = "") -> str:
    return "--".join(filter(None, [Path(document).name, fragment]))


def _page_of(anchor: str) -> str:
    return f'<a class="page-of" href="#{anchor}">0</a>'


def _chapter(site: Path, document: str, head: dict[str, None]) -> Tag:
    """One page's text, with anchors that are unique in the book. Its styles join `head`."""
    address = (site / f"{document}.html").as_uri()
    page = _html((site / f"{document}.html").read_text("utf-8"))
    for tag in page.select("[href], [src]"):
        key = "href" if tag.has_attr("href") else "src"
        tag[key] = urljoin(address, str(tag[key]))
    wanted = "link[rel=stylesheet], script[src*=mathjax], script:-soup-contains('window.MathJax')"
    head |= dict.fromkeys(map(str, page.select(wanted)))

    (chapter,) = page.select("article.bd-article > section")
    for tag in chapter.select(_SCREEN_ONLY):
        tag.extract()
    for tag in chapter.select("[id]"):
        tag["id"] = _anchor(document, str(tag["id"]))
    for link in chapter.select("a[href^='file:']"):
        file, _, fragment = unquote(str(link["href"])).partition("#")
        link["href"] = "#" + _anchor(file.removesuffix(".html"), fragment)
    for box in chapter.select("details"):
        box["open"] = ""
    chapter.insert(0, _html(f'<span id="{_anchor(document, str(chapter["id"]))}"></span>'))
    chapter["id"] = _anchor(document)
    return chapter


def _take_solutions(chapter: Tag) -> str:
    """Remove a chapter's solutions, leave a pointer to each, and return them."""
    solutions = []
    for box in chapter.select("details.solution"):
        anchor = str(box["id"])
        exercise = anchor.replace("--solution-", "--")
        pointer = f'<p class="pointer">The solution is on page {_page_of(anchor)}</p>'
        box.replace_with(_html(pointer))
        (bar,) = box.select(":scope > summary")
        bar.append(_html(f'<span class="pointer">from page {_page_of(exercise)}</span>'))
        solutions.append(str(box))
    return "".join(solutions)


def _joined(site: Path) -> str:
    title = escape(sources.book_title())
    head: dict[str, None] = {}
    contents, chapters, solutions, running_heads = [], [], [], []

    def add(anchor: str, name: str, text: str) -> None:
        contents.append(f'<li><a href="#{anchor}">{escape(name)}</a>{_page_of(anchor)}</li>')
        chapters.append(f'<div class="chapter" style="page: {anchor}">{text}</div>')
        quoted = json.dumps(name, ensure_ascii=False)
        running_heads.append(f"@page {anchor} {{ @top-center {{ content: {quoted} }} }}")

    for caption, documents in ({"": [_FRONT]} | sources.parts()).items():
        contents.append(f'<li class="part">{escape(caption)}</li>')
        for document in documents:
            chapter = _chapter(site, document, head)
            name = "Introduction" if document == _FRONT else chapter.select("h1")[0].get_text()
            if taken := _take_solutions(chapter):
                solutions.append(f"<h2>{escape(name)}</h2>{taken}")
            add(_anchor(document), name, str(chapter))
    contents.append('<li class="part"></li>')
    add("solutions", "Solutions", f'<h1 id="solutions">Solutions</h1>{"".join(solutions)}')
    return f"""<!doctype html><html lang="en" data-theme="light"><meta charset="utf-8">
        <title>{title}</title>{"".join(head)}
        <link rel="stylesheet" href="{(site / "_static/pdf.css").as_uri()}">
        <style>{"".join(running_heads)}</style>
        <div class="bd-content"><article class="bd-article">
        <p class="cover">{title}</p>
        <nav class="contents-list"><h1>Contents</h1><ol>{"".join(contents)}</ol></nav>
        {"".join(chapters)}</article></div></html>"""
