"""An install that nobody may write to, as on a shared server or in a container."""

import os
import shutil
import subprocess
import sys

import pytest

from e2e_lib.course.location import LIBRARY

PROGRAM = """
import numpy as np
from e2e_lib import min_variance
import pytensor
print(min_variance(np.diag([1.0, 3.0])).round(2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caches lie elsewhere")
def test_the_library_runs_with_no_writable_install_and_no_home(tmp_path):
    copy = shutil.copytree(LIBRARY, tmp_path / "e2e_lib", ignore=shutil.ignore_patterns("__pyc*"))
    # Root may write anywhere, but not below a plain file.
    for package in list(copy.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    environment = {"PATH": os.environ["PATH"], "HOME": str(copy / "__pycache__/home")}
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True
    )
    assert run.stdout.strip() == b"[0.75 0.25]", run.stderr.decode()
