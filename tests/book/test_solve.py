"""Answering exercises on the built pages, in a real browser."""

import ast
import json
import re
import threading

import pytest
from playwright.sync_api import expect

from e2e_lib.course.grader import Function, Grader
from e2e_lib.course.grader.answers import as_array
from e2e_lib.course.grader.kinds import results
from e2e_lib.course.site import sources
from e2e_lib.course.site.serve import open_server
from e2e_lib.course.site.solve.stubs import checks

PAGES = [page for page in sources.notebook_names() if "grader.check(" in sources.source_text(page)]
PATIENCE = 120_000
SHARE = 'grader.check("22.2", 18 / 19)'
# Python takes seconds to start, so pages in a frame borrow one worker from the window around them.
ONE_WORKER = """if (window !== top) {
    window.Worker = function (address, options) {
        return (top.shared ??= new top.Worker(address, options));
    };
}"""

CHOOSE = """(box, letter) => {
    box.querySelector(`button[value=${letter}]`).click();
    return box.querySelector(".solve-verdict").textContent;
}"""
# One call for each answer, because there are hundreds.
TYPE_AND_CHECK = """(box, [code, patience]) => new Promise((resolve, reject) => {
    const area = box.querySelector("textarea");
    area.value = code;
    area.dispatchEvent(new Event("input"));
    box.querySelector(".solve-check").click();
    new MutationObserver(() => {
        const lines = [...box.querySelectorAll(".solve-verdict")];
        if (lines.length) resolve(lines.map(line => line.textContent).join("\\n"));
    }).observe(box, { childList: true, subtree: true });
    setTimeout(() => reject(new Error("no verdict")), patience);
})"""


