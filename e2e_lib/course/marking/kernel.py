"""Running one handed-in notebook in a kernel of its own, whatever it does."""

import os
import queue
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from jupyter_client.blocking import BlockingKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from e2e_lib.course.grader.progress import VERDICTS_VARIABLE

# Notebooks run side by side, and nobody sees their figures.
_QUIET = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
_QUIET |= {"MPLBACKEND": "agg", "TQDM_DISABLE": "1"}


def _run_cells(
    client: BlockingKernelClient, cells: dict[int, str], reason_to_stop: Callable[[], str]
) -> str:
    """Run every cell, also after an error, and describe what went wrong."""
    first_error = ""
    for number, code in cells.items():
        client.execute(code, allow_stdin=False, stop_on_error=False)
        while True:
            try:
                reply = client.get_shell_msg(timeout=0.2)["content"]
                break
            except queue.Empty:
                if reason := reason_to_stop():
                    return f"{reason} in cell {number}. {first_error}".strip()
        if reply["status"] == "error" and not first_error:
            first_error = f"Cell {number} raised {reply['ename']}: {reply['evalue'][:200]}"
    return first_error


def run_afresh(path: Path, seconds: float, stop: threading.Event) -> tuple[str, str]:
    """The log of the notebook's checks, and what went wrong. Saved outputs count for nothing."""
    try:
        notebook = nbformat.reads(path.read_text("utf-8-sig"), as_version=4)
        numbered = enumerate(notebook.cells, 1)
        cells = {number: str(cell.source) for number, cell in numbered if cell.cell_type == "code"}
    except Exception as error:  # nbformat raises all kinds on a damaged file
        return "", f"Not a readable notebook: {error!s:.200}"
    # With no kernel folders to search, the kernel is this very Python.
    kernel = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    deadline = time.monotonic() + seconds

    def reason_to_stop() -> str:
        if stop.is_set() or time.monotonic() > deadline:
            return f"Stopped at the limit of {seconds:g} seconds"
        return "" if kernel.is_alive() else "The kernel died"

    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log, desk = Path(folder, "log"), Path(folder, "desk")
        log.touch()
        desk.mkdir()
        # The notebook works on copies of the files beside it, so what it writes spoils none.
        for file in path.parent.iterdir():
            if file.is_file() and file.suffix != ".ipynb" and os.access(file, os.R_OK):
                shutil.copyfile(file, desk / file.name)
        kernel.start_kernel(
            cwd=desk,
            env=os.environ | _QUIET | {VERDICTS_VARIABLE: str(log)},
            extra_arguments=["--HistoryManager.enabled=False"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        client = kernel.blocking_client()
        try:
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)  # no outputs
            problem = _run_cells(client, cells, reason_to_stop)
        finally:
            client.stop_channels()
            kernel.shutdown_kernel(now=True)
        return log.read_text("utf-8", errors="replace") if log.exists() else "", problem
