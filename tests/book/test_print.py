"""Pages printed on A4, and the whole book as a PDF."""

import io
import re

from pypdf import PdfReader

from e2e_lib.course.site.pdf import print_book


def open_exercises(tab, site, theme="light"):
    tab.emulate_media(color_scheme=theme)
    tab.goto((site / "notebooks/exercises.html").as_uri())
    tab.evaluate("window.MathJax.startup.promise")
    assert tab.evaluate("document.documentElement.dataset.theme") == theme


def printed(tab):
    return PdfReader(io.BytesIO(tab.pdf(format="A4"))).pages


def text_of(pages):
    return " ".join(" ".join(page.extract_text() for page in pages).split())


def test_the_dark_theme_prints_in_the_light_theme_s_inks(tab, site):
    inks = {}
    for theme in "light", "dark":
        open_exercises(tab, site, theme)
        drawing = b"".join(page.get_contents().get_data() for page in printed(tab))
        inks[theme] = set(re.findall(rb"[\d.]+ [\d.]+ [\d.]+ rg", drawing))
        assert tab.evaluate("document.documentElement.dataset.theme") == theme
    assert inks["dark"] == inks["light"] and len(inks["light"]) > 3


def test_a_page_prints_as_a_question_sheet_with_only_the_solutions_opened(tab, site):
    open_exercises(tab, site)
    sheet = text_of(printed(tab))
    assert "Exercise 22.8" in sheet and "Solution to" not in sheet and "Correct." not in sheet
    tab.locator("details.solution > summary").first.click()
    assert text_of(printed(tab)).count("Solution to") == 1


def test_the_pdf_has_true_contents_working_links_and_solutions_at_the_back(site, browser):
    book = PdfReader(io.BytesIO(print_book(site, browser)))
    contents = re.findall(r"^(.+?) ?(\d+)$", book.pages[1].extract_text(), re.MULTILINE)
    assert len(contents) > 30 and contents[-1][0] == "Solutions"
    for title, number in contents:
        assert title.replace(" ", "") in text_of([book.pages[int(number) - 1]]).replace(" ", "")

    back = int(contents[-1][1]) - 1
    chapters, solutions = text_of(book.pages[:back]), text_of(book.pages[back:])
    assert "Solution to" not in chapters
    assert chapters.count("The solution is on page") == solutions.count("Solution to") > 80
    assert not re.findall(r"\\(?:frac|top|Sigma)\b", chapters + solutions)

    places = book.named_destinations
    links = [link.get_object() for page in book.pages for link in page.get("/Annots", [])]
    assert sum("/Dest" in link for link in links) > 500
    for link in links:
        assert link["/Dest"] in places if "/Dest" in link else link["/A"]["/URI"][:4] == "http"
