"""Executing notebooks side by side, and reusing a run until its inputs change."""

import hashlib
import json
import os
import re
import shutil
import time
from importlib import metadata
from multiprocessing.pool import ThreadPool
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

import joblib
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

from e2e_lib.course import CourseError
from e2e_lib.course.location import CHECKS, LIBRARY, NUMBERS
from e2e_lib.course.site.files import write_whole
from e2e_lib.course.site.sources import code_cells, parse, source_text
from e2e_lib.course.stored import RECORD_VARIABLE

# Notebooks run side by side, so threads within one would only fight over the cores.
_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
_MOST_AT_ONCE = 4  # a kernel can hold 2 GB
_CELL_TIMEOUT = 900


class Run(TypedDict):
    """What one execution of a notebook left: outputs by code cell, and its checks' log."""

    code: list[str]
    environment: str
    outputs: list[list[dict[str, Any]]]
    log: list[dict[str, Any]]


class _ClientWithoutProgress(NotebookClient):
    """Drops progress bars, which are widgets or displays that get updated."""

    def process_message(self, msg: dict[str, Any], cell: Any, cell_index: int) -> Any:
        content = msg["content"]
        is_widget = "application/vnd.jupyter.widget-view+json" in content.get("data", {})
        if is_widget or (content.get("transient") or {}).get("display_id"):
            return None
        return super().process_message(msg, cell, cell_index)


def _say(line: str) -> None:
    print(line + "\n", end="", flush=True)  # one write, so that threads' lines do not mix


def _environment_digest() -> str:
    """A hash of all that a notebook's results depend on, other than its own code and checks."""
    digest = hashlib.sha256()
    tooling = LIBRARY / "course" / "site"  # no notebook imports it
    for path in sorted(LIBRARY.rglob("*")) + sorted(NUMBERS.glob("*.toml")):
        if path.suffix in {".py", ".pyi", ".gz", ".toml"} and tooling not in path.parents:
            digest.update(path.name.encode() + path.read_bytes())
    for requirement in metadata.requires("e2e-lib") or []:
        if "extra ==" not in requirement:
            digest.update(metadata.version(re.split(r"[^\w-]", requirement)[0]).encode())
    return digest.hexdigest()


def _checks_source(name: str) -> str:
    """The text of a module of checks, and of the other such modules that it imports."""
    path = CHECKS / f"{name}.py"
    text = path.read_text("utf-8") if path.exists() else ""
    return text + "".join(map(_checks_source, re.findall(r"^from \.(\w+) ", text, re.MULTILINE)))


def _cost(page: str) -> float:
    """Roughly the seconds that a notebook takes, by what its opening box tells the reader."""
    text = source_text(page)
    stated = re.search(r"\*\*It runs in\*\*[^.]*?([\w.]+)\s+(second|minute)([^.]*)", text)
    if not stated:
        return 0
    amount, unit, rest = stated.groups()
    count = float(amount) if amount[0].isdigit() else {"two": 2, "three": 3}.get(amount, 1)
    return count * (60 if unit == "minute" else 1) + 30 * ("compil" in rest)


def _execute(page: str, environment: str) -> Run:
    notebook = parse(source_text(page))
    # With no kernel folders to search, the kernel is this very Python.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        entries: list[dict[str, Any]] = []

        def read_log(cell_index: int, **_: Any) -> None:
            new = log.read_text("utf-8").splitlines()[len(entries) :]
            position = sum(cell.cell_type == "code" for cell in notebook.cells[:cell_index])
            entries.extend(json.loads(line) | {"cell": position} for line in new)

        client = _ClientWithoutProgress(
            notebook, km=kernel, timeout=_CELL_TIMEOUT, startup_timeout=300, coalesce_streams=True
        )
        client.on_cell_executed = read_log
        variables = {RECORD_VARIABLE: str(log), "TQDM_DISABLE": "1", **_ONE_THREAD}
        variables["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        if not shutil.which("g++"):  # PyTensor needs none, but warns unless it is told so
            variables["PYTENSOR_FLAGS"] = "cxx=," + os.getenv("PYTENSOR_FLAGS", "")
        client.extra_arguments = ["--log-level=ERROR", "--HistoryManager.enabled=False"]
        try:
            client.execute(cwd=folder, env=os.environ | variables, cleanup_kc=True)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            plain = re.sub(r"\x1b\[[\d;]*m", "", str(error))
            raise CourseError(f"{page}: the notebook stopped\n{plain}") from None
    cells = code_cells(notebook)
    return Run(
        code=[cell.source for cell in cells],
        environment=environment,
        outputs=[cell.outputs for cell in cells],
        log=entries,
    )


def run_notebooks(pages: list[str], cache: Path, *, any_library: bool = False) -> dict[str, Run]:
    """Return a current run of each page, executing those that have none in `cache`.

    With `any_library`, a run counts as current even if the library has changed since.
    """
    shared = _environment_digest()
    environments = {
        page: hashlib.sha256((shared + _checks_source(page)).encode()).hexdigest() for page in pages
    }
    runs: dict[str, Run] = {}
    for page in pages:
        code = [cell.source for cell in code_cells(parse(source_text(page)))]
        if (path := cache / f"{page}.json").exists():
            run = json.loads(path.read_text("utf-8"))
            if run["code"] == code and (any_library or run["environment"] == environments[page]):
                runs[page] = run

    def execute_and_save(page: str) -> str:
        _say(f"running {page}")
        start = time.perf_counter()
        try:
            runs[page] = _execute(page, environments[page])
        except CourseError as error:
            _say(f"  failed {page}")
            return str(error)
        write_whole(cache / f"{page}.json", json.dumps(runs[page]))
        seconds = time.perf_counter() - start
        _say(f"  done {page} in {seconds:.0f} s ({len(runs)} of {len(pages)})")
        return ""

    # Starting with the slowest keeps every core busy to the end.
    stale = sorted((page for page in pages if page not in runs), key=_cost, reverse=True)
    with ThreadPool(min(joblib.cpu_count(), _MOST_AT_ONCE)) as pool:
        failures = [failure for failure in pool.imap(execute_and_save, stale) if failure]
    if failures:
        raise CourseError("\n\n".join(failures))
    return {page: runs[page] for page in pages}
