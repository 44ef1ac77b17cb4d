"""`e2e mark` on a folder of model-written hand-ins, good and broken."""

import contextlib
import csv
import io
import os
import signal
import subprocess
import sys
import time

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from e2e_lib.course.cli import main
from e2e_lib.course.marking import table

FIRST = 'from e2e_lib import Grader\ngrader = Grader("second_look", seed=7)'
RIGHT = 'grader.check("leak", "d")'


def hand_in(path, *cells):
    cells = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Mine"), *cells]), path)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    claimed = new_code_cell('grader.check("leak", "a")')
    claimed.outputs = [new_output("stream", text="Correct.\n")]
    spoil = "assert open('notes.txt').read() == 'mine'\nopen('notes.txt', 'w').write('spoilt')"
    hand_in(folder / "Zoë/any name.ipynb", FIRST, spoil, "%time x = 1", RIGHT)
    (folder / "Zoë/notes.txt").write_text("mine")
    hand_in(folder / "=1+1.ipynb", FIRST, "raise ValueError('a\\n\\x1b[2J;=2+2')", "input()", RIGHT)
    hand_in(folder / "claims.ipynb", FIRST, RIGHT, claimed)
    hand_in(folder / "dies.ipynb", FIRST, RIGHT, "import os; os._exit(1)", "1")
    hand_in(folder / ".ipynb_checkpoints/claims-checkpoint.ipynb", FIRST)
    (folder / "cut.ipynb").write_text('{"cells": [')
    (folder / "list.ipynb").write_text("[]")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["mark", str(folder)]) == 0
    return folder, read(folder / "marks.csv"), printed.getvalue()


def test_verdicts_come_from_a_fresh_run_and_not_from_saved_outputs(marked):
    _, rows, _ = marked
    good = rows["Zoë/any name.ipynb"]
    assert (good["solved"], good["settings"], good["problem"]) == ("1", "seed=7", "")
    assert (good["second_look: leak"], good["second_look: days"]) == ("correct", "not checked")
    assert rows["claims.ipynb"]["second_look: leak"] == "not yet"


def test_a_broken_notebook_keeps_its_verdicts_and_stops_no_other(marked):
    _, rows, _ = marked
    assert len(rows) == 6
    assert rows["dies.ipynb"]["problem"] == "The kernel died in cell 4."
    assert rows["dies.ipynb"]["solved"] == rows["'=1+1.ipynb"]["solved"] == "1"
    for name in "cut.ipynb", "list.ipynb":
        assert rows[name]["problem"].startswith("Not a readable notebook")


def test_students_text_stays_text(marked):
    _, rows, printed = marked
    assert rows["'=1+1.ipynb"]["problem"] == "Cell 3 raised ValueError: a  [2J;'=2+2"
    assert "\x1b" not in printed


@pytest.mark.parametrize("name", ["=A1", "+A1", "-A1", "@A1", "\t=A1", " =A1"])
def test_no_cell_begins_like_a_formula(name):
    text = table.as_csv([table.row(name, "half a li", "")]).decode("utf-8-sig")
    assert text.splitlines()[1] == f"'{name.strip()},0,0,,No check ran."


def test_nothing_in_the_folder_is_overwritten(marked, capsys):
    folder, rows, _ = marked
    assert (folder / "Zoë/notes.txt").read_text() == "mine"
    assert main(["mark", str(folder)]) == 1
    assert "marks.csv exists" in capsys.readouterr().err and read(folder / "marks.csv") == rows


def test_an_endless_answer_is_stopped_at_the_time_limit(tmp_path):
    endless = "import time\ndef days(*_):\n    while True: time.sleep(0.1)"
    hand_in(tmp_path / "loop.ipynb", FIRST, RIGHT, endless, 'grader.check("days", days)')
    assert main(["mark", str(tmp_path), "--time-limit", "15"]) == 0
    row = read(tmp_path / "marks.csv")["loop.ipynb"]
    assert row["problem"] == "Stopped at the limit of 15 seconds in cell 5."
    assert (row["second_look: leak"], row["second_look: days"]) == ("correct", "interrupted")


def test_a_folder_without_notebooks_is_named(tmp_path, capsys):
    assert main(["mark", str(tmp_path / "typo")]) == 1
    assert "no .ipynb file under" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_kernels(tmp_path):
    started = tmp_path / "pid"
    code = f"import os, time\nprint(os.getpid(), file=open({str(started)!r}, 'w'), flush=True)"
    hand_in(tmp_path / "slow.ipynb", code, "time.sleep(500)")
    command = subprocess.Popen(
        [sys.executable, "-m", "e2e_lib.course.cli", "mark", tmp_path],
        # A test run started in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (started.exists() and started.read_text()) and command.poll() is None:
        time.sleep(0.1)
    command.send_signal(signal.SIGINT)
    assert command.wait(timeout=50) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(started.read_text()), 0)
