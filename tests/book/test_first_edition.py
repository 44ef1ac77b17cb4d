"""What worked with the first edition still works: students' notebooks and the docs' examples."""

import ast
import doctest
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import e2e_lib
from e2e_lib.course.cli import main
from e2e_lib.course.location import ROOT
from e2e_lib.course.site.export import file_names

COMMIT = "cff2e8e"
SAMPLERS = "bayes cholesky_walk posterior_weights second_look better_models walk_forward"
OTHERS = """forecast_loss aligned_losses parametric_policies through_the_optimiser overfitting
    tutorial build exercises weekend_problem interview derivative realistic_layer when_it_pays
    neural_forecast diversification bayesian_filter capstone"""


@pytest.fixture(scope="module")
def edition(tmp_path_factory):
    """The first edition's sources, with the folder that its own `e2e init` writes in lab/."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the first edition, {COMMIT}: git fetch --unshallow")
    root = tmp_path_factory.mktemp("first_edition")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(root, filter="data")
    command = [sys.executable, "-m", "e2e_lib.course.cli", "init", "lab"]
    subprocess.run(command, cwd=root, env=os.environ | {"PYTHONPATH": str(root)}, check=True)
    assert len(list(root.glob("lab/*.ipynb"))) == len(f"{SAMPLERS} {OTHERS}".split())
    return root


def worked_code(edition, page):
    pattern = f"[0-9][0-9]_{page}.ipynb"
    path, *_ = [*edition.glob(f"lab/solutions/{pattern}"), *edition.glob(f"lab/{pattern}")]
    return "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "code")


def test_init_adds_the_new_chapters_to_its_folder_and_touches_nothing(edition, tmp_path, capsys):
    lab = shutil.copytree(edition / "lab", tmp_path / "lab")
    shutil.copy(lab / "solutions/23_capstone.ipynb", lab)  # answered
    before = {path: path.read_bytes() for path in lab.rglob("*.ipynb")}
    assert main(["init", str(lab)]) == 0
    said = capsys.readouterr().out
    assert all(path.read_bytes() == content for path, content in before.items())

    pages = {path: path.stem.split("_", 1)[1] for path in sorted(lab.glob("[0-9]*.ipynb"))}
    assert list(pages.values()) == list(file_names())  # once each, in the book's order
    for path, page in pages.items():
        assert page in said and (path in before) == (lab / "revised" / path.name).exists()
    assert str(lab / "revised") in said and len(said.splitlines()) <= 10
    for path in set(lab.rglob("*.ipynb")) - set(before):
        for target in re.findall(r"\]\(([^)\s]+\.ipynb)\)", path.read_text("utf-8")):
            assert (path.parent / target).is_file(), (path, target)


@pytest.mark.parametrize("page", OTHERS.split())
def test_a_worked_notebook_runs_and_its_answers_are_still_correct(edition, page, run_script):
    code = worked_code(edition, page)
    verdicts = re.findall(r"^(Correct|Not yet|Not attempted|Error)\b", run_script(code), re.M)
    assert set(verdicts) <= {"Correct"}
    assert len(verdicts) >= len(re.findall(r"^grader\.check\(", code, re.MULTILINE))


@pytest.mark.parametrize("page", SAMPLERS.split())
def test_a_sampling_notebook_finds_its_imports_and_its_exercises(edition, page, capsys):
    code = worked_code(edition, page)
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), {})
    keys = re.findall(r'grader\.check\(\s*"([^"]+)"', code)
    for key in keys:
        e2e_lib.Grader(page).check(key, ...)
    assert capsys.readouterr().out.count("Not attempted") == len(keys) > 0


@pytest.mark.parametrize("page", ["README.md", "book/own_data.md", "book/instructors.md"])
def test_the_examples_on_a_page_run(edition, page, run_script, tmp_path):
    (1 + e2e_lib.load_etfs().iloc[-900:, :6]).cumprod().to_csv(tmp_path / "prices.csv")
    examples = re.findall(r"```python\n(.*?)```", (edition / page).read_text("utf-8"), re.DOTALL)
    printed = run_script("\n".join(examples))
    assert re.search(r"\d\.\d", printed) and not re.search(r"\bnan\b", printed)


def test_the_examples_in_the_library_reference_print_what_they_did(edition, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stub = (edition / "e2e_lib/__init__.pyi").read_text("utf-8")
    public = re.findall(r"from \.([\w.]+) import (\w+)", stub)
    names = {name: getattr(e2e_lib, name) for _, name in public}
    names |= {"np": np, "pd": pd, "plt": plt, "torch": torch, "xr": xr, "Path": Path}
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for module, name in public:
        source = (edition / "e2e_lib" / f"{module.replace('.', '/')}.py").read_text("utf-8")
        for definition in ast.parse(source).body:
            if getattr(definition, "name", None) != name:
                continue
            for node in ast.walk(definition):
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    # This message is for people, so its wording is no promise.
                    text = re.sub(
                        "(Differs from the text).*", r"\1...", ast.get_docstring(node) or ""
                    )
                    runner.run(doctest.DocTestParser().get_doctest(text, names, name, module, 0))
    assert runner.tries > 50 and not runner.failures
