"""Installed away from the checkout, the package still carries the whole course."""

import os
import shutil
import subprocess
import sys

import pytest

from e2e_lib.course.location import ROOT


def python(*arguments, **options):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_three_commands_work(origin, site, course, tmp_path):
    if origin == "git":
        # pip makes a partial clone, and from a shallow one git then starts processes without end.
        question = ["git", "-C", ROOT, "rev-parse", "--is-shallow-repository"]
        if subprocess.run(question, capture_output=True, text=True).stdout.strip() != "false":
            pytest.skip("needs a clone with its whole history: git fetch --unshallow")
        requirement = f"git+{ROOT.as_uri()}"
    else:
        python("-m", "build", "--outdir", tmp_path / "dist", ROOT)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    packages = tmp_path / "packages"
    python("-m", "pip", "install", "--no-deps", "--target", packages, requirement)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(packages)}}
    where = python("-c", "from e2e_lib.course.location import ROOT; print(ROOT)", **away)
    assert where.startswith(str(packages))

    command = "-m", "e2e_lib.course.cli"
    assert list(packages.glob("*/e2e")) or list(packages.glob("*/e2e.exe"))
    assert "1.52" in python(*command, "reproduce", **away)
    python(*command, "init", "mine", **away)
    for path in course.rglob("*.ipynb"):
        assert (tmp_path / "mine" / path.relative_to(course)).read_bytes() == path.read_bytes()
    # The checkout's runs are reused only if the installed code and data are the same.
    shutil.copytree(site.parent / "runs", tmp_path / "_build/runs")
    assert "running" not in python(*command, "book", **away)
    assert (tmp_path / "_build/html/notebooks/capstone.html").is_file()
