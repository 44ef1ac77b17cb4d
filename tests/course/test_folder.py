"""`e2e init` on a folder that holds a student's work. tests/book tries the first edition's."""

import json
import shutil
from pathlib import Path

import pytest

from e2e_lib.course.cli import main
from e2e_lib.course.site.export import file_names


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blank")
    assert main(["init", str(folder)]) == 0
    return folder


@pytest.fixture
def lab(blank, tmp_path):
    return shutil.copytree(blank, tmp_path / "lab [2027]")


@pytest.fixture
def init(lab, capsys):
    """Runs the command, and gives the files that it added and what it said."""

    def run():
        before = {path: path.read_bytes() for path in lab.rglob("*.ipynb")}
        capsys.readouterr()
        assert main(["init", str(lab)]) == 0
        assert all(path.read_bytes() == content for path, content in before.items())
        added = {path for path in lab.rglob("*") if path.is_file()} - set(before)
        return {path.relative_to(lab).as_posix() for path in added}, capsys.readouterr().out

    return run


def answer(path, **metadata):
    notebook = json.loads(path.read_bytes())
    notebook["cells"][-1]["source"] = "my answer"
    notebook["metadata"] |= metadata
    path.write_text(json.dumps(notebook))


def test_answers_are_no_revision_and_a_second_init_says_one_line(lab, init):
    answer(lab / file_names()["tutorial"])
    assert init() == (set(), f"{lab} is up to date.\n")


def test_a_deleted_notebook_comes_back(lab, blank, init):
    name = file_names()["tutorial"]
    (lab / name).unlink()
    added, said = init()
    assert added == {name} and name in said
    assert (lab / name).read_bytes() == (blank / name).read_bytes()


def test_an_inserted_chapter_sorts_into_place_and_makes_no_twins(lab, init):
    pages = list(file_names())
    for folder in lab, lab / "solutions":
        (folder / file_names()[pages[5]]).unlink()
        for number, page in enumerate(pages[6:], 6):
            if (path := folder / file_names()[page]).exists():
                path.rename(folder / f"{number:02}_{page}.ipynb")
    assert init()[0] == {f"05a_{pages[5]}.ipynb", f"solutions/05a_{pages[5]}.ipynb"}
    assert [path.stem.split("_", 1)[1] for path in sorted(lab.glob("[0-9]*"))] == pages


def test_each_revision_gets_a_fresh_copy_out_of_the_way(lab, init):
    name = file_names()["tutorial"]
    for old, fresh in (lab, "revised"), (lab / "revised", "revised-2"):
        answer(old / name, e2e_revision="an earlier one")
        added, said = init()
        assert added == {f"{fresh}/{name}", f"{fresh}/solutions/{name}"}
        assert "tutorial" in said and fresh in said
        added, said = init()
        assert not added and said.count("Fresh copies") == 1 and "Revised since" not in said


def test_a_broken_notebook_is_kept_and_gets_a_fresh_copy(lab, init):
    name = file_names()["tutorial"]
    (lab / name).write_bytes(b'{"cells": [\xff')
    assert f"revised/{name}" in init()[0]


def test_a_failed_write_leaves_nothing_behind(lab, init, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("{")
        raise OSError("No space left on device")

    name = file_names()["tutorial"]
    (lab / name).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_the_disk)
        assert main(["init", str(lab)]) == 1
    assert not (lab / name).exists() and not list(lab.glob(".partial*"))
    assert init()[0] == {name}


def test_init_into_a_file_says_why_not(tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    assert main(["init", str(tmp_path / "notes")]) == 1
    assert "notes" in capsys.readouterr().err
