"""The build's promises, proved on a two-notebook book with its own copy of the library."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from e2e_lib.course import CourseError
from e2e_lib.course.location import LIBRARY, ROOT
from e2e_lib.course.site.files import require_ours
from e2e_lib.course.site.sources import book_title

NOTEBOOK = """---
jupytext:
  text_representation: {extension: .md, format_name: myst}
kernelspec: {name: python3, display_name: Python 3, language: python}
---

# PAGE

The result is {num}`result`.

```{code-cell} ipython3
from e2e_lib import StoredNumbers
from e2e_lib.toy import VALUE

stored = StoredNumbers("PAGE")
stored.check("result", -2 * VALUE, ".3f")
stored.check("paper:value", VALUE)
stored.claim("the value is below two", VALUE < 2)
```
"""
FILES = {
    "_toc.yml": "{format: jb-book, root: book/index, parts: [{caption: All, chapters: "
    "[file: notebooks/first, file: notebooks/second]}]}",
    "book/index.md": "# Front\n\n<!-- printed figures: paper -->\n",
    "NOTES.md": "Not a page of the book.\n",
    "book/references.bib": "",
    "book/_static/book.css": "",
    "book/_static/book.js": "",
    "notebooks/first.md": NOTEBOOK.replace("PAGE", "first"),
    "notebooks/second.md": NOTEBOOK.replace("PAGE", "second"),
    "notebooks/numbers/paper.toml": '[value]\nvalue = "1.23"\ntolerance = 0.005\norigin = "p. 1"\n',
    "e2e_lib/toy.py": "VALUE = 1.234\n",
}
COMMAND = [sys.executable, "-m", "e2e_lib.course.cli"]


def e2e(book, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(book), **variables}
    result = subprocess.run(
        [*COMMAND, *arguments], cwd=book, env=environment, capture_output=True, text=True
    )
    return result.returncode, result.stdout + result.stderr


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


@pytest.fixture(scope="module")
def refreshed(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    shutil.copytree(LIBRARY, root / "e2e_lib", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "_config.yml", root)
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    status, output = e2e(root, "refresh", PYTHONIOENCODING="ascii")  # a terminal without ±
    assert status == 0, output
    assert "first:result: nothing -> -2.468" in output
    return root


@pytest.fixture
def book(refreshed, tmp_path):
    return shutil.copytree(refreshed, tmp_path / "a book [2027]")


def test_an_edit_runs_only_its_page_and_the_site_quotes_stored_numbers(book):
    edit(book / "notebooks/first.md", "stored.claim", "print('edited' * 2)\nstored.claim")
    edit(book / "notebooks/second.md", "The result", "Our result")
    status, output = e2e(book, "book")
    assert status == 0, output
    assert "running first" in output and "running second" not in output
    assert (book / "_build/html/index.html").as_uri() in output.splitlines()[-1]
    assert "editededited" in (book / "_build/html/notebooks/first.html").read_text("utf-8")
    assert "first.html#first-cell-0" in (book / "_build/html/book/index.html").read_text("utf-8")
    assert "Our result is −2.468" in (book / "_build/html/notebooks/second.html").read_text("utf-8")


def test_a_build_deletes_only_what_a_build_made(book):
    site = book / "_build/html"
    site.mkdir()
    (site / "index.html").write_text("my thesis")
    status, output = e2e(book, "book")
    assert status == 1 and "not this book's" in output
    assert [path.read_text("utf-8") for path in site.iterdir()] == ["my thesis"]

    (site / "index.html").unlink()
    assert e2e(book, "book")[0] == 0
    (site / "notebooks/notes.html").write_text("mine")
    edit(book / "_toc.yml", ", file: notebooks/second", "")
    (book / "notebooks/numbers/second.json").unlink()
    assert e2e(book, "book")[0] == 0
    assert {path.name for path in site.glob("notebooks/*")} == {"first.html", "notes.html"}

    (site / ".e2e-files").unlink()  # as in a copy that left out hidden files
    require_ours(site, book_title())
    with pytest.raises(CourseError, match="not this book's"):
        require_ours(site, "Another book")


def test_a_library_change_reruns_and_fails_every_time_and_refresh_spares_printed_figures(book):
    edit(book / "e2e_lib/toy.py", "1.234", "2.5")
    status, output = e2e(book, "book")
    assert status == 1 and "running first" in output and "running second" in output
    status, again = e2e(book, "book")
    assert status == 1
    for text in output, again:
        assert "first: first:result: expected -2.468 ± 0.0005, found -5" in text
        assert "second: paper:value: expected 1.23 ± 0.005, found 2.5" in text
        assert "first: the claim is false: the value is below two" in text

    status, output = e2e(book, "refresh")
    assert status == 1 and "paper:value: expected 1.23" in output
    assert "first:result: -2.468 ± 0.0005 as .3f -> -5" in output
    paper = "notebooks/numbers/paper.toml"
    assert (book / paper).read_text("utf-8") == FILES[paper]


def test_nan_and_warnings_fail_and_nan_is_never_stored(book):
    edit(book / "notebooks/first.md", "-2 * VALUE", "__import__('numpy').log(-1)")
    status, output = e2e(book, "book")
    assert status == 1 and "first:result: expected -2.468 ± 0.0005, found nan" in output
    assert "first: a cell wrote a warning" in output
    status, output = e2e(book, "refresh")
    assert status == 1 and "cannot be stored" in output
    assert "-2.468" in (book / "notebooks/numbers/first.json").read_text("utf-8")


def test_numbers_that_nothing_recomputes_or_stores_fail(book):
    own = book / "notebooks/numbers/first.json"
    own.write_text(json.dumps({"orphan": json.loads(own.read_text("utf-8"))["result"]}))
    with (book / "notebooks/numbers/paper.toml").open("a") as paper:
        paper.write('[other]\nvalue = "7"\ntolerance = 0.5\norigin = "p. 2"\n')
    status, output = e2e(book, "book")
    assert status == 1
    assert "first:orphan: expected -2.468, but no notebook recomputed it" in output
    assert "paper:other: expected 7, but no notebook recomputed it" in output
    assert "first:result is not stored" in output


def test_quoting_an_unknown_number_fails(book):
    edit(book / "notebooks/second.md", "{num}`result`", "{num}`typo`")
    status, output = e2e(book, "book")
    assert status == 1 and "the text quotes second:typo" in output


def test_an_exception_fails_and_names_its_page(book):
    edit(book / "notebooks/second.md", "VALUE < 2", "VALUE / 0")
    status, output = e2e(book, "book")
    assert status == 1
    assert "second: the notebook stopped" in output and "ZeroDivisionError" in output


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupted_build_does_not_spoil_the_next(book, tmp_path):
    started = tmp_path / "started"
    wait_once = (
        f"import pathlib, time\nflag = pathlib.Path({str(started)!r})\n"
        "if not flag.exists():\n    flag.touch()\n    time.sleep(60)\nstored.claim"
    )
    edit(book / "notebooks/first.md", "stored.claim", wait_once)
    build = subprocess.Popen(
        [*COMMAND, "book"],
        cwd=book,
        env=os.environ | {"PYTHONPATH": str(book)},
        # A test run started in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not started.exists() and build.poll() is None:
        time.sleep(0.1)
    build.send_signal(signal.SIGINT)
    assert build.wait(timeout=50) == 130
    status, output = e2e(book, "book")
    assert status == 0 and "running first" in output, output
