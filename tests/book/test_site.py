"""The built site in a real browser, opened from disk as an offline reader would."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from e2e_lib.course.location import ROOT
from e2e_lib.course.site.export import file_names
from e2e_lib.course.site.sources import parts

PAGES = re.findall(r"(?:root|file): (\S+)", (ROOT / "_toc.yml").read_text("utf-8"))
PHONE = {"width": 360, "height": 740}
OPEN_EVERYTHING = "document.querySelectorAll('article details').forEach(d => d.open = true)"
A4_TEXT = {"width": 680, "height": 1000}  # 210 mm, less margins of 15 mm
TOO_WIDE = """selector => [...document.querySelectorAll(selector)]
    .filter(box => box.checkVisibility())
    .filter(box => box.scrollWidth > box.clientWidth + 2
        || box.getBoundingClientRect().right > innerWidth + 2)
    .map(box => box.textContent.trim().slice(0, 80) || box.closest('section').id)"""
TEXT_OUTSIDE_CODE = """() => {
    const article = document.querySelector('article').cloneNode(true);
    const code = 'pre, code, dt, strong, mjx-container, script';
    article.querySelectorAll(code).forEach(element => element.remove());
    return article.textContent;
}"""


def visit(tab, site, page):
    tab.goto((site / f"{page}.html").as_uri())
    tab.evaluate("window.MathJax?.startup?.promise")


@cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]+)"', path.read_text("utf-8")))


@pytest.mark.parametrize("page", PAGES)
def test_page_is_whole_offline_and_fits_a_laptop_a_phone_and_a4(tab, site, page):
    faults = []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    tab.route(re.compile("^https?:"), refuse)
    tab.on("requestfailed", lambda request: faults.append(request.url))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    visit(tab, site, page)
    assert not faults

    assert tab.locator("article .math:not(:has(mjx-container svg))").count() == 0
    assert tab.locator("[data-mml-node=merror], [data-mml-node=mtext][fill=red]").count() == 0
    text = tab.evaluate(TEXT_OUTSIDE_CODE)
    assert not re.findall(r".{0,30}(?:\{(?:num|term|cite:\w)\}|\$\$|\\[a-z]{3,}|\*\*).{0,30}", text)
    outputs = "\n".join(tab.locator(".cell_output").all_text_contents())
    assert not re.findall(
        r"Not yet\.|Not attempted\.|Traceback|it/s|Warning:|/site-packages/", outputs
    )

    images = "images => images.map(image => [image.alt, image.naturalWidth])"
    for alt, width in tab.eval_on_selector_all("article img", images):
        assert width > 0 and " " in alt and not alt.endswith(".png"), alt

    for link in set(tab.eval_on_selector_all("a[href]", "links => links.map(a => a.href)")):
        address = urlparse(link)
        if address.scheme == "file":
            target = Path(url2pathname(address.path))
            assert target.is_file() and site in target.parents, link
            assert not address.fragment or unquote(address.fragment) in anchors(target), link

    tab.evaluate(OPEN_EVERYTHING)
    tab.set_viewport_size({"width": 1280, "height": 800})
    assert not tab.evaluate(TOO_WIDE, ".cell_input pre")
    tab.set_viewport_size(PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    tab.set_viewport_size(A4_TEXT)
    tab.emulate_media(media="print")
    assert not tab.evaluate(
        TOO_WIDE, "article :is(pre, table, mjx-container[display], .text_html, img)"
    )


def test_every_slider_changes_its_picture(tab, site):
    moved = 0
    for page in PAGES:
        if 'class="e2e-slider' in (site / f"{page}.html").read_text("utf-8"):
            visit(tab, site, page)
            for slider in tab.locator(".e2e-slider").all():
                states = set()
                for key in "Home", "End":
                    slider.locator("input").press(key)
                    states.add(slider.locator("img:visible").get_attribute("src"))
                    states.add(slider.locator("output").text_content())
                assert len(states) == 4, page
                moved += 1
    assert moved >= 4


def search(tab, site, words):
    """The pages found, best first."""
    visit(tab, site, "book/index")
    tab.locator(".search-button-field:visible").click()
    tab.locator("input[type=search]:visible").fill(words)
    tab.keyboard.press("Enter")
    tab.locator(".search-summary").wait_for()
    links = tab.eval_on_selector_all("ul.search a:first-child", "links => links.map(a => a.href)")
    return [Path(urlparse(link).path).stem for link in links]


def test_search_finds_the_pages_that_have_the_word_and_marks_it(tab, site):
    def text(page):
        html = BeautifulSoup((site / f"{page}.html").read_text("utf-8"), "html.parser")
        return html.select_one("article > section").get_text().lower()

    found = search(tab, site, "R-hat")
    assert sorted(found) == sorted(Path(page).name for page in PAGES if "r-hat" in text(page))
    excerpts = " ".join(tab.locator("p.context").all_inner_texts())
    assert "R-hat" in excerpts and not re.search(r"\\[a-z(]", excerpts)
    tab.locator("ul.search a").first.click()
    marked = tab.locator("article .highlighted:visible").first
    expect(marked).to_contain_text("r-hat", ignore_case=True, timeout=60_000)


def test_search_and_the_contents_lead_to_an_exercise_by_its_number(tab, site):
    assert search(tab, site, "22.7")[0] == "exercises"
    tab.locator("ul.search a").first.click()
    tab.wait_for_url(re.compile("exercises"))
    tab.evaluate("window.MathJax?.startup?.promise")
    expect(tab.locator("div.exercise:target")).to_contain_text("Exercise 22.7")
    expect(tab.locator("div.exercise:target")).to_be_in_viewport()
    tab.locator(".bd-sidebar-secondary").get_by_text("Exercise 22.2").click()
    expect(tab.locator("div.exercise", has_text="Exercise 22.2").first).to_be_in_viewport()


@pytest.mark.parametrize("scripts", ["off", "maths never arrives"])
def test_solutions_are_shut_from_the_first_paint_and_still_open(browser, site, scripts):
    with browser.new_context(java_script_enabled=scripts != "off") as context:
        tab = context.new_page()
        tab.route(re.compile("mathjax/"), lambda route: None)
        tab.goto((site / "notebooks/exercises.html").as_uri(), wait_until="commit")
        tab.locator(".prev-next-area").wait_for(state="attached", timeout=90_000)
        assert tab.locator("details.solution").count() >= 8
        assert tab.locator("details.solution > section:visible").count() == 0
        tab.locator("details.solution > summary").first.press("Enter")
        expect(tab.locator("details.solution > section:visible")).to_have_count(1)


@pytest.mark.parametrize("width", [360, 1400])
def test_a_click_anywhere_on_a_bar_opens_that_solution_alone(tab, site, width):
    tab.set_viewport_size({"width": width, "height": 800})
    visit(tab, site, "notebooks/exercises")
    solutions = tab.locator("details.solution")
    for index, share in (3, 0.02), (0, 0.25), (5, 0.5), (1, 0.98):
        bar = solutions.nth(index).locator("> summary")
        box = bar.bounding_box()
        for expected in [index], []:
            bar.click(position={"x": share * box["width"], "y": box["height"] / 2})
            assert (
                solutions.evaluate_all("all => all.flatMap((s, i) => s.open ? i : [])") == expected
            )
    assert "#" not in tab.url


def test_a_hint_opens_on_a_click(tab, site):
    visit(tab, site, "notebooks/exercises")
    hint = tab.locator("details.sd-dropdown").first
    expect(hint.locator(".sd-card-body")).to_be_hidden()
    hint.locator("summary").click()
    expect(hint.locator(".sd-card-body")).to_be_visible()


def test_a_tap_enlarges_a_figure(tab, site):
    tab.set_viewport_size(PHONE)
    visit(tab, site, "book/index")
    tab.locator("article img").first.click()
    assert tab.locator("dialog.enlarged img").bounding_box()["width"] > 2 * PHONE["width"]
    tab.get_by_role("button", name="Close").click()
    expect(tab.locator("dialog.enlarged")).to_be_hidden()


def test_the_map_fits_a_phone_and_its_links_land_on_their_subject(tab, site):
    tab.set_viewport_size(PHONE)
    visit(tab, site, "book/map")
    edges = tab.eval_on_selector_all("td", "all => all.map(td => td.getBoundingClientRect().right)")
    assert max(edges) <= PHONE["width"]
    tab.locator("tr", has_text="Exercise 22.7").first.locator("a").first.click()
    tab.wait_for_url(re.compile("exercises"))
    tab.evaluate("window.MathJax?.startup?.promise")
    expect(tab.locator("div.exercise", has_text="Exercise 22.7").first).to_be_in_viewport()


def test_a_printed_figure_links_to_the_cell_that_computes_it(tab, site):
    visit(tab, site, "book/map")
    tab.locator("tr", has_text="Table 22.1").locator("td.text-right a").last.click()
    tab.wait_for_url(re.compile("-cell-"))
    tab.evaluate("window.MathJax?.startup?.promise")
    expect(tab.locator("div.cell:target")).to_be_in_viewport()


def test_the_diagram_heads_the_book_and_each_part(tab, site):
    openers = ["book/index", *(pages[0] for pages in list(parts().values())[:4])]
    shaded = "all => all.filter(box => getComputedStyle(box).fill != 'none').length"
    for page, boxes in zip(openers, [0, 2, 1, 1, 4], strict=True):
        tab.goto((site / f"{page}.html").as_uri(), wait_until="domcontentloaded")
        assert tab.locator("svg.pipeline rect").count() == 4
        assert tab.eval_on_selector_all("svg.pipeline rect", shaded) == boxes


@pytest.mark.parametrize("page", ["forecast_loss", "exercises", "capstone"])
def test_the_download_button_gives_the_notebook_that_init_writes(tab, site, course, page):
    visit(tab, site, f"notebooks/{page}")
    tab.locator(".dropdown-download-buttons > button").click()
    with tab.expect_download() as download:
        tab.locator(".btn-download-notebook-button").click()
    expected = course / file_names()[page]
    assert download.value.suggested_filename == expected.name
    assert Path(download.value.path()).read_bytes() == expected.read_bytes()


def test_the_sidebar_opens_on_a_phone_and_folds_on_a_desk(tab, site):
    link = tab.locator(".bd-sidebar-primary a[href*='overfitting']")
    visit(tab, site, "book/index")
    expect(link).to_be_in_viewport()
    tab.locator(".primary-toggle:visible").click()
    expect(link).not_to_be_in_viewport()

    tab.set_viewport_size(PHONE)
    visit(tab, site, "book/index")
    expect(link).not_to_be_in_viewport()
    tab.locator(".primary-toggle:visible").click()
    link.click()
    tab.wait_for_url(re.compile("overfitting"))