@pytest.fixture(scope="module")
def address(site):
    with open_server(site, 0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def new_tab(browser, **options):
    tab = browser.new_context(**options).new_page()
    tab.set_default_timeout(PATIENCE)
    tab.route("**/mathjax/**", lambda route: route.fulfill(body=""))  # slow, and not at issue
    return tab


@pytest.fixture
def tab(browser):
    tab = new_tab(browser)
    yield tab
    tab.context.close()


@pytest.fixture(scope="module")
def frame(browser, address):
    tab = new_tab(browser)
    tab.add_init_script(ONE_WORKER)
    host = '<iframe style="width: 98vw; height: 95vh"></iframe>'
    tab.route("**/host", lambda route: route.fulfill(body=host, content_type="text/html"))
    tab.goto(f"{address}/host")
    yield tab.frames[1]
    tab.context.close()


def described(site, page):
    html = (site / f"notebooks/{page}.html").read_text("utf-8")
    return json.loads(re.search(r'id="solve-data"[^>]*>(.*?)</script>', html)[1])["stubs"]


def editor(tab, key):
    return tab.locator(f'.solve-editor[data-key="{key}"]')


def verdicts(box):
    return box.locator(".solve-verdict").text_content()


def answer(box, code):
    return box.evaluate(TYPE_AND_CHECK, [code, PATIENCE])


def replaying(key, exercise, compute):
    """Code whose answer gives what `compute` does, without the packages that `compute` needs."""
    cases = exercise.smallest_first() if isinstance(exercise, Function) else [()]
    values = [
        [as_array(part).tolist() for part in (value if isinstance(value, tuple) else [value])]
        for value in results(compute, cases)
    ]
    values = [parts if len(parts) > 1 else parts[0] for parts in values]
    given = "lambda *_: next(values)" if isinstance(exercise, Function) else "next(values)"
    return f"nan, inf = np.nan, np.inf\nvalues = iter({values})\ngrader.check({key!r}, {given})"


def worked_solution(page, key):
    """The solution's definitions, and its last cell as far as the check of `key`."""
    earlier = []
    for cell, inside in sources.split_solutions(sources.parse(sources.source_text(page))):
        if not inside:
            earlier = []
        elif cell.cell_type == "code":
            for statement in ast.parse(cell.source).body:
                earlier.append(ast.unparse(statement))
                if key in dict(checks(statement)):
                    return earlier
    raise AssertionError(f"{page} has no solution to {key}")


def tolerating_absent_packages(statements):
    """A solution may also plot, or compare itself with the library, on the way to its check."""
    guarded = "try:\n    exec({!r})\nexcept (NameError, ImportError):\n    pass"
    return "\n".join([*map(guarded.format, statements[:-1]), statements[-1]])


def test_at_least_thirty_exercises_have_an_editor(site):
    stubs = [stub for page in PAGES for stub in described(site, page)]
    assert sum(len(stub["coded"]) for stub in stubs if stub["parcel"]) >= 30


@pytest.mark.parametrize("page", PAGES)
def test_every_exercise_takes_a_right_a_wrong_and_a_crashing_answer(frame, address, site, page):
    frame.goto(f"{address}/notebooks/{page}.html")
    stubs, exercises = described(site, page), Grader(page).exercises
    assert {key for stub in stubs for key in [*stub["choices"], *stub["coded"]]} == set(exercises)
    assert frame.locator(".solve-directions").count() == sum(bool(s["needs"]) for s in stubs)
    for stub in stubs:
        for key in stub["choices"]:
            box = frame.locator(f'.solve-choice[data-key="{key}"]')
            for letter in exercises[key].letters:
                assert box.evaluate(CHOOSE, letter).strip() == str(exercises[key].judge(letter))
        for key in stub["coded"] if stub["parcel"] else []:
            box, exercise = editor(frame, stub["coded"][0]), exercises[key]
            assert answer(box, stub["code"]).startswith("Not attempted."), key
            hint, mistake = next(iter(exercise.mistakes.items()))
            assert f"Not yet. {hint}" in answer(box, replaying(key, exercise, mistake)), key
            crashing = "lambda *_: [][0]" if isinstance(exercise, Function) else "[][0]"
            said = answer(box, f"grader.check({key!r}, {crashing})")
            assert "Error. Your code raised" in said and "IndexError" in said, key
            right = tolerating_absent_packages(worked_solution(page, key))
            if exercise.numpy_suffices:
                right = replaying(key, exercise, exercise.expected)
            assert "Correct." in answer(box, right), key


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def f(:", "SyntaxError"),
        ("import torch", "There is no torch here"),
        ("share = 0.9", "Keep the line"),
        ("raise SystemExit", "SystemExit"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('<img src=x onerror=alert(1)>')", "<img src=x"),
        ('grader.check("22.2", 94.7)', "percentage"),
    ],
)
def test_other_slips_are_explained(frame, address, code, said):
    if not frame.url.endswith("exercises.html"):
        frame.goto(f"{address}/notebooks/exercises.html")
    assert said in answer(editor(frame, "22.2"), code)
    assert frame.locator(".solve img").count() == 0


def test_what_an_answer_prints_is_shown_and_cut_short(frame, address):
    frame.goto(f"{address}/notebooks/exercises.html")
    box = editor(frame, "22.2")
    assert "Correct" in answer(box, f"for n in range(50_000): print(n, GAMMA)\n{SHARE}")
    printed = box.locator(".solve-printed").text_content()
    assert printed.startswith("0 20\n1 20\n") and printed.endswith("(The rest is left out.)")


def test_a_session_on_a_phone_stays_on_the_site_stops_a_loop_and_survives_a_reload(
    browser, address
):
    tab = new_tab(browser, viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True)
    requests = []
    tab.context.on("request", lambda request: requests.append(request.url))
    tab.goto(f"{address}/notebooks/exercises.html")
    choice, box = tab.locator('.solve-choice[data-key="22.5"]'), editor(tab, "22.2")
    choice.get_by_role("button", name="(d)").tap()
    editor(tab, "22.1").locator("textarea").fill("# half done")
    box.locator("textarea").fill("while True: pass")
    assert not [url for url in requests if re.search("/solve/|worker", url)]

    box.get_by_role("button", name="Check").tap()
    box.get_by_text("Running").wait_for()
    box.get_by_role("button", name="Stop").tap()
    assert "Stopped" in verdicts(box)
    assert "Correct" in answer(box, SHARE)
    assert any(url.endswith(".wasm") for url in requests)
    assert all(url.startswith((address, "data:", "blob:")) for url in requests)

    tab.reload()
    expect(editor(tab, "22.1").locator("textarea")).to_have_value("# half done")
    assert "Correct" in verdicts(box) and "Correct" in verdicts(choice)
    expect(box.locator(".solve-progress")).to_have_text(re.compile(r"^2 of \d+ solved"))
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    box.locator("textarea").fill("changed")
    expect(box.locator(".solve-progress")).to_have_text(re.compile(r"^1 of \d+ solved"))
    tab.context.close()


def test_the_keyboard_can_pass_edit_check_and_leave(frame, address):
    frame.goto(f"{address}/notebooks/interview.html")
    box, keys = editor(frame, "22.4"), frame.page.keyboard
    area, check = box.locator("textarea"), box.get_by_role("button", name="Check")
    area.focus()
    keys.press("Tab")
    expect(check).to_be_focused()
    for key in "Shift+Tab", "ControlOrMeta+a", "Delete":
        keys.press(key)
    keys.type("def f(W, R):\nreturn (W * R).sum() / abs(np.diff(W, axis=0, prepend=0)).sum()\n")
    keys.press("Shift+Tab")
    keys.type('grader.check("22.4", f)\n')
    keys.press("Tab")
    expect(area).to_have_value(re.compile(r":\n    return .*\ngrader.*\n    $"))
    keys.press("Control+Enter")
    expect(box.locator(".solve-verdict")).to_have_text("Correct.", timeout=PATIENCE)
    keys.press("Escape")
    keys.press("Tab")
    expect(check).to_be_focused()


def test_as_a_file_choices_answer_and_the_rest_say_how_to_go_on(tab, site):
    tab.context.set_offline(True)
    tab.goto((site / "notebooks/exercises.html").as_uri())
    choice = tab.locator('.solve-choice[data-key="22.5"]')
    choice.get_by_role("button", name="(d)").press("Enter")
    tab.reload()
    assert "Correct" in verdicts(choice)
    expect(tab.locator(".solve-directions").first).to_contain_text("e2e serve")
    expect(tab.locator(".cell.tag_stub").first).to_be_visible()
    tab.goto((site / "notebooks/tutorial.html").as_uri())
    expect(tab.locator(".solve-directions").last).to_contain_text("needs PyTorch")


def test_a_site_without_python_says_so(tab, address):
    tab.context.route("**/*.whl", lambda route: route.fulfill(status=404))
    tab.goto(f"{address}/notebooks/exercises.html")
    assert "Python did not load" in answer(editor(tab, "22.2"), SHARE)


def test_paper_gets_the_stubs_and_no_controls(tab, address):
    tab.goto(f"{address}/notebooks/exercises.html")
    expect(tab.locator(".cell.tag_stub").first).to_be_hidden()
    tab.emulate_media(media="print")
    expect(tab.locator(".cell.tag_stub").first).to_be_visible()
    assert tab.locator(".solve:visible").count() == 0
