import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from e2e_lib.course.cli import main
from e2e_lib.course.location import ROOT
from e2e_lib.course.site.pdf import launch_chromium


@pytest.fixture(scope="session")
def site():
    """The built book, or the preview that E2E_SITE names."""
    folder = Path(os.environ.get("E2E_SITE", ROOT / "_build/html")).resolve()
    assert folder.is_dir(), "build the book first: make book"
    return folder


@pytest.fixture(scope="session")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    assert main(["init", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def tab(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(90_000)
    yield page
    page.close()


@pytest.fixture
def run_script(tmp_path):
    """Runs code in a new Python, in `tmp_path`, and gives what it printed."""

    def run(code):
        script = tmp_path / "script.py"
        script.write_text("from IPython.display import display\n" + code, "utf-8")
        environment = os.environ | {"MPLBACKEND": "agg", "PYTHONUTF8": "1", "TQDM_DISABLE": "1"}
        result = subprocess.run(
            [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True
        )
        assert result.returncode == 0, result.stderr.decode()[-3000:]
        return result.stdout.decode()

    return run
