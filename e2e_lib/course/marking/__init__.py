"""Marking a folder of handed-in notebooks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

from e2e_lib.course import CourseError
from e2e_lib.course.marking.kernel import run_afresh
from e2e_lib.course.marking.table import Row, as_csv, one_line, row
from e2e_lib.course.site.files import write_whole

_MOST_AT_ONCE = 4  # a kernel can hold 2 GB


def _notebooks(folder: Path) -> list[Path]:
    """Every notebook under `folder`, but for hidden ones such as Jupyter's checkpoints."""
    found = (path.relative_to(folder) for path in folder.rglob("*.ipynb") if path.is_file())
    return sorted(path for path in found if not any(part[0] == "." for part in path.parts))


def mark(folder: Path, table: Path, seconds: float) -> None:
    """Run each notebook under `folder` for at most `seconds`, and write the verdicts to `table`."""
    if not seconds > 0:
        raise CourseError(f"the time limit must be a positive number of seconds, not {seconds:g}")
    if not (notebooks := _notebooks(folder)):
        raise CourseError(f"there is no .ipynb file under {folder}")
    if table.exists():
        raise CourseError(f"{table} exists, and may hold your own notes: move it, or use --output")
    table.parent.mkdir(parents=True, exist_ok=True)
    stop = threading.Event()

    def marked(path: Path) -> Row:
        return row(path.as_posix(), *run_afresh(folder / path, seconds, stop))

    rows = []
    with ThreadPoolExecutor(min(joblib.cpu_count(), _MOST_AT_ONCE)) as pool:
        try:
            for each in pool.map(marked, notebooks):
                rows.append(each)
                score = f"{each['solved']} of {each['out of']} solved. " * bool(each["out of"])
                print(one_line(f"{each['file']}: {score}{each['problem']}"), flush=True)
        finally:
            stop.set()  # after Ctrl-C, ends the kernels that are still running
    write_whole(table, as_csv(rows))
