"""Students' notebooks, run as students run them."""

import os
import re
import secrets
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from e2e_lib.course.site.export import export, file_names


@pytest.mark.parametrize("name", file_names().values())
def test_run_all_finishes_from_any_folder_and_agrees_with_the_text(course, tmp_path, name):
    notebook = nbformat.read(course / name, 4)
    environment = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    NotebookClient(notebook, timeout=900).execute(cwd=str(tmp_path), env=environment)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert not re.findall(r"^(?:Differs from|Not in) the text.*", text, re.MULTILINE)
    if any("stub" in cell.metadata.get("tags", []) for cell in notebook.cells):
        assert re.search(r"^0 of \d+ solved", text, re.MULTILINE)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def lab(tmp_path):
    """The address at which a JupyterLab on this machine serves `tmp_path`/mine.ipynb."""
    name, token = "mine.ipynb", secrets.token_hex()
    private = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    server = subprocess.Popen(
        [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
            f"--IdentityProvider.token={token}",
            # No calls to the outside for news, updates or extensions.
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
        ],
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(private, str(tmp_path / ".jupyter")),
        stderr=open(tmp_path / ".log", "w"),  # noqa: SIM115
    )
    try:
        while not (address := re.search(r"http://127.0.0.1:\d+", (tmp_path / ".log").read_text())):
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(0.2)
        yield f"{address[0]}/lab/tree/{name}?token={token}"
    finally:
        server.terminate()
        server.wait()


def run_all(tab, lab):
    tab.set_viewport_size({"width": 1200, "height": 12_000})  # JupyterLab draws only visible cells
    tab.goto(lab)
    tab.get_by_text("| Idle").wait_for()
    tab.get_by_role("menuitem", name="Run", exact=True).click()
    tab.locator("#jp-mainmenu-run").get_by_text("Run All Cells", exact=True).click()


def test_a_notebook_reads_and_runs_in_jupyterlab(tab, lab, course, tmp_path):
    shutil.copy(course / file_names()["interview"], tmp_path / "mine.ipynb")
    run_all(tab, lab)
    summary = tab.locator(".jp-OutputArea", has_text=re.compile(r"0 of \d+ solved"))
    expect(summary).to_be_attached(timeout=120_000)
    prose = "\n".join(tab.locator(".jp-RenderedMarkdown").all_inner_texts())
    assert "Interview question 22.1" in prose and not re.findall(r"\{\w+\}|\$\$|:label:", prose)
    assert tab.locator(".jp-RenderedMarkdown mjx-container").count() > 0
    assert tab.locator(".jp-RenderedMarkdown details summary").count() > 0


def test_the_diagram_shows_and_a_slider_keeps_its_arrow_keys_in_jupyterlab(tab, lab, tmp_path):
    notebook = nbformat.reads(export("derivative"), 4)
    code = """
import matplotlib.pyplot as plt
from e2e_lib import slider
slider(lambda _: plt.figure(figsize=(1, 1)), [1, 2, 3, 4, 5], label="Stop", alt="A blank")
"""
    notebook.cells[1:] = [nbformat.v4.new_code_cell(code)]
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    run_all(tab, lab)
    tab.locator(".e2e-slider input").click()
    for key, value in ("ArrowLeft", "2"), ("ArrowLeft", "1"), ("ArrowRight", "2"):
        tab.keyboard.press(key)
        expect(tab.locator(".e2e-slider output")).to_have_text(value)
    assert tab.locator(".jp-RenderedMarkdown img").evaluate("image => image.naturalWidth") > 300
