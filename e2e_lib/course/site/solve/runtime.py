"""Fetching Python and NumPy for the browser: pinned, checked and kept for the next build."""

import hashlib
import http.client
import os
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from e2e_lib.course import CourseError

# The wheel must be built for this release of Pyodide, so these change together.
_PYODIDE, _PYTHON, _PLATFORM, _NUMPY = "314.0.8", "314", "pyemscripten_2026_0_wasm32", "2.6.0"
_PYODIDE_FILES = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "pyodide-lock.json",
    "python_stdlib.zip",
    "package.json",  # names its authors, its licence and where its source is
)


class Download(NamedTuple):
    file: str
    sha256: str
    fetch: Callable[[Path], None]


def _run(*command: str, folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(done.stderr.strip())


def _registry() -> str:
    """For a machine without npm: the registry in npm's settings, or else JupyterLab's."""
    from jupyterlab.commands import YARN_DEFAULT_REGISTRY

    settings = Path.home() / ".npmrc"
    text = settings.read_text("utf-8") if settings.is_file() else ""
    written = re.findall(r"^\s*registry\s*=\s*[\"']?([^\s\"']+)", text, re.MULTILINE)
    chosen = os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY")  # noqa: SIM112
    return chosen or [YARN_DEFAULT_REGISTRY, *written][-1]


def _fetch_pyodide(target: Path) -> None:
    if npm := shutil.which("npm"):  # it knows the user's proxy and credentials too
        _run(npm, "pack", "--fetch-retries=0", f"pyodide@{_PYODIDE}", folder=target.parent)
        return
    address = f"{_registry().rstrip('/')}/pyodide/-/{target.name}"
    with urllib.request.urlopen(address, timeout=60) as response:
        target.write_bytes(response.read())


def _fetch_numpy(target: Path) -> None:
    pip = sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1"
    wheel = "--only-binary=:all:", f"--platform={_PLATFORM}", f"--python-version={_PYTHON}"
    _run(*pip, *wheel, f"numpy=={_NUMPY}", folder=target.parent)


PYODIDE = Download(
    f"pyodide-{_PYODIDE}.tgz",
    "9a52704e0ae5b07aaacb8e4fed9f1658e8024694a078695ea45ac79dee4cefcb",
    _fetch_pyodide,
)
NUMPY = Download(
    f"numpy-{_NUMPY}-cp{_PYTHON}-cp{_PYTHON}-{_PLATFORM}.whl",
    "25d2d483a1f15de63ea4a840f2ba0995bcf6e752a51394d67d3460632022a7fc",
    _fetch_numpy,
)


def obtain(download: Download, cache: Path) -> Path:
    """The file in `cache`, fetched first unless it is there with the right checksum."""

    def is_sound(path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == download.sha256

    if is_sound(kept := cache / download.file):
        return kept
    print(f"fetching {download.file}", flush=True)
    cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache, prefix=".partial-") as folder:
        fetched = Path(folder, download.file)
        try:
            download.fetch(fetched)
        except (OSError, http.client.HTTPException) as error:
            raise CourseError(f"Could not fetch {download.file}: {error}") from None
        if not is_sound(fetched):
            raise CourseError(f"{download.file} came with the wrong checksum, and was discarded.")
        return fetched.replace(kept)


def install(cache: Path, folder: Path) -> None:
    """Put the files that the page's worker loads in `folder`."""
    pyodide, numpy = obtain(PYODIDE, cache), obtain(NUMPY, cache)
    shutil.copy(numpy, folder)
    with tarfile.open(pyodide) as archive:
        for member in archive:
            name = member.name.removeprefix("package/")
            if name in _PYODIDE_FILES:
                archive.extract(member.replace(name=name), folder, filter="data")
